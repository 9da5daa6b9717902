"""Decides which views are computed once for all, within the cache's budget."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.packing import Stack
from orchestrator.scheduling.views import View, views_of
from orchestrator.sweep.schema import Sweep

# Costs as pixels passed through a common backbone, since they are needed before any has been seen.
BUILDING_A_BACKBONE, STARTING_RAY_DATAS_WORKERS = 1e6, 1e7


def worth_sharing(sweep: Sweep, images: int, overhead: float = STARTING_RAY_DATAS_WORKERS) -> bool:
    """Whether the sweep's frozen passes take longer than importing PyTorch in further workers.

    It asks about the whole sweep, so that a resumed run does as the first one did.
    """
    passes, stacks = 0.0, set[str]()
    for one in sweep.known_configurations:
        if (stack := one.shape if one.can_stack else one.id) not in stacks:
            stacks.add(stack)
            for phase in (phase for phase in one.phases if phase.trainable != "all"):
                epochs = 1 if phase.has_fixed_features else phase.epochs
                passes += BUILDING_A_BACKBONE + images * phase.image_size**2 * epochs
            if passes and (
                sweep.search.method != "grid" or passes * sweep.validation.likely_fits > overhead
            ):
                return True
    return False


class Wanted(NamedTuple):
    view: View
    epoch: int | None
    size: int


def _wanted(views: Iterable[View], epochs: range, images: int) -> dict[str, Wanted]:
    return {
        view.folder(epoch): Wanted(view, epoch, view.bytes_per_image() * images)
        for view in views
        for epoch in view.epochs(epochs)
    }


def views_read(stacks: Iterable[Stack], images: int) -> dict[str, Wanted]:
    """By their folder in the cache."""
    readers = {(one.epochs, *(view.folder(0) for view in one.views)): one for one in stacks}
    return {
        folder: wanted
        for stack in readers.values()
        for folder, wanted in _wanted(stack.views, stack.epochs, images).items()
    }


def share_views(
    stacks: list[Stack],
    costs: Costs,
    budget: float,
    under_way: Iterable[Stack] = (),
    *,
    on_gpus: bool = False,
    failed: Collection[str] = (),
) -> list[Stack]:
    """Gives stacks their views, and returns those that can start.

    Stacks whose views would fit later wait. Those whose views never fit, are shared with no other
    or have `failed`, compute their own.
    """
    readers: dict[tuple[object, ...], list[tuple[Stack, list[View]]]] = defaultdict(list)
    for stack in stacks:
        views = views_of(stack.configuration, costs.backbones.of(stack.phase))
        # Early stages' maps are large: they pay on a CPU, and would keep a GPU waiting for a disk.
        if views and (stack.configuration.backbone_is_pristine or not on_gpus):
            readers[stack.epochs, *(view.folder(0) for view in views)].append((stack, views))
    images, waiting = len(costs.folds.labels), set[Stack]()
    chosen = views_read(under_way, images)
    for group in readers.values():
        first, views = group[0]
        wanted = _wanted(views, first.epochs, images)
        lone = len(group) == costs.folds.in_a_repeat == 1 and first.phase.augmentation.active
        too_large = sum(one.size for one in wanted.values()) > budget
        if lone or too_large or not wanted.keys().isdisjoint(failed):
            continue
        if sum(one.size for one in (chosen | wanted).values()) > budget:
            waiting.update(stack for stack, _ in group)
            continue
        chosen |= wanted
        for stack, its_views in group:
            stack.views = its_views
    return [stack for stack in stacks if stack not in waiting]
