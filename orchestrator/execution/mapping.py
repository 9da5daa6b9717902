"""Runs shard jobs on Ray Data."""

import json
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import ray
import ray.data

from orchestrator.errors import DamagedFileError
from orchestrator.execution.worker import (
    Outcome,
    ShardError,
    StudyKey,
    attempt,
    open_store,
    raise_if_fatal,
)
from orchestrator.storage import Location
from orchestrator.study.store import Store

# A task costs tens of milliseconds to start, so each takes several jobs when there are many.
TASKS_PER_SLOT = 16
RETRIES = 5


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
    jobs: Sequence[Callable[[Store], None]],
    slots: int,
    resources: dict[str, float],
    advance: Callable[[int], None],
) -> None:
    """Jobs write to the study's cache. `advance` hears how many have finished."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.enable_auto_log_stats = False
    count = min(len(jobs), slots * TASKS_PER_SLOT)
    groups = [
        ray.put(jobs[len(jobs) * i // count : len(jobs) * (i + 1) // count]) for i in range(count)
    ]
    rows = ray.data.range(count, override_num_blocks=count)
    options = {f"num_{name.lower()}s": amount for name, amount in resources.items() if amount}
    if resources.get("GPU"):
        options["max_calls"] = 0  # or Ray starts a new process for every task
    outcomes = rows.map(_run_jobs, fn_args=(study, groups), max_retries=RETRIES, **options)
    advance(done := 0)
    try:
        for batch in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
            done += sum(_finished(json.loads(outcome)) for outcome in batch["outcome"])
            advance(done)
    except ray.exceptions.RayError as error:
        traceback.print_exc()  # to the study's log
        raise ShardError(type(error).__name__) from None
