"""Measures a backbone's stages, and finds where its frozen part can be computed apart."""

from contextlib import suppress

import torch
from torch import nn

from orchestrator.models import cuts
from orchestrator.models.backbone import Backbone, has_weights
from orchestrator.models.hooks import watching

# The output of earlier stages is too large to be worth storing.
MOST_CUTS = 2


def _can_cut(
    backbone: Backbone, cut: int, order: list[nn.Module], image: torch.Tensor, whole: torch.Tensor
) -> bool:
    """Tried, not assumed: a model may carry other values past the end of a stage."""
    stage = backbone.stages()[cut]
    later = set(filter(has_weights, backbone.modules_after(stage)))
    if later and later.isdisjoint(order[: order.index(stage)]):
        with suppress(Exception):  # shapes that do not fit fail in many ways
            resumed = cuts.after(backbone, cuts.before(backbone, image, cut), cut)
            return resumed.shape == whole.shape and torch.allclose(resumed, whole, 1e-3, 1e-5)
    return False


@torch.no_grad()
def measure_stages(backbone: Backbone) -> list[dict[str, int]]:
    """For each stage before the last. `layers_after` is 0 where the model cannot be cut."""
    size, order, shapes = backbone.image_size, list[nn.Module](), list[tuple[int, int]]()
    image = torch.rand(1, 1, size, size, generator=torch.Generator().manual_seed(0))
    try:
        stages = backbone.stages()[:-1]
        with (
            watching(backbone.net.modules(), lambda module, _: order.append(module)),
            watching(stages, lambda _, x: shapes.append((backbone.as_map(x).shape[1], x.numel()))),
        ):
            whole = backbone(image)
        measured = [
            {"channels": channels, "values": values, "layers_after": 0}
            for _, (channels, values) in zip(stages, shapes, strict=True)
        ]
    except (AttributeError, TypeError, ValueError, RuntimeError):  # its stages are not maps
        return []
    for cut in range(len(stages))[-MOST_CUTS:]:
        if _can_cut(backbone, cut, order, image, whole):
            measured[cut]["layers_after"] = count_layers(backbone.modules_after(stages[cut]))
    return measured


def count_layers(modules: list[nn.Module]) -> int:
    return sum(map(has_weights, modules))
