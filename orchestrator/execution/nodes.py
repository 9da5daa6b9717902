"""What a cluster has, and whether its nodes can do the work."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.errors import InputError, bullets
from orchestrator.scheduling.placement import Node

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
    "charset_normalizer",
    "yaml",
)
MOST_NODES_OF_A_KIND = 1000


def _node(resources: Mapping[str, float]) -> Node:
    memory = resources.get("memory") or math.inf
    return Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)


def cluster_nodes() -> list[Node]:
    """With an autoscaler, the nodes that it may bring up count as well."""
    alive = [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    scaling = ray._private.state.state.get_cluster_config()
    possible = []
    for kind in scaling.node_group_configs if scaling else ():
        node = _node(kind.resources)
        most = (
            MOST_NODES_OF_A_KIND
            if kind.max_count < 0
            else min(kind.max_count, MOST_NODES_OF_A_KIND)
        )
        possible += [node] * (most - sum(one[:2] == node[:2] for one in alive))
    return alive + possible


def on_every_node(work: Callable[[], Any]) -> dict[str, Any]:
    """By node, for those that can run trials. It takes no CPU, so it never waits for one."""
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    task = ray.remote(num_cpus=0)(work)
    pinned = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    answers = ray.get([task.options(scheduling_strategy=where).remote() for where in pinned])
    return {
        f"{n['NodeManagerHostname']} ({n['NodeID'][:8]})": a
        for n, a in zip(nodes, answers, strict=True)
    }


def wait_for_a_worker() -> None:
    """Pending work is what makes an autoscaler at zero workers start one."""
    ray.get(ray.remote(num_cpus=1)(lambda: None).remote())


def check_nodes(files: Mapping[str, str]) -> None:
    """`files` maps what each node must see, such as 'the study', to one file of it."""
    wanted, packages, own_ray = dict(files), PACKAGES, ray.__version__

    # Nested, so that it travels by value and runs even where this package cannot be imported.
    def inspect() -> list[str]:
        from importlib.metadata import version
        from importlib.util import find_spec

        if lacking := [name for name in packages if not find_spec(name)]:
            return [f"lacks {', '.join(lacking)}. Install cxr-orchestrator there."]
        if version("ray") != own_ray:
            return [f"has Ray {version('ray')}. Install Ray {own_ray} there."]
        from orchestrator.errors import InputError
        from orchestrator.execution.privacy import restore_home
        from orchestrator.work.worker import require_sight

        restore_home()
        problems = []
        for what, file in wanted.items():
            try:
                require_sight(what, file, "")
            except InputError as error:
                problems.append(str(error).strip())
        return problems

    found = on_every_node(inspect)
    if lines := [f"{node} {problem}" for node, problems in found.items() for problem in problems]:
        raise InputError(f"Some nodes cannot take part.{bullets(lines)}")
