"""tests/fixtures/format-2 must open in every release. Never regenerate it.

It has findings, folds by site, repeats, pauses, kept states, a backbone of the user's own, scores
without the chest, and a model with a temperature and thresholds.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import orchestrator
from tests.support import assert_same_predictions, trained

FIXTURE = Path(__file__).parent.parent / "fixtures/format-2"
KEYS = ["config_id", "split", "repeat", "image"]


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "old")


def scores(table):
    return (
        table.astype({"repeat": int})
        .set_index(KEYS)
        .filter(regex="^[py]_")
        .astype(float)
        .sort_index()
    )


EXPECTED = scores(pd.read_csv(FIXTURE / "expected.csv", dtype={"config_id": str}))


def test_the_study_opens_whole_and_extends(old, here):
    report = orchestrator.open_study(old / "study")
    assert_same_predictions(scores(report.predictions), EXPECTED, 1e-6)
    assert report.leaderboard.stopped_epoch.dropna().tolist() == [1, 1]
    assert len(report.table("occlusion")) and 0.6 in set(report.table("operating_points").wanted)
    orchestrator.resume(old / "study", data=old / "xrays", trust_code=True)
    assert not here
    orchestrator.resume(old / "study", overrides=["validation.repeats=3"])
    assert len(trained(here)) == 2 * 3


def test_its_exported_model_predicts_as_it_did(old):
    found = orchestrator.predict(old / "model", old / "outside", trust_code=True)
    wanted = pd.read_csv(old / "predicted.csv", keep_default_na=False)
    assert {"flagged_Mass", "unfamiliar"} < set(wanted)
    pd.testing.assert_frame_equal(found, wanted, check_dtype=False, atol=1e-4)
