"""Metrics of how one class's scores are ordered, for many models and weightings at once."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

Side = Literal["left", "right"]


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN, the mark of an undefined metric, where there is nothing to divide by."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom > 0, top / bottom, np.nan)


def _add_up(cells: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """[size, weightings]. Each image adds its weights to the cells in its row of `cells`."""
    images, each = cells.shape
    if weights.shape[1] == 1:  # so that `status` need not import SciPy
        return np.bincount(cells.ravel(), weights[:, 0].repeat(each), size)[:, None].astype(float)
    from scipy.sparse import csc_array

    entries = np.ones(cells.size, weights.dtype), cells.ravel(), np.arange(images + 1) * each
    matrix = csc_array(entries, (size, images)).tocsr()
    matrix.sum_duplicates()  # without ties, this halves the work of an AUC
    return matrix @ weights


class Contrast:
    """One class against the rest: all that the models have in common."""

    def __init__(self, positive: np.ndarray, weights: np.ndarray) -> None:
        self.positive = positive
        self.weights = weights[positive], weights[~positive]
        self.totals = [part.sum(0).astype(float) for part in self.weights]


class Ranking:
    """Every metric has the shape [models, weightings].

    The thresholds are the positives' own scores, from the highest down, and the working arrays
    have the shape [thresholds, models, weightings].
    """

    def __init__(self, scores: np.ndarray, contrast: Contrast) -> None:
        self._positives = -scores[:, contrast.positive], contrast.weights[0]
        self._negatives = -scores[:, ~contrast.positive], contrast.weights[1]
        order = np.argsort(self._positives[0], axis=1)
        self._thresholds = np.take_along_axis(self._positives[0], order, axis=1)
        self._weights = self._positives[1][order.T]
        self._positive_weight, self._negative_weight = contrast.totals
        self._pairs = self._positive_weight * self._negative_weight

    def _reaching(self, images: tuple[np.ndarray, np.ndarray], sides: Sequence[Side]) -> np.ndarray:
        """The weight that scores at least (left) or above (right) each threshold, summed."""
        (keys, weights), (models, steps) = images, self._thresholds.shape
        cells = [
            self._thresholds[model].searchsorted(keys[model], side) * models + model
            for model in range(models)
            for side in sides
        ]
        running = _add_up(np.stack(cells, axis=1), weights, (steps + 1) * models)
        running = running.reshape(steps + 1, models * weights.shape[1])[:-1]
        if running.shape[1] < 512:
            np.cumsum(running, axis=0, out=running)
        else:  # NumPy's cumsum is several times slower than adding wide rows
            for before, row in itertools.pairwise(running):
                row += before
        return running.reshape(self._weights.shape)

    @cached_property
    def _true_and_false(self) -> tuple[np.ndarray, np.ndarray]:
        return self._reaching(self._positives, ["left"]), self._reaching(self._negatives, ["left"])

    def _over_positives(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("tmw,tmw->mw", values, self._weights)

    def auc(self) -> np.ndarray:
        # Counting from both sides and halving makes a tie count half.
        wrong = self._over_positives(self._reaching(self._negatives, ["left", "right"])) / 2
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
