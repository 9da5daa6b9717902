"""Losses from logits, for a stack whose members weigh the classes differently."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from orchestrator.stats.names import Loss
from orchestrator.stats.weighting import class_weights
from orchestrator.sweep.configuration import Phase


def probabilities(loss: Loss, logits: torch.Tensor) -> torch.Tensor:
    if not loss.exclusive:
        return logits.sigmoid() + 0 * logits  # so that an infinite logit shows as NaN
    # Each sigmoid divided by their sum, which stays finite when all of them underflow.
    return (functional.logsigmoid(logits) if loss.sigmoid else logits).softmax(-1)


class StackLoss:
    def __init__(
        self,
        loss: Loss,
        phases: Sequence[Phase],
        counts: np.ndarray,
        focus: int,
        device: torch.device,
    ) -> None:
        """`counts` is [2, classes]: the positives and negatives in training."""
        self.kind = loss
        weights = np.stack([class_weights(loss, counts, focus, phase.c) for phase in phases], 1)
        self._weights = torch.tensor(weights, dtype=torch.float32, device=device).unbind()

    def __call__(self, logits: torch.Tensor, sides: torch.Tensor) -> torch.Tensor:
        """[members]: the sum over the images. `sides` is [images, 2, 1, classes], as a task's."""
        positive, negative = sides.unbind(1)
        weights = positive * self._weights[0]  # [images, members, classes]
        if not self.kind.sigmoid:
            return -(logits.log_softmax(-1) * weights).sum((0, 2))
        weights = weights.addcmul(negative, self._weights[1])
        return -(functional.logsigmoid(logits * (positive - negative)) * weights).sum((0, 2))
