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
    "log_loss": Metric("log loss", -1, (0, math.inf)),
    "brier": Metric("Brier score", -1, (0, math.inf)),
    "calibration_error": Metric("calibration error", -1),
}
LEADERBOARD_METRICS = ("auc", "accuracy", "balanced_accuracy", "macro_f1", "kappa")
CLASS_METRICS = (
    "precision",
    "recall",
    "specificity",
    "f1",
    "auc",
    "average_precision",
    "sensitivity_at_specificity",
)


class Loss(NamedTuple):
    sigmoid: bool  # one for each class, with a term for its negatives; otherwise a softmax
    balanced: bool  # a class's positives weigh its share of negatives, and the reverse


DEFAULT_LOSS = "weighted_bce"
LOSSES = {
    DEFAULT_LOSS: Loss(sigmoid=True, balanced=True),
    "cross_entropy": Loss(sigmoid=False, balanced=False),
}
