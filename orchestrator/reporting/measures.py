"""One block's rows in each table of metrics and curves."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from orchestrator.reporting.frames import estimate, long_table
from orchestrator.reporting.model import Block
from orchestrator.stats import curves
from orchestrator.stats.estimates import Estimates
from orchestrator.stats.metrics import CALIBRATION_BINS, FEWEST_PATIENTS, mean_defined
from orchestrator.stats.ranking import ratio
from orchestrator.stats.tasks import Task, rows_by_fold
from orchestrator.text import probability_columns

Tables = Iterator[tuple[str, pd.DataFrame]]
NO_CONTRAST = "no fold has two classes to rank against each other"
TOO_FEW = f"an interval would rest on under {FEWEST_PATIENTS} patients"
TOO_RARE = f"it is too rare to score, with under {FEWEST_PATIENTS} patients on one side"


def _lacks_interval(columns: dict[str, np.ndarray], names: Iterable[str]) -> np.ndarray:
    return np.any([np.isnan(columns[f"{name}_low"]) for name in names], axis=0)


def _whole(counts: np.ndarray) -> np.ndarray:
    """A count is a mean over the repeats."""
    return counts[..., 0].round().astype(int)


def overall_table(
    axes: dict[str, Any], task: Task, found: Estimates, *, intervals: bool = True
) -> pd.DataFrame:
    columns: dict[str, np.ndarray] = {}
    for name in task.metrics.every:
        columns |= estimate(name, found.overall(name, intervals=intervals))
    support, labelled = (_whole(found.point.per_class(key)) for key in ("support", "labelled"))
    reasons = {
        "only one class is present, so there is none to tell it from": (
            (support == 0) | (support == labelled)
        ).all(0),
        NO_CONTRAST: np.isnan(columns["auc"]),
        TOO_FEW: _lacks_interval(columns, task.metrics.headline) & intervals,
    }
    undefined = np.select(list(reasons.values()), list(reasons), "")
    covered = np.isfinite(found.point.per_class("auc")[..., 0]).sum(0)
    images = np.full(len(undefined), _whole(found.point.overall("images")))
    return long_table(axes, images=images, **columns, covered=covered, undefined=undefined)


def deviations(task: Task, found: Estimates) -> dict[str, np.ndarray]:
    """Each metric's standard deviation over the repeats."""
    columns = {}
    for name in task.metrics.every:
        values = found.point.by_repeat(name)[..., 0]
        squares = np.nansum((values - mean_defined(values)) ** 2, axis=0)
        columns[f"{name}_sd"] = np.sqrt(ratio(squares, np.isfinite(values).sum(0) - 1))
    return columns


def _class_table(
    axes: dict[str, Any], task: Task, found: Estimates, *, intervals: bool
) -> pd.DataFrame:
    columns: dict[str, np.ndarray] = {}
    found.point.per_class("average_precision")  # first, since that ranking gives the AUC too
    if intervals or "average_precision" in task.metrics.every:
        found.drawn.per_class("average_precision")
    for name in task.metrics.by_class:
        columns |= estimate(name, found.per_class(name, intervals=intervals))
    columns["support"] = support = _whole(found.point.per_class("support"))
    reasons = {
        "no image has this class": support == 0,
        "every image has this class": support == _whole(found.point.per_class("labelled")),
        TOO_RARE: ~found.point.covered[:, None],
        "it was never predicted": np.isnan(columns["precision"]),
        NO_CONTRAST: np.isnan(columns["auc"]),
        TOO_FEW: _lacks_interval(columns, ("precision", "recall", "specificity", "auc"))
        & intervals,
        f"{TOO_FEW} a fold": _lacks_interval(columns, task.metrics.by_class) & intervals,
    }
    columns["undefined"] = np.select(list(reasons.values()), list(reasons), "")
    values = {name: one.T for name, one in columns.items()}
    return long_table(axes | {"label": task.classes}, **values)


def metric_tables(block: Block, found: Estimates, *, intervals: bool) -> Tables:
    """Per class, per fold and per repeat."""
    task, axes = block.task, {"config_id": block.ids, "split": [block.split]}
    yield "classes", _class_table(axes, task, found, intervals=intervals)
    folds = rows_by_fold(block.folds, block.repeats) if block.split == "validation" else []
    for index, (repeat, fold, rows) in enumerate(folds):
        own = found.over([index])
        in_fold: dict[str, Any] = {"config_id": block.ids, "repeat": [repeat], "fold": [fold]}
        yield "folds", overall_table(in_fold, task, own, intervals=intervals)
        yield "fold_classes", _class_table(in_fold, task, own, intervals=intervals)
        if block.thresholds is not None:
            # A single split has one for each half of its patients.
            used = np.unique(block.thresholds[:, rows[:: 1 + len(rows) // 64]], axis=1)
            halves = in_fold | {"half": range(used.shape[1]), "label": task.classes}
            yield "thresholds", long_table(halves, threshold=used).drop(columns="half")
    for repeat in np.unique(block.repeats) if block.repeats.any() else ():
        own = found.over([index for index, (its, *_) in enumerate(folds) if its == repeat])
        yield "repeats", overall_table({"config_id": block.ids, "repeat": [repeat]}, task, own)


def curve_tables(block: Block, found: Estimates) -> Tables:
    axes: dict[str, Any] = {"config_id": block.ids, "split": [block.split]}
    for scores in found.point.repeats:
        cells, counts = block.task.confusion(scores)
        repeat = {"repeat": [scores.folds[0].repeat]}
        yield "confusion", long_table(axes | repeat | cells, count=counts)
    axes["label"] = block.task.classes
    true_rate, precision = curves.roc_and_precision(found.point)
    yield "roc", long_table(axes | {"fpr": curves.GRID}, tpr=true_rate)
    yield "precision_recall", long_table(axes | {"recall": curves.GRID}, precision=precision)
    images, said, seen = curves.reliability(found.point)
    bins = axes | {"bin": np.arange(CALIBRATION_BINS)}
    yield "calibration", long_table(bins, images=images.astype(int), probability=said, share=seen)


def prediction_tables(block: Block) -> Iterator[pa.Table]:
    """One for each of its parts."""
    images, task = block.cohort.images.iloc[block.rows], block.task
    about = pa.table(
        {
            "repeat": block.repeats.astype(np.int32),
            "fold": block.folds.astype(np.int32),
            "split": pa.repeat(block.split, len(images)),
            **{key: pa.array(images[key], pa.string()) for key in ("image", "patient")},
            **{name: pa.array(marks) for name, marks in task.label_columns(block.labels).items()},
        }
    )
    for part in block.parts():
        ids = pa.array(part.ids).take(np.arange(len(part.ids)).repeat(len(images)))
        table = pa.concat_tables([about] * len(part.ids)).add_column(0, "config_id", ids)
        scores = part.probabilities.reshape(-1, len(task.classes)).T
        for name, column in zip(probability_columns(task.classes), scores, strict=True):
            table = table.append_column(name, pa.array(np.ascontiguousarray(column)))
        yield table
