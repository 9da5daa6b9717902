"""Trains one pack and commits its results. This is what a trial does, and it needs no Ray."""

import platform
import time
import uuid
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from orchestrator.data.folds import TEST
from orchestrator.models.assembly import trunks
from orchestrator.models.classifier import Classifier, fuse
from orchestrator.models.hardware import device_name, resolve_precision
from orchestrator.scheduling.packing import Pack
from orchestrator.study.arrays import read_tensors, with_prefix, write_tensors
from orchestrator.study.backbones import Backbones
from orchestrator.study.cache import Shards, pixel_shards, view_shards
from orchestrator.study.results import Result
from orchestrator.study.store import Store
from orchestrator.text import short_hash
from orchestrator.training import TRAINING_VERSION
from orchestrator.training.feeds import (
    FeatureFeed,
    Feed,
    ImageFeed,
    Rows,
    compute_view,
    fixed_features,
)
from orchestrator.training.loop import Split, Training, predict
from orchestrator.training.team import ALONE, Team
from orchestrator.version import __version__

MOST_BYTES_OF_OWN_FEATURES = 10**9


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "timm")}
    return {"cxr-orchestrator": __version__, "Python": platform.python_version(), **libraries}


class PackRun:
    def __init__(self, store: Store, pack: Pack, device: torch.device, team: Team = ALONE) -> None:
        self.team = team
        self.store, self.pack, self.device, self.phase = store, pack, device, pack.phase
        self.facts = Backbones(store).of(self.phase)
        self.shards = cache(partial(view_shards, store))
        self.own_feature_seconds = 0.0
        key = short_hash([TRAINING_VERSION, pack.starts, [fit.key for fit in pack.fits]])
        self.checkpoint = store.checkpoints / f"{key}.safetensors"

    def _model(self) -> Classifier:
        folds, pack = self.store.folds, self.pack
        folder = None if pack.is_heads_alone else self.store.backbones
        parts = trunks(self.facts, pack.configuration, folder)
        model = Classifier(parts, self.phase.head, len(pack.fits), len(folds.classes))
        if not pack.starts[0]:
            model.initialise(folds.seed, pack.fold)
        read = cache(lambda name: read_tensors(self.store.weights / name))
        for member, (fit, files) in enumerate(zip(pack.fits, pack.starts, strict=True)):
            pairs = zip(fit.configuration.parents, files, strict=True)
            if states := [with_prefix(read(file), f"{parent.id}/") for parent, file in pairs]:
                model.load_member(
                    member, fuse(states, self.phase.head) if states[1:] else states[0]
                )
        return model.to(self.device).eval()

    def _view_rows(self, branch: int, epoch: int | None) -> Rows:
        return self.shards(self.pack.views[branch].folder(epoch)).take

    def _feed(self, model: Classifier) -> Feed:
        store, phase = self.store, self.phase
        if self.pack.views:
            views = [cache(partial(self._view_rows, i)) for i in range(len(self.facts))]
            return FeatureFeed(views, self.device, self.pack.is_heads_alone)
        pixels = pixel_shards(store, store.info, phase.image_size)
        images = ImageFeed(pixels.take, phase, store.folds.seed, self.device)
        size = 4 * pixels.images * sum(facts.width(phase.head.pool) for facts in self.facts)
        if not (
            phase.has_fixed_features and self.pack.epochs and size <= MOST_BYTES_OF_OWN_FEATURES
        ):
            return images
        start, rows = time.perf_counter(), np.arange(pixels.images)
        own = [compute_view(b.backbone, images, rows, None) for b in model.parts if b.backbone]
        self.own_feature_seconds = time.perf_counter() - start
        for branch in model.parts:
            branch.cut = None
        return fixed_features(own, self.device)

    def _split(self) -> Split:
        folds, fold = self.store.folds, self.pack.fold
        train, inner = folds.training_rows(fold, early_stopping=bool(self.phase.early_stopping))
        common = folds.labels, len(folds.classes), folds.focus, folds.seed, fold
        return Split(*common, train, inner, folds.rows(fold), self.pack.epochs.start)

    def _views(self, epochs: range) -> list[Shards]:
        return [self.shards(v.folder(e)) for v in self.pack.views for e in v.epochs(epochs)]

    def _measured(self, model: Classifier, trained: float, scored: float) -> dict[str, float]:
        """Seconds are one member's share. `scored` is for one image."""
        members, own = model.members, self.own_feature_seconds
        heads = sum(p.numel() for b in model.parts for p in b.head.parameters()) // members
        backbones = [p for b in model.parts if b.backbone for p in b.backbone.parameters()]
        plain = own + sum(shards.seconds() for shards in self._views(range(0)))
        return {
            "train_seconds": trained / members,
            "feature_seconds": own + sum(s.seconds() for s in self._views(self.pack.epochs)),
            "test_ms_per_image": 1000 * (scored + plain / self.store.info["images"]),
            "parameters": heads + sum(facts.parameters for facts in self.facts),
            "trainable_parameters": heads + sum(p.numel() for p in backbones if p.requires_grad),
            "stored_weights": sum(tensor.numel() for tensor in model.member_tensors(0).values()),
        }

    def _provenance(self) -> dict[str, Any]:
        views = self._views(self.pack.epochs)
        used = {s.read(i)[1]["precision"] for s in views for i in range(len(s.ranges))}
        return {
            "precision": "+".join(sorted(used))
            or resolve_precision(self.phase.precision, self.device),
            "device": device_name(self.device),
            "threads": torch.get_num_threads(),
            "workers": self.team.size,
            "gpus": self.pack.resources["GPU"],
            "weights": {facts.name: facts.digest for facts in self.facts},
            "training_version": TRAINING_VERSION,
            "versions": _versions(),
        }

    def _save_weights(self, model: Classifier, sound: np.ndarray) -> str:
        name = f"{uuid.uuid4().hex}.safetensors"
        tensors = {
            f"{self.pack.fits[member].configuration.id}/{key}": array
            for member in np.flatnonzero(sound)
            for key, array in model.member_state(int(member)).items()
        }
        if tensors:
            write_tensors(self.store.weights / name, tensors)
        return name

    def run(self) -> str | None:
        """Returns the name of the file of results, which the first of a team writes."""
        model, split, fits = self._model(), self._split(), self.pack.fits
        feed = self._feed(model)
        model.standardise(feed, split.train, afresh=not self.pack.starts[0])
        training = Training(model, feed, [fit.configuration.last for fit in fits], split, self.team)
        if self.pack.epochs:
            if self.checkpoint.exists():
                training.restore(read_tensors(self.checkpoint))
            training.finish(lambda state: write_tensors(self.checkpoint, state))

        start = time.perf_counter()
        rows = np.concatenate([split.validation, self.store.folds.rows(TEST)])
        scores = predict(model, feed, rows, self.phase.loss, self.team)
        if self.team.rank:
            return None
        scored = (time.perf_counter() - start) / len(rows)
        validation, test = np.split(scores, [len(split.validation)], axis=1)
        sound = np.isfinite(scores).all((1, 2))
        history = training.close_curves(validation)
        weights = self._save_weights(model, sound)
        about = self._measured(model, float(training.clock[1]), scored), self._provenance()
        results = [
            Result(*fit.key, False, validation[i], test[i], history[i], weights, *about)
            if sound[i]
            else Result(*fit.key, True, history=history[i], measured=about[0], provenance=about[1])
            for i, fit in enumerate(fits)
        ]
        name = self.store.add_results(results)
        self.checkpoint.delete()
        return name
