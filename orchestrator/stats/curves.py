"""ROC, precision-recall and calibration curves."""

from collections.abc import Iterator

import numpy as np

from orchestrator.stats.metrics import CALIBRATION_BINS, Fold, Scores, calibration_bin, mean_defined
from orchestrator.stats.ranking import ratio

GRID = np.linspace(0, 1, 101)


def _fold_curves(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[2, models, grid]"""
    curves = np.full((2, len(scores), len(GRID)), np.nan)
    if positive.all() or not positive.any():
        return curves
    order = np.argsort(-scores, axis=1)
    ordered = np.take_along_axis(scores, order, axis=1)
    found = positive[order].cumsum(1)
    taken = np.arange(1, len(positive) + 1)
    recall, false_rate = found / positive.sum(), (taken - found) / (~positive).sum()
    ends_tie = np.diff(ordered, axis=1, append=-np.inf) < 0
    for model, ends in enumerate(ends_tie):
        reached = recall[model, ends]
        x, y = (np.concatenate(([0], values)) for values in (false_rate[model, ends], reached))
        curves[0, model] = np.interp(GRID, x, y)
        first = reached.searchsorted(np.maximum(GRID - 1e-9, 1e-9))
        curves[1, model] = (found[model, ends] / taken[ends])[first]
    return curves


def _by_class(fold: Fold) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Over the images whose label is known: which are positive, and the [models, images] scores."""
    for k, known in enumerate(fold.positive | fold.negative):
        yield fold.positive[k, known], fold.probabilities[:, known, k]


def roc_and_precision(scores: Scores) -> np.ndarray:
    """[2, models, classes, grid], averaged over folds.

    The first is the true-positive rate at each false-positive rate of GRID; the second is the
    precision at each recall.
    """
    curves = [[_fold_curves(*one) for one in _by_class(fold)] for fold in scores.folds]
    means = mean_defined(np.array(curves)).transpose(1, 2, 0, 3)
    return np.where(scores.covered[:, None], means, np.nan)


def _bin_sums(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[3, models, bins]"""
    cells = (np.arange(len(scores))[:, None] * CALIBRATION_BINS + calibration_bin(scores)).ravel()
    terms = None, scores.ravel(), np.tile(positive, len(scores))
    sums = [np.bincount(cells, values, len(scores) * CALIBRATION_BINS) for values in terms]
    return np.reshape(sums, (3, len(scores), -1))


def reliability(scores: Scores) -> np.ndarray:
    """[3, models, classes, bins]: images, their mean probability, and the share in the class."""
    sums = np.sum([[_bin_sums(*one) for one in _by_class(fold)] for fold in scores.folds], axis=0)
    images, said, seen = sums.transpose(1, 2, 0, 3)
    return np.stack([images, ratio(said, images), ratio(seen, images)])
