"""What is asked of each image: one class, or any number of findings.

A task owns all that differs between the two: labels and their mask, the activation, decisions and
metrics. Other code calls it, and never asks which it is.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from orchestrator.stats.findings import IGNORED, FindingScores, FindingsFold
from orchestrator.stats.metrics import (
    FEWEST_PATIENTS,
    SMALLEST_PROBABILITY,
    Fold,
    Scores,
    effective_patients,
)
from orchestrator.stats.names import LOSSES, OWN_LOSS, TASK_METRICS, Loss, MetricSet
from orchestrator.stats.thresholds import cross_fitted, youden

DIVIDER, DOUBT = "|", "?"  # as in "Edema|Mass?", which is how a study stores an image's findings


@dataclass(frozen=True)
class Task:
    """One class for each image. Labels are class numbers."""

    classes: tuple[str, ...]
    name: ClassVar = "multiclass"
    noun: ClassVar = "class"
    plural: ClassVar = "classes"
    method: ClassVar = (
        "AUC is the macro one-against-rest value averaged over folds; accuracy, kappa and the "
        "confusion matrices pool the held-out predictions."
    )
    most_classes: ClassVar = 50
    reads_columns: ClassVar = False  # of 1 and 0 as labels, without being told to

    @property
    def metrics(self) -> MetricSet:
        return TASK_METRICS[self.name]

    @property
    def essential(self) -> range:
        """The classes without which a fold is of no use."""
        return range(len(self.classes))

    @property
    def covered(self) -> Sequence[str]:
        """The classes that its means take in."""
        return self.classes

    def on(self, labels: np.ndarray, groups: np.ndarray) -> Self:
        """For scoring these images."""
        return self

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        index = {name: number for number, name in enumerate(self.classes)}
        return np.array([index[text] for text in texts], np.int64)

    def decode(self, labels: np.ndarray) -> list[str]:
        return np.array(self.classes)[labels].tolist()

    def adopt(self, labels: np.ndarray, sources: Sequence[int]) -> np.ndarray:
        """Another set's labels. `sources` has each of our classes' number there, or -1."""
        return (labels[:, None] == sources).argmax(1)

    def sides(self, labels: np.ndarray) -> np.ndarray:
        """bool [2, images, classes]: positives and negatives. What is neither is masked."""
        positive = labels[:, None] == np.arange(len(self.classes))
        return np.stack([positive, ~positive])

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """bool [images, strata]: what folds balance."""
        return self.sides(labels)[0]

    def problems(self, labels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For a plain classifier: each image's answer or -1, and the class that each stands for."""
        return [(labels, np.arange(len(self.classes)))]

    def loss(self, name: str) -> Loss:
        return LOSSES.get(name, OWN_LOSS)

    def fold(self, *arguments: Any, **options: Any) -> Fold:
        return Fold(*arguments, **options)

    def pool(self, folds: Sequence[Fold]) -> Scores:
        return Scores(folds)

    def scores(
        self,
        labels: np.ndarray,
        folds: np.ndarray,
        probabilities: np.ndarray,
        weights: np.ndarray | None = None,
        specificity: float = 0.9,
        *,
        repeats: np.ndarray | None = None,
        thresholds: np.ndarray | None = None,
    ) -> Scores:
        """Every array has a row for each prediction, and so one for each repeat of an image."""
        return self.pool(
            [
                self.fold(
                    labels[rows],
                    probabilities[:, rows],
                    None if weights is None else weights[rows],
                    specificity,
                    repeat=repeat,
                    thresholds=None if thresholds is None else thresholds[:, rows],
                )
                for repeat, _, rows in rows_by_fold(folds, repeats)
            ]
        )

    def thresholds(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray | None:
        """[models, classes], for other images than these. None where the likeliest class wins."""
        return None

    def own_thresholds(
        self,
        labels: np.ndarray,
        folds: np.ndarray,
        probabilities: np.ndarray,
        groups: np.ndarray,
        repeats: np.ndarray,
    ) -> np.ndarray | None:
        """[models, images, classes], for these very images: each is chosen without its patient."""
        return None

    def calls(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
        """bool [images, classes]"""
        return self.sides(probabilities.argmax(1))[0]

    def temper(self, probabilities: np.ndarray, temperature: float) -> np.ndarray:
        """As if the logits were divided by it, which changes no order within an image."""
        logits = np.log(np.maximum(probabilities, 1e-30), dtype=float) / temperature
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def in_words(self, marked: np.ndarray) -> list[str]:
        """From bool [images, classes]."""
        names = np.array(self.classes)
        return [DIVIDER.join(names[row]) for row in marked]

    def explained(self, probabilities: np.ndarray) -> list[int]:
        """The classes whose evidence is shown for one image."""
        return [int(probabilities.argmax())]

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """As in a table of predictions."""
        return {"label": np.array(self.classes)[labels]}

    def confusion(self, scores: Scores) -> tuple[dict[str, Sequence[Any]], np.ndarray]:
        """Its axes after the first, and [models, ...]."""
        size = len(self.classes)
        cells = np.hstack([fold.labels * size + fold.predicted for fold in scores.folds])
        counts = np.stack([np.bincount(row, None, size**2) for row in cells])
        return {"label": self.classes, "predicted": self.classes}, counts


@dataclass(frozen=True)
class Multilabel(Task):
    """Any number of findings. Labels are int8 [images, findings]: 1, 0 or IGNORED."""

    too_rare: tuple[str, ...] = ()
    name: ClassVar = "multilabel"
    noun: ClassVar = "finding"
    plural: ClassVar = "findings"
    method: ClassVar = (
        "AUC and average precision are averaged over folds, and then over the findings. Kappa and "
        "the two-by-two tables pool the held-out predictions, each at the threshold of Youden's "
        "index among other patients. Labels that were ignored entered neither loss nor score."
    )
    most_classes: ClassVar = 250
    reads_columns: ClassVar = True

    @property
    def essential(self) -> range:
        return range(0)

    @property
    def covered(self) -> Sequence[str]:
        return [name for name in self.classes if name not in self.too_rare]

    def on(self, labels: np.ndarray, groups: np.ndarray) -> Self:
        """A finding of very few patients would only add noise to the mean, unless all are so."""
        patients = effective_patients(self.sides(labels).transpose(0, 2, 1), groups).min(0)
        rare = patients < FEWEST_PATIENTS if patients.max() >= FEWEST_PATIENTS else patients == 0
        return replace(self, too_rare=tuple(np.array(self.classes)[rare].tolist()))

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        marks = {name + DOUBT: (k, IGNORED) for k, name in enumerate(self.classes)}
        marks |= {name: (k, 1) for k, name in enumerate(self.classes)}
        distinct: dict[str, int] = {}
        rows = [distinct.setdefault(text, len(distinct)) for text in texts]
        labels = np.zeros((len(distinct), len(self.classes)), np.int8)
        for row, text in enumerate(distinct):
            for finding, mark in map(marks.__getitem__, filter(None, text.split(DIVIDER))):
                labels[row, finding] = mark
        return labels[rows]

    def decode(self, labels: np.ndarray) -> list[str]:
        ends = {1: "", IGNORED: DOUBT}
        marked = (zip(self.classes, row, strict=True) for row in labels.tolist())
        return [DIVIDER.join(sorted(name + ends[m] for name, m in row if m)) for row in marked]

    def adopt(self, labels: np.ndarray, sources: Sequence[int]) -> np.ndarray:
        return np.where(np.less(sources, 0), IGNORED, labels[:, sources]).astype(np.int8)

    def sides(self, labels: np.ndarray) -> np.ndarray:
        return np.stack([labels == 1, labels == 0])

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return np.column_stack([labels == 1, (labels != 1).all(1), np.ones(len(labels), bool)])

    def problems(self, labels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(column, np.array([-1, k])) for k, column in enumerate(labels.T)]

    def loss(self, name: str) -> Loss:
        return super().loss(name)._replace(sigmoid=True, exclusive=False)

    def fold(self, *arguments: Any, **options: Any) -> Fold:
        return FindingsFold(*arguments, **options)

    def pool(self, folds: Sequence[Fold]) -> Scores:
        return FindingScores(folds, ~np.isin(self.classes, self.too_rare))

    def thresholds(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return youden(self.sides(labels), probabilities, np.ones((1, len(labels)), bool))[0]

    def own_thresholds(
        self,
        labels: np.ndarray,
        folds: np.ndarray,
        probabilities: np.ndarray,
        groups: np.ndarray,
        repeats: np.ndarray,
    ) -> np.ndarray:
        return cross_fitted(self.sides(labels), folds, probabilities, groups, repeats)

    def calls(self, probabilities: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
        assert thresholds is not None
        return probabilities >= thresholds

    def temper(self, probabilities: np.ndarray, temperature: float) -> np.ndarray:
        clipped = probabilities.astype(float).clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        return 1 / (1 + (1 / clipped - 1) ** (1 / temperature))

    def explained(self, probabilities: np.ndarray) -> list[int]:
        return list(range(len(self.classes)))

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        marks = np.ma.masked_equal(labels.T.copy(), IGNORED)
        return {f"y_{name}": column for name, column in zip(self.classes, marks, strict=True)}

    def confusion(self, scores: Scores) -> tuple[dict[str, Sequence[Any]], np.ndarray]:
        right, predicted, actual, known = sum(fold.counts[..., 0] for fold in scores.folds)  # type: ignore[misc]
        cells = [right, actual - right, predicted - right, known - actual - predicted + right]
        axes = {"label": self.classes, "present": (True, False), "predicted": (True, False)}
        return dict(axes), np.transpose(cells).astype(int)


TASKS = {kind.name: kind for kind in (Task, Multilabel)}


def task_of(about: dict[str, Any]) -> Task:
    """From a study's or a model's description. Those of format 1 name none."""
    return TASKS[about.get("task", Task.name)](tuple(about["classes"]))


def rows_by_fold(
    folds: np.ndarray, repeats: np.ndarray | None = None
) -> list[tuple[int, int, np.ndarray]]:
    """Each repeat and fold that occurs, in order, with its rows."""
    repeats = np.zeros(len(folds), int) if repeats is None else repeats
    return [
        (repeat, fold, np.flatnonzero((repeats == repeat) & (folds == fold)))
        for repeat in np.unique(repeats).tolist()
        for fold in np.unique(folds[repeats == repeat]).tolist()
    ]
