"""The page's tables for several findings an image, and for folds that are sites."""

from collections.abc import Iterator

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import (
    FEWEST_PATIENTS_SHOWN,
    Cell,
    Table,
    figure,
    named,
    score,
    score_table,
    why_undefined,
    words,
)
from orchestrator.stats.names import METRICS
from orchestrator.text import count

MOST_FINALISTS = 6


def findings(analysis: Analysis) -> Iterator[Table]:
    if analysis.leader is None or analysis.tables["thresholds"].empty:
        return
    classes, confusion = (
        table[table.split == "validation"]
        for table in (analysis.tables["classes"], analysis.tables["confusion"])
    )
    ranked = analysis.ranked.config_id
    wanted = [*ranked[:1], *analysis.backbone_best.config_id, *ranked[:MOST_FINALISTS]]
    finalists = ranked[ranked.isin(list(dict.fromkeys(wanted))[:MOST_FINALISTS])].tolist()
    by_finding = classes[classes.config_id.isin(finalists)].set_index(["label", "config_id"])
    leader = classes[classes.config_id == analysis.leader].sort_values("auc", ascending=False)

    def shaded(label: str, name: str) -> Cell:
        row = by_finding.loc[label, name]
        return score(row, "auc")._replace(shade=2 * row.auc - 1 if row.auc > 0.5 else None)

    rows = [
        [words(row.label), figure(row.support), *(shaded(row.label, n) for n in finalists)]
        for row in leader.itertuples()
    ]
    header = ["finding", "images", *(named(analysis, name).text for name in finalists)]
    yield Table(
        "findings",
        "AUC of each finalist, best first",
        header,
        rows,
        why_undefined(leader[leader.auc.isna()]),
    )

    own = confusion[confusion.config_id == analysis.leader]
    cells = own.groupby(["label", "present", "predicted"])["count"].mean().round().astype(int)
    counts = {"found": (True, True), "missed": (True, False)}
    counts |= {"false alarms": (False, True), "rightly cleared": (False, False)}
    keys = {"recall": "sensitivity", "specificity": "specificity", "kappa": "kappa"}
    keys["average_precision"] = METRICS["average_precision"].title
    rows = [
        [words(row.label)]
        + [figure(cells[row.label, *cell]) for cell in counts.values()]
        + [score(row, key) for key in keys]
        for _, row in leader.iterrows()
    ]
    yield Table(
        "two-by-two",
        f"Two-by-two tables for {analysis.name(analysis.leader)}",
        ["finding", *counts, *keys.values()],
        rows,
        "Each image is judged at the threshold that gave the highest sum of sensitivity and "
        "specificity on the other folds, or in a single split on the other half of the patients."
        + " Counts are means over the repeats."
        * analysis.source.has_repeats,
    )


def sites(analysis: Analysis) -> Iterator[Table]:
    table = analysis.tables["sites"]
    if len(table := table[table.config_id == analysis.leader]):
        shown = table[table.patients >= FEWEST_PATIENTS_SHOWN]
        rows = [
            ([words(row.site), figure(row.images), figure(row.patients)], row)
            for _, row in shown.iterrows()
        ]
        hidden = len(table) - len(shown)
        note = f"Not shown, with under {FEWEST_PATIENTS_SHOWN} patients: {count(hidden, 'site')}. "
        caption = "The leader at each site, which its model never trained on"
        first = ["site", "images", "patients"]
        yield score_table(
            analysis, "sites", caption, first, rows, note * bool(hidden) + why_undefined(shown)
        )


def repeats(analysis: Analysis) -> Iterator[Table]:
    table = analysis.tables["repeats"]
    if len(table := table[table.config_id == analysis.leader]):
        rows = [([words(row["repeat"])], row) for _, row in table.iterrows()]
        yield score_table(analysis, "repeats", "The leader in each repeat", ["repeat"], rows)
