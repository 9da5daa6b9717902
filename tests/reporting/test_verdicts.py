"""What the report concludes, and when it concludes nothing."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.reporting import wording
from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.from_table import read_predictions
from orchestrator.reporting.model import Options
from orchestrator.storage import Location
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.labels import columns


@pytest.fixture
def table(tmp_path):
    """Writes the predictions of models with exactly these accuracies."""

    def write(accuracies, images=120, **more):
        random, label = np.random.default_rng(0), np.arange(images) % 2
        parts = []
        for name, accuracy in enumerate(accuracies):
            right = random.permutation(images) < round(accuracy * images)
            p = np.where(right == label, 0.9, 0.1)
            own = {"config_id": f"m{name:02}", "image": np.arange(images), "label": label}
            parts.append(pd.DataFrame(own | {"p_0": 1 - p, "p_1": p} | more))
        pd.concat(parts).to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return write


def analyse(file, metric="accuracy", recipes=(), **options):
    source = read_predictions(Location.of(file))
    for name, recipe in zip(list(source.settings), recipes, strict=False):
        source.settings[name] = columns(Configuration({}).settings) | recipe
    analysis = Analysis(source, Options(metric, **options))
    return analysis, " ".join(wording.answer(analysis, [source]))


def test_tied_means_that_the_difference_may_be_zero(table):
    analysis, answer = analyse(table([0.9] + [0.7] * 20, 300))
    assert analysis.summary["tied"] == 1 and "measurably worse" in answer
    rows = analyse(table(np.linspace(0.9, 0.7, 30), 300))[0].tables["comparisons"]
    assert rows.tied.equals(rows.difference_high >= 0) and 1 < rows.tied.sum() < 30


def test_folds_of_one_patient_change_no_interval_and_no_verdict(table):
    patients = np.arange(120) // 10
    alone, answer = analyse(table([0.83, 0.81], patient=patients, fold=patients))
    together, _ = analyse(table([0.83, 0.81], patient=patients))
    for key in ("score_low", "score_high", "corrected_low", "corrected_high"):
        assert alone.summary[key] == pytest.approx(together.summary[key])
    assert alone.summary["score_low"] < 0.78 and "cannot tell 1 other" in answer


def test_three_hospitals_give_no_interval_and_no_verdict(table, tmp_path):
    sites = np.arange(120) // 40
    report = orchestrator.report(table([0.9, 0.6], patient=sites, fold=sites), tmp_path / "out")
    summary, answer = report.summary, " ".join(report.summary["answer"])
    assert [summary[key] for key in ("score_low", "corrected")] == [None, None]
    assert "no interval" in answer and "worse" not in answer and "95%" not in answer
    assert report.comparisons.difference_low.isna().all()
    assert report.classes.undefined.str.contains("under 5 patients").all()


def test_an_auc_that_no_fold_can_give_says_why(table):
    analysis, answer = analyse(table([0.9], 6, fold=np.arange(6)), "auc")
    assert analysis.leader is None and "--metric accuracy" in answer
    assert analysis.tables["classes"].undefined.str.contains("no fold").all()


def test_a_subgroup_of_few_patients_has_no_interval(table):
    file = table([0.8], patient=np.arange(120) // 4, ward=np.arange(120) < 12)
    rows = analyse(file, subgroups=["ward"])[0].tables["subgroups"].set_index("patients")
    assert rows.accuracy_low.isna().to_dict() == {27: False, 3: True}


def test_a_tables_patients_follow_the_manifests_rules(table):
    ids = ["unknown", "Unknown", "N/A", "-", "", "P007", "p7", "12", "12.0", ""]
    images = [*"abcdefghi", "00002339_011.png"]
    source = read_predictions(Location.of(table([0.8], 10, MRN=ids, image=images, fold=range(10))))
    found = source.blocks[0].cohort.images.set_index("image").loc[images]
    assert pd.factorize(found.group)[0].tolist() == [0, 1, 2, 3, 4, 5, 5, 6, 6, 7]
    assert found.patient.isna().sum() == 5 and found.patient.iloc[-1] == "00002339"
    assert source.patients_in_several_folds == 2
    with pytest.raises(InputError, match="PID or MRN"):
        read_predictions(Location.of(table([0.8], PID=1, MRN=2)))


@pytest.mark.parametrize("more", [{}, {"patient": "unknown"}])
def test_record_numbers_cannot_be_subgroups(table, more):
    with pytest.raises(InputError, match="identifies patients"):
        analyse(table([0.8], MRN=np.arange(120) // 10, **more), subgroups=["MRN"])


def test_settings_that_change_together_are_not_named(table):
    frozen = [{"backbone": b, "lr": lr} for b, lr in product("ab", (1e-3, 3e-4))]
    tuned = [{"backbone": b, "trainable": "all", "epochs": 4, "lr": 1e-3} for b in "ab"]
    # The backbone has a clear effect of its own, but a smaller one.
    file = table([0.7, 0.7, 0.62, 0.62, 0.95, 0.87], 1000)
    analysis, answer = analyse(file, recipes=frozen + tuned)
    assert "What mattered" not in answer and "change together" in answer
    effects = analysis.tables["effects"].set_index(["axis", "level"]).effect
    assert effects[["trainable", "epochs"]].isna().all()
    assert effects["backbone"].tolist() == pytest.approx([0.04, -0.04])


def test_a_setting_gets_no_credit_for_the_company_that_it_keeps(table):
    cells = [("sgd", 1)] * 4 + [("adam", 2)] * 4 + [("sgd", 2), ("adam", 1)]
    recipes = [{"optimizer": name, "c": c} for name, c in cells]
    file = table([0.9 if name == "adam" else 0.7 for name, _ in cells], 400)
    analysis, answer = analyse(file, recipes=recipes)
    effects = analysis.tables["effects"].set_index("axis")
    assert effects.effect["c"].tolist() == pytest.approx([0, 0], abs=1e-9)
    assert effects.effect["optimizer"].tolist() == pytest.approx([0.1, -0.1])
    assert "What mattered most is optimizer" in answer
