"""The page's fixed tables, as text. Nothing here may name a patient, an image or a path."""

from collections.abc import Iterator, Sequence

import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import (
    FEWEST_PATIENTS_SHOWN,
    Table,
    decimal,
    figure,
    named,
    score,
    score_table,
    why_undefined,
    words,
)
from orchestrator.reporting.effects import levels
from orchestrator.reporting.model import Source
from orchestrator.reporting.phrases import sentence_case, split_name
from orchestrator.stats.names import METRICS
from orchestrator.text import count

MOST_ROWS = 200


def ensembles(analysis: Analysis) -> Iterator[Table]:
    table, board = analysis.tables["ensembles"], analysis.board.set_index("config_id")
    for name, part in table.groupby("config_id"):
        folds = part.groupby("member").fold.agg(lambda some: ", ".join(map(str, sorted({*some}))))
        rows = [
            ([named(analysis, member), words(folds[member])], board.loc[member])
            for member in board.index[board.index.isin(folds.index)]
        ]
        whole = [named(analysis, name), words("all")], board.loc[name]
        yield score_table(
            analysis,
            "ensemble",
            f"The members of {analysis.name(name)}",
            ["member", "in folds"],
            [whole, *rows],
        )


def backbones(analysis: Analysis) -> Iterator[Table]:
    best = analysis.backbone_best
    if len(best):
        rows = [([named(analysis, row.config_id)], row) for _, row in best.iterrows()]
        yield score_table(
            analysis, "backbones", "The best of each backbone", ["configuration"], rows
        )
    board, best = analysis.singles, best[best.index.isin(analysis.singles.index)]
    for axis in ("optimizer", "batch_size"):
        if axis in analysis.axes and len(best) and board[axis].nunique() > 1:
            merits = analysis.sign * board[analysis.metric]
            grid = (
                merits.groupby([board.backbone, levels(board[axis])], observed=True).max().unstack()
            )
            grid, low, high = grid.loc[best.backbone], grid.min().min(), grid.max().max()
            body = [
                [
                    words(name),
                    *(
                        figure(v)
                        if pd.isna(v)
                        else decimal(analysis.sign * v)._replace(
                            shade=(v - low) / (high - low or 1)
                        )
                        for v in row
                    ),
                ]
                for name, row in grid.iterrows()
            ]
            caption = (
                f"Best {METRICS[analysis.metric].title} by backbone and {axis.replace('_', ' ')}"
            )
            yield Table(
                f"backbones-by-{axis}", caption, ["backbone", *map(str, grid.columns)], body
            )


def subgroups(analysis: Analysis) -> Iterator[Table]:
    table = analysis.tables["subgroups"]
    table = table[table.config_id == analysis.leader]
    for column, part in table.groupby("column", sort=False) if len(table) else ():
        shown = part[part.patients >= FEWEST_PATIENTS_SHOWN]
        rows = [([words(row.value), figure(row.images)], row) for _, row in shown.iterrows()]
        hidden = (
            f"Not shown, with under {FEWEST_PATIENTS_SHOWN} patients: "
            f"{count(len(part) - len(shown), 'value')}. "
        )
        footnote = hidden * (len(shown) < len(part)) + why_undefined(shown)
        yield score_table(
            analysis, f"by-{column}", f"The leader by {column}", [column, "images"], rows, footnote
        )


def _about_split(split: str, sources: Sequence[Source]) -> str:
    studies = [source.study for source in sources if source.study]
    ensemble = "Scored by the mean of the fold models, with no part in ranking, racing or search."
    if split == "test" and any(study["test_images"] for study in studies):
        return ensemble
    if facts := next((s["external"][split] for s in studies if split in s["external"]), None):
        remarks = {
            "picture_in_study": "Also in the study, which flatters the scores",
            "patient_in_study": "Scored under a patient id that the study also uses",
            "left_out": "Left out, with any that the study has seen",
        }
        said = (
            f"{text}: {count(facts[key], 'file')}." for key, text in remarks.items() if facts[key]
        )
        return " ".join([ensemble, *said])
    return "As given in the table of predictions. It had no part in this ranking."


def held_out(
    analysis: Analysis, sources: Sequence[Source], only: str | None = None
) -> Iterator[Table]:
    table = analysis.tables["held_out"]
    table = table[table.config_id == only] if only else table
    for split, part in table.groupby("split", sort=False) if len(table) else ():
        title = sentence_case(split_name(split, sources))
        footnote = f"{_about_split(split, sources)} {why_undefined(part)}"
        rows = [
            ([named(analysis, row.config_id), figure(row.images)], row)
            for _, row in part.head(MOST_ROWS).iterrows()
        ]
        yield score_table(analysis, title, title, ["configuration", "images"], rows, footnote)
        first = next((c for c in part.config_id if c == analysis.leader), part.config_id.iloc[0])
        yield from by_class(analysis, first, split, title)


def by_class(analysis: Analysis, name: str, split: str, title: str) -> Iterator[Table]:
    table, noun = analysis.tables["classes"], analysis.source.task.noun
    if name in set(table.config_id):
        own = table[(table.split == split) & (table.config_id == name)]
        keys = ["recall", "precision", "specificity", "auc"]
        rows = [
            [words(row.label), figure(row.support), *(score(row, key) for key in keys)]
            for _, row in own.iterrows()
        ]
        caption, header = (
            f"{title}, by {noun}, for {analysis.name(name)}",
            [noun, "images", *keys[:-1], "AUC"],
        )
        yield Table(f"{title} by {noun}", caption, header, rows, why_undefined(own))


def times(analysis: Analysis) -> Iterator[Table]:
    formats = {
        "train_seconds": ("training, s", ",.2f"),
        "feature_seconds": ("shared features, s", ",.1f"),
        "test_ms_per_image": ("test, ms an image", ",.1f"),
        "parameters": ("parameters", ",.0f"),
        "trainable_parameters": ("trainable", ",.0f"),
    }
    if rows := [
        [
            named(analysis, row.config_id),
            *(figure(row[key], form) for key, (_, form) in formats.items()),
        ]
        for _, row in analysis.backbone_best.iterrows()
    ]:
        yield Table(
            "times",
            "One fit of each backbone's best",
            ["configuration", *(title for title, _ in formats.values())],
            rows,
            "Heads that trained as one stack divide its time. Shared features were computed "
            "once for all fits.",
        )


def rungs(analysis: Analysis) -> Iterator[Table]:
    if rows := [
        [
            words(row.trained + (f", in {row.source}" if hasattr(row, "source") else "")),
            figure(row.configurations),
            figure(row.went_on),
        ]
        for row in analysis.tables["rungs"].itertuples()
    ]:
        yield Table("halving", "Halving", ["after", "configurations", "went on"], rows)


def problems(analysis: Analysis) -> Iterator[Table]:
    table = analysis.tables["problems"]
    if len(table):
        table = table.drop_duplicates(["config_id", "reason"])
        table = table.sort_values("status", ascending=False, kind="stable")
        rows = [
            [named(analysis, row.config_id), words(row.status), words(row.reason)]
            for row in table.head(MOST_ROWS).itertuples()
        ]
        more = f"The first {MOST_ROWS} of {len(table):,}. " * (len(table) > MOST_ROWS)
        yield Table(
            "problems",
            "Why each stopped",
            ["configuration", "status", "why"],
            rows,
            f"{more}All are in problems.parquet.",
        )
