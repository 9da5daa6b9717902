"""torch.optim's optimizers, over the members of a stack."""

import itertools
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any

import torch

from orchestrator.sweep.catalog import OPTIMIZERS
from orchestrator.sweep.configuration import Phase

# An optimizer that is not fused makes many passes, which are fast on what fits a CPU's cache.
VALUES_IN_A_PIECE = 2**17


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
    ) -> None:
        first, kind = phases[0], OPTIMIZERS[phases[0].optimizer]
        self.parameters, self.span = parameters, span
        self.piece_size = VALUES_IN_A_PIECE if parameters[0].is_cpu and not kind.fused else None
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
        self.pieces = list(map(self._cut, self.stepped))
        every = list(itertools.chain(*self.pieces))
        self.optimizer = getattr(torch.optim, kind.torch_class)(every, self.lr, **options)
        # Fused SGD would leave its momentum unset if the scaler skipped the first step.
        for piece in every if fp16 and options.get("momentum") else ():
            self.optimizer.state[piece]["momentum_buffer"] = torch.zeros_like(piece)

    def _cut(self, tensor: torch.Tensor) -> Sequence[torch.Tensor]:
        """Flat views, in memory's order. Fused kernels would copy a channels-last gradient."""
        flat = tensor.as_strided([tensor.numel()], [1])
        return flat.split(self.piece_size) if self.piece_size else [flat]

    def step(self, factor: float, scaler: torch.amp.GradScaler) -> None:
        for pieces, parameter in zip(self.pieces, self.parameters, strict=True):
            if parameter.grad is not None:
                for piece, slope in zip(pieces, self._cut(parameter.grad[self.span]), strict=True):
                    piece.grad = slope
        self.optimizer.param_groups[0]["lr"] = self.lr * factor
        scaler.step(self.optimizer)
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

    def load(self, tensors: dict[str, torch.Tensor]) -> None:
        saved = self.optimizer.state_dict()
        starts = [0, *itertools.accumulate(map(len, self.pieces))]
        for key, value in tensors.items():
            index, name = key.split(".")
            sizes = list(map(len, self.pieces[int(index)]))
            parts = [value] * len(sizes) if name == "step" else value.split(sizes)
            for number, part in enumerate(parts, starts[int(index)]):
                saved["state"].setdefault(number, {})[name] = part.clone()
        self.optimizer.load_state_dict(saved)


class StackOptimizer:
    def __init__(self, model: torch.nn.Module, phases: Sequence[Phase], *, fp16: bool) -> None:
        self.parameters: list[torch.Tensor] = [p for p in model.parameters() if p.requires_grad]
        self.scaler = torch.amp.GradScaler(enabled=fp16)
        self.groups, start = [], 0
        for _, alike in itertools.groupby(phases, _sharing_key):
            members = list(alike)
            span = slice(start, start + len(members)) if len(phases) > 1 else ...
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
            f"{number}.{name}": value
            for number, group in enumerate(self.groups)
            for name, value in group.tensors()
        }

    def load(self, tensors: dict[str, torch.Tensor]) -> None:
        for number, group in enumerate(self.groups):
            prefix = f"{number}."
            own = {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}
            group.load(own)
