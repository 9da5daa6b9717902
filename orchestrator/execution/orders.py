"""What a run sends to Ray's driver. Each ticket comes back with its job's outcomes."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.work.outcomes import Outcome

Needs = dict[str, float]  # one worker's CPU and GPU
Tell = Callable[[int, Outcome], None]
CALLERS_RUNTIME = "ORCHESTRATOR_RUNTIME_ENV"  # a variable, with the caller's own as JSON
DRIVER = -1  # the ticket of the driver's own ending


class Parcel(NamedTuple):
    """A job, which only its worker opens, so that the driver imports nothing for it."""

    ticket: int
    content: bytes

    def perform(self) -> Iterator[Outcome]:
        from orchestrator.work.worker import perform

        return perform(*pickle.loads(self.content))


@dataclass(frozen=True)
class Survey:
    ticket: int
    wanted: list[Needs]


@dataclass(frozen=True)
class Train:
    parcel: Parcel = field(repr=False)
    needs: Needs
    workers: int
    most: float  # at once


@dataclass(frozen=True)
class Map:
    parcels: list[Parcel]
    needs: Needs
    at_once: int


@dataclass(frozen=True)
class OnEveryNode:
    parcel: Parcel
    gpus_only: bool


Order = Survey | Train | Map | OnEveryNode
