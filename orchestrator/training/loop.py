"""The one training loop. A lone fit is a stack of one."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from orchestrator.models.classifier import Classifier, State
from orchestrator.models.hardware import resolve_precision, to_device
from orchestrator.stats.metrics import Fold, Scores
from orchestrator.sweep.configuration import Phase
from orchestrator.sweep.schedules import SCHEDULES
from orchestrator.training import draws
from orchestrator.training.feeds import Feed
from orchestrator.training.losses import LOSSES, StackLoss
from orchestrator.training.optimizers import StackOptimizer
from orchestrator.training.stopping import EarlyStopping
from orchestrator.training.team import ALONE, Team

CHECKPOINT_SECONDS = 60.0
# Where scoring runs the backbone, learning curves get a point this often, and one at the end.
CURVE_EPOCHS = 5


@dataclass(frozen=True)
class Split:
    """One fold, as rows of the study's images."""

    labels: np.ndarray
    classes: int
    focus: int
    seed: int
    fold: int
    train: np.ndarray
    inner: np.ndarray
    validation: np.ndarray
    first_epoch: int = 0  # earlier phases used the epochs before it


@torch.no_grad()
def logits_of(model: Classifier, feed: Feed, rows: np.ndarray, team: Team = ALONE) -> torch.Tensor:
    """Each row is scored once, by one worker of the team."""
    model.eval()
    logits = torch.zeros(len(rows), model.members, model.classes, device=model.device)
    size = min(feed.scoring_batch, math.ceil(len(rows) / team.size))
    for start in team.share(range(0, len(rows), size)):
        logits[start : start + size] = model(feed(rows[start : start + size], None))
    team.add_up([logits])
    return logits


def predict(
    model: Classifier, feed: Feed, rows: np.ndarray, loss: str, team: Team = ALONE
) -> np.ndarray:
    """float32 [members, rows, classes]"""
    scores = LOSSES[loss].probabilities(logits_of(model, feed, rows, team))
    return scores.transpose(0, 1).cpu().numpy()


def _parts(size: int, micro_batch: int, workers: int) -> list[slice]:
    """Even parts of a batch, with two images or more for batch norm's sake."""
    count = max(1, min(workers * math.ceil(size / workers / (micro_batch or size)), size // 2))
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


class Training:
    """One phase of one stack. Its members agree on all but optimizer settings, c and patience."""

    def __init__(
        self,
        model: Classifier,
        feed: Feed,
        phases: Sequence[Phase],
        split: Split,
        team: Team = ALONE,
    ) -> None:
        self.team = team
        self.model, self.feed, self.split, self.phase = model, feed, split, phases[0]
        self.run = self.phase.run(len(split.train))
        self.schedule = SCHEDULES[self.phase.schedule]
        counts = np.bincount(split.labels[split.train], minlength=split.classes)
        self.loss = StackLoss(phases, counts, split.focus, model.device)
        half = resolve_precision(self.phase.precision, model.device) == "fp16"
        self.optimizer = StackOptimizer(model, phases, fp16=half and self.phase.trainable != "head")
        patience = [phase.early_stopping for phase in phases]
        self.stopping = EarlyStopping(model, patience) if all(patience) else None
        self.epochs = self.schedule.epochs(self.run)
        # [epochs, members]: training loss, held-out log loss and held-out accuracy.
        self.history = torch.full((self.epochs, len(phases), 3), torch.nan)
        self.clock = torch.zeros(2, dtype=torch.float64)  # epochs done, and seconds spent

    def _step(
        self, rows: np.ndarray, labels: torch.Tensor, epoch: int, number: int
    ) -> torch.Tensor:
        total = torch.zeros(self.model.members, device=labels.device)
        for part in self.team.share(_parts(len(rows), self.phase.micro_batch, self.team.size)):
            step = draws.Step(self.split.seed, self.split.fold, epoch, number, len(rows), part)
            loss = self.loss(self.model(self.feed(rows[part], epoch), step), labels[part])
            self.optimizer.backward(loss.sum() / len(rows))
            total += loss.detach()
        self.team.add_gradients(self.optimizer.parameters)
        self.optimizer.step(self.schedule.factor(number, self.run))
        return total

    def _epoch(self, index: int) -> torch.Tensor:
        """[members]: the mean training loss. Nothing waits for the device until the end."""
        split, size, per_epoch = self.split, self.run.batch_size, self.run.steps_per_epoch
        epoch = split.first_epoch + index
        torch.manual_seed(draws.backbone_seed(split.seed, split.fold, epoch))
        order = draws.batch_order(split.seed, split.fold, epoch, split.train)
        labels = to_device(split.labels[order], self.model.device)
        total, end = torch.zeros(self.model.members, device=self.model.device), 0
        self.model.train()
        for i in range(min(per_epoch, self.schedule.steps(self.run) - index * per_epoch)):
            start, end = end, len(order) if i == per_epoch - 1 else end + size
            total += self._step(order[start:end], labels[start:end], epoch, index * per_epoch + i)
        self.team.add_up([total])
        self.team.average(self.model.statistics())
        return total.cpu() / end

    def _held_out(self) -> np.ndarray:
        return predict(self.model, self.feed, self.split.validation, self.phase.loss, self.team)

    def _plot(self, index: int, probabilities: np.ndarray) -> None:
        """For the learning curves alone: the fold that is scored never steers training."""
        scores = Scores([Fold(self.split.labels[self.split.validation], probabilities)])
        self.history[index, :, 1:] = torch.tensor(np.hstack([scores.log_loss(), scores.accuracy()]))

    def _advance(self, index: int) -> bool:
        """Trains one epoch. Returns whether any member has reason to go on."""
        losses = self.history[index, :, 0] = self._epoch(index)
        plotted_later = index + 1 == self.epochs and not self.stopping
        if not plotted_later and (self.feed.is_cheap or (index + 1) % CURVE_EPOCHS == 0):
            self._plot(index, self._held_out())
        going = losses.isfinite() | self.optimizer.scaler.is_enabled()
        if self.stopping:
            self.history[index, self.stopping.stopped] = torch.nan
            labels = to_device(self.split.labels[self.split.inner], self.model.device)
            inner = self.loss(logits_of(self.model, self.feed, self.split.inner, self.team), labels)
            self.stopping.update(inner.cpu())
            going &= ~self.stopping.stopped
        return bool(going.any())

    def finish(self, checkpoint: Callable[[State], object] = lambda state: None) -> None:
        saved = time.monotonic()
        for index in range(int(self.clock[0]), self.epochs):
            start = time.monotonic()
            going = self._advance(index)
            now = time.monotonic()
            self.clock += torch.tensor([1, now - start])
            if not going:
                break
            # Saving now if the next epoch would pass the limit keeps any loss within it.
            due = (now - saved) + (now - start) >= CHECKPOINT_SECONDS
            if due and index + 1 < self.epochs and self.team.rank == 0:
                checkpoint(self.state())
                saved = time.monotonic()
        if self.stopping:
            self.stopping.restore_best()

    def close_curves(self, probabilities: np.ndarray) -> np.ndarray:
        """[members, epochs, 3], given the final held-out predictions."""
        done = int(self.clock[0])
        if done and not self.stopping:
            self._plot(done - 1, probabilities)
        return self.history[:done].transpose(0, 1).numpy()

    def _in_place(self) -> dict[str, torch.Tensor]:
        stopping = self.stopping.tensors() if self.stopping else {}
        return {
            "history": self.history,
            "clock": self.clock,
            **{f"model/{name}": tensor for name, tensor in self.model.own_tensors().items()},
            **{f"stopping/{name}": tensor for name, tensor in stopping.items()},
        }

    def state(self) -> State:
        """All that going on needs: every draw and rate follows from the epoch."""
        moments = {f"optimizer/{name}": t for name, t in self.optimizer.tensors().items()}
        return {name: t.cpu().numpy() for name, t in (self._in_place() | moments).items()}

    def restore(self, state: State) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in state.items()}
        for name, tensor in self._in_place().items():
            tensor.copy_(tensors.pop(name))
        self.optimizer.load({name.removeprefix("optimizer/"): t for name, t in tensors.items()})
