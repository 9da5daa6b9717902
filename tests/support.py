"""Helpers that several test files share."""

import math
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import pytest
import yaml

import orchestrator
from orchestrator import Observer
from orchestrator.stats.estimates import Estimates
from orchestrator.stats.tasks import Task
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from tests.in_process import without_ray

COMMAND = [sys.executable, "-m", "orchestrator"]


def tiny_sweep(data, **training):
    settings = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "epochs": 2}
    settings |= {"batch_size": 16, "precision": "fp32"}
    return {
        "data": {"path": str(data)},
        "validation": {"folds": 3},
        "training": settings | training,
        "report": {"occlusion": False},
    }


def write_sweep(folder, sweep):
    file = Path(folder) / "sweep.yaml"
    file.write_text(yaml.safe_dump(sweep))
    return file


def command(*arguments, env=None, program=COMMAND, **options):
    arguments, env = [*program, *map(str, arguments)], os.environ | (env or {})
    return subprocess.run(
        arguments, capture_output=True, text=True, timeout=900, env=env, **options
    )


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def program(name):
    """A program's path. Without it the test is skipped, except in CI."""
    if path := shutil.which(name):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def probabilities(report, config_id=None, split="validation"):
    table = report.predictions
    table = table[(table.split == split) & (table.config_id == (config_id or table.config_id))]
    return table.set_index(["config_id", "image"]).filter(like="p_").sort_index()


def assert_same_predictions(one, other, tolerance=1e-4):
    assert len(one) > 0
    pd.testing.assert_frame_equal(one, other, check_exact=False, atol=tolerance, rtol=0)


def trained(stacks):
    return [key for stack in stacks for key in stack.keys]


class Notices(Observer):
    def __init__(self):
        self.text = ""

    def notice(self, message):
        self.text += message + "\n"


def epochs_lasting(seconds, sweep, folder):
    """For fits that a test can interrupt, however fast the machine is."""
    probe = ["training.lr=1e-5", "training.epochs=2"]
    with without_ray():
        history = orchestrator.run(sweep, folder / "probe", overrides=probe).history
    fits = Ledger(Store.open(folder / "probe"), "auc").all_trainings()
    return math.ceil(seconds * history.epoch.max() / min(f.measured["train_seconds"] for f in fits))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def s3_server(folder, host="127.0.0.1"):
    """A real S3 server with an empty bucket called `bucket`. Yields the clients' environment."""
    from pyarrow.fs import S3FileSystem

    endpoint = f"http://{host}:{(port := free_port())}"
    names = ("master.port", "volume.port", "filer.port")
    ports = [
        f"-{name}={free_port()}" for name in (*names, *(f"{n}.grpc" for n in (*names, "s3.port")))
    ]
    options = [f"-dir={folder}", f"-ip={host}", f"-ip.bind={host}", "-master.telemetry=false"]
    options += [
        "-s3",
        f"-s3.port={port}",
        "-s3.port.iceberg=0",  # its port is fixed, and two servers would clash
        "-volume.max=20",
        "-master.volumeSizeLimitMB=200",
        "-volume.minFreeSpace=0",  # else writes stall for minutes once a large disk is 99% full
        *ports,
    ]
    keys = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "not-a-real-secret"}
    with Path(folder, "log").open("w") as log:
        command = [program("weed"), "-logtostderr", "server", *options]
        server = subprocess.Popen(command, env=os.environ | keys, stdout=log, stderr=log)

    def ready():
        with suppress(OSError):
            socket.create_connection((host, port)).close()
            access = dict(zip(("access_key", "secret_key"), keys.values(), strict=True))
            client = S3FileSystem(
                endpoint_override=endpoint, allow_bucket_creation=True, region="us-east-1", **access
            )
            client.create_dir("bucket/ready")
            return True

    try:
        wait_for(ready, 60)
        yield keys | {"AWS_ENDPOINT_URL": endpoint, "AWS_DEFAULT_REGION": "us-east-1"}
    finally:
        server.kill()
        server.wait()


def task_for(probabilities):
    return Task(tuple(map(str, range(probabilities.shape[-1]))))


def scores_of(labels, folds, probabilities, *rest):
    return task_for(probabilities).scores(labels, folds, probabilities, *rest)


def estimates_of(labels, folds, probabilities, *rest):
    return Estimates.of(task_for(probabilities), labels, folds, probabilities, *rest)
