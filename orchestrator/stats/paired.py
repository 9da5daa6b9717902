"""Two judges of the same images, each right or wrong, where a patient may have several."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from orchestrator.stats.intervals import SIDES, reach
from orchestrator.stats.metrics import FEWEST_PATIENTS, effective_patients


class Paired(NamedTuple):
    difference: float  # the first's share of right answers, less the second's
    difference_low: float
    difference_high: float
    p: float


def _sign_test(leads: np.ndarray) -> float:
    """Exact and two-sided, with each patient's lead as likely to have fallen the other way.

    With one image a patient, this is McNemar's exact test.
    """
    chances = np.ones(1)  # of each total of the leads that are positive
    for size, patients in zip(
        *np.unique(np.abs(leads[leads != 0]), return_counts=True), strict=True
    ):
        ways = -gammaln(np.arange(patients + 1) + 1)
        binomial = np.zeros(size * patients + 1)
        binomial[::size] = np.exp(ways + ways[::-1] - ways[-1] - patients * np.log(2))
        chances = np.convolve(chances, binomial)
    fewer = min(leads[leads > 0].sum(), -leads[leads < 0].sum())
    return min(1.0, 2 * float(chances[: fewer + 1].sum()))


def compare(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Paired:
    """From bool [images]. Under a few patients there is neither an interval nor a test."""
    gaps, patient = first.astype(int) - second, np.unique(groups, return_inverse=True)[1]
    patients = effective_patients(np.ones(len(groups), bool), groups)
    if patients < FEWEST_PATIENTS:
        return Paired(gaps.mean(), np.nan, np.nan, np.nan)
    leads = np.bincount(patient, gaps).astype(int)
    # One more patient for each side, since judges who never differed still might.
    padded, images = np.append(leads, [1, -1]), np.append(np.bincount(patient), [1, 1])
    centre = padded.sum() / images.sum()
    error = np.sqrt(((padded - centre * images) ** 2).sum()) / images.sum()
    low, high = (centre + SIDES * reach(patients) * error).clip(-1, 1)
    return Paired(gaps.mean(), low, high, _sign_test(leads))


def holm(p: np.ndarray) -> np.ndarray:
    """Adjusted for the number of tests that are defined."""
    order, adjusted = np.argsort(p)[: np.isfinite(p).sum()], np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
