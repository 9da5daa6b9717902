"""torch.optim's optimizers, over the members of a stack."""

import inspect
import itertools
import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any

import torch

from orchestrator.sweep.catalog import OPTIMIZERS
from orchestrator.sweep.configuration import Phase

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
        fp16: bool,
        capturable: bool,
    ) -> None:
        first, kind = phases[0], OPTIMIZERS[phases[0].optimizer]
        self.parameters, self.span, self.is_fused = parameters, span, kind.fused
        self.piece_size = VALUES_IN_A_PIECE if not (capturable or kind.fused) else None
        self.weights = [parameter.detach()[span] for parameter in parameters]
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
        torch_class = getattr(torch.optim, kind.torch_class)
        # A graph would keep a Python number as it was when captured.
        self.rate = parameters[0].new_zeros(()) if capturable else None
        if capturable and "capturable" in inspect.signature(torch_class).parameters:
            options |= {"capturable": True, "foreach": not kind.fused}
        self.pieces = list(map(self._cut, self.stepped))
        every = list(itertools.chain(*self.pieces))
        self.optimizer = torch_class(every, self.lr, **options)
        # Fused SGD would leave its momentum unset if the scaler skipped the first step.
        for piece in every if fp16 and options.get("momentum") else ():
            self.optimizer.state[piece]["momentum_buffer"] = torch.zeros_like(piece)

    def _cut(self, tensor: torch.Tensor) -> Sequence[torch.Tensor]:
        """Flat views, in memory's order. Fused kernels would copy a channels-last gradient."""
        flat = tensor.as_strided([tensor.numel()], [1])
        return flat.split(self.piece_size) if self.piece_size else [flat]

    def set_rate(self, factor: float) -> None:
        rate = self.lr * factor
        self.optimizer.param_groups[0]["lr"] = rate if self.rate is None else self.rate.fill_(rate)

    def _step_unless_overflowed(self, scaler: torch.amp.GradScaler) -> None:
        """To skip an unfused step, the scaler would read a value back. This one gets zeros."""
        scaler.unscale_(self.optimizer)
        slopes = [p.grad for p in itertools.chain(*self.pieces) if p.grad is not None]
        overflowed = ~torch.nn.utils.get_total_norm(slopes).isfinite()
        for slope in slopes:
            slope.masked_fill_(overflowed, 0)
        self.optimizer.step()

    def step(self, scaler: torch.amp.GradScaler) -> None:
        for pieces, parameter in zip(self.pieces, self.parameters, strict=True):
            if parameter.grad is not None:
                for piece, slope in zip(pieces, self._cut(parameter.grad[self.span]), strict=True):
                    piece.grad = slope
        if self.is_fused or not scaler.is_enabled():
            scaler.step(self.optimizer)
        else:
            self._step_unless_overflowed(scaler)
        for piece in itertools.chain(*self.pieces):
            piece.grad = None
        for weight, move, rate in zip(self.weights, self.stepped, self.rates, strict=False):
            weight.addcmul_(move, rate)
            move.zero_()

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Pieces are joined, so that another device can go on from them."""
        for index, pieces in enumerate(self.pieces):
            first, *rest = (self.optimizer.state[piece] for piece in pieces)
            for name, value in first.items():
                joined = rest and name != "step"
                others = (state[name] for state in rest)
                yield f"{index}.{name}", torch.cat([value, *others]) if joined else value

    def load(self, index: int, name: str, value: torch.Tensor) -> None:
        """In place where the state exists, since a graph may hold it."""
        pieces = self.pieces[index]
        parts = [value] * len(pieces) if name == "step" else value.split(list(map(len, pieces)))
        for piece, part in zip(pieces, parts, strict=True):
            if name in (state := self.optimizer.state[piece]):
                state[name].copy_(part)
            else:
                state[name] = part.to(piece.device, copy=True)


class StackOptimizer:
    def __init__(
        self, model: torch.nn.Module, phases: Sequence[Phase], *, fp16: bool, capturable: bool
    ) -> None:
        self.parameters: list[torch.Tensor] = [p for p in model.parameters() if p.requires_grad]
        self.scaler = torch.amp.GradScaler(self.parameters[0].device.type, enabled=fp16)
        self.groups, start = [], 0
        self.factor = math.nan
        for _, alike in itertools.groupby(phases, _sharing_key):
            members = list(alike)
            span = slice(start, start + len(members)) if len(phases) > 1 else ...
            self.groups.append(_Group(self.parameters, members, span, fp16, capturable))
            start += len(members)

    def set_rate(self, factor: float) -> None:
        """`factor` multiplies each member's own."""
        if factor != self.factor:
            self.factor = factor
            for group in self.groups:
                group.set_rate(factor)

    def backward(self, loss: torch.Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self) -> None:
        for group in self.groups:
            group.step(self.scaler)
        self.scaler.update()
        for parameter in self.parameters:
            parameter.grad = None

    def tensors(self) -> dict[str, torch.Tensor]:
        scaler = self.scaler.state_dict()
        return {
            f"{number}.{name}": value
            for number, group in enumerate(self.groups)
            for name, value in group.tensors()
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
