"""Users' text, on its way in and out."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence

import charset_normalizer

from orchestrator.errors import InputError


def decode_text(raw: bytes, name: object) -> str:
    # Among all code pages, a short file with one accent is often taken for the wrong one.
    match = charset_normalizer.from_bytes(
        raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if match is None:
        raise InputError(f"{name} is not text that can be read. Save it as UTF-8.")
    return str(match)


def spreadsheet_text(value: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    return f"'{value}" if value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value


def slug(text: str) -> str:
    """For a file's name, on any system."""
    return re.sub(r"[\W_]+", "-", text).lower()[:60].strip("-")


def probability_columns(classes: Iterable[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def short_hash(value: object) -> str:
    """A key for any JSON value. Stored ids depend on it, so it must never change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def left_out(reasons: Mapping[str, int], where: str = "") -> list[str]:
    return [f"Left out {count(n, 'file')}{where}: {reason}." for reason, n in reasons.items()]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
