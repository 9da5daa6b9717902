"""The run's side: it passes on what has happened, and hears of trackers that fail."""

import importlib
import queue
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import TracebackType
from typing import Self

import numpy as np

from orchestrator.errors import first_line
from orchestrator.study.ledger import FitKey, Ledger
from orchestrator.watching.feed import Feed
from orchestrator.watching.rewriting import Rewriter


class Watch:
    def __init__(
        self, ledger: Ledger, trackers: Sequence[str], since: float, notice: Callable[[str], None]
    ) -> None:
        """`since` is the monotonic time at which the run began."""
        self.notice, fits = notice, sum(1 for _ in ledger.all_trainings())
        self.rewriter, self.feeds = Rewriter(ledger.store, since, fits), list[Feed]()
        self._troubles, self._told = queue.SimpleQueue[tuple[str, str]](), set[str]()
        for name in dict.fromkeys(trackers):
            complain = partial(self._complain, name)
            try:
                tracker = importlib.import_module(f"orchestrator.watching.to_{name}").Tracker
            except Exception as error:
                complain(f"{first_line(error)}; try pip install 'cxr-orchestrator[{name}]'")
            else:
                self.feeds.append(Feed(ledger.store, ledger.metric, tracker, complain))

    def _complain(self, tracker: str, why: str) -> None:
        self._troubles.put((tracker, why))

    def _pass_on_troubles(self) -> None:
        """In the run's own thread, as an observer expects."""
        while not self._troubles.empty():
            tracker, why = self._troubles.get()
            if tracker not in self._told:
                self._told.add(tracker)
                self.notice(
                    f"Tracking in {tracker} failed ({why}). Training goes on without it, and "
                    "`resume` writes what it has missed."
                )

    def hear(self, curves: Mapping[FitKey, np.ndarray], ended: Sequence[FitKey] = ()) -> None:
        self.rewriter.fits += len(ended)
        for feed in self.feeds:
            feed.live = {
                key: own for key, own in {**feed.live, **curves}.items() if key not in ended
            }
        self._pass_on_troubles()

    def __enter__(self) -> Self:
        self._pass_on_troubles()
        for thread in (self.rewriter, *self.feeds):
            thread.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.rewriter.ending.set()
        try:
            for feed in self.feeds:
                feed.is_abandoned = error is not None
                feed.end()
            for feed in self.feeds if error is None else ():
                feed.wait()
        finally:
            for feed in self.feeds:
                feed.is_abandoned = True
            self.rewriter.join()
        self._pass_on_troubles()
