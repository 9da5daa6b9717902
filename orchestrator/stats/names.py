"""Metrics and losses by name. Kept apart from their code, so that a sweep validates quickly."""

import math
from typing import NamedTuple


class Metric(NamedTuple):
    title: str
    sign: int = 1  # -1 where lower is better
    limits: tuple[float, float] = (0, 1)
    by_class: str | None = None  # the class metric whose patients it rests on; None for all alike


METRICS = {
    "auc": Metric("AUC", by_class="auc"),
    "accuracy": Metric("accuracy"),
    "balanced_accuracy": Metric("balanced accuracy", by_class="recall"),
    "macro_f1": Metric("macro F1", by_class="f1"),
    "kappa": Metric("kappa", limits=(-1, 1), by_class="recall"),
    "mcc": Metric("MCC", limits=(-1, 1), by_class="recall"),
    "average_precision": Metric("average precision", by_class="auc"),
    "log_loss": Metric("log loss", -1, (0, math.inf)),
    "brier": Metric("Brier score", -1, (0, math.inf)),
    "calibration_error": Metric("calibration error", -1),
}
# Hard labels give none of these.
OF_PROBABILITIES = (
    *("auc", "average_precision", "sensitivity_at_specificity"),
    *("log_loss", "brier", "calibration_error"),
)
CLASS_METRICS = (
    "precision",
    "recall",
    "specificity",
    "f1",
    "auc",
    "average_precision",
    "sensitivity_at_specificity",
)


class MetricSet(NamedTuple):
    every: tuple[str, ...]
    for_search: tuple[str, ...]  # those that one fold gives by itself
    headline: tuple[str, ...]  # the first two go wherever there is room for only two
    by_class: tuple[str, ...]
    curve: str  # beside the losses in learning curves, and so cheap


_OF_CLASSES = tuple(name for name in METRICS if name != "average_precision")
_OF_FINDINGS = ("auc", "average_precision", "balanced_accuracy", "macro_f1", "kappa")
TASK_METRICS = {
    "multiclass": MetricSet(_OF_CLASSES, _OF_CLASSES, _OF_CLASSES[:5], CLASS_METRICS, "accuracy"),
    "multilabel": MetricSet(
        (*_OF_FINDINGS, "log_loss", "brier"),
        ("auc", "average_precision", "log_loss", "brier"),
        _OF_FINDINGS,
        (*CLASS_METRICS, "kappa"),
        "brier",
    ),
}


class Loss(NamedTuple):
    sigmoid: bool  # one for each class, with a term for its negatives; otherwise a softmax
    balanced: bool  # a class's positives weigh its share of negatives, and the reverse
    exclusive: bool = True  # the probabilities sum to 1


DEFAULT_LOSS = "weighted_bce"
LOSSES = {
    DEFAULT_LOSS: Loss(sigmoid=True, balanced=True),
    "cross_entropy": Loss(sigmoid=False, balanced=False),
    "focal": Loss(sigmoid=True, balanced=False),
}
OWN_LOSS = Loss(sigmoid=False, balanced=False)  # a user's function, whose logits are a softmax's
