"""Public sets that spread their labels and splits over several tables, read as one manifest."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from orchestrator.data.records import Record
from orchestrator.data.tables import TABLE_EXTENSIONS, Table, read_sheet
from orchestrator.errors import InputError
from orchestrator.storage import Location
from orchestrator.text import decode_text

MIMIC_VERSIONS = ("2.0.0", "2.1.0")
MIMIC_TABLE = re.compile(r"mimic-cxr-2\.\d\.0-(chexpert|negbio|metadata|split)\.csv(\.gz)?")


class Joined(NamedTuple):
    table: Table
    root: Location  # of the images
    unlabelled: list[Record]


def _found(folder: Location, *names: str) -> Location | None:
    files = (folder / f"{name}{end}" for name in names for end in (".csv", ".csv.gz"))
    return next((file for file in files if file.entry()), None)


def _read(file: Location | None, *columns: str) -> Table | None:
    return read_sheet(file, lambda cells: set(columns) <= set(cells)) if file else None


def _keyed(table: Table, key: str, columns: Sequence[str]) -> dict[str, list[str]]:
    places, at = [table.header.index(name) for name in columns], table.header.index(key)
    return {row[at]: [row[place] for place in places] for row in table.rows}


def _table(header: list[str], rows: list[list[str]], note: str, findings: Sequence[str]) -> Table:
    return Table(header, rows, list(range(2, len(rows) + 2)), (note,), tuple(findings))


def _mimic(folder: Location, labeller: str = "chexpert") -> Joined | None:
    """Labels belong to studies, and views and splits to images."""

    def file(part: str) -> Location | None:
        return _found(folder, *(f"mimic-cxr-{version}-{part}" for version in MIMIC_VERSIONS))

    ids = ["dicom_id", "subject_id", "study_id"]
    if not (labels := _read(labelled := file(labeller) or file("negbio"), *ids[1:])):
        return None
    splits = _read(file("split"), *ids, "split")
    if not (images := _read(file("metadata"), *ids) or splits):
        raise InputError(f"{folder} has MIMIC's labels, but not its metadata table. Put it there.")
    findings = [name for name in labels.header if name not in ids]
    marks = _keyed(labels, "study_id", findings)
    split_of = _keyed(splits, "dicom_id", ["split"]) if splits else {}
    own = [name for name in images.header if name not in (ids[0], "split")]
    rows, unlabelled = [], []
    for name, cells in _keyed(images, ids[0], own).items():
        if found := marks.get(cells[own.index("study_id")]):
            rows.append([name, *cells, *split_of.get(name, [""]), *found])
        else:
            unlabelled.append(Record(name, excluded="its study has no labels"))
    note = f"Labels come from {labelled}, joined to MIMIC's metadata and splits."
    return Joined(
        _table([ids[0], *own, "split", *findings], rows, note, findings), folder, unlabelled
    )


def _stacked(folder: Location, splits: dict[str, str], key: str, before: str) -> Joined | None:
    """A table for each split, whose findings are the columns from `before` on."""
    files = {split: _found(folder, name, f"annotations/{name}") for split, name in splits.items()}
    tables = {split: table for split, file in files.items() if (table := _read(file, key, before))}
    if not tables:
        return None
    # VinDr's two tables spell one column differently.
    headers = {s: [n.replace("diseases", "disease") for n in t.header] for s, t in tables.items()}
    first = next(iter(headers.values()))
    header = [name for name in first if all(name in other for other in headers.values())]
    rows = []
    for split, table in tables.items():
        places = list(map(headers[split].index, header))
        rows += [[split, *(row[place] for place in places)] for row in table.rows]
    note = f"The tables of these splits are joined: {', '.join(tables)}."
    return Joined(
        _table(["split", *header], rows, note, header[header.index(before) :]), folder, []
    )


def _chexpert(folder: Location) -> Joined | None:
    splits = {"train": "train", "validation": "valid", "test": "test"}
    return _stacked(folder, splits, "Frontal/Lateral", "No Finding")


def _vindr(folder: Location) -> Joined | None:
    splits = {split: f"image_labels_{split}" for split in ("train", "test")}
    return _stacked(folder, splits, "image_id", "Aortic enlargement")


def _nih(folder: Location) -> Joined | None:
    file, listed = (
        _found(folder, "Data_Entry_2017_v2020", "Data_Entry_2017"),
        folder / "test_list.txt",
    )
    if not listed.entry() or not (table := _read(file, "Image Index", "Finding Labels")):
        return None
    test, at = set(decode_text(listed.read(), listed).split()), table.header.index("Image Index")
    rows = [[*row, "test" if row[at] in test else "train"] for row in table.rows]
    note = "The split comes from test_list.txt."
    return Joined(_table([*table.header, "split"], rows, note, ()), folder, [])


READERS: Sequence[Callable[[Location], Joined | None]] = (_mimic, _chexpert, _vindr, _nih)


def joined_tables(path: Location) -> Joined | None:
    """For a set's own folder, or for any of MIMIC's tables, none of which is of use alone."""
    if not path.is_folder():
        found = MIMIC_TABLE.fullmatch(path.name)
        labeller = "negbio" if "negbio" in path.name else "chexpert"
        return _mimic(path.parent, labeller) if found else None
    if any((path / f"manifest{end}").entry() for end in TABLE_EXTENSIONS):  # the user's own
        return None
    return next(filter(None, (read(path) for read in READERS)), None)
