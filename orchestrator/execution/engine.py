"""All that a run asks of Ray. Jobs are handed over at once, and their outcomes are collected."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from orchestrator.execution.client import RayEngine
from orchestrator.execution.orders import Needs
from orchestrator.scheduling.nodes import Cluster
from orchestrator.storage import Location
from orchestrator.work.outcomes import Outcome
from orchestrator.work.worker import Job, StudyKey


class Engine(Protocol):
    is_private: bool  # it was started for this run, on this machine
    sharing_overhead: float  # of computing any view, as `worth_sharing` counts it

    def survey(self, wanted: Sequence[Needs] = ()) -> Cluster:
        """The nodes, once an autoscaler has had its chance to make room for the `wanted`."""

    def train(self, job: Job, needs: Needs, workers: int, most: float = math.inf) -> None:
        """As one of at `most` so many trials of Ray Tune. A job of several workers starts them."""

    def map(self, jobs: Sequence[Job], needs: Needs, at_once: int) -> None:
        """With Ray Data, when the jobs of earlier calls have ended."""

    def on_every_node(self, job: Job, *, gpus_only: bool) -> None:
        """Its `Done` holds each node's ending, by name."""

    def collect(self) -> list[tuple[Job, Outcome]]:
        """Waits for at least one."""

    def close(self) -> None:
        """Ends all work."""


# It gets the study, Ray's log, and a function to call while it waits, which raises to stop the run.
EngineKind = Callable[[StudyKey, Location, Callable[[], None]], Engine]
_kinds: list[EngineKind] = [RayEngine]


def start_engine(study: StudyKey, log: Location, check: Callable[[], None]) -> Engine:
    return _kinds[-1](study, log, check)


@contextmanager
def using(kind: EngineKind) -> Iterator[None]:
    """Runs in this block use another engine."""
    _kinds.append(kind)
    try:
        yield
    finally:
        _kinds.pop()
