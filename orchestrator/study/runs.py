"""Heartbeats: which runs a study has had, which one holds it, and how far that has come."""

import errno
import socket
import threading
import time
import uuid
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from orchestrator.errors import DamagedFileError, InputError, OrchestratorError
from orchestrator.study.store import Store
from orchestrator.sweep.schema import Search
from orchestrator.text import count

BEAT_SECONDS = 3
ASLEEP_SECONDS = 10  # a longer gap between beats means that the run was suspended
SILENT_SECONDS = 60

# Such a run may have been unable to write that it ended, while its process lives on.
_ended_here: set[str] = set()


def _identity(process: psutil.Process) -> float:
    """Tells a process from a later one with its id, even if the clock has been set since."""
    return round(process.create_time() - psutil.boot_time())


def _process_table() -> str:
    """Where a process id means something. Containers can share a host name, but not this."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:  # not Linux
        return ""


def _inode(store: Store) -> list[int] | None:
    """The same under every path to a folder, and different for a copy."""
    if not store.root.is_local:
        return None
    found = Path(store.root.uri).stat()
    return [found.st_dev, found.st_ino]


def _is_visible(run: dict[str, Any]) -> bool:
    return (run["host"], run.get("processes")) == (socket.gethostname(), _process_table())


def _is_alive(run: dict[str, Any], store: Store) -> bool:
    if run["ended"]:
        return False
    beating = time.time() - run["beat"] < SILENT_SECONDS
    if not _is_visible(run):
        return beating
    if run["id"] in _ended_here:
        return False
    if run["study"] != store.root.uri and not (run["inode"] and run["inode"] == _inode(store)):
        return False  # this is a copy of the study that it runs
    try:
        process = psutil.Process(run["pid"])
        same, status = abs(_identity(process) - run["since"]) <= 2, process.status()
    except psutil.Error:
        return False
    return same and status != psutil.STATUS_ZOMBIE and (beating or status == psutil.STATUS_STOPPED)


def read_runs(store: Store, skip: Container[str] = ()) -> list[dict[str, Any]]:
    runs = []
    for name in store.runs.files():
        if name.removesuffix(".json") not in skip:
            with suppress(DamagedFileError, FileNotFoundError):
                runs.append((store.runs / name).read_json())
    return sorted(runs, key=lambda run: run["started"])


def live_runs(store: Store) -> list[dict[str, Any]]:
    return [run for run in read_runs(store) if _is_alive(run, store)]


def seconds_spent(store: Store) -> float:
    return sum(run.get("seconds", run["beat"] - run["started"]) for run in read_runs(store))


def out_of_time(store: Store, search: Search, tried: int) -> str | None:
    """What to say if `search.minutes` ends a search that has tried so many configurations."""
    wants_more = tried and not (search.trials and tried >= search.trials)
    if not (search.minutes and wants_more and seconds_spent(store) >= search.minutes * 60):
        return None
    return (
        f"Time ran out after {count(tried, 'configuration')}: search.minutes is "
        f"{search.minutes:g}, over all of the study's runs. Raise it and resume to try more."
    )


def _who(run: dict[str, Any]) -> str:
    return f"process {run['pid']} on {run['host']}"


def _is_refused_write(error: BaseException, store: Store) -> bool:
    return (
        isinstance(error, OSError)
        and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        and str(error.filename).startswith(f"{store.root}/")
    )


def _read_only(store: Store) -> str:
    return (
        f"{store.root} cannot be written to. Its finished fits are kept: make it writable, "
        "or copy it, and resume."
    )


class Heartbeat:
    """One run's hold on a study. A thread keeps it up, and the run's loop calls `check`."""

    def __init__(self, store: Store) -> None:
        process = psutil.Process()
        self.store = store
        self.run: dict[str, Any] = {
            "id": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "processes": _process_table(),
            "pid": process.pid,
            "since": _identity(process),
            "study": store.root.uri,
            "inode": _inode(store),
            "started": time.time(),
            "beat": time.time(),
            "seconds": 0.0,
            "admitted": False,
            "ended": False,
            "seconds_left": None,
        }
        self.file = store.runs / f"{self.run['id']}.json"
        self.lost: str | None = None  # why this run no longer holds the study
        self._asked_to_stop = False
        self._known = {self.run["id"]}
        self._lock = threading.Lock()

    def _write(self) -> None:
        gap = time.time() - self.run["beat"]
        self.run["beat"] += gap
        self.run["seconds"] += gap if 0 <= gap < ASLEEP_SECONDS else 0
        self.file.write_json(self.run)

    def take_study(self) -> None:
        """Announces this run and then looks for others, so that two can never both go on."""
        self._write()
        others = read_runs(self.store, self._known)
        if other := next((run for run in others if _is_alive(run, self.store)), None):
            self.file.delete()
            unseen = f" If it has died, or this is a copy, try again in {SILENT_SECONDS} s."
            raise InputError(
                f"{self.store.root} is already being run by {_who(other)}. Wait for it to end, "
                f"or stop it.{'' if _is_visible(other) else unseen}"
            )
        self._known |= {run["id"] for run in others}
        self.run["admitted"] = True
        self._write()

    def _why_lost(self) -> str | None:
        if not self.file.exists():
            return (
                f"{self.store.root} was deleted or moved during the run. Resume it where it is "
                "now, or start again in an empty folder."
            )
        for run in read_runs(self.store, self._known):
            if run.get("admitted"):
                return (
                    f"{self.store.root} was taken over by {_who(run)} while this run was silent. "
                    "Finished fits are kept, and this run has stopped."
                )
        return None

    def beat(self) -> None:
        with self._lock:
            try:
                # Looking comes first, since writing would make a deleted folder again.
                self.lost = self.lost or self._why_lost()
                if not self.lost:
                    self._write()
                    if self.store.stop_request.exists():
                        self._asked_to_stop = True
                        self.store.stop_request.delete()
            except OSError as error:  # a full disk is reported by the work that it stops
                if _is_refused_write(error, self.store):
                    self.lost = _read_only(self.store)

    def keep_beating(self, done: threading.Event) -> None:
        while not done.wait(BEAT_SECONDS):
            self.beat()

    def check(self) -> None:
        """Raises if the run must end. It reads storage only just after a suspension."""
        if time.time() - self.run["beat"] > ASLEEP_SECONDS:
            self.beat()
        if self.lost:
            raise OrchestratorError(self.lost)
        if self._asked_to_stop:
            raise KeyboardInterrupt

    def end(self) -> None:
        _ended_here.add(self.run["id"])
        self.run["ended"] = True
        try:
            if self.file.exists():
                self._write()
        except OSError:  # on a full disk the claim must still end
            with suppress(OSError):
                self.file.delete()


@contextmanager
def claim(store: Store) -> Iterator[Heartbeat]:
    """Holds the study for one run."""
    heart = Heartbeat(store)
    try:
        heart.take_study()
    except OSError as error:
        if _is_refused_write(error, store):
            raise InputError(_read_only(store)) from None
        raise
    done = threading.Event()
    thread = threading.Thread(target=heart.keep_beating, args=(done,), daemon=True)
    thread.start()
    try:
        yield heart
    except Exception as error:
        # The work often trips over a lost study before the heartbeat has noticed.
        heart.beat()
        if heart.lost or _is_refused_write(error, store):
            raise OrchestratorError(heart.lost or _read_only(store)) from None
        raise
    else:
        heart.beat()
        if heart.lost:
            raise OrchestratorError(heart.lost)
    finally:
        done.set()
        thread.join()
        heart.end()


def request_stop(store: Store) -> bool:
    """Asks a run to stop, and waits for it. Returns whether one was alive."""
    was_alive, deadline = bool(live_runs(store)), time.monotonic() + 2 * SILENT_SECONDS
    store.stop_request.write(b"")
    while live_runs(store):
        if time.monotonic() > deadline:
            raise OrchestratorError(f"The run on {store.root} has not stopped. End its process.")
        time.sleep(0.5)
    return was_alive


def clear_stop(store: Store) -> None:
    """A request that no run took up must not stop a later one."""
    if store.stop_request.exists() and not live_runs(store):
        store.stop_request.delete()
