"""The tables on whether one configuration can be relied on, for the page and for the model card."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.reporting import sections, wording
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import Cell, Table, named, score, words
from orchestrator.reporting.decisions import LOSSES
from orchestrator.reporting.model import Source
from orchestrator.reporting.occlusion import SHOWN
from orchestrator.reporting.wording import name_of, number, span
from orchestrator.stats.names import METRICS

CROSS_FITTED = "held out, cross-fitted"


def occlusion(analysis: Analysis, only: str | None = None) -> Iterator[Table]:
    table = analysis.tables["occlusion"]
    for name, part in table.groupby("config_id", sort=False) if len(table) else ():
        if only in (None, name):
            rows = [
                [words(label), *(score(row, "auc") for _, row in own.iterrows())]
                for label, own in part.groupby("label", sort=False)
            ]
            first = part.iloc[0]
            note = f"On {first.images:,} held-out images. The chest is found by {first.chest}."
            caption = f"AUC of {named(analysis, name).text}, when it is shown"
            yield Table(caption, [analysis.source.task.noun, *SHOWN], rows, note)


def decisions(analysis: Analysis, name: str) -> Iterator[Table]:
    calibrated, points = (
        table[table.config_id == name]
        for table in (analysis.tables["calibrated"], analysis.tables["operating_points"])
    )
    if calibrated.empty:
        return

    def images(split: str) -> Cell:
        return words(CROSS_FITTED if split == "validation" else split)

    keys = [
        (key, when)
        for key in LOSSES
        for when in ("before", "after")
        if f"{key}_{when}" in calibrated
    ]
    temperature = calibrated.temperature.iloc[0]
    yield Table(
        f"Calibration of {name_of(analysis, name)}, with a temperature of {temperature:.2f}",
        ["images", *(f"{METRICS[key].title} {when}" for key, when in keys)],
        [
            [images(row.split), *(Cell(number(row[f"{k}_{w}"])) for k, w in keys)]
            for _, row in calibrated.iterrows()
        ],
        "Each fold gets the temperature of the other folds. A test or external set gets that of "
        "all held-out predictions, on the mean of the fold models, as an export does.",
    )
    rows = [
        [
            words(row.label),
            words(f"{row.wanted:g}"),
            images(row.split),
            score(row, "sensitivity"),
            score(row, "specificity"),
        ]
        for _, row in points.sort_values("label", kind="stable").iterrows()
    ]
    header = [
        analysis.source.task.noun,
        "sensitivity wanted",
        "images",
        "sensitivity",
        "specificity",
    ]
    if rows:
        yield Table("Thresholds", header, rows, "Each is set in the same way as the temperature.")


class Evidence(NamedTuple):
    """What only the whole report knows of one configuration."""

    corrected: str
    cautions: list[str]
    held_out: list[Table]
    occlusion: list[Table]
    decisions: list[Table]


def evidence(analysis: Analysis, source: Source, name: str) -> Evidence:
    assert source.study
    summary, title = analysis.summary, METRICS[analysis.metric].title
    corrected = f"Its {title} rests on too few patients to be corrected for selection."
    if summary["corrected"] is not None:
        how = "Partly corrected" if wording.is_adaptive([source]) else "Corrected"
        whose = f"the {title} of the study's leader, {analysis.leader},"
        corrected = (
            f"{how} for being the best of {len(analysis.ranked):,}, "
            f"{f'its {title}' if name == analysis.leader else whose} is "
            f"{number(summary['corrected'])} ({span(summary, 'corrected')})."
        )
    return Evidence(
        corrected,
        [*wording.without_the_chest(analysis, name), *wording.external_cautions(source.study)],
        list(sections.held_out(analysis, [source], name)),
        list(occlusion(analysis, name)),
        list(decisions(analysis, name)),
    )
