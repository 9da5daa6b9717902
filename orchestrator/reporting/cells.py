"""The page's tables, as text."""

from typing import Any, NamedTuple

import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.wording import name_of, number, span
from orchestrator.stats.names import METRICS


class Cell(NamedTuple):
    text: str
    note: str = ""
    numeric: bool = True
    shade: float | None = None  # from 0 to 1


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    footnote: str = ""


def words(text: object, note: str = "") -> Cell:
    return Cell(str(text), note, numeric=False)


def score(row: Any, key: str) -> Cell:
    return Cell(number(row[key]), span(row, key))


def _shown(analysis: Analysis) -> list[str]:
    headline = analysis.source.task.metrics.headline
    return [
        key
        for key in dict.fromkeys([analysis.metric, *headline])
        if key != "macro_f1" or key == analysis.metric
    ]


def score_table(
    analysis: Analysis,
    caption: str,
    first: list[str],
    rows: list[tuple[list[Cell], Any]],
    footnote: str = "",
) -> Table:
    keys = _shown(analysis)
    body = [[*cells, *(score(row, key) for key in keys)] for cells, row in rows]
    header, task = [*first, *(METRICS[key].title for key in keys)], analysis.source.task
    if any(0 < row.get("covered", 0) < len(task.classes) for _, row in rows):
        header.append(f"{task.plural} in the AUC")
        body = [[*line, Cell(str(row.covered))] for line, (_, row) in zip(body, rows, strict=True)]
    return Table(caption, header, body, footnote)


def named(analysis: Analysis, config_id: str) -> Cell:
    name = name_of(analysis, config_id)
    return words(name, config_id if name != config_id else "")


def why_undefined(rows: pd.DataFrame) -> str:
    reasons = ", or where ".join(filter(None, rows.undefined.unique()))
    return reasons and f"Undefined where {reasons}."
