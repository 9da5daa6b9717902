"""A user's module, in the shape of a timm model."""

from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from orchestrator.errors import InputError
from orchestrator.sweep import parts


class OwnNet(nn.Module):
    num_features = head_hidden_size = 0  # equal, as it has no classifier with hidden layers

    def __init__(self, reference: str, image_size: int) -> None:
        super().__init__()
        part, build = parts.part_of(reference), parts.load(reference)
        assert part is not None
        with parts.blaming(part, build):
            if not isinstance(module := build(), nn.Module):
                raise InputError(
                    f"it must return a torch.nn.Module, not a {type(module).__name__}."
                )
            with torch.no_grad():
                output = module.float().cpu().eval()(torch.zeros(2, 3, image_size, image_size))
            if not (torch.is_tensor(output) and output.ndim in (2, 4) and len(output) == 2):
                got = list(output.shape) if torch.is_tensor(output) else type(output).__name__
                raise InputError(
                    f"its module must turn [2, 3, {image_size}, {image_size}] into a map "
                    f"[2, c, h, w] or features [2, c], not {got}."
                )
        self.module, own = module, getattr(module, "pretrained_cfg", {})
        usual = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        self.pretrained_cfg: dict[str, Any] = {k: own.get(k, v) for k, v in usual.items()}

    def forward_features(self, images: torch.Tensor) -> torch.Tensor:
        output = self.module(images)
        return output if output.ndim == 4 else output[..., None, None]

    def forward_head(self, output: torch.Tensor, pre_logits: bool) -> torch.Tensor:
        return output.mean((2, 3))
