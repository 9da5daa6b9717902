"""The whole study at a glance: who leads, and where in the space the good ones lie."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from orchestrator.reporting import board
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.charts.chart import Chart, Series, padded, with_interval
from orchestrator.reporting.effects import levels
from orchestrator.reporting.model import Source
from orchestrator.reporting.phrases import number
from orchestrator.stats.names import METRICS

LEADING, MOST_SHOWN = 4, 7
DARKEST_UNTIED = 0.45


def leaders(analysis: Analysis, sources: Sequence[Source]) -> Iterator[Chart]:
    """The best few, and the best of other backbones. Baselines are not scored by every metric."""
    ranked = analysis.ranked.reset_index(drop=True)
    wanted = ranked.config_id.isin([*ranked.config_id[:LEADING], *analysis.backbone_best.config_id])
    if (rows := ranked[wanted].head(MOST_SHOWN)).empty:
        return
    names = [f"{rank + 1}. {analysis.name(name)}" for rank, name in rows.config_id.items()]
    study = next((s.study for s in sources if s.study and analysis.leader in s.settings), None)
    study = study or next((source.study for source in sources if source.study), None)
    shortcuts = study["audit"]["shortcuts"] if study else []
    is_scored = all(analysis.metric in one for one in shortcuts)
    for metric in [analysis.metric] if is_scored else [analysis.metric, "auc"]:
        title, shown = METRICS[metric].title, rows.filter(regex=f"^{metric}(_low|_high)?$")
        scores = [(s[metric], s["sees"]) for s in shortcuts if s.get(metric) is not None]
        best, sees = max(scores, default=(np.nan, ""))
        if rows[metric].notna().any():
            yield Chart(
                f"leaders {title}",
                f"The leading configurations' {title}, with 95% intervals",
                "ranking",
                [with_interval(title, names, rows, metric, style="marks")],
                y=title,
                range=padded([*shown.to_numpy().ravel(), best]),
                baseline=(f"a model that sees only {sees}: {number(best)}", best) if sees else None,
            )


def _cell(rows: pd.DataFrame, metric: str) -> tuple[float, str]:
    """The shade and text for these rows: their best score, or else how far the furthest came."""
    if rows.empty:
        return np.nan, ""
    if pd.isna((first := rows.iloc[0])["rank"]):
        return first.shade, first.standing.replace(", ", "\n")
    return 1 if rows.tied.any() else first.shade, number(first[metric])


def space(analysis: Analysis) -> Iterator[Chart]:
    """Every setting's values against those of one, since most act together with the rate."""
    rows, metric = board.rows(analysis), analysis.metric
    if "optimizer" not in rows or (rows := rows.dropna(subset="optimizer"))["rank"].isna().all():
        return
    values = {axis: levels(rows[axis]) for axis in analysis.naming_axes}
    if not (values := {axis: one for axis, one in values.items() if one.nunique() > 1}):
        return
    across = "lr" if "lr" in values else max(values, key=lambda axis: values[axis].nunique())
    merits, columns = analysis.sign * rows[metric][rows["rank"].notna()], values.pop(across)
    shades = (rows.folds_done / rows.folds_done.max()).where(rows.folds_done > 0)
    shades[merits.index] = (merits - merits.min()) / (np.ptp(merits) or 1)
    rows = rows[[metric, "rank", "tied", "standing"]].assign(shade=DARKEST_UNTIED * shades)
    parts = {
        f"{axis} {level}": part
        for axis, own in values.items()
        for level, part in rows.groupby(own, observed=True)
    }
    series, names = [], columns.cat.categories
    for name, part in (parts or {"all": rows}).items():
        cells = [part[columns[part.index] == level] for level in names]
        darkness, texts = zip(*(_cell(own, metric) for own in cells), strict=True)
        marked = [merits.index[0] in own.index for own in cells]
        series.append(Series(name, names, darkness, text=texts, marked=marked))
    title = f"The best {METRICS[metric].title} at each {across}" + ", by setting" * bool(values)
    yield Chart("space", title, "grid", series, x=across)
