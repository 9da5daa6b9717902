"""Groups fits that read the same inputs into packs, each one Ray Tune trial."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.views import View
from orchestrator.search.planner import Fit
from orchestrator.study.ledger import FitKey
from orchestrator.sweep.configuration import OWN_SETTINGS, Configuration, Phase

MOST_MEMBERS = 128
MOST_STACKED_WEIGHTS = 4_000_000


@dataclass
class Pack:
    fits: list[Fit]
    epochs: range
    views: list[View] = field(default_factory=list)  # one for each branch, if they are shared
    starts: list[list[str]] = field(default_factory=list)  # each fit's parents' weight files
    workers: int = 1
    threads: int = 1
    resources: dict[str, float] = field(default_factory=dict)  # for each worker

    @property
    def configuration(self) -> Configuration:
        """The first member's, which stands for all in what they share."""
        return self.fits[0].configuration

    @property
    def phase(self) -> Phase:
        return self.configuration.last

    @property
    def is_heads_alone(self) -> bool:
        """Whether it needs no backbone."""
        return bool(self.views) and self.configuration.backbone_is_pristine

    @property
    def fold(self) -> int:
        return self.fits[0].fold


def _stacks(fits: list[Fit], width: int) -> list[list[Fit]]:
    """Sorted, so that members with one optimizer are neighbours and share its step."""
    fits = sorted(fits, key=lambda fit: [getattr(fit.configuration.last, k) for k in OWN_SETTINGS])
    # Cut at fixed widths, the stacks left on resume form again and so find their checkpoints.
    return [fits[start : start + width] for start in range(0, len(fits), width)]


def make_packs(fits: Sequence[Fit], costs: Costs, setbacks: Mapping[FitKey, int]) -> list[Pack]:
    alike: dict[tuple[int, int, str], list[Fit]] = defaultdict(list)
    packs = []
    for fit in fits:
        if fit.configuration.backbone_is_pristine:
            alike[setbacks.get(fit.key, 0), fit.fold, fit.configuration.shape].append(fit)
        else:
            packs.append(Pack([fit], costs.epochs(*fit)))
    for (failures, *_), members in alike.items():
        room = MOST_STACKED_WEIGHTS // costs.head_parameters(members[0].configuration.last)
        width = max(1, min(MOST_MEMBERS, room, len(members)) // 4**failures)
        packs += [Pack(stack, costs.epochs(*members[0])) for stack in _stacks(members, width)]
    # The longest go first, so that no device is left with a long pack at the end.
    return sorted(packs, key=lambda p: -round(math.log2(costs.work(p.configuration, 0))))


def spread(packs: list[Pack], slots: int) -> list[Pack]:
    """Halves the widest stacks until every slot has work."""
    packs = list(packs)
    while len(packs) < slots and (splittable := [p for p in packs if p.views and p.fits[1:]]):
        widest = max(splittable, key=lambda pack: len(pack.fits))
        half = len(widest.fits) // 2
        packs.append(Pack(widest.fits[half:], widest.epochs, widest.views))
        widest.fits = widest.fits[:half]
    return packs
