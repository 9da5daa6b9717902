"""Reads the rows of a table of predictions made elsewhere, a batch at a time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from orchestrator.data.dtypes import TEXT
from orchestrator.data.listing import COLUMN
from orchestrator.data.manifest import usual_columns
from orchestrator.data.tables import plain, read_sheet
from orchestrator.errors import DamagedFileError, InputError, suggest
from orchestrator.stats.findings import IGNORED
from orchestrator.stats.tasks import DIVIDER, DOUBT, Multilabel, Task
from orchestrator.storage import Location
from orchestrator.text import probability_columns

KEYS = ("label", "config_id", "repeat", "fold", "split", "image", "patient")
SUM_TOLERANCE = 0.03  # room for probabilities rounded to two places
ROWS_AT_ONCE = 250_000
WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Rows(NamedTuple):
    task: Task
    keys: pd.DataFrame  # KEYS as text, where an empty cell is '', and any further columns
    labels: np.ndarray
    probabilities: np.ndarray


def _starts(column: str, prefix: str) -> bool:
    return column.casefold().startswith(prefix)


def _is_header(cells: list[str]) -> bool:
    scores, marks = (sum(_starts(cell, prefix) for cell in cells) for prefix in ("p_", "y_"))
    return ("label" in map(plain, cells) and scores > 1) or (marks > 0 and scores > 0)


def _batches(file: Location) -> Iterator[pd.DataFrame]:
    """Indexed by row number."""
    if not file.name.casefold().endswith(".parquet"):
        if (found := read_sheet(file, _is_header)) and found.rows:
            yield pd.DataFrame(found.rows, found.lines, found.header, dtype=TEXT)
        return
    start = 1
    try:
        stored = pq.ParquetFile(file.local_path(), page_checksum_verification=True)
        for batch in stored.iter_batches(ROWS_AT_ONCE) if _is_header(stored.schema.names) else ():
            table = batch.to_pandas(ignore_metadata=True)
            table = table.loc[:, ~table.columns.str.startswith("__index_level_")]
            yield table.set_axis(range(start, start := start + len(table)))
    except (OSError, ValueError):
        raise DamagedFileError(file) from None


def _tidied(file: Location, table: pd.DataFrame) -> pd.DataFrame:
    keys = {plain(key): key for key in KEYS}
    if len(patients := table.columns[usual_columns(list(table), "patient")]) > 1:
        raise InputError(f"{file}: the patient could be {' or '.join(patients)}. Remove one.")
    keys |= dict.fromkeys(map(plain, patients), "patient")
    prefixes = ("p_",) if "label" in map(plain, table.columns) else ("p_", "y_")

    def ours(column: str) -> str:
        if column[:2].casefold() in prefixes:
            return column[:2].casefold() + column[2:].strip()
        return keys.get(plain(column), COLUMN + column)

    table = table.rename(columns=ours)
    table = table.loc[:, table.columns != COLUMN]
    if (twice := table.columns[table.columns.duplicated()]).size:
        raise InputError(f"{file} has two columns '{twice[0]}'. Remove one.")
    for key in table.columns.intersection(list(KEYS)):
        codes, values = pd.factorize(table[key], use_na_sentinel=False)
        texts = pd.Series(values).astype(TEXT).fillna("")
        if texts.str.endswith(".0").any():
            texts = texts.map(lambda text: re.sub(r"^(-?\d+)\.0$", r"\1", text))
        table[key] = texts.array.take(codes)
    return table


def _numbers(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    # A probability is at most 1, so a comma in it can only be a decimal comma.
    text = column.astype(TEXT).str.replace(",", ".")
    return pd.to_numeric(text.str.rstrip("% "), errors="coerce") / np.where(
        text.str.endswith("%"), 100, 1
    )


def refuse_rows(file: Location, cells: pd.DataFrame, sound: np.ndarray, problem: str) -> None:
    if not sound.all():
        row = int(np.argmin(sound))
        values = ", ".join(map(str, cells.iloc[row]))
        raise InputError(f"{file}, row {cells.index[row]}: {values} {problem}")


def _one_class(file: Location, table: pd.DataFrame, classes: tuple[str, ...]) -> Rows:
    written = table[probability_columns(classes)]
    values = written.apply(_numbers).to_numpy(float)
    total = values.sum(1, keepdims=True)
    refuse_rows(
        file,
        written,
        (values >= 0).all(1) & (np.abs(total[:, 0] - 1) <= SUM_TOLERANCE),
        "are not probabilities that sum to 1. Give each class's probability, divided by their "
        "sum. For several findings an image, give y_<finding> columns in place of `label`.",
    )
    labels = table.label.str.casefold().map({name.casefold(): k for k, name in enumerate(classes)})
    if labels.isna().any():
        row = labels.index[labels.isna()][0]
        raise InputError(
            f"{file}, row {row}: the label '{table.label[row]}' has no p_ column. "
            f"{suggest(table.label[row], classes)}"
        )
    # Dividing by a sum that is already 1 would only break ties.
    values = np.where(np.abs(total - 1) > 1e-5, values / total, values)
    return Rows(Task(classes), table, labels.to_numpy(int), values)


def marks_in(column: pd.Series) -> np.ndarray:
    """NaN for a cell that is no mark. An empty one is ignored."""
    if not pd.api.types.is_numeric_dtype(column):
        text = column.astype(TEXT).fillna("").str.casefold()
        column = _numbers(text.replace({"": str(IGNORED)} | WORDS))
        return column.to_numpy(np.float32, na_value=np.nan)
    return column.to_numpy(np.float32, na_value=IGNORED)


def _findings(file: Location, table: pd.DataFrame, classes: tuple[str, ...]) -> Rows:
    for name in {column[2:] for column in table if column.startswith("y_")} ^ set(classes):
        raise InputError(f"{file} needs both y_{name} and p_{name}. Add one, or remove the other.")
    for name in (name for name in classes if DIVIDER in name or name.endswith(DOUBT)):
        raise InputError(f"{file}: rename '{name}', without '{DIVIDER}' or a last '{DOUBT}'.")
    written, marked = table[probability_columns(classes)], table[[f"y_{name}" for name in classes]]
    values = written.apply(_numbers).to_numpy(na_value=np.nan)
    values = values if values.dtype == np.float32 else values.astype(float)
    sound = ((values >= 0) & (values <= 1)).all(1)
    refuse_rows(file, written, sound, "are not all probabilities. Give each from 0 to 1.")
    labels = np.column_stack([marks_in(marked[name]) for name in marked])
    sound = ((labels == 0) | (np.abs(labels) == 1)).all(1)
    refuse_rows(file, marked, sound, "are not all 1, 0 or empty. Leave an uncertain label empty.")
    return Rows(Multilabel(classes), table, labels.astype(np.int8), values)


def read_rows(file: Location) -> Iterator[Rows]:
    rows = None
    for table in (_tidied(file, batch) for batch in _batches(file)):
        classes = tuple(sorted(column[2:] for column in table if column.startswith("p_")))
        rows = (_one_class if "label" in table else _findings)(file, table, classes)
        notes = [column for column in table if column.startswith(COLUMN)]
        keys = table.reindex(columns=[*KEYS[1:], *notes], fill_value="").reset_index(drop=True)
        yield rows._replace(keys=keys)
    if rows is None:
        raise InputError(
            f"{file} is not a study or a table of predictions. A table needs rows under a `label` "
            "column and a `p_<class>` column for each class, or under `y_<finding>` and "
            "`p_<finding>` columns."
        )
