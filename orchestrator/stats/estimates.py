"""Each metric with its interval, and the number of patients that it rests on."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from orchestrator.stats.intervals import FEWEST_PATIENTS, interval, summed_gaps
from orchestrator.stats.metrics import Scores
from orchestrator.stats.names import METRICS
from orchestrator.stats.ranking import ratio


class Estimates:
    """Each estimate has the shape [3, ...]: the score, and the low and high end of its interval."""

    def __init__(self, point: Scores, drawn: Scores, groups: Sequence[np.ndarray]) -> None:
        """`groups` has each image's patient, fold by fold."""
        self.point, self.drawn, self.groups = point, drawn, groups

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        folds: np.ndarray,
        probabilities: np.ndarray,
        groups: np.ndarray,
        weights: np.ndarray,
        specificity: float = 0.9,
    ) -> "Estimates":
        point, drawn = (
            Scores.of(labels, folds, probabilities, w, specificity) for w in (None, weights)
        )
        return cls(point, drawn, [groups[folds == fold] for fold in np.unique(folds)])

    def fold(self, index: int) -> "Estimates":
        point, drawn = (Scores([scores.folds[index]]) for scores in (self.point, self.drawn))
        return Estimates(point, drawn, [self.groups[index]])

    @cached_property
    def _by_patient(self) -> tuple[np.ndarray, np.ndarray]:
        """The order that puts each patient's images together, and where each patient starts."""
        groups = np.concatenate(self.groups)
        order = np.argsort(groups)
        return order, np.unique(groups[order], return_index=True)[1]

    def _patients(self, chosen: Sequence[np.ndarray]) -> np.ndarray:
        """[...], from each fold's [..., images]. Where a few hold most images, few count (Kish)."""
        order, starts = self._by_patient
        images = np.add.reduceat(np.concatenate(chosen, -1)[..., order], starts, -1, dtype=float)
        return np.nan_to_num(ratio(images.sum(-1) ** 2, (images**2).sum(-1)))

    def class_patients(self, name: str) -> np.ndarray:
        """[classes, models or 1]"""
        folds = self.point.folds
        if name == "precision":
            return self._patients([f.predicted == f.classes[:, None, None] for f in folds])
        inside = [f.labels == f.classes[:, None, None] for f in folds]
        outside = [~images for images in inside]
        if name in ("recall", "f1", "specificity"):
            return self._patients(outside if name == "specificity" else inside)
        # The others rank a class against the rest, which takes a fold that has both.
        ranked = [
            images.any(-1, keepdims=True) & ~images.all(-1, keepdims=True) for images in inside
        ]
        sides = (list(map(np.logical_and, side, ranked)) for side in (inside, outside))
        patients = np.minimum(*map(self._patients, sides))
        if name == "auc":
            return patients
        # Unlike AUC, these are biased in a small fold, and more such folds do not mend that.
        return patients * (patients >= FEWEST_PATIENTS * np.sum(ranked, axis=0)[..., 0])

    def patients(self, name: str) -> float:
        """A metric that gives every class a say is only as sure as its rarest one."""
        if (part := METRICS[name].by_class) is None:
            return float(self._patients([np.ones(len(groups), bool) for groups in self.groups]))
        counts = self.class_patients(part)
        return float(min(counts[counts > 0], default=0))

    def overall(self, name: str, *, intervals: bool = True) -> np.ndarray:
        score, patients = self.point.overall(name)[..., 0], self.patients(name)
        if not intervals:
            ends = np.full((2, *score.shape), np.nan)
        elif name == "calibration_error":
            gaps = self.point.calibration_gaps[..., 0]
            ends = summed_gaps(gaps, self.drawn.calibration_gaps, patients)
        else:
            ends = interval(score, self.drawn.overall(name), patients, METRICS[name].limits)
        return np.stack([score, *ends])

    def per_class(self, name: str, *, intervals: bool = True) -> np.ndarray:
        score = self.point.per_class(name)[..., 0]
        ends = np.full((2, *score.shape), np.nan)
        if intervals:
            ends = interval(score, self.drawn.per_class(name), self.class_patients(name))
        return np.stack([score, *ends])
