"""What each reader called each film: from a file, or from predictions that are all 0 and 1."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from orchestrator.data.classes import is_finding
from orchestrator.data.dtypes import TEXT
from orchestrator.data.manifest import usual_columns
from orchestrator.data.tables import plain, read_sheet
from orchestrator.errors import InputError, suggest
from orchestrator.reporting.model import Block, Reading
from orchestrator.reporting.table_rows import marks_in, refuse_rows
from orchestrator.stats.findings import IGNORED
from orchestrator.stats.tasks import Task
from orchestrator.storage import Location

READERS = (
    *("reader", "readerid", "readername", "radiologist", "radid"),
    *("rater", "annotator", "observer", "doctor", "physician"),
)
CALLS = ("call", "reading", "answer", "predicted", "prediction", "readerlabel")
TRUTHS = (
    *("truth", "groundtruth", "gt", "truelabel", "actual"),
    *("gold", "goldstandard", "reference", "referencestandard"),
)


class _Labels(NamedTuple):
    file: Location
    task: Task
    classes: Mapping[str, str]  # by each of their names in lower case

    def _parts(self, cell: str) -> list[str]:
        if self.task.essential or cell.casefold() in self.classes:
            return [cell]
        parts = filter(None, map(str.strip, re.split("[|,;]", cell)))
        return [part for part in parts if part.casefold() in self.classes or is_finding(part)]

    def are_in(self, column: pd.Series) -> bool:
        parts = (part for cell in column.unique() for part in self._parts(cell))
        return any(part.casefold() in self.classes for part in parts)

    def marks(self, column: pd.Series) -> np.ndarray:
        """An empty cell is a film that was not read."""
        codes, cells = pd.factorize(column)
        marks = np.full((len(cells), len(self.task.classes)), IGNORED, np.int8)
        for number, cell in enumerate(cells):
            parts = self._parts(cell) if cell else []
            for part in (part for part in parts if part.casefold() not in self.classes):
                raise InputError(
                    f"{self.file}, row {column.index[codes == number][0]}: there is no "
                    f"{self.task.noun} '{part}'. {suggest(part, self.task.classes)} Leave a film "
                    "that was not read empty."
                )
            if cell:
                marks[number] = np.isin(
                    self.task.classes, [self.classes[p.casefold()] for p in parts]
                )
        return marks[codes]


def _marks_from_columns(labels: _Labels, table: pd.DataFrame) -> np.ndarray | None:
    """From columns of 1 and 0 that are named for classes."""
    classes = labels.task.classes
    named = {c: labels.classes.get(c.casefold().removeprefix("y_")) for c in table}
    if not (columns := {name: column for column, name in named.items() if name}):
        return None
    marks = np.full((len(table), len(classes)), IGNORED, np.float32)
    for name, column in columns.items():
        marks[:, classes.index(name)] = marks_in(table[column])
    sound = np.asarray(np.isin(marks, (1, 0, IGNORED)).all(1))
    problem = "are not all 1, 0 or empty. Leave what was not judged empty."
    refuse_rows(labels.file, table[list(columns.values())], sound, problem)
    return marks.astype(np.int8)


def _by_reader(labels: _Labels, table: pd.DataFrame) -> Iterator[tuple[str, np.ndarray]]:
    """Each reader's marks for every row."""
    header, stem = list(table), labels.file.name.partition(".")[0]

    def called(names: Sequence[str]) -> list[str]:
        return [column for column in header if plain(column) in names]

    stated = [header[index] for index in usual_columns(header, "label")]
    others = [c for c in header if c not in (*stated, *called(TRUTHS)) and labels.are_in(table[c])]
    if others and not (called(READERS) or called(CALLS)):
        yield from ((column, labels.marks(table[column])) for column in others)
        return
    calls = called(CALLS) or stated + others
    marks = None if called(CALLS) else _marks_from_columns(labels, table)
    if marks is None and len(calls) != 1:
        raise InputError(
            f"{labels.file} needs the readers' labels in one column `call`, beside `reader`, or in "
            f"one column for each reader. The {labels.task.plural} are: "
            f"{', '.join(labels.task.classes)}."
        )
    marks = labels.marks(table[calls[0]]) if marks is None else marks
    names = table[called(READERS)[0]] if called(READERS) else pd.Series(stem, table.index)
    if (names == "").any():
        raise InputError(
            f"{labels.file}, row {names.index[names == ''][0]}, names no reader. Add one."
        )
    for name in names.unique():
        yield name, np.where((names == name).to_numpy()[:, None], marks, IGNORED)


def read_readings(file: Location, task: Task, aliases: Mapping[str, str]) -> list[Reading]:
    """`aliases` are the data's own labels, each with the class that the sweep put it in."""
    if not file.entry():
        raise InputError(f"--readers: there is no file {file}.")
    sheet = read_sheet(file, lambda cells: len(cells) > 1 and bool(usual_columns(cells, "image")))
    if not (sheet and sheet.rows):
        raise InputError(f"{file} needs rows under the columns `image`, `reader` and `call`.")
    table = pd.DataFrame(sheet.rows, sheet.lines, sheet.header, dtype=TEXT)
    images = table.iloc[:, usual_columns(sheet.header, "image")[0]]
    table = table.loc[:, ~table.columns.isin(["", images.name])]
    if (twice := table.columns[table.columns.duplicated()]).size:
        raise InputError(f"{file} has two columns '{twice[0]}'. Rename one.")
    splits = next((table[c] for c in table if plain(c) == "split"), pd.Series("", table.index))
    names = {**aliases, **{name: name for name in task.classes}}
    classes = {name.casefold(): one for name, one in names.items()}
    return [
        Reading(name, images[read].tolist(), splits[read].tolist(), marks[read])
        for name, marks in _by_reader(_Labels(file, task, classes), table)
        if (read := (marks != IGNORED).any(1)).any()
    ]


def reading_of(block: Block) -> Reading:
    """Of one configuration whose probabilities are hard labels."""
    first = block.repeats == block.repeats.min()
    films, marks = block.cohort.images.iloc[block.rows[first]], block.probabilities[0, first]
    images, splits = films.image.fillna("").tolist(), [block.split] * len(films)
    return Reading(block.ids[0], images, splits, marks.astype(np.int8), films.label.tolist())
