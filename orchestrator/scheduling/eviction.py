"""Keeps the cache within its budget."""

import shutil
from collections import Counter

from orchestrator.scheduling.sharing import Wanted
from orchestrator.search.planner import Fit
from orchestrator.storage import Location
from orchestrator.study.cache import pixel_shards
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


def _evict(store: Store, kind: str, wanted: set[Location], room: float) -> None:
    """Deletes other folders until they fit. Plain views, which most fits read, go last."""
    spare = {folder: size for folder, size in _cached(store, kind).items() if folder not in wanted}
    excess = sum(spare.values()) - room
    for folder in sorted(spare, key=lambda folder: folder.name == "plain"):
        if excess > 0:
            folder.delete()
            excess -= spare[folder]


def make_room(store: Store, wanted: dict[str, Wanted], budget: float) -> None:
    folders = {store.cache / name for name in wanted}
    _evict(store, "views", folders, budget - sum(one.size for one in wanted.values()))


def admit_sizes(store: Store, fits: list[Fit], budget: float) -> list[Fit]:
    """The fits whose image sizes the cache has room for at once. One size always has room."""
    per_pixel = store.info["images"] * store.info["channels"]
    admitted: list[int] = []
    for size in dict.fromkeys(fit.configuration.last.image_size for fit in fits):
        if not admitted or per_pixel * sum(side**2 for side in (*admitted, size)) <= budget:
            admitted.append(size)
    wanted = {pixel_shards(store, store.info, size).folder for size in admitted}
    _evict(store, "pixels", wanted, budget - per_pixel * sum(side**2 for side in admitted))
    return [fit for fit in fits if fit.configuration.last.image_size in admitted]
