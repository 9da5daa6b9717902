"""Run, resume and extend are one operation: do what the study lacks, in rounds."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from orchestrator.data.audit import alarms
from orchestrator.data.listing import Listing, list_images
from orchestrator.errors import DamagedFileError, OrchestratorError
from orchestrator.execution import ingest
from orchestrator.execution.session import Session
from orchestrator.execution.shard_jobs import ViewJob
from orchestrator.execution.tracker import Tracker
from orchestrator.execution.weights import ensure_backbones, needed_backbones
from orchestrator.execution.worker import Outcome, StudyKey, raise_if_fatal
from orchestrator.progress import Observer, Progress
from orchestrator.search import retention, sharing
from orchestrator.search.costs import Costs
from orchestrator.search.packing import Pack, make_packs, spread
from orchestrator.search.placement import Placement
from orchestrator.search.planner import ATTEMPTS, Fit, Planner
from orchestrator.storage import Location
from orchestrator.study.backbones import Backbones
from orchestrator.study.cache import view_shards
from orchestrator.study.ledger import Ledger
from orchestrator.study.runs import Heartbeat, claim
from orchestrator.study.store import Store
from orchestrator.study.transcript import transcribed
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.schema import Sweep
from orchestrator.text import count


class Runner:
    def __init__(self, store: Store, sweep: Sweep, listing: Listing | None, observer: Observer):
        """Without a listing, the images are looked for only if the cache lacks them."""
        self.store, self.sweep, self.observer = store, sweep, observer
        self._listing = listing
        self.backbones = Backbones(store)
        self.session = Session(store.log)
        self._study: StudyKey
        self._damage: Counter[Location] = Counter()

    def listing(self) -> Listing:
        self._listing = self._listing or list_images(self.sweep.data, self.sweep.base)
        return self._listing

    def _placement(self, preload: str | None = None) -> Placement:
        if self.session.scratch:
            return Placement(self.session.nodes(), self.sweep.resources)
        self.observer.progress(Progress("starting Ray", 0, 0))
        self.session.start(preload=preload)
        placement, needed = self._placement(), {"the study and its weights": self._study[1]}
        if self._listing and self._listing.witness:
            needed["the data"] = self._listing.witness
        self.session.check_cluster(needed)
        return placement

    def _map(self, stage: str, jobs: Sequence[Callable[[Store], None]], gpus: float = 0) -> None:
        slots = self._placement().slots()
        from orchestrator.execution.mapping import map_jobs

        map_jobs(
            self._study,
            jobs,
            slots,
            gpus,
            lambda n: self.observer.progress(Progress(stage, n, len(jobs))),
        )

    def _ensure_backbones(self, configurations: list[Configuration]) -> None:
        if not all(self.backbones.has(*needed) for needed in needed_backbones(configurations)):
            self._placement(preload="timm")
            self.observer.progress(Progress("fetching weights", 0, 0))
        ensure_backbones(
            self.backbones, configurations, self.sweep.base, self.sweep.validation.seed
        )

    def _admit(self) -> None:
        """A sweep that is refused leaves an existing study as it was."""
        store, sweep, known = self.store, self.sweep, self.sweep.known_configurations
        if store.has_dataset:
            if self._listing:
                ingest.verify(store, sweep, self._listing)
            self._ensure_backbones(known)
            store.write_sweep(sweep)
            return
        store.write_sweep(sweep)
        self._ensure_backbones(known)
        ranged = any(axis.path[-1] == "image_size" for axis in sweep.space.ranges)
        sizes = set() if ranged else {phase.image_size for one in known for phase in one.phases}
        ingest.ingest(store, sweep, self.listing(), sizes, partial(self._map, "decoding"))
        found = store.info["audit"]
        for reason, number in found["exclusions"].items():
            self.observer.notice(f"Left out {count(number, 'file')}: {reason}.")
        for sentence in alarms(found):
            self.observer.notice(sentence)

    def _repair(self, file: Location) -> None:
        self._damage[file] += file.exists()
        self._damage[file.parent] += not file.exists()
        if self._damage[file] > ATTEMPTS or self._damage[file.parent] > 100_000:
            raise OrchestratorError(f"{file} is damaged each time it is written. Check the disk.")
        if file.exists():
            self.observer.notice(f"{file} is damaged, and will be computed again.")
        self.store.set_aside(file)

    def _prepare_inputs(self, packs: list[Pack], views: dict[str, sharing.Wanted]) -> None:
        gpus = min(1, self._placement().gpus(light=False))
        heaviest_first = sorted(views.items(), key=lambda item: -item[1].view.backbone.operations)
        jobs = [
            ViewJob(wanted.view, wanted.epoch, shard, gpus)
            for folder, wanted in heaviest_first
            for shard in view_shards(self.store, folder).missing()
        ]
        sizes = {pack.phase.image_size for pack in packs if not pack.views}
        sizes |= {job.view.phase.image_size for job in jobs}
        ingest.ensure_pixels(self.store, self.listing, sizes, partial(self._map, "decoding"))
        if jobs:
            self._map("shared views", jobs, gpus)

    def _pack(self, fits: list[Fit], planner: Planner, costs: Costs) -> list[Pack]:
        placement, ledger = self._placement(), planner.ledger
        budget = sharing.view_budget(self.store, self.sweep.resources.cache_gb)
        packs, views = sharing.share_views(make_packs(fits, costs, planner.setbacks), costs, budget)
        sharing.make_room(self.store, views, budget)
        self._prepare_inputs(packs, views)
        packs = spread(packs, placement.slots())
        fits_in_sweep = len(ledger.settings) * ledger.folds.count
        for pack in packs:
            placement.assign(pack, costs, fits_in_sweep, planner.crashes[pack.fits[0].key])
            for fit in pack.fits:
                parents = (ledger.with_weights(p.id, fit.fold) for p in fit.configuration.parents)
                pack.starts.append(
                    [result.weights for result in parents if result and result.weights]
                )
        return [pack for pack in packs if pack.workers == packs[0].workers]

    def _settle(self, planner: Planner, tracker: Tracker, pack: Pack, outcome: Outcome) -> None:
        raise_if_fatal(outcome)
        if "value" in outcome:
            results = planner.ledger.read_results(outcome["value"] and [outcome["value"]])
            if any(
                r.measured.get("stored_weights", 0) > retention.ALWAYS_KEPT_WEIGHTS for r in results
            ):
                retention.prune(planner)
            tracker.advance(pack.fits)
        elif "damaged" in outcome:
            self._repair(Location(outcome["damaged"]))
        else:
            cause = outcome["cause"]
            print(cause["traceback"])  # to the study's log
            self.observer.notice(
                f"An attempt at {count(len(pack.fits), 'fit')} failed: {cause['message']}"
            )
            crashed = "crashed" in outcome or "memory" in cause["kind"].lower()
            planner.charge(pack.fits, cause, crashed=crashed)

    def _next_fits(self, planner: Planner) -> list[Fit]:
        planner.ledger.refresh()
        for file in planner.ledger.take_damaged():
            self._repair(file)
        return planner.next_fits()

    def _rounds(self, planner: Planner, heart: Heartbeat) -> None:
        costs = Costs(self.store.folds, self.backbones)
        tracker = Tracker(planner, costs, self.observer, heart)
        while fits := self._next_fits(planner):
            self._ensure_backbones(planner.contenders)
            try:
                packs = self._pack(fits, planner, costs)
            except DamagedFileError as error:
                self._repair(error.args[0])
                continue
            from orchestrator.execution.tuning import run_packs

            tracker.begin_round()
            assert self.session.scratch is not None
            settle = partial(self._settle, planner, tracker)
            slots = self._placement().slots(light=any(pack.views for pack in packs))
            run_packs(
                self._study, packs, max(1, slots // packs[0].workers), self.session.scratch, settle
            )
            heart.beat()

    def run(self, revive: Sequence[Configuration] = ()) -> Planner:
        """With `revive`, trains only what gives those configurations their weights again."""
        with (
            claim(self.store) as heart,
            self.session,
            transcribed(self.store, self.observer) as self.observer,
        ):
            self._study = self.store.root.uri, heart.file.uri
            if revive:
                self._ensure_backbones(list(revive))
            else:
                self._admit()
            ledger = Ledger(self.store, self.sweep.search.metric)
            retention.clear_leftovers(ledger)
            planner = Planner(ledger, self.sweep, revive)
            self._rounds(planner, heart)
            retention.prune(planner)
            if not revive and not planner.given_up:
                self.store.checkpoints.delete()
        return planner
