"""Runs shard jobs on Ray Data."""

import json
import math
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import ray
import ray.data

from orchestrator.errors import DamagedFileError
from orchestrator.storage import Location
from orchestrator.study.store import Store
from orchestrator.work.worker import (
    Outcome,
    ShardError,
    StudyKey,
    attempt,
    open_store,
    raise_if_fatal,
)

MOST_JOBS_IN_A_TASK = 16
RETRIES = 5

Job = Callable[[Store], None]


def _groups(jobs: Sequence[Job], slots: int, on_gpu: bool) -> list[Sequence[Job]]:
    """A task leaves its core idle for about 0.1 s, and on a GPU costs a new process.

    So tasks start large, and shrink so that all cores finish together.
    """
    if on_gpu:
        return [jobs[start::slots] for start in range(min(slots, len(jobs)))]
    groups, start = [], 0
    while start < len(jobs):
        size = min(math.ceil((len(jobs) - start) / (3 * slots)), MOST_JOBS_IN_A_TASK)
        groups.append(jobs[start : start + size])
        start += size
    return groups


def _run_jobs(row: dict[str, Any], study: StudyKey, groups: list[Any]) -> dict[str, Any]:
    jobs = ray.get(groups[row["id"]])
    outcome = attempt(lambda: len([job(open_store(*study)) for job in jobs]))
    return {"outcome": json.dumps(outcome)}


def _finished(outcome: Outcome) -> int:
    raise_if_fatal(outcome)
    if "damaged" in outcome:
        raise DamagedFileError(Location(outcome["damaged"]))
    if "cause" in outcome:
        print(outcome["cause"]["traceback"])  # to the study's log
        raise ShardError("{kind}: {message}".format(**outcome["cause"]))
    return outcome["value"]


def map_jobs(
    study: StudyKey,
    jobs: Sequence[Job],
    slots: int,
    resources: dict[str, float],
    advance: Callable[[int], None],
) -> None:
    """Jobs write to the study's cache. `advance` hears how many have finished."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.enable_auto_log_stats = False
    groups = [ray.put(group) for group in _groups(jobs, slots, bool(resources.get("GPU")))]
    rows = ray.data.from_items(
        [{"id": i} for i in range(len(groups))], override_num_blocks=len(groups)
    )
    outcomes = rows.map(
        _run_jobs,
        fn_args=(study, groups),
        num_cpus=resources["CPU"],
        num_gpus=resources.get("GPU") or None,
        max_retries=RETRIES,
    )
    advance(done := 0)
    try:
        for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
            done += sum(_finished(json.loads(outcome)) for outcome in batch["outcome"])
            advance(done)
    except ray.exceptions.RayError as error:
        traceback.print_exc()  # to the study's log
        raise ShardError(type(error).__name__) from None
