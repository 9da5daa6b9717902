"""Which of the fits that could start the disk has room for. Those under way come first."""

from collections.abc import Collection

from orchestrator.scheduling.costs import Costs
from orchestrator.search.planner import Fit
from orchestrator.sweep.configuration import Framing


def admit_parents(
    fits: list[Fit], parents: Collection[str], costs: Costs, room: float, slots: int
) -> list[Fit]:
    """Earlier phases' weights wait on disk for the next, so only so many are trained ahead."""
    admitted = list[Fit]()
    for fit in fits:
        if is_parent := fit.configuration.id in parents:
            room -= 4 * costs.learned_parameters(fit.configuration)
        if not is_parent or room >= 0 or len(admitted) < slots:
            admitted.append(fit)
    return admitted


def admit_sizes(
    under_way: list[Fit], fits: list[Fit], bytes_per_pixel: int, budget: float
) -> dict[Framing, int]:
    """The framings that the cache can hold at once, with their bytes. One always has room."""
    held = {fit.configuration.last.framing for fit in under_way}
    admitted = {framing: bytes_per_pixel * framing.size**2 for framing in held}
    for framing in dict.fromkeys(fit.configuration.last.framing for fit in fits):
        if not admitted or sum(admitted.values()) + bytes_per_pixel * framing.size**2 <= budget:
            admitted[framing] = bytes_per_pixel * framing.size**2
    return admitted
