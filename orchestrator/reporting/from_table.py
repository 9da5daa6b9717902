"""Reads a table of predictions made elsewhere."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.data.dtypes import TEXT
from orchestrator.data.listing import COLUMN
from orchestrator.data.manifest import cell_id, usual_columns
from orchestrator.data.patients import PLACEHOLDER, known_patient, persons
from orchestrator.data.records import Record
from orchestrator.data.tables import plain, read_sheet
from orchestrator.errors import InputError, suggest
from orchestrator.reporting.model import ALL_FOLDS, Block, Cohort, Source
from orchestrator.storage import Location
from orchestrator.study import store
from orchestrator.text import probability_columns

KEYS = ("label", "config_id", "fold", "split", "image", "patient")
SUM_TOLERANCE = 0.03  # room for probabilities rounded to two places


def _is_probability(column: str) -> bool:
    return column.casefold().startswith("p_")


def _notes(table: pd.DataFrame) -> list[str]:
    return [column for column in table if column.startswith(COLUMN)]


def _is_header(cells: list[str]) -> bool:
    return "label" in map(plain, cells) and sum(map(_is_probability, cells)) > 1


def _load(file: Location) -> pd.DataFrame:
    """Indexed by row number. Our keys are text, and an empty cell is ''."""
    table = None
    if file.name.casefold().endswith(".parquet"):
        table = store.read_table(file).to_pandas().reset_index(drop=True).rename(columns=str)
        table.index += 1
    elif found := read_sheet(file, _is_header):
        table = pd.DataFrame(found.rows, found.lines, found.header, dtype=TEXT)
    if table is None or not _is_header(list(table)) or table.empty:
        raise InputError(
            f"{file} is not a study or a table of predictions. A table needs rows under a `label` "
            "column and a `p_<class>` column for each class."
        )
    keys = {plain(key): key for key in KEYS}
    if len(patients := table.columns[usual_columns(list(table), "patient")]) > 1:
        raise InputError(f"{file}: the patient could be {' or '.join(patients)}. Remove one.")
    keys |= dict.fromkeys(map(plain, patients), "patient")
    table = table.rename(
        columns=lambda c: (
            f"p_{c[2:].strip()}" if _is_probability(c) else keys.get(plain(c), COLUMN + c)
        )
    )
    table = table.loc[:, table.columns != COLUMN]
    if (twice := table.columns[table.columns.duplicated()]).size:
        raise InputError(f"{file} has two columns '{twice[0]}'. Remove one.")
    for key in table.columns.intersection(list(KEYS)):
        codes, values = pd.factorize(table[key].astype(TEXT).fillna(""))
        table[key] = pd.array([re.sub(r"^(-?\d+)\.0$", r"\1", v) for v in values], str).take(codes)
    return table


def _numbers(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    # A probability is at most 1, so a comma in it can only be a decimal comma.
    text = column.astype(TEXT).str.replace(",", ".")
    return pd.to_numeric(text.str.rstrip("% "), errors="coerce") / np.where(
        text.str.endswith("%"), 100, 1
    )


def _probabilities(file: Location, table: pd.DataFrame, classes: list[str]) -> np.ndarray:
    written = table[probability_columns(classes)]
    values = written.apply(_numbers).to_numpy(float)
    total = values.sum(1, keepdims=True)
    sound = (values >= 0).all(1) & (np.abs(total[:, 0] - 1) <= SUM_TOLERANCE)
    if not sound.all():
        row = int(np.argmin(sound))
        raise InputError(
            f"{file}, row {table.index[row]}: {', '.join(map(str, written.iloc[row]))} are not "
            "probabilities that sum to 1. Give each class's probability, divided by their sum."
        )
    # Dividing by a sum that is already 1 would only break ties.
    return np.where(np.abs(total - 1) > 1e-5, values / total, values)


def _labels(file: Location, table: pd.DataFrame, classes: list[str]) -> np.ndarray:
    labels = table.label.str.casefold().map({name.casefold(): k for k, name in enumerate(classes)})
    if labels.isna().any():
        row = labels.index[labels.isna()][0]
        raise InputError(
            f"{file}, row {row}: the label '{table.label[row]}' has no p_ column. "
            f"{suggest(table.label[row], classes)}"
        )
    return labels.to_numpy(int)


def _patient(cell: str, image: str) -> str | None:
    """As in a manifest: a placeholder is no id, and then the image's name may hold one."""
    stated = cell_id(cell.strip())
    return stated if stated and not PLACEHOLDER.fullmatch(stated) else known_patient(Record(image))


def _identified(table: pd.DataFrame) -> pd.DataFrame:
    """With each row's `patient`, and the `person` that is equal for two spellings of one."""
    keys = ["patient", "image"]
    pairs = table[keys].drop_duplicates()
    patients = pd.Series([_patient(*pair) for pair in pairs.itertuples(index=False)], dtype=TEXT)
    rows = table.groupby(keys, sort=False).ngroup().to_numpy()
    people = patients.map(persons(patients.dropna())).astype(TEXT)
    return table.assign(patient=patients.array.take(rows), person=people.array.take(rows))


def _cohort(images: pd.DataFrame) -> Cohort:
    """Images without a patient are resampled one by one."""
    notes = images[_notes(images)].astype(TEXT).replace("", None)
    people = pd.factorize(images.person, sort=True)[0]
    groups = np.where(people < 0, -1 - np.arange(len(images)), people)
    images = images[["image", "patient", "label", "fold"]].join(notes).reset_index(drop=True)
    return Cohort(images.replace({"image": {"": None}}).assign(group=groups))


def _blocks(
    file: Location, split: str, table: pd.DataFrame, scores: np.ndarray
) -> Iterator[tuple[Block, bool]]:
    """Each block, and whether it is complete: no other scored all its images and more."""
    if named := bool((table.image != "").all()):
        if (twice := table.duplicated(["config_id", "image"])).any():
            raise InputError(
                f"{file} scores {table.image[twice].iloc[0]} twice. Keep one row for each "
                "image, or tell the models apart with a config_id column."
            )
        if (clash := table.groupby("image").label.nunique() > 1).any():
            raise InputError(f"{file} gives {clash.idxmax()} two labels. Mend one.")
        table = table.sort_values("image", kind="stable")
    alike = defaultdict(list)
    for name, part in table.groupby("config_id", sort=False):
        alike[(*part.image.tolist(), part.fold.to_numpy().tobytes()) if named else name].append(
            part
        )
    cohorts: list[Cohort] = []
    for parts in sorted(alike.values(), key=lambda parts: -len(parts[0])):
        first = parts[0]
        cohort = next(
            (c for c in cohorts if named and first.image.isin(c.images.image).all()), None
        )
        rows = np.arange(len(first))
        if cohort:
            rows = pd.Index(cohort.images.image).get_indexer(first.image)
        else:
            cohorts.append(cohort := _cohort(first))
        ids = [part.config_id.iloc[0] for part in parts]
        stack = np.stack([scores[part.index] for part in parts])
        yield (
            Block(ids, split, cohort, rows, first.fold.to_numpy(), stack),
            len(rows) == len(cohort.images),
        )


def _folds(column: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(column.replace("", "0"), errors="coerce")
    whole = numbers.notna().all() and (numbers % 1 == 0).all()
    return numbers.to_numpy(int) if whole else pd.factorize(column, sort=True)[0]


def read_predictions(file: Location, known: Collection[str] = ()) -> Source:
    """`known` are the splits of the studies that it is compared with."""
    table, name = _load(file), file.name.rpartition(".")[0] or file.name
    classes = sorted(column[2:] for column in table if _is_probability(column))
    scores, labels = _probabilities(file, table, classes), _labels(file, table, classes)
    table = table.reindex(columns=[*KEYS, *_notes(table)], fill_value="").reset_index(drop=True)
    table = _identified(table).assign(
        label=labels, fold=_folds(table.fold), config_id=table.config_id.replace("", name)
    )
    splits = table.split.mask(
        table.split.str.fullmatch("val|valid|validation|", case=False), "validation"
    )
    beside_a_study = splits.isin(list(known)).all()
    if splits.nunique() == 1 and not beside_a_study:  # there is nothing else to rank by
        splits[:] = "validation"
    if (splits != "validation").all() and not beside_a_study:
        raise InputError(f"{file} has several splits. Call the one to rank by `validation`.")
    blocks, rows = [], list[dict[str, Any]]()
    for split, part in table.groupby(splits):
        for block, complete in _blocks(file, split, part, scores):
            blocks.append(block)
            state: dict[str, Any] = {"status": "complete" if complete else "pending"}
            state |= {"folds_done": len(set(block.folds) - {ALL_FOLDS})}
            rows += [{"config_id": one, **state} for one in block.ids if split == "validation"]
    folds = table[splits == "validation"].groupby(["person", "config_id"]).fold.nunique()
    leaked = folds[folds > 1].index.unique("person").size
    settings: dict[str, dict[str, Any]] = {row["config_id"]: {} for row in rows}
    return Source(name, classes, rows, settings, blocks, patients_in_several_folds=leaked)
