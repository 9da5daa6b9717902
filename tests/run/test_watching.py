"""Trackers, read back by their own libraries, and the page during a run."""

import sys
import threading
import time
from collections import Counter

import mlflow
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

import orchestrator
from orchestrator import InputError, Observer
from orchestrator.study.store import Store
from orchestrator.watching import feed, rewriting, to_mlflow, to_tensorboard
from orchestrator.watching.records import Point, Record
from orchestrator.work import pack
from tests.in_process import InProcess, without_ray
from tests.support import Notices, tiny_sweep, wait_for

pytestmark = pytest.mark.outputs
BOTH = "report.track=[tensorboard, mlflow]"


def in_tensorboard(study):
    for folder in study.glob("tensorboard/*"):
        events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
        for tag in events.Tags()["scalars"]:
            name = folder.name.rpartition("_")[2]
            yield from ((name, tag, one.step, one.value) for one in events.Scalars(tag))


def mlflow_runs(study):
    client = mlflow.MlflowClient(f"sqlite:///{study}/mlflow.db")
    return client, client.search_runs([client.get_experiment_by_name(study.name).experiment_id])


def in_mlflow(study):
    client, runs = mlflow_runs(study)
    for run in runs:
        for tag in run.data.metrics:
            history = client.get_metric_history(run.info.run_id, tag)
            yield from ((run.data.tags["config_id"], tag, one.step, one.value) for one in history)


def assert_tracked_once(study, read):
    report, points = orchestrator.open_study(study), list(read(study))
    assert set(Counter(point[:3] for point in points).values()) == {1}
    values = {point[:3]: point[3] for point in points}
    expected = {
        (r.config_id, f"train_loss/fold_{r.fold}", r.epoch): r.train_loss
        for r in report.history.itertuples()
    }
    expected |= {(r.config_id, f"auc/fold_{r.fold}", 0): r.auc for r in report.folds.itertuples()}
    complete = report.leaderboard.query("status == 'complete'")
    expected |= {(r.config_id, "auc", r.folds_done): r.auc for r in complete.itertuples()}
    ours = {key: value for key, value in values.items() if key[1].startswith(("train_loss", "auc"))}
    assert ours == pytest.approx(expected, abs=1e-5)


class StopsHalfway(Observer):
    def __init__(self, study):
        self.study = study

    def progress(self, progress):
        if progress.stage == "fits" and progress.done:
            wait_for(
                lambda: (
                    self.study.joinpath("mlflow.db").exists() and list(in_tensorboard(self.study))
                )
            )
            raise KeyboardInterrupt


def test_each_point_is_written_once_across_resumes(phantoms, tmp_path, here, monkeypatch):
    monkeypatch.setattr(feed, "SECONDS_BETWEEN", 0.05)
    monkeypatch.setattr(pack, "SECONDS_TO_FIND_THE_PACE", 0.02)
    sweep = tiny_sweep(
        phantoms, lr=[1e-2, 1e-3, 1e-4, 1e-5], then=[{"trainable": "all", "epochs": 3}]
    )
    settings, study = [BOTH, "search.halving=true"], tmp_path / "study"
    with pytest.raises(KeyboardInterrupt):
        orchestrator.run(sweep, study, overrides=settings, observer=StopsHalfway(study))
    for more, endings in (
        ([], {"FINISHED", "KILLED"}),
        (["search.halving=false", "search.ensemble=true"], {"FINISHED"}),
    ):
        orchestrator.resume(study, overrides=more, observer=(notices := Notices()))
        assert "Tracking" not in notices.text
        assert {run.info.status for run in mlflow_runs(study)[1]} == endings
        for read in (in_tensorboard, in_mlflow):
            assert_tracked_once(study, read)
    files = sorted(study.glob("tensorboard/*/*"))
    orchestrator.resume(study)
    assert sorted(study.glob("tensorboard/*/*")) == files

    client, runs = mlflow_runs(study)
    assert {run.data.params.get("lr") for run in runs} == {"0.01", "0.001", "0.0001", "1e-05", None}
    told = repr([client.get_experiment_by_name("study"), *runs]).encode()
    told += b"".join(file.read_bytes() for file in files)
    assert not any(text.encode() in told for text in ("patient0", str(tmp_path.parent), ".png"))


def test_curves_arrive_before_their_fit_ends(phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "SECONDS_BETWEEN", 0.05)
    monkeypatch.setattr(pack, "SECONDS_TO_FIND_THE_PACE", 0)
    seen = []

    class Slow(InProcess):
        def outcomes(self, job):
            for outcome in super().outcomes(job):
                yield outcome
                if any(map(len, getattr(outcome, "epochs", {}).values())) and not seen:
                    seen.extend(wait_for(lambda: list(in_tensorboard(tmp_path)), 60))
                    assert not list(tmp_path.glob("results/*"))

    with without_ray(kind=Slow):
        orchestrator.run(tiny_sweep(phantoms), tmp_path, overrides=["report.track=tensorboard"])
    assert {step for _, _, step, _ in seen} == {1}
    assert_tracked_once(tmp_path, in_tensorboard)


@pytest.mark.parametrize("fault", ["raises", "hangs", "missing"])
def test_a_failing_tracker_stops_nothing_and_catches_up(study, here, monkeypatch, fault):
    released = threading.Event()

    def broken(self, store):
        released.wait(60 * (fault == "hangs"))
        raise ConnectionError("no answer from https://ann:secret@tracker")

    with monkeypatch.context() as patch:
        patch.setattr(feed, "SECONDS_OF_PATIENCE", 3)
        patch.setattr(to_mlflow.Tracker, "__init__", broken)
        if fault == "missing":
            patch.setitem(sys.modules, to_mlflow.__name__, None)
        orchestrator.resume(study, overrides=[BOTH], observer=(notices := Notices()))
        released.set()
    assert notices.text.count("Tracking in mlflow failed") == 1 and "secret" not in notices.text
    if fault == "raises":
        assert_tracked_once(study, in_tensorboard)
        orchestrator.resume(study)
        assert_tracked_once(study, in_mlflow)


def test_tensorboard_in_object_storage(storage):
    points = [Point("loss", step, 1 / step) for step in (1, 2, 3)]
    for name, some in (("a", points[:2]), ("a, lr 1", points), ("a", points)):
        to_tensorboard.Tracker(Store(storage)).add(Record("id", name, "pending", {"lr": 1}, some))
    files = (storage / "tensorboard").files()
    assert [name.partition("/")[0] for name in files] == ["a_id"] * 2
    last = EventFileLoader(str((storage / "tensorboard" / max(files)).local_path())).Load()
    assert [event.step for event in last if event.summary.value] == [3]


def test_an_unknown_tracker_is_refused(phantoms):
    with pytest.raises(InputError, match=r"report\.track.*Did you mean 'mlflow'"):
        orchestrator.check(tiny_sweep(phantoms), overrides=["report.track=mlfow"])


def test_the_page_is_written_during_a_run(phantoms, tmp_path, here, monkeypatch):
    monkeypatch.setattr(rewriting, "SHARE", 1000)
    pages = []

    class Waits(Observer):
        def progress(self, progress):
            if progress.stage == "fits" and progress.done == 2 and not pages:
                wait_for((tmp_path / "report/summary.json").exists, 120)
                pages.append((tmp_path / "report/index.html").read_text())

    orchestrator.run(tiny_sweep(phantoms), tmp_path, observer=Waits())
    assert (
        "1 pending" in pages[0] and "1 pending" not in (tmp_path / "report/index.html").read_text()
    )


def test_a_report_waits_for_its_share_and_is_ended_beyond_it(study, monkeypatch):
    (study / "report/index.html").unlink()
    rewriter = rewriting.Rewriter(Store.open(study), time.monotonic(), 0)
    monkeypatch.setattr(rewriting, "POLL_SECONDS", 0.001)
    rewriter.fits = 48
    rewriter.start()
    time.sleep(0.1)
    assert rewriter.spent == 0
    monkeypatch.setattr(rewriting, "SECONDS_TO_START", 0)
    wait_for(lambda: rewriter.spent, 60)
    rewriter.ending.set()
    rewriter.join()
    assert not (study / "report/index.html").exists()
