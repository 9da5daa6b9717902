"""The engine, started when it is first needed, and the nodes that it offers, checked."""

import importlib
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from orchestrator.errors import InputError, OrchestratorError, bullets
from orchestrator.execution.engine import Engine, start_engine
from orchestrator.progress import Observer, Progress
from orchestrator.scheduling.nodes import Cluster, room_for
from orchestrator.scheduling.placement import Placement
from orchestrator.study.runs import Heartbeat
from orchestrator.study.store import Store
from orchestrator.sweep.schema import Sweep
from orchestrator.work.outcomes import (
    Cause,
    Done,
    Ending,
    Failed,
    Interrupted,
    Outcome,
    Refused,
    raise_if_fatal,
)
from orchestrator.work.preparation import SeeData, TryGpu, WarmUp
from orchestrator.work.worker import Job

DECODING = {"CPU": 1.0, "GPU": 0.0}


def preparing_failed(cause: Cause | str) -> OrchestratorError:
    return OrchestratorError(f"Preparing to train failed ({cause}). `logs STUDY --ray` says more.")


class Machines(ExitStack):
    def __init__(
        self, store: Store, heart: Heartbeat, sweep: Sweep, witness: str | None, observer: Observer
    ) -> None:
        """`witness` is a file of the data that every node must see."""
        super().__init__()
        self.store, self.heart, self.sweep, self.observer = store, heart, sweep, observer
        self.study, self.witness = (store.root.uri, heart.file.uri), witness
        self._news: list[tuple[Job, Outcome]] = []
        self._awaited: dict[Job, Outcome | None] = {}
        self._gpu_trial: TryGpu | None = None
        self._known: Placement | None = None

    @cached_property
    def engine(self) -> Engine:
        """A finished study never needs it."""
        self.observer.progress(Progress("starting Ray", 0, 0))
        engine = start_engine(self.study, self.store.log, self.heart.check)
        self.callback(engine.close)
        if not self.store.has_dataset:  # Ray's start leaves a core idle, and the audit needs this
            importlib.import_module("sklearn.linear_model")
        return engine

    def _listen(self) -> None:
        for job, outcome in self.engine.collect():
            raise_if_fatal(outcome)
            if job in self._awaited:
                self._awaited[job] = outcome
            elif not isinstance(job, WarmUp):
                self._news.append((job, outcome))

    def collect(self) -> list[tuple[Job, Outcome]]:
        """Waits until there is something to tell."""
        while not self._news:
            self._listen()
        news, self._news = self._news, []
        return news

    def expect(self, jobs: Iterable[Job]) -> None:
        """Their endings are kept for `value_of`, and not collected."""
        self._awaited |= dict.fromkeys(jobs)

    def ending_of(self, job: Job) -> Outcome | None:
        self._awaited.setdefault(job, None)
        while self._awaited[job] is None:
            self._listen()
        return self._awaited.pop(job)

    def value_of(self, job: Job) -> Any:
        match self.ending_of(job):
            case Done(value):
                return value
            case Failed(cause):
                raise preparing_failed(cause)
            case Interrupted():
                raise preparing_failed("the machine ran out of memory")
            case other:
                raise preparing_failed(str(other))

    def _problems(self, job: Job) -> dict[str, str]:
        """What a job that ran on every node found wrong there."""
        endings: dict[str, Ending] = self.value_of(job)
        problems = {}
        for node, ending in endings.items():
            match ending:
                case Done(str() as problem) | Refused(problem):
                    problems[node] = problem
                case Failed(cause):
                    problems[node] = str(cause)
        return problems

    def _survey(self) -> Cluster:
        """An autoscaler tells what it can offer only by bringing it up."""
        cluster, asked = self.engine.survey(), self.sweep.resources
        needs = {"CPU": asked.cpus or 1, "GPU": 1 if asked.gpus is None else asked.gpus}
        for wanted in (needs, needs | {"GPU": asked.gpus or 0}):
            if cluster.can_grow and room_for(cluster.nodes, wanted) < asked.workers:
                self.observer.progress(Progress("asking the autoscaler for nodes", 0, 0))
                cluster = self.engine.survey([wanted] * asked.workers)
        if not any(node.cpus for node in cluster.nodes):
            self.observer.notice("No node has CPUs. Waiting for one to join.")
        while not any(node.cpus for node in cluster.nodes):
            cluster = self.engine.survey([DECODING])
        return cluster

    def untried_placement(self) -> Placement:
        """Its GPUs may yet turn out to be useless."""
        if not self._known:
            # This refuses at once what no node could meet.
            self._known = Placement(self._survey(), self.sweep.resources)
            if self._known.gpus:
                self.expect([trial := TryGpu()])
                self.engine.on_every_node(trial, gpus_only=True)
                self._gpu_trial = trial
            if not self.engine.is_private:
                self.engine.on_every_node(sight := SeeData(self.witness), gpus_only=False)
                _refuse(self._problems(sight))
                self._judge_gpus(self._known)
        return self._known

    def _judge_gpus(self, placement: Placement) -> None:
        trial, self._gpu_trial = self._gpu_trial, None
        if not (trial and (problems := self._problems(trial))):
            return
        nodes, can_grow = placement.cluster
        if can_grow or nodes[1:] or placement.asked.gpus:
            _refuse(problems, "\nOr set resources.gpus to 0, to train on the CPUs.")
        self.observer.notice(f"{problems.popitem()[1]} Training on all the CPU's cores instead.")
        self._known = Placement(placement.cluster, placement.asked.model_copy(update={"gpus": 0}))

    def gpus(self) -> int:
        """Those that will train."""
        placement = self.placement()
        return sum(node.gpus for node in placement.cluster.nodes) if placement.gpus else 0

    def placement(self) -> Placement:
        self._judge_gpus(self.untried_placement())
        known = self.untried_placement()
        if not self.engine.is_private:
            # While the nodes that it needs are gone, the run waits for others like them.
            with suppress(InputError):
                if (now := Placement(self.engine.survey(), known.asked)).gpus >= known.gpus:
                    self._known = known = now
        return known


def _refuse(problems: dict[str, str], mend: str = "") -> None:
    if problems:
        lines = (f"{node}: {problem}" for node, problem in problems.items())
        raise InputError(f"Some nodes cannot take part.{bullets(lines)}{mend}")
