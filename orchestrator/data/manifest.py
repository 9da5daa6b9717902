"""Reads a manifest's rows as images with labels, patients and splits."""

import re
from collections import Counter
from collections.abc import Sequence

from orchestrator.data.classes import OFFER
from orchestrator.data.covidx import read_covidx
from orchestrator.data.locator import Locator
from orchestrator.data.patients import add_id
from orchestrator.data.records import Record, split_named
from orchestrator.data.tables import Table, plain, read_sheet
from orchestrator.errors import InputError, suggest
from orchestrator.storage import Location
from orchestrator.sweep.schema import Source

# For each role, the usual names; those in a later group count only if no earlier one is there.
USUAL_NAMES = {
    "image": (
        "path filepath imagepath",
        "image file filename imagefile imagename imageindex xrayimagename img",
        "imageid id",
        "dicomid",
    ),
    "label": (
        "label labels class finding findings findinglabels diagnosis",
        "category target classname",
    ),
    "patient": ("patient patientid subject subjectid", "patientno patientnumber pid caseid mrn"),
    "split": ("split", "subset set partition datasettype"),
}
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}
NO_LABELS = re.compile(
    r"(patient)?(age|sex|gender)|(fe)?male|view(position)?|width|height|(study)?date"
    r"|(cv|k)?fold(id)?|site|hospital|followup|(is)?(train|val|valid|test)"
)
PRESENT, ABSENT, UNCERTAIN = {"1", "true", "yes"}, MISSING | {"0", "false", "no"}, {"-1"}
MARKS, STRAY_SHARE = PRESENT | ABSENT | UNCERTAIN, 0.05


def _value(cell: str) -> str | None:
    return None if cell.casefold() in MISSING else cell


def _number(cell: str) -> str:
    """A column with a gap in it is often saved with 1.0 for 1."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)


def _labels_in(cell: str) -> list[str]:
    """Bars divide labels, and so do the commas of a list such as ['mass', ' edema']."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell.split("|")
    return [
        "".join(forms) for forms in re.findall(r"""'([^']*)'|"([^"]*)"|([^,\s][^,]*)""", cell[1:-1])
    ]


def _names(role: str, chosen: Sequence[str | None]) -> set[str]:
    return set(map(plain, filter(None, chosen))) or set(" ".join(USUAL_NAMES[role]).split())


def find_table(file: Location, source: Source) -> Table | None:
    images, labels = _names("image", [source.columns.image]), _names("label", source.columns.label)
    least = 1 if source.label or source.label_pattern else 2

    def names_images(cells: list[str]) -> bool:
        return sum(map(bool, cells)) >= least and not images.isdisjoint(map(plain, cells))

    def names_labels_too(cells: list[str]) -> bool:
        return names_images(cells) and not labels.isdisjoint(map(plain, cells))

    # A title can hold a word such as 'file' too.
    return read_sheet(file, names_labels_too) or read_sheet(file, names_images) or read_covidx(file)


def usual_roles(header: Sequence[str]) -> set[str]:
    return {role for role in USUAL_NAMES if _names(role, ()) & set(map(plain, header))}


def _read(file: Location, source: Source) -> Table:
    table, named = find_table(file, source), source.columns.image
    if table is None:
        raise InputError(
            f"{file} has no header with a column '{named or 'image'}' and a label column. "
            "Name them in data.columns, as in {image: File, label: Finding}."
        )
    return table


def _named_column(header: list[str], name: str, key: str) -> int:
    found = [index for index, column in enumerate(header) if plain(column) == plain(name)]
    if len(found) > 1:
        raise InputError(f"{key}: the manifest has two columns '{name}'. Rename one.")
    if not found:
        raise InputError(f"{key}: the manifest has no column '{name}'. {suggest(name, header)}")
    return found[0]


def usual_columns(header: Sequence[str], role: str) -> list[int]:
    """The columns named as a role usually is, from the first group of names that has any."""
    groups = (names.split() for names in USUAL_NAMES[role])
    found = ([i for i, column in enumerate(header) if plain(column) in names] for names in groups)
    return next(filter(None, found), [])


def cell_id(cell: str) -> str | None:
    return _value(_number(cell))


def _column(header: list[str], role: str, name: str | None) -> int | None:
    key = "data.patient" if role == "patient" else f"data.columns.{role}"
    if name:
        return _named_column(header, name, key)
    found = usual_columns(header, role)
    if len(found) > 1:
        both = " or ".join(f"'{header[index]}'" for index in found)
        raise InputError(f"The {role} column could be {both}. Name one in {key}.")
    return next(iter(found), None)


def is_pattern(patient: str) -> bool:
    """Whether data.patient is a regular expression, and not a column's name."""
    return bool(re.search(r"[\\(\[^+*]", patient))


def _holds_marks(table: Table, index: int) -> bool:
    """A stray cell among them is an error to report, and no reason to pass the column over."""
    cells = Counter(row[index] for row in table.rows)
    strays = sum(n for cell, n in cells.items() if _number(cell).casefold() not in MARKS)
    return strays <= STRAY_SHARE * (len(table.rows) - cells[""])


def _mark_columns(table: Table, source: Source) -> list[int]:
    """Those of 1, 0, -1 and blanks that nothing shows to be other than findings."""
    if table.findings:
        return [table.header.index(name) for name in table.findings]
    taken = set(map(plain, [*source.where, source.patient]))
    return [
        index
        for index, name in enumerate(table.header)
        if name and plain(name) not in taken and not NO_LABELS.fullmatch(plain(name))
        if not usual_roles([name]) and _holds_marks(table, index)
        if any(_value(row[index]) for row in table.rows)
    ]


class _Rows:
    """The meaning of one manifest's columns."""

    def __init__(self, table: Table, source: Source, wide: bool) -> None:
        self.header = header = table.header
        self.image = _column(header, "image", source.columns.image)
        self.split = _column(header, "split", source.columns.split)
        named = any(plain(column) == plain(source.patient) for column in header)
        self.patient = None
        if named or not is_pattern(source.patient):
            chosen = None if source.patient == "auto" else source.patient
            self.patient = _column(header, "patient", chosen)
        self.labels = [_named_column(header, n, "data.columns.label") for n in source.columns.label]
        self.notes: tuple[str, ...] = ()
        if not (self.labels or source.label or source.label_pattern):
            label = _column(header, "label", None)
            self.labels = _mark_columns(table, source) if label is None else [label]
            if label is None and not (wide and self.labels):
                raise InputError(
                    f"No column of the manifest is named as labels are ({', '.join(header)}). "
                    f"Name it in data.columns.label.{f' {OFFER}' if self.labels else ''}"
                )
            if label is None:
                names = ", ".join(header[index] for index in self.labels)
                self.notes = (f"These columns are read as findings: {names}.",)
        are_marks = self.labels[1:] or (
            wide and self.labels and _holds_marks(table, self.labels[0])
        )
        self.asked = tuple(header[index] for index in self.labels) if are_marks else ()
        self.signs = any(row[index] == "+" for index in self.labels for row in table.rows)
        self.where = {
            _named_column(header, name, "data.where"): {value.casefold() for value in values}
            for name, values in source.where.items()
        }
        self.mask = _named_column(header, source.masks, "data.masks") if source.masks else None
        roles = {self.mask, self.image, self.patient, *self.labels}
        self.others = [i for i, name in enumerate(header) if name and i not in roles]

    def filtered(self, row: Sequence[str]) -> str | None:
        for index, wanted in self.where.items():
            if _number(row[index]).casefold() not in wanted:
                return f"filtered out by data.where on {self.header[index]}"
        return None

    def fill(self, record: Record, row: Sequence[str], where: str) -> None:
        """Rows that name one image add up, as when there is one for each marked lesion."""
        if len(self.labels) == 1 and not self.asked:
            parts = (_number(part.strip()) for part in _labels_in(row[self.labels[0]]))
            record.cell = True
            if row[self.labels[0]].startswith("["):
                record.notes += ("A list in brackets is read as the labels that it holds.",)
            record.labels.update(p for p in parts if _value(p) or (p == "-" and self.signs))
        else:
            record.asked = self.asked
            record.notes += self.notes
            for index in self.labels:
                mark = _number(row[index]).casefold()
                if mark not in MARKS:
                    raise InputError(f"{where}: '{mark}' under {self.header[index]} is not 1 or 0.")
                if mark not in ABSENT:
                    (record.labels if mark in PRESENT else record.uncertain).add(self.header[index])
        patient = None if self.patient is None else cell_id(row[self.patient])
        split = None if self.split is None else _value(row[self.split].casefold())
        split = split and (split_named(split) or split)
        if split and record.split not in (None, split):
            raise InputError(f"{where} gives {record.image} a second split. Mend one row.")
        record.patient, record.split = add_id(record.patient, patient), split or record.split
        record.columns |= {self.header[i]: row[i] for i in self.others if _value(row[i])}


def read_manifest(file: Location, root: Location, source: Source, *, wide: bool) -> list[Record]:
    return read_rows(file, _read(file, source), Locator(root), source, wide=wide)


def read_rows(
    file: Location, table: Table, locator: Locator, source: Source, *, wide: bool = False
) -> list[Record]:
    meaning = _Rows(table, source, wide)
    assert meaning.image is not None
    records: dict[str, Record] = {}
    left_out, used = [], set()
    for line, row in zip(table.lines, table.rows, strict=True):
        cell = _number(row[meaning.image])
        if reason := meaning.filtered(row) if cell else "no image is named":
            left_out.append(Record(cell or f"row {line}", excluded=reason))
        else:
            used.add(cell)
            found = locator.find(cell)
            found.notes = table.notes
            if meaning.mask is not None and (mask := _value(row[meaning.mask])):
                found.mask = (
                    Location.of(mask.replace("\\", "/"), locator.root.uri).uri
                    if locator.root.is_local
                    else (locator.root / mask).uri
                )
            meaning.fill(records.setdefault(found.image, found), row, f"{file}, row {line}")
    return [*records.values(), *(one for one in left_out if one.image not in used)]
