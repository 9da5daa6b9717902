"""Runs a backbone in two parts, cut after a stage, so that the frozen part can be shared."""

from contextlib import suppress
from typing import TYPE_CHECKING

import torch
from torch import nn

from orchestrator.models.hooks import watching

if TYPE_CHECKING:
    from orchestrator.models.backbone import Backbone


class _ReachedError(Exception):
    """Ends a forward pass early."""


def before(backbone: "Backbone", images: torch.Tensor, cut: int) -> torch.Tensor:
    """float32 [images, values]: earlier stages' means if the head reads them, then the map."""

    def stop(stage: nn.Module, output: torch.Tensor) -> None:
        passed.append(output.movedim(backbone.channel_axis(output), -1).flatten(1))
        raise _ReachedError

    with (
        suppress(_ReachedError),
        backbone.precise(),
        watching([backbone.stages()[cut]], stop),
        backbone.pooling_stages() as passed,
    ):
        backbone.output(images)
    return torch.cat(passed, 1).float()


def after(backbone: "Backbone", passed: torch.Tensor, cut: int) -> torch.Tensor:
    """The features, from what `before` gave.

    timm's models cannot start part of the way in. So the early stages run on the smallest batch
    that they take, and their output is replaced.
    """

    def replace(stage: nn.Module, unused: torch.Tensor) -> torch.Tensor:
        axis = backbone.channel_axis(unused)
        shape = unused.movedim(axis, -1).shape[1:]
        output = passed[:, -shape.numel() :].unflatten(1, shape)
        return output.to(unused.dtype, copy=True).movedim(-1, axis)

    blank = passed.new_zeros(backbone.fewest_images, 3, backbone.image_size, backbone.image_size)
    with (
        backbone.precise(),
        watching([backbone.stages()[cut]], replace),
        backbone.pooling_stages() as means,
    ):
        last = backbone.pooled(backbone.net.forward_features(blank))
    earlier = passed[:, : sum(mean.shape[1] for mean in means[:cut])]
    return torch.cat([earlier, *means[cut:], last], 1).float()
