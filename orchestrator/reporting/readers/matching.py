"""Finds the films that a reader names among those that a model scored."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from orchestrator.errors import InputError
from orchestrator.reporting.comparisons import truly_shared
from orchestrator.reporting.model import Block, Reading
from orchestrator.stats.findings import IGNORED


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/")).parts or ("",)


class Films:
    """A name may lack folders or the extension, or have further folders before it."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        """One model's predictions on each split, with one row for each film."""
        self.blocks = blocks
        self._by_name: dict[str, list[tuple[tuple[str, ...], int, int]]] = defaultdict(list)
        for number, block in enumerate(blocks):
            for row, image in enumerate(block.cohort.images.image.iloc[block.rows].fillna("")):
                *folders, name = _parts(image)
                for key in {name, name.rpartition(".")[0]} - {""}:
                    self._by_name[key].append((tuple(folders), number, row))

    def _find(self, image: str, split: str) -> tuple[int, int] | None:
        *folders, name = _parts(image)
        found = [
            film
            for film in self._by_name.get(name, ())
            if all(a == b for a, b in zip(film[0][::-1], folders[::-1], strict=False))
        ]
        found = [film for film in found if self.blocks[film[1]].split == split] or found
        found = [film for film in found if film[0] == tuple(folders)] or found
        if found[1:]:
            raise InputError(
                f"A reader's '{image}' could be any of {len(found)} images. Give its folders as "
                "predictions.parquet does, or add a column `split`."
            )
        return found[0][1:] if found else None

    def _places(self, reading: Reading) -> list[tuple[int, int] | None]:
        places = list(map(self._find, reading.images, reading.splits))
        if not reading.labels:
            return places
        labels = [block.cohort.images.label.to_numpy()[block.rows] for block in self.blocks]
        pairs = zip(places, reading.labels, strict=True)
        agree = np.array([at is not None and labels[at[0]][at[1]] == label for at, label in pairs])
        same = truly_shared(np.array([at is not None for at in places]), agree)
        return [at if is_same else None for at, is_same in zip(places, same, strict=True)]

    def marks(self, readings: Sequence[Reading]) -> tuple[list[np.ndarray], int]:
        """One reader's [films, classes] for each block, and how many films are in none."""
        marks = [np.full(b.probabilities.shape[1:], IGNORED, np.int8) for b in self.blocks]
        unknown = 0
        for reading in readings:
            for image, place, said in zip(
                reading.images, self._places(reading), reading.marks, strict=True
            ):
                if place is None:
                    unknown += 1
                    continue
                known = marks[place[0]][place[1]]
                if (known + said == 1).any():
                    raise InputError(
                        f"{reading.reader} gives {image} two different labels. Keep one, or give "
                        "the second reading another reader's name."
                    )
                np.maximum(known, said, out=known)
        return marks, unknown
