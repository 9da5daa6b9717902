"""Writes the report again now and then, within a fixed share of the run's time."""

import os
import subprocess
import sys
import threading
import time

from orchestrator.study.store import Store
from orchestrator.version import same_imports

SHARE = 0.019
# What a report takes beside training, as a first guess: to start, and for each probability.
SECONDS_TO_START, SECONDS_FOR_A_VALUE = 3.0, 2e-6
GROWTH = 1.5
POLL_SECONDS = 0.1


class Rewriter(threading.Thread):
    """Each report is a process of its own, which is ended if it overruns its share."""

    def __init__(self, store: Store, since: float, fits: int) -> None:
        super().__init__(daemon=True)
        self.store, self.since, self.spent = store, since, 0.0
        self.ending = threading.Event()
        self.fits = self._shown = fits  # that have ended in the study, and that are on its page

    def _allowance(self) -> float:
        return SHARE * (time.monotonic() - self.since) - self.spent

    def _write(self) -> float:
        """Returns the seconds that it took."""
        start, allowed = time.monotonic(), self._allowance()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "orchestrator", "refresh", self.store.root.uri],
            env=os.environ | same_imports(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None and time.monotonic() < start + allowed:
            if self.ending.wait(POLL_SECONDS):
                break
        process.terminate()
        process.wait()
        self.spent += (seconds := time.monotonic() - start)
        return seconds

    def run(self) -> None:
        folds, took = self.store.folds, 0.0
        values_of_a_fit = len(folds.rows(0)) * len(folds.classes)
        while not self.ending.wait(10 * POLL_SECONDS):
            guess = SECONDS_TO_START + SECONDS_FOR_A_VALUE * values_of_a_fit * self.fits
            if self.fits != self._shown and self._allowance() >= (GROWTH * took or guess):
                fits, took = self.fits, self._write()
                self._shown = fits if self._allowance() > 0 else self._shown
