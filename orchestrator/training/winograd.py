"""3 × 3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016), for a CPU.

PyTorch's CPU convolution already runs near the processor's peak, so only fewer multiplications
can beat it. This needs a third to a quarter of them, as a few large matrix products. That
pays in fp32 with AVX2.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

POINTS = (0, 1, -1, 0.5, -2)  # these keep rounding near that of the direct sum
# With fewer channels or tiles, the transforms cost more than is saved. A forward pass saves less.
FEWEST_CHANNELS, FEWEST_TILES = 64, 16
FORWARD_ONLY = 2


@cache
def _transforms(tile: int) -> list[torch.Tensor]:
    """For the inputs, the weights and the outputs, each acting on a flattened square."""

    def evaluation(terms: int) -> np.ndarray:
        finite = np.vander(POINTS[: tile + 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    parts = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return [torch.tensor(np.kron(part, part), dtype=torch.float32) for part in parts]


def _overlapping(padded: torch.Tensor, tile: int) -> torch.Tensor:
    """A view of [images, height, width, channels] as [y, x, images, rows, columns, channels]."""
    return padded.unfold(1, tile + 2, tile).unfold(2, tile + 2, tile).permute(4, 5, 0, 1, 2, 3)


class _Tiles(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, padded: torch.Tensor, tile: int) -> torch.Tensor:
        context.shape, context.tile = padded.shape, tile
        return _overlapping(padded, tile).contiguous()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        """Adds the tiles back in four parts, within each of which none overlap."""
        total = gradient.new_zeros(context.shape)
        tiles, parts = _overlapping(total, context.tile), (slice(0, -2), slice(-2, None))
        for y in parts:
            for x in parts:
                tiles[y, x].add_(gradient[y, x])
        return total, None


class WinogradConv2d(nn.Conv2d):
    _kept: tuple[tuple[int, int], torch.Tensor] | None = None

    def _filters(self, tile: int) -> torch.Tensor:
        """Frozen weights are transformed once."""
        key = tile, self.weight._version
        if self.weight.requires_grad or not self._kept or self._kept[0] != key:
            filters = _transforms(tile)[1] @ self.weight.permute(2, 3, 0, 1).reshape(9, -1)
            self._kept = None if self.weight.requires_grad else (key, filters)
        return self._kept[1] if self._kept else filters

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        images, channels, height, width = x.shape
        tile = min((4, 3), key=lambda n: math.ceil(height / n) * (n + 2))
        rows, columns = math.ceil(height / tile), math.ceil(width / tile)
        scale = 1 if self.weight.requires_grad and torch.is_grad_enabled() else FORWARD_ONLY
        few = images * rows * columns < scale * FEWEST_TILES or height < 3
        narrow = min(self.weight.shape[:2]) < scale * FEWEST_CHANNELS
        if few or narrow or not x.is_cpu or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        (inputs, _, outputs), filters = _transforms(tile), self._filters(tile)
        margins = 0, 0, 1, columns * tile - width + 1, 1, rows * tile - height + 1
        tiles = _Tiles.apply(functional.pad(x.permute(0, 2, 3, 1), margins), tile)
        spectra = (inputs @ tiles.view(len(inputs), -1)).view(len(inputs), -1, channels)
        products = torch.bmm(spectra, filters.view(len(inputs), -1, channels).mT)
        y = (outputs @ products.flatten(1)).view(tile, tile, images, rows, columns, -1)
        y = y.permute(2, 3, 0, 4, 1, 5).reshape(images, rows * tile, columns * tile, -1)
        y = y[:, :height, :width]
        return (y.contiguous() if self.bias is None else y + self.bias).permute(0, 3, 1, 2)


def use_winograd(net: nn.Module) -> None:
    """Changes how the suitable convolutions compute, and not their weights or names."""
    for module in net.modules():
        if type(module) is nn.Conv2d and module.padding_mode == "zeros":
            plain = module.stride == module.padding == module.dilation == (1, 1)
            if plain and module.groups == 1 and module.kernel_size == (3, 3):
                module.__class__ = WinogradConv2d
