"""Submits a sweep through the Ray Jobs API."""

import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, OrchestratorError
from orchestrator.execution.privacy import QUIET, environment
from orchestrator.version import PACKAGE

REQUEST = "request.json"  # inside the copy of the package that is shipped
# Constant, so that no path or setting of the user's is ever read by a shell.
ENTRYPOINT = "python -P -m orchestrator job"
POLL_SECONDS = 1


@contextmanager
def _client(address: str) -> Iterator[Any]:
    if not address.startswith(("http://", "https://")) or "@" in address:
        raise InputError("--address must be the Ray dashboard's URL, such as http://head:8265.")
    # Either address variable would override the one that the user gave.
    settings = {"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": "", "RAY_AUTH_MODE": "token"}
    in_environment = os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH")
    if not in_environment and not Path("~/.ray/auth_token").expanduser().exists():
        settings["RAY_AUTH_MODE"] = "disabled"  # then it is for the cluster to ask for one
    with environment(QUIET | settings):
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient

        for name in ("ray", "ray.dashboard.modules.dashboard_sdk"):
            logging.getLogger(name).setLevel(logging.ERROR)
        try:
            yield JobSubmissionClient(address)
        except AuthenticationError:
            raise InputError(
                f"The cluster at {address} did not accept the token. Set RAY_AUTH_TOKEN to the "
                "cluster's token, which `ray get-auth-token` prints on its head."
            ) from None
        except RuntimeError as error:
            raise InputError(
                f"{address} did not answer as a Ray dashboard does ({str(error)[:120]!r}). "
                "Check the address."
            ) from None
        except OSError as error:
            if not isinstance(error, ConnectionError) and "requests" not in type(error).__module__:
                raise
            raise InputError(
                f"No Ray cluster answers at {address}. Check the address, and that the "
                "dashboard's port (usually 8265) is open or forwarded."
            ) from None


def check_connection(address: str) -> None:
    with _client(address) as client:
        client.list_jobs()


def is_active(address: str, job_id: str) -> bool:
    with _client(address) as client:
        jobs = client.list_jobs()
    return any(job.submission_id == job_id and not job.status.is_terminal() for job in jobs)


def submit_job(address: str, job_id: str, request: dict[str, Any]) -> None:
    """Ships this package, as installed or checked out, with the request."""
    with _client(address) as client, tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, PACKAGE.name)
        shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
        (copy / REQUEST).write_text(json.dumps(request))
        # Not as working_dir, which each node deletes and unpacks again, even on a shared disk.
        runtime = {"py_modules": [str(copy)], "env_vars": QUIET}
        client.submit_job(entrypoint=ENTRYPOINT, submission_id=job_id, runtime_env=runtime)


def job_log(address: str, job_id: str) -> str:
    with _client(address) as client:
        return client.get_job_logs(job_id)


def follow(address: str, job_id: str, show: Callable[[str], None]) -> None:
    """Shows the job's output until it ends, and raises as the job did."""
    shown = 0
    with _client(address) as client:
        while True:
            job = client.get_job_info(job_id)
            lines = client.get_job_logs(job_id).split("\n")[:-1]
            for line in lines[shown:]:
                show(line)
            shown = max(shown, len(lines))
            if job.status.is_terminal():
                break
            time.sleep(POLL_SECONDS)
    if job.status != "SUCCEEDED":
        kind = InputError if job.driver_exit_code == 2 else OrchestratorError
        why = "" if job.driver_exit_code else f" {(job.message or '').partition(chr(10))[0]}"
        raise kind(f"Job {job_id} did not finish its sweep.{why}")
