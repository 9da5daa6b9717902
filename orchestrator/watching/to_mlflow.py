"""An MLflow experiment for the study, with a run for each configuration."""

import os
import time
from collections.abc import Iterator
from typing import Any

from orchestrator.errors import OrchestratorError
from orchestrator.study.store import Store
from orchestrator.watching.records import Record

# MLflow reads these when it is imported. Left alone, it sends usage reports.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

import mlflow
from mlflow.entities import Metric, Param, RunTag

ENDINGS = {"complete": "FINISHED", "dropped": "KILLED", "diverged": "FAILED", "failed": "FAILED"}


class Tracker:
    def __init__(self, store: Store) -> None:
        if not (mlflow.is_tracking_uri_set() or store.root.is_local):
            raise OrchestratorError("A study in object storage needs MLFLOW_TRACKING_URI.")
        own = None if mlflow.is_tracking_uri_set() else f"sqlite:///{store.mlflow.uri}"
        self.client, self.tie = mlflow.MlflowClient(own), store.ties[0]
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or store.root.name
        if found := self.client.get_experiment_by_name(name):
            self.experiment = found.experiment_id
        else:  # its default place for artifacts would be a path of this machine
            self.experiment = self.client.create_experiment(name, "mlflow-artifacts:/")
        self._runs = {run.data.tags["config_id"]: run for run in self._stored_runs()}
        self._last_steps: dict[str, dict[str, int]] = {}

    def _stored_runs(self) -> Iterator[Any]:
        """Another study of this name has other folds or images, or else the same results."""
        token, wanted = None, f"tags.tie = '{self.tie}'"
        while True:
            yield from (
                page := self.client.search_runs([self.experiment], wanted, page_token=token)
            )
            if not (token := page.token):
                return

    def _stored(self, run: Any) -> dict[str, int]:
        histories = (
            self.client.get_metric_history(run.info.run_id, key) for key in run.data.metrics
        )
        return {one[0].key: max(metric.step for metric in one) for one in histories}

    def add(self, record: Record) -> None:
        name, client = record.config_id, self.client
        tags = {"status": record.state, "points": str(len(record.points))}
        if name not in self._runs:
            identity = {"config_id": name, "tie": self.tie}
            self._runs[name] = client.create_run(self.experiment, None, identity, record.name)
        run, now = self._runs[name], round(time.time() * 1000)
        if (
            tags.items() <= run.data.tags.items()
        ):  # which spares reading each finished run's history
            return
        if name not in self._last_steps:
            self._last_steps[name] = self._stored(run)
        points, run_id = record.after(self._last_steps[name]), run.info.run_id
        settings = {} if "status" in run.data.tags else record.settings
        client.log_batch(
            run_id,
            [Metric(point.tag, point.value, now, point.step) for point in points],
            [Param(key, str(value)) for key, value in settings.items()],
        )
        self._last_steps[name] |= {point.tag: point.step for point in points}
        if record.state in ENDINGS:
            client.set_terminated(run_id, ENDINGS[record.state])
        elif run.data.tags.get("status") in ENDINGS:
            client.update_run(run_id, "RUNNING")
        client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])
        run.data.tags.update(tags)
