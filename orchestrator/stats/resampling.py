"""The patient bootstrap. Higher scores are better throughout."""

from collections.abc import Callable

import numpy as np

MOST_RESAMPLES, FEWEST_RESAMPLES = 1000, 200
# Intervals need only a standard error, which the fewest give to within about 5%.
IMAGES_WITH_MOST_RESAMPLES = 20_000


def resamples_for(images: int) -> int:
    affordable = MOST_RESAMPLES * IMAGES_WITH_MOST_RESAMPLES // max(1, images)
    return max(FEWEST_RESAMPLES, min(MOST_RESAMPLES, affordable))


def resample(groups: np.ndarray, seed: int = 0, resamples: int | None = None) -> np.ndarray:
    """[images, resamples]: how often each image is drawn when the patients are redrawn.

    Folds play no part. A small fold, redrawn by itself, would show too little variation.
    """
    names, patient = np.unique(groups, return_inverse=True)
    random = np.random.default_rng(seed)
    drawn = np.empty((resamples or resamples_for(len(groups)), len(names)), np.uint8)
    for counts in drawn:
        counts[:] = np.bincount(random.integers(len(names), size=len(names)), None, len(names))
    return np.ascontiguousarray(drawn.T)[patient]


def win_share(leader: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """The share of resamples in which the leader does strictly better than each rival."""
    return (leader > rivals + 1e-6).mean(-1)


def selection_corrected(
    samples: np.ndarray, score_left_out: Callable[[int, np.ndarray], np.ndarray]
) -> np.ndarray:
    """[resamples], whose mean is BBC-CV (Tsamardinos, Greasidou and Borboudakis, 2018).

    Each resample picks its own winner, and `score_left_out(winner, resamples)` scores it on the
    patients that those resamples did not draw.
    """
    winners = np.nan_to_num(samples, nan=-np.inf).argmax(0)
    scores = np.empty(samples.shape[1])
    for winner in np.unique(winners):
        resamples = np.flatnonzero(winners == winner)
        scores[resamples] = score_left_out(int(winner), resamples)
    return scores
