"""One configuration's fold models, ready to score images."""

from copy import deepcopy
from functools import cached_property

import numpy as np
import torch

from orchestrator.allocator import keep_freed_memory
from orchestrator.inference.saved import SavedMember, mixed_up
from orchestrator.models.assembly import learned_names, trunks
from orchestrator.models.classifier import Classifier, StateError, Trunk
from orchestrator.scheduling.views import View
from orchestrator.stats.tasks import Task
from orchestrator.training.devices import Device
from orchestrator.training.feeds import Feed, ImageFeed, fixed_features
from orchestrator.training.scoring import compute_view, predict


class Member:
    def __init__(self, saved: SavedMember, task: Task, fast: bool, device: Device) -> None:
        self.saved, self.task, self.device = saved, task, device
        # However it was trained: each kind of processor rounds 16 bits in its own way.
        precision = "auto" if fast else "fp32"
        self.phase = saved.configuration.last.model_copy(update={"precision": precision})
        self.framing = self.phase.framing

    def _classifier(self, parts: list[Trunk], folds: list[int]) -> Classifier:
        model = Classifier(parts, self.phase.head, len(folds), len(self.task.classes))
        learned = learned_names(parts, self.saved.configuration)
        for member, fold in enumerate(folds):
            try:
                model.load_member(member, self.saved.fold_states[fold](), learned)
            except StateError as error:
                raise mixed_up(self.saved.backbone_folder, f"fold {fold} {error}") from None
        return model.requires_grad_(False).to(self.device.place).eval()

    @cached_property
    def classifiers(self) -> list[Classifier]:
        """Folds that share a frozen backbone are one stack, so that it runs once for them all."""
        keep_freed_memory()
        parts = trunks(self.saved.backbones, self.saved.configuration, self.saved.backbone_folder)
        for backbone in filter(None, (part.backbone for part in parts)):
            backbone.configure(self.phase)
        if self.saved.configuration.backbone_is_pristine:
            return [self._classifier(parts, list(self.saved.fold_states))]
        # Copying a backbone is several times as fast as building one.
        return [self._classifier(deepcopy(parts), [fold]) for fold in self.saved.fold_states]

    def _feed(self, pixels: np.ndarray) -> ImageFeed:
        return ImageFeed(self.device.reader(pixels.__getitem__), self.phase, 0, self.device)

    def images(self, pixels: np.ndarray) -> torch.Tensor:
        return self.device.upload(pixels) / 255

    def fold_probabilities(self, pixels: np.ndarray, views: dict[str, np.ndarray]) -> np.ndarray:
        """[its folds, images, classes]. `views` holds what frozen layers made of these pixels."""
        images, rows = self._feed(pixels), np.arange(len(pixels))
        feed: Feed = images
        branches = self.classifiers[0].parts
        pristine = self.saved.configuration.backbone_is_pristine
        if pristine or all(branch.cut is not None for branch in branches):
            shared = []
            for facts, branch in zip(self.saved.backbones, branches, strict=True):
                if (key := View(facts, self.phase, branch.cut).folder(None)) not in views:
                    assert branch.backbone is not None
                    views[key] = compute_view(branch.backbone, images, rows, None, branch.cut)
                shared.append(views[key])
            feed = fixed_features(shared, self.device, is_cheap=pristine)
        loss = self.task.loss(self.phase.loss)
        return np.concatenate([predict(one, feed, rows, loss) for one in self.classifiers])
