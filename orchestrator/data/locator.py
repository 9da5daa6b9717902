"""Finds the file that a manifest's cell names."""

import posixpath
import unicodedata
from collections import defaultdict
from functools import cached_property

from orchestrator.data.decode import EXTENSIONS
from orchestrator.data.folders import find_files
from orchestrator.data.records import Record
from orchestrator.errors import InputError, bullets
from orchestrator.storage import Location


def _parts(path: str) -> tuple[list[str], str, str]:
    """Folders, stem and extension, without what spreadsheets and other systems change."""
    *folders, base = unicodedata.normalize("NFC", path).casefold().split("/")
    stem, _, extension = base.rpartition(".")
    if extension not in EXTENSIONS:
        stem, extension = base, ""
    return folders, stem, extension


def stem_of(path: str) -> str:
    """Equal for a file and for any cell that could name it."""
    return _parts(path.replace("\\", "/"))[1].lstrip("0")


def _shared_tail(one: list[str], other: list[str]) -> int:
    """How many folders two paths end in, or -1 if neither is the end of the other."""
    length = min(len(one), len(other))
    return length if one[len(one) - length :] == other[len(other) - length :] else -1


class Locator:
    def __init__(self, root: Location) -> None:
        self.root = root

    @cached_property
    def _index(self) -> dict[tuple[str, ...], list[Record]]:
        """By stem, and by stem under its last folders, since thousands of files may share one."""
        index = defaultdict(list)
        for record in find_files(self.root):
            if not record.excluded:
                folders, stem, _ = _parts(record.image)
                for depth in range(min(len(folders), 2) + 1):
                    index[(*folders[len(folders) - depth :], stem.lstrip("0"))].append(record)
                # A cell may have more folders than the file, from its very top.
                if len(folders) < 2:
                    index[("/", *folders, stem.lstrip("0"))].append(record)
        return index

    @cached_property
    def _folders(self) -> set[str]:
        return {folder for key in self._index for folder in key[:-1]}

    def _search(self, name: str) -> list[Record]:
        folders, stem, extension = _parts(name)
        key = stem.lstrip("0")
        keys = [(*folders[-2:], key), ("/", *folders[-1:], key), ("/", key)]
        if folders and folders[-1] in self._folders:  # a namesake elsewhere is another image
            keys = keys[:2]
        ranked = defaultdict(list)
        for record in next((self._index[key] for key in keys if key in self._index), []):
            its_folders, its_stem, its_extension = _parts(record.image)
            tail = _shared_tail(folders, its_folders)
            if tail >= 0 and extension in ("", its_extension):
                ranked[tail, stem == its_stem].append(record)
        return ranked[max(ranked)] if ranked else []

    def find(self, cell: str) -> Record:
        """A file that is not found is returned as named, and later reported as unreadable."""
        name = posixpath.normpath(cell.replace("\\", "/"))
        file = Location.of(name, self.root.uri) if self.root.is_local else self.root / name
        if self.root.is_local and (entry := file.entry()):
            return Record(posixpath.relpath(file.uri, self.root.uri), file.uri, entry)
        found = self._search(name)
        if len(found) > 1:
            raise InputError(
                f"'{cell}' could be any of these files. Give its folder and extension in the "
                f"manifest, or set data.root.{bullets(record.image for record in found)}"
            )
        return Record(found[0].image, found[0].file, found[0].entry) if found else Record(name)
