"""torch.optim's optimizers, over the members of a stack.

It calls their functions, since their classes make each worker import PyTorch's compiler.
"""

import importlib
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

import torch

from orchestrator.models.heads import HeadStack
from orchestrator.sweep.catalog import OPTIMIZERS
from orchestrator.sweep.configuration import Phase
from orchestrator.training.own_optimizer import OwnGroup

# An optimizer that is not fused makes many passes, which are fast on what fits a CPU's cache.
VALUES_IN_A_PIECE = 2**17
_SCALER = "scaler."


def _sharing_key(phase: Phase) -> tuple[Any, ...]:
    # Weight decay reads the weights themselves, so it needs the true rate.
    return phase.optimizer, phase.momentum, phase.weight_decay, phase.weight_decay and phase.lr


class _Group:
    """Neighbouring members that one optimizer steps together.

    Each of these optimizers moves a weight by lr times something that lr does not affect. So for
    members that differ in lr it steps zeros at a rate of 1, and each member scales that move.
    """

    def __init__(
        self,
        parameters: list[torch.Tensor],
        phases: list[Phase],
        span: slice | EllipsisType,
        capturable: bool,
    ) -> None:
        first, self.parameters, self.span = phases[0], parameters, span
        self.kind = kind = OPTIMIZERS[first.optimizer]
        module = importlib.import_module(f"torch.optim.{first.optimizer}")
        self.function = getattr(module, first.optimizer)
        self.piece_size = None if capturable or kind.fused else VALUES_IN_A_PIECE
        self.weights = [parameter.detach()[span] for parameter in parameters]
        self.stepped, self.lr, self.rates = self.weights, first.lr, []
        if len({phase.lr for phase in phases}) > 1:
            rates = torch.tensor([phase.lr for phase in phases], device=parameters[0].device)
            self.rates = [rates.view(-1, *[1] * (w.ndim - 1)) for w in self.weights]
            self.stepped, self.lr = [torch.zeros_like(w) for w in self.weights], 1.0
        self.options: dict[str, Any] = {**kind.constants, "weight_decay": first.weight_decay}
        self.options["maximize"] = False
        self.options |= {"fused": True} if kind.fused else {"foreach": capturable}
        self.options |= {"momentum": first.momentum} if kind.takes_momentum else {}
        self.options |= {"capturable": capturable} if "step" in kind.state else {}
        # A graph would keep a Python number as it was when captured.
        self.rate = parameters[0].new_zeros(()) if capturable else None
        # Whole, so that another device, which cuts other pieces, can go on from a checkpoint.
        self.state: dict[str, torch.Tensor] = {}
        self._pieces = [self._add_state(index) for index in range(len(parameters))]

    def _cut(self, tensor: torch.Tensor) -> Sequence[torch.Tensor]:
        """Flat views, in memory's order. Fused kernels would copy a channels-last gradient."""
        flat, size = tensor.as_strided([tensor.numel()], [1]), self.piece_size
        return flat.split(size) if size and len(flat) > size else [flat]

    def _add_state(self, index: int) -> list[Sequence[torch.Tensor]]:
        """A weight's pieces, and then theirs of each list that the function takes."""
        weight = self.stepped[index]
        lists = [pieces := self._cut(weight)]
        for name in self.kind.state:
            if name == "step":
                lists.append(counts := [weight.new_zeros(()) for _ in pieces])
                self.state[f"{index}.{name}"] = counts[0]
            elif name:
                self.state[f"{index}.{name}"] = weight.new_zeros(weight.numel())
                lists.append(self._cut(self.state[f"{index}.{name}"]))
            else:
                lists.append([])
        return lists

    def set_rate(self, factor: float) -> None:
        rate = self.lr * factor
        self.options["lr"] = rate if self.rate is None else self.rate.fill_(rate)

    def step(self, overflowed: torch.Tensor | None) -> None:
        slopes, lists = list[torch.Tensor](), [list[torch.Tensor]() for _ in self._pieces[0]]
        for parameter, pieces in zip(self.parameters, self._pieces, strict=True):
            if parameter.grad is not None:
                slopes += self._cut(parameter.grad[self.span])
                for every, own in zip(lists, pieces, strict=True):
                    every += own
        options = self.options
        if overflowed is not None and self.kind.fused:
            options = options | {"found_inf": overflowed.float()}
        elif overflowed is not None:  # to skip the step, it would have to read that back
            for slope in slopes:
                slope.masked_fill_(overflowed, 0)
        self.function(lists[0], slopes, *lists[1:], **options)
        for weight, move, rate in zip(self.weights, self.stepped, self.rates, strict=False):
            weight.addcmul_(move, rate)
            move.zero_()

    def load(self, index: int, name: str, value: torch.Tensor) -> None:
        """In place, since a graph may hold the state."""
        counts = self._pieces[index][1 + self.kind.state.index(name)] if name == "step" else ()
        for tensor in counts or [self.state[f"{index}.{name}"]]:
            tensor.copy_(value)


class StackOptimizer:
    def __init__(
        self,
        model: torch.nn.Module,
        phases: Sequence[Phase],
        *,
        fp16: bool,
        capturable: bool,
        scales: Mapping[torch.Tensor, float] | None = None,
    ) -> None:
        """`scales` has the share of the rate for the weights that get less than all."""
        self.parameters: list[torch.Tensor] = [p for p in model.parameters() if p.requires_grad]
        self.scaler = torch.amp.GradScaler(self.parameters[0].device.type, enabled=fp16)
        self._scaled = torch.optim.Optimizer(self.parameters, {}) if fp16 else None
        by_scale = defaultdict(list)
        for parameter in self.parameters:
            by_scale[(scales or {}).get(parameter, 1.0)].append(parameter)
        self.groups, start, self.factor = list[_Group | OwnGroup](), 0, math.nan
        for _, alike in itertools.groupby(phases, _sharing_key):
            members = list(alike)
            span = slice(start, start + len(members)) if len(phases) > 1 else ...
            start += len(members)
            if members[0].optimizer not in OPTIMIZERS:
                heads = (one for one in model.modules() if isinstance(one, HeadStack))
                stacked: set[torch.Tensor] = {p for head in heads for p in head.parameters()}
                self.groups.append(OwnGroup(by_scale, members[0], stacked))
                continue
            for scale, some in by_scale.items():
                slower = [phase.model_copy(update={"lr": phase.lr * scale}) for phase in members]
                self.groups.append(_Group(some, slower, span, capturable))
        self.set_rate(1)

    def set_rate(self, factor: float) -> None:
        """`factor` multiplies each member's own."""
        if factor != self.factor:
            self.factor = factor
            for group in self.groups:
                group.set_rate(factor)

    def backward(self, loss: torch.Tensor) -> None:
        self.scaler.scale(loss).backward()

    @torch.no_grad()
    def step(self) -> None:
        overflowed = None
        if self._scaled:
            self.scaler.unscale_(self._scaled)
            slopes = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
            overflowed = ~torch.nn.utils.get_total_norm(slopes).isfinite()
        for group in self.groups:
            group.step(overflowed)
        self.scaler.update()
        for parameter in self.parameters:
            parameter.grad = None

    def tensors(self) -> dict[str, torch.Tensor]:
        scaler = self.scaler.state_dict()
        return {
            f"{number}.{name}": value
            for number, group in enumerate(self.groups)
            for name, value in group.state.items()
        } | {f"{_SCALER}{name}": torch.tensor(value) for name, value in scaler.items()}

    def load(self, tensors: dict[str, torch.Tensor]) -> None:
        scaler = self.scaler.state_dict()
        for key, value in tensors.items():
            if key.startswith(_SCALER):
                scaler[key.removeprefix(_SCALER)] = value.item()
            else:
                group, index, name = key.split(".")
                self.groups[int(group)].load(int(index), name, value)
        self.scaler.load_state_dict(scaler)
