"""Resuming, extending and damage, in this process. tests/execution does the same on Ray."""

import errno
import json
import shutil
import subprocess
import sys
import time

import pytest
from PIL import Image

import orchestrator
from orchestrator import FitsFailedError, InputError
from orchestrator.study.runs import claim
from orchestrator.study.store import Store
from orchestrator.training import loop
from orchestrator.work import shard_jobs
from orchestrator.work.stack import StackRun
from tests.support import (
    Notices,
    assert_same_predictions,
    command,
    probabilities,
    tiny_sweep,
    trained,
)


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *args, **options: pytest.fail(f"{name} was called"))


def test_a_finished_study_does_not_start_ray(study, here):
    assert set(orchestrator.resume(study).leaderboard.status) == {"complete"}
    assert here.engines == 0


def test_a_new_value_trains_only_the_new_fits_and_deletes_nothing(study, here, monkeypatch):
    before = probabilities(orchestrator.open_study(study))
    forbid(monkeypatch, shard_jobs.DecodeJob, "__call__")
    forbid(monkeypatch, shard_jobs.ViewJob, "__call__")
    report = orchestrator.resume(study, overrides=["training.c=[1, 9]"])
    assert (len(trained(here)), len(report.leaderboard)) == (8 * 3, 24)
    assert_same_predictions(before, probabilities(report).loc[before.index], 0)


def repaint(folder):
    Image.new("L", (64, 64), 9).save(folder / "synthetic_normal/patient00000_0.png")


def relabel(folder):
    (folder / "synthetic_normal/patient00000_0.png").rename(
        folder / "synthetic_covid/patient00000_0.png"
    )


@pytest.mark.parametrize(
    ("change", "overrides", "words"),
    [
        (repaint, [], "pixels of synthetic_normal/patient00000_0.png"),
        (relabel, [], "synthetic_normal/patient00000_0.png is gone"),
        (len, ["validation.seed=1"], "seed was 0 and is now 1"),
        (len, ["data.focus=synthetic_normal"], "focus class"),
        (len, [r"data.patient=_(\w+)/p"], "patient"),
    ],
)
def test_other_data_is_refused_with_what_changed(study, own_phantoms, change, overrides, words):
    change(own_phantoms if change is not len else "")
    stored = (study / "sweep.json").read_text()
    with pytest.raises(InputError, match=words):
        orchestrator.resume(study, data=own_phantoms, overrides=overrides)
    assert (study / "sweep.json").read_text() == stored


def test_moved_data_and_a_moved_study_go_on(own_phantoms, tmp_path, here):
    (tmp_path / "old").mkdir()
    data = own_phantoms.rename(tmp_path / "old/xrays")
    orchestrator.run(tiny_sweep(data), tmp_path / "old/study")
    new = (tmp_path / "old").rename(tmp_path / "new")
    for file in new.glob("xrays/*covid/*.png"):
        Image.open(file).save(file, compress_level=9)  # other bytes, the same picture
    shutil.rmtree(new / "study/cache")
    assert len(orchestrator.resume(new / "study", overrides=["training.c=2"]).leaderboard) == 2
    (new / "xrays").rename(tmp_path / "elsewhere")
    assert len(orchestrator.resume(new / "study", overrides=["training.c=3"]).leaderboard) == 3
    with pytest.raises(InputError, match="--data"):
        orchestrator.resume(new / "study", overrides=["training.image_size=48"])
    assert set(
        orchestrator.resume(new / "study", data=tmp_path / "elsewhere").leaderboard.status
    ) == {"complete"}


def test_damaged_files_are_named_and_computed_again(study, here):
    before = probabilities(orchestrator.open_study(study))
    result = next(study.glob("results/*"))
    result.write_bytes(result.read_bytes()[:-9])
    assert orchestrator.status(study).damaged == [str(result)]
    views = list(study.glob("cache/views/*/plain/000001.arrow"))
    for view in views:
        content = bytearray(view.read_bytes())
        content[len(content) // 2] ^= 1
        view.write_bytes(content)
    pixels = next(study.glob("cache/pixels/*/*/000001.arrow"))
    pixels.write_bytes(b"")
    report = orchestrator.resume(study, observer=(notices := Notices()))
    assert str(result) in notices.text and str(pixels) in notices.text
    assert any(str(view) in notices.text for view in views)
    assert len(set(trained(here))) == 8
    assert_same_predictions(before, probabilities(report))


def test_a_failing_fit_is_split_off_recorded_and_tried_again(phantoms, tmp_path, here):
    real = StackRun.train

    def picky(self, lane):
        if any(fit.configuration.last.c == 3 and fit.fold == 1 for fit in self.stack.fits):
            raise RuntimeError("cannot open /private/path")
        return (yield from real(self, lane))

    sweep = tiny_sweep(phantoms, c=[1, 2, 3, 4], then=[{}])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(FitsFailedError, match="cannot open"):
        patch.setattr(StackRun, "train", picky)
        orchestrator.run(sweep, tmp_path)
    report = orchestrator.open_study(tmp_path)
    assert report.leaderboard.status.tolist() == ["complete"] * 3 + ["failed"]
    assert "/private/path" in report.table("problems").detail[0]
    assert "/private/path" not in (tmp_path / "report/index.html").read_text()
    here.clear()
    assert set(orchestrator.resume(tmp_path).leaderboard.status) == {"complete"}
    assert len(trained(here)) == 2


def test_a_long_fit_goes_on_from_its_checkpoint(phantoms, tmp_path, here, monkeypatch):
    sweep = tiny_sweep(phantoms, trainable="all", epochs=3, then=[{"lr_scale": 0.1}]) | {
        "validation": {"folds": 1}
    }
    whole = orchestrator.run(sweep, tmp_path / "whole")
    real, epochs = loop.Training._epoch, []

    def counted(self, index, *rest):
        epochs.append(self.split.first_epoch + index)
        if len(epochs) == 6:
            raise OSError(errno.ENOSPC, "full")
        return real(self, index, *rest)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.Training, "_epoch", counted)
    with pytest.raises(OSError, match="No space"):
        orchestrator.run(sweep, tmp_path / "broken")
    resumed = orchestrator.resume(tmp_path / "broken")
    assert epochs == [0, 1, 2, 3, 4, 5, 5]
    assert_same_predictions(probabilities(whole), probabilities(resumed), 0)


def test_a_second_run_is_turned_away_and_a_report_is_not(study):
    with claim(Store.open(study)):
        with pytest.raises(InputError, match="already being run"):
            orchestrator.resume(study)
        assert orchestrator.status(study).running
        assert len(orchestrator.report(study).leaderboard) == 16
    assert not orchestrator.status(study).running


@pytest.mark.parametrize(("silent_for", "running"), [(5, True), (120, False)])
def test_a_run_on_another_machine_counts_while_it_beats(study, silent_for, running):
    file = next(study.glob("runs/*"))
    other = {"host": "another", "ended": False, "beat": time.time() - silent_for}
    file.write_text(json.dumps(json.loads(file.read_text()) | other))
    assert orchestrator.status(study).running is running


def test_status_and_report_load_neither_ray_nor_torch(study):
    script = (
        "import sys, orchestrator as o; o.status(sys.argv[1]); assert 'pandas' not in sys.modules\n"
        "o.report(sys.argv[1]); assert not {'ray', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, study], check=True)
    status, summary = (
        json.loads(command("status", study, "--json").stdout),
        orchestrator.open_study(study).summary,
    )
    assert (status["leader"], status["score"]) == (
        summary["leader"],
        pytest.approx(summary["score"]),
    )
    assert (status["fits"]["complete"], status["configurations"]["complete"]) == (48, 16)


def test_a_folder_with_other_files_and_a_later_format_are_refused(phantoms, own_phantoms, study):
    with pytest.raises(InputError, match="other files"):
        orchestrator.run(tiny_sweep(phantoms), own_phantoms)
    (study / "study.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        orchestrator.open_study(study)


def test_a_failed_last_phase_keeps_the_weights_that_it_starts_from(phantoms, tmp_path, here):
    real = StackRun.train

    def last_phase_fails(self, lane):
        return 1 / 0 if self.stack.starts[0] else (yield from real(self, lane))

    sweep = tiny_sweep(phantoms, trainable="all", epochs=1, then=[{}])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(FitsFailedError):
        patch.setattr(StackRun, "train", last_phase_fails)
        orchestrator.run(sweep, tmp_path)
    orchestrator.run(tiny_sweep(phantoms, trainable="all", epochs=1, c=2), tmp_path)
    here.clear()
    orchestrator.run(sweep, tmp_path)
    assert [one.epochs for one in here] == [range(1, 2)] * 3


def test_a_request_that_no_node_can_meet_leaves_the_study_alone(study, here):
    with pytest.raises(InputError, match="no node"):
        orchestrator.resume(study, overrides=["training.c=9", "resources.cpus=999"])
    assert len(orchestrator.resume(study).leaderboard) == 16
