"""What every job shares on a worker: its set-up, its study and its device."""

import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from orchestrator.allocator import collect_garbage_rarely, keep_freed_memory
from orchestrator.errors import InputError
from orchestrator.storage import Location
from orchestrator.study.store import Store
from orchestrator.sweep import parts
from orchestrator.work import REAL_HOME
from orchestrator.work.outcomes import Done, Ending, Outcome, ending_of

if TYPE_CHECKING:
    from orchestrator.training.devices import Device

Job = Callable[[Store], Iterable[Outcome] | None]
StudyKey = tuple[str, str]  # the study, and this run's heartbeat in it


@lru_cache(maxsize=2)
def open_store(uri: str, heartbeat: str) -> Store:
    """This run's heartbeat tells the study from any other at the same path."""
    require_sight("the study and its weights", heartbeat)
    return Store(Location(uri))


def enter(study: StudyKey) -> Store:
    """The run has made sure that the code of its jobs is trusted."""
    store = open_store(*study)
    parts.finders[:] = [store.code.read]
    return store


def require_sight(what: str, file: str) -> None:
    """Nodes can join at any time, so every worker makes sure of this for itself."""
    with suppress(OSError):
        if Location(file).exists():
            return
    raise InputError(
        f"{socket.gethostname()} cannot see {what} ({file}). Mount it at that path on every node, "
        "or put it in object storage that every node may read."
    )


def set_up() -> None:
    if REAL_HOME in os.environ:  # where the user's caches and credentials are
        os.environ["HOME"] = os.environ[REAL_HOME]
    keep_freed_memory()
    collect_garbage_rarely()


def perform(study: StudyKey, job: Job) -> Iterator[Outcome]:
    """The last outcome, and no other, is an ending."""
    set_up()
    try:
        for outcome in job(enter(study)) or ():
            yield outcome
            if isinstance(outcome, Ending):
                return
    except Exception as error:
        yield ending_of(error)
    else:
        yield Done()


def claim_device(threads: int, gpus: float, **options: Any) -> "Device":
    """`options` are a GPU's."""
    import torch

    from orchestrator.training import gpu, probe
    from orchestrator.training.devices import Device

    torch.set_num_threads(threads)
    # Late in training, gradients and moments underflow, and a CPU is very slow on such numbers.
    torch.set_flush_denormal(True)
    if not gpus:  # it still sees them all
        return Device()
    if problem := probe.gpu_problem():
        raise InputError(f"{socket.gethostname()}: {problem}")
    return gpu.Gpu(gpus, **options)
