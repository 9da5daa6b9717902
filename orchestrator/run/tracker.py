"""Counts fits, finds the leader so far and estimates the time left."""

import time
from collections.abc import Iterable

from orchestrator.progress import Observer, Progress
from orchestrator.scheduling.costs import Costs
from orchestrator.search.planner import Planner
from orchestrator.stats.names import METRICS
from orchestrator.study.results import Result
from orchestrator.study.runs import Heartbeat
from orchestrator.study.status import axes, describe_row

# Finding the leader reads every configuration, so it may take at most this share of the time.
BUSY_SHARE = 0.02
SECONDS_TO_JUDGE_BY = 1


class Tracker:
    def __init__(
        self, planner: Planner, costs: Costs, observer: Observer, heart: Heartbeat
    ) -> None:
        self.planner, self.costs, self.observer, self.heart = planner, costs, observer, heart
        self.seconds = self.work_done = 0.0
        self._next_look = time.monotonic()
        self._leader: str | None = None

    def recount(self, at_once: int) -> None:
        """`at_once` is how many packs can run side by side."""
        self.at_once = at_once
        planner, folds = self.planner, self.planner.ledger.folds.count
        unfinished = planner.unfinished()
        self.left = {fit.key: self.costs.work(*fit) for fit in planner.with_ancestors(unfinished)}
        self.counted = {fit.key for fit in unfinished}
        self.work_left = sum(self.left.values())
        finished = sum(len(planner.ledger.results(one.id)) for one in planner.contenders)
        self.total = (
            len(planner.contenders) * folds if planner.retrain else finished + len(unfinished)
        )
        unproposed = (
            0 if planner.retrain else (planner.sweep.search.trials or 0) - len(planner.contenders)
        )
        self.unproposed = max(0, unproposed) * folds
        self._axes = axes(planner.ledger)
        self.advance(())

    def _find_leader(self) -> str | None:
        ledger = self.planner.ledger
        for state, note in (("complete", ""), ("pending", ", on some folds")):
            for name, score in ledger.standings.ranked(state).items():
                settings = describe_row(ledger, name, self._axes)
                return f"{METRICS[ledger.metric].title} {score:.3f}{note}: {settings}"
        return None

    def advance(self, finished: Iterable[Result]) -> None:
        for result in finished:
            work = self.left.pop(key := (result.config_id, result.fold), 0.0)
            self.seconds += result.measured.get("train_seconds", 0)
            self.work_done += work
            self.work_left -= work
            self.counted.discard(key)
        now = time.monotonic()
        if now >= self._next_look or not self.counted:
            self._leader = self._find_leader()
            self._next_look = now + (time.monotonic() - now) / BUSY_SHARE
        done, left = self.total - len(self.counted), None
        if self.work_done and self.seconds > SECONDS_TO_JUDGE_BY:
            unseen = self.unproposed * (self.work_done + self.work_left) / max(1, self.total)
            left = max(
                0.0, self.seconds * (self.work_left + unseen) / self.work_done / self.at_once
            )
        self.heart.run["seconds_left"] = left
        self.observer.progress(
            Progress("fits", done, self.total + self.unproposed, self._leader, left)
        )
