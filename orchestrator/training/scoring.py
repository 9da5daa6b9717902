"""Passes that learn nothing: predictions, views, and the features' statistics."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from orchestrator.models import cuts
from orchestrator.models.classifier import Classifier
from orchestrator.stats.names import Loss
from orchestrator.training.feeds import Feed
from orchestrator.training.losses import probabilities
from orchestrator.training.team import ALONE, Team

if TYPE_CHECKING:
    from orchestrator.models.backbone import Backbone


def _in_batches(
    compute: Callable[[list[torch.Tensor]], torch.Tensor],
    feed: Feed,
    rows: np.ndarray,
    epoch: int | None = None,
) -> Iterator[torch.Tensor]:
    size = feed.scoring_batch
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    if batches and feed.device.is_gpu:  # cuDNN takes up to seconds to prepare each new shape
        batches[-1] = np.resize(batches[-1], size)
    for number, batch in enumerate(feed.read(batches, epoch) if batches else ()):
        yield compute(feed.inputs(batch))[: len(rows) - number * size]


@torch.no_grad()
def logits_of(model: Classifier, feed: Feed, rows: np.ndarray, team: Team = ALONE) -> torch.Tensor:
    """Each row is scored once, by one worker of the team."""
    logits = torch.zeros(len(rows), model.members, model.classes, device=model.device)
    each = math.ceil(len(rows) / team.size)
    own = slice(team.rank * each, (team.rank + 1) * each)
    if parts := list(_in_batches(model.eval(), feed, rows[own])):
        logits[own] = torch.cat(parts)
    team.add_up([logits])
    return logits


def predict(
    model: Classifier, feed: Feed, rows: np.ndarray, loss: Loss, team: Team = ALONE
) -> np.ndarray:
    """float32 [members, rows, classes]"""
    scores = probabilities(loss, logits_of(model, feed, rows, team))
    return scores.transpose(0, 1).cpu().numpy()


@torch.no_grad()
def compute_view(
    backbone: "Backbone", feed: Feed, rows: np.ndarray, epoch: int | None, cut: int | None = None
) -> np.ndarray:
    """float32 [rows, features]"""

    def view(inputs: list[torch.Tensor]) -> torch.Tensor:
        return backbone(inputs[0]) if cut is None else cuts.before(backbone, inputs[0], cut)

    return torch.cat(list(_in_batches(view, feed, rows, epoch))).cpu().numpy()


@torch.no_grad()
def standardise(model: Classifier, feed: Feed, rows: np.ndarray, *, afresh: bool) -> None:
    """For members that train on the same rows. Later phases keep the first one's statistics."""

    def features(index: int, inputs: list[torch.Tensor]) -> torch.Tensor:
        return model.parts[index].features(inputs[index])

    for index, branch in enumerate(model.eval().parts):
        if scaler := branch.head.standardise:
            scaler.distinct = 1  # so that one product still serves every member
            if afresh:
                scaler.fit(_in_batches(partial(features, index), feed, rows))
