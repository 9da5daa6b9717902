"""Arrays as long tables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

ENDS = ("", "_low", "_high")


def long_table(
    axes: Mapping[str, Sequence[Any] | np.ndarray], **values: np.ndarray
) -> pd.DataFrame:
    """One row for each cell of the arrays, whose dimensions are `axes` in order."""
    shape = [len(labels) for labels in axes.values()]
    columns = {
        name: pd.Series(labels).array.take(
            np.tile(np.arange(shape[i]).repeat(math.prod(shape[i + 1 :])), math.prod(shape[:i]))
        )
        for i, (name, labels) in enumerate(axes.items())
    }
    return pd.DataFrame(columns | {name: array.reshape(-1) for name, array in values.items()})


def estimate(name: str, values: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """The columns of a value and of its interval's ends."""
    return {name + end: column for end, column in zip(ENDS, values, strict=True)}


def stacked(parts: Iterable[pd.DataFrame], columns: Sequence[str] = ("config_id",)) -> pd.DataFrame:
    """With no parts, an empty table that has these columns."""
    tables = [part for part in parts if len(part)]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=list(columns))
