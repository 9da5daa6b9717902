"""What a report is made from, whether it came from a study or from a table of predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from orchestrator.shelf import Shelved, at_once
from orchestrator.stats.decisions import Wishes
from orchestrator.stats.estimates import Estimates
from orchestrator.stats.metrics import Scores
from orchestrator.stats.resampling import resample
from orchestrator.stats.tasks import Task

ALL_FOLDS = -1  # stands for the fold where the fold models scored an image together
# Bounds the memory that resampling takes.
MODELS_AT_ONCE = 128


@dataclass(eq=False)
class Cohort:
    """Images that are resampled together. Scores on one cohort are paired."""

    images: pd.DataFrame  # image, patient, label, group, fold, and a manifest's columns
    task: Task
    seed: int = 0

    @cached_property
    def labels(self) -> np.ndarray:
        return self.task.encode(self.images.label)

    @cached_property
    def groups(self) -> np.ndarray:
        return self.images.group.to_numpy()

    @cached_property
    def weights(self) -> np.ndarray:
        return resample(self.groups, self.seed)

    def fitted(self) -> "Cohort":
        """With a task that knows which classes are too rare here."""
        self.task = self.task.on(self.labels, self.groups)
        return self


@dataclass
class Block:
    """Configurations that scored the same rows of a cohort, in the same folds.

    Predictions are loaded when they are asked for, so ask only its `parts` for them.
    """

    ids: list[str]
    split: str
    cohort: Cohort
    rows: np.ndarray  # an image has one for each repeat that scored it
    repeats: np.ndarray
    folds: np.ndarray
    fetchers: list[Shelved]  # each configuration's [rows, classes]
    # Each configuration's [rows, classes], where they come from other images than the block's.
    given_thresholds: list[Shelved] | None = None

    @property
    def task(self) -> Task:
        return self.cohort.task

    @property
    def labels(self) -> np.ndarray:
        return self.cohort.labels[self.rows]

    @cached_property
    def probabilities(self) -> np.ndarray:
        """[configurations, rows, classes]"""
        return np.stack([fetch() for fetch in self.fetchers])

    @cached_property
    def thresholds(self) -> np.ndarray | None:
        if self.given_thresholds is not None:
            return np.stack([fetch() for fetch in self.given_thresholds])
        groups = self.cohort.groups[self.rows]
        scored = self.labels, self.folds, self.probabilities
        return self.task.own_thresholds(*scored, groups, self.repeats)

    @property
    def calls(self) -> np.ndarray:
        """bool [rows, classes]: what its first configuration decides."""
        thresholds = None if self.thresholds is None else self.thresholds[0]
        return self.task.calls(self.probabilities[0], thresholds)

    def scores(self, metric: str, weights: np.ndarray | None = None) -> np.ndarray:
        """[configurations, weightings]. `weights` has a row for each image of the cohort."""
        drawn = None if weights is None else weights[self.rows]
        thresholds = None if metric in self.task.metrics.for_search else self.thresholds
        scored = self.labels, self.folds, self.probabilities
        found: Scores = self.task.scores(
            *scored, drawn, repeats=self.repeats, thresholds=thresholds
        )
        return found.overall(metric)

    def estimates(self, specificity: float = 0.9) -> Estimates:
        scored = self.labels, self.folds, self.probabilities
        drawn = self.cohort.groups[self.rows], self.cohort.weights[self.rows]
        return Estimates.of(
            self.task,
            *scored,
            *drawn,
            specificity,
            repeats=self.repeats,
            thresholds=self.thresholds,
        )

    def pick(self, positions: Sequence[int]) -> "Block":
        def some(values: list[Any]) -> list[Any]:
            return [values[position] for position in positions]

        given = self.given_thresholds and some(self.given_thresholds)
        return replace(
            self, ids=some(self.ids), fetchers=some(self.fetchers), given_thresholds=given
        )

    def only(self, config_id: str) -> "Block":
        return self.pick([self.ids.index(config_id)])

    def where(self, mask: np.ndarray) -> "Block":
        """Some of its rows, under the thresholds that they have here."""
        rows, thresholds = self.rows[mask], self.thresholds
        return Block(
            *(self.ids, self.split, self.cohort, rows, self.repeats[mask], self.folds[mask]),
            [one.view for one in self.probabilities[:, mask]],
            None if thresholds is None else [one.view for one in thresholds[:, mask]],
        )

    def parts(self, among: set[str] | None = None) -> Iterator["Block"]:
        positions = [i for i, name in enumerate(self.ids) if among is None or name in among]
        step = min(MODELS_AT_ONCE, at_once(len(self.rows) * len(self.task.classes)))
        for start in range(0, len(positions), step):
            yield self.pick(positions[start : start + step])


class Reading(NamedTuple):
    """One person's hard labels."""

    reader: str
    images: list[str]
    splits: list[str]  # '' where the name alone must tell
    marks: np.ndarray  # [images, classes]: 1, 0, or IGNORED where not judged
    labels: Sequence[str] = ()  # the truth, where the readings came with their own


@dataclass
class Source:
    name: str
    task: Task
    configurations: list[dict[str, Any]]  # config_id, status, folds_done and measurements
    settings: dict[str, dict[str, Any]]  # by config_id, as columns
    blocks: list[Block]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # passed on as they are
    study: dict[str, Any] | None = None  # what only a study can tell
    patients_in_several_folds: int = 0
    fold_names: dict[str, list[str]] = field(default_factory=dict)  # by config_id, for sites
    wishes: dict[str, Wishes] = field(default_factory=dict)  # by config_id
    hard: set[str] = field(default_factory=set)  # whose probabilities are all 0 or 1
    readings: list[Reading] = field(default_factory=list)
    focus: str | None = None

    @property
    def classes(self) -> list[str]:
        return list(self.task.classes)

    @property
    def has_repeats(self) -> bool:
        return any(block.repeats.any() for block in self.blocks)

    @property
    def ensembles(self) -> set[str]:
        return set(self.tables.get("ensembles", {}).get("config_id", ()))

    @property
    def recipes(self) -> list[dict[str, Any]]:
        """The settings of the rows that have any: not ensembles, nor predictions from elsewhere."""
        return [row for row in self.settings.values() if "optimizer" in row]


@dataclass(frozen=True)
class Options:
    metric: str = "auc"
    specificity: float = 0.9
    subgroups: Sequence[str] = ()
    named: Sequence[str] = ()
    images: bool = False
    readers: str | None = None  # their file
