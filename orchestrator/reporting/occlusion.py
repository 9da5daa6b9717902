"""How well the finalists still find each class with the chest hidden, or all but the chest."""

from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd

from orchestrator.reporting.frames import estimate, long_table, stacked
from orchestrator.stats.estimates import Estimates
from orchestrator.stats.resampling import resample
from orchestrator.study.ledger import Ledger

SHOWN = WHOLE, WITHOUT, ALONE = "the whole film", "all but the chest", "the chest alone"
STILL_FOUND_AUC = 0.7


def _table(ledger: Ledger, name: str) -> pd.DataFrame:
    folds, record = ledger.folds, ledger.occlusions[name]
    rows, whole = np.array(record["rows"]), np.zeros((len(folds.labels), len(folds.classes)))
    for result in ledger.results(name)[: folds.in_a_repeat]:
        whole[folds.rows(result.fold)] = result.validation
    scores = np.stack([whole[rows], record["chest"], record["rest"]])
    labels, groups = folds.labels[rows], folds.groups[rows]
    drawn = groups, resample(groups, folds.seed)
    found = Estimates.of(folds.task, labels, folds.places[0, rows], scores, *drawn)
    axes = {"config_id": [name], "label": folds.classes, "shown": SHOWN}
    table = long_table(axes, **estimate("auc", found.per_class("auc")))
    chest = "lung masks" if record["by_masks"] else "a central region"
    return table.assign(images=len(rows), chest=chest)


def occlusion_table(ledger: Ledger, finalists: Sequence[str]) -> pd.DataFrame:
    return stacked(_table(ledger, name) for name in finalists if name in ledger.occlusions)


def still_found(table: pd.DataFrame, name: str | None) -> Iterator[tuple[str, pd.Series]]:
    """The classes that it finds without the chest, well and beyond chance."""
    if len(rows := table[table.config_id == name]):
        rows, quantile = rows[rows.shown == WITHOUT], NormalDist().inv_cdf
        # Among 14 findings, one would often clear a plain interval by luck.
        wider = quantile(0.025 / len(rows)) / quantile(0.025)
        lowest = rows.auc - wider * (rows.auc - rows.auc_low)
        rows = rows[(rows.auc >= STILL_FOUND_AUC) & (lowest > 0.5)]
        yield from (
            (row.label, row) for _, row in rows.sort_values("auc", ascending=False).iterrows()
        )
