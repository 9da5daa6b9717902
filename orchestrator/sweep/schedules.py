"""Learning-rate schedules, as pure functions of a phase's size."""

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

BIT_BATCH = 512


class Run(NamedTuple):
    """The size of one phase on one fold."""

    images: int
    batch_size: int
    epochs: int

    @property
    def steps_per_epoch(self) -> int:
        # A last batch of one image would break batch norm, so it joins the batch before it.
        whole, left = divmod(self.images, self.batch_size)
        return max(1, whole + (left > 1))


class Schedule(NamedTuple):
    factor: Callable[[int, Run], float]
    steps: Callable[[Run], int] = lambda run: run.epochs * run.steps_per_epoch
    is_open_ended: bool = False  # a longer run starts as a shorter one does

    def rate(self, step: int, run: Run, warmup: float) -> float:
        """Its factor, after a linear rise over `warmup` epochs."""
        rising = min(1, (step + 1) / (warmup * run.steps_per_epoch)) if warmup else 1
        return rising * self.factor(step, run)

    def epochs(self, run: Run) -> int:
        return math.ceil(self.steps(run) / run.steps_per_epoch)


def _cosine(step: int, run: Run) -> float:
    return (1 + math.cos(math.pi * step / (run.epochs * run.steps_per_epoch))) / 2


def _bit_epochs(step: int, run: Run) -> float:
    drops = bisect_right((20, 30, 40, 50), step // run.steps_per_epoch)
    return run.batch_size / BIT_BATCH * 0.1**drops


def _bit_milestones(run: Run) -> tuple[int, ...]:
    """The end of the warm-up, three tenfold drops, and the end."""
    if run.images < 20_000:
        return 100, 200, 300, 400, 500
    if run.images < 500_000:
        return 500, 3_000, 6_000, 9_000, 10_000
    return 500, 6_000, 12_000, 18_000, 20_000


def _bit_steps(step: int, run: Run) -> float:
    warm_up, *drops, _ = _bit_milestones(run)
    return run.batch_size / BIT_BATCH * min(1, step / warm_up) * 0.1 ** bisect_right(drops, step)


SCHEDULES = {
    "constant": Schedule(lambda step, run: 1.0, is_open_ended=True),
    "cosine": Schedule(_cosine),
    "bit_epochs": Schedule(_bit_epochs, is_open_ended=True),
    "bit_steps": Schedule(_bit_steps, lambda run: _bit_milestones(run)[-1]),
}
