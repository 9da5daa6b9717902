"""Builds models from stored weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from orchestrator.errors import DamagedFileError
from orchestrator.models.classifier import Trunk
from orchestrator.storage import Location
from orchestrator.study.arrays import read_header, read_tensors
from orchestrator.study.backbones import BackboneFacts
from orchestrator.sweep.configuration import Configuration, Phase

if TYPE_CHECKING:
    from orchestrator.models.backbone import Backbone


def load_backbone(folder: Location, facts: BackboneFacts, phase: Phase) -> "Backbone":
    # Packs that read shared views never get here, and so never pay for importing timm.
    from orchestrator.models.backbone import Backbone

    if read_header(file := folder / facts.file).checksum != facts.digest:
        raise DamagedFileError(file)
    backbone, tensors = (
        Backbone(facts.name, phase.image_size, recipe=facts.recipe),
        read_tensors(file),
    )
    backbone.load_state_dict({name: torch.from_numpy(array) for name, array in tensors.items()})
    return backbone.configure(phase)


def trunks(
    facts: Sequence[BackboneFacts], configuration: Configuration, folder: Location | None
) -> list[Trunk]:
    """Without a folder of weights, the trunks have no backbone and take features."""
    phase = configuration.last
    return [
        Trunk(
            one.width("stages") if phase.head.pool == "stages" else one.channels,
            one.width(phase.head.pool),
            load_backbone(folder, one, phase) if folder else None,
            one.cut(configuration.phases),
        )
        for one in facts
    ]


def learned_names(parts: Sequence[Trunk], configuration: Configuration) -> set[str]:
    """The backbones' tensors that any phase has changed, as a classifier names them."""
    return {
        f"branches.{index}.backbone.{name}"
        for index, part in enumerate(parts)
        if part.backbone
        for phase in configuration.phases
        for name in part.backbone.learning_names(phase.trainable)
    }
