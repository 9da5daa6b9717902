"""How much of the machine or cluster each pack asks for."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from orchestrator.errors import InputError
from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.packing import MOST_STACKED_WEIGHTS, Pack
from orchestrator.sweep.schema import Resources

LIGHT_GPU_SHARE = 0.25


class Node(NamedTuple):
    cpus: int
    gpus: int
    memory: float


@dataclass(frozen=True)
class Placement:
    nodes: list[Node]
    asked: Resources

    def __post_init__(self) -> None:
        if not self._usable:
            cpus, gpus = self.asked.cpus or 1, self.asked.gpus or 0
            raise InputError(
                f"resources: no node can give a fit {cpus} CPUs and {gpus:g} GPUs. The largest has "
                f"{max(n.cpus for n in self.nodes)} CPUs and {max(n.gpus for n in self.nodes)} "
                "GPUs. Lower resources.cpus or resources.gpus, or remove them."
            )
        if (room := self.slots(light=False)) < self.asked.workers:
            raise InputError(
                f"resources.workers: no node or set of nodes has room for {self.asked.workers} "
                f"workers, only for {room}. Lower it, or add nodes."
            )

    @cached_property
    def _usable(self) -> list[Node]:
        cpus, gpus = self.asked.cpus or 1, self.asked.gpus or 0
        able = [node for node in self.nodes if node.cpus >= cpus and node.gpus >= gpus]
        return [node for node in able if node.gpus and self.asked.gpus != 0] or able

    def gpus(self, *, light: bool) -> float:
        if self.asked.gpus is not None:
            return self.asked.gpus
        return (LIGHT_GPU_SHARE if light else 1) if self._usable[0].gpus else 0

    def _room(self, cpus: float, gpus: float) -> int:
        return sum(
            int(min(n.cpus // cpus, n.gpus / gpus if gpus else n.cpus)) for n in self._usable
        )

    def slots(self, *, light: bool = True) -> int:
        """How many workers run at once."""
        return self._room(self.asked.cpus or 1, self.gpus(light=light))

    def at_once(self, pack: Pack) -> int:
        """How many packs like this one run side by side."""
        return max(1, self._room(pack.resources["CPU"], pack.resources["GPU"]) // pack.workers)

    def cpus_for(self, memory: float) -> int:
        """Memory is reserved through CPUs, since work that asks for the same can share a worker."""
        share = min(node.memory / node.cpus for node in self._usable)
        return min(max(1, math.ceil(memory / share)), max(node.cpus for node in self._usable))

    def assign(self, pack: Pack, costs: Costs, fits_in_sweep: int, crashes: int) -> None:
        configuration, nodes = pack.configuration, self._usable
        light = pack.is_heads_alone and costs.head_parameters(pack.phase) <= MOST_STACKED_WEIGHTS
        gpus, most = self.gpus(light=light), max(node.cpus for node in nodes)
        # Rounding varies with threads, so they follow the whole sweep and not what is left of it.
        threads = 1 if light or gpus else sum(node.cpus for node in nodes) // fits_in_sweep
        if not gpus:
            threads = max(threads, self.cpus_for(costs.memory(configuration, len(pack.fits))))
        pack.threads = self.asked.cpus or min(max(threads, 1), most)
        # Each worker needs two images of a batch, for batch norm's sake.
        team = max(1, min(self.asked.workers, pack.phase.batch_size // 2))
        pack.workers = 1 if pack.phase.trainable == "head" else team
        cpus = min(pack.threads * 2**crashes, most)
        if pack.workers > 1:  # the whole team must fit at once
            pack.threads = cpus = self.asked.cpus or 1
        pack.resources = {"CPU": cpus, "GPU": 1 if gpus and crashes else gpus}
