"""What a figure holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

# Okabe and Ito's colours. Dashes and symbols repeat what colour says.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def plain_numbers(values: Any, places: int = 6) -> Any:
    """Nested lists for JSON, with None for what is undefined."""
    array = np.asarray(values, float).round(places)
    cells = array.astype(object)
    cells[~np.isfinite(array)] = None
    return cells.tolist()


@dataclass
class Series:
    name: str
    x: Any  # numbers, or names where the chart's kind has them
    y: Any
    style: Literal["line", "marks", "both"] = "both"
    low: Any = None  # the ends of y's intervals
    high: Any = None
    x_low: Any = None
    x_high: Any = None
    text: Any = None  # of a grid's cells
    marked: Any = None  # those that are outlined

    def __post_init__(self) -> None:
        self.x = pd.Series(self.x).tolist()
        for key in ("y", "low", "high", "x_low", "x_high"):
            if (values := getattr(self, key)) is not None:
                setattr(self, key, plain_numbers(values))


def with_interval(name: str, x: Any, rows: pd.DataFrame, key: str, **more: Any) -> Series:
    return Series(name, x, rows[key], low=rows[f"{key}_low"], high=rows[f"{key}_high"], **more)


@dataclass(frozen=True)
class Chart:
    """By its kind, a series has:

    plane    numbers against numbers
    bars     a bar for each name in x
    levels   a row for each name in x, with y running across
    ranking  the same, for names so long that they stand above their rows
    grid     one row of cells under the names in x, with y as their shades from 0 to 1
    """

    name: str  # for its files
    title: str
    kind: Literal["plane", "bars", "levels", "ranking", "grid"]
    series: Sequence[Series] = ()
    x: str = ""
    y: str = ""
    range: Sequence[float] | None = None  # of y
    log: bool = False  # both axes
    unit: bool = False  # both run from 0 to 1
    diagonal: bool = False
    baseline: tuple[str, float] | None = None  # a named line at this y

    def titled(self, name: str, title: str, series: Sequence[Series]) -> "Chart":
        return replace(self, name=name, title=title, series=series)


def padded(values: Any) -> list[float]:
    """A range that holds them all."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = max(0.001, (high - low) / 12)
    return [low - margin, high + margin]
