"""One block's rows in each table of metrics and curves."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.data.dtypes import TEXT
from orchestrator.reporting.frames import estimate, long_table
from orchestrator.reporting.model import Block
from orchestrator.stats import curves
from orchestrator.stats.estimates import Estimates
from orchestrator.stats.intervals import FEWEST_PATIENTS
from orchestrator.stats.metrics import CALIBRATION_BINS
from orchestrator.stats.names import CLASS_METRICS, LEADERBOARD_METRICS, METRICS
from orchestrator.text import probability_columns

Tables = Iterator[tuple[str, pd.DataFrame]]
NO_CONTRAST = "no fold has two classes to rank against each other"
TOO_FEW = f"an interval would rest on under {FEWEST_PATIENTS} patients"


def _lacks_interval(columns: dict[str, np.ndarray], names: Iterable[str]) -> np.ndarray:
    return np.any([np.isnan(columns[f"{name}_low"]) for name in names], axis=0)


def overall_table(
    axes: dict[str, Any], found: Estimates, *, intervals: bool = True
) -> pd.DataFrame:
    columns: dict[str, np.ndarray] = {}
    for name in METRICS:
        columns |= estimate(name, found.overall(name, intervals=intervals))
    support = found.point.class_support()[..., 0]
    reasons = {
        "only one class is present, so there is none to tell it from": (support > 0).sum(0) < 2,
        NO_CONTRAST: np.isnan(columns["auc"]),
        TOO_FEW: _lacks_interval(columns, LEADERBOARD_METRICS) & intervals,
    }
    undefined = np.select(list(reasons.values()), list(reasons), "")
    return long_table(axes, images=support.sum(0).astype(int), **columns, undefined=undefined)


def _class_table(axes: dict[str, Any], found: Estimates, *, intervals: bool) -> pd.DataFrame:
    columns: dict[str, np.ndarray] = {}
    for name in CLASS_METRICS:
        columns |= estimate(name, found.per_class(name, intervals=intervals))
    columns["support"] = support = found.point.class_support()[..., 0].astype(int)
    reasons = {
        "no image has this class": support == 0,
        "every image has this class": support == support.sum(0),
        "it was never predicted": np.isnan(columns["precision"]),
        NO_CONTRAST: np.isnan(columns["auc"]),
        TOO_FEW: _lacks_interval(columns, ("precision", "recall", "specificity", "auc"))
        & intervals,
        f"{TOO_FEW} a fold": _lacks_interval(columns, CLASS_METRICS) & intervals,
    }
    columns["undefined"] = np.select(list(reasons.values()), list(reasons), "")
    return long_table(axes, **{name: values.T for name, values in columns.items()})


def metric_tables(
    block: Block, classes: Sequence[str], found: Estimates, *, intervals: bool
) -> Tables:
    """Per class and per fold."""
    axes = {"config_id": block.ids, "split": [block.split]}
    yield "classes", _class_table(axes | {"label": classes}, found, intervals=intervals)
    for index, fold in enumerate(np.unique(block.folds)) if block.split == "validation" else ():
        own = found.fold(index)
        in_fold: dict[str, Any] = {"config_id": block.ids, "fold": [fold]}
        yield "folds", overall_table(in_fold, own, intervals=intervals)
        yield "fold_classes", _class_table(in_fold | {"label": classes}, own, intervals=intervals)


def curve_tables(block: Block, classes: Sequence[str]) -> Tables:
    axes: dict[str, Any] = {"config_id": block.ids, "split": [block.split], "label": classes}
    labels, scores = block.labels, block.probabilities
    yield (
        "confusion",
        long_table(axes | {"predicted": classes}, count=curves.confusion(labels, scores)),
    )
    true_rate, precision = curves.roc_and_precision(labels, block.folds, scores)
    yield "roc", long_table(axes | {"fpr": curves.GRID}, tpr=true_rate)
    yield "precision_recall", long_table(axes | {"recall": curves.GRID}, precision=precision)
    images, said, seen = curves.reliability(labels, scores)
    bins = axes | {"bin": np.arange(CALIBRATION_BINS)}
    yield "calibration", long_table(bins, images=images.astype(int), probability=said, share=seen)


def prediction_table(block: Block, classes: Sequence[str]) -> pd.DataFrame:
    images = block.cohort.images.iloc[block.rows]
    table = long_table({"config_id": block.ids, "row": np.arange(len(block.rows))})
    row = table.pop("row").to_numpy()
    return table.assign(
        fold=block.folds[row].astype(np.int32),
        split=block.split,
        image=images.image.astype(TEXT).array.take(row),
        patient=images.patient.astype(TEXT).array.take(row),
        label=pd.array(classes, str).take(block.labels[row]),
        **dict(
            zip(
                probability_columns(classes),
                block.probabilities.reshape(-1, len(classes)).T,
                strict=True,
            )
        ),
    )
