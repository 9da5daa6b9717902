"""Runs packs as the trials of a fresh Ray Tune experiment."""

import traceback
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune

from orchestrator.execution.privacy import environment
from orchestrator.execution.worker import Outcome, StudyKey, attempt, claim_device, open_store
from orchestrator.search.packing import Pack

OnOutcome = Callable[[Pack, Outcome], None]


class PackTrial(tune.Trainable):
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def _train(self) -> str | None:
        from orchestrator.execution.pack import PackRun

        study, pack = ray.get(self.config["task"].reference)
        if pack.workers > 1:
            from orchestrator.execution.teams import train_together

            train_together(study, pack)
            return None
        device = claim_device(pack.threads, pack.resources["GPU"])
        return PackRun(open_store(*study), pack, device).run()

    def step(self) -> dict[str, Any]:
        return {"done": True, "outcome": attempt(self._train)}


class _Task:
    """Opaque to Tune, which would otherwise copy and log every setting of every member."""

    def __init__(self, index: int, study: StudyKey, pack: Pack) -> None:
        self.index, self.reference = index, ray.put((study, pack))
        # A team's trial only waits, and must hold nothing that its workers need.
        self.resources = pack.resources if pack.workers == 1 else {"memory": 1}

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Task":
        return self


def _crash(error: object) -> Outcome:
    kind = "OutOfMemory" if "OutOfMemoryError" in str(error) else "WorkerCrash"
    message = "the worker ran out of memory" if kind == "OutOfMemory" else "the worker died"
    return {"crashed": True, "cause": {"kind": kind, "message": message, "traceback": str(error)}}


class _Watcher(tune.Callback):
    def __init__(self, packs: list[Pack], on_outcome: OnOutcome) -> None:
        self.packs, self.on_outcome = packs, on_outcome
        self.running: dict[int, Any] = {}  # each pack's trial
        self.stopped_by: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks for a restore that we never ask for."""
        return tune.Callback, ()

    def settle(self, index: int, outcome: Outcome) -> None:
        self.running.pop(index, None)
        try:
            self.on_outcome(self.packs[index], outcome)
        except Exception as error:
            self.stopped_by = error

    def on_step_end(self, **info: Any) -> None:
        if self.stopped_by:
            raise self.stopped_by

    def on_trial_start(self, trial: Any, **info: Any) -> None:
        self.running[trial.config["task"].index] = trial

    def on_trial_complete(self, trial: Any, **info: Any) -> None:
        self.settle(trial.config["task"].index, trial.last_result["outcome"])

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        self.settle(trial.config["task"].index, _crash(trial.get_error()))


def run_packs(
    study: StudyKey,
    packs: list[Pack],
    slots: int,
    scratch: Path,
    on_outcome: OnOutcome,
    trial: type[PackTrial] = PackTrial,
) -> None:
    """Returns when every pack has had its attempt, or early after an out-of-memory kill."""
    watcher = _Watcher(packs, on_outcome)
    tuner = tune.Tuner(
        tune.with_resources(
            trial, lambda config: tune.PlacementGroupFactory([config["task"].resources])
        ),
        param_space={"task": tune.grid_search([_Task(i, study, p) for i, p in enumerate(packs)])},
        tune_config=tune.TuneConfig(
            max_concurrent_trials=slots if packs[0].workers > 1 else None,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=str(scratch / "tune"),
            verbose=0,
            callbacks=[watcher],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        with environment({"TUNE_MAX_PENDING_TRIALS_PG": str(slots)}):
            tuner.fit()
    except Exception:
        if not watcher.stopped_by:
            if not watcher.running or "OutOfMemoryError" not in (trace := traceback.format_exc()):
                raise
            # Tune gives up altogether on an out-of-memory kill, and does not say whose it was.
            suspects = sorted(watcher.running)
            for index in suspects:
                watcher.settle(index, _crash(trace) | {"blame": max(0.25, 1 / len(suspects))})
    except BaseException:  # when it is interrupted, Tune leaves its trials running
        for unfinished in watcher.running.values():
            if actor := unfinished.temporary_state.ray_actor:
                ray.kill(actor)
        raise
    if watcher.stopped_by:
        raise watcher.stopped_by
