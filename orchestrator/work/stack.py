"""Trains one stack in a lane, and commits its results."""

import platform
import uuid
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from orchestrator.data.folds import TEST
from orchestrator.models.assembly import trunks
from orchestrator.models.classifier import Classifier, State, Trunk, fuse
from orchestrator.models.hardware import resolve_precision
from orchestrator.scheduling.packing import Pack, Stack
from orchestrator.scheduling.views import View
from orchestrator.study.arrays import read_tensors, with_prefix, write_tensors
from orchestrator.study.backbones import Backbones
from orchestrator.study.cache import Shards, pixel_shards, view_shards
from orchestrator.study.ledger import FitKey
from orchestrator.study.results import Result
from orchestrator.study.store import Store
from orchestrator.sweep.labels import shown
from orchestrator.training import TRAINING_VERSION, draws
from orchestrator.training.devices import Device, Lane, Reader, Steps
from orchestrator.training.feeds import FeatureFeed, Feed, ImageFeed, fixed_features
from orchestrator.training.loop import Split, Training
from orchestrator.training.scoring import compute_view, predict, standardise
from orchestrator.training.team import ALONE, Team
from orchestrator.version import __version__
from orchestrator.work.checkpoint import Checkpoint

MOST_BYTES_OF_OWN_FEATURES = 10**9
# Copying a backbone is many times as fast as building one, and the next fit often wants the same.
_last_built: dict[tuple[object, ...], list[Trunk]] = {}


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "timm")}
    return {"cxr-orchestrator": __version__, "Python": platform.python_version(), **libraries}


class PackInputs:
    """What a pack's stacks have in common, so that it is read once."""

    def __init__(
        self,
        store: Store,
        pack: Pack,
        device: Device,
        team: Team = ALONE,
        reader: Callable[[Shards], Reader] | None = None,
    ) -> None:
        self.reader = reader or (lambda some: device.keep(some.folder, some.take, some.images))
        self.store, self.pack, self.device, self.team = store, pack, device, team
        self.facts = Backbones(store).of(pack.stacks[0].phase)
        self.shards: Callable[[str], Shards] = cache(partial(view_shards, store))
        self.pixels = pixel_shards(store, store.info, pack.stacks[0].phase.framing)
        self.seconds_to_score: float | None = None  # one image

    def trunks(self) -> list[Trunk]:
        first = self.pack.stacks[0]
        if first.is_heads_alone:
            return trunks(self.facts, first.configuration, None)
        key = self.store.backbones, first.configuration.shape, *(f.digest for f in self.facts)
        if key not in _last_built:
            _last_built.clear()
            _last_built[key] = trunks(self.facts, first.configuration, self.store.backbones)
        return deepcopy(_last_built[key])


class StackRun:
    def __init__(self, stack: Stack, shared: PackInputs) -> None:
        self.stack, self.shared, self.phase = stack, shared, stack.phase
        self.store, self.device, self.team = shared.store, shared.device, shared.team
        self.own_feature_seconds = 0.0
        self.checkpoint = Checkpoint(self.store, stack)
        self.share_trained: Callable[[], float] = lambda: 0.0  # of its steps, by this worker
        self._history: torch.Tensor | None = None  # while it trains

    def curves(self) -> dict[FitKey, np.ndarray]:
        """Each fit's [epochs done, CURVES]."""
        if self._history is None:
            return {}
        done = int(self._history[..., 0].isfinite().any(1).sum())
        return dict(
            zip(self.stack.keys, self._history[:done].transpose(0, 1).numpy().copy(), strict=True)
        )

    def _model(self) -> Classifier:
        folds, stack = self.store.folds, self.stack
        parts = self.shared.trunks()
        model = Classifier(parts, self.phase.head, len(stack.fits), len(folds.classes))
        if not stack.starts[0]:
            model.initialise(partial(draws.initial_weights, folds.seed, stack.fold))
        read = cache(lambda name: read_tensors(self.store.weights / name))
        for member, (fit, files) in enumerate(zip(stack.fits, stack.starts, strict=True)):
            pairs = zip(fit.configuration.parents, files, strict=False)  # none, to be timed
            if states := [with_prefix(read(file), f"{parent.id}/") for parent, file in pairs]:
                model.load_member(
                    member, fuse(states, self.phase.head) if states[1:] else states[0]
                )
        return model.to(self.device.place).eval()

    def _readers(self, view: View) -> Callable[[int | None], Reader]:
        """Each epoch's goes to the device now, before the pack counts its lanes."""
        shared, epochs = self.shared, view.epochs(self.stack.epochs)
        readers = {epoch: shared.reader(shared.shards(view.folder(epoch))) for epoch in epochs}
        return lambda epoch: readers.get(epoch, readers[None])

    def _feed(self, model: Classifier) -> Feed:
        phase, pixels = self.phase, self.shared.pixels
        if self.stack.views:
            views = list(map(self._readers, self.stack.views))
            return FeatureFeed(views, self.device, self.stack.is_heads_alone)
        images = ImageFeed(self.shared.reader(pixels), phase, self.store.folds.seed, self.device)
        size = 4 * pixels.images * sum(facts.width(phase.head.pool) for facts in self.shared.facts)
        if not (
            phase.has_fixed_features and self.stack.epochs and size <= MOST_BYTES_OF_OWN_FEATURES
        ):
            return images
        self.device.synchronize()
        start, rows = self.device.clock(), np.arange(pixels.images)
        own = [compute_view(b.backbone, images, rows, None) for b in model.parts if b.backbone]
        self.own_feature_seconds = self.device.clock() - start
        for branch in model.parts:
            branch.cut = None
        return fixed_features(own, self.device)

    def _split(self) -> Split:
        folds, fold = self.store.folds, self.stack.fold
        train, inner = folds.rows_for(self.phase, fold)
        common = folds.task, folds.labels, folds.focus, folds.seed, fold
        return Split(*common, train, inner, folds.rows(fold), self.stack.epochs.start)

    def _views(self, epochs: range) -> list[Shards]:
        folders = (view.folder(e) for view in self.stack.views for e in view.epochs(epochs))
        return list(map(self.shared.shards, folders))

    def _measured(self, model: Classifier, trained: float) -> dict[str, float]:
        """Seconds are one member's share."""
        members, own = model.members, self.own_feature_seconds
        scored = self.shared.seconds_to_score or 0
        heads = sum(p.numel() for b in model.parts for p in b.head.parameters()) // members
        backbones = [p for b in model.parts if b.backbone for p in b.backbone.parameters()]
        plain = own + sum(shards.seconds() for shards in self._views(range(0)))
        return {
            "train_seconds": trained / members,
            "feature_seconds": own + sum(s.seconds() for s in self._views(self.stack.epochs)),
            "test_ms_per_image": 1000 * (scored + plain / self.store.info["images"]),
            "parameters": heads + sum(facts.parameters for facts in self.shared.facts),
            "trainable_parameters": heads + sum(p.numel() for p in backbones if p.requires_grad),
            "stored_weights": sum(tensor.numel() for tensor in model.member_tensors(0).values()),
        }

    def _provenance(self) -> dict[str, Any]:
        views = self._views(self.stack.epochs)
        used = {s.read(i)[1]["precision"] for s in views for i in range(len(s.ranges))}
        return {
            "precision": "+".join(sorted(used))
            or resolve_precision(self.phase.precision, self.device.place),
            "device": self.device.name,
            "threads": torch.get_num_threads(),
            "workers": self.team.size,
            "gpus": self.shared.pack.resources["GPU"],
            "weights": {shown(facts.name): facts.version for facts in self.shared.facts},
            "training_version": TRAINING_VERSION,
            "versions": _versions(),
        }

    def _score(self, training: Training, rows: np.ndarray) -> np.ndarray:
        """A pack's first is timed, with the device to itself, and that time stands for all."""
        if is_timed := self.shared.seconds_to_score is None:
            self.device.synchronize()
        start = self.device.clock()
        scores = training.predict(rows)
        if is_timed:
            self.shared.seconds_to_score = (self.device.clock() - start) / len(rows)
        return scores

    def _commit(self, results: list[Result], weights: State, name: str, journal: str) -> str:
        if weights:
            write_tensors(self.store.weights / name, weights)
        committed = self.store.add_results(results, journal)
        if not results[0].checkpoint:
            self.checkpoint.file.delete()
        return committed

    def prepare(self, *, few_images: bool = False) -> Training:
        """With `few_images`, it is fit only for timing."""
        model, split = self._model(), self._split()
        feed = self._feed(model)
        standardise(
            model, feed, split.train[: 2 if few_images else None], afresh=not self.stack.starts[0]
        )
        phases = [fit.configuration.last for fit in self.stack.fits]
        return Training(model, feed, phases, split, self.team)

    def _advance(self, training: Training, lane: Lane) -> Steps[bool]:
        """Returns whether its state is kept, to go on after a pause or for more epochs."""
        stack, steps = self.stack, training.schedule.steps(training.run)
        if state := self.checkpoint.furthest(stack.pause or training.epochs):
            training.restore(state)
        del state
        if self.team.size > 1:
            self.team.agree(training.epochs_done, self.device.place)
        self.share_trained = lambda: training.steps_taken / steps
        self._history = training.history
        try:
            yield from training.advance(lane, stack.kind, self.checkpoint.save, stack.pause)
        finally:  # the model must not outlive its fit
            self.share_trained = partial(float, self.share_trained())
            self._history = None
        may_grow = stack.configuration.course != stack.configuration.id and not stack.fits[1:]
        if self.team.rank or (training.is_over and not may_grow):
            return False
        return (yield from lane.aside(partial(self.checkpoint.keep, training.state())))

    def train(self, lane: Lane) -> Steps[str | None]:
        """Returns the path of the file of results, which the first of a team writes."""
        training, fits = self.prepare(), self.stack.fits
        model, split = training.model, training.split
        if lane.is_first:  # scoring may take more memory than training does
            predict(model, training.feed, split.train[:1], training.loss.kind)
        is_kept = bool(self.stack.epochs) and (yield from self._advance(training, lane))
        has_ended = training.is_over or not self.stack.epochs
        if self.stack.epochs:
            training.conclude()

        test_rows = self.store.folds.rows(TEST)[: None if has_ended else 0]
        scores = self._score(training, np.concatenate([split.validation, test_rows]))
        if self.team.rank:
            return None
        validation, test = np.split(scores, [len(split.validation)], axis=1)
        sound = np.isfinite(scores).all((1, 2))
        history, name = training.close_curves(validation), f"{uuid.uuid4().hex}.safetensors"
        weights = {
            f"{fits[member].configuration.id}/{key}": array
            for member in np.flatnonzero(sound & has_ended).tolist()
            for key, array in model.member_state(member).items()
        }
        measured, made = self._measured(model, float(training.clock[1])), self._provenance()
        if is_kept and (sound.all() or not has_ended):
            made |= {
                "checkpoint": self.checkpoint.file.name,
                "course": fits[0].configuration.course,
            }
        stored = name if has_ended else None
        results = [
            Result(
                *fit.key,
                False,
                validation[i].view,
                test[i].view,
                history[i],
                stored,
                measured,
                made,
            )
            if sound[i]
            else Result(*fit.key, True, history=history[i], measured=measured, provenance=made)
            for i, fit in enumerate(fits)
        ]
        journal = "results" if has_ended else "pauses"
        return (yield from lane.aside(partial(self._commit, results, weights, name, journal)))


def stack_runs(store: Store, pack: Pack, device: Device, team: Team = ALONE) -> list[StackRun]:
    shared = PackInputs(store, pack, device, team)
    return [StackRun(stack, shared) for stack in pack.stacks]
