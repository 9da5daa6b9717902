"""What the loop asks of a device. These classes are a CPU: one lane, and no graph."""

import time
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from typing import Protocol, TypeVar

import numpy as np
import torch

Done = TypeVar("Done")
Rows = Callable[[np.ndarray], np.ndarray]  # the values of these images
Reader = Callable[[Sequence[np.ndarray]], Iterator[torch.Tensor]]  # each batch's, on the device


class Pause(Enum):
    """Why a fit lets the next lane have a turn."""

    STEPPED = auto()
    SETTLED = auto()  # it has stepped, and now holds all the memory that it will
    WAITING = auto()


Steps = Generator[Pause, None, Done]


class Trainee(Protocol):
    """What a step changes."""

    def state(self) -> dict[str, np.ndarray]: ...

    def restore(self, state: dict[str, np.ndarray]) -> None: ...

    def output_bias(self) -> np.ndarray:
        """Every step that is not skipped moves it."""

    def at_another_rate(self) -> AbstractContextManager[None]: ...


class Step:
    """A training step on batches of one size."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    @property
    def seconds(self) -> float | None:
        """What it takes with the device to itself, where lanes share the device."""
        return None

    def __call__(self, *inputs: torch.Tensor) -> Pause:
        self.function(*inputs)
        return Pause.STEPPED

    def close(self) -> None:
        """Frees what it holds."""


class Lane:
    """Where one fit after another trains."""

    is_first = False  # on a GPU, its fit runs alone, and shows what each will take

    def __init__(self, device: "Device") -> None:
        self.device = device

    def turn(self) -> AbstractContextManager[object]:
        return nullcontext()

    def clock(self) -> float:
        return self.device.clock()

    def step(self, function: Callable[..., None], trainee: Trainee, kind: str) -> Step:
        return Step(function)

    def catch_up(self) -> Steps[None]:
        """Lets other lanes go on until the device has done this one's work."""
        yield from ()

    def aside(self, write: Callable[[], Done]) -> Steps[Done]:
        """Lets other lanes go on while a file is written."""
        yield from ()
        return write()


class Device:
    # Whether it wants batches of one size, and every number that changes in a tensor.
    is_gpu = False

    def __init__(self) -> None:
        self.place, self.name = torch.device("cpu"), "CPU"
        self.eager: dict[str, str] = {}  # the kinds of fit that it does not replay, and why

    def clock(self) -> float:
        """A lone thread's own time leaves out whatever else ran on its core."""
        is_lone = not self.is_gpu and torch.get_num_threads() == 1
        return time.thread_time() if is_lone else time.perf_counter()

    def upload(self, array: np.ndarray | torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(array)

    def reader(self, rows: Rows) -> Reader:
        return lambda batches: (self.upload(rows(batch)) for batch in batches)

    def keep(self, key: Hashable, rows: Rows, images: int) -> Reader:
        """A reader of what will be read many times."""
        return self.reader(rows)

    def new_lane(self) -> Lane:
        return Lane(self)

    def lanes_with_room(self) -> int:
        """Asked when the first fit has settled."""
        return 1

    def synchronize(self) -> None:
        """Waits for every lane's work."""

    def is_sound(self) -> bool:
        """Whether the process can go on after an error."""
        return True
