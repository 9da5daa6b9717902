"""3 × 3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016), for a CPU.

PyTorch's CPU convolution already runs near the processor's peak, so only fewer multiplications
can beat it. This needs 25% to 44% of them, as a few large matrix products. That
pays in fp32 with AVX2, and not with AVX-512.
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
# What fits a cache, unless that is too few tiles to pay for reading the filters.
VALUES_AT_ONCE, TILES_AT_ONCE = 2**20, 128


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


def _apart(maps: torch.Tensor, tile: int) -> torch.Tensor:
    """The same view, of tiles that do not overlap."""
    return maps.unfold(1, tile, tile).unfold(2, tile, tile).permute(4, 5, 0, 1, 2, 3)


def _padded(maps: torch.Tensor, tile: int, border: int) -> torch.Tensor:
    """To whole tiles, with a border around them."""
    below, right = (-side % tile + border for side in maps.shape[1:3])
    return functional.pad(maps, (0, 0, border, right, border, below))


def _transformed(matrix: torch.Tensor, squares: torch.Tensor) -> torch.Tensor:
    """[points, tiles, channels]"""
    return (matrix @ squares.reshape(matrix.shape[1], -1)).view(len(matrix), -1, squares.shape[-1])


class _Convolution(torch.autograd.Function):
    """On [images, height, width, channels], a few images at a time so that they stay in cache.

    Autograd's own backward pass would spend a third of its time transposing the filters' gradient.
    """

    @staticmethod
    def forward(context: Any, x: torch.Tensor, filters: torch.Tensor, tile: int) -> torch.Tensor:
        inputs, _, outputs = _transforms(tile)
        images, height, width, channels = x.shape
        rows, columns = math.ceil(height / tile), math.ceil(width / tile)
        tiles_at_once = max(TILES_AT_ONCE, VALUES_AT_ONCE // (len(inputs) * channels))
        at_once = math.ceil(tiles_at_once / (rows * columns))
        y, kept = x.new_empty(images, rows * tile, columns * tile, filters.shape[1]), []
        for some, output in zip(x.split(at_once), y.split(at_once), strict=True):
            spectra = _transformed(inputs, _overlapping(_padded(some, tile, 1), tile))
            tiles = _apart(output, tile)
            tiles.copy_(_transformed(outputs, torch.bmm(spectra, filters.mT)).view(tiles.shape))
            if context.needs_input_grad[1]:
                kept.append(spectra)
        context.save_for_backward(filters, *kept)
        context.tile, context.at_once, context.shape = tile, at_once, x.shape
        return y if y.shape[1:3] == (height, width) else y[:, :height, :width].clone()

    @staticmethod
    def backward(context: Any, slope: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (filters, *kept), tile, at_once = context.saved_tensors, context.tile, context.at_once
        inputs, _, outputs = _transforms(tile)
        of_x = slope.new_empty(context.shape) if context.needs_input_grad[0] else None
        of_filters = None
        for index, some in enumerate(slope.split(at_once)):
            spectra = _transformed(outputs.T, _apart(_padded(some, tile, 0), tile))
            if kept:
                pair = spectra.mT, kept[index]
                of_filters = torch.bmm(*pair) if of_filters is None else of_filters.baddbmm_(*pair)
            if of_x is not None:
                squares = _transformed(inputs.T, torch.bmm(spectra, filters))
                _add_up(squares, of_x[index * at_once :][:at_once], tile)
        return of_x, of_filters, None


def _add_up(squares: torch.Tensor, maps: torch.Tensor, tile: int) -> None:
    """Fills `maps` with the sum of overlapping tiles, in four parts within which none overlap."""
    total = _padded(maps.zero_(), tile, 1)
    tiles, parts = _overlapping(total, tile), (slice(0, -2), slice(-2, None))
    for y in parts:
        for x in parts:
            tiles[y, x].add_(squares.view(tiles.shape)[y, x])
    maps.copy_(total[:, 1 : 1 + maps.shape[1], 1 : 1 + maps.shape[2]])


class WinogradConv2d(nn.Conv2d):
    _kept: tuple[tuple[int, int], torch.Tensor] | None = None

    def _filters(self, tile: int) -> torch.Tensor:
        """Frozen weights are transformed once."""
        key = tile, self.weight._version
        if self.weight.requires_grad or not self._kept or self._kept[0] != key:
            filters = _transformed(_transforms(tile)[1], self.weight.permute(2, 3, 0, 1))
            self._kept = None if self.weight.requires_grad else (key, filters)
        return self._kept[1] if self._kept else filters

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        images, _, height, width = x.shape
        tile = min((4, 3, 2), key=lambda n: math.ceil(height / n) * (n + 2))
        rows, columns = math.ceil(height / tile), math.ceil(width / tile)
        scale = 1 if self.weight.requires_grad and torch.is_grad_enabled() else FORWARD_ONLY
        few = images * rows * columns < scale * FEWEST_TILES or height < 2
        narrow = min(self.weight.shape[:2]) < scale * FEWEST_CHANNELS
        if few or narrow or not x.is_cpu or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        y = _Convolution.apply(x.permute(0, 2, 3, 1), self._filters(tile), tile)
        return (y if self.bias is None else y + self.bias).permute(0, 3, 1, 2)


def use_winograd(net: nn.Module) -> None:
    """Changes how the suitable convolutions compute, and not their weights or names."""
    for module in net.modules():
        if type(module) is nn.Conv2d and module.padding_mode == "zeros":
            plain = module.stride == module.padding == module.dilation == (1, 1)
            if plain and module.groups == 1 and module.kernel_size == (3, 3):
                module.__class__ = WinogradConv2d
