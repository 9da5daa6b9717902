"""Calls each of a user's parts once on a tiny batch, so that a fault shows before any training."""

from collections.abc import Iterable

import numpy as np
import torch

from orchestrator.errors import InputError
from orchestrator.stats.tasks import Task
from orchestrator.sweep import parts
from orchestrator.sweep.configuration import Configuration, Phase
from orchestrator.training.augmentation import own_augmentation
from orchestrator.training.own_optimizer import OwnGroup

IMAGES = 5


def _require_shape(value: object, shape: Iterable[int], what: str) -> torch.Tensor:
    if not isinstance(value, torch.Tensor) or list(value.shape) != list(shape):
        got = list(value.shape) if isinstance(value, torch.Tensor) else f"a {type(value).__name__}"
        raise InputError(f"it must return {what}, here {list(shape)}, and not {got}.")
    if not (value.is_floating_point() and value.isfinite().all()):
        raise InputError("it must return finite floating-point numbers.")
    return value


def _try_loss(phase: Phase, task: Task, channels: int) -> None:
    logits = torch.linspace(-1, 1, IMAGES * len(task.classes)).view(IMAGES, -1).requires_grad_()
    targets = torch.eye(len(task.classes))[torch.arange(IMAGES) % len(task.classes)]
    losses = parts.load(phase.loss)(logits, targets, torch.ones_like(targets))
    _require_shape(losses, [IMAGES], "one loss for each image").sum().backward()


def _try_optimizer(phase: Phase, task: Task, channels: int) -> None:
    weights = [torch.nn.Parameter(torch.ones(shape)) for shape in ((3, 4), (3,))]
    group = OwnGroup(
        {1.0: weights[:1], phase.layer_decay: weights[1:]}
        if phase.layer_decay < 1
        else {1.0: weights},
        phase,
        set(),
    )
    torch.stack([weight.square().sum() for weight in weights]).sum().backward()
    group.step(None)
    group.load(0, "", *group.state.values())


def _try_augmentation(phase: Phase, task: Task, channels: int) -> None:
    shape = 1, channels, phase.image_size, phase.image_size
    images = torch.linspace(0, 1, int(np.prod(shape))).view(shape)
    (changed,) = own_augmentation(images, phase.augmentation.part, 0, 0, np.arange(1))
    _require_shape(changed, shape, "images of the shape that it is given")


def try_parts(configurations: Iterable[Configuration], task: Task, channels: int) -> None:
    """Backbones are tried as they are built."""
    trials = {
        (trial, value, phase.image_size, bool(phase.weight_decay), phase.layer_decay < 1): phase
        for one in configurations
        for phase in one.phases
        for trial, value in (
            (_try_loss, phase.loss),
            (_try_optimizer, phase.optimizer),
            (_try_augmentation, phase.augmentation.part),
        )
    }
    for (trial, value, *_), phase in trials.items():
        if part := parts.part_of(value):
            function = parts.load(value)
            with parts.blaming(part, function):
                trial(phase, task, channels)
