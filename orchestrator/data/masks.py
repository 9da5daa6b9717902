"""Finds each film's lung mask."""

import posixpath
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from functools import cache

import pandas as pd

from orchestrator.data.locator import stem_of
from orchestrator.errors import InputError, bullets
from orchestrator.storage import Location
from orchestrator.text import count


def _key(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, re.sub(r"[_-]mask$", "", stem_of(base)))


def _by_key(folder: Location, films: Container[str] = ()) -> dict[str, str]:
    files = {name: (folder / name).uri for name in folder.files() if not name.startswith(".")}
    return {_key(name): file for name, file in files.items() if file not in films}


def beside_images(files: Iterable[str]) -> list[str | None]:
    """In a `masks/` folder beside `images/`, under the film's own name."""

    @cache
    def masks_in(home: str) -> dict[str, str]:
        with suppress(OSError):  # nobody asked for them, and access may end at the images
            return _by_key(Location(f"{home}/masks"))
        return {}

    places = (file.rpartition("/images/") for file in files)
    return [masks_in(home).get(_key(name)) if home else None for home, _, name in places]


def in_folder(folder: Location, films: pd.Series) -> list[str | None]:
    """By the names that index the films: as a path below it, or else as the only such file name."""
    if not folder.is_folder():
        raise InputError(f"--masks: {folder} is not a folder.")
    by_path = _by_key(folder, set(films))
    stems = pd.Series(list(by_path.values()), list(map(posixpath.basename, by_path)), object)
    by_stem = stems[~stems.index.duplicated(keep=False)].to_dict()
    keys = map(_key, films.index)
    return [by_path.get(key) or by_stem.get(posixpath.basename(key)) for key in keys]


def mask_faults(names: Iterable[str], problems: Sequence[object]) -> list[str]:
    pairs = zip(names, problems, strict=True)
    return [f"{name}: {problem}" for name, problem in pairs if isinstance(problem, str)]


def refuse_faults(faults: Sequence[str], mend: str) -> None:
    if faults:
        raise InputError(
            f"No usable lung mask for {count(len(faults), 'image')}. {mend}{bullets(faults)}"
        )
