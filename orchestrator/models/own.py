"""A user's module, in the shape of a timm model."""

from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from orchestrator.errors import InputError
from orchestrator.models.seeding import seeded
from orchestrator.sweep import parts


class OwnNet(nn.Module):
    num_features = head_hidden_size = 0  # equal, as it has no classifier with hidden layers

    def __init__(self, reference: str, image_size: int, seed: int) -> None:
        super().__init__()
        part, build = parts.part_of(reference), parts.load(reference)
        assert part is not None
        # What it draws may lie outside its weights, and must be the same wherever it is built.
        with parts.blaming(part, build), seeded(seed), torch.no_grad():
            if not isinstance(module := build(), nn.Module):
                raise InputError(
                    f"it must return a torch.nn.Module, not a {type(module).__name__}."
                )
            for shape in ([count, 3, image_size, image_size] for count in (2, 1)):
                output = module.float().cpu().eval()(torch.zeros(shape))
                if not (
                    torch.is_tensor(output) and output.ndim in (2, 4) and len(output) == shape[0]
                ):
                    got = list(output.shape) if torch.is_tensor(output) else type(output).__name__
                    raise InputError(
                        f"its module must turn {shape} into a map [n, c, h, w] or features [n, c], "
                        f"not {got}."
                    )
        self.module, own = module, getattr(module, "pretrained_cfg", {})
        usual = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        self.pretrained_cfg: dict[str, Any] = {k: own.get(k, v) for k, v in usual.items()}

    def forward_features(self, images: torch.Tensor) -> torch.Tensor:
        output = self.module(images)
        return output if output.ndim == 4 else output[..., None, None]

    def forward_head(self, output: torch.Tensor, pre_logits: bool) -> torch.Tensor:
        return output.mean((2, 3))
