"""Metrics of how one class's scores are ordered, for many models and weightings at once."""

import itertools
from functools import cached_property
from typing import Literal

import numpy as np

Side = Literal["left", "right"]


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN, the mark of an undefined metric, where there is nothing to divide by."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom > 0, top / bottom, np.nan)


def _add_up(cells: np.ndarray, images: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """[size, weightings]. Each of `images` adds its weights to the cells in its row of `cells`."""
    each = cells.shape[1]
    if weights.shape[1] == 1:  # so that `status` need not import SciPy
        sums = np.bincount(cells.ravel(), weights[images, 0].repeat(each), size)
        return sums[:, None].astype(float)
    from scipy.sparse import csc_array

    starts = np.bincount(images + 1, None, len(weights) + 1).cumsum() * each
    entries = np.ones(cells.size, weights.dtype), cells.ravel(), starts
    return csc_array(entries, (size, len(weights))) @ weights


class Contrast:
    """One class against the rest: all that the models have in common."""

    def __init__(self, positive: np.ndarray, negative: np.ndarray, weights: np.ndarray) -> None:
        self.positives, self.negatives = np.flatnonzero(positive), np.flatnonzero(negative)
        self.weights = weights
        self.totals = (np.stack([positive, negative]).astype(weights.dtype) @ weights).astype(float)


class Ranking:
    """Every metric has the shape [models, weightings].

    The thresholds are the positives' own scores, from the highest down, and the working arrays
    have the shape [thresholds, models, weightings].
    """

    def __init__(self, scores: np.ndarray, contrast: Contrast) -> None:
        self._keys, self._contrast = -scores, contrast
        positives = self._keys[:, contrast.positives]
        order = np.argsort(positives, axis=1)
        self._thresholds = np.take_along_axis(positives, order, axis=1)
        self._weights = contrast.weights[contrast.positives[order.T]]
        self._positive_weight, self._negative_weight = contrast.totals
        self._pairs = self._positive_weight * self._negative_weight

    def _places(self, images: np.ndarray, side: Side) -> np.ndarray:
        """[models, images]: the first threshold that each reaches (left) or passes (right)."""
        pairs = zip(self._thresholds, self._keys[:, images], strict=True)
        return np.stack([thresholds.searchsorted(keys, side) for thresholds, keys in pairs])

    def _reaching(self, images: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The weight that has come by each threshold."""
        (models, steps), weights = self._thresholds.shape, self._contrast.weights
        cells = (places * models + np.arange(models)[:, None]).T
        running = _add_up(cells, images, weights, (steps + 1) * models)
        running = running.reshape(steps + 1, models * weights.shape[1])[:-1]
        if running.shape[1] < 512:
            np.cumsum(running, axis=0, out=running)
        else:  # NumPy's cumsum is several times slower than adding wide rows
            for before, row in itertools.pairwise(running):
                row += before
        return running.reshape(self._weights.shape)

    @cached_property
    def _negatives_places(self) -> np.ndarray:
        return self._places(self._contrast.negatives, "left")

    @cached_property
    def _false(self) -> np.ndarray:
        return self._reaching(self._contrast.negatives, self._negatives_places)

    @cached_property
    def _true_and_false(self) -> tuple[np.ndarray, np.ndarray]:
        positives = self._contrast.positives
        return self._reaching(positives, self._places(positives, "left")), self._false

    def _over_positives(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("tmw,tmw->mw", values, self._weights)

    def auc(self) -> np.ndarray:
        negatives, places = self._contrast.negatives, self._negatives_places
        wrong = self._over_positives(self._false).astype(float)
        padded = np.pad(self._thresholds, ((0, 0), (0, 1)), constant_values=np.inf)
        ties = (np.take_along_axis(padded, places, axis=1) == self._keys[:, negatives]).any(0)
        if ties.any():  # each has counted in full, and should count half
            tied = self._reaching(negatives[ties], places[:, ties])
            tied -= self._reaching(negatives[ties], self._places(negatives[ties], "right"))
            wrong -= self._over_positives(tied) / 2
        return 1 - ratio(wrong, self._pairs)

    def average_precision(self) -> np.ndarray:
        true, false = self._true_and_false
        precision = true + false
        np.divide(true, np.maximum(precision, 1, out=precision), out=precision)
        return ratio(self._over_positives(precision), self._positive_weight * (self._pairs > 0))

    def sensitivity_at(self, specificity: float) -> np.ndarray:
        true, false = self._true_and_false
        allowed = np.floor((1 - specificity) * self._negative_weight + 1e-9).astype(np.float32)
        found = (true * (false <= allowed)).max(0, initial=0)
        return ratio(found, self._positive_weight * (self._pairs > 0))
