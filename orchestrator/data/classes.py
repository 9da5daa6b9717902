"""Turns the labels that were found into the classes that are wanted."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from orchestrator.data.records import Record
from orchestrator.errors import InputError, bullets, suggest

MAX_CLASSES = 50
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


def assign_classes(records: Sequence[Record], selection: Selection, ambiguous: str) -> None:
    """Leaves each record with one class as its label, or with a reason for its exclusion."""
    found = Counter(label for record in records for label in record.labels | record.uncertain)
    if not selection and found.keys() == {"1", "0", "-1"}:
        raise InputError(
            "The labels are 1, 0 and -1, and -1 often means uncertain. Set data.classes to [0, 1] "
            "to leave those images out, or to [-1, 0, 1] to keep them as a class."
        )
    if not selection:
        # 'NORMAL' and 'Normal' are one class, under its commonest spelling.
        spelling = {n.casefold(): n for n in sorted(found, key=lambda n: (found[n], n))}
        classes = {label: {spelling[label.casefold()]} for label in found}
    else:
        classes = {label: _classes_of(label, selection) for label in found}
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
        record.labels = chosen
    if several and ambiguous == "stop":
        raise InputError(
            "These images belong to more than one class. Mend their labels, choose fewer in "
            f"data.classes, or leave them out with data.ambiguous: skip.{bullets(several)}"
        )


def label_codes(labels: pd.Series, classes: Sequence[str]) -> np.ndarray:
    return pd.Categorical(labels, classes).codes.astype(np.int64)


def check_classes(counts: Mapping[str, int]) -> None:
    if len(counts) < 2:
        raise InputError(
            f"The data has one class, '{next(iter(counts))}', and a classifier needs two or more. "
            "Point data.path at the folder that holds one folder for each class."
        )
    if len(counts) > MAX_CLASSES:
        raise InputError(
            f"The data has {len(counts):,} classes, and the limit is {MAX_CLASSES}. "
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
    return min(rarest_first, key=lambda name: is_healthy(name, counts))
