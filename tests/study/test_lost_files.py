"""Results stay with the images that they scored, whichever file a study loses."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import orchestrator
from orchestrator import InputError
from orchestrator.data import placing
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.study.ties import could_have_scored
from tests.in_process import without_ray
from tests.study.test_format_1 import FIXTURE, expected
from tests.support import Notices, assert_same_predictions, probabilities, tiny_sweep

DATASET = ["dataset.json", "images.parquet", "exclusions.parquet"]


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """A report takes longer than all else here, so only the tests that read one ask for it."""
    monkeypatch.setattr(orchestrator.api, "_own_report", lambda store, images: None)


@pytest.fixture
def old(tmp_path):
    """Its results have no tie."""
    return shutil.copytree(FIXTURE, tmp_path / "old") / "study"


@pytest.fixture(scope="module")
def trained_now(phantoms, tmp_path_factory):
    with without_ray():
        orchestrator.run(tiny_sweep(phantoms), folder := tmp_path_factory.mktemp("new"))
    return folder


@pytest.fixture
def new(trained_now, tmp_path):
    return shutil.copytree(trained_now, tmp_path / "new")


def lose(study, *names):
    for name in names:
        (study / name).unlink()


def kept(study):
    files = (file for file in study.rglob("*") if file.is_file())
    passing = {"runs", "logs", "cache"}
    return {f: f.read_bytes() for f in files if f.relative_to(study).parts[0] not in passing}


def places(study):
    return pd.read_parquet(study / "images.parquet").set_index("image").fold.to_dict()


def other_folds(monkeypatch):
    """As when a later release finds other copies. Each fold keeps its size and its labels."""
    real = placing.split_groups

    def reversed_within_classes(strata, *rest):
        parts, labels = real(strata, *rest), strata.argmax(1)
        for label in np.unique(labels):
            parts[labels == label] = parts[labels == label][::-1]
        return parts

    monkeypatch.setattr(placing, "split_groups", reversed_within_classes)


@pytest.mark.parametrize("name", ["study.json", "dataset.json", "images.parquet"])
def test_a_format_1_study_gets_a_lost_file_back(old, name, here):
    before = places(old)
    lose(old, name)
    orchestrator.resume(old)
    assert (old / name).exists() and places(old) == before and not here
    if name == "images.parquet":
        found = probabilities(orchestrator.report(old))
        assert_same_predictions(found, expected("validation"), 1e-6)


def test_damaged_files_are_rebuilt_and_the_results_alone_vouch_for_them(new, here):
    before = places(new)
    for name in ["study.json", *DATASET]:
        (new / name).write_text("{}")
    orchestrator.resume(new, observer=(notices := Notices()))
    assert places(new) == before and not here
    assert "Rebuilt images.parquet, exclusions.parquet and dataset.json" in notices.text


@pytest.mark.parametrize("age", ["old", "new"])
def test_a_lost_file_does_not_let_another_seed_in(age, request, here):
    before = places(study := request.getfixturevalue(age))
    lose(study, "dataset.json")
    with pytest.raises(InputError, match=r"dataset\.json is missing.*resume"):
        orchestrator.status(study)
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        orchestrator.resume(study, overrides=["validation.seed=1"])
    orchestrator.resume(study)
    assert places(study) == before and not here


@pytest.mark.parametrize("age", ["old", "new"])
def test_folds_that_come_out_otherwise_are_never_taken(age, request, here, monkeypatch):
    before = places(study := request.getfixturevalue(age))
    other_folds(monkeypatch)
    lose(study, "dataset.json")
    orchestrator.resume(study)
    assert places(study) == before
    (study / "study.json").write_text('{"format": 1}')
    lose(study, "images.parquet")
    files = kept(study)
    with pytest.raises(InputError, match=r"Restore images\.parquet from a copy"):
        orchestrator.resume(study)
    assert kept(study) == files and not here


def test_other_pixels_cannot_stand_in_for_a_lost_table(new, own_phantoms, here):
    lose(new, "images.parquet")
    file = next(own_phantoms.glob("*/*.png"))
    Image.open(file).point(lambda level: level ^ 1).save(file)
    with pytest.raises(InputError, match=r"Restore images\.parquet"):
        orchestrator.resume(new, data=own_phantoms)


def test_a_format_1_study_survives_losing_everything_once_it_has_been_run(old, here):
    before, saved = places(old), kept(old)
    lose(old, *DATASET)
    with pytest.raises(InputError, match="Restore"):
        orchestrator.resume(old)
    for file, content in saved.items():
        file.write_bytes(content)
    orchestrator.resume(old)
    lose(old, *DATASET)
    orchestrator.resume(old)
    assert places(old) == before and not here


def test_a_lost_sweep_is_taken_from_the_next_run(new, phantoms, here):
    lose(new, "sweep.json", "study.json")
    orchestrator.run(tiny_sweep(phantoms), new)
    assert orchestrator.status(new).fits["complete"] == 3 and not here


@pytest.mark.parametrize(("age", "column"), [("new", "image"), ("old", "label")])
def test_results_are_not_read_against_another_table(age, column, request):
    study = request.getfixturevalue(age)
    images = pd.read_parquet(study / "images.parquet")
    images[column] = images[column].to_numpy()[::-1]
    images.to_parquet(study / "images.parquet")
    files = kept(study)
    with pytest.raises(InputError, match="scored other images or folds"):
        orchestrator.report(study)
    assert kept(study) == files


def test_a_curve_may_skip_the_best_epoch_only_under_early_stopping(old):
    ledger = Ledger(Store.open(old), "auc")
    name, settings = next(iter(ledger.settings.items()))
    result = replace(ledger.result(name, 0), history=np.array([[1, np.nan, np.nan], [1, 99, 0]]))
    assert could_have_scored(result, ledger.folds, settings | {"early_stopping": 1})
    assert not could_have_scored(result, ledger.folds, settings)


def test_a_study_without_results_starts_afresh(new, phantoms, tmp_path, here):
    """Its cached views were augmented under the old seed."""
    sweep = tiny_sweep(phantoms, augmentation="heavy")
    orchestrator.run(sweep, new)
    shutil.rmtree(new / "results")
    lose(new, "dataset.json")
    views = {file: file.read_bytes() for file in new.glob("cache/views/*/00000/*")}
    orchestrator.run(sweep, new, overrides=["validation.seed=1"])
    assert json.loads((new / "dataset.json").read_text())["validation"]["seed"] == 1
    assert views and all(file.read_bytes() != content for file, content in views.items())


def test_the_tie_of_a_data_set_never_changes(old):
    assert Store.open(old).ties == ["c11aa1386e31"]
