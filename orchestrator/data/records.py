"""What is known of an image before it is decoded."""

import re
from dataclasses import dataclass, field
from functools import cache

from orchestrator.storage import Entry

SPLITS = {
    "train": "train(ing)?",
    "validation": "val(id|idation|idate)?|dev|eval(uation)?",
    "test": "test(ing)?",
}


@cache
def split_named(name: str) -> str | None:
    """'val', 'Training Data' and 'test_set' each name one."""
    forms = {split: f"({words})[ _-]?((data)?(set)?|images)" for split, words in SPLITS.items()}
    return next((split for split, form in forms.items() if re.fullmatch(form, name, re.I)), None)


@dataclass(slots=True)
class Record:
    image: str  # relative to the data
    file: str = ""
    entry: Entry | None = None
    labels: set[str] = field(default_factory=set)
    uncertain: set[str] = field(default_factory=set)
    asked: tuple[str, ...] = ()  # the labels that its table has a column for
    mask: str | None = None  # the file of its lung mask
    patient: str | None = None
    patient_guessed: bool = False  # from the look of its name
    split: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    excluded: str | None = None
    cell: bool = False  # whether its labels come from a table
    notes: tuple[str, ...] = ()  # sentences on how it was read, where that may surprise
