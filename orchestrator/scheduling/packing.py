"""Groups fits into stacks, which take their steps as one, and stacks into packs, each one trial."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.views import View
from orchestrator.search.planner import Fit
from orchestrator.study.ledger import FitKey
from orchestrator.sweep.catalog import OPTIMIZERS
from orchestrator.sweep.configuration import OWN_SETTINGS, Configuration, Phase
from orchestrator.text import short_hash

MOST_MEMBERS = 128
MOST_STACKED_WEIGHTS = 4_000_000
MOST_LANES = 8  # more gain nothing on an H100
MOST_STACKS_IN_A_PACK = 32


@dataclass(eq=False)
class Stack:
    """One fit whose backbone learns, or several heads that read the same inputs."""

    fits: list[Fit]
    epochs: range
    views: list[View] = field(default_factory=list)  # one for each branch, if they are shared
    starts: list[list[str]] = field(default_factory=list)  # each fit's parents' weight files
    pause: int | None = None  # after so many epochs, a lone fit is scored and waits
    room: float = math.inf  # the most bytes that its state may take, to wait on the disk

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

    @property
    def keys(self) -> list[FitKey]:
        return [fit.key for fit in self.fits]

    @cached_property
    def kind(self) -> str:
        """Equal for stacks whose steps run the same operations."""
        phases = [fit.configuration.last for fit in self.fits]
        optimizers = sorted({(p.optimizer, bool(p.momentum), bool(p.weight_decay)) for p in phases})
        shared = self.phase.model_dump(mode="json", exclude={*OWN_SETTINGS, "epochs"})
        several = len({phase.lr for phase in phases}) > 1, len(phases) > 1
        smooths = any(phase.label_smoothing for phase in phases)
        return short_hash([shared, optimizers, several, smooths, bool(self.views)])


class Thrift(NamedTuple):
    """How a pack saves a GPU's memory."""

    lanes: int = MOST_LANES
    streams: bool = False  # its data, instead of keeping it there
    replays: bool = True  # a graph holds about twice what an eager step does


@dataclass(eq=False)
class Pack:
    stacks: list[Stack]  # of one shape, so that each takes about the memory that the first does
    workers: int = 1
    threads: int = 1
    resources: dict[str, float] = field(default_factory=dict)  # for each worker
    thrift: Thrift = field(default_factory=Thrift)
    eager: dict[str, str] = field(default_factory=dict)  # kinds that are not replayed, and why
    tells_curves: bool = False


def _cut(fits: list[Fit], width: int) -> list[list[Fit]]:
    """Sorted, so that members with one optimizer are neighbours and share its step."""
    fits = sorted(fits, key=lambda fit: [getattr(fit.configuration.last, k) for k in OWN_SETTINGS])
    # Cut at fixed widths, the stacks left on resume form again and so find their checkpoints.
    return [fits[start : start + width] for start in range(0, len(fits), width)]


def make_stacks(
    fits: Sequence[Fit],
    costs: Costs,
    setbacks: Mapping[FitKey, int],
    alone: Collection[FitKey] = (),
) -> list[Stack]:
    """A fit that pauses trains `alone`, so that it finds its checkpoint whoever else goes on."""
    alike: dict[tuple[int, int, str], list[Fit]] = defaultdict(list)
    stacks = []
    for fit in fits:
        if fit.configuration.can_stack and fit.key not in alone:
            alike[setbacks.get(fit.key, 0), fit.fold, fit.configuration.shape].append(fit)
        else:
            stacks.append(Stack([fit], costs.epochs(*fit)))
    for (failures, *_), members in alike.items():
        room = MOST_STACKED_WEIGHTS // costs.head_parameters(members[0].configuration.last)
        width = max(1, min(MOST_MEMBERS, room, len(members)) // 4**failures)
        stacks += [Stack(some, costs.epochs(*members[0])) for some in _cut(members, width)]

    def length(stack: Stack) -> tuple[int, bool]:
        """Only roughly, so that a configuration's folds stay together."""
        is_slow = (
            not getattr(OPTIMIZERS.get(stack.phase.optimizer), "fused", False)
            and not stack.fits[1:]
        )
        return round(math.log2(costs.work(stack.configuration, 0))), is_slow

    # The longest go first, so that no device is left with a long one at the end.
    return sorted(stacks, key=length, reverse=True)


def spread(stacks: list[Stack], slots: int) -> list[Stack]:
    """Halves the widest stacks until every slot has work."""
    stacks = list(stacks)
    while len(stacks) < slots and (splittable := [s for s in stacks if s.views and s.fits[1:]]):
        widest = max(splittable, key=lambda stack: len(stack.fits))
        half = len(widest.fits) // 2
        stacks[stacks.index(widest)] = replace(widest, fits=widest.fits[:half])
        stacks.append(replace(widest, fits=widest.fits[half:]))
    return stacks


def packs_for_gpus(
    stacks: Sequence[Stack], costs: Costs, gpus: int, setbacks: Mapping[FitKey, int], can_grow: bool
) -> list[Pack]:
    """Large enough to fill a GPU's lanes, and no larger than one GPU's share of the work."""
    alike: dict[tuple[int, bool, str], list[Stack]] = defaultdict(list)
    for stack in stacks:
        failures = setbacks.get(stack.fits[0].key, 0)
        alike[failures, bool(stack.views), stack.configuration.shape].append(stack)

    def work(some: Sequence[Stack]) -> float:
        return sum(len(stack.fits) * costs.work(*stack.fits[0]) for stack in some)

    largest = MOST_LANES if can_grow else MOST_STACKS_IN_A_PACK  # to leave work for new nodes
    share, packs = work(stacks) / gpus, list[Pack]()
    for (failures, *_), some in alike.items():
        most = max(1, min(largest, len(some)) // 4**failures)
        count = min(len(some), max(math.ceil(len(some) / most), math.ceil(work(some) / share)))
        # The first sets the number of lanes, and so should be the one that needs most memory.
        some = sorted(some, key=lambda stack: (-len(stack.fits), stack.phase.optimizer == "sgd"))
        packs += [Pack(some[start::count]) for start in range(count)]
    return packs
