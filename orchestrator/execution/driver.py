"""Ray's driver: it starts or joins Ray, carries out a run's orders, and leaves nothing behind."""

import importlib
import json
import os
import queue
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import psutil

from orchestrator.allocator import collect_garbage_rarely
from orchestrator.execution import orders
from orchestrator.execution.orders import DRIVER
from orchestrator.version import PACKAGE
from orchestrator.work.outcomes import Cause, Failed, FitsEnded, Outcome, OutOfGpuMemory, Refused

SETTINGS = {
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # a task that asks for no GPU still sees them
    # Between decoding and views, a worker that has imported PyTorch is worth keeping.
    "RAY_idle_worker_killing_time_threshold_ms": "20000",
}
# Arrays travel through the study's files, so Ray's object store holds next to nothing.
OBJECT_STORE_BYTES = 200 * 2**20


class Driver:
    def __init__(self, channel: Connection, scratch: Path, address: str, study: str) -> None:
        self.channel, self.scratch, self.address, self.study = channel, scratch, address, study
        self.orders: queue.SimpleQueue[orders.Order] = queue.SimpleQueue()
        self.outcomes: queue.SimpleQueue[tuple[int, Outcome]] = queue.SimpleQueue()
        self.last_steps: list[Callable[[], None]] = []

    def tell(self, ticket: int, outcome: Outcome) -> None:
        ending = outcome.ending if isinstance(outcome, FitsEnded) else outcome
        if isinstance(ending, Failed | OutOfGpuMemory):
            with suppress(OSError):  # on a full disk
                print(ending.cause.traceback)  # to the study's log
        self.outcomes.put((ticket, outcome))

    def in_thread(self, work: Callable[..., object], *arguments: Any) -> None:
        def guarded() -> None:
            try:
                work(*arguments)
            except Exception as error:
                what = f"Ray failed ({' '.join(str(error).split())[:300]})."
                self.tell(DRIVER, Failed(Cause(type(error).__name__, what, traceback.format_exc())))

        threading.Thread(target=guarded, daemon=True).start()

    def _report(self) -> None:
        """In a thread of its own, so that Tune never waits for a run that is busy planning."""
        try:
            while True:
                self.channel.send(self.outcomes.get())
        finally:  # with no way to tell the run anything, it must end
            os.kill(os.getpid(), signal.SIGTERM)

    def _connect(self) -> None:
        import ray

        if not self.address:
            ray.init("local", include_dashboard=False, object_store_memory=OBJECT_STORE_BYTES)
            return
        # Workers run this very code, with whatever the caller's program gave its own.
        runtime = json.loads(os.environ.pop(orders.CALLERS_RUNTIME, "{}"))
        runtime |= {"py_modules": [str(PACKAGE), *runtime.get("py_modules", ())]}
        try:
            try:
                ray.init(self.address, runtime_env=runtime | {"excludes": ["__pycache__"]})
            except ValueError:  # this is a job, which has shipped code of its own
                ray.init(self.address)
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            mend = "Mend that, or unset RAY_ADDRESS to run on this machine alone."
            self.tell(
                DRIVER,
                Refused(f"Cannot join the Ray cluster that RAY_ADDRESS names ({cause}). {mend}"),
            )
            raise

    def _serve(self) -> None:
        """Ray's processes die with the thread that started them, so this one never ends."""
        import ray  # noqa: F401

        # These take a second to import, which Ray's own start mostly spends waiting.
        self.in_thread(importlib.import_module, "orchestrator.execution.trials")
        self._connect()
        from orchestrator.execution import nodes
        from orchestrator.execution.shards import ShardQueue
        from orchestrator.execution.trials import TrialQueue

        shards = ShardQueue(self.tell, is_private=not self.address)
        can_grow = bool(self.address) and nodes.has_autoscaler()
        trials = TrialQueue(
            self.tell, self.scratch, nodes.Capacity(can_grow), lambda: shards.needs_room
        )
        self.in_thread(shards.serve)
        self.in_thread(trials.serve)
        if self.address and "://" in self.study:
            self.last_steps += [trials.end_workers, partial(nodes.drop_copies, self.study)]
        while True:
            match order := self.orders.get():
                case orders.Train():
                    trials.put(order)
                case orders.Map():
                    shards.put(order)
                case orders.Survey():
                    self.in_thread(nodes.survey, order, self.tell, can_grow)
                case orders.OnEveryNode():
                    self.in_thread(nodes.on_every_node, order, self.tell)

    def run(self) -> NoReturn:
        """Until the run has no more orders, or dies."""
        try:
            self.in_thread(self._report)
            self.in_thread(self._serve)
            while order := self.channel.recv():
                self.orders.put(order)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self._end()

    def _end(self) -> NoReturn:
        """A cluster ends a job's work when its driver goes. A private Ray holds nothing to save."""
        for step in self.last_steps:
            with suppress(Exception):  # the cluster may be what has just failed
                step()
        while started := psutil.Process().children(recursive=True):
            for process in started:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(psutil.Process().children(), timeout=1)
        shutil.rmtree(self.scratch, ignore_errors=True)
        os._exit(0)


def main(descriptor: str, scratch: str, address: str, study: str) -> None:
    os.environ.update(SETTINGS)
    collect_garbage_rarely()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    os.set_inheritable(int(descriptor), False)
    Driver(Connection(int(descriptor)), Path(scratch), address, study).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
