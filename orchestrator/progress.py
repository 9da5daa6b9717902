"""How a run tells its caller what is happening."""

import time
from typing import NamedTuple

from orchestrator.text import duration

SECONDS_BETWEEN_LINES = 10


class Progress(NamedTuple):
    stage: str
    done: int
    total: int
    leader: str | None = None
    seconds_left: float | None = None

    def phrases(self) -> list[str]:
        head = f"{self.stage}: {self.done:,} of {self.total:,}" if self.total else self.stage
        if self.seconds_left and self.done < self.total:
            head += f", about {duration(self.seconds_left)} left"
        return [head, f"leading with {self.leader}"] if self.leader else [head]


class Observer:
    """Silent. Subclass it to follow a run."""

    def progress(self, progress: Progress) -> None:
        """Called whenever a stage starts or advances."""

    def notice(self, message: str) -> None:
        """Called with what the user should know, such as the audit's findings."""


class LineObserver(Observer):
    """Gives a line when a stage starts or ends, and now and then between."""

    def __init__(self) -> None:
        self._shown: Progress | None = None
        self._when = 0.0

    def line(self, text: str) -> None:
        print(text)

    def notice(self, message: str) -> None:
        self.line(message)

    def progress(self, progress: Progress) -> None:
        due = (
            progress.done == progress.total or time.monotonic() > self._when + SECONDS_BETWEEN_LINES
        )
        if (
            not self._shown
            or progress.stage != self._shown.stage
            or (due and progress != self._shown)
        ):
            self._shown, self._when = progress, time.monotonic()
            self.line("; ".join(progress.phrases()))
