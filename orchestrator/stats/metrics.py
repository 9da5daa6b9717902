"""Classification metrics for many models under many weightings of the images.

A point estimate weighs every image 1, and a bootstrap resample weighs each by how often it was
drawn, so one piece of code gives both. Overall metrics have the shape [models, weightings], and
per-class metrics [classes, models, weightings]. NaN means undefined.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np

from orchestrator.stats.ranking import Contrast, Ranking, ratio

FEWEST_PATIENTS = 5  # for an interval
CALIBRATION_BINS = 10
SMALLEST_PROBABILITY = 1e-7
# Models are ranked a few at a time, so that the working arrays stay in the processor's cache.
WORKING_VALUES = 2_000_000


def mean_defined(values: np.ndarray, axis: int = 0) -> np.ndarray:
    return ratio(np.nansum(values, axis), np.isfinite(values).sum(axis))


def effective_patients(chosen: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """[...], from bool [..., images]. Where a few hold most images, few count (Kish)."""
    order = np.argsort(groups)
    starts = np.unique(groups[order], return_index=True)[1]
    images = np.add.reduceat(chosen[..., order], starts, -1, dtype=float)
    return np.nan_to_num(ratio(images.sum(-1) ** 2, (images**2).sum(-1)))


def calibration_bin(probabilities: np.ndarray) -> np.ndarray:
    return np.minimum((probabilities * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)


class Fold:
    """The sums that metrics are made of, over the images that one trained model scored."""

    def __init__(
        self,
        labels: np.ndarray,  # [images]
        probabilities: np.ndarray,  # [models, images, classes]
        weights: np.ndarray | None = None,  # [images, weightings]
        specificity: float = 0.9,
        *,
        repeat: int = 0,
        thresholds: np.ndarray | None = None,  # as the probabilities, where a task has them
    ) -> None:
        self.labels, self.repeat, self.thresholds = labels, repeat, thresholds
        self.probabilities = probabilities
        self.weights: np.ndarray = np.ones((len(labels), 1))
        if weights is not None:
            self.weights = weights.astype(np.float32, copy=False)
        self.specificity = specificity
        self.classes = np.arange(probabilities.shape[2])

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """[..., images] to [..., weightings]"""
        rows = values.reshape(-1, values.shape[-1]).astype(self.weights.dtype)
        return (rows @ self.weights).reshape(*values.shape[:-1], -1)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(2)

    @cached_property
    def positive(self) -> np.ndarray:
        """[classes, images]"""
        return self.labels == self.classes[:, None]

    @cached_property
    def negative(self) -> np.ndarray:
        return ~self.positive

    @cached_property
    def called(self) -> np.ndarray:
        """[classes, models, images]"""
        return self.predicted == self.classes[:, None, None]

    @cached_property
    def sides(self) -> np.ndarray:
        """[2, classes, 1, weightings]: positives and negatives."""
        return self._sum(np.stack([self.positive, self.negative])[:, :, None])

    @cached_property
    def images(self) -> np.ndarray:
        return self.weights.sum(0, dtype=float)

    @cached_property
    def answers(self) -> np.ndarray:
        """[weightings]: how many terms the losses have."""
        return self.images

    @cached_property
    def counts(self) -> np.ndarray:
        """[4, classes, models, weightings]: right, predicted, actual and known images."""
        sums = self._sum(self.called & self.positive[:, None]), self._sum(self.called)
        return np.stack(np.broadcast_arrays(*sums, self.sides[0], self.sides.sum(0)))

    @cached_property
    def log_loss(self) -> np.ndarray:
        truth = self.probabilities[:, np.arange(len(self.labels)), self.labels]
        return self._sum(-np.log(np.maximum(truth, SMALLEST_PROBABILITY)))

    @cached_property
    def brier(self) -> np.ndarray:
        return self._sum(
            ((self.probabilities - (self.labels[:, None] == self.classes)) ** 2).sum(2)
        )

    @cached_property
    def overconfidence(self) -> np.ndarray:
        """[bins, models, weightings]"""
        confidence = self.probabilities.max(2)
        gap = confidence - (self.predicted == self.labels)
        bins = np.arange(CALIBRATION_BINS)[:, None, None]
        return self._sum(gap * (calibration_bin(confidence) == bins))

    @cached_property
    def drawn_pairs(self) -> np.ndarray:
        """[classes, 1, weightings]: pairs of a positive and a negative, over their usual number."""
        pairs = self.positive.sum(1) * self.negative.sum(1)
        return np.nan_to_num(ratio(self.sides.prod(0), pairs[:, None, None]))

    def _rank(self, measure: Callable[[Ranking], Sequence[np.ndarray]]) -> np.ndarray:
        """[measures, classes, models, weightings]"""
        step = max(1, WORKING_VALUES // self.weights.size)
        by_class = []
        for k, scores in enumerate(self.probabilities.transpose(2, 0, 1)):
            contrast = Contrast(self.positive[k], self.negative[k], self.weights)
            some = (scores[start : start + step] for start in range(0, len(scores), step))
            by_class.append(np.concatenate([measure(Ranking(s, contrast)) for s in some], axis=1))
        return np.stack(by_class, axis=1)

    @cached_property
    def auc(self) -> np.ndarray:
        if "rank_metrics" in vars(self):
            return self.rank_metrics[0]
        return self._rank(lambda ranking: [ranking.auc()])[0]

    @cached_property
    def rank_metrics(self) -> np.ndarray:
        """AUC, average precision and sensitivity. Together they cost little more than one."""
        return self._rank(
            lambda r: [r.auc(), r.average_precision(), r.sensitivity_at(self.specificity)]
        )


class Scores:
    """Metrics over folds. Counts are pooled; rank metrics, which share no scale, are averaged."""

    def __init__(self, folds: Sequence[Fold]) -> None:
        self.folds = folds
        self.covered: np.ndarray = np.ones(len(folds[0].classes), bool)  # by the means over classes

    def over(self, folds: Sequence[Fold]) -> "Scores":
        return Scores(folds)

    @cached_property
    def repeats(self) -> list["Scores"]:
        numbers = sorted({fold.repeat for fold in self.folds})
        return [self.over([f for f in self.folds if f.repeat == number]) for number in numbers]

    def by_repeat(self, name: str) -> np.ndarray:
        return np.stack([getattr(one, name)() for one in self.repeats])

    def overall(self, name: str) -> np.ndarray:
        """The mean over the repeats."""
        values = self.by_repeat(name)
        return mean_defined(values) if len(values) > 1 else values[0]

    def per_class(self, name: str) -> np.ndarray:
        return self.overall(f"class_{name}")

    def _pooled(self, part: str) -> np.ndarray:
        return reduce(np.add, (getattr(fold, part) for fold in self.folds)).astype(float)

    @cached_property
    def _counts(self) -> np.ndarray:
        return self._pooled("counts")

    @cached_property
    def _images(self) -> np.ndarray:
        return self._pooled("images")

    def images(self) -> np.ndarray:
        return self._images

    def class_support(self) -> np.ndarray:
        return self._counts[2]

    def class_labelled(self) -> np.ndarray:
        return self._counts[3]

    def class_precision(self) -> np.ndarray:
        right, predicted, *_ = self._counts
        return self._if_contrasted(ratio(right, predicted))

    def class_recall(self) -> np.ndarray:
        right, _, actual, _ = self._counts
        return ratio(right, actual)

    def class_specificity(self) -> np.ndarray:
        right, predicted, actual, known = self._counts
        return 1 - ratio(predicted - right, known - actual)

    def class_f1(self) -> np.ndarray:
        right, predicted, actual, _ = self._counts
        return self._if_contrasted(ratio(2 * right, predicted + actual))

    def _averaged(self, by_fold: Sequence[np.ndarray]) -> np.ndarray:
        """Folds count equally, and in a resample by how much of each was drawn.

        Without that, a fold of one patient would count the same however often it was drawn.
        """
        shares = [fold.drawn_pairs for fold in self.folds]
        parts = (np.where(s > 0, values, 0) * s for values, s in zip(by_fold, shares, strict=True))
        return ratio(reduce(np.add, parts), np.sum(shares, axis=0))

    def class_auc(self) -> np.ndarray:
        return self._averaged([fold.auc for fold in self.folds])

    def class_average_precision(self) -> np.ndarray:
        return self._averaged([fold.rank_metrics[1] for fold in self.folds])

    def class_sensitivity_at_specificity(self) -> np.ndarray:
        return self._averaged([fold.rank_metrics[2] for fold in self.folds])

    def _if_contrasted(self, values: np.ndarray) -> np.ndarray:
        return np.where((self.class_support() > 0).sum(0) > 1, values, np.nan)

    def auc(self) -> np.ndarray:
        return mean_defined(self.class_auc())

    def accuracy(self) -> np.ndarray:
        return ratio(self._counts[0].sum(0), self._images)

    def balanced_accuracy(self) -> np.ndarray:
        return self._if_contrasted(mean_defined(self.class_recall()))

    def macro_f1(self) -> np.ndarray:
        return mean_defined(self.class_f1())

    def _agreement_beyond_chance(self) -> tuple[np.ndarray, np.ndarray]:
        right, predicted, actual, _ = self._counts
        chance = (predicted * actual).sum(0)
        return right.sum(0) * self._images - chance, self._images**2 - chance

    def kappa(self) -> np.ndarray:
        return self._if_contrasted(ratio(*self._agreement_beyond_chance()))

    def mcc(self) -> np.ndarray:
        spread = self._images**2 - (self._counts[1:3] ** 2).sum(1)
        # A model that always says one class has no correlation with the truth: 0, by convention.
        value = ratio(self._agreement_beyond_chance()[0], np.sqrt(spread.prod(0)))
        return self._if_contrasted(np.nan_to_num(value))

    def log_loss(self) -> np.ndarray:
        return ratio(self._pooled("log_loss"), self._pooled("answers"))

    def brier(self) -> np.ndarray:
        return ratio(self._pooled("brier"), self._pooled("answers"))

    @cached_property
    def calibration_gaps(self) -> np.ndarray:
        """[bins, models, weightings]"""
        return ratio(self._pooled("overconfidence"), self._images)

    def calibration_error(self) -> np.ndarray:
        return np.abs(self.calibration_gaps).sum(0)
