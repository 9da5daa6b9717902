"""Which fits come next: plain logic over what the study holds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from orchestrator.search.racing import can_tell, judge, unopposed
from orchestrator.study.ledger import FitKey, Ledger
from orchestrator.study.results import Result
from orchestrator.study.runs import out_of_time
from orchestrator.study.standings import merit
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.schema import Sweep

ATTEMPTS = 3
EXCUSES = 5
BATCH = 8


class Fit(NamedTuple):
    configuration: Configuration
    fold: int

    @property
    def key(self) -> FitKey:
        return self.configuration.id, self.fold


class Planner:
    def __init__(self, ledger: Ledger, sweep: Sweep, revive: Sequence[Configuration] = ()) -> None:
        """With `revive`, it plans only what gives those configurations their weights again."""
        self.ledger, self.sweep, self.revive = ledger, sweep, revive
        self.racing = sweep.search.race and not revive
        self.setbacks: Counter[FitKey] = Counter()  # in a stack or alone
        self.crashes: Counter[FitKey] = Counter()
        self._excused: Counter[FitKey] = Counter()
        self._lone_failures: dict[FitKey, float] = defaultdict(float)
        self.given_up: dict[FitKey, dict[str, Any]] = {}
        if revive:
            self.contenders = list(revive)
        elif sweep.search.method == "grid":
            self.contenders = sweep.space.grid
            ledger.register(self.contenders, "grid")
        else:
            stored = map(Configuration, ledger.settings.values())
            self.contenders = [one for one in stored if sweep.space.locate(one)]

    def _diverged(self, fit: Fit) -> bool:
        return any(result.diverged for result in self.ledger.trainings(*fit.key))

    def _has_weights(self, fit: Fit) -> bool:
        return self.ledger.with_weights(*fit.key) is not None

    def _is_done(self, fit: Fit) -> bool:
        if self.revive:
            return self._has_weights(fit) or self._diverged(fit)
        return self.ledger.result(*fit.key) is not None

    def _alive(self) -> list[Configuration]:
        if not self.racing:
            return self.contenders
        out = ("dropped", "diverged")
        return [one for one in self.contenders if self.ledger.state(one.id) not in out]

    def unfinished(self, folds: int | None = None) -> list[Fit]:
        """Configuration by configuration, so that complete ones arrive early."""
        alive, total = self._alive(), self.ledger.folds.count
        # Those that cannot lose need not wait for a round to end, which would leave cores idle.
        safe = unopposed(alive, ensemble=self.sweep.search.ensemble) if folds else ()
        limits = {one.id: total for one in safe}
        fits = (Fit(one, f) for one in alive for f in range(limits.get(one.id, folds or total)))
        return [fit for fit in fits if not self._is_done(fit) and fit.key not in self.given_up]

    def with_ancestors(self, fits: Iterable[Fit]) -> list[Fit]:
        """The fits, and the earlier phases that must be trained for them."""
        every: dict[FitKey, Fit] = {}
        for fit in fits:
            lacking = (parent for parent in _parents(fit) if not self._has_weights(parent))
            every |= {one.key: one for one in (*self.with_ancestors(lacking), fit)}
        return list(every.values())

    def _startable(self, fit: Fit) -> Iterator[Fit]:
        """The fit, or what it waits for. A fit shares the fate of an earlier phase."""
        lacking = [parent for parent in _parents(fit) if not self._has_weights(parent)]
        live = (p for p in lacking if not self._diverged(p) and p.key not in self.given_up)
        waiting = [one for parent in live for one in self._startable(parent)]
        if any(map(self._diverged, lacking)):
            self.ledger.commit([Result(*fit.key, diverged=True)])
        elif causes := [self.given_up[p.key] for p in lacking if p.key in self.given_up]:
            self._give_up([fit], causes[0])
        else:
            yield from waiting if lacking else [fit]

    def _missing(self) -> list[Fit]:
        total = self.ledger.folds.count
        rounds = [n for n in range(1, total) if self.racing and can_tell(self.ledger.folds, n)]
        for count in (*rounds, total):
            fits = {
                one.key: one
                for fit in self.unfinished(count if count < total else None)
                for one in self._startable(fit)
            }
            if fits:
                return list(fits.values())
            if count < total:
                self._race(count)
        return []

    def _race(self, count: int) -> None:
        ledger = self.ledger
        rivals = [c.id for c in self._alive() if all(ledger.result(c.id, f) for f in range(count))]
        earlier = {name for one in ledger.rounds if one["folds"] == count for name in one["judged"]}
        new = [name for name in rivals if name not in earlier and ledger.state(name) != "complete"]
        if new:
            ledger.record(
                "races", judge(ledger, rivals, new, count, ensemble=self.sweep.search.ensemble)
            )

    def _room(self) -> int:
        """How many configurations the next batch of proposals may hold."""
        search = self.sweep.search
        if self.revive or search.method == "grid":
            return 0
        if out_of_time(self.ledger.store, search, len(self.contenders)):
            return 0
        at_once = search.method == "random" and not search.minutes
        batch = search.batch or (search.trials if at_once else None) or BATCH
        return max(0, min(batch, search.trials - len(self.contenders))) if search.trials else batch

    def _propose(self) -> bool:
        if not (room := self._room()):
            return False
        from orchestrator.search.proposals import Proposer

        ledger, search = self.ledger, self.sweep.search
        scores = ledger.standings.score(one.id for one in self.contenders)
        merits = {name: merit(score, search.metric) for name, score in scores.items()}
        # A score on a few folds must not lift a dropped configuration over a complete one.
        floor = min(
            (merits[name] for name in ledger.standings.ranked() if name in merits), default=0.0
        )
        merits |= {n: min(m, floor) for n, m in merits.items() if ledger.state(n) != "complete"}
        proposed = Proposer(self.sweep.space, search).propose(self.contenders, merits, room)
        ledger.register(proposed, search.method)
        self.contenders += proposed
        return bool(proposed)

    def next_fits(self) -> list[Fit]:
        """Fits that can start now. None are left when the sweep is finished."""
        while not (fits := self._missing()) and self._propose():
            pass
        return fits

    def _give_up(self, fits: Sequence[Fit], cause: dict[str, Any]) -> None:
        self.given_up |= {fit.key: cause for fit in fits}
        self.ledger.record("failures", cause | {"fits": [fit.key for fit in fits]})

    def excuse(self, fits: Sequence[Fit]) -> bool:
        """A lost node is no fault of these fits, unless it keeps happening to them."""
        self._excused.update(fit.key for fit in fits)
        return self._excused[fits[0].key] <= EXCUSES

    def charge(
        self, fits: Sequence[Fit], cause: dict[str, Any], *, crashed: bool, blame: float = 1
    ) -> None:
        """A stack that fails is split. Only a fit that fails by itself runs out of attempts."""
        keys = [fit.key for fit in fits]
        self.setbacks.update(keys)
        self.crashes.update(keys if crashed else ())
        if len(fits) == 1:
            self._lone_failures[keys[0]] += blame
            if self._lone_failures[keys[0]] >= ATTEMPTS:
                self._give_up(fits, cause)


def _parents(fit: Fit) -> list[Fit]:
    return [Fit(parent, fit.fold) for parent in fit.configuration.parents]
