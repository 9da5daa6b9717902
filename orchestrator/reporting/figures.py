"""The data of each figure. The page's script draws them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.data.dtypes import TEXT
from orchestrator.reporting.analysis import DETAILED, Analysis
from orchestrator.reporting.effects import MOST_LEVELS
from orchestrator.reporting.frames import ENDS
from orchestrator.reporting.wording import name_of
from orchestrator.stats.names import METRICS

MOST_CURVES_OF_FRACTIONS = 3
MOST_POINTS, MOST_CURVES = 2000, 1500
Figure = dict[str, Any]


def plain_numbers(values: Any, places: int = 6) -> Any:
    """Nested lists for JSON, with None for what is undefined."""
    array = np.asarray(values, float).round(places)
    cells = array.astype(object)
    cells[~np.isfinite(array)] = None
    return cells.tolist()


def _series(name: str, x: Any, y: Any, **more: Any) -> dict[str, Any]:
    return {"name": name, "x": list(x), "y": plain_numbers(y)} | {
        k: plain_numbers(v) for k, v in more.items()
    }


def axis_effects(analysis: Analysis) -> Iterator[Figure]:
    table, title = analysis.tables["effects"], METRICS[analysis.metric].title
    table = table[table.undefined == ""]
    if table.empty:
        return
    one = table[table["axis"] == table["axis"].iloc[0]]
    centre = np.average(one["mean"], weights=one.configurations)
    shown = pd.concat([table.best, *(centre + table[f"effect{end}"] for end in ENDS)])
    ends = [shown.min(), shown.max()]
    margin = max(0.01, (ends[1] - ends[0]) / 8)
    for axis, part in table.sort_values("importance", ascending=False, kind="stable").groupby(
        "axis", sort=False
    ):
        share = part.importance.iloc[0]
        bars = {end: centre + part[f"effect_{end}"] for end in ("low", "high")}
        bars = bars if part.effect_low.notna().all() else {}
        mean = _series("adjusted mean", part.level, centre + part.effect, **bars)
        yield {
            "title": axis if np.isnan(share) else f"{axis}: {share:.0%} of the variation",
            "kind": "levels",
            "y": title,
            "range": [ends[0] - margin, ends[1] + margin],
            "series": [mean, _series("best", part.level, part.best)],
        }


def loss_against_rate(analysis: Analysis) -> Iterator[Figure]:
    """The lowest held-out loss at each rate, over the other settings."""
    if "lr" not in analysis.axes:
        return
    for backbone, part in analysis.singles.groupby("backbone", sort=False):
        lowest = part.groupby(["optimizer", "lr"]).log_loss.min().reset_index().head(MOST_POINTS)
        yield {
            "title": backbone,
            "kind": "lines" if part.lr.nunique() <= MOST_LEVELS else "points",
            "x": "learning rate",
            "y": "held-out log loss",
            "log": True,
            "series": [
                _series(name, rows.lr, rows.log_loss) for name, rows in lowest.groupby("optimizer")
            ],
        }


def weight_effects(analysis: Analysis, focus: str) -> Iterator[Figure]:
    """Where the best has siblings that differ in c alone, only they are shown."""
    board, tables = analysis.singles, analysis.tables
    if board.empty:
        return
    of_focus = {
        name: tables[name][(tables[name].split == "validation") & (tables[name].label == focus)]
        for name in ("classes", "calibration")
    }
    bins = of_focus["calibration"]
    gap = ((bins.probability - bins.share).abs() * bins.images).groupby(bins.config_id).sum()
    classes = of_focus["classes"].set_index("config_id")
    classes["calibration error"] = gap / bins.groupby("config_id").images.sum()
    for axis in (axis for axis in analysis.axes if axis.rpartition(".")[2] == "c"):
        others = board[[other for other in analysis.axes if other != axis]].astype(TEXT).fillna("")
        siblings = board[(others == others.iloc[0]).all(axis=1) & board[axis].notna()]
        matched = len(siblings) > 1
        rows = (siblings if matched else board.dropna(subset=axis).head(MOST_POINTS)).sort_values(
            axis
        )
        values = classes.loc[rows.config_id]
        yield {
            "title": f"{focus}: "
            + (f"the best recipe at each {axis}" if matched else "every configuration"),
            "kind": "lines" if matched else "points",
            "x": axis,
            "y": "score",
            "series": [
                _series(key, rows[axis], values[key])
                for key in ("recall", "precision", "calibration error")
            ],
        }


def learning_curve(analysis: Analysis) -> Iterator[Figure]:
    table, title = analysis.tables["fractions"], METRICS[analysis.metric].title
    for against in table.against.unique()[:MOST_CURVES_OF_FRACTIONS] if len(table) else ():
        rows = table[table.against == against]
        name = name_of(analysis, against, without="fraction")
        for key, y in (("score", title), ("difference", f"{title} less that at the largest")):
            bars = {end: rows[f"{key}_{end}"] for end in ("low", "high")}
            yield {
                "title": name + ": paired differences" * (key == "difference"),
                "kind": "lines",
                "x": "fraction of the training patients",
                "y": y,
                "series": [_series(y, rows.fraction, rows[key], **bars)],
            }


def contributions(analysis: Analysis) -> Iterator[Figure]:
    table = analysis.tables["contributions"]
    table = table[table.config_id.isin(analysis.singles.config_id[:1])]
    for when in ("before", "after") if len(table) else ():
        total = table[when].sum()
        yield {
            "title": f"{when.capitalize()} weighting",
            "kind": "bars",
            "y": "share of the loss's weight",
            "range": [0, 1.1 * max((table[w] / table[w].sum()).max() for w in ("before", "after"))],
            "series": [
                _series(side, rows.label, rows[when] / total)
                for side, rows in table.groupby("side", sort=False)
            ],
        }


def most_details(analysis: Analysis) -> int:
    return max(2, min(DETAILED, MOST_CURVES // len(analysis.source.classes)))


def details(analysis: Analysis) -> dict[str, Any]:
    """For each configuration that can be compared, its curves and matrices."""
    classes, tables = len(analysis.source.classes), analysis.tables
    finalists = {*analysis.backbone_best.config_id, *analysis.options.named}
    found: dict[str, dict[str, Any]] = {
        name: {"name": name_of(analysis, name)}
        for rank, name in enumerate(analysis.board.config_id)
        if name in analysis.detailed and (rank < most_details(analysis) or name in finalists)
    }
    if not found:
        return found

    def each(table: str) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        rows = tables[table][tables[table].config_id.isin(list(found))]
        rows = rows[rows.split == "validation"] if "split" in rows else rows
        return ((found[name], part) for name, part in rows.groupby("config_id"))

    for table, key, column in (
        ("roc", "roc", "tpr"),
        ("precision_recall", "precision", "precision"),
        ("calibration", "said", "probability"),
        ("calibration", "seen", "share"),
    ):
        for entry, part in each(table):
            entry[key] = plain_numbers(part[column].to_numpy().reshape(classes, -1), 3)
    for entry, part in each("confusion") if "present" not in tables["confusion"] else ():
        entry["confusion"] = part["count"].to_numpy().reshape(-1, classes, classes).sum(0).tolist()
    for entry, part in each("classes"):
        scores = part.drop(columns=["config_id", "split", "label", "undefined"])
        entry["classes"] = dict(zip(scores, plain_numbers(scores.to_numpy().T, 3), strict=True))
        entry["undefined"] = part.undefined.tolist()
    for entry, part in each("folds"):
        entry["folds"] = plain_numbers(part[analysis.metric], 3)
    for entry, part in each("history"):
        part = part.rename(columns={analysis.source.task.metrics.curve: "own"})
        means = part.groupby("epoch")[["train_loss", "log_loss", "own"]].mean().reset_index()
        means = means.iloc[:: 1 + len(means) // MOST_POINTS]
        entry["history"] = {name: plain_numbers(means[name]) for name in means}
    return found
