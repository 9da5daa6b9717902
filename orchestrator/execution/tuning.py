"""Runs packs as the trials of a fresh Ray Tune experiment."""

import re
import time
import traceback
import uuid
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.execution.privacy import environment
from orchestrator.scheduling.packing import Pack
from orchestrator.scheduling.rounds import PACKS_IN_A_ROUND
from orchestrator.work.worker import Outcome, StudyKey, attempt, claim_device, open_store

OnOutcome = Callable[[Pack, Outcome], None]
NextRound = Callable[[], list[Pack]]

# A new worker spends seconds on imports, so a finished trial waits to hand its own on. Not for
# long, since that keeps an autoscaler from releasing the node.
WAIT_SECONDS, MOST_WAITS = 0.2, 600


class PackTrial(tune.Trainable):
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def _train(self) -> str | None:
        from orchestrator.work.pack import PackRun

        study, pack = ray.get(self.config["task"].reference)
        if pack.workers > 1:
            from orchestrator.execution.teams import train_together

            train_together(study, pack)
            return None
        device = claim_device(pack.threads, pack.resources["GPU"])
        return PackRun(open_store(*study), pack, device).run()

    def step(self) -> dict[str, Any]:
        if self.iteration == 0:
            return {"outcome": attempt(self._train)}
        time.sleep(WAIT_SECONDS)
        return {"done": self.iteration >= MOST_WAITS}


class _Task:
    """Opaque to Tune, which would otherwise copy and log every setting of every member."""

    def __init__(self, study: StudyKey, pack: Pack) -> None:
        self.reference = ray.put((study, pack))
        # A team's trial only waits, and must hold nothing that its workers need.
        self.resources = pack.resources if pack.workers == 1 else {"memory": 1}

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Task":
        return self


def _crash(trace: str) -> Outcome:
    kind = "OutOfMemory" if "OutOfMemoryError" in trace else "WorkerCrash"
    message = "the worker ran out of memory" if kind == "OutOfMemory" else "the worker died"
    if lost := "its node has died" in trace:
        kind, message = "NodeLost", "its node was lost"
    cause = {"kind": kind, "message": message, "traceback": trace}
    return {"crashed": True, "blameless": lost, "cause": cause}


class _Rounds(tune.Callback):
    """Follows each pack from the queue to its outcome, and asks for more when all have one."""

    def __init__(
        self, packs: list[Pack], slots: int, on_outcome: OnOutcome, next_round: NextRound
    ) -> None:
        self.queue, self.slots = deque(packs), slots
        self.on_outcome, self.next_round = on_outcome, next_round
        self.unsettled: dict[str, Pack] = {}  # by trial
        self.running: dict[str, str] = {}  # those of them that have started, and their actors
        self.taken = 0
        self.is_over = False
        self.stopped_by: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its parts for a restore that we never ask for."""
        return tune.Callback, ()

    def take(self, trial_id: str) -> Pack | None:
        # A team's trial holds no resources, so only this keeps too many from starting.
        if not self.queue or (self.queue[0].workers > 1 and len(self.unsettled) >= self.slots):
            return None
        self.taken += 1
        self.unsettled[trial_id] = self.queue.popleft()
        return self.unsettled[trial_id]

    def settle(self, trial_id: str, outcome: Outcome) -> None:
        self.running.pop(trial_id, None)
        try:
            if pack := self.unsettled.pop(trial_id, None):
                self.on_outcome(pack, outcome)
        except Exception as error:
            self.stopped_by = error

    def on_step_end(self, **info: Any) -> None:
        if not (self.queue or self.unsettled or self.is_over or self.stopped_by):
            try:
                self.queue += self.next_round() if self.taken < PACKS_IN_A_ROUND else []
            except Exception as error:
                self.stopped_by = error
            self.is_over = not self.queue
        if self.stopped_by:
            raise self.stopped_by

    def on_trial_start(self, trial: Any, **info: Any) -> None:
        self.running[trial.trial_id] = trial.temporary_state.ray_actor._actor_id.hex()

    def on_trial_result(self, trial: Any, result: dict[str, Any], **info: Any) -> None:
        if "outcome" in result:
            self.settle(trial.trial_id, result["outcome"])

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        outcome = _crash(Path(trial.error_file).read_text() if trial.error_file else "")
        outcome["blameless"] |= trial.trial_id not in self.running
        self.settle(trial.trial_id, outcome)

    def blame_for_memory(self, trace: str) -> None:
        """Tune gives up altogether on an out-of-memory kill. The other packs are planned again."""
        killed = re.findall(r"Selected to kill: \(Actor\((\w+)", trace)
        named = [trial for trial, actor in self.running.items() if actor in killed]
        for trial_id in (suspects := named or list(self.running or self.unsettled)):
            self.settle(trial_id, _crash(trace) | {"blame": max(0.25, 1 / len(suspects))})


class _Supply(Searcher):
    def __init__(self, study: StudyKey, rounds: _Rounds) -> None:
        super().__init__()
        self.study, self.rounds = study, rounds

    def suggest(self, trial_id: str) -> dict[str, _Task] | str | None:
        if pack := self.rounds.take(trial_id):
            return {"task": _Task(self.study, pack)}
        return self.FINISHED if self.rounds.is_over else None

    def on_trial_complete(self, *arguments: Any, **options: Any) -> None:
        """Results reach the planner through the study."""


class _Handover(FIFOScheduler):
    """Tune reuses a trial's worker only if another trial is pending at the moment it ends."""

    def __init__(self, rounds: _Rounds) -> None:
        super().__init__()
        self.rounds = rounds
        self.release: Callable[[], None] = lambda: None

    def on_trial_add(self, controller: Any, trial: Any) -> None:
        self.release = controller._tune_controller._actor_manager.cleanup

    def choose_trial_to_run(self, controller: Any) -> Any:
        """Tune gives a free worker to this trial, and ends any that was starting for it. If that
        were always the oldest, a cluster whose packs are shorter than a start-up would never fill.
        """
        actors = controller._tune_controller._trial_to_actor
        unplaced = controller._tune_controller._actor_manager._pending_actors_to_attrs
        pending = (trial for trial in controller.get_trials() if trial.status == trial.PENDING)
        return next((one for one in pending if one not in actors or actors[one] in unplaced), None)

    def on_trial_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> str:
        rounds = self.rounds
        pending = len(rounds.unsettled) > len(rounds.running)
        return self.STOP if pending or rounds.is_over else self.CONTINUE


def run_packs(
    study: StudyKey,
    packs: list[Pack],
    slots: int,
    scratch: Path,
    on_outcome: OnOutcome,
    next_round: NextRound = list,
    trial: type[PackTrial] = PackTrial,
) -> None:
    """Returns when `next_round` has no more packs, or early after an out-of-memory kill."""
    rounds = _Rounds(packs, slots, on_outcome, next_round)
    tuner = tune.Tuner(
        tune.with_resources(
            trial, lambda config: tune.PlacementGroupFactory([config["task"].resources])
        ),
        tune_config=tune.TuneConfig(
            search_alg=_Supply(study, rounds),
            scheduler=(scheduler := _Handover(rounds)),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex,
            storage_path=str(scratch / "tune"),
            verbose=0,
            callbacks=[rounds],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        with environment({"TUNE_MAX_PENDING_TRIALS_PG": str(slots)}):
            tuner.fit()
    except Exception:
        if not rounds.stopped_by:
            if "OutOfMemoryError" not in (trace := traceback.format_exc()):
                raise
            rounds.blame_for_memory(trace)
    except BaseException:  # when it is interrupted, Tune keeps its workers and their resources
        scheduler.release()
        raise
    if rounds.stopped_by:
        raise rounds.stopped_by
