"""Convolutions on small maps as one matrix product, for training on a CPU in bf16.

oneDNN rearranges the weights in every call. Where each weight then meets only a few patches, that
takes as long as the arithmetic.
"""

import torch
from torch import nn
from torch.nn import functional

MOST_PATCHES = 640  # in a batch; with more, oneDNN is as fast
FEWEST_CHANNELS = 128


class PatchConv2d(nn.Conv2d):
    padding: tuple[int, int]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Not in scoring, where an image's rounding must not depend on the size of its batch.
        wanted = self.training and x.is_cpu and torch.is_autocast_enabled("cpu")
        (above, beside), (down, across), (tall, wide) = self.padding, self.stride, self.kernel_size
        if not (wanted and 0 < x[:, 0, ::down, ::across].numel() <= MOST_PATCHES):
            return super().forward(x)
        x = functional.pad(x.permute(0, 2, 3, 1), (0, 0, beside, beside, above, above))
        height, width = x.shape[1] - tall + 1, x.shape[2] - wide + 1
        # Slices, because the backward pass of `unfold` would cost all that is gained.
        patches = [
            x[:, top : top + height : down, left : left + width : across]
            for top in range(tall)
            for left in range(wide)
        ]
        weights = self.weight.permute(0, 2, 3, 1).flatten(1)
        y = functional.linear(torch.cat(patches, 3), weights, self.bias)
        return y.permute(0, 3, 1, 2)


def use_patches(net: nn.Module) -> None:
    """Changes how the suitable convolutions compute, and not their weights or names."""
    for module in net.modules():
        if type(module) is nn.Conv2d and module.padding_mode == "zeros":
            plain = module.groups == 1 and module.dilation == (1, 1)
            wide = min(module.weight.shape[:2]) >= FEWEST_CHANNELS
            if plain and wide and not isinstance(module.padding, str):
                module.__class__ = PatchConv2d
