"""Decides which views are computed once for all, within the cache's budget."""

import shutil
from collections import Counter, defaultdict
from typing import NamedTuple

from orchestrator.search.costs import Costs
from orchestrator.search.packing import Pack
from orchestrator.search.planner import Fit
from orchestrator.search.views import View, views_of
from orchestrator.storage import Location
from orchestrator.study.cache import pixel_shards
from orchestrator.study.store import Store


class Wanted(NamedTuple):
    view: View
    epoch: int | None
    size: int


def _cached(store: Store, kind: str) -> dict[Location, int]:
    """The bytes in each folder of views, or of pixels."""
    sizes: Counter[Location] = Counter()
    for name, entry in (store.cache / kind).files().items():
        sizes[(store.cache / kind / name).parent] += entry.size
    return sizes


def view_budget(store: Store, cache_gb: float) -> float:
    """Never more than half of the room that the disk has for it."""
    if not store.root.is_local:
        return cache_gb * 1e9
    room = shutil.disk_usage(store.root.uri).free + sum(_cached(store, "views").values())
    return min(cache_gb * 1e9, room / 2)


def share_views(
    packs: list[Pack], costs: Costs, budget: float, *, on_gpus: bool = False
) -> tuple[list[Pack], dict[str, Wanted]]:
    """The packs to run now, and the views to compute first, by folder.

    Packs whose views would fit later wait for another round. Those whose views never fit, or
    that share them with no other, compute their own.
    """
    readers: dict[tuple[object, ...], list[tuple[Pack, list[View]]]] = defaultdict(list)
    for pack in packs:
        views = views_of(pack.configuration, costs.backbones.of(pack.phase))
        # Early stages' maps are large: they pay on a CPU, and would keep a GPU waiting for a disk.
        if views and (pack.configuration.backbone_is_pristine or not on_gpus):
            readers[pack.epochs, *(view.folder(0) for view in views)].append((pack, views))
    chosen: dict[str, Wanted] = {}
    waiting: set[int] = set()
    for group in readers.values():
        first, views = group[0]
        wanted = {
            view.folder(epoch): Wanted(
                view, epoch, view.bytes_per_image() * len(costs.folds.labels)
            )
            for view in views
            for epoch in view.epochs(first.epochs)
        }
        lone = len(group) == costs.folds.count == 1 and first.phase.augmentation.active
        if lone or sum(one.size for one in wanted.values()) > budget:
            continue
        if sum(one.size for one in (chosen | wanted).values()) > budget:
            waiting.update(id(pack) for pack, _ in group)
            continue
        chosen |= wanted
        for pack, its_views in group:
            pack.views = its_views
    return [pack for pack in packs if id(pack) not in waiting], chosen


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
