"""Runs jobs as the trials of a Ray Tune experiment, which keeps its workers between them."""

import os
import threading
import time
import traceback
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from orchestrator.execution.nodes import Capacity, is_alive
from orchestrator.execution.orders import DRIVER, Tell, Train
from orchestrator.work.outcomes import Cause, Ending, Failed, Interrupted, WorkerSpoiled

SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the study is the only record
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # `Capacity` sets the limit
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",  # to Tune, a worker that is let go has crashed
}
# Tune slows as an experiment grows, so a very large sweep takes several.
TRIALS_IN_AN_EXPERIMENT = 5000
# A new worker spends seconds on imports, so a finished trial waits to hand its own on. Not for
# long, since that keeps an autoscaler from releasing the node.
IDLE_SECONDS, LONGEST_NAP = 120, 0.4


class _Worker(NamedTuple):
    actor: Any
    node: str


class _Opaque:
    """To Tune, which would otherwise copy and log all that a job holds."""

    def __init__(self, order: Train) -> None:
        self.parcel = ray.put(order.parcel)
        # A team's trial only waits, and must hold nothing that its workers need.
        self.needs = order.needs if order.workers == 1 else {"memory": 1}

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Opaque":
        return self


class JobTrial(tune.Trainable):
    """It says where it runs, gives each of its job's outcomes, and then naps until it is ended."""

    worked = 0.0  # when it last had an outcome

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        if self.iteration == 0:
            context = ray.get_runtime_context()
            self.outcomes = ray.get(self.config["job"].parcel).perform()
            return {"news": _Worker(context.current_actor, context.get_node_id())}
        if (outcome := next(self.outcomes, None)) is None:
            # Each nap costs Tune a step, and a long one keeps the next trial waiting.
            time.sleep(min(LONGEST_NAP, (time.monotonic() - self.worked) / 4))
        else:
            self.worked = time.monotonic()
        return {"news": outcome}


@dataclass
class _Trial:
    order: Train
    job: _Opaque
    tunes: Any = None  # Tune's own record
    worker: _Worker | None = None
    idle_since: float | None = None
    inherits: bool = False  # it has been promised an idle trial's worker
    is_let_go: bool = False

    def let_go(self) -> None:
        """Tune would keep the worker of a trial that ends well, and with it the resources."""
        self.is_let_go = True
        if self.worker:
            ray.kill(self.worker.actor)


class TrialQueue:
    """Tune places each trial, and reuses a worker if another trial is pending as one ends."""

    def __init__(
        self, tell: Tell, scratch: Path, capacity: Capacity, must_give_way: Callable[[], bool]
    ) -> None:
        self.tell, self.scratch, self.must_give_way = tell, scratch, must_give_way
        self.capacity = capacity
        self.waiting: deque[Train] = deque()
        self.trials: dict[str, _Trial] = {}
        self.heir: Any = None
        self.begun = 0
        self._arrived = threading.Event()

    def put(self, order: Train) -> None:
        self.waiting.append(order)
        self._arrived.set()

    def _busy(self) -> list[_Trial]:
        return [trial for trial in self.trials.values() if trial.idle_since is None]

    def take(self, trial_id: str) -> _Opaque | None:
        """Only what has room becomes a trial, so that orders start in turn."""
        # With no trial left, Tune has freed all that it held, and would look only once a second.
        if not self.trials and not self.waiting:
            self._arrived.wait()
        self._arrived.clear()
        busy = [trial.order for trial in self._busy()]
        if not self.waiting or not self.capacity.admits(self.waiting[0], busy):
            return None
        order, self.begun = self.waiting.popleft(), self.begun + 1
        self.trials[trial_id] = _Trial(order, _Opaque(order))
        return self.trials[trial_id].job

    def hear(self, trial_id: str, news: Any) -> bool:
        """Returns whether the trial should end, and so pass its worker to `heir`."""
        if not (trial := self.trials.get(trial_id)) or trial.is_let_go:
            return False
        if isinstance(news, _Worker):
            trial.worker, trial.job.parcel = news, None
        elif news is None:
            return self._hand_on(trial_id, trial)
        else:
            self.tell(trial.order.parcel.ticket, news)
            if isinstance(news, Ending):
                trial.idle_since = time.monotonic()
            if isinstance(news, WorkerSpoiled):
                trial.let_go()
        return False

    def _hand_on(self, trial_id: str, idle: _Trial) -> bool:
        busy = self._busy()
        pending = [one for one in busy if one.tunes.status == "PENDING" and not one.inherits]
        # The newest, because Tune ends any worker that was already starting for the heir. With the
        # oldest, a cluster whose packs are shorter than a start-up would never fill.
        if heir := next((one for one in pending[::-1] if one.job.needs == idle.job.needs), None):
            heir.inherits, self.heir = True, heir.tunes
            del self.trials[trial_id]
            return True
        in_the_way = pending or self.must_give_way() or any(one.order.workers > 1 for one in busy)
        expired = time.monotonic() - (idle.idle_since or 0) > IDLE_SECONDS
        if in_the_way or expired or self.begun >= TRIALS_IN_AN_EXPERIMENT:
            idle.let_go()
        return False

    def end_workers(self) -> None:
        self.waiting.clear()
        for trial in list(self.trials.values()):
            trial.let_go()

    def lose(self, trial_id: str, trace: str) -> None:
        if (trial := self.trials.pop(trial_id, None)) and trial.idle_since is None:
            lost = trial.worker and not is_alive(trial.worker.node)
            what = ("NodeLost", "its node was lost") if lost else ("WorkerCrash", "the worker died")
            blame = 1 if trial.worker and not lost else 0
            self.tell(trial.order.parcel.ticket, Failed(Cause(*what, trace), True, blame))

    def blame_for_memory(self, trace: str) -> None:
        """Of the workers that were busy, those that no longer answer were killed."""
        busy = [trial for trial in self._busy() if trial.worker]
        killed = [trial for trial in busy if trial.worker and _is_dead(trial.worker.actor)]
        cause = Cause("OutOfMemory", "the worker ran out of memory", trace)
        for trial in (suspects := killed or busy or self._busy()):
            self.tell(trial.order.parcel.ticket, Failed(cause, True, max(0.25, 1 / len(suspects))))

    def serve(self) -> None:
        os.environ.update(SETTINGS)
        try:
            while True:
                self.begun = 0
                self._tuner().fit()
        except Exception as error:
            if not _is_memory_kill(error):  # Tune gives up altogether on such a kill
                raise
            self.blame_for_memory(traceback.format_exc())
            self.tell(DRIVER, Interrupted())

    def _tuner(self) -> Any:
        def resources(config: dict[str, Any]) -> Any:
            return tune.PlacementGroupFactory([config["job"].needs])

        return tune.Tuner(
            tune.with_resources(JobTrial, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Supply(self),
                scheduler=_Handover(self),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=uuid.uuid4().hex,
                storage_path=str(self.scratch / "tune"),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its parts for a restore that we never ask for."""
        return object, ()


def _is_memory_kill(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, ray.exceptions.OutOfMemoryError)
        or _is_memory_kill(error.__cause__ or error.__context__)
    )


def _is_dead(actor: Any) -> bool:
    try:
        ray.get(actor.get_config.remote(), timeout=0.5)
    except ray.exceptions.RayError as error:
        return not isinstance(error, ray.exceptions.GetTimeoutError)
    return False


class _Supply(Searcher):
    def __init__(self, queue: TrialQueue) -> None:
        super().__init__()
        self.queue = queue

    def suggest(self, trial_id: str) -> dict[str, _Opaque] | str | None:
        if self.queue.begun >= TRIALS_IN_AN_EXPERIMENT:
            return self.FINISHED
        return {"job": job} if (job := self.queue.take(trial_id)) else None

    def on_trial_complete(self, *arguments: Any, **options: Any) -> None:
        """Results reach the planner through the study."""


class _Handover(FIFOScheduler):
    def __init__(self, queue: TrialQueue) -> None:
        super().__init__()
        self.queue = queue

    def on_trial_add(self, controller: Any, trial: Any) -> None:
        self.queue.trials[trial.trial_id].tunes = trial

    def choose_trial_to_run(self, controller: Any) -> Any:
        """Tune gives this trial the worker that has just come free."""
        heir, self.queue.heir = self.queue.heir, None
        return heir

    def on_trial_result(self, controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.STOP if self.queue.hear(trial.trial_id, result["news"]) else self.CONTINUE

    def on_trial_error(self, controller: Any, trial: Any) -> None:
        trace = Path(trial.error_file).read_text() if trial.error_file else ""
        self.queue.lose(trial.trial_id, trace)
