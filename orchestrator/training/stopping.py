"""Early stopping, for each member of a stack by itself."""

from collections.abc import Sequence

import torch

from orchestrator.models.classifier import Classifier


class EarlyStopping:
    def __init__(self, model: Classifier, patience: Sequence[int]) -> None:
        self.model = model
        self.patience = torch.tensor(patience)
        self.lowest = torch.full((len(patience),), torch.inf)
        self.waited = torch.zeros(len(patience), dtype=torch.int64)
        self.best = {name: t.to("cpu", copy=True) for name, t in model.own_tensors().items()}

    @property
    def stopped(self) -> torch.Tensor:
        return self.waited >= self.patience

    def _copy(self, member: int, *, to_model: bool) -> None:
        best = self.model.member_tensors(member, self.best)
        for name, live in self.model.member_tensors(member).items():
            target, source = (live, best[name]) if to_model else (best[name], live)
            target.copy_(source)

    def update(self, losses: torch.Tensor) -> None:
        """`losses` is each member's loss on the inner split."""
        better = (losses < self.lowest) & ~self.stopped
        self.lowest[better] = losses[better]
        self.waited += 1
        self.waited[better] = 0
        for member in better.nonzero().flatten().tolist():
            self._copy(member, to_model=False)

    def restore_best(self) -> None:
        """A member that never had a finite loss is left as it is: diverged."""
        for member in self.lowest.isfinite().nonzero().flatten().tolist():
            self._copy(member, to_model=True)

    def tensors(self) -> dict[str, torch.Tensor]:
        return {"lowest": self.lowest, "waited": self.waited, **self.best}
