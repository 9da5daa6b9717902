"""Numbers and splits, as the report writes them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from orchestrator.reporting.model import Source
from orchestrator.text import count

MOST_CLASSES_LISTED = 6


def number(value: float | None) -> str:
    if value is None or pd.isna(value):
        return "undefined"
    return f"{round(value, 3) + 0.0:.3f}".replace("-", "−")


def span(row: Any, key: str) -> str:
    low, high = row[f"{key}_low"], row[f"{key}_high"]
    return "" if pd.isna(low) else f"{number(low)} to {number(high)}"


def estimated(row: Any, key: str) -> str:
    """Such as '0.938 (0.924 to 0.950)'."""
    return number(row[key]) + (f" ({ends})" if (ends := span(row, key)) else "")


def patients(known: int, images_without: int) -> str:
    if not known:
        return "no patient ids"
    return count(known, "patient") + f", and {count(images_without, 'image')} without an id" * bool(
        images_without
    )


def split_name(split: str, sources: Sequence[Source]) -> str:
    studies = [source.study for source in sources if source.study]
    if split == "validation":
        has_folds = any(study["validation"]["folds"] != 1 for study in studies)
        return "held-out folds" if has_folds else "held-out set"
    if split == "test" and any(study["test_images"] for study in studies):
        return "sealed test set"
    is_external = any(split in study["external"] for study in studies)
    return f"external set {split}" if is_external else f"split {split}"


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]
