"""A configuration's fold models, from a study or an exported folder, as one ensemble."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from orchestrator.data.scan import Scan, in_threads, scan
from orchestrator.inference.assembly import trunks
from orchestrator.storage import Location
from orchestrator.study.arrays import Tensors, read_tensors
from orchestrator.study.backbones import BackboneFacts, Backbones
from orchestrator.study.ledger import Ledger
from orchestrator.sweep.configuration import Configuration
from orchestrator.training.classifier import Classifier
from orchestrator.training.feeds import ImageFeed
from orchestrator.training.hardware import default_device, keep_freed_memory
from orchestrator.training.loop import predict

IMAGES_AT_ONCE = 64


@dataclass
class Model:
    configuration: Configuration
    classes: Sequence[str]
    channels: int
    synthetic: bool
    backbones: list[BackboneFacts]
    backbone_folder: Location
    fold_states: list[Callable[[], Tensors]]

    @classmethod
    def from_study(cls, ledger: Ledger, config_id: str) -> "Model":
        store, configuration = ledger.store, Configuration(ledger.settings[config_id])

        def reader(fold: int) -> Callable[[], Tensors]:
            result = ledger.with_weights(config_id, fold)
            assert result is not None
            return lambda: read_tensors(store.weights / str(result.weights), f"{config_id}/")

        return cls(
            configuration,
            ledger.folds.classes,
            store.info["channels"],
            store.info["synthetic"],
            Backbones(store).of(configuration.last),
            store.backbones,
            [reader(fold) for fold in range(ledger.folds.count)],
        )

    def classifier(self, folds: Sequence[int]) -> Classifier:
        phase = self.configuration.last
        parts = trunks(self.backbones, phase, self.backbone_folder)
        model = Classifier(parts, phase.head, len(folds), len(self.classes))
        for member, fold in enumerate(folds):
            model.load_member(member, self.fold_states[fold]())
        return model.requires_grad_(False).to(default_device()).eval()

    @cached_property
    def classifiers(self) -> list[Classifier]:
        """Folds that share a frozen backbone are one stack, so that it runs once for them all."""
        keep_freed_memory()
        folds = range(len(self.fold_states))
        if self.configuration.backbone_is_pristine:
            return [self.classifier(folds)]
        return [self.classifier([fold]) for fold in folds]

    def feed(self, pixels: np.ndarray) -> ImageFeed:
        return ImageFeed(pixels.__getitem__, self.configuration.last, 0, default_device())

    def images(self, pixels: np.ndarray) -> torch.Tensor:
        return self.feed(pixels)(np.arange(len(pixels)), None)[0]

    def fold_probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """[folds, images, classes]"""
        feed, rows, loss = self.feed(pixels), np.arange(len(pixels)), self.configuration.last.loss
        return np.concatenate([predict(model, feed, rows, loss) for model in self.classifiers])

    def read(self, files: Sequence[str]) -> Iterator[Scan]:
        size = self.configuration.last.image_size
        parts = (files[i : i + IMAGES_AT_ONCE] for i in range(0, len(files), IMAGES_AT_ONCE))
        return in_threads(lambda part: scan(part, [size], self.channels), parts)

    def score(self, files: Sequence[str]) -> tuple[np.ndarray, pd.DataFrame]:
        """The folds' mean probabilities, [files, classes], and what decoding showed."""
        scores, facts = [], []
        for batch in self.read(files):
            scores.append(self.fold_probabilities(*batch.pixels.values()).mean(0))
            facts += batch.facts
        return np.concatenate(scores), pd.DataFrame(facts)
