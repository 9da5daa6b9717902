"""Losses from logits, for a stack whose members weigh the classes differently."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from orchestrator.stats import names
from orchestrator.stats.weighting import class_weights
from orchestrator.sweep.configuration import Phase


def _cross_entropy(logits: torch.Tensor, truth: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return -logits.log_softmax(-1) * (truth * weight)


def _sigmoid_entropy(
    logits: torch.Tensor, truth: torch.Tensor, weight: torch.Tensor
) -> torch.Tensor:
    return -functional.logsigmoid(logits * (2 * truth - 1)) * weight


class Kind(NamedTuple):
    terms: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
    probabilities: Callable[[torch.Tensor], torch.Tensor]


_SOFTMAX = Kind(_cross_entropy, lambda logits: logits.softmax(-1))
# This is each sigmoid divided by their sum, and stays finite when all of them underflow.
_SIGMOID = Kind(_sigmoid_entropy, lambda logits: functional.logsigmoid(logits).softmax(-1))
LOSSES = {name: _SIGMOID if loss.sigmoid else _SOFTMAX for name, loss in names.LOSSES.items()}


class StackLoss:
    def __init__(
        self, phases: Sequence[Phase], counts: np.ndarray, focus: int, device: torch.device
    ) -> None:
        self.kind = LOSSES[phases[0].loss]
        weights = np.stack([class_weights(phase.loss, counts, focus, phase.c) for phase in phases])
        truth = np.eye(len(counts), dtype=bool)[:, None]  # [label, 1, classes]
        by_label = np.where(truth, weights[:, 0], weights[:, 1])  # [label, members, classes]
        self._truth, self._weights = (
            torch.tensor(table, dtype=torch.float32, device=device) for table in (truth, by_label)
        )

    def __call__(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """[members]: the sum over the images."""
        return self.kind.terms(logits, self._truth[labels], self._weights[labels]).sum((0, 2))
