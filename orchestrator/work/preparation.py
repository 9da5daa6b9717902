"""Jobs that come before any training: checking a node, importing PyTorch, fetching weights."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.models.weights import ensure_backbones
from orchestrator.study.backbones import Backbones
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Configuration
from orchestrator.work.outcomes import Done
from orchestrator.work.worker import require_sight


@dataclass(eq=False)
class SeeData:
    witness: str | None  # a file of the data that the run has seen

    def __call__(self, store: Store) -> None:
        if self.witness:
            require_sight("the data", self.witness)


class TryGpu:
    def __call__(self, store: Store) -> Iterator[Done]:
        from orchestrator.training.probe import gpu_problem

        yield Done(gpu_problem())


@dataclass(eq=False)
class WarmUp:
    """The imports that later jobs would wait seconds for."""

    backbones: bool
    gpu: bool = False

    def __call__(self, store: Store) -> None:
        importlib.import_module("orchestrator.work.stack")
        if self.backbones:
            importlib.import_module("orchestrator.models.backbone")
        if self.gpu:
            from orchestrator.training.probe import gpu_problem

            gpu_problem()


@dataclass(eq=False)
class FetchWeights:
    configurations: list[Configuration]
    base: str
    seed: int

    def __call__(self, store: Store) -> Iterator[Done]:
        yield Done(ensure_backbones(Backbones(store), self.configurations, self.base, self.seed))
