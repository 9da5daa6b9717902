"""A model: one branch of backbone and heads, or two whose logits add up."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import nn

from orchestrator.models import cuts
from orchestrator.models.heads import HeadStack, InitialWeights, Kept
from orchestrator.sweep.configuration import Head

if TYPE_CHECKING:
    from orchestrator.models.backbone import Backbone

State = dict[str, np.ndarray]


class StateError(ValueError):
    """Stored tensors are not those of the model that they are loaded into."""


class Trunk(NamedTuple):
    """A branch's backbone. It can be left out where the features are computed already."""

    channels: int
    width: int
    backbone: "Backbone | None" = None
    cut: int | None = None  # the stage whose output it is fed, if that is computed already


class Branch(nn.Module):
    def __init__(self, trunk: Trunk, head: Head, members: int, classes: int) -> None:
        super().__init__()
        self.backbone, self.cut = trunk.backbone, trunk.cut
        self.head = HeadStack(head, members, trunk.channels, trunk.width, classes)

    def features(self, inputs: torch.Tensor) -> torch.Tensor:
        """`inputs` holds images, or what the backbone's frozen part has made of them."""
        if self.backbone and inputs.ndim == 4:
            return self.backbone(inputs)
        if self.backbone and self.cut is not None:
            return cuts.after(self.backbone, inputs, self.cut)
        return inputs

    def forward(self, inputs: torch.Tensor, kept: Kept | None) -> torch.Tensor:
        return self.head(self.features(inputs), kept)


class Classifier(nn.Module):
    """Its members share the backbone, so there is one member wherever the backbone learns."""

    def __init__(self, trunks: Sequence[Trunk], head: Head, members: int, classes: int) -> None:
        super().__init__()
        self.members, self.classes = members, classes
        self.parts = [Branch(trunk, head, members, classes) for trunk in trunks]
        self.branches = nn.ModuleList(self.parts)
        # What differs from the backbones' starting weights, and so must be stored.
        self._own = {name for name in self.state_dict() if name.split(".")[2] == "head"}
        for index, trunk in enumerate(trunks):
            names = trunk.backbone.learning_names() if trunk.backbone else ()
            self._own.update(f"branches.{index}.backbone.{name}" for name in names)

    @property
    def device(self) -> torch.device:
        return next(self.parts[0].head.parameters()).device

    @property
    def dropped(self) -> list[tuple[int, int]]:
        """Each layer and width at which a head has dropout."""
        return sorted({site for branch in self.parts for site in branch.head.dropped})

    def initialise(self, draw: InitialWeights) -> None:
        for branch in self.parts:
            branch.head.initialise(draw)

    def forward(self, inputs: Sequence[torch.Tensor], kept: Kept | None = None) -> torch.Tensor:
        """Logits [images, members, classes]"""
        first, *rest = (branch(x, kept) for branch, x in zip(self.parts, inputs, strict=True))
        return sum(rest, first)

    def rate_scales(self, layer_decay: float) -> dict[torch.Tensor, float]:
        """The share of the rate for each backbone weight that gets less than all."""
        backbones = (branch.backbone for branch in self.parts if layer_decay < 1)
        return {p: s for one in backbones if one for p, s in one.rate_scales(layer_decay).items()}

    def own_tensors(self) -> dict[str, torch.Tensor]:
        return {name: tensor for name, tensor in self.state_dict().items() if name in self._own}

    def statistics(self) -> list[torch.Tensor]:
        """The batch-norm statistics that training keeps up."""
        learning = (module for module in self.modules() if module.training)
        buffers = (pair for module in learning for pair in module.named_buffers(recurse=False))
        return [buffer for name, buffer in buffers if name.startswith("running_")]

    def member_tensors(
        self, member: int, tensors: Mapping[str, torch.Tensor] | None = None
    ) -> dict[str, torch.Tensor]:
        """Views of one member's share of `tensors`, by default the model's own."""
        return {
            name: tensor[member] if name.split(".")[2] == "head" else tensor
            for name, tensor in (tensors or self.own_tensors()).items()
        }

    def member_state(self, member: int) -> State:
        return {name: tensor.cpu().numpy() for name, tensor in self.member_tensors(member).items()}

    def load_member(self, member: int, state: State, learned: Collection[str] = ()) -> None:
        """`state` must hold every head, the backbones' tensors in `learned`, and nothing alien."""
        tensors = self.member_tensors(member, self.state_dict())
        heads = (name for name in tensors if name.split(".")[2] == "head")
        if lacking := {*heads, *learned} - state.keys():
            raise StateError(f"lacks {min(lacking)}")
        for name, array in state.items():
            if name not in tensors or tensors[name].shape != array.shape:
                raise StateError(f"has a {name} of shape {array.shape}, and the model has not")
            tensors[name].copy_(torch.from_numpy(array))
        self._own.update(state)


def fuse(states: Sequence[State], head: Head) -> State:
    """Joins trained models as branches of one, whose logits are the mean of theirs."""
    output = f"head.layers.{len(head.hidden)}."
    fused = {}
    for index, state in enumerate(states):
        for full_name, array in state.items():
            name = full_name.removeprefix("branches.0.")
            share = array / len(states) if name.startswith(output) else array
            fused[f"branches.{index}.{name}"] = share
    return fused
