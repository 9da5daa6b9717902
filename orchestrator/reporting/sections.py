"""The page's fixed tables, as text. Nothing here may name a patient, an image or a path."""

from collections.abc import Iterator, Sequence

import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import (
    Cell,
    Table,
    named,
    score,
    score_table,
    why_undefined,
    words,
)
from orchestrator.reporting.effects import levels
from orchestrator.reporting.model import Source
from orchestrator.reporting.wording import name_of, number
from orchestrator.stats.names import METRICS
from orchestrator.text import count

MOST_ROWS = 200
# A smaller subgroup's name could identify someone.
FEWEST_PATIENTS_SHOWN = 5


def ensembles(analysis: Analysis) -> Iterator[Table]:
    table, board = analysis.tables["ensembles"], analysis.board.set_index("config_id")
    for name, part in table.groupby("config_id"):
        folds = part.groupby("member").fold.agg(lambda some: ", ".join(map(str, sorted({*some}))))
        rows = [
            ([named(analysis, member), words(folds[member])], board.loc[member])
            for member in board.index[board.index.isin(folds.index)]
        ]
        whole = [named(analysis, name), words("all")], board.loc[name]
        yield score_table(analysis, "", ["member", "in folds"], [whole, *rows])


def backbones(analysis: Analysis) -> Iterator[Table]:
    best = analysis.backbone_best
    if len(best):
        rows = [([named(analysis, row.config_id)], row) for _, row in best.iterrows()]
        yield score_table(analysis, "The best of each backbone", ["configuration"], rows)
    board, best = analysis.singles, best[best.index.isin(analysis.singles.index)]
    for axis in ("optimizer", "batch_size"):
        if axis in analysis.axes and len(best):
            merits = analysis.sign * board[analysis.metric]
            grid = (
                merits.groupby([board.backbone, levels(board[axis])], observed=True).max().unstack()
            )
            grid, low, high = grid.loc[best.backbone], grid.min().min(), grid.max().max()
            body = [
                [
                    words(name),
                    *(
                        Cell("–")
                        if pd.isna(v)
                        else Cell(number(analysis.sign * v), shade=(v - low) / (high - low or 1))
                        for v in row
                    ),
                ]
                for name, row in grid.iterrows()
            ]
            caption = (
                f"Best {METRICS[analysis.metric].title} by backbone and {axis.replace('_', ' ')}"
            )
            yield Table(caption, ["backbone", *map(str, grid.columns)], body)


def subgroups(analysis: Analysis) -> Iterator[Table]:
    table = analysis.tables["subgroups"]
    table = table[table.config_id == analysis.leader]
    for column, part in table.groupby("column", sort=False) if len(table) else ():
        shown = part[part.patients >= FEWEST_PATIENTS_SHOWN]
        rows = [([words(row.value), Cell(f"{row.images:,}")], row) for _, row in shown.iterrows()]
        hidden = (
            f"Not shown, with under {FEWEST_PATIENTS_SHOWN} patients: "
            f"{count(len(part) - len(shown), 'value')}. "
        )
        footnote = hidden * (len(shown) < len(part)) + why_undefined(shown)
        yield score_table(analysis, f"The leader by {column}", [column, "images"], rows, footnote)


def _about_split(split: str, sources: Sequence[Source]) -> tuple[str, str]:
    """A held-out table's title, and what is known of its images."""
    studies = [source.study for source in sources if source.study]
    ensemble = "Scored by the mean of the fold models, with no part in ranking, racing or search."
    if split == "test" and any(study["test_images"] for study in studies):
        return "Sealed test set", ensemble
    if facts := next((s["external"][split] for s in studies if split in s["external"]), None):
        remarks = {
            "picture_in_study": "Also in the study, which flatters the scores",
            "patient_in_study": "Scored under a patient id that the study also uses",
            "left_out": "Left out, with any that the study has seen",
        }
        said = (
            f"{text}: {count(facts[key], 'file')}." for key, text in remarks.items() if facts[key]
        )
        return f"External set {split}", " ".join([ensemble, *said])
    return f"Split {split}", "As given in the table of predictions. It had no part in this ranking."


def held_out(
    analysis: Analysis, sources: Sequence[Source], only: str | None = None
) -> Iterator[Table]:
    table, classes = analysis.tables["held_out"], analysis.tables["classes"]
    table = table[table.config_id == only] if only else table
    for split, part in table.groupby("split", sort=False) if len(table) else ():
        title, about = _about_split(split, sources)
        footnote = f"{about} {why_undefined(part)}"
        rows = [
            ([named(analysis, row.config_id), Cell(f"{row.images:,}")], row)
            for _, row in part.head(MOST_ROWS).iterrows()
        ]
        yield score_table(analysis, title, ["configuration", "images"], rows, footnote)
        first = next((c for c in part.config_id if c == analysis.leader), part.config_id.iloc[0])
        own = classes[(classes.split == split) & (classes.config_id == first)]
        keys = ["recall", "precision", "specificity", "auc"]
        body = [
            [words(row.label), Cell(f"{row.support:,}"), *(score(row, key) for key in keys)]
            for _, row in own.iterrows()
        ]
        caption = f"{title}, by class, for {name_of(analysis, first)}"
        yield Table(caption, ["class", "images", *keys[:-1], "AUC"], body, why_undefined(own))


def data(analysis: Analysis, sources: Sequence[Source]) -> Iterator[Table]:
    for source in sources:
        if not source.study:
            continue
        found, of = source.study["audit"], f" of {source.name}" * (len(sources) > 1)
        rows = [
            [
                words(e["label"]),
                Cell(f"{e['images']:,}"),
                Cell(f"{e['patients']:,}"),
                Cell(f"{e['without_patient']:.0%}"),
            ]
            for e in found["classes"]
        ]
        notes = [
            f"Pictures that occur more than once: {found['exact_copies']} exactly, "
            f"{found['near_copies']} resized or edited."
        ]
        if ignored := sum(entry.get("ignored", 0) for entry in found["classes"]):
            notes.append(f"Ignored as uncertain or not given: {count(ignored, 'label')}.")
        notes += [
            f"Left out, {reason}: {number:,}." for reason, number in found["exclusions"].items()
        ]
        yield Table(
            f"Classes{of}",
            [source.task.noun, "images", "known patients", "without a patient id"],
            rows,
            " ".join(notes),
        )
        two = source.task.metrics.headline[1::-1]
        seen = {s["sees"]: [*(s[key] for key in two), *s["class_auc"]] for s in found["shortcuts"]}
        if own := [name for name in analysis.ranked.config_id if name in source.settings][:1]:
            best = analysis.ranked.set_index("config_id").loc[own[0]]
            classes = analysis.tables["classes"]
            by_class = classes[(classes.config_id == own[0]) & (classes.split == "validation")].auc
            seen = {"the whole image (the leader)": [*best[list(two)], *by_class]} | seen
        titles = [*(METRICS[key].title for key in two), *(f"AUC, {n}" for n in source.classes)]
        yield Table(
            f"Shortcut baselines on the same folds{of}",
            ["the model sees", *seen],
            [
                [words(title), *(Cell(number(value)) for value in values)]
                for title, *values in zip(titles, *seen.values(), strict=True)
            ],
        )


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
            *(Cell(format(row[key], form)) for key, (_, form) in formats.items()),
        ]
        for _, row in analysis.backbone_best.iterrows()
    ]:
        yield Table(
            "One fit of each backbone's best",
            ["configuration", *(title for title, _ in formats.values())],
            rows,
            "Heads that trained as one stack divide its time. Shared features were computed "
            "once for all fits.",
        )


def rungs(analysis: Analysis) -> Iterator[Table]:
    if rows := [
        [
            words(row.trained, getattr(row, "source", "")),
            Cell(f"{row.configurations:,}"),
            Cell(f"{row.went_on:,}"),
        ]
        for row in analysis.tables["rungs"].itertuples()
    ]:
        yield Table("Halving", ["after", "configurations", "went on"], rows)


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
            "", ["configuration", "status", "why"], rows, f"{more}All are in problems.parquet."
        )
