"""tests/fixtures/format-1 must open in every release. Never regenerate it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import orchestrator
from tests.support import assert_same_predictions, probabilities, trained

FIXTURE = Path(__file__).parent.parent / "fixtures/format-1"


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "old")


def expected(split):
    table = pd.read_csv(FIXTURE / "expected.csv", dtype={"config_id": str})
    table = table[table.split == split].set_index(["config_id", "image"])
    return table.filter(like="p_").astype("float32").sort_index()


def test_the_study_opens_whole_and_extends(old, here):
    report = orchestrator.open_study(old / "study")
    for split in ("validation", "test", "outside"):
        assert_same_predictions(probabilities(report, split=split), expected(split), 1e-6)
    orchestrator.resume(old / "study", data=old / "xrays")
    assert not here
    orchestrator.resume(old / "study", overrides=["training.then.0.c=7"])
    assert len(trained(here)) == 2 * 2  # two optimizers and two folds, from the stored first phase


def test_its_weights_and_its_exported_model_predict_as_they_did(old):
    (ensemble,) = set(orchestrator.open_study(old / "study").table("ensembles").config_id)
    orchestrator.export(old / "study", old / "again", config=ensemble, calibrate=False)
    wanted = expected("outside").loc[ensemble]
    for model in ("model", "again"):
        found = (
            orchestrator.predict(old / model, old / "xrays").set_index("image").filter(like="p_")
        )
        assert_same_predictions(found.loc[wanted.index], wanted)
