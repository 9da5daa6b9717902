"""A user's optimizer, for a fit that trains alone."""

import io
from collections.abc import Mapping, Sequence

import torch

from orchestrator.errors import InputError
from orchestrator.sweep import parts
from orchestrator.sweep.configuration import Phase


class OwnGroup:
    """It stands where the groups of a built-in optimizer do."""

    def __init__(
        self, scaled: Mapping[float, Sequence[torch.Tensor]], phase: Phase, heads: set[torch.Tensor]
    ) -> None:
        """`scaled` has the parameters by their share of the rate. `heads` have a member's axis."""
        # An optimizer may go by a weight's shape, so it gets them without that axis.
        self.views = {
            whole: torch.nn.Parameter(whole.detach()[0]) if whole in heads else whole
            for some in scaled.values()
            for whole in some
        }
        groups = [
            {"params": [self.views[p] for p in some], "lr": phase.lr * s}
            for s, some in scaled.items()
        ]
        given = groups if groups[1:] else list(self.views.values())
        self.optimizer = parts.load(phase.optimizer)(given, phase.lr)
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            raise InputError(f"it must return a torch.optim.Optimizer, not {self.optimizer!r}.")
        for group in self.optimizer.param_groups if phase.weight_decay else ():
            if "weight_decay" not in group:
                raise InputError(
                    "its optimizer has no weight decay. Leave training.weight_decay out."
                )
            group["weight_decay"] = phase.weight_decay
        self._rates = [group.get("lr") for group in self.optimizer.param_groups]
        self._factor = 1.0

    def set_rate(self, factor: float) -> None:
        self._factor = factor
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate and rate * factor

    def step(self, overflowed: torch.Tensor | None) -> None:
        for whole, view in self.views.items():
            if view is not whole:
                view.grad = None if whole.grad is None else whole.grad[0]
        if not overflowed:
            self.optimizer.step()
        for whole, view in self.views.items():
            if view.data_ptr() != whole.data_ptr():  # it has assigned to `data`
                view.data = whole.detach()[0].copy_(view.detach())

    @property
    def state(self) -> dict[str, torch.Tensor]:
        """In PyTorch's own form, which holds any optimizer's state."""
        torch.save(self.optimizer.state_dict(), content := io.BytesIO())
        return {"0.saved": torch.frombuffer(bytearray(content.getbuffer()), dtype=torch.uint8)}

    def load(self, index: int, name: str, value: torch.Tensor) -> None:
        saved = torch.load(io.BytesIO(value.numpy().tobytes()), "cpu", weights_only=True)
        self.optimizer.load_state_dict(saved)
        self.set_rate(self._factor)
