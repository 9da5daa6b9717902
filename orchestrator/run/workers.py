"""The engine, started when it is first needed, and the jobs that a run must wait for."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

from orchestrator.errors import InputError, OrchestratorError, bullets
from orchestrator.execution.engine import Engine, start_engine
from orchestrator.models.weights import ensure_backbones, needed_backbones
from orchestrator.progress import Observer, Progress
from orchestrator.scheduling.costs import PROCESS_BYTES, useful_workers
from orchestrator.scheduling.nodes import Cluster, room_for
from orchestrator.scheduling.placement import Placement
from orchestrator.scheduling.sharing import worth_sharing
from orchestrator.search.planner import BATCH
from orchestrator.study.backbones import Backbones
from orchestrator.study.runs import Heartbeat
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Configuration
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
from orchestrator.work.preparation import FetchWeights, SeeData, TryGpu, WarmUp
from orchestrator.work.shard_jobs import DecodeJob, ViewJob
from orchestrator.work.worker import Job

DECODING = {"CPU": 1.0, "GPU": 0.0}


def preparing_failed(cause: Cause | str) -> OrchestratorError:
    return OrchestratorError(f"Preparing to train failed ({cause}). `logs STUDY --ray` says more.")


class Workers(ExitStack):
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
        self._is_warm = False
        self._first_jobs: list[Job] = []  # for whichever workers start first
        self._known: Placement | None = None

    @cached_property
    def engine(self) -> Engine:
        """A finished study never needs it."""
        self.observer.progress(Progress("starting Ray", 0, 0))
        engine = start_engine(self.study, self.store.log, self.heart.check)
        self.callback(engine.close)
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

    def _value_of(self, job: Job) -> Any:
        self._awaited.setdefault(job, None)
        while self._awaited[job] is None:
            self._listen()
        match self._awaited.pop(job):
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
        endings: dict[str, Ending] = self._value_of(job)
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

    def _untried_placement(self) -> Placement:
        """Its GPUs may yet turn out to be useless."""
        if not self._known:
            # This refuses at once what no node could meet.
            self._known = Placement(self._survey(), self.sweep.resources)
            if self._known.gpus:
                self._awaited[(trial := TryGpu())] = None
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

    def placement(self) -> Placement:
        self._judge_gpus(self._untried_placement())
        known = self._untried_placement()
        if not self.engine.is_private:
            # While the nodes that it needs are gone, the run waits for others like them.
            with suppress(InputError):
                if (now := Placement(self.engine.survey(), known.asked)).gpus >= known.gpus:
                    self._known = known = now
        return known

    def _likely_resources(self) -> tuple[dict[str, float], int]:
        """What packs will ask for, and how many at once. Only such workers are handed on."""
        placement, sweep = self._untried_placement(), self.sweep
        known, grid = sweep.known_configurations, sweep.search.method == "grid"
        fits = (len(known) if grid else sweep.search.batch or BATCH) * sweep.validation.folds
        light = all(one.lineage[0].backbone_is_pristine for one in known)
        threads = placement.threads(fits, light=light, memory=PROCESS_BYTES)
        resources = {"CPU": threads, "GPU": placement.gpus}
        return resources, min(fits, room_for(placement.cluster.nodes, resources))

    def shares_views(self, images: int) -> bool:
        return worth_sharing(self.sweep, images, self.engine.sharing_overhead)

    def warm_up(self, images: int) -> None:
        """Trials' workers import PyTorch while Ray Data works, if it leaves them their CPUs."""
        if self._is_warm or not self.engine.is_private or self.sweep.resources.workers > 1:
            return
        self._is_warm = True
        resources, count = self._likely_resources()
        frozen = all(one.backbone_is_pristine for one in self.sweep.known_configurations)
        shares = self.shares_views(images)
        most = useful_workers(self.sweep, images) if shares else math.inf
        for _ in range(int(min(count, most))):
            job = WarmUp(not (frozen and shares), bool(resources["GPU"]))
            self.engine.train(job, resources, 1, most)

    @contextmanager
    def fetching_weights(
        self, configurations: list[Configuration], images: int = 0
    ) -> Iterator[None]:
        """The study has their backbones when the block, which may decode `images`, has ended."""
        backbones, arguments = Backbones(self.store), (self.sweep.base, self.sweep.validation.seed)
        lacking = not all(backbones.has(*needed) for needed in needed_backbones(configurations))
        # A cluster's workers may have no way out to the internet, nor the user's own files.
        jobs = [FetchWeights(configurations, *arguments)] * (lacking and self.engine.is_private)
        self._awaited |= dict.fromkeys(jobs)
        self._first_jobs = list(jobs)
        # Whichever workers need timm first import it first: Ray Data's, if they will make views.
        if images and self.engine.is_private and self.shares_views(images):
            others = range(len(jobs), self._untried_placement().slots)
            self._first_jobs += [WarmUp(backbones=True) for _ in others]
        else:
            self._start_in_trials()
            if images:
                self.warm_up(images)
        yield
        self._start_in_trials()
        if lacking:
            self.observer.progress(Progress("fetching weights", 0, 0))
        fetched = self._value_of(jobs[0]) if jobs else None
        for sentence in fetched or ensure_backbones(backbones, configurations, *arguments):
            self.observer.notice(sentence)

    def _start_in_trials(self) -> None:
        while self._first_jobs:
            self.engine.train(self._first_jobs.pop(0), self._likely_resources()[0], 1)

    def fetch_weights(self, configurations: list[Configuration]) -> None:
        with self.fetching_weights(configurations):
            pass

    def share_out(self, decode: Sequence[DecodeJob], views: Sequence[ViewJob]) -> None:
        placement = self._untried_placement()
        if decode or views:
            self.warm_up(self.store.info["images"])
        if decode:
            self.engine.map(decode, DECODING, placement.cpus)
        if views:
            needs = {"CPU": views[0].threads, "GPU": views[0].gpus}
            self.engine.map(views, needs, room_for(placement.cluster.nodes, needs))

    def decode(self, jobs: Sequence[DecodeJob]) -> None:
        """Returns when the jobs are done."""
        self._awaited |= dict.fromkeys(jobs)
        first, self._first_jobs = self._first_jobs, []
        self.engine.map([*first, *jobs], DECODING, self._untried_placement().cpus)
        for done, job in enumerate(jobs):
            self.observer.progress(Progress("decoding", done, len(jobs)))
            self._value_of(job)
        self.observer.progress(Progress("decoding", len(jobs), len(jobs)))
        self.warm_up(sum(len(job.files) for job in jobs))  # at the latest now, beside the audit


def _refuse(problems: dict[str, str], mend: str = "") -> None:
    if problems:
        lines = (f"{node}: {problem}" for node, problem in problems.items())
        raise InputError(f"Some nodes cannot take part.{bullets(lines)}{mend}")
