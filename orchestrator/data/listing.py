"""Lists the images that a sweep's `data` section names, without decoding any."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from orchestrator.data.classes import ASSIGNERS, check_selection, vocabulary
from orchestrator.data.dtypes import TEXT
from orchestrator.data.folders import read_folders
from orchestrator.data.labels import (
    merged_spellings,
    note_vocabularies,
    settle_uncertain,
    split_cells,
)
from orchestrator.data.locator import Locator
from orchestrator.data.manifest import is_pattern, read_manifest, read_rows
from orchestrator.data.masks import beside_images
from orchestrator.data.patients import PLACEHOLDER, extract, extract_all, known_patient
from orchestrator.data.public_sets import joined_tables
from orchestrator.data.records import Record
from orchestrator.data.sidecars import apply_tables, manifest_in
from orchestrator.data.tables import TABLE_EXTENSIONS, plain
from orchestrator.errors import InputError
from orchestrator.stats.tasks import DIVIDER, DOUBT, TASKS, Task
from orchestrator.storage import Location
from orchestrator.sweep.schema import Data, Source
from orchestrator.text import short_hash

COLUMN = "column."  # marks a manifest's own columns among ours
READER = 2  # raised when the same files would be listed or decoded differently
SYNTHETIC_MARK = "SYNTHETIC.txt"


@dataclass
class Listing:
    images: pd.DataFrame  # sorted by name, so that the order of a manifest's rows does not count
    exclusions: pd.DataFrame
    synthetic: bool
    notes: tuple[str, ...] = ()  # how it was read, where that may surprise
    merged: tuple[str, ...] = ()  # a sentence for each label with several spellings
    kind: type[Task] = Task
    findings: Sequence[str] = ()  # which its labels would not show if no image has one

    @property
    def task(self) -> Task:
        return self.kind(tuple(self.findings or sorted(set(self.images.label) - {""})))

    @property
    def counts(self) -> dict[str, int]:
        task = self.task
        positives = task.sides(task.encode(self.images.label))[0].sum(0)
        return dict(zip(task.classes, positives.tolist(), strict=True))

    @property
    def masks(self) -> list[str | None]:
        """One for each image, unless no image has any."""
        return self.images.mask_file.tolist() if self.images.mask_file.notna().any() else []

    @cached_property
    def witness(self) -> str | None:
        """One file that exists, by which to tell whether another machine sees the data."""
        return next(iter(self.images.file[self.images.bytes > 0]), None)

    @cached_property
    def key(self) -> str:
        columns = (self.images[name].tolist() for name in ("image", "bytes", "modified"))
        masks = [[mask, Location(mask).entry()] for mask in self.images.mask_file.dropna()]
        return short_hash([READER, *columns, *masks])


def causes(exclusions: pd.DataFrame) -> pd.Series:
    """Each reason without its particulars."""
    return exclusions.reason.str.split(":").str[0]


def find_column(images: pd.DataFrame, name: str) -> str | None:
    return next((column for column in images if plain(column) == plain(COLUMN + name)), None)


def _read_folder(folder: Location, source: Source, base: str, wide: bool) -> list[Record]:
    records, labelled = read_folders(folder), source.label or source.label_pattern
    describes_table = source.where or source.masks or source.columns.model_fields_set
    if (describes_table or not labelled) and (manifest := manifest_in(folder, records, source)):
        listed = _read_table(folder / manifest, source, base, wide)
        named = {Path(record.image).stem for record in listed if record.excluded}
        files = {record.file: record for record in listed}
        for record in records:
            if row := files.get(record.file):
                row.split = row.split or record.split
            if not (record.excluded or record.file in files or Path(record.image).stem in named):
                listed.append(Record(record.image, excluded="not in the manifest"))
        return listed
    if describes_table:
        raise InputError("data.where, data.masks and data.columns need a manifest as data.path.")
    apply_tables(folder, records, source)
    return records


def _read_table(file: Location, source: Source, base: str, wide: bool) -> list[Record]:
    if not file.name.casefold().endswith(TABLE_EXTENSIONS):
        raise InputError(
            f"{file} is neither a folder nor a manifest ({', '.join(TABLE_EXTENSIONS)}). "
            "Unpack it, or save it in one of those formats."
        )
    root = Location.of(source.root, base) if source.root else file.parent
    return read_manifest(file, root, source, wide=wide)


def _read(source: Source, base: str, wide: bool) -> list[Record]:
    """With `wide`, a table's columns of 1 and 0 are its labels unless it names others."""
    path = Location.of(source.path or "", base)
    if not path.exists():
        raise InputError(f"The data, {path}, does not exist. Mend data.path, or pass --data PATH.")
    if public := joined_tables(path):
        locator = Locator(Location.of(source.root, base) if source.root else public.root)
        return read_rows(path, public.table, locator, source, wide=wide) + public.unlabelled
    return (_read_folder if path.is_folder() else _read_table)(path, source, base, wide)


def _name_patients(records: list[Record], patient: str) -> None:
    if patient != "auto" and not any(record.patient for record in records):
        try:
            for record in records:
                record.patient = extract(patient, record.image) if is_pattern(patient) else None
        except re.error as error:
            raise InputError(f"data.patient: not a regular expression: {error}.") from None
        if records and not any(record.patient for record in records):
            raise InputError(
                f"data.patient: '{patient}' finds no patient, as in {records[0].image}. "
                "Give a manifest's column, or a regular expression such as '(\\d+)_'."
            )
    for record in records:
        if record.patient and PLACEHOLDER.fullmatch(record.patient):
            record.patient = None
        record.patient_guessed = not record.patient
        record.patient = record.patient or known_patient(record)


def _source_records(source: Source, base: str, name: str | None, wide: bool) -> list[Record]:
    records = _read(source, base, wide)
    images = [record for record in records if not record.excluded]
    for record in images:
        record.split = source.split or record.split
        if source.label_pattern:
            record.labels = set(extract_all(source.label_pattern, record.image))
        elif source.label:
            record.labels = {source.label}
    _name_patients(images, source.patient)
    if name:
        for record in records:
            record.image = f"{name}/{record.image}"
            own = record.columns.get("source")
            record.columns["source"] = f"{name}/{own}" if own else name
    return records


def _records(data: Data, base: str) -> list[Record]:
    wide = TASKS[data.task].reads_columns
    if not data.sources:
        return _source_records(data, base, None, wide)
    names = [source.name or Location.of(source.path or "", base).name for source in data.sources]
    if len(set(names)) < len(names):
        raise InputError("data.sources: two sources have one name. Give each its own `name`.")
    pairs = zip(data.sources, names, strict=True)
    return [
        record for source, name in pairs for record in _source_records(source, base, name, wide)
    ]


def _label(record: Record) -> str:
    return DIVIDER.join(sorted([*record.labels, *(name + DOUBT for name in record.uncertain)]))


def list_images(data: Data, base: str, *, every_class: bool = True) -> Listing:
    """An external set, for which `every_class` is false, may lack some of the classes."""
    records = sorted(_records(data, base), key=lambda record: record.image)
    candidates = [record for record in records if not record.excluded]
    split_cells(candidates, data.classes)
    merged = merged_spellings(candidates)
    if every_class and candidates:
        check_selection(data.classes, vocabulary(candidates))
    settle_uncertain(candidates, data.uncertain)
    if data.sources:
        note_vocabularies(candidates)
    findings = ASSIGNERS[data.task](candidates, data.classes, data.ambiguous)
    kept = [record for record in records if not record.excluded]
    exclusions = pd.DataFrame(
        [(r.image, r.excluded) for r in records if r.excluded],
        columns=["image", "reason"],
        dtype=TEXT,
    )
    if not kept:
        reasons = ", ".join(f"{r}: {n}" for r, n in causes(exclusions).value_counts().items())
        raise InputError(
            f"No labelled image was found in {data.path or 'data.sources'} ({reasons or 'empty'}). "
            "Put the images in one folder for each class, or list them in a manifest."
        )
    images = pd.DataFrame(
        {
            "image": [record.image for record in kept],
            "file": [record.file for record in kept],
            "mask_file": [
                r.mask or near
                for r, near in zip(kept, beside_images(r.file for r in kept), strict=True)
            ],
            "label": list(map(_label, kept)),
            "named_patient": pd.array([record.patient for record in kept], dtype=TEXT),
            "patient_guessed": [record.patient_guessed for record in kept],
            "given_split": pd.array([record.split for record in kept], dtype=TEXT),
            "bytes": [record.entry.size if record.entry else 0 for record in kept],
            "modified": [record.entry.modified if record.entry else 0 for record in kept],
        }
    )
    others = pd.DataFrame([record.columns for record in kept], dtype=TEXT).add_prefix(COLUMN)
    synthetic = any(record.image.endswith(SYNTHETIC_MARK) for record in records)
    notes = dict.fromkeys(note for record in records for note in record.notes)
    read = synthetic, tuple(notes), merged, TASKS[data.task], findings
    return Listing(images.join(others), exclusions, *read)
