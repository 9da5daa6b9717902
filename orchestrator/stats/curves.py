"""Curves and confusion matrices."""

import numpy as np

from orchestrator.stats.metrics import CALIBRATION_BINS, calibration_bin, mean_defined
from orchestrator.stats.ranking import ratio

GRID = np.linspace(0, 1, 101)


def confusion(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """[models, actual, predicted]"""
    models, _, classes = probabilities.shape
    cells = (np.arange(models)[:, None] * classes + labels) * classes + probabilities.argmax(2)
    return np.bincount(cells.ravel(), None, models * classes**2).reshape(models, classes, classes)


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


def roc_and_precision(
    labels: np.ndarray, folds: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """[2, models, classes, grid], averaged over folds.

    The first is the true-positive rate at each false-positive rate of GRID; the second is the
    precision at each recall.
    """
    masks = [folds == fold for fold in np.unique(folds)]
    return np.stack(
        [
            mean_defined(np.stack([_fold_curves(labels[m] == k, scores[:, m]) for m in masks]))
            for k, scores in enumerate(probabilities.transpose(2, 0, 1))
        ],
        axis=2,
    )


def reliability(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """[3, models, classes, bins]: images, their mean probability, and the share in the class."""
    models, _, classes = probabilities.shape
    curve = np.arange(models)[:, None, None] * classes + np.arange(classes)
    cells = (curve * CALIBRATION_BINS + calibration_bin(probabilities)).ravel()
    truth = np.broadcast_to(labels[:, None] == np.arange(classes), probabilities.shape)
    images, said, seen = (
        np.bincount(cells, values, models * classes * CALIBRATION_BINS).reshape(models, classes, -1)
        for values in (None, probabilities.ravel(), truth.ravel())
    )
    return np.stack([images, ratio(said, images), ratio(seen, images)])
