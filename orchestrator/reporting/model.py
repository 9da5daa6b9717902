"""What a report is made from, whether it came from a study or from a table of predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.stats.estimates import Estimates
from orchestrator.stats.metrics import Scores
from orchestrator.stats.resampling import resample

ALL_FOLDS = -1  # stands for the fold where the fold models scored an image together
# Bounds the memory that resampling takes.
MODELS_AT_ONCE = 128


@dataclass(eq=False)
class Cohort:
    """Images that are resampled together. Scores on one cohort are paired."""

    images: pd.DataFrame  # image, patient, label (an index), group, fold, and a manifest's columns
    seed: int = 0

    @cached_property
    def weights(self) -> np.ndarray:
        return resample(self.images.group.to_numpy(), self.seed)


@dataclass
class Block:
    """Configurations that scored the same rows of a cohort, in the same folds."""

    ids: list[str]
    split: str
    cohort: Cohort
    rows: np.ndarray
    folds: np.ndarray
    probabilities: np.ndarray  # [configurations, rows, classes]

    @property
    def labels(self) -> np.ndarray:
        return self.cohort.images.label.to_numpy()[self.rows]

    def scores(self, weights: np.ndarray | None = None) -> Scores:
        """`weights` has a row for each image of the cohort."""
        drawn = None if weights is None else weights[self.rows]
        return Scores.of(self.labels, self.folds, self.probabilities, drawn)

    def estimates(self, specificity: float = 0.9) -> Estimates:
        groups, weights = self.cohort.images.group.to_numpy(), self.cohort.weights
        scored = self.labels, self.folds, self.probabilities
        return Estimates.of(*scored, groups[self.rows], weights[self.rows], specificity)

    def pick(self, positions: Sequence[int]) -> "Block":
        ids = [self.ids[position] for position in positions]
        return replace(self, ids=ids, probabilities=self.probabilities[list(positions)])

    def where(self, mask: np.ndarray) -> "Block":
        scores = self.probabilities[:, mask]
        return replace(self, rows=self.rows[mask], folds=self.folds[mask], probabilities=scores)

    def parts(self, among: set[str] | None = None) -> Iterator["Block"]:
        positions = [i for i, name in enumerate(self.ids) if among is None or name in among]
        for start in range(0, len(positions), MODELS_AT_ONCE):
            yield self.pick(positions[start : start + MODELS_AT_ONCE])


@dataclass
class Source:
    name: str
    classes: list[str]
    configurations: list[dict[str, Any]]  # config_id, status, folds_done and measurements
    settings: dict[str, dict[str, Any]]  # by config_id, as columns
    blocks: list[Block]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # passed on as they are
    study: dict[str, Any] | None = None  # what only a study can tell
    patients_in_several_folds: int = 0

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
