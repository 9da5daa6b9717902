"""Metrics of how one class's scores are ordered, for many models and weightings at once."""

from functools import cached_property

import numpy as np


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN, the mark of an undefined metric, where there is nothing to divide by."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom > 0, top / bottom, np.nan)


class _Side:
    """The positives or the negatives, with their running weight from the highest score down."""

    def __init__(self, scores: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(-scores, axis=1)  # [models, images]
        self._keys = np.take_along_axis(-scores, order, axis=1)
        running = np.zeros((len(weights) + 1, len(scores), weights.shape[1]), weights.dtype)
        running[1:] = weights[order.T]
        if running[0].size < 256:
            np.cumsum(running, axis=0, out=running)
        else:
            # NumPy's cumsum is several times slower than adding wide rows.
            for row in range(1, len(running)):
                running[row] += running[row - 1]
        self._running = running

    def counts(self, thresholds: np.ndarray, *, inclusive: bool) -> np.ndarray:
        side = "right" if inclusive else "left"
        pairs = zip(self._keys, -thresholds, strict=True)
        return np.stack([keys.searchsorted(wanted, side) for keys, wanted in pairs])

    def weight(self, counts: np.ndarray) -> np.ndarray:
        """[models, thresholds, weightings]"""
        return self._running[counts, np.arange(len(counts))[:, None]]


class Ranking:
    """One class against the rest. Every metric has the shape [models, weightings]."""

    def __init__(self, scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> None:
        self._scores = scores[:, positive]
        self._weights = weights[positive]
        self._negatives = _Side(scores[:, ~positive], weights[~positive])
        self._positive_weight = self._weights.sum(0, dtype=float)
        self._negative_weight = weights[~positive].sum(0, dtype=float)
        self._pairs = self._positive_weight * self._negative_weight
        self._reached = self._negatives.counts(self._scores, inclusive=True)
        self._false = self._negatives.weight(self._reached)

    @cached_property
    def _true(self) -> np.ndarray:
        positives = _Side(self._scores, self._weights)
        return positives.weight(positives.counts(self._scores, inclusive=True))

    def _over_positives(self, values: np.ndarray) -> np.ndarray:
        if values.shape[2] == 1:  # the point estimate, which is worth double precision
            values = values.astype(float)
        return np.einsum("mpw,pw->mw", values, self._weights)

    def auc(self) -> np.ndarray:
        wrong = self._over_positives(self._false)
        passed = self._negatives.counts(self._scores, inclusive=False)
        tied = np.flatnonzero((passed != self._reached).any(1))
        if len(tied):  # a tie counts half
            wrong = (wrong + self._over_positives(self._negatives.weight(passed))) / 2
        return 1 - ratio(wrong, self._pairs)

    def average_precision(self) -> np.ndarray:
        precision = self._true / np.maximum(self._true + self._false, 1)
        return ratio(self._over_positives(precision), self._positive_weight * (self._pairs > 0))

    def sensitivity_at(self, specificity: float) -> np.ndarray:
        allowed = np.floor((1 - specificity) * self._negative_weight + 1e-9).astype(np.float32)
        found = (self._true * (self._false <= allowed)).max(1, initial=0)
        return ratio(found, self._positive_weight * (self._pairs > 0))
