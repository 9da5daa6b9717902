"""What a cluster has, and jobs that run once on each of its nodes."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator import node_copies
from orchestrator.execution.orders import Needs, OnEveryNode, Survey, Tell, Train
from orchestrator.scheduling.nodes import Cluster, Node, room_for
from orchestrator.work.outcomes import Done, Refused

PACKAGES = (
    "torch",
    "torchvision",
    "timm",
    "pandas",
    "pyarrow",
    "pydantic",
    "safetensors",
    "PIL",
    "pydicom",
    "imagecodecs",
    "tifffile",
    "charset_normalizer",
    "yaml",
)
# An autoscaler looks every 5 s. If it has launched nothing by now, it has no such node.
AUTOSCALER_SECONDS = 15
# Pending trials are what makes it add nodes.
TRIALS_AHEAD = 64
SECONDS_BETWEEN_LOOKS = 5
SECONDS_TO_DROP_COPIES = 20


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def is_alive(node_id: str) -> bool:
    return any(node["NodeID"] == node_id for node in _alive())


def _status() -> Any:
    return get_cluster_status(ray.get_runtime_context().gcs_address)


def has_autoscaler() -> bool:
    """Only a node that an autoscaler has started has an instance's id."""
    with suppress(Exception):  # a cluster that cannot say is taken as it is
        status = _status()
        return any(one.instance_id for one in status.active_nodes + status.idle_nodes)
    return False


def _nodes() -> list[Node]:
    def node(resources: Mapping[str, float]) -> Node:
        memory = resources.get("memory") or math.inf
        return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)

    return [node(one["Resources"]) for one in _alive()]


def _demand(wanted: list[Needs]) -> Any:
    return ray.util.placement_group([{k: n for k, n in one.items() if n} for one in wanted])


def _ask_for(wanted: list[Needs], can_grow: bool) -> None:
    group, deadline = _demand(wanted), time.monotonic() + AUTOSCALER_SECONDS
    while not group.wait(1) and time.monotonic() < deadline:
        if can_grow and ((status := _status()).pending_launches or status.pending_nodes):
            deadline = time.monotonic() + AUTOSCALER_SECONDS
    ray.util.remove_placement_group(group)


def survey(order: Survey, tell: Tell, can_grow: bool) -> None:
    if order.wanted:
        _ask_for(order.wanted, can_grow)
    tell(order.ticket, Done(Cluster(_nodes(), can_grow)))


class Capacity:
    """How many trials the cluster has room for."""

    def __init__(self, can_grow: bool) -> None:
        self.can_grow, self._nodes, self._seen = can_grow, list[Node](), -math.inf
        self._next_team: Any = None

    def admits(self, order: Train, busy: Iterable[Train]) -> bool:
        if time.monotonic() - self._seen > SECONDS_BETWEEN_LOOKS:
            self._nodes, self._seen = _nodes(), time.monotonic()
        rooms: dict[tuple[float, ...], int] = {}

        def share(one: Train) -> float:
            if (key := (*one.needs.values(), one.workers)) not in rooms:
                ahead = TRIALS_AHEAD if self.can_grow and one.workers == 1 else 0
                rooms[key] = max(1, room_for(self._nodes, one.needs) // one.workers + ahead)
            return 1 / min(rooms[key], one.most)

        has_room = sum(map(share, [*busy, order])) <= 1 + 1e-9
        # A team gives up if its workers wait too long, so something else asks for its nodes.
        if has_room and self._next_team:
            ray.util.remove_placement_group(self._next_team)
            self._next_team = None
        elif self.can_grow and order.workers > 1 and not (has_room or self._next_team):
            self._next_team = _demand([order.needs] * order.workers)
        return has_room


def _each_node(work: Callable[[], Any], resource: str, timeout: float | None) -> dict[str, Any]:
    """It takes no CPU, so it never waits for one. Its process ends, and so frees any GPU."""
    nodes = [node for node in _alive() if node["Resources"].get(resource)]
    sees_gpus = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
    task = ray.remote(num_cpus=0, max_calls=1, runtime_env=sees_gpus)(work)
    pinned = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    answers = [task.options(scheduling_strategy=where).remote() for where in pinned]
    names = (f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})" for node in nodes)
    return dict(zip(names, ray.get(answers, timeout=timeout), strict=True))


def on_every_node(order: OnEveryNode, tell: Tell) -> None:
    (ticket, content), packages, own_ray = order.parcel, PACKAGES, ray.__version__

    # Nested, so that it travels by value and runs even where this package cannot be imported.
    def perform() -> Any:
        from importlib.metadata import version
        from importlib.util import find_spec

        if lacking := [name for name in packages if not find_spec(name)]:
            return f"it lacks {', '.join(lacking)}. Install cxr-orchestrator there."
        if version("ray") != own_ray:
            return f"it has Ray {version('ray')}. Install Ray {own_ray} there."
        from orchestrator.execution.orders import Parcel

        *_, ending = Parcel(ticket, content).perform()
        return ending

    found = _each_node(perform, "GPU" if order.gpus_only else "CPU", None)
    tell(ticket, Done({node: Refused(e) if isinstance(e, str) else e for node, e in found.items()}))


def drop_copies(study: str) -> None:
    """Patients' pixels are not left behind in the nodes' temporary folders."""
    _each_node(lambda: node_copies.drop(study), "CPU", SECONDS_TO_DROP_COPIES)
