"""Finds images in folders, and their classes and splits in the folders' names."""

import os
import re
from collections import Counter, defaultdict

from orchestrator.data.decode import EXTENSIONS
from orchestrator.data.records import Record, split_named
from orchestrator.storage import Location, printable, refuse_odd_names

COPIED_SHARE = 0.9  # people mend or remove a few files in one copy only
NOT_CLASSES = {"images", "image", "img", "imgs"}
NOT_IMAGES = {"readme", "license", "licence", "dicomdir", "version", "lockfile"}
LINK = "link to a folder that is read already"
# Montgomery's and Shenzhen's films end in their diagnosis.
TUBERCULOSIS = re.compile(r"(?:(?:MCU|CHN)CXR_\d+|CXR_png/[^/]*)_([01])\.\w+$")


def reason_to_skip(name: str) -> str | None:
    *folders, base = parts = name.casefold().split("/")
    if any(part.startswith(".") or part == "__macosx" for part in parts):
        return "hidden or system file"
    # DICOM exports have no extension, or end in the digits of their id.
    extension = re.search(r"\.([a-z][a-z0-9]*)$", base)
    if base in NOT_IMAGES or (extension and extension[1] not in EXTENSIONS):
        return "not an image file"
    is_mask = any(f.endswith(("mask", "masks")) for f in folders) or re.search(r"[_-]mask\.", base)
    return "segmentation mask" if is_mask else None


def find_files(root: Location) -> list[Record]:
    links: list[str] = []
    records = [
        Record(printable(name), f"{root}/{name}", entry, excluded=reason_to_skip(name))
        for name, entry in root.files(on_repeat=links.append).items()
    ]
    refuse_odd_names([record.file for record in records if not record.excluded])
    note = ("Links that lead back into the data's folder are not followed.",)
    return records + [Record(printable(name), excluded=LINK, notes=note) for name in links]


def _drop_nested_copies(records: list[Record]) -> None:
    """An archive that holds itself again, as in a/train/x.png and a/a/train/x.png."""
    sizes = {record.image: record.entry and record.entry.size for record in records}
    inside: dict[str, list[Record]] = defaultdict(list)
    copied: Counter[str] = Counter()
    for record in records:
        parts = record.image.split("/")
        for depth in range(len(parts) - 2):
            if not split_named(parts[depth]):
                inside[folder := "/".join(parts[: depth + 1])].append(record)
                outer = "/".join(parts[:depth] + parts[depth + 1 :])
                copied[folder] += sizes.get(outer, -1) == sizes[record.image]
    for folder, some in inside.items():
        for record in some if copied[folder] >= COPIED_SHARE * len(some) else ():
            record.excluded = "second copy of the data set, nested in the first"


def _wrappers(paths: list[list[str]]) -> int:
    """How many folders only wrap the classes, as an unzipped download's do."""
    common = len(os.path.commonprefix([path for path in paths if path]))  # noqa: RUF071
    if len({path[common] for path in paths if path[common:]}) > 1:
        return common
    return max(0, common - 1)


def _label_tuberculosis(images: list[Record]) -> None:
    """Unless the user has sorted them, these films' folders are hospitals."""
    marked = [(r, found[1]) for r in images if (found := TUBERCULOSIS.search(r.image))]
    kinds = {(min(record.labels, default=""), mark) for record, mark in marked}
    mixed = len(kinds) > len({folder for folder, _ in kinds})
    for record, mark in marked:
        if mixed or "CXR_png/" in record.image:
            record.columns["source"] = min(record.labels, default="")
            record.labels = {"tuberculosis" if mark == "1" else "normal"}
            record.notes += ("Names that end in _0 are normal, and those in _1 tuberculosis.",)


def read_folders(root: Location) -> list[Record]:
    records = find_files(root)
    _drop_nested_copies([record for record in records if not record.excluded])
    images = [record for record in records if not record.excluded]
    paths = []
    for record in images:
        folders = record.image.split("/")[:-1]
        record.split = next(filter(None, map(split_named, reversed(folders))), None)
        paths.append([f for f in folders if not split_named(f) and f.casefold() not in NOT_CLASSES])
    wrappers = _wrappers(paths)
    for record, path in zip(images, paths, strict=True):
        record.labels = set(path[wrappers : wrappers + 1])
    _label_tuberculosis(images)
    return records
