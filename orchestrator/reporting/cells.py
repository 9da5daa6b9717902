"""The tables of the page and the paper: text to show, and the numbers behind it."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.frames import ENDS
from orchestrator.reporting.phrases import number, span
from orchestrator.stats.names import METRICS
from orchestrator.text import spreadsheet_text

# A smaller subgroup's name could identify someone.
FEWEST_PATIENTS_SHOWN = 5


class Cell(NamedTuple):
    text: str
    note: str = ""  # a score's interval, or a configuration's id
    values: tuple[float, ...] = ()  # a number, or a score and its interval's ends
    shade: float | None = None  # from 0 to 1


@dataclass(frozen=True)
class Table:
    name: str  # for its files
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    footnote: str = ""

    @property
    def numeric(self) -> list[bool]:
        return [any(row[index].values for row in self.rows) for index in range(len(self.header))]


def words(text: object, note: str = "") -> Cell:
    return Cell(str(text), note)


def figure(value: float, form: str = ",") -> Cell:
    return Cell("–" if pd.isna(value) else format(value, form), values=(value,))


def decimal(value: float) -> Cell:
    return Cell(number(value), values=(value,))


def score(row: Any, key: str) -> Cell:
    return Cell(number(row[key]), span(row, key), tuple(row[key + end] for end in ENDS))


def named(analysis: Analysis, config_id: str) -> Cell:
    name = analysis.name(config_id)
    return words(name, config_id if name != config_id else "")


def score_table(
    analysis: Analysis,
    name: str,
    caption: str,
    first: list[str],
    rows: list[tuple[list[Cell], Any]],
    footnote: str = "",
) -> Table:
    task = analysis.source.task
    keys = dict.fromkeys([analysis.metric, *(k for k in task.metrics.headline if k != "macro_f1")])
    body = [[*cells, *(score(row, key) for key in keys)] for cells, row in rows]
    header = [*first, *(METRICS[key].title for key in keys)]
    if any(0 < row.get("covered", 0) < len(task.classes) for _, row in rows):
        header.append(f"{task.plural} in the AUC")
        body = [[*line, figure(row.covered)] for line, (_, row) in zip(body, rows, strict=True)]
    return Table(name, caption, header, body, footnote)


def why_undefined(rows: pd.DataFrame) -> str:
    reasons = ", or where ".join(filter(None, rows.undefined.unique()))
    return reasons and f"Undefined where {reasons}."


def _columns(heading: str, cells: Sequence[Cell]) -> Iterator[list[Any]]:
    width = max((len(cell.values) for cell in cells), default=0)
    for index, end in enumerate(ENDS[:width]):
        yield [
            heading + end,
            *(cell.values[index] if cell.values[index:] else "" for cell in cells),
        ]
    if not width:
        yield [heading, *(cell.text for cell in cells)]
        if any(cell.note for cell in cells):
            yield ["config_id", *(cell.note or cell.text for cell in cells)]


def csv_file(rows: Iterable[Sequence[Any]]) -> bytes:
    """The byte-order mark tells a spreadsheet that it is UTF-8."""

    def written(value: Any) -> Any:
        if isinstance(value, str):
            return spreadsheet_text(value)
        return "" if pd.isna(value) else value

    csv.writer(text := io.StringIO()).writerows(map(written, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def as_csv(table: Table) -> bytes:
    columns = (
        column
        for index, heading in enumerate(table.header)
        for column in _columns(heading, [row[index] for row in table.rows])
    )
    return csv_file(zip(*columns, strict=True))
