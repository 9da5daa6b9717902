"""Patients from file names."""

import re

from orchestrator.data.records import Record

SCHEMES = {
    "NIH": re.compile(r"(?:^|/)(000\d{5})_\d{3}(?:\D[^/]*)?$"),
    "CheXpert": re.compile(r"(?:^|[/_ -])(patient[_ -]?\d+)", re.I),
    "BIDS": re.compile(r"(?:^|/)(sub-[A-Za-z0-9]+)"),
}
# Kermany's numbers start again in each split.
SCHEMES_WITHIN_SPLIT = re.compile(r"(?:^|/)(person\d+(?=_)|(?:NORMAL2-)?IM-\d+(?=-))[^/]*$")


def extract(pattern: str | re.Pattern[str], path: str) -> str | None:
    """The pattern's first group, or the whole match if it has none."""
    match = re.search(pattern, path)
    return match and match[min(1, match.re.groups)]


def known_patient(record: Record) -> str | None:
    for scheme in SCHEMES.values():
        if patient := extract(scheme, record.image):
            return patient
    patient = extract(SCHEMES_WITHIN_SPLIT, record.image)
    return f"{record.split}/{patient}" if patient and record.split else patient
