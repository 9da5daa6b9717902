"""Grad-CAM (Selvaraju et al., 2017) and intermediate feature maps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from orchestrator.models.backbone import Backbone
from orchestrator.models.classifier import Branch, Classifier
from orchestrator.models.hooks import watching

MOST_STAGES = 5


def _every_stage(
    maps: list[torch.Tensor], slopes: torch.Tensor, centre: torch.Tensor
) -> torch.Tensor:
    """What each channel of each stage adds to the logit, against an average training image.

    On the last map's grid, since single cells of early stages mostly show edges.
    """
    grid = maps[-1].shape[2], maps[-1].shape[3]
    coarse = torch.cat([functional.adaptive_avg_pool2d(one, grid) for one in maps], 1)
    return (coarse - centre[:, None, None]) * slopes[..., None, None]


def _branch_map(
    branch: Branch, images: torch.Tensor, targets: torch.Tensor, size: int
) -> torch.Tensor:
    backbone = branch.backbone
    assert backbone is not None
    earlier: list[torch.Tensor] = []
    # Asking for the images' gradient makes a frozen backbone record its graph.
    with watching(backbone.stages()[:-1], lambda _, out: earlier.append(out)):
        output, features = backbone.output_and_features(images.clone().requires_grad_())
    if not output.requires_grad:  # a user's module may run under no_grad
        features = backbone.pooled(output.requires_grad_())
    score = branch.head(features).sum(1).gather(1, targets[:, None]).sum()
    if scaler := branch.head.standardise:
        maps = [backbone.as_map(one.detach()) for one in (*earlier, output)]
        (slopes,) = torch.autograd.grad(score, features)
        evidence = _every_stage(maps, slopes, scaler.mean.mean(0))
    else:
        # A transformer's head may read its class token alone, and so none of its last patches.
        layer = earlier[-1] if output.ndim == 3 and earlier else output
        (gradient,) = torch.autograd.grad(score, layer)
        weights = backbone.as_map(gradient).mean((2, 3), keepdim=True)
        evidence = weights * backbone.as_map(layer.detach())
    heat = evidence.sum(1, keepdim=True).relu()
    return functional.interpolate(heat, (size, size), mode="bilinear")[:, 0]


@torch.enable_grad()
def grad_cam(
    models: Sequence[Classifier], images: torch.Tensor, targets: np.ndarray, size: int
) -> np.ndarray:
    """[images, size, size] from 0 to 1, summed over folds and over the branches of a fusion."""
    wanted = torch.as_tensor(targets, device=images.device)
    maps = [
        _branch_map(branch, images, wanted, size)
        for model in models
        for branch in model.eval().parts
    ]
    heat = torch.stack(maps).sum(0)
    low, high = heat.amin((1, 2), keepdim=True), heat.amax((1, 2), keepdim=True)
    # A flat map stays flat: stretching it would draw its rounding errors.
    return ((heat - low) / (high - low).maximum(1e-3 * high + 1e-12)).cpu().numpy()


@torch.no_grad()
def feature_maps(backbone: Backbone, image: torch.Tensor, channels: int) -> list[np.ndarray]:
    """For a few stages from first to last, the channels that vary most: [channels, h, w]."""
    if not (stages := backbone.stages()):
        return [backbone.as_map(backbone.output(image[None]))[0, :channels].cpu().numpy()]
    chosen = np.unique(np.linspace(0, len(stages) - 1, MOST_STAGES).round().astype(int))
    maps: list[torch.Tensor] = []
    with watching(
        [stages[i] for i in chosen], lambda _, out: maps.append(backbone.as_map(out)[0].clone())
    ):
        backbone.output(image[None])
    order = [m.flatten(1).var(1, correction=0).argsort(descending=True) for m in maps]
    return [m[best[:channels]].cpu().numpy() for m, best in zip(maps, order, strict=True)]
