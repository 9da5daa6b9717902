"""95% intervals from resampled scores.

The resamples give a standard error. Their percentiles would be too narrow with few patients, and
have no width at all around a perfect score. Every interval has the shape [2, ...], and is NaN
where too few patients bear on it.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, stdtrit

from orchestrator.stats.metrics import FEWEST_PATIENTS, mean_defined
from orchestrator.stats.ranking import ratio

ALPHA = 0.05
Z = float(ndtri(1 - ALPHA / 2))
ROUNDING = 1e-6  # resamples that differ by less are equal
# A good model's loss comes from rare errors, and a small sample may show none of them.
CONFIDENT_MISS = 2.0
SIDES = np.array([-1.0, 1.0])
# Bounds the time that comparing every pair takes.
COMPARED_EXACTLY = 500


def reach(patients: ArrayLike, z: ArrayLike = Z) -> np.ndarray:
    """How many of the bootstrap's standard errors go as far as `z` true ones: Student's t."""
    n = np.where(np.asarray(patients) >= FEWEST_PATIENTS, patients, np.nan)
    return stdtrit(n - 1, ndtr(z)) * np.sqrt(n / (n - 1))


def standard_error(point: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """About the score itself, so that it takes in any bias that resampling shows."""
    squares = np.square(samples - point[..., None], dtype=np.float32)
    return np.sqrt(mean_defined(squares, -1))


def _both_ways(distance: np.ndarray) -> np.ndarray:
    return np.multiply.outer(SIDES, distance)


def symmetric(point: np.ndarray, samples: np.ndarray, patients: ArrayLike) -> np.ndarray:
    return point + _both_ways(reach(patients) * standard_error(point, samples))


def _wilson(share: np.ndarray, error: np.ndarray, patients: ArrayLike) -> np.ndarray:
    """For as many independent trials as would give that error, or else one for each patient."""
    share = share.clip(0, 1)
    variance = share * (1 - share)
    trials = np.where(np.minimum(error, variance) > ROUNDING, ratio(variance, error**2), patients)
    pull = ratio(reach(patients) ** 2, trials)
    ends = share + pull / 2 + _both_ways(np.sqrt(pull * variance + pull**2 / 4))
    low, high = (ends / (1 + pull)).clip(0, 1)
    return np.stack([np.minimum(low, share), np.maximum(high, share)])


def interval(
    point: np.ndarray,
    samples: np.ndarray,
    patients: ArrayLike,
    limits: tuple[float, float] = (0, 1),
) -> np.ndarray:
    """For a score that lies within `limits`. A loss, which has no ceiling, is taken by its log."""
    error, (floor, ceiling) = standard_error(point, samples), limits
    if np.isinf(ceiling):
        low, high = point * np.exp(_both_ways(reach(patients) * ratio(error, point)))
        return np.stack([low, high + CONFIDENT_MISS / np.maximum(patients, 1)])
    width = ceiling - floor
    return floor + width * _wilson((point - floor) / width, error / width, patients)


def summed_gaps(gaps: np.ndarray, samples: np.ndarray, patients: ArrayLike) -> np.ndarray:
    """For the sum of the sizes of `gaps` [bins, models], which noise alone makes positive.

    Noise can add as much as the sum of its own sizes, but it takes away only as a plain sum does.
    """
    noise = samples - gaps[..., None]
    added = np.quantile(np.abs(noise).sum(0), 1 - ALPHA / 2, axis=-1) / Z
    taken = np.sqrt((noise**2).sum(0).mean(-1))
    return (np.abs(gaps).sum(0) + reach(patients) * np.stack([-added, taken])).clip(0, 1)


def _critical_values(noise: np.ndarray) -> np.ndarray:
    """For each model, the standard errors by which chance parts it from the farthest other."""
    bonferroni = -ndtri(ALPHA / 2 / max(len(noise) - 1, 1))
    values = np.full(len(noise), bonferroni)
    for index, own in enumerate(noise[:COMPARED_EXACTLY]):
        apart = noise - own
        errors = np.sqrt(np.einsum("mr,mr->m", apart, apart) / len(own))
        np.abs(apart, out=apart)
        apart /= np.maximum(errors, ROUNDING)[:, None]
        values[index] = np.quantile(apart.max(0), 1 - ALPHA)
    return values.clip(Z, bonferroni)


def against_leader(scores: np.ndarray, samples: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """For each model's score less the first's: multiple comparisons with the best.

    Any model could have come first, so each one's interval holds against all others at once. The
    truly best model's interval therefore reaches zero at least 95% of the time.
    """
    differences, patients = scores - scores[0], np.minimum(patients, patients[0])
    noise = np.nan_to_num(samples - scores[:, None]).astype(np.float32)
    # Even where every patient agrees, the next one might not.
    unseen = ratio(np.abs(differences), patients)
    errors = np.maximum(standard_error(differences, samples - samples[0]), unseen)
    return differences + _both_ways(reach(patients, _critical_values(noise)) * errors)
