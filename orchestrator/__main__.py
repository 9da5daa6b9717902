"""The command's entry point. It listens for signals before anything slow is imported."""

import os
import signal
import sys
import threading
from typing import NoReturn

STOPPING = (signal.SIGINT, signal.SIGTERM)
INTERRUPTED = 130  # the status that Typer gives a KeyboardInterrupt


class _Signalled(KeyboardInterrupt):
    """A plain one that passes through `exec`, as in any dataclass, overrides the exit status."""


def _interrupt(number: int, frame: object) -> NoReturn:
    for name in STOPPING:  # a second signal ends the process at once
        signal.signal(name, signal.SIG_DFL)
    raise _Signalled


def _listen() -> None:
    for name in STOPPING:
        signal.signal(name, _interrupt)


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python discards what is raised inside a finalizer, and every import runs some."""
    if lost.exc_type is not _Signalled:
        return sys.__unraisablehook__(lost)
    _listen()
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()


def main() -> None:
    try:
        sys.unraisablehook = _repeat_lost_interrupt
        _listen()
        from orchestrator.allocator import collect_garbage_rarely

        collect_garbage_rarely()
        from orchestrator.cli import dispatch

        dispatch()
    finally:
        # Typer and Ray each turn an interrupt into something else on its way up.
        asked = getattr(sys.exception(), "code", None) == INTERRUPTED  # by `stop`, with no signal
        if asked or signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            sys.exit("Stopped. A study keeps its finished fits, and `orchestrator resume` goes on.")


if __name__ == "__main__":
    main()
