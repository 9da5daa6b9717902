"""The engine on Ray. Ray's driver is a process of its own, which this one gives orders.

So Ray is kept private whatever the caller has imported, its output and its signal handlers stay out
of the caller's program, and it cleans up after a run that was killed.
"""

import itertools
import json
import math
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from orchestrator.errors import OrchestratorError
from orchestrator.execution import orders
from orchestrator.execution.orders import DRIVER, Order, Parcel
from orchestrator.execution.privacy import QUIET, private_settings, short_scratch
from orchestrator.scheduling.nodes import Cluster
from orchestrator.scheduling.sharing import STARTING_RAY_DATAS_WORKERS
from orchestrator.storage import Location
from orchestrator.version import same_imports
from orchestrator.work.outcomes import Done, Ending, Failed, Interrupted, Outcome, raise_if_fatal
from orchestrator.work.worker import Job, StudyKey

POLL_SECONDS = 0.2
SECONDS_TO_END = 30


def _cluster_settings() -> dict[str, str]:
    """What joins the user's cluster. Nothing, if there is none."""
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():  # the caller's program has started or joined one
        context = ray.get_runtime_context()
        runtime = json.dumps(dict(context.runtime_env))
        return {"RAY_ADDRESS": context.gcs_address, orders.CALLERS_RUNTIME: runtime}
    address = os.environ.get("RAY_ADDRESS", "")
    return {} if address in ("", "local") else {"RAY_ADDRESS": address}


class RayEngine:
    sharing_overhead = STARTING_RAY_DATAS_WORKERS

    def __init__(self, study: StudyKey, log: Location, check: Callable[[], None]) -> None:
        self._study, self._log, self._check = study, log, check
        self._cluster = _cluster_settings()
        self.is_private = not self._cluster
        self._tickets = itertools.count()
        self._jobs: dict[int, Job] = {}
        self._news: list[tuple[Job, Outcome]] = []
        self._surveys: dict[int, Cluster] = {}
        if log.is_local:
            Path(log.parent.uri).mkdir(exist_ok=True)
        self._output = Path(log.uri).open("ab") if log.is_local else tempfile.TemporaryFile()  # noqa: SIM115
        self._start()

    def _start(self) -> None:
        self._scratch = short_scratch()
        settings = self._cluster or private_settings(self._scratch)
        address = self._cluster.get("RAY_ADDRESS", "")
        self._channel, theirs = Pipe()
        arguments = [str(theirs.fileno()), str(self._scratch), address, self._study[0]]
        self._driver = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "orchestrator.execution.driver", *arguments],
            env=os.environ | QUIET | settings | same_imports(),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # it must outlive a kill of the run's whole group
        )
        theirs.close()

    def _stop(self) -> None:
        self._send(None)  # in case a fork of this process also holds the channel
        self._channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._driver.wait(SECONDS_TO_END)
        self._driver.kill()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _parcel(self, job: Job) -> Parcel:
        self._jobs[ticket := next(self._tickets)] = job
        return Parcel(ticket, pickle.dumps((self._study, job)))

    def _send(self, order: Order | None) -> None:
        with suppress(ConnectionError):  # listening will tell why it has gone
            self._channel.send(order)

    def _listen(self) -> None:
        self._check()
        wait = POLL_SECONDS
        while self._channel.poll(wait):
            try:
                self._hear(*self._channel.recv())
            except (EOFError, ConnectionError):
                raise OrchestratorError(
                    "Ray has stopped. Finished fits are kept, and `logs STUDY --ray` says more."
                ) from None
            wait = 0

    def _hear(self, ticket: int, outcome: Outcome) -> None:
        if ticket in self._jobs:
            job = self._jobs.pop(ticket) if isinstance(outcome, Ending) else self._jobs[ticket]
            self._news.append((job, outcome))
        elif ticket != DRIVER and isinstance(outcome, Done):
            self._surveys[ticket] = outcome.value
        elif isinstance(outcome, Failed):
            raise OrchestratorError(f"{outcome.cause.message} `logs STUDY --ray` says more.")
        elif ticket == DRIVER:
            raise_if_fatal(outcome)
            # Tune has given up, and only a new driver is free of what it held.
            self._stop()
            self._news += [(job, Interrupted()) for job in self._jobs.values()]
            self._jobs.clear()
            self._start()

    def survey(self, wanted: Sequence[orders.Needs] = ()) -> Cluster:
        order, asked = orders.Survey(next(self._tickets), list(wanted)), None
        while order.ticket not in self._surveys:
            if asked is not self._driver:
                asked = self._driver
                self._send(order)
            self._listen()
        return self._surveys.pop(order.ticket)

    def train(self, job: Job, needs: orders.Needs, workers: int, most: float = math.inf) -> None:
        self._send(orders.Train(self._parcel(job), needs, workers, most))

    def map(self, jobs: Sequence[Job], needs: orders.Needs, at_once: int) -> None:
        self._send(orders.Map([self._parcel(job) for job in jobs], needs, at_once))

    def on_every_node(self, job: Job, *, gpus_only: bool) -> None:
        self._send(orders.OnEveryNode(self._parcel(job), gpus_only))

    def collect(self) -> list[tuple[Job, Outcome]]:
        while not self._news:
            self._listen()
        news, self._news = self._news, []
        return news

    def close(self) -> None:
        self._stop()
        with self._output:
            if not self._log.is_local:
                Location(self._study[0]).drop_local_copy()
                self._output.seek(0)
                self._log.write(self._output.read())
