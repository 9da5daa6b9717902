"""Patients' ids: finding them in file names, and telling when two are one."""

import re
from collections import Counter
from collections.abc import Iterable

from orchestrator.data.records import Record

SCHEMES = {
    "NIH": re.compile(r"(?:^|/)(000\d{5})_\d{3}(?:\D[^/]*)?$"),
    "CheXpert": re.compile(r"(?:^|[/_ -])(patient[_ -]?\d+)", re.I),
    "BIDS": re.compile(r"(?:^|/)(sub-[A-Za-z0-9]+)"),
}
# Kermany's numbers start again in each split.
SCHEMES_WITHIN_SPLIT = re.compile(r"(?:^|/)(person\d+(?=_)|(?:NORMAL2-)?IM-\d+(?=-))[^/]*$")
PLACEHOLDER = re.compile(r"anon(ymous|ymi[sz]ed)?|unknown|none|missing", re.I)
SUFFIX = re.compile(r"(?<=\d)[ ._-]?[a-z]$")
ALSO = " = "  # between the ids that one file is listed under


def extract_all(pattern: str | re.Pattern[str], path: str) -> list[str]:
    """For each match the pattern's first group, or the whole match if it has none."""
    found = (match[min(1, match.re.groups)] for match in re.finditer(pattern, path))
    return list(filter(None, found))


def extract(pattern: str | re.Pattern[str], path: str) -> str | None:
    return next(iter(extract_all(pattern, path)), None)


def add_id(known: str | None, another: str | None) -> str | None:
    """A file's patient, once a further row has named one."""
    ids = {*(known or "").split(ALSO), another or ""} - {""}
    return ALSO.join(sorted(one for one in ids if not PLACEHOLDER.fullmatch(one))) or None


def _spelling(patient: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", patient.casefold())


def persons(ids: Iterable[str]) -> dict[str, str]:
    """Equal for 'P007' and 'p7', and beside bare numbers for '39a' and '39b'.

    Joining two people by mistake leaks nothing; the reverse does.
    """
    plain = {one: _spelling(one) for one in ids}
    if any(one[-1:].isdigit() for one in plain):
        return {one: SUFFIX.sub("", spelling) for one, spelling in plain.items()}
    return plain


def lettered(ids: Iterable[str]) -> int:
    """How many patients `persons` finds under several letters."""
    spellings = {_spelling(one): person for one, person in persons(ids).items()}
    return sum(number > 1 for number in Counter(spellings.values()).values())


def known_patient(record: Record) -> str | None:
    for scheme in SCHEMES.values():
        if patient := extract(scheme, record.image):
            return patient
    patient = extract(SCHEMES_WITHIN_SPLIT, record.image)
    return f"{record.split}/{patient}" if patient and record.split else patient
