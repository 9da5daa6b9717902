"""The probability from which a finding is called."""

from collections.abc import Iterator

import numpy as np

NEVER = 2.0  # no probability reaches it


def youden(sides: np.ndarray, probabilities: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """[subsets, models, classes]: where sensitivity and specificity have their highest sum.

    `sides` is bool [2, images, classes], and `subsets` bool [subsets, images].
    """
    models, _, classes = probabilities.shape
    found = np.full((len(subsets), models, classes), NEVER, probabilities.dtype)
    for k, scores in enumerate(np.ascontiguousarray(probabilities.transpose(2, 0, 1))):
        order = np.argsort(-scores, axis=1)
        ordered = np.take_along_axis(scores, order, axis=1)
        ends_tie = np.diff(ordered, axis=1, append=-np.inf) < 0
        for subset, best in zip(subsets, found, strict=True):
            positive, negative = sides[:, :, k] & subset
            # In whole numbers, so that equal sums tie exactly and the highest threshold wins.
            gains = (positive * negative.sum() - negative * positive.sum())[order].cumsum(1)
            gains *= ends_tie
            peak = np.arange(models), gains.argmax(1)
            best[:, k] = np.where(gains[peak] > 0, ordered[peak], NEVER)
    return found


def _parts(
    folds: np.ndarray, groups: np.ndarray, repeats: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each repeat's rows, and their folds from 0. A single split's patients are dealt into two."""
    for repeat in np.unique(repeats):
        rows = np.flatnonzero(repeats == repeat)
        parts = np.unique(folds[rows], return_inverse=True)[1]
        yield rows, parts if parts.any() else np.unique(groups[rows], return_inverse=True)[1] % 2


def cross_parts(
    folds: np.ndarray, groups: np.ndarray, repeats: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows to score, each with the rows that may set what they are scored by."""
    for rows, parts in _parts(folds, groups, repeats):
        yield from ((rows[parts == part], rows[parts != part]) for part in np.unique(parts))


def cross_fitted(
    sides: np.ndarray,
    folds: np.ndarray,
    probabilities: np.ndarray,
    groups: np.ndarray,
    repeats: np.ndarray,
) -> np.ndarray:
    """[models, images, classes]: Youden's, from the other parts of each image's repeat."""
    found = np.empty_like(probabilities)
    for rows, parts in _parts(folds, groups, repeats):
        others = parts != np.arange(parts.max() + 1)[:, None]
        by_part = youden(sides[:, rows], probabilities[:, rows], others)
        found[:, rows] = by_part[parts].swapaxes(0, 1)
    return found
