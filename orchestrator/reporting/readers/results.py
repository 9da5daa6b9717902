"""The reader study in sentences, tables and figures."""

from collections.abc import Iterator, Sequence

import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import Cell, Table, figure, score, words
from orchestrator.reporting.charts.chart import Chart, Series, with_interval
from orchestrator.reporting.charts.details import ROC
from orchestrator.reporting.model import Source
from orchestrator.reporting.phrases import MOST_CLASSES_LISTED, number, split_name
from orchestrator.stats.intervals import ALPHA
from orchestrator.text import count, listed

MOST_VERDICTS, MOST_NAMED, MOST_CHARTS = 4, 5, 30
METHOD = (
    "Each reader was compared with the model on the films that both read, by an exact sign test on "
    "each patient's difference in right answers, which for one film a patient is McNemar's. Holm's "
    "method adjusted for each reader's tests on one set of films."
)


def _of_the_best(analysis: Analysis, name: str) -> pd.DataFrame:
    table, models = analysis.tables[name], analysis.tables["reader_films"].config_id
    return table[table.config_id.isin(models[:1])]


def _verdict(rows: pd.DataFrame) -> str:
    if rows.p.isna().all():
        return "Those are too few patients for a test."
    clear, said = rows[rows.p_adjusted < ALPHA], []
    for who, ahead in (("The reader", clear.difference > 0), ("The model", clear.difference < 0)):
        measures = []
        for measure, own in clear[ahead].groupby("measure"):
            labels = own.label.dropna().tolist()
            which = (
                listed(labels) if len(labels) <= MOST_CLASSES_LISTED else f"{len(labels)} of them"
            )
            measures.append(measure + f" ({which})" * bool(labels))
        said += [f"{who} is ahead in {listed(measures)}."] * bool(measures)
    return " ".join(said) or "The paired tests cannot tell them apart."


def verdicts(analysis: Analysis, sources: Sequence[Source]) -> Iterator[str]:
    table = _of_the_best(analysis, "readers")
    # The ranking has its own verdict on hard labels that it takes in.
    table = table[~table.reader.isin(analysis.hard & set(analysis.ranked.config_id))]
    groups = table.groupby(["reader", "split"], sort=False)
    if len(groups) > MOST_VERDICTS:
        yield f"The page compares {count(table.reader.nunique(), 'reader')} with the model."
        return
    for (reader, split), rows in groups:
        opening = f"{reader} read films of the {split_name(split, sources)}."
        for row in rows[rows.measure == "accuracy"].itertuples():
            opening = (
                f"On {count(row.images, 'film')} of the {split_name(split, sources)}, {reader} has "
                f"an accuracy of {number(row.score)}, and the model {number(row.model)}."
            )
        yield f"{opening} {_verdict(rows)}"


def _p(value: float) -> Cell:
    cell = figure(value, ".3f")
    return cell._replace(text="under 0.001") if value < 0.001 else cell


def tables(analysis: Analysis, sources: Sequence[Source]) -> Iterator[Table]:
    header = [analysis.source.task.noun, "measure", "films", "reader", "model", "difference"]
    for (name, split, reader), part in analysis.tables["readers"].groupby(
        ["config_id", "split", "reader"], sort=False
    ):
        rows = [
            [
                words("all" if pd.isna(row.label) else row.label),
                words(row.measure),
                figure(row.images),
            ]
            + [score(row, key) for key in ("score", "model", "difference")]
            + [_p(row.p), _p(row.p_adjusted)]
            for _, row in part.iterrows()
        ]
        caption = f"{reader} against {analysis.name(name)}, on the {split_name(split, sources)}"
        yield Table(f"reader {reader}", caption, [*header, "p", "adjusted p"], rows)


def _points(name: str, found: pd.DataFrame, cleared: pd.DataFrame) -> Series:
    """Across is 1 less the specificity, which swaps its interval's ends."""
    across = {"x_low": 1 - cleared.score_high, "x_high": 1 - cleared.score_low}
    return with_interval(name, 1 - cleared.score, found, "score", style="marks", **across)


def charts(analysis: Analysis, sources: Sequence[Source]) -> Iterator[Chart]:
    scores, curves = _of_the_best(analysis, "readers"), _of_the_best(analysis, "reader_roc")
    groups = curves.dropna().groupby(["split", "label"], sort=False) if len(curves) else ()
    for (split, label), curve in list(groups)[:MOST_CHARTS]:
        own = scores[(scores.split == split) & (scores.label == label)].set_index("reader")
        found, cleared = own[own.measure == "sensitivity"].align(
            own[own.measure == "specificity"], join="inner", axis=0
        )
        names = {name: [name] for name in found.index}
        names = names if len(names) <= MOST_NAMED else {"readers": list(names)}
        model = analysis.name(curve.config_id.iloc[0])
        series = [Series(model, [0, *curve.fpr], [0, *curve.tpr], style="line")]
        series += [_points(n, found.loc[some], cleared.loc[some]) for n, some in names.items()]
        where = f"{count(curve.images.iloc[0], 'film')} of the {split_name(split, sources)}"
        yield ROC.titled(f"readers {label}", f"{label}: readers and the model, on {where}", series)
