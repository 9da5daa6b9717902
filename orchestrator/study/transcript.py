"""Keeps what a run tells its caller in the study, for `logs` on any machine."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator.progress import LineObserver, Observer, Progress
from orchestrator.study.store import Store

MOST_LINES = 5000


class Transcript(LineObserver):
    """Written whole each time, since object storage cannot append."""

    def __init__(self, store: Store, observer: Observer) -> None:
        super().__init__()
        self.file, self.runs, self.observer = store.transcript, store.runs, observer
        earlier = self.file.read().decode(errors="replace") if self.file.exists() else ""
        self.lines = deque(earlier.splitlines(), MOST_LINES)

    def line(self, text: str) -> None:
        self.lines.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")
        with suppress(OSError):  # a full disk is reported by the work that it stops
            if self.runs.exists():  # writing would make a deleted study's folder again
                content = "\n".join([*self.lines, ""]).encode(errors="replace")
                self.file.write(content, durable=False)

    def progress(self, progress: Progress) -> None:
        super().progress(progress)
        self.observer.progress(progress)

    def notice(self, message: str) -> None:
        super().notice(message)
        self.observer.notice(message)


@contextmanager
def transcribed(store: Store, observer: Observer) -> Iterator[Observer]:
    transcript = Transcript(store, observer)
    try:
        yield transcript
    except BaseException as error:
        transcript.line(f"Error: {error}" if isinstance(error, Exception) else "Stopped.")
        raise
    transcript.line("Nothing is left to train.")
