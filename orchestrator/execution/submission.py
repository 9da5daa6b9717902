"""Hands a sweep to a cluster, and receives it there."""

import base64
import json
import os
import tempfile
import uuid
from typing import Any

from orchestrator.errors import InputError
from orchestrator.execution import jobs
from orchestrator.models.weights import ensure_backbones
from orchestrator.progress import Observer
from orchestrator.storage import Location
from orchestrator.study.backbones import Backbones
from orchestrator.study.runs import live_runs
from orchestrator.study.store import Store
from orchestrator.sweep import parts
from orchestrator.sweep.load import check_sweep
from orchestrator.sweep.schema import Sweep
from orchestrator.version import PACKAGE


def _prepare(store: Store, sweep: Sweep, address: str, job_id: str, observer: Observer) -> None:
    earlier = store.job.read_json() if store.job.exists() else {}
    if live_runs(store) or (
        earlier.get("address") == address and jobs.is_active(address, earlier["id"])
    ):
        raise InputError(f"{store.root} is already being run. Wait for it to end, or stop it.")
    store.code.admit(sweep.parts)
    # Fetched here, because a cluster often has no way out to the internet.
    known, seed = sweep.known_configurations, sweep.validation.seed
    for sentence in ensure_backbones(Backbones(store), known, sweep.base, seed):
        observer.notice(sentence)
    store.stop_request.delete()
    store.job.write_json({"address": address, "id": job_id})


def submit(sweep: Sweep, address: str, out: Location, images: bool, observer: Observer) -> str:
    """A study in a folder that this machine lacks is left for the cluster to make."""
    jobs.check_connection(address)
    job_id = f"cxr-{uuid.uuid4().hex[:12]}"
    if prepared := not out.is_local or out.parent.is_folder():
        _prepare(Store.open_or_create(out.uri), sweep, address, job_id, observer)
    request: dict[str, Any] = {
        "sweep": sweep.written,
        "base": sweep.base,
        "study": out.uri,
        "images": images,
    }
    named = ((part.where, parts.named_source(part)) for part in sweep.parts)
    request["code"] = [(where, base64.b64encode(one[0]).decode()) for where, one in named if one]
    jobs.submit_job(
        address, job_id, request | {"id": job_id, "address": address, "prepared": prepared}
    )
    return job_id


def receive() -> tuple[Store, Sweep, bool]:
    """On the cluster: the study, the sweep, and whether to store images."""
    request: dict[str, Any] = json.loads((PACKAGE / jobs.REQUEST).read_text())
    # Ray puts this folder on the workers' path, where a checkout would hide the shipped code.
    os.chdir(tempfile.gettempdir())
    for where, source in request["code"]:
        parts.name_source(where, base64.b64decode(source))
    store = Store(Location(request["study"]))
    if not request["prepared"]:
        store = Store.open_or_create(request["study"])
        store.stop_request.delete()
        store.job.write_json({key: request[key] for key in ("address", "id")})
    elif not store.job.exists() or store.job.read_json()["id"] != request["id"]:
        raise InputError(
            f"The cluster's head cannot see the study at {store.root}. Put it on a file system "
            "that every node mounts at that path, or in object storage."
        )
    return store, check_sweep(Sweep(request["sweep"], request["base"])), request["images"]
