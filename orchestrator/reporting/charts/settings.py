"""What each setting does to the score."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.charts.chart import Chart, Series, padded, with_interval
from orchestrator.reporting.effects import MOST_LEVELS
from orchestrator.reporting.frames import ENDS
from orchestrator.stats.metrics import SMALLEST_PROBABILITY
from orchestrator.stats.names import METRICS

MOST_CURVES_OF_FRACTIONS = 3
MOST_POINTS = 2000


def axis_effects(analysis: Analysis) -> Iterator[Chart]:
    table, metric = analysis.tables["effects"], METRICS[analysis.metric].title
    if (table := table[table.undefined == ""]).empty:
        return
    one = table[table["axis"] == table["axis"].iloc[0]]
    centre = np.average(one["mean"], weights=one.configurations)
    means = centre + table[[f"effect{end}" for end in ENDS]]
    ends = padded(pd.concat([table.best, means], axis=1))
    by_importance = table.sort_values("importance", ascending=False, kind="stable")
    for axis, part in by_importance.groupby("axis", sort=False):
        share = part.importance.iloc[0]
        series = [
            with_interval(
                "adjusted mean", part.level, means.loc[part.index], "effect", style="marks"
            ),
            Series("best", part.level, part.best, "marks"),
        ]
        title = axis if np.isnan(share) else f"{axis}: {share:.0%} of the variation"
        yield Chart(f"setting {axis}", title, "levels", series, y=metric, range=ends)


def loss_against_rate(analysis: Analysis) -> Iterator[Chart]:
    """The lowest held-out loss at each rate, over the other settings."""
    if "lr" not in analysis.axes:
        return
    losses = analysis.singles.groupby(["backbone", "optimizer", "lr"], sort=False).log_loss.min()
    ends = (
        np.exp(padded(np.log(losses.clip(lower=SMALLEST_PROBABILITY)))).tolist()
        if len(losses)
        else None
    )
    for backbone, part in losses.reset_index().groupby("backbone", sort=False):
        if (lowest := part.head(MOST_POINTS).sort_values("lr")).lr.nunique() < 2:
            continue
        series = [
            Series(
                name,
                rows.lr,
                rows.log_loss,
                "both" if part.lr.nunique() <= MOST_LEVELS else "marks",
            )
            for name, rows in lowest.groupby("optimizer")
        ]
        axes = "learning rate", "held-out log loss"
        yield Chart(f"rates {backbone}", backbone, "plane", series, *axes, ends, log=True)


def learning_curve(analysis: Analysis) -> Iterator[Chart]:
    table, metric = analysis.tables["fractions"], METRICS[analysis.metric].title
    for against in table.against.unique()[:MOST_CURVES_OF_FRACTIONS] if len(table) else ():
        rows, name = table[table.against == against], analysis.name(against, without="fraction")
        for key, y in (("score", metric), ("difference", f"{metric} less that at the largest")):
            title = name + ": paired differences" * (key == "difference")
            series = [with_interval(y, rows.fraction, rows, key)]
            x = "fraction of the training patients"
            yield Chart(f"fractions {key}", title, "plane", series, x, y)
