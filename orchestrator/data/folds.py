"""Stratified folds that keep each group of images together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orchestrator.errors import InputError
from orchestrator.sweep.configuration import Phase
from orchestrator.sweep.schedules import SCHEDULES, Run

# Besides the folds 0, 1, ... an image can have one of these places.
TRAIN_ONLY, TEST, EXCLUDED = -1, -2, -3
INNER_SHARE = 0.15
TRIES = 20


def _deal(counts: list[dict[int, int]], totals: list[int], shares: Sequence[float]) -> list[int]:
    filled = [[0] * len(totals) for _ in shares]
    sizes, parts = [0] * len(shares), []
    for group in counts:

        def fullness(part: int, group: dict[int, int] = group) -> tuple[float, ...]:
            lacks = sum(not filled[part][label] for label in group)
            full = sum(n * (filled[part][k] + n / 2) / totals[k] ** 2 for k, n in group.items())
            return -lacks, full / shares[part], sizes[part] / shares[part]

        parts.append(part := min(range(len(shares)), key=fullness))
        for label, images in group.items():
            filled[part][label] += images
            sizes[part] += images
    return parts


def split_groups(
    labels: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: Sequence[int]
) -> np.ndarray:
    """Each image's part. Groups go, largest first, to the part that most lacks their classes."""
    _, group_of = np.unique(groups, return_inverse=True)
    counts: list[dict[int, int]] = [{} for _ in range(group_of.max() + 1)]
    for group, label in zip(group_of.tolist(), labels.tolist(), strict=True):
        counts[group][label] = counts[group].get(label, 0) + 1
    sizes, totals = np.bincount(group_of), np.bincount(labels).tolist()
    random = np.random.default_rng(seed)
    part_of = np.zeros(len(counts), np.int64)
    for _ in range(TRIES):
        # The jitter lets the seed move large groups too.
        order = np.argsort(-sizes * random.uniform(0.5, 1, len(sizes)))
        part_of[order] = _deal([counts[group] for group in order], totals, shares)
        if len(np.unique(labels * len(shares) + part_of[group_of])) == len(shares) * len(
            set(labels)
        ):
            break
    return part_of[group_of]


@dataclass(frozen=True)
class Folds:
    """Every listed image's class, group and place, by row."""

    classes: tuple[str, ...]
    focus: int
    seed: int
    labels: np.ndarray
    groups: np.ndarray
    places: np.ndarray

    @cached_property
    def count(self) -> int:
        return int(self.places.max()) + 1

    def rows(self, place: int) -> np.ndarray:
        return np.flatnonzero(self.places == place)

    def training_rows(self, fold: int, *, early_stopping: bool) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a fit learns from, and those that tell it when to stop."""
        key = fold, early_stopping
        if key not in self._training_rows:
            rows = np.flatnonzero((self.places >= TRAIN_ONLY) & (self.places != fold))
            inner = np.zeros(len(rows), bool)
            if early_stopping:
                shares, seed = (1 - INNER_SHARE, INNER_SHARE), (self.seed, 2, fold)
                inner = split_groups(self.labels[rows], self.groups[rows], shares, seed) == 1
            self._training_rows[key] = rows[~inner], rows[inner]
        return self._training_rows[key]

    def run(self, phase: Phase, fold: int) -> Run:
        rows, _ = self.training_rows(fold, early_stopping=phase.spares_stopping_patients)
        return phase.run(len(rows))

    def epochs(self, phase: Phase, fold: int) -> int:
        return SCHEDULES[phase.schedule].epochs(self.run(phase, fold))

    @cached_property
    def _training_rows(self) -> dict[tuple[int, bool], tuple[np.ndarray, np.ndarray]]:
        return {}


def check_patients(
    classes: Sequence[str], labels: np.ndarray, groups: np.ndarray, needed: int
) -> None:
    for index, name in enumerate(classes):
        patients = len(np.unique(groups[labels == index]))
        if patients < needed:
            raise InputError(
                f"Class '{name}' has {patients} patient{'' if patients == 1 else 's'} to share "
                f"out, and these folds need {needed}. Lower validation.folds, add patients, or "
                "merge or drop the class in data.classes."
            )
