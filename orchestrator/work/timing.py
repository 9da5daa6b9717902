"""Times a few steps of a stack, on made-up images and features of the right shapes."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from orchestrator.scheduling.packing import MOST_LANES, Pack
from orchestrator.scheduling.views import View
from orchestrator.study.cache import Shards
from orchestrator.study.store import Store
from orchestrator.work.outcomes import Done
from orchestrator.work.worker import claim_device

if TYPE_CHECKING:
    from orchestrator.training.devices import Device, Lane, Reader, Steps
    from orchestrator.work.stack import StackRun

# The first steps allocate, and a GPU captures and checks its graph in them.
WARM_UP_STEPS, WARM_UP_STEPS_ON_A_GPU = 2, 12
FEWEST_STEPS, SECONDS = 3, 0.5
MADE_UP_IMAGES = 64


class Pace(NamedTuple):
    """Seconds of one worker, with all its lanes busy."""

    start: float  # of each fit
    step: float
    scoring: float  # one image


def _made_up(device: "Device", shape: tuple[int, ...], kind: type) -> "Reader":
    values = np.random.default_rng(0).random((MADE_UP_IMAGES, *shape))
    rows: np.ndarray = (values * (255 if kind is np.uint8 else 1)).astype(kind)
    return device.reader(lambda wanted: rows[wanted % MADE_UP_IMAGES])


@dataclass(eq=False)
class TimeView:
    """Its value is the seconds for one image."""

    view: View
    threads: int
    gpus: float

    def __call__(self, store: Store) -> Iterator[Done]:
        from orchestrator.models.assembly import load_backbone
        from orchestrator.training.feeds import ImageFeed
        from orchestrator.training.scoring import compute_view

        device, phase = claim_device(self.threads, self.gpus), self.view.phase
        backbone = load_backbone(store.backbones, self.view.backbone, phase).to(device.place)
        shape = store.info["channels"], phase.image_size, phase.image_size
        feed = ImageFeed(_made_up(device, shape, np.uint8), phase, 0, device)
        rows = np.arange(feed.scoring_batch)
        for _ in range(2):
            start = time.perf_counter()
            compute_view(backbone, feed, rows, 0, self.view.cut)
        yield Done((time.perf_counter() - start) / len(rows))


@dataclass(eq=False)
class TimeStack:
    """Its value is a `Pace`. The pack has one stack, and nothing is committed."""

    pack: Pack

    def _runs(self, store: Store, device: "Device") -> list["StackRun"]:
        from orchestrator.work.stack import PackInputs, StackRun

        (stack,), side = self.pack.stacks, self.pack.stacks[0].phase.image_size
        shapes = {
            store.cache / view.folder(epoch): (view.bytes_per_image() // 4,)
            for view in stack.views
            for epoch in view.epochs(stack.epochs)
        }
        readers = {shape: _made_up(device, shape, np.float32) for shape in set(shapes.values())}
        pixels = _made_up(device, (store.info["channels"], side, side), np.uint8)

        def reader(shards: Shards) -> "Reader":
            return readers[shapes[shards.folder]] if shards.folder in shapes else pixels

        shared = PackInputs(store, self.pack, device, reader=reader)
        shared.trunks()  # a worker builds its backbone once
        return [StackRun(stack, shared) for _ in range(MOST_LANES if device.is_gpu else 1)]

    def _steps(self, run: "StackRun", lane: "Lane") -> "Steps[tuple[float, float, int, Pace]]":
        """When its timed steps began and ended, how many they were, and its other seconds."""
        from orchestrator.training.devices import Pause

        start, training = time.perf_counter(), run.prepare(few_images=True)
        prepared = time.perf_counter() - start
        warm_up = WARM_UP_STEPS_ON_A_GPU if run.device.is_gpu else WARM_UP_STEPS
        with closing(training.rehearse(lane, run.stack.kind)) as steps:
            while training.steps_taken < warm_up:
                yield next(steps)
            yield from lane.catch_up()
            began, before = time.perf_counter(), training.steps_taken
            while training.steps_taken < before + FEWEST_STEPS or (
                time.perf_counter() < began + SECONDS
            ):
                yield next(steps)
            yield from lane.catch_up()
        ended, rows = time.perf_counter(), training.split.validation[: training.feed.scoring_batch]
        for _ in range(2):
            yield Pause.STEPPED
            start = time.perf_counter()
            training.predict(rows)
        scoring = (time.perf_counter() - start) / len(rows)
        return began, ended, training.steps_taken - before, Pace(prepared, 0, scoring)

    def __call__(self, store: Store) -> Iterator[Done]:
        from orchestrator.training.lanes import Finished, Raised, side_by_side

        device = claim_device(self.pack.threads, self.pack.resources["GPU"])
        fits, timed = [partial(self._steps, run) for run in self._runs(store, device)], []
        for end in side_by_side(device, fits, MOST_LANES):
            if isinstance(end, Raised):
                raise end.error
            if isinstance(end, Finished):
                timed.append(end.value)
        began, ended, steps, paces = zip(*timed, strict=True)
        start, _, scoring = np.min(paces, axis=0).tolist()
        yield Done(Pace(start, (max(ended) - min(began)) / sum(steps), scoring))
