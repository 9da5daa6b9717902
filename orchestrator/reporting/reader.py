"""A report's tables as DataFrames."""

import html
import io
from typing import Any

import pandas as pd
import pyarrow as pa

from orchestrator.errors import InputError, OrchestratorError, suggest
from orchestrator.storage import Location
from orchestrator.study.store import parse_table

MOST_BYTES_IN_MEMORY = 10**8


class _Table:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, report: "Report", owner: type) -> pd.DataFrame:
        return report.table(self.name)


def _hold(file: Location, size: int) -> bytes | pa.NativeFile:
    """A large table is only kept open: a new report replaces files, and never writes into one."""
    held = file.read() if size <= MOST_BYTES_IN_MEMORY else pa.OSFile(str(file.local_path()))
    if size != (len(held) if isinstance(held, bytes) else held.size()):
        raise OrchestratorError(f"{file.parent} was written again while it was read. Try again.")
    return held


class Report:
    """The tables as they were when it was made, whatever is written to its folder later."""

    leaderboard = _Table()
    predictions = _Table()
    classes = _Table()
    folds = _Table()
    confusion = _Table()
    roc = _Table()
    history = _Table()
    comparisons = _Table()

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.page = (folder / "index.html").uri
        self.summary: dict[str, Any] = (folder / "summary.json").read_json()
        self._tables = {
            name.removesuffix(".parquet"): _hold(folder / name, size)
            for name, size in self.summary["files"].items()
            if name.endswith(".parquet")
        }

    def __repr__(self) -> str:
        return "\n".join([*self.summary["answer"], f"Report: {self.page}"])

    def _repr_html_(self) -> str:
        """For notebooks. The frame keeps the page's styles and scripts to itself."""
        page = html.escape((self.folder / "index.html").read().decode())
        look = 'sandbox="allow-scripts allow-downloads" style="width:100%;height:720px;border:0"'
        return f'<iframe {look} srcdoc="{page}"></iframe>'

    def table(self, name: str) -> pd.DataFrame:
        """Any table in the folder, such as 'effects' or 'held_out'."""
        if (held := self._tables.get(name)) is None:
            raise InputError(f"A report has no table '{name}'. {suggest(name, self._tables)}")
        content = io.BytesIO(held) if isinstance(held, bytes) else held
        return parse_table(content, self.folder / f"{name}.parquet").to_pandas()
