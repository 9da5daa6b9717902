"""Each configuration's curves, matrix and scores, small enough for a page to hold many."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.charts.chart import Chart, Series, plain_numbers
from orchestrator.reporting.frames import ENDS
from orchestrator.stats.curves import GRID
from orchestrator.stats.names import METRICS

MOST_EPOCHS = 200
MOST_MARKS = 15  # a longer line is drawn without them
COARSE_STEP, ALWAYS_FINE = 5, 10
TABLES = ("roc", "precision_recall", "calibration", "confusion", "classes")


def _square(name: str, title: str, x: str, y: str, *, diagonal: bool = True) -> Chart:
    return Chart(name, title, "plane", (), x, y, unit=True, diagonal=diagonal)


ROC = _square("ROC", "ROC", "false-positive rate", "true-positive rate")
_BY_CLASS = (
    ROC,
    _square("precision-recall", "Precision and recall", "recall", "precision", diagonal=False),
    _square("calibration", "Calibration", "predicted probability", "share with that label"),
)
Detail = dict[str, Any]


class _ByConfiguration:
    """A table's held-out rows as arrays, since pandas is slow for thousands of small groups."""

    def __init__(self, table: pd.DataFrame) -> None:
        table = table[table.split == "validation"] if "split" in table else table
        self._rows = table.groupby("config_id").indices
        self._columns = {name: table[name].to_numpy() for name in table.columns[1:]}

    def __contains__(self, config_id: str) -> bool:
        return config_id in self._rows

    def __getitem__(self, key: tuple[str, str]) -> np.ndarray:
        return self._columns[key[1]][self._rows[key[0]]]


class Details:
    """A curve is a list of lines. Each is the number of its x in `grids`, and its y."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, tables, task = analysis, analysis.tables, analysis.source.task
        self.classes, self._curve = task.classes, task.metrics.curve
        self.grids: dict[tuple[float, ...], int] = {}
        own = METRICS[self._curve].title
        self.kinds = [(chart, self.classes) for chart in _BY_CLASS] + [
            (Chart(name, title, "plane", (), "epoch", f"{y}, mean over folds"), lines)
            for name, title, y, lines in (
                ("losses", "Learning curves", "loss", ("training loss", "held-out log loss")),
                (f"{own} by epoch", f"Held-out {own} by epoch", own, (f"held-out {own}",)),
            )
        ]
        folds, history = tables["folds"], tables["history"]
        keys = folds.reindex(columns=["repeat", "fold"], fill_value=0)
        places = list(keys.itertuples(index=False, name=None))
        self.folds = {place: number for number, place in enumerate(sorted(set(places)))}
        folds = folds.assign(place=[self.folds[place] for place in places])
        if len(history):
            curves = ["train_loss", "log_loss", self._curve]
            history = history.groupby(["config_id", "epoch"])[curves].mean().reset_index()
        problems = tables["problems"].drop_duplicates("config_id")
        self._reasons = dict(zip(problems.config_id, problems.get("reason", ()), strict=True))
        used = {name: tables[name] for name in TABLES} | {"folds": folds, "history": history}
        self._tables = {name: _ByConfiguration(table) for name, table in used.items()}

    def _line(self, x: np.ndarray, y: np.ndarray) -> list[Any]:
        defined = np.isfinite(y)
        grid = tuple(x[defined].round(3).tolist())
        return [self.grids.setdefault(grid, len(self.grids)), y[defined].round(3).tolist()]

    def _by_class(self, name: str, table: str, column: str) -> np.ndarray:
        return self._tables[table][name, column].astype(float).reshape(len(self.classes), -1)

    def _curves(self, name: str, step: int) -> Iterator[list[list[Any]]]:
        """In the order of `kinds`."""
        if name in self._tables["roc"] and name not in self.analysis.hard:
            grid, rates = GRID[::step], self._by_class(name, "roc", "tpr")[:, ::step]
            yield [self._line(np.append(0, grid), np.append(0 * y[0], y)) for y in rates]
            yield [
                self._line(grid, y[::step])
                for y in self._by_class(name, "precision_recall", "precision")
            ]
            said, seen = (
                self._by_class(name, "calibration", key) for key in ("probability", "share")
            )
            yield list(map(self._line, said.round(2), seen))
        else:
            yield from ([] for _ in _BY_CLASS)
        history = self._tables["history"]
        for columns in (("train_loss", "log_loss"), (self._curve,)):
            yield [
                self._thinned(history[name, "epoch"], history[name, c])
                for c in columns
                if name in history
            ]

    def _thinned(self, epochs: np.ndarray, values: np.ndarray) -> list[Any]:
        defined = np.flatnonzero(np.isfinite(values))
        kept = defined[:: -1 - len(defined) // MOST_EPOCHS][::-1]
        return self._line(epochs[kept], values[kept])

    def of(self, name: str, step: int = 1) -> Detail:
        tables, task = self._tables, self.analysis.source.task
        detail: Detail = {"curves": list(self._curves(name, step))}
        if name in self._reasons:
            detail["reason"] = self._reasons[name]
        if name in (classes := tables["classes"]):
            ends = ENDS if name in self.analysis.detailed else ENDS[:1]
            scores = [[classes[name, key + end] for end in ends] for key in task.metrics.by_class]
            by_fold = np.full(len(self.folds), np.nan)
            by_fold[tables["folds"][name, "place"]] = tables["folds"][name, self.analysis.metric]
            detail |= {
                "classes": plain_numbers(np.swapaxes(scores, 1, 2), 3),  # [metrics, classes, ends]
                "support": classes[name, "support"].tolist(),
                "undefined": classes[name, "undefined"].tolist(),
                "folds": plain_numbers(by_fold, 3),
            }
            if "present" not in self.analysis.tables["confusion"]:
                counts = tables["confusion"][name, "count"].reshape(-1, *[len(self.classes)] * 2)
                detail["confusion"] = counts.sum(0).tolist()
        return detail

    def within(self, names: Sequence[str], room: int) -> dict[str, Detail]:
        """The finalists, and then as many of `names` as fit. If not all do, curves are coarser."""
        analysis, found = self.analysis, dict[str, Detail]()
        finalists = {*names[:2], *analysis.backbone_best.config_id, *analysis.options.named}
        is_roomy = not names or len(names) * size_on_page(self.of(names[0])) <= room
        for rank, name in enumerate(sorted(names, key=lambda name: name not in finalists)):
            if room < 0 and name not in finalists:
                break
            known = len(self.grids)
            found[name] = self.of(name, 1 if is_roomy or rank < ALWAYS_FINE else COARSE_STEP)
            room -= size_on_page(
                [name, found[name], *islice(reversed(self.grids), len(self.grids) - known)]
            )
        return found

    def charts(self, name: str) -> Iterator[Chart]:
        """One configuration's figures. The page's script lays two such over each other."""
        detail, title = self.of(name), self.analysis.name(name)
        grids = list(self.grids)
        for (chart, labels), lines in zip(self.kinds, detail["curves"], strict=True):
            if series := [
                Series(label, grids[x], y, "both" if len(y) <= MOST_MARKS else "line")
                for label, (x, y) in zip(labels, lines, strict=False)
                if y
            ]:
                yield chart.titled(chart.name, f"{chart.title}: {title}", series)
        if counts := detail.get("confusion"):
            shares = np.divide(counts, np.maximum(np.sum(counts, 1, keepdims=True), 1))
            series = []
            for label, row, own in zip(self.classes, counts, shares, strict=True):
                texts = [f"{n}\n{share:.0%}" for n, share in zip(row, own, strict=True)]
                series.append(Series(label, self.classes, own, text=texts))
            title = f"{self.confusion_title}: {title}"
            yield Chart("confusion", title, "grid", series, "predicted", "label")

    @property
    def confusion_title(self) -> str:
        return "Confusion matrix" + " over all repeats" * self.analysis.source.has_repeats


def size_on_page(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":")))
