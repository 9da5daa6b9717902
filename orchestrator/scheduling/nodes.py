"""What a machine or a cluster has."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Node(NamedTuple):
    cpus: int
    gpus: int
    memory: float


class Cluster(NamedTuple):
    nodes: list[Node]
    can_grow: bool = False  # it has an autoscaler


def room_for(nodes: Iterable[Node], needs: Mapping[str, float]) -> int:
    """How many workers with these needs run at once."""
    cpus, gpus = needs["CPU"], needs["GPU"]
    return sum(int(min(n.cpus // cpus, n.gpus / gpus if gpus else n.cpus)) for n in nodes)
