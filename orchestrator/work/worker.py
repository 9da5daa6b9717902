"""What every task and trial shares on a worker: its set-up, and how it reports trouble."""

import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from orchestrator.allocator import collect_garbage_rarely, keep_freed_memory
from orchestrator.errors import DamagedFileError, InputError, OrchestratorError, is_full_disk
from orchestrator.execution.privacy import restore_home
from orchestrator.storage import Location
from orchestrator.study.store import Store

if TYPE_CHECKING:
    import torch

Outcome = dict[str, Any]
StudyKey = tuple[str, str]  # what `open_store` takes


class ShardError(OrchestratorError):
    def __str__(self) -> str:
        return f"Preparing the images failed ({self.args[0]}). `logs STUDY --ray` says more."


@lru_cache(maxsize=2)
def open_store(uri: str, heartbeat: str) -> Store:
    """This run's heartbeat tells the study from any other at the same path."""
    require_sight("the study", heartbeat)
    return Store(Location(uri))


def require_sight(what: str, file: str, who: str | None = None) -> None:
    """Nodes can join at any time, so every worker makes sure of this for itself."""
    with suppress(OSError):
        if Location(file).exists():
            return
    raise InputError(
        f"{socket.gethostname() if who is None else who} cannot see {what} ({file}). Mount it at "
        "that path on every node, or put it in object storage that every node may read."
    )


def claim_device(threads: int, gpus: float) -> "torch.device":
    import torch

    from orchestrator.models.hardware import default_device

    torch.set_num_threads(threads)
    # Late in training, gradients and moments underflow, and a CPU is very slow on such numbers.
    torch.set_flush_denormal(True)
    # A trial without a GPU still sees them all.
    return default_device() if gpus else torch.device("cpu")


def attempt(work: Callable[[], object]) -> Outcome:
    """Errors return as data, so that the driver decides what each one means."""
    restore_home()
    keep_freed_memory()
    collect_garbage_rarely()
    try:
        return {"value": work()}
    except DamagedFileError as error:
        Location(str(error.args[0])).drop_local_copy()
        return {"damaged": str(error.args[0])}
    except InputError as error:
        return {"input": str(error)}
    except Exception as error:
        if is_full_disk(error):
            return {"full_disk": error.args[0]}
        kind, message = type(error).__name__, str(error).strip().partition("\n")[0]
        return {"cause": {"kind": kind, "message": message, "traceback": traceback.format_exc()}}


def raise_if_fatal(outcome: Outcome) -> None:
    if "input" in outcome:
        raise InputError(outcome["input"])
    if "full_disk" in outcome:
        raise OSError(outcome["full_disk"], "No space left on device")
