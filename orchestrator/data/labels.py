"""What shows only across all of a set's labels: several in one cell, and one in two spellings."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.data.classes import is_finding
from orchestrator.data.records import Record
from orchestrator.text import listed

DIVIDER = re.compile(r"\s*[,;](?![^()]*\))\s*")  # outside parentheses


def split_cells(records: Sequence[Record], selection: Mapping[str, Sequence[str]]) -> None:
    """'Edema, Mass' is two labels beside 'Edema'. Elsewhere a comma is part of a name."""
    chosen = {label.casefold() for labels in selection.values() for label in labels}
    found = {label for record in records if record.cell for label in record.labels}
    parts = {
        label: set(filter(None, DIVIDER.split(label)))
        for label in sorted(found)
        if DIVIDER.search(label) and label.casefold() not in chosen
    }
    alone = chosen | {label.casefold() for label in found}
    lists = (label for label in parts if alone & set(map(str.casefold, parts[label])))
    if example := next(lists, None):
        note = (
            f"Cells such as '{example}' are read as several labels. To keep one whole, name it "
            "in data.classes."
        )
        for record in records:
            if record.cell and not record.labels.isdisjoint(parts):
                record.labels = {p for label in record.labels for p in parts.get(label, [label])}
                record.notes += (note,)


def merged_spellings(records: Sequence[Record]) -> tuple[str, ...]:
    spellings = defaultdict(list)
    for label in sorted({label for record in records for label in record.labels}):
        spellings[label.casefold()].append(f"'{label}'")
    return tuple(
        f"{listed(names)} differ only in case, and count as one label."
        for names in spellings.values()
        if names[1:]
    )


def settle_uncertain(records: Sequence[Record], uncertain: str) -> None:
    for record in records if uncertain != "ignore" else ():
        record.labels |= record.uncertain if uncertain == "positive" else set()
        record.uncertain = set()
        if record.cell and record.labels == {"-1"}:
            record.labels = {"1" if uncertain == "positive" else "0"}


def note_vocabularies(records: Sequence[Record]) -> None:
    """A source that lists its findings says nothing of those that only other sources use."""
    by_source = defaultdict(list)
    for record in (record for record in records if record.cell):
        by_source[record.image.partition("/")[0]].append(record)
    for some in by_source.values():
        used = tuple(filter(is_finding, sorted({label for one in some for label in one.labels})))
        for record in some:
            record.asked = used
