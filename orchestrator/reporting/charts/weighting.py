"""What the loss's weights are, and what they do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from orchestrator.reporting.analysis import DETAILED, Analysis
from orchestrator.reporting.charts.chart import Chart, Series, with_interval
from orchestrator.reporting.frames import estimate
from orchestrator.reporting.model import Block
from orchestrator.stats.intervals import summed_gaps
from orchestrator.stats.metrics import CALIBRATION_BINS, calibration_bin, effective_patients


def _calibration_error(block: Block, label: str) -> dict[str, np.ndarray]:
    """Of one class against the rest, for one configuration."""
    k = block.task.classes.index(label)
    positive, negative = block.task.sides(block.labels)[..., k]
    scores, known = block.probabilities[0, :, k], positive | negative
    in_bin = calibration_bin(scores) == np.arange(CALIBRATION_BINS)[:, None]
    terms = (in_bin * known * (scores - positive)).astype(np.float32)
    weights = block.cohort.weights[block.rows].astype(np.float32)
    gaps, drawn = terms.sum(1) / known.sum(), terms @ weights / weights[known].sum(0)
    patients = effective_patients(known, block.cohort.groups[block.rows])
    ends = summed_gaps(gaps[:, None], drawn[:, None], patients)[:, 0]
    return estimate("calibration error", [np.abs(gaps).sum(), *ends])


def weight_effects(analysis: Analysis) -> Iterator[Chart]:
    table, focus = analysis.tables["classes"], analysis.focus
    for axis in analysis.weight_axes:
        rows = analysis.siblings(axis).head(DETAILED)
        if is_matched := len(rows) > 1:
            fixed = analysis.name(rows.config_id.iloc[0], without=axis)
            title = f"{focus} at each {axis}, with the other settings held at {fixed}"
        else:
            rows = analysis.singles.head(DETAILED).dropna(subset=axis)
            title = (
                f"{focus} in the best {len(rows)} configurations, whose other settings differ too"
            )
        if (rows := rows.sort_values(axis)).empty:
            continue
        scores = table[(table.split == "validation") & (table.label == focus)].set_index(
            "config_id"
        )
        errors = [_calibration_error(analysis.blocks_of(name)[0], focus) for name in rows.config_id]
        values = scores.loc[rows.config_id].reset_index().join(pd.DataFrame(errors))
        series = [
            with_interval(key, rows[axis], values, key, style="both" if is_matched else "marks")
            for key in ("recall", "precision", "calibration error")
        ]
        yield Chart(f"effect of {axis}", title, "plane", series, axis, "score")


def contributions(analysis: Analysis) -> Iterator[Chart]:
    table = analysis.tables["contributions"]
    if (table := table[table.config_id.isin(analysis.singles.config_id[:1])]).empty:
        return
    shares = table[["before", "after"]] / table[["before", "after"]].sum()
    titles = {"before": "Before weighting", "after": "After weighting"}
    if np.allclose(shares.before, shares.after):
        titles = {"before": "The loss is not weighted, so each class counts by its images"}
    for when, title in titles.items():
        sides = table.groupby("side", sort=False)
        series = [Series(side, rows.label, shares[when][rows.index]) for side, rows in sides]
        ends = [0, 1.1 * float(shares.max(axis=None))]
        yield Chart(
            f"weights {when}", title, "bars", series, y="share of the loss's weight", range=ends
        )
