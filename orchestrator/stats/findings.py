"""Metrics where an image has any number of findings. An ignored label enters none of them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from orchestrator.stats.metrics import SMALLEST_PROBABILITY, Fold, Scores, mean_defined
from orchestrator.stats.ranking import ratio

IGNORED = -1


class FindingsFold(Fold):
    @cached_property
    def positive(self) -> np.ndarray:
        return np.ascontiguousarray(self.labels.T == 1)

    @cached_property
    def negative(self) -> np.ndarray:
        return np.ascontiguousarray(self.labels.T == 0)

    @cached_property
    def called(self) -> np.ndarray:
        assert self.thresholds is not None
        known = (self.labels != IGNORED) & ~np.isnan(self.thresholds)
        return ((self.probabilities >= self.thresholds) & known).transpose(2, 0, 1)

    @cached_property
    def answers(self) -> np.ndarray:
        return self._sum((self.labels != IGNORED).sum(1))

    @cached_property
    def log_loss(self) -> np.ndarray:
        truth = np.where(self.labels == 1, self.probabilities, 1 - self.probabilities)
        losses = -np.log(np.maximum(truth, SMALLEST_PROBABILITY))
        return self._sum((losses * (self.labels != IGNORED)).sum(2))

    @cached_property
    def brier(self) -> np.ndarray:
        errors = (self.probabilities - (self.labels == 1)) * (self.labels != IGNORED)
        return self._sum((errors**2).sum(2))


class FindingScores(Scores):
    """Losses are means over the known labels, and the other metrics over the `covered` findings."""

    def __init__(self, folds: Sequence[Fold], covered: np.ndarray) -> None:
        super().__init__(folds)
        self.covered = covered

    def over(self, folds: Sequence[Fold]) -> "FindingScores":
        return FindingScores(folds, self.covered)

    def _if_covered(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.covered[:, None, None], values, np.nan)

    def _averaged(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        return self._if_covered(super()._averaged(by_fold))

    def _if_contrasted(self, values: np.ndarray) -> np.ndarray:
        _, _, actual, known = self._counts
        return np.where((actual > 0) & (actual < known), values, np.nan)

    @cached_property
    def _counts(self) -> np.ndarray:
        """A model without thresholds has decided nothing."""
        counts, thresholds = self._pooled("counts"), self.folds[0].thresholds
        assert thresholds is not None
        counts[:2, :, np.isnan(thresholds[:, 0, 0])] = np.nan
        return counts

    def class_kappa(self) -> np.ndarray:
        right, predicted, actual, known = self._counts
        beyond_chance = 2 * (right * known - predicted * actual)
        most = (predicted + actual) * known - 2 * predicted * actual
        return self._if_covered(self._if_contrasted(ratio(beyond_chance, most)))

    def average_precision(self) -> np.ndarray:
        return mean_defined(self.class_average_precision())

    def balanced_accuracy(self) -> np.ndarray:
        return mean_defined(self._if_covered(self.class_recall() + self.class_specificity()) / 2)

    def macro_f1(self) -> np.ndarray:
        return mean_defined(self._if_covered(self.class_f1()))

    def kappa(self) -> np.ndarray:
        return mean_defined(self.class_kappa())
