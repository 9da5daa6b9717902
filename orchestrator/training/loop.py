"""The one training loop. A lone fit is a stack of one.

It is a generator, which pauses wherever another fit on the same device may go on.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from orchestrator.models.classifier import Classifier, State
from orchestrator.models.hardware import resolve_precision
from orchestrator.stats.tasks import Task
from orchestrator.sweep.catalog import OPTIMIZERS
from orchestrator.sweep.configuration import Phase
from orchestrator.sweep.schedules import SCHEDULES
from orchestrator.training import CURVE_EPOCHS, draws
from orchestrator.training.devices import Lane, Pause, Step, Steps
from orchestrator.training.feeds import Batch, Feed
from orchestrator.training.losses import StackLoss
from orchestrator.training.optimizers import StackOptimizer
from orchestrator.training.scoring import logits_of, predict
from orchestrator.training.stopping import EarlyStopping
from orchestrator.training.team import ALONE, Team

CHECKPOINT_SECONDS = 60.0
IMAGES_FOR_BATCH_NORM = 256
# Each batch that waits for a GPU holds a pinned buffer.
MOST_STEPS_AHEAD = 64


@dataclass(frozen=True)
class Split:
    """One fold, as rows of the study's images."""

    task: Task
    labels: np.ndarray
    focus: int
    seed: int
    fold: int
    train: np.ndarray
    inner: np.ndarray
    validation: np.ndarray
    first_epoch: int = 0  # earlier phases used the epochs before it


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
        counts = split.task.sides(split.labels[split.train]).sum(1)
        kind = split.task.loss(self.phase.loss)
        self.loss = StackLoss(kind, phases, counts, split.focus, model.device)
        half = resolve_precision(self.phase.precision, model.device) == "fp16"
        self.optimizer = StackOptimizer(
            model,
            phases,
            fp16=half and self.phase.trainable != "head",
            capturable=feed.device.is_gpu,
            scales=model.rate_scales(self.phase.layer_decay),
        )
        patience = [phase.early_stopping for phase in phases]
        self.stopping = EarlyStopping(model, patience) if all(patience) else None
        self.epochs = self.schedule.epochs(self.run)
        # [epochs, members]: training loss, held-out log loss and the task's own metric.
        self.history = torch.full((self.epochs, len(phases), 3), torch.nan)
        self.clock = torch.zeros(2, dtype=torch.float64)  # epochs done, and seconds spent
        self._total_loss = torch.zeros(model.members, device=model.device)  # in this epoch
        self.steps_taken = 0  # by this process
        self._has_diverged = False
        self._dropped = model.dropped
        self._usual_size = self.run.batch_size if self.run.steps_per_epoch > 1 else self.run.images

    def _own_parts(self, size: int) -> Sequence[slice]:
        return self.team.share(_parts(size, self.phase.micro_batch, self.team.size))

    def _step(self, size: int, *batch: torch.Tensor) -> None:
        """One optimizer step. It may be replayed, so all that varies must arrive in `batch`."""
        end, masks = 0, len(self._dropped)
        for part in self._own_parts(size):
            start, end = end, end + part.stop - part.start
            labels, *tensors = (tensor[start:end] for tensor in batch)
            kept = dict(zip(self._dropped, tensors[:masks], strict=True))
            loss = self.loss(self.model(self.feed.inputs(tensors[masks:]), kept), labels)
            self.optimizer.backward(loss.sum() / size)
            self._total_loss += loss.detach()
        self.team.add_gradients(self.optimizer.parameters)
        self.optimizer.step()

    def _sides(self, rows: np.ndarray) -> torch.Tensor:
        sides = self.split.task.sides(self.split.labels[rows]).swapaxes(0, 1)[:, :, None]
        return self.feed.device.upload(np.ascontiguousarray(sides, np.float32))

    def _batches(self, index: int, batches: list[np.ndarray]) -> Iterator[Batch]:
        """This worker's part of each: labels, what dropout keeps, and then the feed's tensors."""
        split, device, rate = self.split, self.feed.device, self.phase.head.dropout
        epoch, first_step = split.first_epoch + index, index * self.run.steps_per_epoch
        own = {size: np.r_[(slice(0), *self._own_parts(size))] for size in set(map(len, batches))}
        rows = [batch[own[len(batch)]] for batch in batches]
        labels = self._sides(np.concatenate(rows)).split([len(r) for r in rows])
        for i, read in enumerate(self.feed.read(rows, epoch)):
            size, key = len(batches[i]), (split.seed, split.fold, epoch, first_step + i)
            noise = (draws.dropout_noise(*key, *site, size)[own[size]] for site in self._dropped)
            yield labels[i], *(device.upload(drawn >= rate) for drawn in noise), *read

    def _epoch(self, index: int, step: Step, lane: Lane) -> Steps[torch.Tensor]:
        """[members]: the mean training loss."""
        split, size, per_epoch = self.split, self.run.batch_size, self.run.steps_per_epoch
        epoch, first_step = split.first_epoch + index, index * per_epoch
        torch.manual_seed(draws.backbone_seed(split.seed, split.fold, epoch))
        order = draws.batch_order(split.seed, split.fold, epoch, split.train)
        batches = np.split(order, range(size, size * per_epoch, size))
        batches = batches[: self.schedule.steps(self.run) - first_step]
        self._total_loss.zero_()
        self.model.train()
        for i, batch in enumerate(self._batches(index, batches)):
            self.steps_taken += 1
            self.optimizer.set_rate(self.schedule.rate(first_step + i, self.run, self.phase.warmup))
            if len(batches[i]) == self._usual_size:
                yield step(*batch)
            else:
                self._step(len(batches[i]), *batch)
                yield Pause.STEPPED
            if (i + 1) % MOST_STEPS_AHEAD == 0:
                yield from lane.catch_up()
        self.team.add_up([self._total_loss])
        self.team.average(self.model.statistics())
        yield from lane.catch_up()
        return self._total_loss.cpu() / sum(map(len, batches))

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return predict(self.model, self.feed, rows, self.loss.kind, self.team)

    def _plot(self, index: int, probabilities: np.ndarray) -> None:
        """For the learning curves alone: the fold that is scored never steers training."""
        task = self.split.task
        scores = task.pool([task.fold(self.split.labels[self.split.validation], probabilities)])
        values = [scores.overall(metric) for metric in ("log_loss", task.metrics.curve)]
        self.history[index, :, 1:] = torch.tensor(np.hstack(values))

    def _review(self, index: int, losses: torch.Tensor) -> None:
        """Ends an epoch."""
        self.history[index, :, 0] = losses
        plotted_later = index + 1 == self.epochs and not self.stopping
        if not plotted_later and (self.feed.is_cheap or (index + 1) % CURVE_EPOCHS == 0):
            self._plot(index, self.predict(self.split.validation))
        going = losses.isfinite() | self.optimizer.scaler.is_enabled()
        if self.stopping:
            self.history[index, self.stopping.stopped] = torch.nan
            labels = self._sides(self.split.inner)
            inner = self.loss(logits_of(self.model, self.feed, self.split.inner, self.team), labels)
            self.stopping.update(inner.cpu())
            going &= ~self.stopping.stopped
        self._has_diverged = not going.any()

    @property
    def epochs_done(self) -> int:
        return int(self.clock[0])

    @property
    def is_over(self) -> bool:
        stopped = self.stopping is not None and bool(self.stopping.stopped.all())
        return stopped or self._has_diverged or self.epochs_done >= self.epochs

    def _stepping(self, lane: Lane, kind: str) -> AbstractContextManager[Step]:
        function = partial(self._step, self._usual_size)
        if self.feed.device.is_gpu and self.phase.optimizer not in OPTIMIZERS:
            self.feed.device.eager[kind] = "an optimizer of your own may keep its state in Python"
        alone = self.team.size == 1  # a team's step waits for its other workers
        return closing(lane.step(function, self, kind) if alone else Step(function))

    def rehearse(self, lane: Lane, kind: str) -> Steps[None]:
        """Takes the first epoch's steps over and over, to be timed."""
        with self._stepping(lane, kind) as step:
            while True:
                yield from self._epoch(0, step, lane)

    def advance(
        self, lane: Lane, kind: str, checkpoint: Callable[[State], object], pause: int | None = None
    ) -> Steps[None]:
        """Trains to the end, or until it has done `pause` epochs.

        Fits of one `kind` take the same steps, and so can all be replayed or cannot.
        """
        with self._stepping(lane, kind) as step:
            due, saved = False, time.monotonic()
            while not self.is_over and (index := self.epochs_done) != pause:
                if due and self.team.rank == 0:
                    yield from lane.aside(partial(checkpoint, self.state()))
                    saved = time.monotonic()
                start, spent = time.monotonic(), lane.clock()
                self._review(index, (yield from self._epoch(index, step, lane)))
                self.clock += torch.tensor([1, lane.clock() - spent])
                if step.seconds:
                    self.clock[1] = step.seconds * self.run.steps_per_epoch * (index + 1)
                # Saving now if the next epoch would pass the limit keeps any loss within it.
                now = time.monotonic()
                due = (now - saved) + (now - start) >= CHECKPOINT_SECONDS

    @torch.no_grad()
    def _measure_batch_norm(self) -> None:
        """In mid-training its statistics lag the weights, which would spoil a pause's score."""
        learning = (module for module in self.model.train().modules() if module.training)
        if norms := [module for module in learning if isinstance(module, torch.nn.BatchNorm2d)]:
            for norm in norms:
                norm.reset_running_stats()
                norm.momentum = None  # the mean over the batches
            split, part = (
                self.split,
                _parts(self._usual_size, self.phase.micro_batch, self.team.size)[0],
            )
            size = part.stop - part.start
            order = draws.batch_order(split.seed, split.fold, split.first_epoch, split.train)
            count = min(len(order) // size, math.ceil(IMAGES_FOR_BATCH_NORM / size))
            for batch in self.feed.read(np.split(order[: count * size], count), None):
                self.model(self.feed.inputs(batch))

    def conclude(self) -> None:
        """Readies the model for scoring, at its end or a pause. It cannot go on after this."""
        if not self.is_over:
            self._measure_batch_norm()
        elif self.stopping:
            self.stopping.restore_best()

    def close_curves(self, probabilities: np.ndarray) -> np.ndarray:
        """[members, epochs, 3], given the held-out predictions at its end or its pause."""
        done = self.epochs_done
        if done and not (self.stopping and self.is_over):
            self._plot(done - 1, probabilities)
        return self.history[:done].transpose(0, 1).numpy()

    def _in_place(self) -> dict[str, torch.Tensor]:
        stopping = self.stopping.tensors() if self.stopping else {}
        return {
            "clock": self.clock,
            **{f"model/{name}": tensor for name, tensor in self.model.own_tensors().items()},
            **{f"stopping/{name}": tensor for name, tensor in stopping.items()},
        }

    def state(self) -> State:
        """All that going on needs: every draw and rate follows from the epoch."""
        moments = {f"optimizer/{name}": t for name, t in self.optimizer.tensors().items()}
        tensors = (
            self._in_place() | moments | {"total_loss": self._total_loss, "history": self.history}
        )
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    def restore(self, state: State) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in state.items()}
        self._total_loss.copy_(tensors.pop("total_loss", torch.zeros(())))
        # The state may be that of a fit with other epochs.
        history = tensors.pop("history")[: self.epochs]
        self.history[: len(history)] = history
        for name, tensor in self._in_place().items():
            tensor.copy_(tensors.pop(name))
        self.optimizer.load({name.removeprefix("optimizer/"): t for name, t in tensors.items()})

    @contextmanager
    def at_another_rate(self) -> Iterator[None]:
        self.optimizer.set_rate((factor := self.optimizer.factor) / 2)
        yield
        self.optimizer.set_rate(factor)

    def output_bias(self) -> np.ndarray:
        return self.model.parts[0].head.layers[-1].get_parameter("bias").detach().cpu().numpy()
