"""Gives every image its place: a fold, the test set, or training alone."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from orchestrator.data.folds import EXCLUDED, TEST, TRAIN_ONLY, place_columns, split_groups
from orchestrator.data.listing import COLUMN, find_column
from orchestrator.data.records import SPLITS
from orchestrator.errors import InputError, bullets, suggest
from orchestrator.stats.tasks import Task
from orchestrator.sweep.schema import MOST_FOLDS, Validation
from orchestrator.text import count

CROSSES_SPLIT = "its patient or a copy of it is also held out by the given split"


def check_patients(task: Task, labels: np.ndarray, groups: np.ndarray, needed: int) -> None:
    positive = task.sides(labels)[0]
    parts = {f"Class '{task.classes[k]}'": groups[positive[:, k]] for k in task.essential}
    for name, some in (parts | {"The data": groups}).items():
        if (patients := len(np.unique(some))) < needed:
            raise InputError(
                f"{name} has {count(patients, 'patient')} to share out, and these folds need "
                f"{needed}. Lower validation.folds, add patients, or merge or drop the class in "
                "data.classes."
            )


def fold_column(images: pd.DataFrame, name: str) -> str:
    if (column := find_column(images, name)) is None:
        known = [c.removeprefix(COLUMN) for c in images if c.startswith(COLUMN)]
        hint = suggest(name, known) if known else "Give a number, or a manifest with that column."
        raise InputError(f"validation.folds: the data has no column '{name}'. {hint}")
    return column


def _natural(name: str) -> list[tuple[int, str]]:
    """Fold 2 comes before fold 10."""
    return [(int(digits or 0), text) for text, digits in re.findall(r"(\D*)(\d*)", name)]


class Placing:
    """It writes into the table of images."""

    def __init__(
        self,
        images: pd.DataFrame,
        task: Task,
        validation: Validation,
        find_patients: Callable[[pd.DataFrame], np.ndarray],
    ) -> None:
        self.images, self.task, self.validation = images, task, validation
        self.find_patients = find_patients
        self.labels, self.groups = task.encode(images.label), images.group.to_numpy()
        self.fold_names: list[str] = []  # where a column gives them
        wanted = validation.test == "given" and validation.folds == 1
        self.validation_is_given = wanted and bool((images.given_split == "validation").any())

    def _hold_out_given(self, places: np.ndarray, split: str, place: int) -> None:
        images, free = self.images, places == TRAIN_ONLY
        held = free & (images.given_split == split).to_numpy()
        if not held.any():
            raise InputError(
                f"validation.test is `given`, but the data has no {split} split. "
                "Use a share such as 0.2, or give the data split folders or a split column."
            )
        crossing = free & ~held & images.group.isin(images.group[held]).to_numpy()
        places[held], places[crossing] = place, EXCLUDED
        images.loc[crossing, "excluded"] = CROSSES_SPLIT

    def _refuse_copies(self, rows: np.ndarray, needed: int) -> None:
        """Where copies are what leaves a class short of patients, asking for more would mislead."""
        images, positive = self.images.iloc[rows], self.task.sides(self.labels[rows])[0]
        for k in self.task.essential:
            part, label = images[positive[:, k]], self.task.classes[k]
            left = part.group.nunique()
            if left < needed <= len(np.unique(self.find_patients(images)[positive[:, k]])):
                sets = images[images.group.isin(part.group)].groupby("copy_of").image
                examples = (" = ".join(names[:2]) for _, names in sets if len(names) > 1)
                if listed := bullets(examples, 3):
                    raise InputError(
                        f"Class '{label}' has {count(len(part), 'image')}, but copies of a picture "
                        f"stay in one fold. That leaves {count(left, 'group')} to share out, and "
                        f"these folds need {needed}. Replace the copies with other films.{listed}"
                    )

    def _lacking(self, rows: np.ndarray) -> list[str]:
        present = self.task.sides(self.labels[rows])[0].any(0)
        return [self.task.classes[k] for k in self.task.essential if not present[k]]

    def _share_out(self, places: np.ndarray, shares: dict[int, float], *stream: int) -> None:
        """Those that only train go to these places."""
        rows = np.flatnonzero(places == TRAIN_ONLY)
        labels, groups, seed = self.labels[rows], self.groups[rows], self.validation.seed
        self._refuse_copies(rows, len(shares))
        check_patients(self.task, labels, groups, len(shares))
        parts = split_groups(self.task.strata(labels), groups, [*shares.values()], (seed, *stream))
        each = (rows[parts == part] for part in range(len(shares)))
        if any(not len(some) or self._lacking(some) for some in each):
            raise InputError(
                "The patients cannot be shared out so that every fold has every class. "
                "Lower validation.folds, or add patients."
            )
        places[rows] = np.array(list(shares))[parts]

    def _draw_folds(self, places: np.ndarray, *stream: int) -> None:
        folds, share = self.validation.folds, self.validation.share
        shares = (
            dict.fromkeys(range(folds), 1.0) if folds > 1 else {TRAIN_ONLY: 1 - share, 0: share}
        )
        self._share_out(places, shares, *stream)

    def _refuse_parted(self, images: pd.DataFrame, folds: pd.Series, name: str) -> None:
        parted = images[folds.groupby(images.group).transform("nunique") > 1].assign(site=folds)
        lines = []
        for _, part in parted.groupby("group"):
            first, other = part.drop_duplicates("site").head(2).itertuples()
            ids = " = ".join(part.patient.dropna().unique())
            who = f"patient {ids}" if ids and part.copy_of.nunique() > 1 else "one picture"
            lines.append(f"{who}: {first.image} is in {first.site}, {other.image} in {other.site}")
        if lines:
            raise InputError(
                f"validation.folds: '{name}' puts a patient or a picture in two folds, so a model "
                "would be scored on what it has seen. Give each one fold, or where two sites use "
                f"one id for two people, tell the ids apart.{bullets(lines)}"
            )

    def _take_folds(self, places: np.ndarray, name: str) -> None:
        images = self.images[places == TRAIN_ONLY]
        folds = images[fold_column(images, name)].str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        if folds.isna().any():
            raise InputError(
                f"validation.folds: these images have no '{name}'. Fill it in, or leave them out "
                f"with data.where.{bullets(images.image[folds.isna()])}"
            )
        # 'Oslo' and 'oslo' are one site.
        folds = folds.groupby(folds.str.casefold()).transform("first")
        self.fold_names = sorted(folds.unique(), key=_natural)
        if not 2 <= len(self.fold_names) <= MOST_FOLDS:
            raise InputError(
                f"validation.folds: '{name}' has {count(len(self.fold_names), 'value')}. Name a "
                f"column with 2 to {MOST_FOLDS}, or give a number."
            )
        self._refuse_parted(images, folds, name)
        places[places == TRAIN_ONLY] = pd.Index(self.fold_names).get_indexer(folds)

    def first_repeat(self) -> None:
        images, validation = self.images, self.validation
        places = np.where(images.excluded.isna(), TRAIN_ONLY, EXCLUDED)
        if validation.test == "given":
            if unknown := set(images.given_split.dropna()) - set(SPLITS):
                raise InputError(
                    f"The data has the split '{min(unknown)}'. Call it train, val or test, "
                    "or leave it out with data.where."
                )
            self._hold_out_given(places, "test", TEST)
        elif validation.test:
            self._share_out(places, {TRAIN_ONLY: 1 - validation.test, TEST: validation.test}, 0)
        if validation.column:
            self._take_folds(places, validation.column)
        elif self.validation_is_given:
            self._hold_out_given(places, "validation", 0)
            if lacking := self._lacking(places == 0):
                raise InputError(
                    f"The data's validation split has no image of '{lacking[0]}', so nothing could "
                    "be ranked on it. Add some, or set validation.folds to 2 or more."
                )
            training = places == TRAIN_ONLY
            check_patients(self.task, self.labels[training], self.groups[training], 1)
        else:
            self._draw_folds(places, 1)
        images["fold"] = places

    def later_repeats(self) -> None:
        """Those that it lacks. The test set stays, and so do folds that came with the data."""
        for repeat, column in enumerate(place_columns(self.validation.repeats)):
            if column not in self.images:
                places = self.images.fold.to_numpy().copy()
                if not (self.validation.column or self.validation_is_given):
                    places[places >= 0] = TRAIN_ONLY
                    self._draw_folds(places, 1, repeat)
                self.images[column] = places
