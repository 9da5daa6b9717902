"""Stratified folds that keep each group of images together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orchestrator.stats.tasks import Task
from orchestrator.sweep.configuration import Phase
from orchestrator.sweep.schedules import SCHEDULES, Run

# Besides the folds 0, 1, ... an image can have one of these places.
TRAIN_ONLY, TEST, EXCLUDED = -1, -2, -3
# A refit's fold. It trains on all but the test set, and is scored only to see that it is finite.
REFIT, ROWS_TO_TRY = 10**6, 16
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
    strata: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: Sequence[int]
) -> np.ndarray:
    """Each image's part. Groups go, largest first, to the part that most lacks their strata.

    `strata` is bool [images, strata].
    """
    _, group_of = np.unique(groups, return_inverse=True)
    counts: list[dict[int, int]] = [{} for _ in range(group_of.max() + 1)]
    rows, labels = np.nonzero(strata)
    for group, label in zip(group_of[rows].tolist(), labels.tolist(), strict=True):
        counts[group][label] = counts[group].get(label, 0) + 1
    sizes, totals = np.bincount(group_of), np.bincount(labels).tolist()
    random = np.random.default_rng(seed)
    part_of = np.zeros(len(counts), np.int64)
    for _ in range(TRIES):
        # The jitter lets the seed move large groups too.
        order = np.argsort(-sizes * random.uniform(0.5, 1, len(sizes)))
        part_of[order] = _deal([counts[group] for group in order], totals, shares)
        filled = np.unique(labels * len(shares) + part_of[group_of[rows]])
        if len(filled) == len(shares) * np.count_nonzero(totals):
            break
    return part_of[group_of]


def place_columns(repeats: int) -> list[str]:
    """Of a study's table of images."""
    return ["fold", *(f"fold.{repeat}" for repeat in range(1, repeats))]


@dataclass(frozen=True)
class Folds:
    """Every listed image's labels, group and place, by row.

    Folds are numbered on through the repeats, so that of five, fold 7 is the third of the second.
    """

    task: Task
    focus: int
    seed: int
    labels: np.ndarray
    groups: np.ndarray
    places: np.ndarray  # [repeats, images]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.task.classes

    @cached_property
    def in_a_repeat(self) -> int:
        return int(self.places.max()) + 1

    @cached_property
    def count(self) -> int:
        return len(self.places) * self.in_a_repeat

    def repeat_of(self, fold: int) -> int:
        return 0 if fold == REFIT else fold // self.in_a_repeat

    def rows(self, place: int) -> np.ndarray:
        if place == REFIT:
            return self.rows(0)[:ROWS_TO_TRY]
        repeat, own = divmod(place, self.in_a_repeat) if place >= 0 else (0, place)
        return np.flatnonzero(self.places[repeat] == own)

    def scored(self, folds: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, the repeat and the fold within it, of each of these folds' predictions."""
        rows = list(map(self.rows, folds))
        repeats, own = np.divmod(np.repeat(folds, list(map(len, rows))), self.in_a_repeat)
        return np.concatenate(rows), repeats, own

    def training_rows(self, fold: int, *, early_stopping: bool) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a fit learns from, and those that tell it when to stop."""
        key = fold, early_stopping
        if key not in self._training_rows:
            repeat, own = (0, REFIT) if fold == REFIT else divmod(fold, self.in_a_repeat)
            places = self.places[repeat]
            rows = np.flatnonzero((places >= TRAIN_ONLY) & (places != own))
            inner = np.zeros(len(rows), bool)
            if early_stopping:
                shares, seed = (1 - INNER_SHARE, INNER_SHARE), (self.seed, 2, fold)
                strata = self.task.strata(self.labels[rows])
                inner = split_groups(strata, self.groups[rows], shares, seed) == 1
            self._training_rows[key] = rows[~inner], rows[inner]
        return self._training_rows[key]

    def _turns(self, rows: np.ndarray, fold: int) -> np.ndarray:
        """For each row, the fraction above which its patient is used.

        Patients take their turns evenly within their rarest stratum, so that none is left out.
        """
        strata = self.task.strata(self.labels[rows])
        _, patient = np.unique(self.groups[rows], return_inverse=True)
        rarity = np.argsort(np.argsort(strata.sum(0), kind="stable"))
        rarest = np.full(patient.max() + 1, len(rarity))
        np.minimum.at(rarest, patient, np.where(strata, rarity, len(rarity)).min(1))
        random, turns = np.random.default_rng([self.seed, 3, fold]), np.zeros(len(rarest))
        for stratum in np.unique(rarest):
            alike = np.flatnonzero(rarest == stratum)
            turns[alike] = random.permutation(len(alike)) / len(alike)
        return turns[patient]

    def rows_for(self, phase: Phase, fold: int) -> tuple[np.ndarray, np.ndarray]:
        rows, inner = self.training_rows(fold, early_stopping=phase.spares_stopping_patients)
        return rows[self._turns(rows, fold) < phase.fraction] if phase.fraction < 1 else rows, inner

    def run(self, phase: Phase, fold: int) -> Run:
        return phase.run(len(self.rows_for(phase, fold)[0]))

    def epochs(self, phase: Phase, fold: int) -> int:
        return SCHEDULES[phase.schedule].epochs(self.run(phase, fold))

    @cached_property
    def _training_rows(self) -> dict[tuple[int, bool], tuple[np.ndarray, np.ndarray]]:
        return {}
