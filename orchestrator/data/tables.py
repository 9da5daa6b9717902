"""Reads a table as people save it: CSV, TSV, Excel or Parquet, with its header wherever it is."""

import csv
import gzip
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from orchestrator.errors import InputError
from orchestrator.storage import Location
from orchestrator.text import decode_text

TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".csv.gz")
OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"  # holds an encrypted workbook, or an old one
HEADER_WITHIN_ROWS = 50
MAX_TABLE_BYTES = 2_000_000_000
END = "\uffff"  # follows the last line, and so lands in a cell if a quote is still open
DAMAGE = (
    csv.Error,
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    SyntaxError,
    ValueError,
)

Rows = Iterable[list[str]]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    notes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()  # its columns for them, where the set is known


def plain(name: str) -> str:
    """'Patient ID', 'patient_id' and 'patientid' are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def _text(cell: Any) -> str:
    return "|".join(map(str, cell)) if pd.api.types.is_list_like(cell) else str(cell)


def _cells(frame: pd.DataFrame) -> list[list[str]]:
    return frame.astype(object).where(frame.notna(), "").map(_text).to_numpy().tolist()


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """With its index as columns, if that has names."""
    frame = frame.reset_index() if any(frame.index.names) else frame
    if (twice := frame.columns[frame.columns.duplicated()]).size:
        raise InputError(f"The table has two columns '{twice[0]}'. Rename one.")
    return pd.DataFrame(_cells(frame), columns=list(map(str, frame.columns)), dtype=object)


def _check_size(file: Location, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise InputError(f"{file} is over {MAX_TABLE_BYTES // 10**9} GB, too large for a table.")


def _readings(file: Location) -> Iterator[Rows]:
    """Each way in which the file may hold rows: one for each sheet, or for each delimiter."""
    if entry := file.entry():
        _check_size(file, entry.size)
    content, name = file.read(), file.name.casefold()
    if name.endswith(".parquet"):
        frame = pd.read_parquet(io.BytesIO(content), dtype_backend="pyarrow")
        frame = frame.reset_index() if any(frame.index.names) else frame
        yield [list(map(str, frame.columns)), *_cells(frame)]
    elif name.endswith(".xlsx"):
        if content.startswith(OFFICE_CONTAINER):
            raise InputError(
                f"{file} is protected by a password, or is in the old .xls format. "
                "Save it as .xlsx without a password, or as CSV."
            )
        sheets = pd.read_excel(
            io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
        yield from map(_cells, sheets.values())
    else:
        if name.endswith(".gz"):
            content = gzip.open(io.BytesIO(content)).read(MAX_TABLE_BYTES + 1)  # noqa: SIM115
            _check_size(file, len(content))
        text = decode_text(content, file)
        for delimiter in ",;\t|":
            lines = itertools.chain(io.StringIO(text, newline=None), [END])
            yield csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _tidy(rows: Rows) -> Iterator[tuple[int, list[str]]]:
    for line, row in enumerate(rows, 1):
        cells = [cell.strip().strip("\ufeff\u200b") for cell in row]
        if any(cells) and cells != [END]:
            yield line, cells


def _is_a_row(text: str, header: list[str]) -> bool:
    """Between two stray quotes, rows become lines of one cell. In prose a space follows a comma."""
    return len(re.findall(r"[,;](?! )|\t", text)) >= max(1, len(header) - 1)


def _body(file: Location, header: list[str], rows: Iterator[tuple[int, list[str]]]) -> Table:
    table = Table(header, [], [])
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{file}, row {line}, has more cells than the header. "
                "Put quotes around a value that holds the delimiter."
            )
        later_lines = (text for cell in cells for text in cell.split("\n")[1:])
        if cells[-1].endswith(END) or any(_is_a_row(text, header) for text in later_lines):
            raise InputError(f"{file}, row {line}, has a quote that is not closed. Close it.")
        if cells != header:
            table.rows.append((cells + [""] * len(header))[: len(header)])
            table.lines.append(line)
    return table


def read_sheet(file: Location, is_header: Callable[[list[str]], bool]) -> Table | None:
    """None if no row near the top is a header."""
    found = []
    try:
        for reading in _readings(file):
            rows = _tidy(reading)
            for _, cells in itertools.islice(rows, HEADER_WITHIN_ROWS):
                if is_header(cells):
                    found.append(_body(file, cells, rows))
                    break
            if found and not file.name.casefold().endswith(".xlsx"):
                break
    except DAMAGE as error:
        raise InputError(f"{file} cannot be read as a table ({error}). Save it again.") from None
    if found[1:]:
        raise InputError(
            f"{file} has a table on several sheets. Join them, or save each by itself."
        )
    return found[0] if found else None
