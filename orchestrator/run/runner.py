"""Run, resume and extend are one operation: do what the study lacks, in rounds."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from orchestrator.data.audit import alarms
from orchestrator.data.listing import Listing, list_images
from orchestrator.errors import DamagedFileError, OrchestratorError
from orchestrator.execution.engine import Engine
from orchestrator.models.weights import ensure_backbones, needed_backbones
from orchestrator.progress import Observer, Progress
from orchestrator.run import ingest, recovery
from orchestrator.run.tracker import Tracker
from orchestrator.scheduling import retention, rounds
from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.packing import Pack
from orchestrator.search.ensembles import add_ensemble
from orchestrator.search.planner import ATTEMPTS, Fit, Planner
from orchestrator.storage import Location
from orchestrator.study.backbones import Backbones
from orchestrator.study.ledger import Ledger
from orchestrator.study.runs import Heartbeat, claim, out_of_time
from orchestrator.study.store import Store
from orchestrator.study.transcript import transcribed
from orchestrator.study.unloaded import unloaded_weights
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.schema import Sweep
from orchestrator.text import count, left_out
from orchestrator.work.worker import Outcome, ShardError, raise_if_fatal


class Runner:
    def __init__(self, store: Store, sweep: Sweep, listing: Listing | None, observer: Observer):
        """Without a listing, the images are looked for only if the cache lacks them."""
        self.store, self.sweep, self.observer = store, sweep, observer
        self._listing = listing
        self.backbones = Backbones(store)
        self.engine: Engine
        self._repaired: set[Location] = set()  # in this round
        self._damage: Counter[Location] = Counter()

    def listing(self) -> Listing:
        self._listing = self._listing or list_images(self.sweep.data, self.sweep.base)
        return self._listing

    def _ensure_backbones(self, configurations: list[Configuration]) -> None:
        if not all(self.backbones.has(*needed) for needed in needed_backbones(configurations)):
            self.engine.placement(preload="timm")
            self.observer.progress(Progress("fetching weights", 0, 0))
        sweep = self.sweep
        for sentence in ensure_backbones(
            self.backbones, configurations, sweep.base, sweep.validation.seed
        ):
            self.observer.notice(sentence)

    def _begin_study(self) -> None:
        store, sweep, known = self.store, self.sweep, self.sweep.known_configurations
        store.write_sweep(sweep)
        self._ensure_backbones(known)
        ranged = any(axis.path[-1] == "image_size" for axis in sweep.space.ranges)
        sizes = set() if ranged else {phase.image_size for one in known for phase in one.phases}
        notices = ingest.ingest(store, sweep, self.listing(), sizes, self.engine.decode)
        found = store.info["audit"]
        for sentence in (*left_out(found["exclusions"]), *notices, *alarms(found)):
            self.observer.notice(sentence)

    def _admit_sweep(self) -> None:
        """A sweep that is refused leaves the study as it was."""
        if self._listing:
            ingest.verify(self.store, self.sweep, self._listing)
        asked, before = self.sweep.resources, self.store.read_sweep().resources
        if any(getattr(asked, key) != getattr(before, key) for key in ("cpus", "gpus", "workers")):
            self.engine.placement()
        self._ensure_backbones(self.sweep.known_configurations)
        self.store.write_sweep(self.sweep)

    def _repair(self, file: Location) -> None:
        self._damage[file] += file not in self._repaired  # many packs can meet one bad file
        self._repaired.add(file)
        if self._damage[file] > ATTEMPTS:
            raise OrchestratorError(f"{file} is damaged each time it is written. Check the disk.")
        if file.exists():
            self.observer.notice(f"{file} is damaged, and will be computed again.")
        self.store.set_aside(file)

    def _prepare(self, fits: list[Fit], planner: Planner, costs: Costs) -> list[Pack]:
        """One round's packs, with all that they read in the cache."""
        engine, placement = self.engine, self.engine.placement()
        packs, views = rounds.choose_packs(fits, planner, costs, placement)
        jobs = engine.missing_views(views)
        sizes = {pack.phase.image_size for pack in packs if not pack.views}
        sizes |= {job.view.phase.image_size for job in jobs}
        ingest.ensure_pixels(self.store, self.listing, sizes, engine.decode)
        try:
            engine.compute_views(jobs)
        except ShardError as error:
            # In packs, a failure is charged to the fits that cause it and spares the others.
            self.observer.notice(f"{error} Each pack will compute its own features.")
            for pack in packs:
                pack.views = []
                sizes.add(pack.phase.image_size)
            ingest.ensure_pixels(self.store, self.listing, sizes, engine.decode)
        return rounds.equip(packs, planner, costs, placement)

    def _settle(self, planner: Planner, tracker: Tracker, pack: Pack, outcome: Outcome) -> None:
        raise_if_fatal(outcome)
        if "value" in outcome:
            # A team does not say which file it wrote.
            results = planner.ledger.read_results(outcome["value"] and [outcome["value"]])
            if any(map(retention.is_large, results)):
                retention.prune(planner)
            tracker.advance(results)
        elif "damaged" in outcome:
            self._repair(Location(outcome["damaged"]))
        else:
            cause, fits = outcome["cause"], count(len(pack.fits), "fit")
            print(cause["traceback"])  # to the study's log
            self.observer.notice(f"An attempt at {fits} failed: {cause['message']}")
            crashed = "crashed" in outcome or "memory" in cause["kind"].lower()
            if not (outcome.get("blameless") and planner.excuse(pack.fits)):
                planner.charge(pack.fits, cause, crashed=crashed, blame=outcome.get("blame", 1))

    def _next_fits(self, planner: Planner) -> list[Fit]:
        self._repaired.clear()
        planner.ledger.refresh()
        for file in planner.ledger.take_damaged():
            self._repair(file)
        return planner.next_fits()

    def _next_round(self, planner: Planner, tracker: Tracker) -> list[Pack]:
        tracker.heart.beat()
        while fits := self._next_fits(planner):
            self._ensure_backbones(planner.contenders)
            try:
                packs = self._prepare(fits, planner, tracker.costs)
            except DamagedFileError as error:
                self._repair(error.args[0])
                continue
            tracker.begin_round(self.engine.placement().at_once(packs[0]))
            return packs
        return []

    def _rounds(self, planner: Planner, heart: Heartbeat) -> None:
        tracker = Tracker(planner, Costs(self.store.folds, self.backbones), self.observer, heart)
        next_round = partial(self._next_round, planner, tracker)
        while packs := next_round():
            self.engine.train(packs, partial(self._settle, planner, tracker), next_round)

    def run(self, revive: Sequence[Configuration] = ()) -> Planner:
        """With `revive`, trains only what gives those configurations their weights again."""
        store, witness = self.store, self._listing.witness if self._listing else None
        with (
            claim(store) as heart,
            transcribed(store, self.observer) as self.observer,
            Engine(store, heart, self.sweep.resources, witness, self.observer) as self.engine,
        ):
            recovery.restore(store, self.sweep, self.listing, self.engine.decode, self.observer)
            if revive:
                self._ensure_backbones(list(revive))
            elif store.has_dataset:
                self._admit_sweep()
            else:
                self._begin_study()
            ledger = Ledger(store, self.sweep.search.metric)
            for sentence in unloaded_weights(store, ledger.settings.values()):
                self.observer.notice(sentence)
            retention.clear_leftovers(ledger)
            planner = Planner(ledger, self.sweep, revive)
            self._rounds(planner, heart)
            if not revive and (
                why := out_of_time(store, self.sweep.search, len(planner.contenders))
            ):
                self.observer.notice(why)
            if self.sweep.search.ensemble and not revive and not add_ensemble(ledger):
                self.observer.notice(
                    "There is no ensemble: it needs two complete configurations. Add some to "
                    "the sweep, or complete dropped ones with search.race: false."
                )
            retention.prune(planner, at_end=True)
            for name in sorted(set(self.sweep.report.configurations) - set(ledger.names)):
                self.observer.notice(f"report.configurations: the study has no '{name}'.")
            if all(ledger.state(name) not in ("pending", "failed") for name in ledger.settings):
                store.checkpoints.delete()
        return planner
