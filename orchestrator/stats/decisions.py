"""What turns probabilities into decisions: a temperature, and thresholds for a sensitivity."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from orchestrator.stats.tasks import Task

TEMPERATURES = (0.05, 20.0)


class Wishes(NamedTuple):
    sensitivities: Mapping[str, float]  # by class
    calibrate: bool = True
    averaged: bool = False  # the model is the mean of several like those that were scored


def fit_temperature(task: Task, labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The one with the lowest log loss."""
    from scipy.optimize import minimize_scalar

    # Platt's allowance for an error yet unseen, or a perfect model would become certain.
    unseen = 1 / (len(labels) + 2)

    def loss(log_temperature: float) -> float:
        tempered = task.temper(probabilities, math.exp(log_temperature))
        spread = -np.log(np.maximum(tempered, 1e-300)).mean()
        return task.pool([task.fold(labels, tempered[None])]).log_loss().item() + unseen * spread

    return math.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), method="bounded").x)


def threshold_for(sensitivity: float, positives: np.ndarray, repeats: int = 1) -> float:
    """A new positive reaches it with at least that chance, as in conformal prediction.

    With too few positives for that, it is the lowest of their scores.
    """
    if not len(positives):
        return math.nan
    misses = math.floor((1 - sensitivity) * (len(positives) / repeats + 1) + 1e-9)
    return float(np.sort(positives)[max(0, misses - 1) * repeats])


def decide(
    task: Task, labels: np.ndarray, scores: np.ndarray, repeats: np.ndarray, wishes: Wishes
) -> tuple[float, list[float]]:
    """The temperature, and after it a threshold for each sensitivity."""
    temperature = fit_temperature(task, labels, scores) if wishes.calibrate else 1.0
    if wishes.averaged and temperature > 1:
        # Averaging cures between none and all of their overconfidence, as they agree or differ.
        # No held-out image can tell which, so this goes halfway.
        temperature = math.sqrt(temperature)
    tempered = task.temper(scores, temperature) if wishes.calibrate else scores
    positive, times = task.sides(labels)[0], len(np.unique(repeats))
    wanted = {task.classes.index(name): share for name, share in wishes.sensitivities.items()}
    return temperature, [
        threshold_for(share, tempered[positive[:, k], k], times) for k, share in wanted.items()
    ]
