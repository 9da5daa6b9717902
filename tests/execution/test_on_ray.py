"""The real command on a real local Ray."""

import contextlib
import http.server
import ipaddress
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest
import torch

import orchestrator
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from tests.benchmarks.soak import is_training, kill_and_resume, listens_for_signals
from tests.execution import watched
from tests.in_process import without_ray
from tests.support import (
    COMMAND,
    Notices,
    assert_same_predictions,
    command,
    epochs_lasting,
    probabilities,
    tiny_sweep,
    wait_for,
    write_sweep,
)


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    """How packs are split, and what they take, follows the number of cores."""
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2}')


@pytest.fixture
def mock_server():
    """Answers 404 and keeps what it was asked. As a proxy, it catches what would have left."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_POST = do_PUT = do_CONNECT = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def is_loopback(address):
    address = ipaddress.ip_address(address)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_a_local_run_keeps_to_loopback_and_to_its_study(phantoms, tmp_path, mock_server):
    proxy, asked = mock_server
    (home := tmp_path / "home").mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    env |= {
        "HOME": str(home),
        "http_proxy": proxy,
        "https_proxy": proxy,
        "no_proxy": "127.0.0.1,localhost",
    }
    sweep = tiny_sweep(
        phantoms, optimizer=["sgd", "adam"], augmentation="light", trainable=["head", 2]
    )
    # Ray reads its setting for loopback when it is imported, which a caller may have done.
    program = [sys.executable, "-c", "import ray, orchestrator.__main__ as m; m.main()"]
    arguments = [*program, "run", write_sweep(tmp_path, sweep), "--out", tmp_path / "a study"]
    process = psutil.Popen(
        arguments, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    listening, peers = set(), set()

    def ended():
        with contextlib.suppress(psutil.Error):
            ours = {process.pid, *(child.pid for child in process.children(recursive=True))}
            sockets = [one for one in psutil.net_connections() if one.pid in ours]
            listening.update(one.laddr for one in sockets if one.status == psutil.CONN_LISTEN)
            peers.update(one.raddr for one in sockets if one.raddr)
        with contextlib.suppress(psutil.TimeoutExpired):
            return process.wait(0.5) is not None

    wait_for(ended, 240)
    output = process.stdout.read()
    assert process.returncode == 0, output
    assert len(listening) >= 3
    assert [one for one in listening | peers if not is_loopback(one.ip)] == []
    assert (asked, list(home.iterdir())) == ([], [])
    assert list(tmp_path.glob("a study/cache/views/*/*/*.arrow"))
    assert "fits: 12 of 12" in output and "leading with AUC" in output
    assert "INFO" not in output and "INFO" in (tmp_path / "a study/logs/ray.log").read_text()
    with without_ray():
        direct = orchestrator.run(sweep, tmp_path / "direct")
    assert_same_predictions(
        probabilities(orchestrator.open_study(tmp_path / "a study")), probabilities(direct)
    )


def one_class(data):
    for name in ("covid", "normal"):
        shutil.rmtree(data / f"synthetic_{name}")


@pytest.mark.parametrize(
    ("damage", "setting", "words"),
    [
        (shutil.rmtree, "training.c=1", "does not exist"),
        (one_class, "training.c=1", "one class"),
        (str, "validation.folds=11", "'synthetic_covid' has 10 patients"),
        (
            lambda data: (data / "synthetic_covid/x.png").write_text("?"),
            "training.c=1",
            "synthetic_covid/x.png",
        ),
        (str, "training={backbone: resnet18.a1_in1k}", "cannot be fetched"),
        (str, "resources.cpus=9999", "no node"),
    ],
)
def test_bad_input_ends_in_one_clear_message(
    own_phantoms, tmp_path, mock_server, damage, setting, words
):
    damage(own_phantoms)
    env = {"HF_ENDPOINT": mock_server[0], "HF_HOME": str(tmp_path / "empty")}
    sweep = write_sweep(tmp_path, tiny_sweep(own_phantoms))
    done = command("run", sweep, "--out", tmp_path / "study", "--set", setting, env=env)
    assert done.returncode == 2, done.stderr
    assert (
        words in done.stderr
        and done.stderr.count("Error: ") == 1
        and "Traceback" not in done.stderr
    )


@pytest.mark.slow
def test_kills_a_lost_worker_a_full_disk_and_a_truncated_file_lose_nothing(phantoms, tmp_path):
    sweep = tiny_sweep(phantoms, trainable="all", lr=[1e-5, 2e-5, 3e-5, 4e-5], optimizer="sgd")
    sweep["training"]["epochs"] = epochs_lasting(0.7, sweep, tmp_path)
    file, study = write_sweep(tmp_path, sweep), tmp_path / "study"
    with without_ray():
        undisturbed = orchestrator.run(sweep, tmp_path / "undisturbed")

    def results():
        return list(study.glob("results/*.parquet"))

    signals, scratch = [signal.SIGKILL, signal.SIGINT], set(Path("/tmp").glob("cxr????????"))
    assert (
        kill_and_resume(["run", file, "--out", study], study, signals, seed=0, early_share=0) == 2
    )
    assert 2 <= len(results()) < 10
    assert set(Path("/tmp").glob("cxr????????")) <= scratch

    def resume_and(harm):
        process = psutil.Popen([*COMMAND, "resume", study], stderr=subprocess.PIPE, text=True)

        def busy_worker():
            with contextlib.suppress(psutil.Error):
                return next(filter(is_training, process.children(recursive=True)), None)

        harm(wait_for(busy_worker))
        return process.communicate(timeout=240)[1], process.returncode

    # To this worker, a disk with no room for a model's weights.
    output, status = resume_and(lambda worker: worker.rlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)))
    assert (status, "disk is full" in output, "Traceback" in output) == (1, True, False), output

    cut = results()[0]
    cut.write_bytes(cut.read_bytes()[:100])
    output, status = resume_and(psutil.Process.kill)
    assert status == 0, output
    assert "The actor died" in orchestrator.logs(study, ray=True)
    assert "the worker died" in output and f"{cut} is damaged" in output
    trainings = Counter(
        (r.config_id, r.fold) for r in Ledger(Store.open(study), "auc").all_trainings()
    )
    assert list(trainings.values()) == [1] * 12
    assert_same_predictions(
        probabilities(orchestrator.open_study(study)), probabilities(undisturbed), 0
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_first_imports_is_a_clean_stop(phantoms, tmp_path, number):
    arguments = ["run", write_sweep(tmp_path, tiny_sweep(phantoms)), "--out", tmp_path / "study"]
    process = subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True)
    wait_for(lambda: listens_for_signals(process))
    process.send_signal(number)
    output = process.communicate(timeout=60)[1]
    assert (process.returncode, output[:8], output.count("\n")) == (1, "Stopped.", 1), output


def test_a_signal_that_arrives_inside_a_finalizer_is_not_lost():
    script = """
import signal, time, weakref
from orchestrator import __main__, cli

def dispatch():
    watched = weakref.ref(lambda: None, lambda _: signal.raise_signal(signal.SIGINT))
    time.sleep(30)
    print("went on")

cli.dispatch = dispatch
__main__.main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr[:8], done.stderr.count("\n")) == ("", "Stopped.", 1)


def packs_in(folder):
    """The process and the number of stacks of each."""
    return [tuple(map(int, line.split())) for line in (folder / "packs").read_text().splitlines()]


def test_later_rounds_keep_the_workers_and_the_callers_output(phantoms, tmp_path, capsys):
    class Printing(orchestrator.Observer):
        def progress(self, progress):
            print(progress.stage)

    sweep = tiny_sweep(phantoms, lr={"low": 1e-4, "high": 1e-1, "log": True})
    sweep["search"] = {"method": "tpe", "trials": 16, "batch": 4}
    environment = dict(os.environ)
    with watched.watched(watched.note_process, tmp_path):
        orchestrator.run(sweep, tmp_path / "study", observer=Printing())
    assert len(packs := packs_in(tmp_path)) == 4 * 3
    assert len(set(packs)) <= 2  # a process for each slot, in all four rounds
    assert {"decoding", "fits"} <= set(capsys.readouterr().out.splitlines())
    assert dict(os.environ) == environment


@pytest.mark.slow
def test_a_worker_whose_gpu_has_failed_is_replaced(phantoms, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 1}')
    with watched.watched(watched.on_a_gpu_that_fails_once, tmp_path):
        orchestrator.run(tiny_sweep(phantoms, trainable=1), tmp_path / "study")
    (failed, stacks), *later = packs_in(tmp_path)
    assert stacks == 3 and len({process for process, _ in later} - {failed}) == 1
    assert failed not in dict(later)
    results = list(Ledger(Store.open(tmp_path / "study"), "auc").all_trainings())
    assert [result.provenance["device"] for result in results] == ["stand-in"] * 3


@pytest.mark.skipif(torch.cuda.is_available(), reason="this GPU works")
@pytest.mark.slow
def test_a_gpu_that_only_ray_can_see_leaves_the_work_to_the_cores(phantoms, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 1}')
    sweep = tiny_sweep(phantoms, trainable=1) | {"validation": {"folds": 1}}
    orchestrator.run(sweep, tmp_path, observer=(notices := Notices()))
    (result,) = Ledger(Store.open(tmp_path), "auc").all_trainings()
    assert "cannot use the GPU" in notices.text and result.provenance["threads"] == 2


def test_the_demo_from_a_wheel(installed, tmp_path):
    done = command("demo", cwd=tmp_path, program=installed)
    assert done.returncode == 0, done.stderr
    report = orchestrator.open_study(tmp_path / "demo-study")
    board, page = report.leaderboard, (tmp_path / "demo-study/report/index.html").read_text()
    assert done.stdout.endswith(f"Report: {report.page}\n")
    assert all(
        board[axis].nunique() > 1 for axis in ("backbone", "optimizer", "lr", "batch_size", "c")
    )
    assert 0.8 < board.auc.max() < 0.999 and board.auc.min() < 0.65
    assert "synthetic phantoms" in page and "data:image/jpeg;base64," in page


@pytest.mark.slow
def test_an_out_of_memory_kill_costs_an_attempt_and_not_the_sweep(phantoms, tmp_path, monkeypatch):
    """Ray's own memory monitor does the killing, at a limit just above what is in use."""
    memory = psutil.virtual_memory()
    if memory.available < 10e9:
        pytest.skip("it needs 10 GB of free memory")
    limit = (memory.total - memory.available + 4e9) / memory.total
    monkeypatch.setenv("RAY_memory_usage_threshold", f"{limit:.3f}")
    monkeypatch.setenv("RAY_min_memory_free_bytes", "-1")
    with watched.watched(watched.hoard_memory_once, tmp_path):
        sweep = tiny_sweep(phantoms, c=[1, 2, 3, 4])
        orchestrator.run(sweep, tmp_path / "study", observer=(notices := Notices()))
    assert notices.text.count("An attempt at 4 fits failed: the worker ran out of memory") == 1
    assert "OutOfMemoryError" in orchestrator.logs(tmp_path / "study", ray=True)
    assert orchestrator.status(tmp_path / "study").fits["complete"] == 12
