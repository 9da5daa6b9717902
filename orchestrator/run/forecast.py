"""How long a sweep would take on this machine, from a few timed steps of each kind of fit."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from orchestrator.run.machines import Machines
from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.packing import Pack, Stack
from orchestrator.scheduling.sharing import views_read
from orchestrator.search.halving import Halving
from orchestrator.search.racing import can_tell
from orchestrator.study.ledger import FitKey, Ledger
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.schedules import SCHEDULES
from orchestrator.training import CURVE_EPOCHS
from orchestrator.work.preparation import WarmUp
from orchestrator.work.timing import Pace, TimeStack, TimeView
from orchestrator.work.worker import Job

# A range of sizes makes every fit a kind of its own. The rest are judged by their arithmetic.
MOST_KINDS_TIMED = 32
REPORT_SECONDS, REPORT_SECONDS_FOR_A_PREDICTION = 1.0, 5e-6


class Span(NamedTuple):
    """In seconds. A race's saving depends on the scores, so only its ends are known."""

    least: float
    most: float


class Forecast:
    def __init__(self, machines: Machines, costs: Costs, stacks: Sequence[Stack]) -> None:
        self.machines, self.costs, self.folds = machines, costs, costs.folds
        self.stacks = [stack for stack in stacks if stack.epochs]
        self.fits = sum(len(stack.fits) for stack in stacks)
        start, self.placement = time.monotonic(), machines.placement()
        threads = self.placement.threads(self.fits, light=True)
        self._do({WarmUp(backbones=True): {"CPU": threads, "GPU": self.placement.gpus}})
        self.start_seconds = time.monotonic() - start
        self.view_seconds, self.seconds = self._time_views(), self._time_stacks()

    def _do(self, jobs: dict[Job, dict[str, float]]) -> list[Any]:
        for job, needs in jobs.items():
            self.machines.engine.train(job, needs, 1)
        self.machines.expect(jobs)
        return [self.machines.value_of(job) for job in jobs]

    def _time_views(self) -> float:
        """With every slot busy."""
        placement, images = self.placement, len(self.folds.labels)
        alike = defaultdict(list)
        for wanted in views_read(self.stacks, images).values():
            alike[wanted.view.folder(None)].append(wanted.view)
        needs = {"CPU": placement.asked.cpus or 1, "GPU": placement.gpus}
        jobs = [TimeView(views[0], int(needs["CPU"]), placement.gpus) for views in alike.values()]
        timed = zip(self._do(dict.fromkeys(jobs, needs)), alike.values(), strict=True)
        return sum(seconds * images * len(views) for seconds, views in timed) / placement.slots

    def _pack(self, stack: Stack) -> Pack:
        pack = Pack([replace(stack, starts=[[] for _ in stack.fits])])
        self.placement.assign(pack, self.costs, self.fits, 0)
        return pack

    def _seconds(self, stack: Stack, pace: Pace) -> float:
        phase, epochs = stack.phase, len(stack.epochs)
        run, held_out = self.folds.run(phase, stack.fold), len(self.folds.rows(stack.fold))
        is_cheap = stack.is_heads_alone or phase.has_fixed_features
        scored = held_out * (epochs if is_cheap else math.ceil(epochs / CURVE_EPOCHS))
        scored += run.images * (phase.head.pool == "stages")
        if phase.early_stopping:
            scored += epochs * len(self.folds.training_rows(stack.fold, early_stopping=True)[1])
        return pace.start + pace.step * SCHEDULES[phase.schedule].steps(run) + pace.scoring * scored

    def _time_stacks(self) -> dict[Stack, tuple[float, int]]:
        """Each one's seconds, and how many like it run at once."""
        kinds: dict[tuple[str, int], list[Stack]] = defaultdict(list)
        for stack in self.stacks:
            kinds[stack.kind, len(stack.fits)].append(stack)

        def work(stack: Stack) -> float:
            return len(stack.fits) * self.costs.work(*stack.fits[0])

        chosen = list(kinds.values())[:: math.ceil(len(kinds) / MOST_KINDS_TIMED) or 1]
        packs = [self._pack(some[0]) for some in chosen]
        paces = self._do({TimeStack(pack): pack.resources for pack in packs})
        timed = {
            stack: self._seconds(stack, pace)
            for some, pace in zip(chosen, paces, strict=True)
            for stack in some
        }
        usual = sum(timed.values()) / (sum(map(work, timed)) or 1)
        seconds = {}
        for some in kinds.values():
            pack = self._pack(some[0])
            for stack in some:
                alone = timed.get(stack, usual * work(stack))
                seconds[stack] = alone / pack.workers, self.placement.at_once(pack)
        return seconds

    def _total(self, shares: dict[FitKey, float]) -> float:
        """A fit's share is 1 unless given. A stack takes as long with few members as with many."""
        busy = longest = 0.0
        for stack, (seconds, at_once) in self.seconds.items():
            share = max(shares.get(key, 1) for key in stack.keys)
            busy += seconds * share / at_once
            longest = max(longest, seconds if share else 0)
        report = REPORT_SECONDS_FOR_A_PREDICTION * self.fits * len(self.folds.rows(0))
        return self.start_seconds + self.view_seconds + max(busy, longest) + REPORT_SECONDS + report

    def spans(self, chosen: Sequence[Configuration]) -> dict[str, Span]:
        """By the rules that drop."""
        costly, folds = [one for one in chosen if not one.is_cheap], self.folds
        search = self.machines.sweep.search
        halving = Halving(Ledger(self.machines.store, search.metric), ensemble=search.ensemble)
        first_round = next((n for n in range(1, folds.count) if can_tell(folds, n)), folds.count)

        def span(shares: dict[FitKey, float], unraced: int) -> Span:
            """At best, one configuration alone trains the folds after the `unraced`."""
            later = (key for stack in self.stacks for key in stack.keys if key[1] >= unraced)
            won = {key: 1 / len(costly) for key in later if key[0] in names}
            return Span(self._total(shares | won), self._total(shares))

        names = {phase.id for one in costly for phase in one.lineage if not phase.is_cheap}
        halved = halving.expected(costly)
        after_rungs = max([first_round, *(rung.folds for rung in halving.rungs(costly))])
        return {
            "neither": span({}, folds.count),
            "race": span({}, first_round),
            "halving": span(halved, folds.count),
            "both": span(halved, after_rungs),
        }
