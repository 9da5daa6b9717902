"""A training step as a captured graph: Python cannot launch a small batch's kernels fast enough."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from orchestrator.training.devices import Pause, Step, Steps, Trainee

if TYPE_CHECKING:
    from orchestrator.training.gpu import GpuLane

TIMED_STEPS = 2
# fp16 skips its first steps, until the loss scale has come down, and those prove nothing.
MOST_COMPARISONS = 20
VALUES_COMPARED = 4096  # of each tensor
# Some kernels add in any order. A replay may differ this many times as much as two eager steps.
NOISE_ALLOWANCE = 4


def _sample(state: dict[str, np.ndarray]) -> list[np.ndarray]:
    spaced = (a.flat[:: max(1, a.size // VALUES_COMPARED)] for a in state.values())
    return [np.nan_to_num(values).astype(np.float64) for values in spaced]


def _gap(one: list[np.ndarray], other: list[np.ndarray]) -> float:
    pairs = zip(one, other, strict=True)
    return sum(float(abs(a - b).sum() / (abs(a).sum() + 1e-30)) for a, b in pairs)


class Replayed(Step):
    def __init__(
        self, function: Callable[..., None], trainee: Trainee, kind: str, lane: "GpuLane"
    ) -> None:
        super().__init__(function)
        self.trainee, self.kind, self.lane, self.gpu = trainee, kind, lane, lane.gpu
        self._inputs: list[torch.Tensor] = []  # where the graph reads them
        self._course = self._steps()

    def __call__(self, *inputs: torch.Tensor) -> Pause:
        if not self._inputs:
            self._inputs = [tensor.clone() for tensor in inputs]
        for fixed, tensor in zip(self._inputs, inputs, strict=True):
            fixed.copy_(tensor)
        return next(self._course)

    @property
    def seconds(self) -> float | None:
        return self.gpu.step_seconds.get(self.kind)

    def close(self) -> None:
        self._course.close()  # it refers to this object, which would wait for the collector

    def _steps(self) -> Steps[None]:
        """Takes one step each time that it goes on."""
        eager = partial(self.function, *self._inputs)
        step: Callable[[], None] = eager
        eager()  # it makes the optimizer's state, and the libraries' workspaces
        yield Pause.STEPPED
        if self.lane.reads_back(eager):
            self.gpu.eager.setdefault(self.kind, "its step reads a value back from the GPU")
        yield Pause.STEPPED
        if self.gpu.replays and self.kind not in self.gpu.eager:
            step = yield from self._captured(eager)
        step()
        yield Pause.SETTLED
        times = list[float]()
        while self.kind not in self.gpu.step_seconds:  # once, since it empties every lane's queue
            times.append(self._time_alone(step))
            if len(times) == TIMED_STEPS:
                self.gpu.step_seconds[self.kind] = min(times)
            yield Pause.STEPPED
        while True:
            step()
            yield Pause.STEPPED

    def _captured(self, eager: Callable[[], None]) -> Steps[Callable[[], None]]:
        """Steps eagerly until this kind has its verdict. Returns the step to go on with."""
        replay = self.lane.capture(eager, self.kind)
        for _ in range(MOST_COMPARISONS):
            if self.kind in self.gpu.verified or self.kind in self.gpu.eager:
                break
            # On a later batch and rate than the capture saw, so that one baked in shows.
            eager()
            yield Pause.STEPPED
            if not np.isfinite(self.trainee.output_bias()).any():
                break  # it has diverged, and the next fit will tell
            with self.trainee.at_another_rate():
                self._compare(eager, replay)
        return replay if self.kind in self.gpu.verified else eager

    def _compare(self, eager: Callable[[], None], replay: Callable[[], None]) -> None:
        """Gives the kind its verdict if this step can tell, and leaves the state as it was."""
        trainee, lane = self.trainee, self.lane
        before = {name: array.copy() for name, array in trainee.state().items()}
        random, bias = lane.random_state(), trainee.output_bias().copy()

        def after(step: Callable[[], None]) -> tuple[list[np.ndarray], bool]:
            step()
            reached = _sample(trainee.state()), bool((abs(trainee.output_bias() - bias) > 0).any())
            trainee.restore(before)
            lane.set_random_state(random)
            return reached

        (first, moved), (second, _), (replayed, _) = map(after, (eager, eager, replay))
        if _gap(first, replayed) > NOISE_ALLOWANCE * _gap(first, second):
            self.gpu.eager[self.kind] = "a replayed step differs from an eager one"
        elif moved:
            self.gpu.verified.add(self.kind)

    def _time_alone(self, step: Callable[[], None]) -> float:
        """One thread feeds all lanes, so none runs between these two waits."""
        self.gpu.synchronize()
        start = time.perf_counter()
        step()
        self.gpu.synchronize()
        return time.perf_counter() - start
