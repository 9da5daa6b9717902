"""The disposable cache: decoded pixels and views, in shards of consecutive images."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from orchestrator.errors import DamagedFileError
from orchestrator.storage import Location
from orchestrator.study.arrays import read_shard
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Framing


def shard_ranges(images: int) -> list[range]:
    """Small sets get small shards, so that every core has work."""
    size = min(max(32, math.ceil(images / 64)), 512)
    return [range(start, min(start + size, images)) for start in range(0, images, size)]


@dataclass(frozen=True)
class Shards:
    """One array with a row for each image, in several files."""

    folder: Location
    images: int

    def file(self, shard: int) -> Location:
        return self.folder / f"{shard:06d}.arrow"

    def missing(self) -> list[int]:
        present = self.folder.files()
        return [i for i in range(len(self.ranges)) if self.file(i).name not in present]

    @cached_property
    def ranges(self) -> list[range]:
        return shard_ranges(self.images)

    @cached_property
    def _opened(self) -> dict[int, tuple[np.ndarray, dict[str, Any]]]:
        return {}

    def read(self, shard: int) -> tuple[np.ndarray, dict[str, Any]]:
        if shard not in self._opened:
            try:
                self._opened[shard] = read_shard(self.file(shard))
            except FileNotFoundError:
                raise DamagedFileError(self.file(shard)) from None
        return self._opened[shard]

    def take(self, rows: np.ndarray) -> np.ndarray:
        size = len(self.ranges[0])
        return np.array([self.read(row // size)[0][row % size] for row in rows.tolist()])

    def seconds(self) -> float:
        """How long it took to compute."""
        return sum(self.read(shard)[1]["seconds"] for shard in range(len(self.ranges)))


def pixel_shards(store: Store, info: dict[str, Any], framing: Framing) -> Shards:
    size, *others = framing
    name = f"pixels/{info['key']}/{size}x{size}x{info['channels']}"
    name += "".join(f"-{one}" for one in others if one) if framing != Framing(size) else ""
    return Shards(store.cache / name, info["images"])


def view_shards(store: Store, folder: str) -> Shards:
    return Shards(store.cache / folder, store.info["images"])
