"""Where a model's inputs come from: images that it augments itself, or features made earlier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from orchestrator.sweep.configuration import Phase
from orchestrator.training.augmentation import augment
from orchestrator.training.hardware import inference_batch, to_device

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
    is_cheap = True
    scoring_batch = 256

    def __call__(self, rows: np.ndarray, epoch: int | None) -> list[torch.Tensor]:
        return [to_device(view(epoch)(rows), self.device) for view in self.views]


@torch.no_grad()
def compute_view(
    backbone: torch.nn.Module, feed: ImageFeed, rows: np.ndarray, epoch: int | None
) -> np.ndarray:
    """float32 [rows, features]"""
    batches = np.split(rows, range(feed.scoring_batch, len(rows), feed.scoring_batch))
    return torch.cat([backbone(feed(batch, epoch)[0]) for batch in batches]).cpu().numpy()
