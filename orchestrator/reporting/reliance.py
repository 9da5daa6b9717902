"""The tables on whether one configuration can be relied on, for the page and for the model card."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.reporting import cautions, sections, wording
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import Cell, Table, decimal, figure, named, score, words
from orchestrator.reporting.decisions import LOSSES
from orchestrator.reporting.model import Source
from orchestrator.reporting.occlusion import SHOWN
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
            yield Table("chest-hidden", caption, [analysis.source.task.noun, *SHOWN], rows, note)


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
        "temperature",
        f"Calibration of {analysis.name(name)}, with a temperature of {temperature:.2f}",
        ["images", *(f"{METRICS[key].title} {when}" for key, when in keys)],
        [
            [images(row.split), *(decimal(row[f"{k}_{w}"]) for k, w in keys)]
            for _, row in calibrated.iterrows()
        ],
        "Each fold gets the temperature of the other folds. A test or external set gets that of "
        "all held-out predictions, on the mean of the fold models, as an export does.",
    )
    rows = [
        [
            words(row.label),
            figure(row.wanted, "g"),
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
        yield Table(
            "thresholds",
            f"Thresholds of {analysis.name(name)}",
            header,
            rows,
            "Each is set in the same way as the temperature.",
        )


class Evidence(NamedTuple):
    """What only the whole report knows of one configuration."""

    name: str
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
        whose = f"the {title} of the study's leader ({analysis.name(analysis.leader or name)})"
        subject = f"its {title}" if name == analysis.leader else whose
        corrected = wording.correction(analysis, [source], subject)
    return Evidence(
        analysis.name(name),
        corrected,
        [*cautions.without_the_chest(analysis, name), *cautions.external_cautions(source.study)],
        list(sections.held_out(analysis, [source], name)),
        list(occlusion(analysis, name)),
        list(decisions(analysis, name)),
    )
