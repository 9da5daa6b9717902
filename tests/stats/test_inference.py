"""Error and power, simulated where the truth is known."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from orchestrator.search.racing import beaten
from orchestrator.stats import intervals
from orchestrator.stats.intervals import against_leader
from orchestrator.stats.resampling import resample
from tests.support import estimates_of, scores_of

WORLDS = 400


def calibrated(labels, patients, worlds, separation=1.5):
    """[worlds, images, 2], from one model. A patient's images tend to be wrong together."""
    random = np.random.default_rng(0)
    shared = random.normal(size=(worlds, patients.max() + 1))[:, patients]
    margin = separation / 2 + 0.8 * shared + 0.6 * random.normal(size=shared.shape)
    p = expit(separation * margin * (2 * labels - 1))
    return np.stack([1 - p, p], -1)


def coverage(estimate, truth):
    return np.mean((estimate[1] <= truth) & (truth <= estimate[2]))


@pytest.mark.parametrize(
    ("patients", "each", "in_fold", "mixed", "separation"),
    [
        (100, 4, 20, False, 1.5),
        (40, 1, 2, False, 1.5),
        (30, 4, 1, True, 1.5),  # leave one patient out
        (6, 40, 1, True, 1.5),  # leave one hospital out
        (40, 2, 20, False, 3.5),  # often perfect
    ],
)
def test_intervals_cover_at_any_fold_size(patients, each, in_fold, mixed, separation):
    many = np.arange(200_000)
    truth = scores_of(many % 2, 0 * many, calibrated(many % 2, many, 1, separation))
    groups = np.arange(patients).repeat(each)
    labels = (np.arange(len(groups)) if mixed else groups) % 2
    worlds = calibrated(labels, groups, WORLDS, separation)
    found = estimates_of(labels, groups // in_fold, worlds, groups, resample(groups)[:, :250])
    for name in ("auc", "accuracy", "kappa", "log_loss", "brier"):
        assert coverage(found.overall(name), truth.overall(name).item()) >= 0.92, name
    assert coverage(found.per_class("recall")[:, 1], truth.class_recall()[1].item()) >= 0.92
    score, low, high = found.overall("accuracy")
    assert np.median(high - low) < 1.6 * 2 * 1.96 * score.std()  # and not by being wide


def test_a_perfect_score_has_an_interval_and_four_patients_have_none():
    def accuracy(groups):
        labels = np.arange(len(groups)) % 2
        perfect = np.eye(2)[labels][None]
        found = estimates_of(labels, 0 * labels, perfect, groups, resample(groups))
        return found.overall("accuracy")[:, 0]

    wilson = binomtest(200, 200).proportion_ci(method="wilson")
    assert accuracy(np.arange(200)) == pytest.approx([1, *wilson], abs=1e-3)
    assert np.isnan(accuracy(np.arange(200) % 4)[1:]).all()
    assert np.isnan(accuracy(np.arange(200).clip(0, 20))[1:]).all()  # one has most images


def test_a_point_on_the_curves_of_tiny_folds_has_no_interval():
    groups = np.arange(60)
    scored = calibrated(groups % 2, groups, 1), groups, resample(groups)
    for in_fold, defined in ((2, False), (30, True)):
        found = estimates_of(groups % 2, groups // in_fold, *scored)
        assert np.isfinite(found.per_class("sensitivity_at_specificity")[1:]).any() == defined


@pytest.mark.parametrize("power", [1, 4])
def test_calibration_error_is_covered_whether_it_is_zero_or_not(power):
    def overconfident(groups, worlds):
        p = calibrated(groups % 2, groups, worlds) ** power
        return groups % 2, 0 * groups, p / p.sum(-1, keepdims=True)

    many, groups = np.arange(200_000), np.arange(400)
    truth = 0 if power == 1 else scores_of(*overconfident(many, 1)).calibration_error().item()
    found = estimates_of(*overconfident(groups, 200), groups, resample(groups)[:, :250])
    estimate = found.overall("calibration_error")
    assert coverage(estimate, truth) >= 0.93
    assert power == 1 or (estimate[1] > 0).all()


def ties(accuracies, patients, worlds):
    """[worlds, models]. Models tend to fail on the same patients."""
    random, kept = np.random.default_rng(0), np.empty((worlds, len(accuracies)), bool)
    weights = resample(np.arange(patients))[:, :300].astype(np.float32) / patients
    for row in kept:
        own = random.random((len(accuracies), patients))
        right = np.where(random.random(own.shape) < 0.5, own, own[0]) < np.c_[accuracies]
        order = np.argsort(-right.mean(1), kind="stable")
        right = right[order].astype(np.float32)
        ends = against_leader(right.mean(1), right @ weights, np.full(len(right), patients))
        row[order] = ends[1] >= 0
    return kept


@pytest.mark.parametrize("patients", [8, 300])
def test_the_true_best_is_kept_among_many_that_are_all_but_equal(patients):
    assert ties([0.701] + [0.7] * 19, patients, 150)[:, 0].mean() >= 0.94


@pytest.mark.parametrize("exactly", [500, 3])
def test_a_clear_winner_stands_alone(monkeypatch, exactly):
    monkeypatch.setattr(intervals, "COMPARED_EXACTLY", exactly)
    assert (ties([0.9] + [0.8] * 60, 1200, 10) == [True] + [False] * 60).all()


def test_two_equal_models_are_parted_one_time_in_twenty():
    assert 0.02 <= 1 - ties([0.8, 0.8], 300, 500).all(1).mean() <= 0.08


def test_a_race_over_tiny_folds_seldom_drops_an_equal_and_does_drop_the_worse():
    groups = np.arange(60)
    labels = groups % 2
    worlds = np.concatenate([calibrated(labels, groups, 401), np.full((1, 60, 2), 0.5)])
    merits, samples = (
        scores_of(labels, groups // 2, worlds, weights).accuracy()
        for weights in (None, resample(groups))
    )

    def drops(*pair):
        return bool(beaten(merits[list(pair), 0], samples[list(pair)])[1])

    assert np.mean([drops(i, i + 1) for i in range(400)]) <= 0.04
    assert np.mean([drops(i, -1) for i in range(400)]) > 0.6


def test_a_race_allows_for_a_rare_class():
    groups = np.arange(50)
    labels = (groups < 5).astype(int)
    found = estimates_of(
        labels, groups * 0, calibrated(labels, groups, 400), groups, resample(groups)
    )
    merits, samples = found.point.overall("auc")[:, 0], found.drawn.overall("auc")

    def dropped(patients):
        races = np.arange(400).reshape(-1, 10)  # of equals
        return sum(len(beaten(merits[some], samples[some], patients)[1]) for some in races) / 400

    assert 0 < dropped(found.patients("auc")) < 0.6 * dropped(None)
    assert dropped(4) == 0
