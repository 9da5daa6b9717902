"""Counts fits, finds the leader so far and estimates the time left."""

import time
from collections import Counter
from collections.abc import Iterable

from orchestrator.progress import Observer, Progress
from orchestrator.scheduling.costs import Costs
from orchestrator.search.planner import Planner
from orchestrator.stats.names import METRICS
from orchestrator.study.ledger import FitKey
from orchestrator.study.results import Result
from orchestrator.study.runs import Heartbeat
from orchestrator.study.status import axes, describe_row
from orchestrator.work.outcomes import Underway

# Finding the leader reads every configuration, so it may take at most this share of the time.
BUSY_SHARE = 0.02
SECONDS_TO_JUDGE_BY = 1

Kind = tuple[str, object]  # of fits whose seconds follow their arithmetic alike


class Tally:
    def __init__(
        self, planner: Planner, costs: Costs, observer: Observer, heart: Heartbeat
    ) -> None:
        self.planner, self.costs, self.observer, self.heart = planner, costs, observer, heart
        self.seconds, self.work_done = dict[Kind, float](), dict[Kind, float]()
        self._next_look = time.monotonic()
        self._leader: str | None = None

    def recount(self, at_once: int) -> None:
        """`at_once` is how many packs can run side by side."""
        self.at_once = at_once
        planner = self.planner
        unfinished, self.expected = planner.unfinished(), planner.expected()
        self.fits = {fit.key: fit for fit in planner.with_ancestors(unfinished)}
        self.left = {key: self._work_left(key) for key in self.fits}
        self.work_left = Counter[Kind]()
        for key, work in self.left.items():
            self.work_left[self._kind(key)] += work
        self.counted = {fit.key for fit in unfinished}
        finished = sum(len(planner.ledger.results(one.id)) for one in planner.contenders)
        self.total = len(planner.retrain) or finished + len(unfinished)
        trials = 0 if planner.retrain else planner.sweep.search.trials or 0
        self.unproposed = max(0, trials - len(planner.contenders))
        self._axes = axes(planner.ledger)
        self.advance(())

    def _kind(self, key: FitKey) -> Kind:
        phase = self.fits[key].configuration.last
        return phase.backbone, phase.trainable

    def _share(self, key: FitKey, epochs: int) -> float:
        return epochs / max(1, len(self.costs.epochs(*self.fits[key])))

    def _work_left(self, key: FitKey) -> int:
        done = self._share(key, self.planner.ledger.epochs_paused(*key))
        return round(max(0, self.expected.get(key, 1) - done) * self.costs.work(*self.fits[key]))

    def _find_leader(self) -> str | None:
        ledger = self.planner.ledger
        for state, note in (("complete", ""), ("pending", ", on some folds")):
            for name, score in ledger.standings.ranked(state).items():
                settings = describe_row(ledger, name, self._axes)
                return f"{METRICS[ledger.metric].title} {score:.3f}{note}: {settings}"
        return None

    def _count(self, key: FitKey, share: float, seconds: float) -> None:
        kind, work = self._kind(key), share * self.costs.work(*self.fits[key])
        self.seconds[kind] = self.seconds.get(kind, 0) + seconds
        self.work_done[kind] = self.work_done.get(kind, 0) + work

    def hear(self, news: Underway) -> None:
        shares = {key: share for key, share in news.shares.items() if share and key in self.fits}
        for key, share in shares.items():
            self._count(key, share, news.seconds / len(shares))
        self.advance(())

    def _seconds_left(self) -> float | None:
        """Each kind of fit goes at its own pace, and one not yet seen at the mean."""
        seconds, done = sum(self.seconds.values()), sum(self.work_done.values())
        if not done or seconds <= SECONDS_TO_JUDGE_BY:
            return None
        paces = {kind: self.seconds[kind] / work for kind, work in self.work_done.items() if work}
        left = sum(work * paces.get(kind, seconds / done) for kind, work in self.work_left.items())
        unseen = (seconds + left) * self.unproposed / len(self.planner.contenders)
        return (left + unseen) / self.at_once

    def advance(self, ended: Iterable[Result]) -> None:
        """Takes fits that have finished or paused."""
        for result in ended:
            if (key := (result.config_id, result.fold)) not in self.fits:
                continue
            share = self._share(key, len(result.history))
            self._count(key, share, result.measured.get("train_seconds", 0))
            is_finished = self.planner.ledger.result(*key) is not None
            left = 0 if is_finished else self._work_left(key)
            self.work_left[self._kind(key)] += left - self.left[key]
            self.left[key] = left
            if is_finished:
                self.counted.discard(key)
        now = time.monotonic()
        if now >= self._next_look or not self.counted:
            self._leader = self._find_leader()
            self._next_look = now + (time.monotonic() - now) / BUSY_SHARE
        self.heart.run["seconds_left"] = left_seconds = self._seconds_left()
        total = self.total + self.unproposed * self.planner.ledger.folds.count
        done = self.total - len(self.counted)
        self.observer.progress(Progress("fits", done, total, self._leader, left_seconds))
