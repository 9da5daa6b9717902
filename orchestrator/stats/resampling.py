"""The patient bootstrap. Higher scores are better throughout."""

from collections.abc import Callable

import numpy as np

RESAMPLES = 1000


def resample(groups: np.ndarray, seed: int = 0) -> np.ndarray:
    """[images, resamples]: how often each image is drawn when the patients are redrawn.

    Folds play no part. A small fold, redrawn by itself, would show too little variation.
    """
    names, patient = np.unique(groups, return_inverse=True)
    random = np.random.default_rng(seed)
    drawn = np.empty((RESAMPLES, len(names)), np.uint8)
    for counts in drawn:
        counts[:] = np.bincount(random.integers(len(names), size=len(names)), None, len(names))
    return drawn.T[patient]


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
