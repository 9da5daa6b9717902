"""Keeps in the cache what stacks read: decoded pixels and shared views."""

import time
from collections import Counter
from collections.abc import Sequence

from orchestrator.progress import Progress
from orchestrator.run import ingest
from orchestrator.run.machines import preparing_failed
from orchestrator.run.opening import Images
from orchestrator.run.retries import Repairs
from orchestrator.run.workers import Workers
from orchestrator.scheduling.costs import backbone_memory
from orchestrator.scheduling.packing import Stack
from orchestrator.scheduling.placement import Placement
from orchestrator.scheduling.sharing import Wanted, views_read
from orchestrator.storage import Location
from orchestrator.study.cache import pixel_shards, view_shards
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Framing
from orchestrator.work.outcomes import Damaged, Done, Failed, Outcome, OutOfGpuMemory
from orchestrator.work.shard_jobs import DecodeJob, ViewJob
from orchestrator.work.worker import Job

Shard = tuple[Location, int]  # its folder and its number


def _work(job: Job) -> int:
    return job.view.backbone.operations if isinstance(job, ViewJob) else 0


class Supplies:
    def __init__(self, store: Store, images: Images, workers: Workers, repairs: Repairs) -> None:
        self.store, self.images, self.workers, self.repairs = store, images, workers, repairs
        self.failed_views: set[str] = set()
        self.jobs: dict[
            Job, tuple[list[Shard], int]
        ] = {}  # what each makes, and since which repair
        self._waiting: dict[frozenset[Location], list[Stack]] = {}  # by the folders that they read
        self._unfinished: Counter[Location] = Counter()
        self._done = self._work_done = 0
        self._began = 0.0  # when the first of these jobs ended, since it waited for a worker

    @property
    def waiting(self) -> list[Stack]:
        return [stack for stacks in self._waiting.values() for stack in stacks]

    def _pixels(self, framing: Framing) -> Location:
        return pixel_shards(self.store, self.store.info, framing).folder

    def _begin(self, job: Job, shards: list[Shard]) -> None:
        self.jobs[job] = shards, len(self.repairs.history)
        self._unfinished.update(folder for folder, _ in shards)

    def _view_jobs(
        self, views: dict[str, Wanted], coming: set[Shard], placement: Placement
    ) -> list[ViewJob]:
        memory = max((backbone_memory(one.view.backbone) for one in views.values()), default=0)
        heaviest_first = sorted(views.items(), key=lambda item: -item[1].view.backbone.operations)
        return [
            ViewJob(wanted.view, wanted.epoch, shard, placement.cpus_for(memory), placement.gpus)
            for folder, wanted in heaviest_first
            for shard in view_shards(self.store, folder).missing()
            if (self.store.cache / folder, shard) not in coming
        ]

    def order(self, stacks: Sequence[Stack], placement: Placement) -> None:
        """Has Ray Data make what these stacks lack. Pixels go first, since views read them."""
        store, images = self.store, self.store.info["images"]
        coming = {shard for shards, _ in self.jobs.values() for shard in shards}
        view_jobs = self._view_jobs(views_read(stacks, images), coming, placement)
        framings = {stack.phase.framing for stack in stacks if not stack.views}
        framings |= {job.view.phase.framing for job in view_jobs}
        decode_jobs = list[DecodeJob]()
        for job in ingest.missing_pixels(store, self.images.listing, framings):
            shards = [(self._pixels(framing), job.shard) for framing in job.pixels]
            if not coming.issuperset(shards):
                decode_jobs.append(job)
                self._begin(job, shards)
        for one in view_jobs:
            self._begin(one, [(store.cache / one.view.folder(one.epoch), one.shard)])
        self.workers.share_out(decode_jobs, view_jobs)
        folders: dict[tuple[str, int, bool], frozenset[Location]] = {}
        for stack in stacks:
            if (key := (stack.configuration.shape, stack.fold, bool(stack.views))) not in folders:
                read = [store.cache / folder for folder in views_read([stack], images)]
                folders[key] = frozenset(read or [self._pixels(stack.phase.framing)])
            self._waiting.setdefault(folders[key], []).append(stack)

    def release(self) -> list[Stack]:
        """The stacks that wait no longer."""
        whole = [read for read in self._waiting if not any(map(self._unfinished.get, read))]
        return [stack for read in whole for stack in self._waiting.pop(read)]

    def take(self, job: Job, ending: Outcome) -> list[Stack]:
        """Returns the stacks that must be planned again, since the job did not do its part."""
        shards, since = self.jobs.pop(job)
        self._unfinished.subtract(folder for folder, _ in shards)
        self._work_done = self._work_done + _work(job) if self._done else 0
        self._began = self._began if self._done else time.monotonic()
        self._done = self._done + 1 if self.jobs else 0
        match ending, job:
            case Done(), _:
                return []
            case Damaged(file), _:
                self.repairs.set_aside(file, since)
            case Failed(cause) | OutOfGpuMemory(cause), ViewJob(view, epoch):
                # In packs, a failure is charged to the fits that cause it and spares the others.
                if not self.failed_views:
                    why = preparing_failed(cause)
                    self.workers.observer.notice(f"{why} Each pack will compute its own features.")
                self.failed_views.add(view.folder(epoch))
            case Failed(cause), _:
                raise preparing_failed(cause)
        lacking = [read for read in self._waiting if any(folder in read for folder, _ in shards)]
        return [stack for read in lacking for stack in self._waiting.pop(read)]

    def progress(self) -> Progress:
        stage = "decoding" if isinstance(next(iter(self.jobs)), DecodeJob) else "shared views"
        left = None
        if self._work_done and stage != "decoding":
            pace = (time.monotonic() - self._began) / self._work_done
            left = pace * sum(map(_work, self.jobs))
        return Progress(stage, self._done, self._done + len(self.jobs), seconds_left=left)
