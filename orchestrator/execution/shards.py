"""Runs shard jobs on Ray Data."""

import itertools
import math
import pickle
import queue
import traceback
from collections.abc import Sequence
from typing import Any

import ray
import ray.data

from orchestrator.execution.orders import Map, Parcel, Tell
from orchestrator.work.outcomes import Cause, Failed

# A task leaves its core idle for about 0.1 s, and on a GPU costs a new process. So there are only
# enough for all cores to finish at about the same time.
TASKS_FOR_A_CORE, MOST_JOBS_IN_A_TASK = 3, 32
RETRIES = 5


def _groups(parcels: Sequence[Parcel], slots: int, on_gpu: bool) -> list[Sequence[Parcel]]:
    if on_gpu:
        return [parcels[start::slots] for start in range(min(slots, len(parcels)))]
    size = min(math.ceil(len(parcels) / (TASKS_FOR_A_CORE * slots)), MOST_JOBS_IN_A_TASK)
    # Each core's first job may be its import of PyTorch, which no other should wait behind.
    starts = [*range(min(slots, len(parcels))), *range(slots, len(parcels), size), len(parcels)]
    return [parcels[start:end] for start, end in itertools.pairwise(starts)]


def _perform(row: dict[str, Any]) -> dict[str, Any]:
    parcels, gpu_share = pickle.loads(row["group"])
    if gpu_share is not None:
        from orchestrator.training.gpu import choose_gpu

        choose_gpu(gpu_share)
    outcomes = [(one.ticket, outcome) for one in parcels for outcome in one.perform()]
    return {"outcomes": pickle.dumps(outcomes)}


class ShardQueue:
    """On a private Ray its tasks reserve nothing, so that trials' workers can start beside them.

    On a cluster they reserve what they use, and idle trials give way to them.
    """

    def __init__(self, tell: Tell, *, is_private: bool) -> None:
        self.tell, self.is_private = tell, is_private
        self._orders: queue.Queue[Map] = queue.Queue()
        self.put = self._orders.put
        self._is_mapping = False

    @property
    def needs_room(self) -> bool:
        return self._is_mapping and not self.is_private

    def serve(self) -> None:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.enable_auto_log_stats = False
        while True:
            order, self._is_mapping = self._orders.get(), True
            left = {parcel.ticket for parcel in order.parcels}
            try:
                for batch in self._dataset(order).iter_batches(batch_size=None, prefetch_batches=0):
                    for outcomes in batch["outcomes"]:
                        for ticket, outcome in pickle.loads(outcomes):
                            left.discard(ticket)
                            self.tell(ticket, outcome)
            except ray.exceptions.RayError as error:
                cause = Cause(type(error).__name__, "a worker died", traceback.format_exc())
                for ticket in left:
                    self.tell(ticket, Failed(cause))
            self._is_mapping = False

    def _dataset(self, order: Map) -> Any:
        cpus, gpus = order.needs["CPU"], order.needs["GPU"]
        groups = _groups(order.parcels, order.at_once, bool(gpus))
        chooses = self.is_private and gpus  # Ray gives a GPU only to a task that reserves one
        rows = [
            {"group": pickle.dumps((group, i / len(groups) if chooses else None))}
            for i, group in enumerate(groups)
        ]
        options: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus or None}
        if self.is_private:
            options = {"num_cpus": 0, "compute": ray.data.TaskPoolStrategy(size=order.at_once)}
        if gpus:  # its process ends, which frees the GPU and forgets any fatal error
            options["max_calls"] = 1
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        return dataset.map(_perform, max_retries=RETRIES, **options)
