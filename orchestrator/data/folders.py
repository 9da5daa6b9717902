"""Finds images in folders, and their classes and splits in the folders' names."""

import os
import re

from orchestrator.data.decode import EXTENSIONS
from orchestrator.data.records import SPLITS, Record
from orchestrator.storage import Location

NOT_CLASSES = {"images", "image", "img", "imgs"}
NOT_IMAGES = {"readme", "license", "licence", "dicomdir", "version", "lockfile"}


def reason_to_skip(name: str) -> str | None:
    *folders, base = parts = name.casefold().split("/")
    if any(part.startswith(".") or part == "__macosx" for part in parts):
        return "hidden or system file"
    # DICOM exports have no extension, or end in the digits of their id.
    extension = re.search(r"\.([a-z][a-z0-9]*)$", base)
    if base in NOT_IMAGES or (extension and extension[1] not in EXTENSIONS):
        return "not an image file"
    return "segmentation mask" if any(f.endswith(("mask", "masks")) for f in folders) else None


def find_files(root: Location) -> list[Record]:
    return [
        Record(name, f"{root}/{name}", entry, excluded=reason_to_skip(name))
        for name, entry in root.files().items()
    ]


def _drop_nested_copies(records: list[Record]) -> None:
    """An archive that holds itself again, as in a/train/x.png and a/a/train/x.png."""
    entries = {record.image: record.entry for record in records}
    for record in records:
        parts = record.image.split("/")
        depth = next((i for i, part in enumerate(parts[:-1]) if part.casefold() in SPLITS), 0)
        if depth and len(parts) > depth + 2:
            outer = entries.get("/".join(parts[: depth - 1] + parts[depth:]))
            if outer and record.entry and outer.size == record.entry.size:
                record.excluded = "second copy of the data set, nested in the first"


def read_folders(root: Location) -> list[Record]:
    records = find_files(root)
    _drop_nested_copies([record for record in records if not record.excluded])
    images = [record for record in records if not record.excluded]
    paths = []
    for record in images:
        folders = record.image.split("/")[:-1]
        record.split = next((SPLITS[f.casefold()] for f in folders if f.casefold() in SPLITS), None)
        paths.append([f for f in folders if f.casefold() not in SPLITS.keys() | NOT_CLASSES])
    # Folders that hold everything only wrap the classes, as an unzipped download's do.
    wrappers = len(os.path.commonprefix([path[:-1] for path in paths if path]))  # noqa: RUF071
    for record, path in zip(images, paths, strict=True):
        record.labels = set(path[wrappers : wrappers + 1])
    return records
