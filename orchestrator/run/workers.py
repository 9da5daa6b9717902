"""Gets workers ready to train, each step beside the others: imports, weights, pixels and views."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from orchestrator.models.weights import ensure_backbones, needed_backbones
from orchestrator.progress import Progress
from orchestrator.run.machines import DECODING, Machines
from orchestrator.scheduling.costs import PROCESS_BYTES, useful_workers
from orchestrator.scheduling.nodes import room_for
from orchestrator.scheduling.sharing import worth_sharing
from orchestrator.search.planner import BATCH
from orchestrator.study.backbones import Backbones
from orchestrator.sweep.configuration import Configuration
from orchestrator.work.preparation import FetchWeights, WarmUp
from orchestrator.work.shard_jobs import DecodeJob, ViewJob
from orchestrator.work.worker import Job


class Workers:
    def __init__(self, machines: Machines) -> None:
        self.machines = machines
        self.store, self.sweep, self.observer = machines.store, machines.sweep, machines.observer
        self._is_warm = False
        self._first_jobs: list[Job] = []  # for whichever workers start first

    def likely_resources(self) -> tuple[dict[str, float], int]:
        """What packs will ask for, and how many at once. Only such workers are handed on."""
        placement, sweep = self.machines.untried_placement(), self.sweep
        known, grid = sweep.known_configurations, sweep.search.method == "grid"
        fits = (len(known) if grid else sweep.search.batch or BATCH) * sweep.validation.likely_fits
        light = all(one.phases[0].trainable == "head" for one in known)
        threads = placement.threads(fits, light=light, memory=PROCESS_BYTES)
        resources = {"CPU": threads, "GPU": placement.gpus}
        return resources, min(fits, room_for(placement.cluster.nodes, resources))

    def shares_views(self, images: int) -> bool:
        return worth_sharing(self.sweep, images, self.machines.engine.sharing_overhead)

    def warm_up(self, images: int) -> None:
        """Trials' workers import PyTorch while Ray Data works, if it leaves them their CPUs."""
        if self._is_warm or not self.machines.engine.is_private or self.sweep.resources.workers > 1:
            return
        self._is_warm = True
        resources, count = self.likely_resources()
        frozen = all(one.backbone_is_pristine for one in self.sweep.known_configurations)
        shares = self.shares_views(images)
        most = useful_workers(self.sweep, images) if shares else math.inf
        for _ in range(int(min(count, most))):
            job = WarmUp(not (frozen and shares), bool(resources["GPU"]))
            self.machines.engine.train(job, resources, 1, most)

    @contextmanager
    def fetching_weights(
        self, configurations: list[Configuration], images: int = 0
    ) -> Iterator[None]:
        """The study has their backbones when the block, which may decode `images`, has ended."""
        backbones, arguments = Backbones(self.store), (self.sweep.base, self.sweep.validation.seed)
        lacking = not all(backbones.has(*needed) for needed in needed_backbones(configurations))
        # A cluster's workers may have no way out to the internet, nor the user's own files.
        jobs = [FetchWeights(configurations, *arguments)] * (
            lacking and self.machines.engine.is_private
        )
        self.machines.expect(jobs)
        self._first_jobs = list(jobs)
        # Whichever workers need timm first import it first: Ray Data's, if they will make views.
        if images and self.machines.engine.is_private and self.shares_views(images):
            others = range(len(jobs), self.machines.untried_placement().slots)
            self._first_jobs += [WarmUp(backbones=True) for _ in others]
        else:
            self._start_in_trials()
            if images:
                self.warm_up(images)
        yield
        self._start_in_trials()
        if lacking:
            self.observer.progress(Progress("fetching weights", 0, 0))
        fetched = self.machines.value_of(jobs[0]) if jobs else None
        for sentence in fetched or ensure_backbones(backbones, configurations, *arguments):
            self.observer.notice(sentence)

    def _start_in_trials(self) -> None:
        while self._first_jobs:
            self.machines.engine.train(self._first_jobs.pop(0), self.likely_resources()[0], 1)

    def fetch_weights(self, configurations: list[Configuration]) -> None:
        with self.fetching_weights(configurations):
            pass

    def share_out(self, decode: Sequence[DecodeJob], views: Sequence[ViewJob]) -> None:
        placement = self.machines.untried_placement()
        if decode or views:
            self.warm_up(self.store.info["images"])
        if decode:
            self.machines.engine.map(decode, DECODING, placement.cpus)
        if views:
            needs = {"CPU": views[0].threads, "GPU": views[0].gpus}
            self.machines.engine.map(views, needs, room_for(placement.cluster.nodes, needs))

    def decode(self, jobs: Sequence[DecodeJob]) -> None:
        """Returns when the jobs are done."""
        self.machines.expect(jobs)
        first, self._first_jobs = self._first_jobs, []
        self.machines.engine.map([*first, *jobs], DECODING, self.machines.untried_placement().cpus)
        for done, job in enumerate(jobs):
            self.observer.progress(Progress("decoding", done, len(jobs)))
            self.machines.value_of(job)
        self.observer.progress(Progress("decoding", len(jobs), len(jobs)))
        self.warm_up(sum(len(job.files) for job in jobs))  # at the latest now, beside the audit
