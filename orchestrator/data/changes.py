"""Tells whether the data in hand is the data that a study was made on."""

from collections.abc import Iterator

import pandas as pd

from orchestrator.data.classes import is_healthy
from orchestrator.data.dataset import Dataset, check_listing
from orchestrator.data.decode import UnreadableImageError
from orchestrator.data.listing import Listing
from orchestrator.data.placing import fold_column
from orchestrator.data.scan import digest, pixel_digest, read_image
from orchestrator.storage import Location
from orchestrator.sweep.schema import Data, Validation


def _same_picture(file: str, stored: pd.Series) -> bool:
    unreadable = str(stored.excluded).startswith("unreadable")
    try:
        if not unreadable and digest(Location(file).read()) == stored.file_digest:
            return True
        return pixel_digest(read_image(file)[0].image) == stored.digest
    except (UnreadableImageError, OSError):
        return unreadable


def _former_default(stored: Dataset) -> bool:
    """Release 0.1 made even a healthy class the focus if it was rarest. Its studies keep it."""
    counts, focus = stored.images.label.value_counts(), stored.info["focus"]
    return is_healthy(focus, stored.info["classes"]) and bool(counts.get(focus) == counts.min())


def changes(stored: Dataset, listing: Listing, data: Data, validation: Validation) -> Iterator[str]:
    for key, value in validation.model_dump().items():
        before = stored.info["validation"].get(key, 1)  # format 1 has no repeats
        is_free = value > before if key == "repeats" else key == "share" and validation.folds != 1
        if value != before and not is_free:
            yield f"validation.{key} was {before} and is now {value}"
    if listing.task.name != stored.task.name:
        yield f"data.task was {stored.task.name} and is now {listing.task.name}"
        return
    if listing.task.classes != stored.task.classes:
        yield f"the classes were {', '.join(stored.task.classes)}"
    focus = check_listing(listing, data, validation)
    if focus != stored.info["focus"] and not (data.focus is None and _former_default(stored)):
        yield f"the focus class was {stored.info['focus']} and is now {focus}"
    old, new = stored.images.set_index("image"), listing.images.set_index("image")
    yield from (f"{name} is new" for name in new.index.difference(old.index))
    yield from (f"{name} is gone" for name in old.index.difference(new.index))
    both = old.index.intersection(new.index)
    old, new = old.loc[both], new.loc[both]
    columns = {"label": "label", "named_patient": "patient"}
    if validation.test == "given":
        columns["given_split"] = "split"
    if validation.column and validation.column == stored.info["validation"]["folds"]:
        old["site"], new["site"] = (one[fold_column(one, validation.column)] for one in (old, new))
        columns["site"] = validation.column
    for column, word in columns.items():
        was, now = (one[column].fillna("").replace("", "none") for one in (old, new))
        for name in both[was != now]:
            yield f"the {word} of {name} was {was[name]} and is now {now[name]}"
    # A copied or moved file has a new date, so only its content can settle the matter.
    for name in both[(old.bytes != new.bytes) | (old.modified != new.modified)]:
        if not _same_picture(new.file[name], old.loc[name]):
            yield f"the pixels of {name} have changed"
