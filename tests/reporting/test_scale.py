"""What keeps a large study within memory changes no number, or is checked against what it saves."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator import shelf
from orchestrator.reporting import table_rows
from orchestrator.stats.estimates import Estimates
from orchestrator.stats.resampling import MOST_RESAMPLES, resample, resamples_for
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from tests.benchmarks.scale import generate, write_study


@pytest.fixture
def cramped(monkeypatch):
    monkeypatch.setattr(shelf, "MOST_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(shelf, "MOST_VALUES_AT_ONCE", 1)
    monkeypatch.setattr(table_rows, "ROWS_AT_ONCE", 150)


def test_one_model_at_a_time_gives_the_same_report(findings_study, tmp_path, request):
    whole = orchestrator.report(findings_study, tmp_path / "whole")
    whole.predictions.to_parquet(tmp_path / "table.parquet")
    table = orchestrator.report(tmp_path / "table.parquet", tmp_path / "table")
    request.getfixturevalue("cramped")
    for source, before in ((findings_study, whole), (tmp_path / "table.parquet", table)):
        after = orchestrator.report(source, tmp_path / "cramped")
        for name in ("leaderboard", "predictions", "held_out"):
            pd.testing.assert_frame_equal(after.table(name), before.table(name), atol=1e-5)


def test_the_ledger_does_not_hold_the_predictions(findings_study, tmp_path, cramped):
    def peak(configurations):
        write_study(findings_study, folder := tmp_path / str(configurations), 5000, configurations)
        tracemalloc.start()
        assert len(Ledger(Store.open(folder), "auc").standings.ranked()) == configurations
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(30) - peak(2) < 0.25 * 28 * 5000 * 14 * 4


def test_fewer_resamples_give_the_full_bootstraps_intervals():
    task, labels, groups, models = generate(3000, 2)
    scored = task, labels, groups % 5, np.stack(list(models)), groups
    few, full = (
        Estimates.of(*scored, resample(groups, seed, number)).per_class("auc")
        for seed, number in enumerate((resamples_for(112_000), MOST_RESAMPLES))
    )
    widths = (few[2] - few[1]) / (full[2] - full[1])
    assert resamples_for(112_000) < MOST_RESAMPLES == resamples_for(20_000)
    assert np.nanmean(widths) == pytest.approx(1, abs=0.04) and np.nanmax(abs(widths - 1)) < 0.2
