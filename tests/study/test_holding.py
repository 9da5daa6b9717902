"""One run holds a study at a time, and learns when it no longer does."""

import errno
import json
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import orchestrator
from orchestrator import InputError, Observer, OrchestratorError
from orchestrator.reporting import reader
from orchestrator.study import runs
from orchestrator.study.runs import claim, live_runs, seconds_spent
from orchestrator.study.store import Store
from tests.study.test_format_1 import FIXTURE
from tests.support import Notices, tiny_sweep, wait_for


@pytest.fixture
def store(tmp_path):
    return Store.open_or_create(tmp_path / "study")


@pytest.fixture
def suspend(monkeypatch):
    """Moves the clock on without a beat, as a closed laptop does."""
    slept = []
    clock = SimpleNamespace(time=lambda: time.time() + sum(slept))
    monkeypatch.setattr(runs, "time", clock)
    monkeypatch.setattr(runs, "BEAT_SECONDS", 600)
    return slept.append


def test_a_container_with_the_same_host_name_is_turned_away(store):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*container, "true"]).returncode:
        pytest.skip("there are no process namespaces here")
    script = (
        "import sys; from orchestrator.study import runs, store\n"
        "with runs.claim(store.Store.open(sys.argv[1])): pass"
    )
    with claim(store):
        command = [*container, sys.executable, "-c", script, store.root.uri]
        assert "already being run" in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_copy_of_a_live_study_is_free_and_a_link_to_it_is_not(store, tmp_path):
    (tmp_path / "link").symlink_to(store.root.uri)
    with claim(store) as heart:
        with claim(Store.open(shutil.copytree(store.root.uri, tmp_path / "copy"))):
            pass
        with (
            pytest.raises(InputError, match="already being run"),
            claim(Store.open(tmp_path / "link")),
        ):
            pass
        heart.beat()
        heart.check()  # neither has disturbed it


def test_a_killed_run_frees_its_study_at_once(store):
    with claim(store) as heart:
        record = json.loads(Path(heart.file.uri).read_text()) | {"id": "killed"}
    (store.runs / "killed.json").write_json(record)
    assert live_runs(store)
    (store.runs / "killed.json").write_json(record | {"pid": 2**30})
    assert not live_runs(store)


def test_a_run_that_wakes_to_find_its_study_taken_stops(store, suspend):
    with pytest.raises(OrchestratorError, match="taken over"), claim(store) as first:
        suspend(120)
        with claim(store):
            first.check()
            pytest.fail("both went on")


def test_a_suspended_run_spends_no_time(store, suspend):
    with claim(store) as heart:
        for seconds in (4, 3600, 5):
            suspend(seconds)
            heart.beat()
    assert seconds_spent(store) == pytest.approx(9, abs=2)


def test_a_search_says_that_time_ran_out(phantoms, tmp_path, here):
    search = {"method": "random", "minutes": 1e-6, "batch": 1}
    sweep = tiny_sweep(phantoms, c=[1, 2]) | {"search": search}
    orchestrator.run(sweep, tmp_path, observer=(notices := Notices()))
    assert "Time ran out after 1 configuration" in notices.text


class OnFirstFit(Observer):
    def __init__(self, action):
        self.actions = [action]

    def progress(self, progress):
        if progress.stage == "fits" and progress.done and self.actions:
            self.actions.pop()()


def test_stop_reaches_a_run_in_a_background_thread(phantoms, tmp_path, here, monkeypatch):
    monkeypatch.setattr(runs, "BEAT_SECONDS", 0.02)
    training, ended = threading.Event(), []

    def wait_for_the_request():
        training.set()
        time.sleep(0.5)

    def run():
        with pytest.raises(KeyboardInterrupt):
            orchestrator.run(
                tiny_sweep(phantoms), tmp_path, observer=OnFirstFit(wait_for_the_request)
            )
        ended.append(True)

    threading.Thread(target=run, daemon=True).start()
    assert training.wait(60) and orchestrator.stop(tmp_path)
    wait_for(lambda: ended, 10)
    assert 0 < orchestrator.status(tmp_path).fits["complete"] < 3


def test_a_study_deleted_during_a_run_gets_a_plain_message(phantoms, tmp_path, here):
    delete = OnFirstFit(lambda: shutil.rmtree(tmp_path / "study"))
    with pytest.raises(OrchestratorError, match="deleted or moved during the run"):
        orchestrator.run(tiny_sweep(phantoms), tmp_path / "study", observer=delete)
    assert not (tmp_path / "study/runs").exists()


def test_a_study_that_turns_read_only_gets_a_plain_message_and_can_go_on(store):
    def refuse(path, *mode):  # permissions would not stop root
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    with pytest.MonkeyPatch.context() as patch:
        with pytest.raises(OrchestratorError, match="make it writable"), claim(store) as heart:
            patch.setattr(Path, "touch", refuse)
            heart.beat()
            patch.setattr(type(heart.file), "delete", refuse)
            heart.check()
            pytest.fail("it went on")
        with pytest.raises(InputError, match="make it writable"), claim(store):
            pass
    with claim(store):
        pass


def test_a_report_keeps_its_tables_when_the_folder_is_written_again(tmp_path, monkeypatch):
    study = shutil.copytree(FIXTURE / "study", tmp_path / "study")
    small = orchestrator.report(study)
    monkeypatch.setattr(reader, "MOST_BYTES_IN_MEMORY", 0)
    large, before = reader.Report(small.folder), small.leaderboard
    assert not orchestrator.report(study, metric="brier").leaderboard.equals(before)
    assert small.leaderboard.equals(before) and large.leaderboard.equals(before)
    assert large.leaderboard.equals(before)  # an open file can be read twice
