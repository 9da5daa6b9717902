"""Keeps the cache within its budget."""

import shutil
from collections import Counter
from collections.abc import Mapping

from orchestrator.storage import Location
from orchestrator.study.store import Store


def _cached(store: Store, kind: str) -> dict[Location, int]:
    """The bytes in each folder of views, or of pixels."""
    sizes: Counter[Location] = Counter()
    for name, entry in (store.cache / kind).files().items():
        sizes[(store.cache / kind / name).parent] += entry.size
    return sizes


def disk_budget(store: Store, cache_gb: float, held: float) -> float:
    """Never more than half of the room that the disk has for files that now take `held` bytes."""
    if not store.root.is_local:
        return cache_gb * 1e9
    return min(cache_gb * 1e9, (shutil.disk_usage(store.root.uri).free + held) / 2)


def view_budget(store: Store, cache_gb: float) -> float:
    return disk_budget(store, cache_gb, sum(_cached(store, "views").values()))


def make_room(store: Store, kind: str, wanted: Mapping[Location, int], budget: float) -> None:
    """Deletes other folders until the `wanted` bytes fit. Plain views, read by most, go last."""
    spare = {folder: size for folder, size in _cached(store, kind).items() if folder not in wanted}
    excess = sum(spare.values()) + sum(wanted.values()) - budget
    for folder in sorted(spare, key=lambda folder: folder.name == "plain"):
        if excess > 0:
            folder.delete()
            excess -= spare[folder]
