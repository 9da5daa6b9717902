"""How much of the machine or cluster each pack asks for."""

import math
from dataclasses import dataclass
from functools import cached_property

from orchestrator.errors import InputError
from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.nodes import Cluster, Node, room_for
from orchestrator.scheduling.packing import MOST_STACKED_WEIGHTS, Pack, Stack
from orchestrator.sweep.schema import Resources

GROWTH = 4


@dataclass(frozen=True)
class Placement:
    cluster: Cluster
    asked: Resources

    def __post_init__(self) -> None:
        if not self._usable:
            cpus, gpus = self.asked.cpus or 1, self.asked.gpus or 0
            most_cpus, most_gpus, _ = map(max, zip(*self.cluster.nodes, strict=True))
            raise InputError(
                f"resources: no node can give a fit {cpus} CPUs and {gpus:g} GPUs. The largest has "
                f"{most_cpus} CPUs and {most_gpus} GPUs. Lower resources.cpus or resources.gpus, "
                "or remove them."
            )
        if self.slots < self.asked.workers:
            raise InputError(
                f"resources.workers: no node or set of nodes has room for {self.asked.workers} "
                f"workers, only for {self.slots}. Lower it, or add nodes."
            )

    @cached_property
    def _usable(self) -> list[Node]:
        cpus, gpus = self.asked.cpus or 1, self.asked.gpus or 0
        able = [node for node in self.cluster.nodes if node.cpus >= cpus and node.gpus >= gpus]
        return [node for node in able if node.gpus and self.asked.gpus != 0] or able

    @property
    def gpus(self) -> float:
        """For one worker."""
        return min(1, self._usable[0].gpus) if self.asked.gpus is None else self.asked.gpus

    @property
    def slots(self) -> int:
        """How many workers train at once."""
        return room_for(self._usable, {"CPU": self.asked.cpus or 1, "GPU": self.gpus})

    @property
    def slots_soon(self) -> int:
        """An autoscaler adds a node only for a pack that is waiting."""
        return self.slots * (GROWTH if self.cluster.can_grow else 1)

    @property
    def cpus(self) -> int:
        """Of all nodes, whether or not they train."""
        return sum(node.cpus for node in self.cluster.nodes)

    def at_once(self, pack: Pack) -> int:
        """How many packs like this one run side by side."""
        return max(1, room_for(self._usable, pack.resources) // pack.workers)

    def cpus_for(self, memory: float) -> int:
        """Memory is reserved through CPUs, since work that asks for the same can share a worker."""
        share = min(node.memory / node.cpus for node in self._usable)
        return min(max(1, math.ceil(memory / share)), max(node.cpus for node in self._usable))

    def threads(self, fits_in_study: int, *, light: bool, memory: float = 0) -> int:
        """Rounding varies with threads, so they follow the whole study and not what is left."""
        if self.asked.cpus or self.gpus:
            return self.asked.cpus or 1
        spare = 1 if light else sum(node.cpus for node in self._usable) // fits_in_study
        return min(max(spare, self.cpus_for(memory)), max(node.cpus for node in self._usable))

    def team(self, stack: Stack) -> int:
        """Each worker needs two images of a batch, for batch norm's sake."""
        most = 1 if stack.phase.trainable == "head" else stack.phase.batch_size // 2
        return max(1, min(self.asked.workers, most))

    def assign(self, pack: Pack, costs: Costs, fits_in_study: int, crashes: int) -> None:
        stack = pack.stacks[0]
        light = stack.is_heads_alone and costs.head_parameters(stack.phase) <= MOST_STACKED_WEIGHTS
        memory = costs.memory(stack.configuration, len(stack.fits))
        pack.threads = self.threads(fits_in_study, light=light, memory=memory)
        pack.workers = self.team(stack)
        cpus = min(pack.threads * 2**crashes, max(node.cpus for node in self._usable))
        if pack.workers > 1:  # the whole team must fit at once
            pack.threads = cpus = self.asked.cpus or 1
        pack.resources = {"CPU": cpus, "GPU": 1 if self.gpus and crashes else self.gpus}
