"""A head and two workers on loopback, reached through the real Jobs API."""

import json
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import torch

import orchestrator
from orchestrator.storage import Location
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from tests.in_process import without_ray
from tests.support import (
    COMMAND,
    assert_same_predictions,
    command,
    epochs_lasting,
    free_port,
    probabilities,
    tiny_sweep,
    wait_for,
    write_sweep,
)

pytestmark = pytest.mark.cluster


class Cluster:
    def __init__(self, program, *options):
        self.program = program
        script = Path(__file__).parents[2] / "cluster/local.py"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, script, *options], **pipes)
        told = dict(self.process.stdout.readline().strip().split(": ") for _ in range(3))
        self.address = told.pop("address")
        self.token = {"RAY_AUTH_TOKEN": told["RAY_AUTH_TOKEN"]}
        self.head = told | {"RAY_AUTH_MODE": "token"}

    def submit(self, sweep, out, *more, **env):
        arguments = "submit", sweep, "--address", self.address, "--out", out, *more
        return command(*arguments, env=self.token | env, program=self.program)

    def lose_a_worker(self):
        print("lose", file=self.process.stdin, flush=True)
        assert self.process.stdout.readline().startswith("workers left")

    def jobs(self):
        headers = {"Authorization": f"Bearer {self.token['RAY_AUTH_TOKEN']}"}
        return json.load(
            urllib.request.urlopen(
                urllib.request.Request(f"{self.address}/api/jobs/", None, headers)
            )
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.communicate(timeout=60)


def test_idle_trials_give_way_to_ray_data_in_the_callers_own_ray(phantoms, tmp_path):
    """With one CPU, each new image size must be decoded where the last trial was."""
    script = """
import os, sys, ray, orchestrator
from orchestrator.execution.privacy import private_ray
from tests.execution import watched

with private_ray():
    mine = {"env_vars": {"GIVEN": "by the caller", "PYTHONPATH": os.getcwd()}}
    ray.init("local", num_cpus=1, include_dashboard=False, runtime_env=mine)
    with watched.watched(watched.note_variable, sys.argv[2]):
        orchestrator.run(sys.argv[1], sys.argv[2] + "/study")
    ray.shutdown()
"""
    sweep = tiny_sweep(phantoms, image_size=[32, 48]) | {"validation": {"folds": 1}}
    file = write_sweep(tmp_path, sweep | {"resources": {"cache_gb": 0}})
    root = Path(__file__).parents[2]
    subprocess.run(
        [sys.executable, "-c", script, file, tmp_path], cwd=root, check=True, timeout=300
    )
    assert orchestrator.status(tmp_path / "study").fits["complete"] == 2
    assert (tmp_path / "given").read_text() == "by the caller"


def test_a_job_survives_a_lost_node_and_a_stop(installed, storage, phantoms, tmp_path):
    data, study = storage / "the 'x' rays", storage / 'a "study"; $(true)'
    for file in phantoms.glob("*/*.png"):
        (data / file.relative_to(phantoms).as_posix()).write(file.read_bytes(), durable=False)
    sweep = tiny_sweep(data, trainable="all", optimizer="sgd", lr=[1e-5, 2e-5, 3e-5, 4e-5])
    sweep["training"]["epochs"] = epochs_lasting(1.5, sweep, tmp_path)
    # The workers get this from the study alone.
    own = "def loss(z, y, w):\n    return -(w * y * z.log_softmax(1)).sum(1)\n"
    (tmp_path / "parts.py").write_text(own)
    sweep["training"]["loss"] = f"{tmp_path}/parts.py:loss"
    file = write_sweep(tmp_path, sweep)

    def done():
        return len((study / "results").files())

    with Cluster(installed) as cluster:
        submitted = cluster.submit(file, study, RAY_ADDRESS="http://127.0.0.1:1")
        assert submitted.returncode == 0, submitted.stderr
        wait_for(done)
        cluster.lose_a_worker()
        before = done()
        wait_for(lambda: done() > before)
        assert orchestrator.stop(study.uri) and "Stopped" in orchestrator.logs(study.uri)
        assert done() < 12
        wait_for(
            lambda: all(job["status"] == "FAILED" for job in cluster.jobs() if job["submission_id"])
        )
        again = cluster.submit(file, study, "--wait")
        assert again.returncode == 0, again.stderr
        assert "fits: 12 of 12" in again.stderr and done() == 12
        assert cluster.token["RAY_AUTH_TOKEN"] not in json.dumps(cluster.jobs())
    with without_ray():
        local = orchestrator.run(sweep, tmp_path / "local", data=phantoms)
    assert_same_predictions(probabilities(orchestrator.open_study(study.uri)), probabilities(local))


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a GPU that does not work")
def test_mistakes_and_two_workers_on_one_fit(phantoms, tmp_path):
    sweep = tiny_sweep(
        phantoms, backbone="test_vit", trainable="all", optimizer="sgd", batch_size=11
    )
    sweep["training"]["head"] = {"hidden": [8], "dropout": 0.2}
    sweep["validation"] = {"folds": 1}
    file = write_sweep(tmp_path, sweep)
    with Cluster(COMMAND, "--gpus=1") as cluster:  # which only Ray can see
        wrong = cluster.submit(file, tmp_path / "study", RAY_AUTH_TOKEN="0" * 64)
        nowhere = command(
            "submit",
            file,
            "--address",
            f"http://127.0.0.1:{free_port()}",
            "--out",
            tmp_path / "study",
        )
        unseen = cluster.submit(
            file, tmp_path / "absent/study", "--data", tmp_path / "absent/xrays", "--wait"
        )
        useless = command("run", file, "--out", tmp_path / "study", env=cluster.head)
        assert not (tmp_path / "study/cache").exists()
        for done, words in (
            (useless, f"{socket.gethostname()} ("),
            (useless, "Install the PyTorch build"),
            (wrong, "did not accept the token"),
            (nowhere, "No Ray cluster"),
            (unseen, "does not exist"),
        ):
            assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (
                2,
                True,
                False,
            ), done.stderr
        together = command(
            "run",
            file,
            "--out",
            tmp_path / "study",
            "--set=resources={workers: 2, gpus: 0}",
            env=cluster.head,
        )
        assert together.returncode == 0, together.stderr
    (result,) = Ledger(Store(Location.of(tmp_path / "study")), "auc").all_trainings()
    assert result.provenance["workers"] == 2
    with without_ray():
        alone = orchestrator.run(sweep, tmp_path / "alone")
    assert_same_predictions(
        probabilities(orchestrator.open_study(tmp_path / "study")), probabilities(alone)
    )
