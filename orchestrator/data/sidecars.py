"""Tables among a data set's folders. One that names the images is used, or stops the run."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from orchestrator.data.locator import Locator, stem_of
from orchestrator.data.manifest import NO_LABELS, find_table, read_rows, usual_roles
from orchestrator.data.records import Record, split_named
from orchestrator.data.tables import Table, plain, read_sheet
from orchestrator.errors import InputError, bullets
from orchestrator.storage import Location
from orchestrator.sweep.schema import Columns, Source

TABLE = re.compile(r"[^.~].*\.(csv|tsv|xlsx|parquet|csv\.gz)|(train|val|test).*\.txt", re.I)
RESULTS = re.compile(r"submission|prediction", re.I)  # their labels are nobody's findings
MOST_TABLES_IN_A_FOLDER = 50  # beyond which there is one for each image
NUMBERED = re.compile(
    r"(p|patient|images?|batch|part|folder|dis[ck]|shard|chunk|archive|vol(ume)?)[_ -]?\d+"
    r"|(.*[_ -])?(train|val|test|all|raw|png|jpe?g|dicom)[a-z]*[_ -]images",
    re.I,
)
MIMIC = re.compile(r"(?:^|/)(p\d\d)/\1\d+/s\d+/")
TO_KEEP_FOLDERS = "If the folders are the classes, move the table out, or set data.label_pattern."


class Sidecar(NamedTuple):
    name: str
    has_more: bool  # columns of no usual name, one of which may hold the labels
    named: list[Record]  # the folder's own records
    rows: dict[str, Record]  # by file


def _classes(records: Iterable[Record]) -> set[str]:
    return {label.casefold() for r in records if not r.excluded for label in r.labels}


def _is_metadata(name: str) -> bool:
    return name.casefold().startswith("metadata.")


def _tables(records: list[Record]) -> list[str]:
    studies = tuple(
        r.image.removesuffix("study.json") for r in records if r.image.endswith("/study.json")
    )
    names = [
        record.image
        for record in records
        if record.excluded == "not an image file"
        and TABLE.fullmatch(posixpath.basename(record.image))
        and not record.image.startswith(studies)
    ]
    crowd = Counter(map(posixpath.dirname, names))
    return [name for name in names if crowd[posixpath.dirname(name)] <= MOST_TABLES_IN_A_FOLDER]


def manifest_in(folder: Location, records: list[Record], source: Source) -> str | None:
    """A folder stands for its manifest, or for its only table if it has no class folders."""
    tables = [
        name for name in _tables(records) if "/" not in name and not name.lower().endswith(".txt")
    ]
    named = [name for name in tables if name.casefold().startswith("manifest.")]
    if not named and (metadata := next(filter(_is_metadata, tables), None)):
        table = find_table(folder / metadata, source)
        named = [metadata] if table and "label" in usual_roles(table.header) else []
    if not named and len(_classes(records)) < 2:
        named = tables
    return named[0] if len(named) == 1 else None


def _scope(name: str, holders: set[str]) -> str:
    """The folder whose images a table is about: val/ for val/labels.csv and for val.csv."""
    folder, base = posixpath.split(name)
    if split := split_named(re.split(r"[\W_]", base)[0]):
        beside = (one for one in sorted(holders) if posixpath.dirname(one) == folder)
        folder = next((f for f in beside if split_named(posixpath.basename(f)) == split), folder)
    while folder and folder not in holders:
        folder = posixpath.dirname(folder)
    return folder


def _image_column(table: Table, stems: set[str]) -> tuple[str, set[str]]:
    """The column that names most of these images, and their stems."""
    found = {}
    for index, column in enumerate(table.header):
        named = set(map(stem_of, {row[index] for row in table.rows})) & stems
        usual = "image" in usual_roles([column])
        # Ages and counts look like numbered files.
        found[column] = named if usual else {stem for stem in named if stem.strip("0123456789")}
    best = max(found, key=lambda column: (len(found[column]), "image" in usual_roles([column])))
    return best, found[best]


def _read(folder: Location, records: list[Record], source: Source) -> list[Sidecar]:
    images = [record for record in records if not record.excluded]
    holders = {
        "/".join(parts[:depth])
        for parts in (one.split("/") for one in {posixpath.dirname(r.image) for r in images})
        for depth in range(1, len(parts) + 1)
    }

    @cache
    def within(scope: str) -> tuple[list[tuple[str, Record]], Locator]:
        inside = (r for r in images if not scope or r.image.startswith(f"{scope}/"))
        return [(stem_of(r.image), r) for r in inside], Locator(folder / scope if scope else folder)

    sidecars, by_name = [], {record.image: record for record in records}
    for name in _tables(records):
        if RESULTS.search(posixpath.basename(name)) or not images:
            continue
        file = folder / name
        try:
            table = find_table(file, Source())
            table = table or read_sheet(file, lambda cells: sum(map(bool, cells)) > 1)
        except InputError as error:
            if re.match(r"(manifest|metadata)\.", file.name, re.I):
                raise
            by_name[name].notes += (f"A table was passed over: {error}",)
            continue
        if table is None:
            continue
        inside, locator = within(_scope(name, holders))
        column, stems = _image_column(table, {stem for stem, _ in inside})
        if not stems:
            continue
        roles, rows = usual_roles(table.header), []
        has_patient = plain(source.patient) in map(plain, table.header)
        if roles - {"image"} or has_patient or _is_metadata(name):
            label = source.label or (None if "label" in roles else "any")
            how = source.model_copy(update={"columns": Columns(image=column), "label": label})
            try:
                rows = read_rows(file, table, locator, how)
            except InputError as error:
                raise InputError(
                    f"{file} names the images, but cannot be used as it is. Mend it, move it out, "
                    f"or set data.path to it. {error}"
                ) from None
        others = (one for one in table.header if one and one != column)
        has_more = any(
            not (usual_roles([one]) or NO_LABELS.fullmatch(plain(one))) for one in others
        )
        named = [record for stem, record in inside if stem in stems]
        sidecars.append(Sidecar(name, has_more, named, {row.file: row for row in rows}))
    return sidecars


def _stop(problem: str, tables: Iterable[str]) -> InputError:
    return InputError(
        f"{problem} Set data.path to the table that holds the labels, and name its columns in "
        f"data.columns. {TO_KEEP_FOLDERS}{bullets(tables)}"
    )


def _given_labels(sidecars: list[Sidecar]) -> dict[str, tuple[str, Record]]:
    """For each file, the table that labels it, and its row."""
    given: dict[str, tuple[str, Record]] = {}
    for sidecar in sidecars:
        for record in sidecar.named:
            if (row := sidecar.rows.get(record.file)) and row.labels:
                first, other = given.setdefault(record.file, (sidecar.name, row))
                if other.labels != row.labels:
                    problem = f"Two tables give {record.image} different labels."
                    raise _stop(problem, [first, sidecar.name])
    return given


def _refuse_storage(records: list[Record], sidecars: list[Sidecar]) -> None:
    """Where no table gives labels, the folders must be believable as classes."""
    images, tables = [r for r in records if not r.excluded], _tables(records)
    if any(MIMIC.search(record.image) for record in images):
        raise InputError(
            "MIMIC's folders p10 to p19 are storage, not classes. Set data.path to the folder "
            f"that has its metadata and chexpert tables.{bullets(tables)}"
        )
    classes = _classes(images)
    may_label = any(one.has_more and not _is_metadata(one.name) for one in sidecars)
    counted = may_label and len(classes) > 2 and all(map(str.isdecimal, classes))
    bare = 2 * sum(not record.labels for record in images) > len(images)
    on_top = any("/" not in name for name in tables)
    if counted or (bare and on_top) or (tables and any(map(NUMBERED.fullmatch, classes))):
        raise _stop("The data's folders do not look like classes.", tables)


def _take_labels(
    images: list[Record], given: dict[str, tuple[str, Record]], listed: set[str]
) -> None:
    """`listed` are the files that have a cell for labels, even an empty one."""
    classes = _classes(images)
    pairs = {
        ("|".join(sorted(given[r.file][1].labels)).casefold(), min(r.labels).casefold())
        for r in images
        if r.labels and r.file in given
    }
    numbered = any(map(NUMBERED.fullmatch, classes)) or all(map(str.isdecimal, classes))
    storage = len(classes) < 2 or (numbered and any(label != name for label, name in pairs))
    # A table may divide a folder's class, as into viral and bacterial, if it confirms another.
    nested = len({label for label, _ in pairs}) == len(pairs)
    divided = len({name for _, name in pairs}) < len(pairs)
    agrees = nested and (not divided or any(label == name for label, name in pairs))
    if not storage and (not agrees or any(label in classes - {name} for label, name in pairs)):
        tables = sorted({name for name, _ in given.values()})
        raise _stop("The data's folders do not sort the images as a table labels them.", tables)
    spelling = {label.casefold(): label for record in images for label in record.labels}
    folder_of = spelling | {label: spelling[name] for label, name in pairs}  # as 1 for covid/
    for record in images:
        if record.file in given and (storage or not record.labels):
            name, row = given[record.file]
            if not storage and (
                strange := {x for x in row.labels if x.casefold() not in folder_of}
            ):
                raise InputError(
                    f"{name} has the label '{min(strange)}', and no class folder is called that. "
                    "Use the folders' names in it, or list the table and the folders in "
                    "data.sources and merge their labels in data.classes."
                )
            record.labels = {x if storage else folder_of[x.casefold()] for x in row.labels}
            record.cell = storage
            record.notes += (f"Labels come from {name}.", *row.notes)
        elif storage and record.file in listed:
            record.labels, record.cell = set(), True
        elif storage:
            record.excluded = "no label in the data's tables"


def apply_tables(folder: Location, records: list[Record], source: Source) -> None:
    """Gives the folder's records the patients, splits, columns and labels of its tables."""
    sidecars = _read(folder, records, source)
    for sidecar in sidecars:
        for record in sidecar.named:
            if row := sidecar.rows.get(record.file):
                if row.patient and record.patient not in (None, row.patient):
                    raise InputError(
                        f"{sidecar.name} gives {record.image} another patient than an earlier "
                        "table does. Mend one, or move it out."
                    )
                record.patient, record.split = (
                    record.patient or row.patient,
                    record.split or row.split,
                )
                record.columns |= row.columns
                if row.patient and not _is_metadata(sidecar.name):
                    record.notes += (f"Patients come from {sidecar.name}.",)
    if source.label or source.label_pattern:
        return
    if given := _given_labels(sidecars):
        listed = {file for one in sidecars for file, row in one.rows.items() if row.cell}
        _take_labels([record for record in records if not record.excluded], given, listed)
    else:
        _refuse_storage(records, sidecars)
    for one in sidecars:
        if one.has_more and not any(record.labels or record.excluded for record in one.named):
            raise _stop("A table names images that are in no class folder.", [one.name])
