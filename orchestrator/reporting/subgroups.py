"""Results by the values of a manifest's column."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from orchestrator.data.listing import COLUMN, find_column
from orchestrator.data.manifest import usual_columns
from orchestrator.errors import InputError, suggest
from orchestrator.reporting.effects import MOST_LEVELS
from orchestrator.reporting.measures import overall_table
from orchestrator.reporting.model import Block

MOST_SUBGROUPS = 50
NOT_GIVEN = "not given"
WORDS_FOR_CODES = {"id", "code", "number", "fold", "site", "source", "hospital", "centre", "center"}
SMALLEST_LONG_CODE = 100_000


def _are_codes(name: str, numbers: pd.Series) -> bool:
    """Ids and dates, which are not measured, and whose bands would identify someone."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    is_long = numbers.median() >= SMALLEST_LONG_CODE and (numbers % 1 == 0).all()
    return is_long or words[-1].lower() in WORDS_FOR_CODES


def _groups(column: pd.Series) -> pd.Series:
    """As ordered categories. Many numbers are cut into quarters, at round values."""
    texts = column.fillna(NOT_GIVEN).astype(object)
    # A comma parts thousands or decimals, and DICOM writes an age as 058Y.
    digits = texts.str.replace(r"(?<!^0),(?=\d{3}\b)|Y$", "", regex=True).str.replace(",", ".")
    numbers = pd.to_numeric(digits, errors="coerce")
    numbers, bands = numbers[np.isfinite(numbers)], list[str]()
    if numbers.nunique() > MOST_LEVELS and not _are_codes(column.name, numbers):
        quarters = numbers.quantile([0.25, 0.5, 0.75], interpolation="higher").to_numpy(float)
        places = 1 - math.floor(math.log10(np.ptp(quarters) or numbers.std()))
        cuts = np.unique(quarters.round(places))
        ends = [np.format_float_positional(cut, trim="-") for cut in cuts]
        between = (f"{low} to under {high}" for low, high in pairwise(ends))
        bands = [f"under {ends[0]}", *between, f"{ends[-1]} and over"]
        texts[numbers.index] = np.array(bands)[cuts.searchsorted(numbers, "right")]
    return texts.astype(pd.CategoricalDtype([*bands, *sorted({*texts} - {*bands})]))


def subgroup_column(images: pd.DataFrame, name: str) -> str:
    if usual_columns([name], "patient"):
        raise InputError(
            f"report.subgroups: '{name}' identifies patients, and the page names none. "
            "Choose a column that groups them, such as sex or hospital."
        )
    if (column := find_column(images, name)) is None:
        known = [c.removeprefix(COLUMN) for c in images if c.startswith(COLUMN)]
        hint = suggest(name, known) if known else "Subgroups need a manifest with further columns."
        raise InputError(f"report.subgroups: the data has no column '{name}'. {hint}")
    if len({*_groups(images[column])} - {NOT_GIVEN}) > MOST_SUBGROUPS:
        raise InputError(
            f"report.subgroups: '{name}' has over {MOST_SUBGROUPS} values. "
            "Add a column that groups them, such as regions, and name that."
        )
    return column


def subgroup_tables(block: Block, name: str) -> Iterator[pd.DataFrame]:
    images = block.cohort.images.iloc[block.rows]
    values = _groups(block.cohort.images[subgroup_column(images, name)]).iloc[block.rows]
    for value in values.cat.remove_unused_categories().cat.categories:
        mask = (values == value).to_numpy()
        part = block.where(mask)
        axes = {"config_id": block.ids, "column": [name], "value": [value]}
        table = overall_table(axes, part.task, part.estimates())
        yield table.assign(patients=images.group[mask].nunique())


def site_tables(block: Block, names: list[str]) -> Iterator[pd.DataFrame]:
    """Where the folds have these names."""
    for fold in np.unique(block.folds) if names else ():
        part = block.where(block.folds == fold)
        axes = {"config_id": block.ids, "fold": [fold], "site": [names[fold]]}
        table = overall_table(axes, part.task, part.estimates())
        yield table.assign(patients=len(np.unique(block.cohort.groups[part.rows])))
