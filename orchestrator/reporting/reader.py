"""A report's tables as DataFrames."""

from typing import Any

import pandas as pd

from orchestrator.errors import InputError, suggest
from orchestrator.storage import Location
from orchestrator.study.store import read_table


class _Table:
    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, report: "Report", owner: type) -> pd.DataFrame:
        return report.table(self.name)


class Report:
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

    def table(self, name: str) -> pd.DataFrame:
        """Any table in the folder, such as 'effects' or 'held_out'."""
        names = [
            f.removesuffix(".parquet") for f in self.summary["files"] if f.endswith(".parquet")
        ]
        if name not in names:
            raise InputError(f"A report has no table '{name}'. {suggest(name, names)}")
        return read_table(self.folder / f"{name}.parquet").to_pandas()
