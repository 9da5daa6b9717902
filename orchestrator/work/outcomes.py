"""What a job tells the run. Errors travel as data, so that the run decides what each one means."""

import traceback
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.errors import (
    DamagedFileError,
    InputError,
    first_line,
    is_full_disk,
    is_out_of_gpu_memory,
)
from orchestrator.storage import Location

if TYPE_CHECKING:
    import numpy as np


class Cause(NamedTuple):
    kind: str
    message: str
    traceback: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True)
class Done:
    value: Any = None


@dataclass(frozen=True)
class Refused:
    """Input that the user must mend."""

    message: str


@dataclass(frozen=True)
class DiskFull:
    number: int


@dataclass(frozen=True)
class Damaged:
    file: Location


@dataclass(frozen=True)
class Failed:
    cause: Cause
    needs_room: bool = False  # the worker died, or ran out of memory
    blame: float = 1  # none for a lost node; a share where any of several may be at fault


@dataclass(frozen=True)
class OutOfGpuMemory:
    cause: Cause
    lanes: int = 1


@dataclass(frozen=True)
class Interrupted:
    """By another's fault. What is not finished is planned again."""


@dataclass(frozen=True)
class WorkerSpoiled:
    """Its GPU has failed for as long as the process lives, so the worker must be replaced."""


Ending = Done | Refused | DiskFull | Damaged | Failed | OutOfGpuMemory | Interrupted | WorkerSpoiled


@dataclass(frozen=True)
class FitsEnded:
    """Some of a pack's fits. `Done` names the file of their results, or of their pause."""

    fits: list[tuple[str, int]]
    ending: Ending


@dataclass(frozen=True)
class TrainsEagerly:
    kind: str
    reason: str


@dataclass(frozen=True)
class Underway:
    """How far a pack has come in these seconds, told early for the sake of the time left."""

    seconds: float
    shares: dict[tuple[str, int], float]  # of each fit's steps


@dataclass(frozen=True)
class Curves:
    """Of the fits that are training, for trackers."""

    epochs: dict[tuple[str, int], "np.ndarray"]


# A job's first ending is its last outcome.
Outcome = Ending | FitsEnded | TrainsEagerly | Underway | Curves


def ending_of(error: Exception, lanes: int = 1) -> Ending:
    if isinstance(error, DamagedFileError):
        (file := Location(str(error.args[0]))).drop_local_copy()
        return Damaged(file)
    if isinstance(error, InputError):
        return Refused(str(error))
    if is_full_disk(error):
        return DiskFull(error.args[0])
    kind = type(error).__name__
    cause = Cause(kind, first_line(error), "".join(traceback.format_exception(error)))
    if is_out_of_gpu_memory(error):
        return OutOfGpuMemory(cause, lanes)
    return Failed(cause, needs_room="memory" in kind.lower())


def raise_if_fatal(outcome: Outcome) -> None:
    match outcome:
        case Refused(message):
            raise InputError(message)
        case DiskFull(number):
            raise OSError(number, "No space left on device")
        case FitsEnded(_, ending):
            raise_if_fatal(ending)
