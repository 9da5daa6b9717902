"""The devices that train one fit together. Usually there is one, and none of this does anything."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as distributed

Item = TypeVar("Item")


class Team(NamedTuple):
    rank: int = 0
    size: int = 1

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def add_up(self, tensors: Iterable[torch.Tensor]) -> None:
        """Each tensor becomes its sum over the team."""
        if self.size > 1 and (listed := list(tensors)):
            flat = torch.cat([tensor.reshape(-1) for tensor in listed])
            distributed.all_reduce(flat)
            for tensor, total in zip(listed, flat.split([t.numel() for t in listed]), strict=True):
                tensor.copy_(total.view(tensor.shape))

    def agree(self, epochs: int, device: torch.device) -> None:
        """Another fit's checkpoint may come or go while the team's workers look for one."""
        self.add_up([sums := torch.tensor([epochs, epochs**2], device=device)])
        if sums[0] ** 2 != self.size * sums[1]:
            raise RuntimeError("the team's workers found different checkpoints")

    def add_gradients(self, parameters: Sequence[torch.Tensor]) -> None:
        if self.size > 1:
            for parameter in parameters:
                if parameter.grad is None:  # this worker had no image of a short batch
                    parameter.grad = torch.zeros_like(parameter)
            self.add_up(p.grad for p in parameters if p.grad is not None)

    def average(self, tensors: Sequence[torch.Tensor]) -> None:
        if self.size > 1:
            self.add_up(tensor.div_(self.size) for tensor in tensors)


ALONE = Team()
