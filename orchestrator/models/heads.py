"""A stack of heads that read the same features. Every tensor's first dimension is the member."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

import torch
from torch import nn
from torch.nn import functional

from orchestrator.sweep.configuration import Head

VARIANCE_FLOOR = 1e-5

InitialWeights = Callable[[int, int, int], torch.Tensor]  # of a layer, its outputs and its inputs
Kept = Mapping[tuple[int, int], torch.Tensor]  # by layer and width: the inputs that dropout keeps


class _Linear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(members, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """[images, 1 or members, inputs] to [images, members, outputs]"""
        if x.shape[1] == 1:  # one product serves every member
            out = functional.linear(x[:, 0], self.weight.flatten(0, 1), self.bias.flatten())
            return out.unflatten(1, self.bias.shape)
        return torch.baddbmm(self.bias[:, None], x.transpose(0, 1), self.weight.mT).transpose(0, 1)


class _BatchNorm(nn.Module):
    def __init__(self, members: int, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(members, channels))
        self.bias = nn.Parameter(torch.zeros(members, channels))
        self.running_mean = nn.Buffer(torch.zeros(members, channels))
        self.running_var = nn.Buffer(torch.ones(members, channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """[images, 1 or members, channels × positions], with each member's channels kept apart."""
        x = x.expand(-1, len(self.weight), -1)
        mean, var, weight, bias = (
            t.view(-1) for t in (self.running_mean, self.running_var, self.weight, self.bias)
        )
        maps = x.reshape(x.shape[0], len(weight), -1)
        return functional.batch_norm(maps, mean, var, weight, bias, self.training).view(x.shape)


class _Standardise(nn.Module):
    """Stages differ in scale by orders of magnitude, which no one learning rate would suit."""

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(members, width))
        self.scale = nn.Buffer(torch.ones(members, width))
        self.distinct = members

    def fit(self, batches: Iterable[torch.Tensor]) -> None:
        sums = sum(torch.stack([x**0, x, x**2]).sum(1) for x in map(torch.Tensor.double, batches))
        images, first, second = cast(torch.Tensor, sums)
        self.mean.copy_(first / images)
        self.scale.copy_((second / images - (first / images) ** 2 + VARIANCE_FLOOR).rsqrt())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - self.mean[: self.distinct]) * self.scale[: self.distinct]


class HeadStack(nn.Module):
    def __init__(self, head: Head, members: int, channels: int, width: int, classes: int) -> None:
        super().__init__()
        self.settings = head
        widths = [width, *head.hidden, classes]
        self.layers = nn.ModuleList(_Linear(members, *pair) for pair in itertools.pairwise(widths))
        normalised: Sequence[int] = [channels, *head.hidden[:-1]] if head.batch_norm else []
        self.norms = nn.ModuleList(_BatchNorm(members, size) for size in normalised)
        self.standardise = _Standardise(members, width) if head.pool == "stages" else None
        # Dropout follows each hidden layer. A head without any drops features instead.
        inputs = list(enumerate(widths[:-1])) if head.dropout else []
        self.dropped = inputs[1:] or inputs

    @torch.no_grad()
    def initialise(self, draw: InitialWeights) -> None:
        weights = [layer.get_parameter("weight") for layer in self.layers]
        for index, weight in enumerate(weights):
            weight.copy_(draw(index, *weight.shape[1:]))
        if self.settings.zero_init:
            weights[-1].zero_()

    def forward(self, features: torch.Tensor, kept: Kept | None = None) -> torch.Tensor:
        """[images, features] to logits [images, members, classes]"""
        x, rate = features[:, None], self.settings.dropout
        if self.standardise:
            x = self.standardise(x)
        for index, layer in enumerate(self.layers):
            if index:
                x = x.relu()
            if index < len(self.norms):
                x = self.norms[index](x)
            if kept and (site := (index, x.shape[2])) in self.dropped:
                x = x * (kept[site][:, None] / (1 - rate))
            x = layer(x)
        return x
