"""Which fits come next: plain logic over what the study holds. It writes nothing."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestrator.search.ensembles import unopposed
from orchestrator.search.halving import Halving
from orchestrator.search.racing import can_tell, hinges_on, judge
from orchestrator.search.rungs import FEWEST_SURVIVORS, Rung
from orchestrator.study.ledger import FitKey, Ledger
from orchestrator.study.runs import out_of_time
from orchestrator.study.standings import merit
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.schema import Sweep

BATCH = 8


class Fit(NamedTuple):
    configuration: Configuration
    fold: int

    @property
    def key(self) -> FitKey:
        return self.configuration.id, self.fold

    @property
    def parents(self) -> list["Fit"]:
        return [Fit(parent, self.fold) for parent in self.configuration.parents]


@dataclass(frozen=True)
class Proposed:
    configurations: list[Configuration]


@dataclass(frozen=True)
class Judged:
    """A round of a race, or a rung of halving."""

    journal: str
    record: dict[str, Any]


@dataclass(frozen=True)
class ParentDiverged:
    fit: Fit


@dataclass(frozen=True)
class ParentFailed:
    fit: Fit
    parent: Fit


Decision = Proposed | Judged | ParentDiverged | ParentFailed


class Plan(NamedTuple):
    """Decisions must be stored, and the study planned again, before any fit starts."""

    fits: Sequence[Fit] = ()  # all that they need exists
    decisions: Sequence[Decision] = ()


def _costly(configurations: Iterable[Configuration]) -> list[Configuration]:
    return [one for one in configurations if not one.is_cheap]


class Planner:
    def __init__(
        self,
        ledger: Ledger,
        sweep: Sweep,
        given_up: Collection[FitKey] = (),
        retrain: Sequence[Fit] = (),
    ) -> None:
        """With `retrain`, it plans only what gives those fits their weights."""
        self.ledger, self.sweep, self.given_up, self.retrain = ledger, sweep, given_up, retrain
        search = sweep.search
        self.racing = search.race and not retrain
        self.halving = (
            Halving(ledger, ensemble=search.ensemble) if search.halving and not retrain else None
        )
        if retrain:
            self.contenders = list(
                {fit.configuration.id: fit.configuration for fit in retrain}.values()
            )
        elif sweep.search.method == "grid":
            self.contenders = list(sweep.space.grid)
        else:
            stored = map(Configuration, ledger.settings.values())
            self.contenders = [one for one in stored if sweep.space.locate(one)]

    def plan(self) -> Plan:
        """An empty plan means that the sweep is finished."""
        if unstored := [one for one in self.contenders if one.id not in self.ledger.settings]:
            return Plan(decisions=[Proposed(unstored)])
        if plan := self._advance(self._alive()):
            return plan
        proposed = self._proposals()
        return Plan(decisions=[Proposed(proposed)] if proposed else [])

    def _advance(self, alive: Sequence[Configuration]) -> Plan | None:
        folds = self.ledger.folds
        if self.halving and (plan := self._halve(self.halving, alive)):
            return plan
        # Those that cannot lose wait for no round of a race.
        safe = unopposed(alive, ensemble=self.sweep.search.ensemble) if self.racing else []
        rounds = [n for n in range(1, folds.count) if self.racing and can_tell(folds, n)]
        for count in rounds:
            if waiting := self._unfinished(alive, count):
                return self._towards([*waiting, *self._unfinished(safe, folds.count)])
            if plan := self._race(alive, safe, count):
                return plan
        waiting = self._unfinished(alive, folds.count)
        return self._towards(waiting) if waiting else None

    def admit(self, proposed: Proposed) -> None:
        known = {one.id for one in self.contenders}
        self.contenders += [one for one in proposed.configurations if one.id not in known]

    def is_done(self, fit: Fit) -> bool:
        if self.retrain:
            return self._has_weights(fit) or self._diverged(fit)
        return self.ledger.result(*fit.key) is not None

    def unfinished(self) -> list[Fit]:
        return self._unfinished(self._alive(), self.ledger.folds.count)

    def pauses(self) -> dict[FitKey, int]:
        """The fits that must pause, each after so many epochs."""
        found = self.halving.pauses(_costly(self._alive())) if self.halving else {}
        return {(name, 0): epochs for name, epochs in found.items()}

    def expected(self) -> dict[FitKey, float]:
        """Where halving may stop a fit, the share of it that is likely to be trained."""
        alive = [one for one in _costly(self._alive()) if self.ledger.state(one.id) != "complete"]
        return self.halving.expected(alive) if self.halving else {}

    def with_ancestors(self, fits: Iterable[Fit]) -> list[Fit]:
        """The fits, and the earlier phases that must be trained for them."""
        every: dict[FitKey, Fit] = {}
        for fit in fits:
            lacking = (parent for parent in fit.parents if not self._has_weights(parent))
            every |= {one.key: one for one in (*self.with_ancestors(lacking), fit)}
        return list(every.values())

    def _diverged(self, fit: Fit) -> bool:
        return any(result.diverged for result in self.ledger.trainings(*fit.key))

    def _has_weights(self, fit: Fit) -> bool:
        return self.ledger.with_weights(*fit.key) is not None

    def _alive(self) -> list[Configuration]:
        if self.retrain:
            return self.contenders
        return [one for one in self.contenders if not self.ledger.is_out(one.id, self.sweep.search)]

    def _unfinished(self, configurations: Iterable[Configuration], folds: int) -> list[Fit]:
        """Configuration by configuration, so that complete ones arrive early."""
        fits = self.retrain or (Fit(one, fold) for one in configurations for fold in range(folds))
        return [fit for fit in fits if not self.is_done(fit) and fit.key not in self.given_up]

    def _first_steps(self, fit: Fit) -> Iterator[Fit | ParentDiverged | ParentFailed]:
        """The fit, or what it waits for. A fit shares the fate of an earlier phase."""
        lacking = [parent for parent in fit.parents if not self._has_weights(parent)]
        if any(map(self._diverged, lacking)):
            yield ParentDiverged(fit)
        elif failed := [parent for parent in lacking if parent.key in self.given_up]:
            yield ParentFailed(fit, failed[0])
        elif lacking:
            yield from (step for parent in lacking for step in self._first_steps(parent))
        else:
            yield fit

    def _towards(self, goals: Iterable[Fit]) -> Plan:
        fits, decisions = dict[FitKey, Fit](), dict[FitKey, Decision]()
        for step in (step for goal in goals for step in self._first_steps(goal)):
            if isinstance(step, Fit):
                fits[step.key] = step
            else:
                decisions[step.fit.key] = step
        return Plan(list(fits.values()), list(decisions.values()))

    def _short_of(self, halving: Halving, rung: Rung, one: Configuration) -> list[Fit]:
        """What it must train before the rung can judge it."""
        if not (stop := halving.stop(one, rung)):
            return self._unfinished([one], rung.folds) if rung.can_see(one) else []
        if self._diverged(fit := Fit(stop.phase, 0)):
            return self._unfinished([one], 1)  # to share that fate
        return [fit] if halving.is_before(stop) and fit.key not in self.given_up else []

    def _halve(self, halving: Halving, alive: Sequence[Configuration]) -> Plan | None:
        """No rival runs ahead, since one that diverged early would change the others' chances."""
        costly, ensemble = _costly(alive), self.sweep.search.ensemble
        cheap = [one for one in alive if one.is_cheap]
        for rung in halving.rungs(_costly(self.contenders)):
            arrived = (judged := halving.judged(rung)).union(one.id for one in costly)
            rivals = [one for one in self.contenders if one.id in arrived]
            if len(rivals) <= FEWEST_SURVIVORS or unopposed(rivals, ensemble=ensemble) == rivals:
                continue
            if waiting := [fit for one in costly for fit in self._short_of(halving, rung, one)]:
                folds = 1 if self.racing else self.ledger.folds.count
                return self._towards([*waiting, *self._unfinished(cheap, folds)])
            if record := halving.judge(rung, rivals):
                # Those who came earlier end first, since any may diverge and so bring others back.
                earlier = [one for one in costly if one.id in judged]
                rest = self._advance(earlier) if 0 < len(earlier) < len(costly) else None
                return rest or Plan(decisions=[Judged("halvings", record)])
        return None

    def _race(
        self, alive: Sequence[Configuration], safe: Sequence[Configuration], count: int
    ) -> Plan | None:
        ledger = self.ledger
        rivals = [one.id for one in alive if all(ledger.result(one.id, f) for f in range(count))]
        settled = {name for one in ledger.rounds if one["folds"] == count for name in one["judged"]}
        settled |= {one.id for one in safe}
        new = [name for name in rivals if name not in settled and ledger.state(name) != "complete"]
        if not new:
            return None
        # One that may yet diverge on a later fold must not decide a round by being slow.
        deciding = hinges_on(ledger, rivals, count) if safe else []
        if self._unfinished((one for one in safe if one.id in deciding), ledger.folds.count):
            return self._towards(self._unfinished(safe, ledger.folds.count))
        record = judge(ledger, rivals, new, count, ensemble=self.sweep.search.ensemble)
        return Plan(decisions=[Judged("races", record)])

    def _room(self) -> int:
        """How many configurations the next batch of proposals may hold."""
        search = self.sweep.search
        if self.retrain or search.method == "grid":
            return 0
        if out_of_time(self.ledger.store, search, len(self.contenders)):
            return 0
        at_once = search.method == "random" and not search.minutes
        batch = search.batch or (search.trials if at_once else None) or BATCH
        return max(0, min(batch, search.trials - len(self.contenders))) if search.trials else batch

    def _proposals(self) -> list[Configuration]:
        if not (room := self._room()):
            return []
        from orchestrator.search.proposals import Proposer

        ledger, search = self.ledger, self.sweep.search
        scores = ledger.standings.score(one.id for one in self.contenders)
        merits = {name: merit(score, search.metric) for name, score in scores.items()}
        # A score on a few folds must not lift a dropped configuration over a complete one.
        floor = min(
            (merits[name] for name in ledger.standings.ranked() if name in merits), default=0.0
        )
        merits |= {n: min(m, floor) for n, m in merits.items() if ledger.state(n) != "complete"}
        if self.halving:  # those that it stopped rank last, by how far they came and then by score
            stopped = [n for n in ledger.drops_by["halving"] if ledger.state(n) == "dropped"]
            lowest = min(filter(math.isfinite, merits.values()), default=0.0)
            best_first = sorted(stopped, key=self.halving.standing, reverse=True)
            merits |= {name: lowest - behind for behind, name in enumerate(best_first, 1)}
        return Proposer(self.sweep.space, search).propose(self.contenders, merits, room)
