"""Turns the fits that can start into packs, and follows each one until it has ended."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from orchestrator.execution.teams import TrainInTeam
from orchestrator.run.opening import Images
from orchestrator.run.retries import Repairs, Retries
from orchestrator.run.supplies import Supplies
from orchestrator.run.workers import Workers
from orchestrator.scheduling import admission, packing, sharing
from orchestrator.scheduling.costs import Costs, useful_workers
from orchestrator.scheduling.packing import Pack, Stack
from orchestrator.scheduling.placement import Placement
from orchestrator.search.planner import Fit, Planner
from orchestrator.study import eviction
from orchestrator.study.backbones import Backbones
from orchestrator.study.cache import pixel_shards
from orchestrator.study.ledger import FitKey
from orchestrator.work.outcomes import (
    Curves,
    Damaged,
    Ending,
    Failed,
    FitsEnded,
    Outcome,
    OutOfGpuMemory,
    TrainsEagerly,
    Underway,
)
from orchestrator.work.pack import TrainPack
from orchestrator.work.worker import Job

# Enough that a very large sweep is planned rarely, and few enough to hold in memory.
STACKS_AT_ONCE, STACKS_FOR_A_SLOT = 2000, 50


class Dispatcher:
    def __init__(
        self, planner: Planner, images: Images, workers: Workers, retries: Retries, repairs: Repairs
    ) -> None:
        self.planner, self.workers, self.retries, self.repairs = planner, workers, retries, repairs
        self.machines = workers.machines
        self.ledger, self.store = planner.ledger, planner.ledger.store
        self.costs = Costs(self.store.folds, Backbones(self.store))
        self.supplies = Supplies(self.store, images, workers, repairs)
        self.placement: Placement
        self.at_once = 1  # packs that run side by side
        self._packs: dict[Job, tuple[Pack, int]] = {}  # each with the repairs made before it
        self._under_way: dict[FitKey, Stack] = {}
        self._has_news = True
        self._weights_checked: tuple[int, int] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._packs or self.supplies.jobs)

    @property
    def wants_more(self) -> bool:
        """Not before a slot is free, so that fits which become ready meanwhile can share a pack."""
        return self._has_news and (not self._packs or len(self._packs) < self.placement.slots_soon)

    @cached_property
    def _shares_views(self) -> bool:
        return self.workers.shares_views(self.store.info["images"])

    @cached_property
    def _useful_workers(self) -> float:
        return useful_workers(self.planner.sweep, self.store.info["images"])

    def _stacks_under_way(self) -> list[Stack]:
        return list(dict.fromkeys(self._under_way.values()))

    def fits_under_way(self) -> list[Fit]:
        return [fit for stack in self._stacks_under_way() for fit in stack.fits]

    def starting_weights(self) -> Iterable[str]:
        return (file for one in self._stacks_under_way() for files in one.starts for file in files)

    def hand_over(self, ready: Sequence[Fit]) -> None:
        self._has_news = False
        if not (fits := [fit for fit in ready if fit.key not in self._under_way]):
            return
        # A proposal may bring a new image size, and a repair may take a backbone's weights.
        if (
            now := (len(self.planner.contenders), len(self.repairs.history))
        ) != self._weights_checked:
            self.workers.fetch_weights(self.planner.contenders)
            self._weights_checked = now
        self.placement = self.machines.placement()
        stacks = packing.spread(self._with_room(fits), self.placement.slots - len(self._packs))
        for stack in stacks:
            parents = ([self.ledger.with_weights(*p.key) for p in f.parents] for f in stack.fits)
            stack.starts = [[r.weights for r in found if r and r.weights] for found in parents]
            self._under_way |= dict.fromkeys(stack.keys, stack)
        self.supplies.order(stacks, self.placement)
        self._start(self.supplies.release())

    def _with_room(self, fits: list[Fit]) -> list[Stack]:
        """As many stacks as the disk has room for. It makes that room."""
        store, planner, slots = self.store, self.planner, self.placement.slots
        begun, cache_gb = self._stacks_under_way(), planner.sweep.resources.cache_gb
        later = planner.with_ancestors(planner.unfinished())
        parents = {parent.id for fit in later for parent in fit.configuration.parents}
        old = self.fits_under_way()
        fits = admission.admit_parents([*old, *fits], parents, self.costs, cache_gb * 1e9, slots)
        fits = [fit for fit in fits if fit.key not in self._under_way]

        budget = eviction.view_budget(store, cache_gb)
        sizes = admission.admit_sizes(
            old, fits, store.info["images"] * store.info["channels"], budget
        )
        pixels = {pixel_shards(store, store.info, one).folder: n for one, n in sizes.items()}
        eviction.make_room(store, "pixels", pixels, budget)
        fits = [fit for fit in fits if fit.configuration.last.framing in sizes]

        pauses, room = planner.pauses(), eviction.disk_budget(store, cache_gb, 0)
        alone = {*pauses, *self.ledger.pauses}
        stacks = packing.make_stacks(fits, self.costs, self.retries.setbacks, alone)
        for stack in stacks:
            stack.pause, stack.room = pauses.get(stack.fits[0].key), room
        stacks = stacks[: max(STACKS_AT_ONCE, STACKS_FOR_A_SLOT * slots)]
        if self._shares_views:
            on_gpus, failed = bool(self.placement.gpus), self.supplies.failed_views
            stacks = sharing.share_views(
                stacks, self.costs, budget, begun, on_gpus=on_gpus, failed=failed
            )
        views = sharing.views_read([*begun, *stacks], store.info["images"])
        eviction.make_room(
            store, "views", {store.cache / f: v.size for f, v in views.items()}, budget
        )
        return stacks

    def _start(self, stacks: list[Stack]) -> None:
        placement, retries = self.placement, self.retries
        in_lanes = [one for one in stacks if placement.gpus and placement.team(one) == 1]
        packs = [Pack([one]) for one in stacks if not placement.gpus or placement.team(one) > 1]
        packs += packing.packs_for_gpus(
            in_lanes, self.costs, placement.slots_soon, retries.setbacks, placement.cluster.can_grow
        )
        fits_in_study = len(self.ledger.settings) * self.ledger.folds.count
        for pack in packs:
            first = pack.stacks[0]
            placement.assign(pack, self.costs, fits_in_study, retries.crashes[first.keys[0]])
            pack.thrift, pack.eager = retries.thrift[first.configuration.shape], dict(retries.eager)
            pack.tells_curves = bool(self.planner.sweep.report.track)
            job = TrainPack(pack) if pack.workers == 1 else TrainInTeam(self.machines.study, pack)
            self._packs[job] = pack, len(self.repairs.history)
            most = self._useful_workers if first.views else math.inf
            self.machines.engine.train(job, pack.resources, pack.workers, most)
            self.at_once = int(min(placement.at_once(pack), most))

    def take(self, job: Job, outcome: Outcome) -> None:
        if job in self.supplies.jobs:
            lacking = self.supplies.take(job, outcome)
            self._free([key for stack in lacking for key in stack.keys])
            self._start(self.supplies.release())
            if self.supplies.jobs and not self._packs:
                self.workers.observer.progress(self.supplies.progress())
        elif isinstance(outcome, TrainsEagerly):
            self.retries.train_eagerly(self._packs[job][0], outcome)
        elif isinstance(outcome, FitsEnded):
            self._settle(job, outcome.fits, outcome.ending)
        elif not isinstance(outcome, Underway | Curves):
            stacks = self._packs[job][0].stacks
            left = [key for one in stacks for key in one.keys if self._under_way.get(key) is one]
            self._settle(job, left, outcome)
            del self._packs[job]

    def _settle(self, job: Job, fits: list[FitKey], ending: Ending) -> None:
        pack, since = self._packs[job]
        match ending:
            case Damaged(file):
                self.repairs.set_aside(file, since)
            case OutOfGpuMemory() if fits:
                self.retries.save_memory(pack, fits, ending)
            case Failed() if fits:
                self.retries.charge(fits, ending)
        self._free(fits)

    def _free(self, fits: list[FitKey]) -> None:
        """Whatever of them is not finished is in the next plan."""
        self._has_news |= bool(fits)
        for key in fits:
            del self._under_way[key]
