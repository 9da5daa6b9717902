"""Trains a pack: its stacks side by side, each committed as it ends. This is what a trial does."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.errors import InputError
from orchestrator.scheduling.packing import Pack
from orchestrator.study.store import Store
from orchestrator.work.outcomes import (
    Curves,
    Done,
    Failed,
    FitsEnded,
    Interrupted,
    Outcome,
    TrainsEagerly,
    Underway,
    WorkerSpoiled,
    ending_of,
)
from orchestrator.work.worker import claim_device

SECONDS_TO_FIND_THE_PACE = 15.0
# The kinds of fit whose replayed step this worker has compared with an eager one.
_verified: set[str] = set()


@dataclass(eq=False)
class TrainPack:
    pack: Pack

    def __call__(self, store: Store) -> Iterator[Outcome]:
        from orchestrator.training import gpu

        left = {key: None for stack in self.pack.stacks for key in stack.keys}
        try:
            for outcome in self._train(store):
                for key in outcome.fits if isinstance(outcome, FitsEnded) else ():
                    del left[key]
                yield outcome
        except Exception as error:  # between the fits' own turns
            if isinstance(error, InputError) or not (
                self.pack.resources["GPU"] and gpu.has_failed()
            ):
                raise
            yield FitsEnded(list(left), ending_of(error))
            yield WorkerSpoiled()

    def _train(self, store: Store) -> Iterator[Outcome]:
        from orchestrator.training.lanes import Finished, side_by_side
        from orchestrator.work.stack import stack_runs

        pack, thrift = self.pack, self.pack.thrift
        options = {"streams": thrift.streams, "replays": thrift.replays, "verified": _verified}
        device = claim_device(pack.threads, pack.resources["GPU"], **options)
        device.eager, told = dict(pack.eager), set(pack.eager)
        runs, start = stack_runs(store, pack, device), time.monotonic()
        fits, has_pace = [run.train for run in runs], False
        for end in side_by_side(device, fits, thrift.lanes, SECONDS_TO_FIND_THE_PACE):
            if end is None:
                if not has_pace:
                    shares = {key: run.share_trained() for run in runs for key in run.stack.keys}
                    yield Underway(time.monotonic() - start, shares)
                if pack.tells_curves:
                    yield Curves({key: own for run in runs for key, own in run.curves().items()})
                has_pace = True
                continue
            now_eager = device.eager.keys() - told
            yield from (TrainsEagerly(kind, device.eager[kind]) for kind in sorted(now_eager))
            told |= now_eager
            if isinstance(end, Finished):
                yield FitsEnded(pack.stacks[end.number].keys, Done(end.value))
                continue
            ending, stacks = ending_of(end.error, end.lanes), [pack.stacks[n] for n in end.numbers]
            # A step that cannot be captured is no fault: it trains eagerly on the next worker.
            if isinstance(ending, Failed) and end.is_fatal and stacks[0].kind in now_eager:
                ending = Interrupted()
            yield FitsEnded([key for stack in stacks for key in stack.keys], ending)
            if end.is_fatal:
                yield WorkerSpoiled()
