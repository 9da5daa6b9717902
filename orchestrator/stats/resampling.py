"""The patient bootstrap, and what is concluded from it. Higher scores are better throughout."""

from collections.abc import Callable

import numpy as np

from orchestrator.stats.metrics import mean_defined

RESAMPLES = 1000
ALPHA = 0.05


def resample(groups: np.ndarray, folds: np.ndarray, seed: int = 0) -> np.ndarray:
    """[images, resamples]: how often each image is drawn when its fold's patients are redrawn."""
    weights = np.zeros((len(groups), RESAMPLES), np.uint8)
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        names, patient = np.unique(groups[rows], return_inverse=True)
        random = np.random.default_rng([seed, abs(int(fold))])
        drawn = np.empty((RESAMPLES, len(names)), np.uint8)
        for counts in drawn:
            counts[:] = np.bincount(random.integers(len(names), size=len(names)), None, len(names))
        weights[rows] = drawn.T[patient]
    return weights


def interval(samples: np.ndarray) -> np.ndarray:
    """[2, ...]: the central 95% of the defined values along the last axis."""
    ordered = np.sort(samples.astype(np.float32), axis=-1)  # NaN sorts last
    last = np.maximum(np.isfinite(ordered).sum(-1, keepdims=True) - 1, 0)
    places = np.floor(last * ALPHA / 2).astype(int), np.ceil(last * (1 - ALPHA / 2)).astype(int)
    return np.stack([np.take_along_axis(ordered, place, -1)[..., 0] for place in places])


def win_share(leader: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """The share of resamples in which the leader does strictly better than each rival."""
    return (leader > rivals + 1e-6).mean(-1)


def confidence_set(scores: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Which models belong to the 95% model confidence set (Hansen, Lunde and Nason, 2011).

    The statistic is T_max. Each step removes every model past the critical value, not only the
    worst, which keeps the error rate and takes a handful of steps for thousands of models.
    """
    noise = np.nan_to_num(samples - scores[:, None])
    kept = np.isfinite(scores)
    while kept.sum() > 1:
        shortfall = scores[kept].mean() - scores[kept]
        chance = noise[kept].mean(0) - noise[kept]
        spread = np.sqrt((chance**2).mean(1)) + 1e-6
        critical = np.quantile((chance / spread[:, None]).max(0), 1 - ALPHA)
        beaten = shortfall / spread > max(critical, 1e-3)
        if not beaten.any():
            break
        kept[np.flatnonzero(kept)[beaten]] = False
    return kept


def selection_corrected(
    samples: np.ndarray, score_left_out: Callable[[int, np.ndarray], np.ndarray]
) -> tuple[float, float, float]:
    """BBC-CV (Tsamardinos, Greasidou and Borboudakis, 2018), with its interval.

    Each resample picks its own winner, and `score_left_out(winner, resamples)` scores it on the
    patients that those resamples did not draw.
    """
    winners = np.nan_to_num(samples, nan=-np.inf).argmax(0)
    scores = np.empty(samples.shape[1])
    for winner in np.unique(winners):
        resamples = np.flatnonzero(winners == winner)
        scores[resamples] = score_left_out(int(winner), resamples)
    low, high = interval(scores)
    return float(mean_defined(scores)), float(low), float(high)
