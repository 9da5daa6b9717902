"""Decides which views are computed once for all, within the cache's budget."""

from collections import defaultdict
from typing import NamedTuple

from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.packing import Pack
from orchestrator.scheduling.views import View, views_of


class Wanted(NamedTuple):
    view: View
    epoch: int | None
    size: int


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
