import numpy as np
import pytest
from sklearn import metrics as sk

from orchestrator.stats import curves
from orchestrator.stats.resampling import resample, selection_corrected
from tests.support import scores_of, task_for


def predictions(classes, ties, images=240):
    random = np.random.default_rng(classes)
    labels = random.integers(classes, size=images)
    raw = np.exp(random.normal(size=(2, images, classes)) + np.eye(classes)[labels])
    raw = np.ceil(raw) if ties else raw
    return labels, np.arange(images) % 3, raw / raw.sum(2, keepdims=True)


def sensitivity(truth, scores, sample_weight):
    false, true, _ = sk.roc_curve(
        truth, scores, sample_weight=sample_weight, drop_intermediate=False
    )
    return true[false <= 0.1 + 1e-12].max()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("resampled", [False, True])
def test_metrics_equal_scikit_learns(classes, ties, resampled):
    labels, folds, every = predictions(classes, ties)
    weights = resample(np.arange(len(labels)) // 6) if resampled else None
    ours = scores_of(labels, folds, every, weights)
    w, p = weights[:, -1].astype(float) if resampled else np.ones(len(labels)), every[1]
    said, truth = p.argmax(1), np.eye(classes, dtype=bool)[labels]

    def over_folds(metric):
        masks = [folds == fold for fold in range(3)]

        def drawn_pairs(inside, w):
            return w[inside].mean() * w[~inside].mean()

        return [
            np.average(
                [metric(truth[m, k], p[m, k], sample_weight=w[m]) for m in masks],
                weights=[drawn_pairs(truth[m, k], w[m]) for m in masks],
            )
            for k in range(classes)
        ]

    bins = np.minimum((p.max(1) * 10).astype(int), 9)
    gaps = [(w * (p.max(1) - (said == labels)))[bins == b].sum() for b in range(10)]
    overall = {
        "accuracy": sk.accuracy_score(labels, said, sample_weight=w),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, said, sample_weight=w),
        "macro_f1": sk.f1_score(labels, said, average="macro", sample_weight=w),
        "kappa": sk.cohen_kappa_score(labels, said, sample_weight=w),
        "mcc": sk.matthews_corrcoef(labels, said, sample_weight=w),
        "log_loss": sk.log_loss(labels, p, sample_weight=w),
        "brier": sk.brier_score_loss(labels, p, sample_weight=w, scale_by_half=False),
        "auc": np.mean(over_folds(sk.roc_auc_score)),
        "calibration_error": np.abs(gaps).sum() / w.sum(),
    }
    for name, value in overall.items():
        assert ours.overall(name)[1, -1] == pytest.approx(value, abs=1e-5), name
    precision, recall, f1, _ = sk.precision_recall_fscore_support(labels, said, sample_weight=w)
    by_class = {
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "specificity": [
            sk.recall_score(labels != k, said != k, sample_weight=w) for k in range(classes)
        ],
        "auc": over_folds(sk.roc_auc_score),
        "average_precision": over_folds(sk.average_precision_score),
        "sensitivity_at_specificity": over_folds(sensitivity),
    }
    for name, values in by_class.items():
        assert ours.per_class(name)[:, 1, -1] == pytest.approx(values, abs=1e-5), name


@pytest.mark.parametrize("ties", [False, True])
def test_curves_equal_scikit_learns(ties):
    labels, folds, every = predictions(3, ties)
    assert (
        task_for(every).confusion(scores_of(labels, folds, every))[1][1].reshape(3, 3)
        == sk.confusion_matrix(labels, every[1].argmax(1))
    ).all()
    points = [sk.roc_curve(labels[folds == f] == 2, every[1, folds == f, 2]) for f in range(3)]
    expected = np.mean([np.interp(curves.GRID, false, true) for false, true, _ in points], axis=0)
    assert curves.roc_and_precision(scores_of(labels, folds, every))[0, 1, 2] == pytest.approx(
        expected
    )


def test_one_class_leaves_auc_undefined_and_recall_defined():
    scores = scores_of(np.zeros(4, int), np.zeros(4), np.array([[[0.9, 0.1]] * 3 + [[0.2, 0.8]]]))
    assert scores.class_recall()[0].item() == 0.75
    assert np.isnan([scores.auc(), scores.kappa(), scores.class_average_precision()[0]]).all()


def test_the_best_of_pure_noise_is_corrected_to_chance():
    naive, corrected = [], []
    for seed in range(12):
        random = np.random.default_rng(seed)
        labels, folds = random.integers(2, size=200), np.arange(200) % 5
        noise = random.dirichlet([1, 1], (200, 200))
        weights = resample(np.arange(200), seed)[:, :300]

        def left_out(winner, resamples, labels=labels, folds=folds, noise=noise, weights=weights):
            return scores_of(labels, folds, noise[[winner]], weights[:, resamples] == 0).auc()[0]

        naive.append(scores_of(labels, folds, noise).auc().max())
        corrected.append(
            selection_corrected(scores_of(labels, folds, noise, weights).auc(), left_out).mean()
        )
    assert np.mean(naive) > 0.59
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.02)
