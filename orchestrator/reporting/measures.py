"""One block's rows in each table of metrics and curves."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.reporting.frames import estimate, long_table
from orchestrator.reporting.model import Block
from orchestrator.stats import curves
from orchestrator.stats.metrics import CALIBRATION_BINS, Scores
from orchestrator.stats.names import CLASS_METRICS, METRICS
from orchestrator.text import probability_columns

Tables = Iterator[tuple[str, pd.DataFrame]]


def overall_table(axes: dict[str, Any], point: Scores, drawn: Scores | None) -> pd.DataFrame:
    columns: dict[str, np.ndarray] = {}
    for name in METRICS:
        columns |= estimate(name, point.overall(name), drawn.overall(name) if drawn else None)
    support = point.class_support()[..., 0]
    reason = "only one class is present, so there is none to tell it from"
    undefined = np.where((support > 0).sum(0) < 2, reason, "")
    return long_table(axes, images=support.sum(0).astype(int), **columns, undefined=undefined)


def _class_table(axes: dict[str, Any], point: Scores, drawn: Scores | None) -> pd.DataFrame:
    columns: dict[str, np.ndarray] = {}
    for name in CLASS_METRICS:
        columns |= estimate(name, point.per_class(name), drawn.per_class(name) if drawn else None)
    columns["support"] = support = point.class_support()[..., 0].astype(int)
    columns["undefined"] = np.select(
        [support == 0, support == support.sum(0), np.isnan(columns["precision"])],
        ["no image has this class", "every image has this class", "it was never predicted"],
        "",
    )
    return long_table(axes, **{name: values.T for name, values in columns.items()})


def metric_tables(
    block: Block, classes: Sequence[str], point: Scores, drawn: Scores | None
) -> Tables:
    """Per class and per fold. Without `drawn`, the intervals are left empty."""
    axes = {"config_id": block.ids, "split": [block.split]}
    yield "classes", _class_table(axes | {"label": classes}, point, drawn)
    for index, fold in enumerate(np.unique(block.folds)) if block.split == "validation" else ():
        own, own_drawn = Scores([point.folds[index]]), drawn and Scores([drawn.folds[index]])
        in_fold: dict[str, Any] = {"config_id": block.ids, "fold": [fold]}
        yield "folds", overall_table(in_fold, own, own_drawn)
        yield "fold_classes", _class_table(in_fold | {"label": classes}, own, own_drawn)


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
        image=images.image.astype(str).array.take(row),
        patient=images.patient.astype(str).array.take(row),
        label=pd.array(classes, str).take(block.labels[row]),
        **dict(
            zip(
                probability_columns(classes),
                block.probabilities.reshape(-1, len(classes)).T,
                strict=True,
            )
        ),
    )
