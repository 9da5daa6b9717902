"""What a run asks of Ray. Ray starts with the first request, so a finished study never needs it."""

from collections.abc import Callable, Sequence

from orchestrator.execution.session import Session
from orchestrator.progress import Observer, Progress
from orchestrator.scheduling.costs import backbone_memory
from orchestrator.scheduling.packing import Pack
from orchestrator.scheduling.placement import Placement
from orchestrator.scheduling.sharing import Wanted
from orchestrator.study.cache import view_shards
from orchestrator.study.runs import Heartbeat
from orchestrator.study.store import Store
from orchestrator.sweep.schema import Resources
from orchestrator.work.shard_jobs import ViewJob
from orchestrator.work.worker import Outcome


class _TrialsHoldTheCpusError(Exception):
    """Ray Data would wait for ever."""


class Engine(Session):
    def __init__(
        self,
        store: Store,
        heart: Heartbeat,
        asked: Resources,
        witness: str | None,
        observer: Observer,
    ) -> None:
        """`witness` is a file of the data that every node must see."""
        super().__init__(store.log)
        self.store, self.asked, self.observer = store, asked, observer
        self.study = store.root.uri, heart.file.uri
        self._training = False
        self.must_see = {"the study and its weights": heart.file.uri}
        if witness:
            self.must_see["the data"] = witness

    def placement(self, preload: str | None = None) -> Placement:
        if first := not self.scratch:
            self.observer.progress(Progress("starting Ray", 0, 0))
            self.start(preload=preload)
        nodes = self.nodes()
        while not any(node.cpus for node in nodes):
            self.observer.notice("No node has CPUs. Waiting for one to join.")
            nodes = self.nodes(wait=True)
        placement = Placement(nodes, self.asked)  # refuses at once what no node could meet
        if first:
            self.check_cluster(self.must_see)
        return placement

    def _map(
        self, stage: str, jobs: Sequence[Callable[[Store], None]], resources: dict[str, float]
    ) -> None:
        if self._training:
            raise _TrialsHoldTheCpusError
        slots = self.placement().slots(light=False)
        from orchestrator.execution.mapping import map_jobs

        def advance(done: int) -> None:
            self.observer.progress(Progress(stage, done, len(jobs)))

        map_jobs(self.study, jobs, slots, resources, advance)

    def decode(self, jobs: Sequence[Callable[[Store], None]]) -> None:
        self._map("decoding", jobs, {"CPU": 1})

    def missing_views(self, views: dict[str, Wanted]) -> list[ViewJob]:
        placement = self.placement()
        memory = max((backbone_memory(one.view.backbone) for one in views.values()), default=0)
        cpus, gpus = placement.cpus_for(memory), placement.gpus(light=False)
        heaviest_first = sorted(views.items(), key=lambda item: -item[1].view.backbone.operations)
        return [
            ViewJob(wanted.view, wanted.epoch, shard, cpus, gpus)
            for folder, wanted in heaviest_first
            for shard in view_shards(self.store, folder).missing()
        ]

    def compute_views(self, jobs: Sequence[ViewJob]) -> None:
        if jobs:
            self._map("shared views", jobs, {"CPU": jobs[0].threads, "GPU": jobs[0].gpus})

    def _slots(self, packs: list[Pack]) -> int:
        return max(map(self.placement().at_once, {str(p.resources): p for p in packs}.values()))

    def train(
        self,
        packs: list[Pack],
        on_outcome: Callable[[Pack, Outcome], None],
        next_round: Callable[[], list[Pack]],
    ) -> None:
        """Goes on to later rounds with the same workers, for as long as those can serve them."""
        from orchestrator.execution.tuning import run_packs

        slots = self._slots(packs)

        def same_workers() -> list[Pack]:
            try:
                more = next_round()
            except _TrialsHoldTheCpusError:
                return []
            alike = more and more[0].workers == packs[0].workers and self._slots(more) <= slots
            return more if alike else []

        assert self.scratch is not None
        self._training = True
        try:
            run_packs(self.study, packs, slots, self.scratch, on_outcome, same_workers)
        finally:
            self._training = False
