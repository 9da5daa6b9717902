"""torch.optim's optimizers, over the members of a stack."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from orchestrator.sweep.catalog import OPTIMIZERS
from orchestrator.sweep.configuration import Phase


def _sharing_key(phase: Phase) -> tuple[Any, ...]:
    # Weight decay reads the weights themselves, so it needs the true rate.
    return phase.optimizer, phase.momentum, phase.weight_decay, phase.weight_decay and phase.lr


class _Group:
    """Neighbouring members that one optimizer steps together.

    Each of these optimizers moves a weight by lr times something that lr does not affect. So for
    members that differ in lr it steps zeros at a rate of 1, and each member scales that move.
    """

    def __init__(
        self, parameters: list[torch.Tensor], phases: list[Phase], span: slice | None, fp16: bool
    ) -> None:
        first, kind = phases[0], OPTIMIZERS[phases[0].optimizer]
        self.parameters, self.span = parameters, span
        self.weights = [self._share(parameter.detach()) for parameter in parameters]
        self.stepped, self.lr, self.rates = self.weights, first.lr, []
        if len({phase.lr for phase in phases}) > 1:
            rates = torch.tensor([phase.lr for phase in phases], device=parameters[0].device)
            self.rates = [rates.view(-1, *[1] * (w.ndim - 1)) for w in self.weights]
            self.stepped, self.lr = [torch.zeros_like(w) for w in self.weights], 1.0
        options: dict[str, Any] = {**kind.constants, "weight_decay": first.weight_decay}
        if kind.fused:
            options["fused"] = True
        if kind.takes_momentum:
            options["momentum"] = first.momentum
        self.optimizer = getattr(torch.optim, kind.torch_class)(self.stepped, self.lr, **options)
        # Fused SGD would leave its momentum unset if the scaler skipped the first step.
        for tensor in self.stepped if fp16 and options.get("momentum") else ():
            self.optimizer.state[tensor]["momentum_buffer"] = torch.zeros_like(tensor)

    def _share(self, tensor: torch.Tensor) -> torch.Tensor:
        """Channels-last filters come in memory's order, or fused kernels would copy each one."""
        if tensor.ndim == 4 and tensor.is_contiguous(memory_format=torch.channels_last):
            return tensor.permute(0, 2, 3, 1)
        return tensor if self.span is None else tensor[self.span]

    def step(self, factor: float, scaler: torch.amp.GradScaler) -> None:
        for tensor, parameter in zip(self.stepped, self.parameters, strict=True):
            tensor.grad = None if parameter.grad is None else self._share(parameter.grad)
        self.optimizer.param_groups[0]["lr"] = self.lr * factor
        scaler.step(self.optimizer)
        self.optimizer.zero_grad()
        for weight, move, rate in zip(self.weights, self.stepped, self.rates, strict=False):
            weight.addcmul_(move, rate)
            move.zero_()


class StackOptimizer:
    def __init__(self, model: torch.nn.Module, phases: Sequence[Phase], *, fp16: bool) -> None:
        self.parameters: list[torch.Tensor] = [p for p in model.parameters() if p.requires_grad]
        self.scaler = torch.amp.GradScaler(enabled=fp16)
        self.groups, start = [], 0
        for _, alike in itertools.groupby(phases, _sharing_key):
            members = list(alike)
            span = slice(start, start + len(members)) if len(phases) > 1 else None
            self.groups.append(_Group(self.parameters, members, span, fp16))
            start += len(members)

    def backward(self, loss: torch.Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self, factor: float) -> None:
        for group in self.groups:
            group.step(factor, self.scaler)
        self.scaler.update()
        for parameter in self.parameters:
            parameter.grad = None

    def tensors(self) -> dict[str, torch.Tensor]:
        return {
            f"{number}.{index}.{name}": value
            for number, group in enumerate(self.groups)
            for index, state in group.optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load(self, tensors: dict[str, torch.Tensor]) -> None:
        saved = [group.optimizer.state_dict() for group in self.groups]
        for key, value in tensors.items():
            number, index, name = key.split(".")
            weight = self.groups[int(number)].stepped[int(index)]
            if name != "step":  # fused kernels take for granted that state has its weight's layout
                value = torch.empty_like(weight).copy_(value)
            saved[int(number)]["state"].setdefault(int(index), {})[name] = value
        for group, state in zip(self.groups, saved, strict=True):
            group.optimizer.load_state_dict(state)
