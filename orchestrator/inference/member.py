"""One configuration's fold models, ready to score images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from orchestrator.allocator import keep_freed_memory
from orchestrator.inference.assembly import trunks
from orchestrator.storage import Location
from orchestrator.study.arrays import Tensors
from orchestrator.study.backbones import BackboneFacts
from orchestrator.sweep.configuration import Configuration
from orchestrator.training.classifier import Classifier
from orchestrator.training.feeds import Feed, ImageFeed, compute_view, fixed_features
from orchestrator.training.hardware import default_device
from orchestrator.training.loop import predict


@dataclass
class Member:
    config_id: str
    configuration: Configuration
    classes: int
    backbones: list[BackboneFacts]
    backbone_folder: Location
    fold_states: dict[int, Callable[[], Tensors]]  # in an ensemble, only the folds that chose it

    @property
    def size(self) -> int:
        return self.configuration.last.image_size

    def _classifier(self, folds: list[int]) -> Classifier:
        parts = trunks(self.backbones, self.configuration, self.backbone_folder)
        model = Classifier(parts, self.configuration.last.head, len(folds), self.classes)
        for member, fold in enumerate(folds):
            model.load_member(member, self.fold_states[fold]())
        return model.requires_grad_(False).to(default_device()).eval()

    @cached_property
    def classifiers(self) -> list[Classifier]:
        """Folds that share a frozen backbone are one stack, so that it runs once for them all."""
        keep_freed_memory()
        if self.configuration.backbone_is_pristine:
            return [self._classifier(list(self.fold_states))]
        return [self._classifier([fold]) for fold in self.fold_states]

    def _feed(self, pixels: np.ndarray) -> ImageFeed:
        return ImageFeed(pixels.__getitem__, self.configuration.last, 0, default_device())

    def images(self, pixels: np.ndarray) -> torch.Tensor:
        return self._feed(pixels)(np.arange(len(pixels)), None)[0]

    def fold_probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """[its folds, images, classes]"""
        images, rows, branches = (
            self._feed(pixels),
            np.arange(len(pixels)),
            self.classifiers[0].parts,
        )
        feed: Feed = images
        if all(branch.cut is not None for branch in branches):  # the folds share the early stages
            early = [
                compute_view(b.backbone, images, rows, None, b.cut) for b in branches if b.backbone
            ]
            feed = fixed_features(early, images.device, is_cheap=False)
        loss = self.configuration.last.loss
        return np.concatenate([predict(model, feed, rows, loss) for model in self.classifiers])
