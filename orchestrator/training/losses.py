"""Losses from logits, for a stack whose members weigh the classes differently."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn import functional

from orchestrator.stats.names import LOSSES, Loss
from orchestrator.stats.weighting import class_weights
from orchestrator.sweep import parts
from orchestrator.sweep.configuration import Phase

FOCAL_GAMMA = 2.0


def probabilities(loss: Loss, logits: torch.Tensor) -> torch.Tensor:
    if not loss.exclusive:
        return logits.sigmoid() + 0 * logits  # so that an infinite logit shows as NaN
    # Each sigmoid divided by their sum, which stays finite when all of them underflow.
    return (functional.logsigmoid(logits) if loss.sigmoid else logits).softmax(-1)


class _OwnLoss:
    """A user's function, for each member of a stack."""

    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        self.function, self.can_map = function, True

    def __call__(self, *tensors: torch.Tensor) -> torch.Tensor:
        """From three of [images, members, classes] to [images, members]."""
        if self.can_map and tensors[0].shape[1] > 1:
            try:
                return torch.vmap(self.function, in_dims=1, out_dims=1)(*tensors)
            except RuntimeError:  # it branches on a value, or draws at random
                self.can_map = False
        *others, last = zip(*(tensor.unbind(1) for tensor in tensors), strict=True)
        losses = []
        for member in others:  # each draws what it would draw alone
            with torch.random.fork_rng([tensors[0].device] if tensors[0].is_cuda else []):
                losses.append(self.function(*(tensor.clone() for tensor in member)))
        return torch.stack([*losses, self.function(*(tensor.clone() for tensor in last))], 1)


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
        self.kind, self.name = loss, phases[0].loss
        self._own = None if self.name in LOSSES else _OwnLoss(parts.load(self.name))
        weights = np.stack([class_weights(loss, counts, focus, phase.c) for phase in phases], 1)
        self._weights = torch.tensor(weights, dtype=torch.float32, device=device).unbind()
        smoothing = [[phase.label_smoothing] for phase in phases]
        self._smoothing = torch.tensor(smoothing, device=device) if np.any(smoothing) else None
        self._even = 0.5 if loss.sigmoid else 1 / counts.shape[1]

    def __call__(self, logits: torch.Tensor, sides: torch.Tensor) -> torch.Tensor:
        """[members]: the sum over the images. `sides` is [images, 2, 1, classes], as a task's."""
        targets, negative = positive, _ = sides.unbind(1)
        if self._smoothing is not None:
            targets = positive + self._smoothing * (self._even - positive)
        if not (self.kind.sigmoid or self._own):
            return -(logits.log_softmax(-1) * (targets * self._weights[0])).sum((0, 2))
        # [images, members, classes], and 0 where a label is ignored
        weights = (positive * self._weights[0]).addcmul(negative, self._weights[1])
        if self._own:
            if not self.kind.sigmoid:  # smoothing makes every class a little positive
                weights = torch.where(targets > 0, self._weights[0], weights)
            return self._own(logits, targets.expand_as(logits), weights).sum(0)
        if self.name == "focal":
            from torchvision.ops import sigmoid_focal_loss

            terms = sigmoid_focal_loss(logits, targets.expand_as(logits), -1, FOCAL_GAMMA)
        elif self._smoothing is not None:
            terms = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        else:
            terms = -functional.logsigmoid(logits * (positive - negative))
        return (terms * weights).sum((0, 2))
