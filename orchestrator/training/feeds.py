"""Where a model's inputs come from: images that it augments itself, or features made earlier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch

from orchestrator.models import cuts
from orchestrator.models.hardware import inference_batch, to_device
from orchestrator.sweep.configuration import Phase
from orchestrator.training.augmentation import augment

if TYPE_CHECKING:
    from orchestrator.models.backbone import Backbone

Rows = Callable[[np.ndarray], np.ndarray]


class Feed(Protocol):
    @property
    def is_cheap(self) -> bool:
        """Whether scoring needs no backbone."""

    @property
    def scoring_batch(self) -> int: ...

    def __call__(self, rows: np.ndarray, epoch: int | None) -> list[torch.Tensor]:
        """One input for each branch. Epoch None means without augmentation."""


@dataclass
class ImageFeed:
    pixels: Rows  # uint8 [rows, channels, size, size]
    phase: Phase
    seed: int
    device: torch.device
    is_cheap = False

    @property
    def scoring_batch(self) -> int:
        return inference_batch(self.phase.image_size, self.device)

    def __call__(self, rows: np.ndarray, epoch: int | None) -> list[torch.Tensor]:
        images = to_device(self.pixels(rows), self.device) / 255
        images = augment(images, self.phase.augmentation, self.seed, epoch, rows)
        return [images] * len(self.phase.backbones)


@dataclass
class FeatureFeed:
    views: Sequence[Callable[[int | None], Rows]]  # for each branch, the features of an epoch
    device: torch.device
    is_cheap: bool = True

    @property
    def scoring_batch(self) -> int:
        return 256 if self.is_cheap else 32

    def __call__(self, rows: np.ndarray, epoch: int | None) -> list[torch.Tensor]:
        return [to_device(view(epoch)(rows), self.device) for view in self.views]


def batches(feed: Feed, rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(feed.scoring_batch, len(rows), feed.scoring_batch))


@torch.no_grad()
def compute_view(
    backbone: "Backbone",
    feed: ImageFeed,
    rows: np.ndarray,
    epoch: int | None,
    cut: int | None = None,
) -> np.ndarray:
    """float32 [rows, features]"""
    images = (feed(batch, epoch)[0] for batch in batches(feed, rows))
    parts = [backbone(x) if cut is None else cuts.before(backbone, x, cut) for x in images]
    return torch.cat(parts).cpu().numpy()


def fixed_features(
    features: Sequence[np.ndarray], device: torch.device, *, is_cheap: bool = True
) -> FeatureFeed:
    """For each branch, the same array in every epoch."""

    def view(array: np.ndarray) -> Callable[[int | None], Rows]:
        return lambda epoch: array.__getitem__

    return FeatureFeed(list(map(view, features)), device, is_cheap)
