"""Turns the labels that were found into the classes that are wanted."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache

from orchestrator.data.records import Record
from orchestrator.errors import InputError, bullets, suggest
from orchestrator.stats.tasks import DIVIDER, DOUBT, Multilabel, Task
from orchestrator.text import count

OFFER = (
    "If an image can have several findings, set data.task: multilabel (for `init`, --task). With "
    "data.classes: [NAME] as well, that is one finding against the rest."
)
NO_FINDING = re.compile(r"no[ _-]?findings?|normal|healthy|none|negative", re.I)
UNWANTED = "label not in data.classes"
# Matched against a name's words, in lower case.
HEALTHY = re.compile(
    r"^(no|non|not|without)\b(?! (normal|healthy))|^(no|non)(covid|finding|pneumonia|tb)"
    r"|(?<!not )(?<!non )(?<!ab )(?<!gram )\b(normals?|healthy|controls?|neg|negatives?)\b"
    r"|^(false|none|absent|clear|unremarkable)$"
)

Selection = Mapping[str, Sequence[str]]


def _fits(label: str, pattern: str) -> bool:
    label, pattern = label.casefold(), pattern.casefold()
    return label == pattern or ("*" in pattern and fnmatchcase(label, pattern))


def _classes_of(label: str, selection: Selection) -> set[str]:
    """A label's own name counts before a wildcard that also covers it."""
    exact = {c for c, names in selection.items() if label.casefold() in map(str.casefold, names)}
    return exact or {c for c, names in selection.items() if any(_fits(label, n) for n in names)}


def check_selection(selection: Selection, found: Collection[str]) -> None:
    for name, patterns in selection.items():
        for pattern in patterns:
            if not any(_fits(label, pattern) for label in found):
                raise InputError(
                    f"data.classes.{name}: no image is labelled '{pattern}'. "
                    f"{suggest(pattern, sorted(found))}"
                )


def vocabulary(records: Sequence[Record]) -> Counter[str]:
    """How often each label occurs. One that has a column of its own may never do so."""
    found = Counter(label for record in records for label in record.labels | record.uncertain)
    found.update({label: 0 for columns in {r.asked for r in records} for label in columns})
    return found


def _classes_by_label(found: Counter[str], selection: Selection) -> dict[str, set[str]]:
    if selection:
        return {label: _classes_of(label, selection) for label in found}
    # 'NORMAL' and 'Normal' are one class, under its commonest spelling.
    spelling = {n.casefold(): n for n in sorted(found, key=lambda n: (found[n], n))}
    return {label: {spelling[label.casefold()]} for label in found}


def assign_classes(records: Sequence[Record], selection: Selection, ambiguous: str) -> list[str]:
    """Leaves each record with one class as its label, or with a reason for its exclusion."""
    found = vocabulary(records)
    if not selection and found.keys() == {"1", "0", "-1"}:
        raise InputError(
            "The labels are 1, 0 and -1, and -1 often means uncertain. Set data.classes to [0, 1] "
            "to leave those images out, or to [-1, 0, 1] to keep them as a class."
        )
    classes = _classes_by_label(found, selection)
    several = []
    for record in records:
        chosen = set().union(*(classes[label] for label in record.labels))
        doubted = set().union(*(classes[label] for label in record.uncertain)) - chosen
        if len(chosen) > 1:
            several.append(f"{record.image}: {', '.join(sorted(chosen))}")
            record.excluded = "belongs to more than one class"
        elif doubted:
            record.excluded = "a chosen label is marked uncertain"
        elif not chosen:
            unwanted = ", ".join(sorted(record.labels))
            record.excluded = f"{UNWANTED}: {unwanted}" if unwanted else "no label"
        record.labels, record.uncertain = chosen, set()
    if several and ambiguous == "stop":
        raise InputError(
            f"{len(several):,} of {count(len(records), 'image')} belong to more than one class. "
            f"{OFFER} Otherwise mend their labels, choose fewer in data.classes, or leave them "
            f"out with data.ambiguous: skip.{bullets(several, 3)}"
        )
    return []  # its classes are the labels that are left


def is_finding(label: str) -> bool:
    return not NO_FINDING.fullmatch(label)


def assign_findings(records: Sequence[Record], selection: Selection, ambiguous: str) -> list[str]:
    """Leaves each record with its findings, and with those that are not known as uncertain."""
    found = vocabulary(records)
    classes = _classes_by_label(found, selection)
    if not selection:
        classes = {label: names if is_finding(label) else set() for label, names in classes.items()}
    findings = set().union(*classes.values())
    if odd := sorted(name for name in findings if DIVIDER in name or name.endswith(DOUBT)):
        raise InputError(
            f"A finding cannot be called '{odd[0]}', with '{DIVIDER}' or a last '{DOUBT}'. "
            "Rename it in data.classes, as in {Mass: 'Mass?'}."
        )

    @cache
    def unasked(columns: tuple[str, ...]) -> set[str]:
        return findings.difference(*(classes[label] for label in columns)) if columns else set()

    # Where a table spells out that a film has no finding, an empty cell says that nobody looked.
    blank_is_normal = all(map(is_finding, found))
    for record in records:
        if not (record.labels or (blank_is_normal if record.cell else record.asked)):
            record.excluded = "no label"
        record.labels = set().union(*(classes[label] for label in record.labels))
        doubted = unasked(record.asked).union(*(classes[label] for label in record.uncertain))
        record.uncertain = doubted - record.labels
    return sorted(findings)


ASSIGNERS = {Task.name: assign_classes, Multilabel.name: assign_findings}


def check_classes(task: Task) -> None:
    if not task.classes:
        raise InputError("The data has no finding. Name the columns in data.columns.label.")
    if len(task.essential) == 1:
        raise InputError(
            f"The data has one class, '{task.classes[0]}', and a classifier needs two or more. "
            "Point data.path at the folder that holds one folder for each class. For one finding "
            "against all other images, set data.task: multilabel."
        )
    if len(task.classes) > task.most_classes:
        raise InputError(
            f"The data has {len(task.classes):,} classes, and the limit is {task.most_classes}. "
            "Point data.path at the class folders, or choose some in data.classes."
        )


def is_healthy(name: str, classes: Collection[str]) -> bool:
    """Whether a class stands for the absence of a finding."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    signs = (name, set(classes)) in (("0", {"0", "1"}), ("-", {"-", "+"}))
    return signs or bool(HEALTHY.search(" ".join(words)))


def choose_focus(counts: Mapping[str, int], wanted: str | None) -> str:
    """The class that c weighs: the one named, else the COVID class, else the rarest finding."""
    rarest_first = sorted(counts, key=lambda name: (counts[name], name))
    if wanted is not None:
        for name in rarest_first:
            if name.casefold() == wanted.casefold():
                return name
        raise InputError(f"data.focus: '{wanted}' is not a class. {suggest(wanted, counts)}")
    for name in rarest_first:
        before, covid, after = name.casefold().partition("covid")
        if covid and not before.startswith("no") and "neg" not in after:
            return name
    return min(rarest_first, key=lambda name: (not counts[name], is_healthy(name, counts)))
