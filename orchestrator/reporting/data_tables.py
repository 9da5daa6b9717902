"""What the data is: its way from found to analysed, its splits, and its shortcuts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import Table, decimal, figure, words
from orchestrator.reporting.model import Source
from orchestrator.reporting.phrases import patients, sentence_case, split_name
from orchestrator.reporting.splits import TRAINING_ONLY, USED
from orchestrator.stats.names import METRICS
from orchestrator.text import count

Box = list[str]  # a heading, and the lines under it


@dataclass(frozen=True)
class Flow:
    name: str
    title: str
    found: Box
    left_out: Box
    analysed: Box
    parts: Sequence[Box] = ()


def totals(source: Source) -> pd.DataFrame:
    """Each split's images and patients, by its name."""
    table = source.tables["splits"]
    return table[table.label.isna()].set_index("split")


def _title(split: str, source: Source) -> str:
    return split if split in (USED, TRAINING_ONLY) else split_name(split, [source])


def _box(heading: str, counts: pd.Series) -> Box:
    known = [count(counts.patients, "patient")] * bool(counts.patients)
    unknown = f"{count(counts.without_patient, 'image')} without a patient id"
    return [
        heading,
        count(counts.images, "image"),
        *known,
        *[unknown] * bool(counts.without_patient),
    ]


def _flow(name: str, title: str, counts: pd.Series, listed: int, reasons: dict[str, int]) -> Flow:
    lost, each = sum(reasons.values()), [f"{why}: {files:,}" for why, files in reasons.items()]
    found = ["Found", count(counts.images + lost, "file")]
    # A file that is left out need not name its patient.
    found += ["at least " * bool(lost) + count(listed, "patient")] * bool(listed)
    left_out = [f"Left out: {count(lost, 'file')}", *each]
    return Flow(name, f"{title}, from found to analysed", found, left_out, _box("Analysed", counts))


def flows(sources: Sequence[Source]) -> Iterator[Flow]:
    for source in sources:
        if study := source.study:
            counts, of = totals(source), f" of {source.name}" * (len(sources) > 1)
            own = [split for split in counts.index if split not in (USED, *study["external"])]
            parts = [_box(sentence_case(_title(split, source)), counts.loc[split]) for split in own]
            whole = counts.loc[USED], study["listed_patients"], study["audit"]["exclusions"]
            yield replace(_flow(f"flow{of}", f"The images and patients{of}", *whole), parts=parts)
            for split, facts in study["external"].items():
                title, row = f"The external set {split}{of}", counts.loc[split]
                yield _flow(f"flow {split}{of}", title, row, row.patients, facts["exclusions"])


def _by_split(source: Source, of: str) -> Table:
    counts, table = totals(source), source.tables["splits"]
    splits = [
        split
        for split in counts.index
        if split != USED or {"test", TRAINING_ONLY} & {*counts.index}
    ]
    keys, unknown = ["images", "patients"], (table.patients == 0) & (table.images > 0)
    table = table.assign(patients=table.patients.astype("Int64").mask(unknown))
    columns = [table[key][table.split == split].tolist() for split in splits for key in keys]
    rows = [
        [words(label), *map(figure, numbers)]
        for label, *numbers in zip([*source.classes, "all images"], *columns, strict=True)
    ]
    header = [source.task.noun, *(f"{_title(s, source)}: {key}" for s in splits for key in keys)]
    notes = [f"Patients are those with an id. One can count under several {source.task.plural}."]
    notes += [
        f"{sentence_case(_title(split, source))}: {patients(row.patients, row.without_patient)}."
        for split, row in counts.loc[splits].iterrows()
        if row.without_patient
    ]
    notes += _audited(source.study["audit"]) if source.study else ()
    caption = f"The data{of}, by {source.task.noun} and split"
    return Table(f"data{of}", caption, header, rows, " ".join(notes))


def _audited(found: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Pictures that occur more than once: {found['exact_copies']} exactly, "
        f"{found['near_copies']} resized or edited."
    )
    if ignored := sum(entry.get("ignored", 0) for entry in found["classes"]):
        yield f"Ignored as uncertain or not given: {count(ignored, 'label')}."


def _shortcuts(analysis: Analysis, source: Source, found: dict[str, Any], of: str) -> Table:
    two = source.task.metrics.headline[1::-1]
    seen = {s["sees"]: [*(s[key] for key in two), *s["class_auc"]] for s in found["shortcuts"]}
    if own := [name for name in analysis.ranked.config_id if name in source.settings][:1]:
        best = analysis.ranked.set_index("config_id").loc[own[0]]
        classes = analysis.tables["classes"]
        by_class = classes[(classes.config_id == own[0]) & (classes.split == "validation")].auc
        seen = {"the whole image (the leader)": [*best[list(two)], *by_class]} | seen
    titles = [*(METRICS[key].title for key in two), *(f"AUC, {name}" for name in source.classes)]
    rows = [
        [words(title), *map(decimal, values)]
        for title, *values in zip(titles, *seen.values(), strict=True)
    ]
    caption = f"Shortcut baselines on the same folds{of}"
    return Table(f"shortcuts{of}", caption, ["the model sees", *seen], rows)


def tables(analysis: Analysis, sources: Sequence[Source]) -> Iterator[Table]:
    for source in sources:
        of = f" of {source.name}" * (len(sources) > 1)
        yield _by_split(source, of)
        if source.study:
            yield _shortcuts(analysis, source, source.study["audit"], of)


def suspects(analysis: Analysis) -> str:
    if (table := analysis.tables["suspects"]).empty:
        return ""
    return (
        f"The best configurations confidently dispute the labels of {count(len(table), 'image')}, "
        "which suspects.parquet lists. Have them read again. Removal would flatter the scores."
    )
