"""Keeps one tracker up to date from a thread, so that a slow or broken one holds nothing up."""

import re
import threading
import time
from collections.abc import Callable

import numpy as np

from orchestrator.errors import first_line
from orchestrator.study.ledger import FitKey, Ledger
from orchestrator.study.store import Store
from orchestrator.watching.records import Tracker, records

SECONDS_BETWEEN, SECONDS_TO_RETRY = 3.0, 60.0
RESTING_FACTOR = 4  # it shares a processor with the run's own loop
SECONDS_OF_PATIENCE = 30.0  # at a run's end, for a tracker that takes nothing


class Feed(threading.Thread):
    def __init__(
        self,
        store: Store,
        metric: str,
        open_tracker: Callable[[Store], Tracker],
        complain: Callable[[str], object],
    ) -> None:
        super().__init__(daemon=True)
        self.store, self.metric, self.open_tracker, self.complain = (
            store,
            metric,
            open_tracker,
            complain,
        )
        self.live: dict[FitKey, np.ndarray] = {}
        self.is_abandoned = False
        self._ending, self._alive_at = threading.Event(), time.monotonic()

    def _follow(self) -> None:
        """Until the run has ended and all is written."""
        tracker, ledger = self.open_tracker(self.store), Ledger(self.store, self.metric)
        told: dict[str, object] = {}
        while not self.is_abandoned:
            is_last, start, live = self._ending.is_set(), time.monotonic(), dict(self.live)
            ledger.refresh()
            now = {name: _progress(ledger, name, live) for name in ledger.names}
            for record in records(
                ledger, [name for name in now if now[name] != told.get(name)], live
            ):
                # Writing would make a deleted study's folder again.
                if self.is_abandoned or not self.store.runs.exists():
                    return
                tracker.add(record)
                self._alive_at = time.monotonic()
            if is_last:
                return
            told = now
            self._ending.wait(max(SECONDS_BETWEEN, RESTING_FACTOR * (time.monotonic() - start)))

    def run(self) -> None:
        while True:
            is_last = self._ending.is_set()
            try:
                return self._follow()
            except Exception as error:  # whatever a tracker raises, the run goes on
                without_secrets = re.sub(r"://\S*@", "://", first_line(error))
                self.complain(f"{type(error).__name__}: {without_secrets}")
            if is_last or self.is_abandoned:
                return None
            self._ending.wait(SECONDS_TO_RETRY)

    def end(self) -> None:
        self._alive_at = time.monotonic()
        self._ending.set()

    def wait(self) -> None:
        while self.is_alive() and time.monotonic() < self._alive_at + SECONDS_OF_PATIENCE:
            self.join(0.2)
        if self.is_alive():
            self.complain("it does not answer")


def _progress(ledger: Ledger, name: str, live: dict[FitKey, np.ndarray]) -> object:
    """Changes whenever its record would."""
    behind = [one for ids in ledger.lineage(name) for one in ids] if name in ledger.settings else []
    fits = [(one, fold) for one in behind for fold in range(ledger.folds.count)]
    epochs = (ledger.epochs_paused(*key) + len(live.get(key, ())) for key in fits)
    return ledger.state(name), sum(ledger.result(*key) is not None for key in fits), sum(epochs)
