"""Results by the values of a manifest's column."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from orchestrator.data.listing import COLUMN, find_column
from orchestrator.data.manifest import usual_columns
from orchestrator.errors import InputError, suggest
from orchestrator.reporting.measures import overall_table
from orchestrator.reporting.model import Block

MOST_SUBGROUPS = 50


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
    if images[column].nunique() > MOST_SUBGROUPS:
        raise InputError(
            f"report.subgroups: '{name}' has over {MOST_SUBGROUPS} values. "
            "Add a column that groups them, such as age bands, and name that."
        )
    return column


def subgroup_tables(block: Block, name: str) -> Iterator[pd.DataFrame]:
    images = block.cohort.images.iloc[block.rows]
    values = images[subgroup_column(images, name)].fillna("not given")
    for value in sorted(values.unique()):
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
