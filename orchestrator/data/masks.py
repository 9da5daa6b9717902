"""Finds each film's lung mask."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from functools import cache

import pandas as pd

from orchestrator.data.locator import stem_of
from orchestrator.errors import InputError, bullets
from orchestrator.storage import Location
from orchestrator.text import count


def _key(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, re.sub(r"[_-]mask$", "", stem_of(base)))


@cache
def _files_in(folder: str, when: object) -> dict[str, str]:
    names = (name for name in Location(folder).files() if not name.startswith("."))
    return {_key(name): f"{folder}/{name}" for name in names}


def beside_images(files: Iterable[str]) -> list[str | None]:
    """In a `masks/` folder beside `images/`, under the film's own name."""
    call, found = object(), list[str | None]()
    for file in files:
        home, _, name = file.rpartition("/images/")
        found.append(_files_in(f"{home}/masks", call).get(_key(name)) if home else None)
    _files_in.cache_clear()
    return found


def in_folder(folder: Location, names: Iterable[str]) -> list[str | None]:
    """By each film's path below it, or else by its name alone if only one mask has that."""
    if not folder.is_folder():
        raise InputError(f"--masks: {folder} is not a folder.")
    by_path = _files_in.__wrapped__(folder.uri, None)
    stems = pd.Series(list(by_path.values()), list(map(posixpath.basename, by_path)), object)
    by_stem = stems[~stems.index.duplicated(keep=False)].to_dict()
    return [by_path.get(key) or by_stem.get(posixpath.basename(key)) for key in map(_key, names)]


def mask_faults(names: Iterable[str], problems: Sequence[object]) -> list[str]:
    pairs = zip(names, problems, strict=True)
    return [f"{name}: {problem}" for name, problem in pairs if isinstance(problem, str)]


def refuse_faults(faults: Sequence[str], mend: str) -> None:
    if faults:
        raise InputError(
            f"No usable lung mask for {count(len(faults), 'image')}. {mend}{bullets(faults)}"
        )
