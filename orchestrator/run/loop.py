"""Run, resume and extend are one operation: do what the study lacks."""

import time
from collections.abc import Collection, Sequence

from orchestrator.data.listing import Listing
from orchestrator.progress import Observer
from orchestrator.run.dispatch import Dispatcher
from orchestrator.run.machines import Machines
from orchestrator.run.occlusion import score_occluded
from orchestrator.run.opening import Images, open_for_run
from orchestrator.run.retries import Repairs, Retries
from orchestrator.run.tally import Tally
from orchestrator.run.workers import Workers
from orchestrator.search.ensembles import choose_ensemble
from orchestrator.search.planner import (
    Decision,
    Fit,
    Judged,
    ParentDiverged,
    ParentFailed,
    Planner,
    Proposed,
)
from orchestrator.study import checkpoints, retention
from orchestrator.study.ledger import FitKey, Ledger
from orchestrator.study.results import Result
from orchestrator.study.runs import Heartbeat, claim, out_of_time
from orchestrator.study.store import Store
from orchestrator.study.transcript import transcribed
from orchestrator.sweep.schema import Sweep
from orchestrator.watching.watch import Watch
from orchestrator.work.outcomes import Cause, Curves, Done, FitsEnded, Underway


def run_study(
    store: Store,
    sweep: Sweep,
    listing: Listing | None,
    observer: Observer,
    retrain: Sequence[Fit] = (),
) -> list[Cause]:
    """Returns why fits were given up. With `retrain`, it only gives those fits their weights."""
    images, start = Images(sweep, listing), time.monotonic()
    with (
        claim(store) as heart,
        transcribed(store, observer) as observer,
        Machines(store, heart, sweep, listing.witness if listing else None, observer) as machines,
    ):
        machines.sweep = sweep = sweep.on(machines.gpus)
        workers = Workers(machines)
        ledger = open_for_run(store, sweep, images, workers, [fit.configuration for fit in retrain])
        run = Run(ledger, sweep, images, workers, heart, retrain)
        with Watch(ledger, () if retrain else sweep.report.track, start, observer.notice) as watch:
            run.train(watch)
            if not retrain:
                run.conclude()
                score_occluded(ledger, images, workers)
        checkpoints.prune(ledger, sweep)
    return list(run.retries.given_up.values())


class Run:
    def __init__(
        self,
        ledger: Ledger,
        sweep: Sweep,
        images: Images,
        workers: Workers,
        heart: Heartbeat,
        retrain: Sequence[Fit],
    ) -> None:
        self.ledger, self.sweep, self.workers, self.heart = ledger, sweep, workers, heart
        self.notice = workers.observer.notice
        self.retries, self.repairs = (
            Retries(ledger, self.notice),
            Repairs(ledger.store, self.notice),
        )
        self.planner = Planner(ledger, sweep, self.retries.given_up, retrain)
        self.dispatcher = Dispatcher(self.planner, images, workers, self.retries, self.repairs)
        self.tally = Tally(self.planner, self.dispatcher.costs, workers.observer, heart)

    def train(self, watch: Watch) -> None:
        dispatcher = self.dispatcher
        while dispatcher.is_busy or dispatcher.wants_more:
            if dispatcher.wants_more:
                dispatcher.hand_over(self._ready())
                self.tally.recount(dispatcher.at_once)
            for job, outcome in self.workers.machines.collect() if dispatcher.is_busy else ():
                if isinstance(outcome, FitsEnded) and isinstance(outcome.ending, Done):
                    self._take_results(outcome, outcome.ending.value)
                    watch.hear({}, () if self.planner.retrain else outcome.fits)
                elif isinstance(outcome, Curves):
                    watch.hear(outcome.epochs)
                elif isinstance(outcome, Underway):
                    self.tally.hear(outcome)
                dispatcher.take(job, outcome)

    def _ready(self) -> Sequence[Fit]:
        self.ledger.refresh()
        for file in self.ledger.take_damaged():
            self.repairs.set_aside(file)
        if self.sweep.search.minutes:
            self.heart.beat()  # it records the time spent
        while (plan := self.planner.plan()).decisions:
            for decision in plan.decisions:
                self._store(decision)
        return plan.fits

    def _store(self, decision: Decision) -> None:
        match decision:
            case Proposed(configurations):
                self.ledger.register(configurations, self.sweep.search.method)
                self.planner.admit(decision)
            case Judged(journal, record):
                self.ledger.record(journal, record)
                self._prune_checkpoints()
            case ParentDiverged(fit):
                self.ledger.commit([Result(*fit.key, diverged=True)])
            case ParentFailed(fit, parent):
                self.retries.give_up(fit.key, self.retries.given_up[parent.key])

    def _take_results(self, ended: FitsEnded, file: str | None) -> None:
        ledger = self.ledger
        ledger.read_results(file)  # a team does not name its file
        found = (next(reversed(ledger.trainings(*key)), ledger.latest(*key)) for key in ended.fits)
        results = [result for result in found if result]
        if not self.planner.retrain and any(map(retention.is_large, results)):
            retention.prune(ledger, self.sweep, self.dispatcher.starting_weights())
        if any(result.checkpoint for result in results):
            self._prune_checkpoints(ended.fits)
        self.tally.advance(results)

    def _prune_checkpoints(self, ended: Collection[FitKey] = ()) -> None:
        coming = self.planner.with_ancestors(self.planner.unfinished())
        under_way = [fit for fit in self.dispatcher.fits_under_way() if fit.key not in ended]
        checkpoints.prune(self.ledger, self.sweep, coming, under_way)

    def conclude(self) -> None:
        ledger, sweep = self.ledger, self.sweep
        if why := out_of_time(ledger.store, sweep.search, len(self.planner.contenders)):
            self.notice(why)
        if sweep.search.ensemble:
            if not (ensemble := choose_ensemble(ledger)):
                self.notice(
                    "There is no ensemble: it needs two complete configurations. Add some to "
                    "the sweep, or complete dropped ones with search.race and search.halving false."
                )
            elif ensemble["id"] not in ledger.ensembles:
                ledger.record("ensembles", ensemble)
        retention.prune(ledger, sweep, at_end=True)
        for name in sorted(set(sweep.report.configurations) - set(ledger.names)):
            self.notice(f"report.configurations: the study has no '{name}'.")
