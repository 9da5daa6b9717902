"""Each metric with its interval, and the number of patients that it rests on."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from orchestrator.stats.intervals import interval, summed_gaps
from orchestrator.stats.metrics import FEWEST_PATIENTS, Scores, effective_patients
from orchestrator.stats.names import METRICS
from orchestrator.stats.tasks import Task, rows_by_fold


class Estimates:
    """Each estimate has the shape [3, ...]: the score, and the low and high end of its interval."""

    def __init__(self, point: Scores, drawn: Scores, groups: Sequence[np.ndarray]) -> None:
        """`groups` has each image's patient, fold by fold."""
        self.point, self.drawn, self.groups = point, drawn, groups

    @classmethod
    def of(
        cls,
        task: Task,
        labels: np.ndarray,
        folds: np.ndarray,
        probabilities: np.ndarray,
        groups: np.ndarray,
        weights: np.ndarray,
        specificity: float = 0.9,
        *,
        repeats: np.ndarray | None = None,
        thresholds: np.ndarray | None = None,
    ) -> "Estimates":
        scored = labels, folds, probabilities
        point, drawn = (
            task.scores(*scored, w, specificity, repeats=repeats, thresholds=thresholds)
            for w in (None, weights)
        )
        return cls(point, drawn, [groups[rows] for *_, rows in rows_by_fold(folds, repeats)])

    def over(self, folds: Sequence[int]) -> "Estimates":
        """Some of its folds, by their place among them."""
        point, drawn = (one.over([one.folds[i] for i in folds]) for one in (self.point, self.drawn))
        return Estimates(point, drawn, [self.groups[index] for index in folds])

    def _patients(self, chosen: Sequence[np.ndarray]) -> np.ndarray:
        """[...], from each fold's [..., images]."""
        return effective_patients(np.concatenate(chosen, -1), np.concatenate(self.groups))

    @cached_property
    def _sides(self) -> np.ndarray:
        """[2, classes, 1]: the patients with each class, and without."""
        return self._patients([np.stack([f.positive, f.negative]) for f in self.point.folds])[
            ..., None
        ]

    @cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """[classes, 1]: patients and folds, where a fold has both a class and the rest."""
        sides = [np.stack([f.positive, f.negative]) for f in self.point.folds]
        ranked = [both.any(-1, keepdims=True).all(0) for both in sides]
        patients = self._patients(list(map(np.logical_and, sides, ranked))).min(0)
        return patients[:, None], np.sum(ranked, axis=0) / len(self.point.repeats)

    def class_patients(self, name: str) -> np.ndarray:
        """[classes, models or 1]"""
        if name == "precision":
            return self._patients([fold.called for fold in self.point.folds])
        if name in ("recall", "f1", "specificity"):
            return self._sides[int(name == "specificity")]
        if name == "kappa":
            return self._sides.min(0)
        patients, folds = self._ranked
        # Unlike AUC, the others are biased in a small fold, and more such folds do not mend that.
        return patients if name == "auc" else patients * (patients >= FEWEST_PATIENTS * folds)

    def patients(self, name: str) -> float:
        """A metric that gives every class a say is only as sure as its rarest one."""
        if (part := METRICS[name].by_class) is None:
            return float(self._patients([np.ones(len(groups), bool) for groups in self.groups]))
        counts = self.class_patients(part)[self.point.covered]
        return float(min(counts[counts > 0], default=0))

    def overall(self, name: str, *, intervals: bool = True) -> np.ndarray:
        score, patients = self.point.overall(name)[..., 0], self.patients(name)
        if not intervals:
            ends = np.full((2, *score.shape), np.nan)
        elif name == "calibration_error":
            pairs = zip(self.point.repeats, self.drawn.repeats, strict=True)
            gaps = (
                (point.calibration_gaps[..., 0], drawn.calibration_gaps) for point, drawn in pairs
            )
            ends = np.mean([summed_gaps(*pair, patients) for pair in gaps], axis=0)
        else:
            ends = interval(score, self.drawn.overall(name), patients, METRICS[name].limits)
        return np.stack([score, *ends])

    def per_class(self, name: str, *, intervals: bool = True) -> np.ndarray:
        score = self.point.per_class(name)[..., 0]
        ends = np.full((2, *score.shape), np.nan)
        if intervals:
            limits = METRICS[name].limits if name in METRICS else (0, 1)
            ends = interval(score, self.drawn.per_class(name), self.class_patients(name), limits)
        return np.stack([score, *ends])
