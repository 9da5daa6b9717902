"""Heartbeats: which runs a study has had, whether one is alive, and how far it has come."""

import os
import signal
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from orchestrator.errors import DamagedFileError, InputError, OrchestratorError
from orchestrator.study.store import Store

BEAT_SECONDS = 3
SILENT_SECONDS = 60


def _identity(process: psutil.Process) -> float:
    """Tells a process from a later one with its id, even if the clock has been set since."""
    return round(process.create_time() - psutil.boot_time())


def _is_alive(run: dict[str, Any]) -> bool:
    if run["ended"]:
        return False
    if run["host"] != socket.gethostname():
        return time.time() - run["beat"] < SILENT_SECONDS
    try:
        process = psutil.Process(run["pid"])
        return abs(_identity(process) - run["since"]) <= 2 and process.status() != "zombie"
    except psutil.Error:
        return False


def read_runs(store: Store) -> list[dict[str, Any]]:
    runs = []
    for name in store.runs.files():
        with suppress(DamagedFileError, FileNotFoundError):
            runs.append((store.runs / name).read_json())
    return sorted(runs, key=lambda run: run["started"])


def live_runs(store: Store) -> list[dict[str, Any]]:
    return [run for run in read_runs(store) if _is_alive(run)]


def seconds_spent(store: Store) -> float:
    return sum(run["beat"] - run["started"] for run in read_runs(store))


class Heartbeat:
    def __init__(self, store: Store) -> None:
        process = psutil.Process()
        self.run: dict[str, Any] = {
            "id": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "pid": process.pid,
            "since": _identity(process),
            "started": time.time(),
            "ended": False,
            "seconds_left": None,
        }
        self.stop_request = store.stop_request
        self.file = store.runs / f"{self.run['id']}.json"

    def beat(self) -> None:
        self.file.write_json(self.run | {"beat": time.time()})

    def keep_beating(self, stop: threading.Event) -> None:
        while not stop.wait(BEAT_SECONDS):
            with suppress(OSError):  # a full disk is reported by the work that it stops
                self.beat()
                if self.stop_request.exists():
                    self.stop_request.delete()
                    os.kill(os.getpid(), signal.SIGINT)


@contextmanager
def claim(store: Store) -> Iterator[Heartbeat]:
    """Announces this run and then looks for others, so that two can never both go on."""
    heart = Heartbeat(store)
    heart.beat()
    for other in live_runs(store):
        if other["id"] != heart.run["id"]:
            heart.file.delete()
            raise InputError(
                f"{store.root} is already being run by process {other['pid']} on {other['host']}. "
                "Wait for it to end, or stop it."
            )
    stop = threading.Event()
    thread = threading.Thread(target=heart.keep_beating, args=(stop,), daemon=True)
    thread.start()
    try:
        yield heart
    finally:
        stop.set()
        thread.join()
        heart.run["ended"] = True
        try:
            heart.beat()
        except OSError:  # on a full disk the claim must still end
            heart.file.delete()


def request_stop(store: Store) -> bool:
    """Asks a run to stop, and waits for it. Returns whether one was alive."""
    store.stop_request.write(b"")
    was_alive, deadline = bool(live_runs(store)), time.monotonic() + 2 * SILENT_SECONDS
    while live_runs(store):
        if time.monotonic() > deadline:
            raise OrchestratorError(f"The run on {store.root} has not stopped. End its process.")
        time.sleep(0.5)
    return was_alive


def clear_stop(store: Store) -> None:
    """A request that no run took up must not stop a later one."""
    if not live_runs(store):
        store.stop_request.delete()
