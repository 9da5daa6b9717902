"""Progress in a notebook. Elsewhere the Python API is silent."""

import html
import sys
import time
from typing import Any

from orchestrator.progress import Observer, Progress

SECONDS_BETWEEN_UPDATES = 0.5


class NotebookObserver(Observer):
    def __init__(self, ipython: Any) -> None:
        self._display, self._bar = ipython.display.display, None
        self._stage, self._when = "", 0.0

    def notice(self, message: str) -> None:
        print(message)

    def progress(self, progress: Progress) -> None:
        is_due = time.monotonic() > self._when + SECONDS_BETWEEN_UPDATES
        if is_due or progress.stage != self._stage or progress.done == progress.total:
            self._stage, self._when = progress.stage, time.monotonic()
            text = "; ".join(progress.phrases())
            share = f' value="{progress.done}" max="{progress.total}"' if progress.total else ""
            shown = {
                "text/plain": text,
                "text/html": f"<progress{share}></progress> {html.escape(text)}",
            }
            if self._bar:
                self._bar.update(shown, raw=True)
            else:
                self._bar = self._display(shown, raw=True, display_id=True)


def usual_observer() -> Observer:
    ipython = sys.modules.get("IPython")
    in_kernel = ipython and getattr(ipython.get_ipython(), "kernel", None)
    return NotebookObserver(ipython) if in_kernel else Observer()
