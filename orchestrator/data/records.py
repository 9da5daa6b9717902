"""What is known of an image before it is decoded."""

from dataclasses import dataclass, field

from orchestrator.storage import Entry

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(slots=True)
class Record:
    image: str  # relative to the data
    file: str = ""
    entry: Entry | None = None
    labels: set[str] = field(default_factory=set)
    uncertain: set[str] = field(default_factory=set)
    patient: str | None = None
    patient_guessed: bool = False  # from the look of its name
    split: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    excluded: str | None = None
