"""Where a model's inputs come from: images that it augments itself, or features made earlier."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from orchestrator.models.hardware import inference_batch
from orchestrator.sweep.configuration import Phase
from orchestrator.training import augmentation
from orchestrator.training.devices import Device, Reader

Batch = Sequence[torch.Tensor]  # each with a row for each image


class Feed(Protocol):
    device: Device

    @property
    def is_cheap(self) -> bool:
        """Whether scoring needs no backbone."""

    @property
    def scoring_batch(self) -> int: ...

    def read(self, batches: Sequence[np.ndarray], epoch: int | None) -> Iterator[Batch]:
        """All that differs between batches, on the device. Epoch None means no augmentation."""

    def inputs(self, batch: Batch) -> list[torch.Tensor]:
        """One for each branch. This is part of the step, so it may use nothing but `batch`."""


@dataclass
class ImageFeed:
    pixels: Reader  # uint8 [rows, channels, size, size]
    phase: Phase
    seed: int
    device: Device
    is_cheap = False

    @property
    def scoring_batch(self) -> int:
        return inference_batch(self.phase.image_size, self.device.place)

    def read(self, batches: Sequence[np.ndarray], epoch: int | None) -> Iterator[Batch]:
        if epoch is None or not self.phase.augmentation.active:
            return zip(self.pixels(batches))
        settings, pixels = self.phase.augmentation, self.pixels(batches)
        if settings.part:  # here and not in the step, which can then still be replayed
            pixels = (
                self._own(one, epoch, rows) for one, rows in zip(pixels, batches, strict=True)
            )
        arrays = augmentation.drawn(settings, self.seed, epoch, np.concatenate(batches))
        draws = (self.device.upload(array).split([len(b) for b in batches]) for array in arrays)
        return zip(pixels, *draws, strict=True)

    def _own(self, pixels: torch.Tensor, epoch: int, rows: np.ndarray) -> torch.Tensor:
        part = self.phase.augmentation.part
        changed = augmentation.own_augmentation(pixels / 255, part, self.seed, epoch, rows)
        return self.device.upload(torch.cat(changed).float())

    def inputs(self, batch: Batch) -> list[torch.Tensor]:
        images = batch[0] if batch[0].is_floating_point() else batch[0] / 255
        images = augmentation.apply(images, batch[1:])
        return [images] * len(self.phase.backbones)


@dataclass
class FeatureFeed:
    views: Sequence[Callable[[int | None], Reader]]  # for each branch, the features of an epoch
    device: Device
    is_cheap: bool = True

    @property
    def scoring_batch(self) -> int:
        return 256 if self.is_cheap else 64

    def read(self, batches: Sequence[np.ndarray], epoch: int | None) -> Iterator[Batch]:
        return zip(*(view(epoch)(batches) for view in self.views), strict=True)

    def inputs(self, batch: Batch) -> list[torch.Tensor]:
        return list(batch)


def fixed_features(
    features: Sequence[np.ndarray], device: Device, *, is_cheap: bool = True
) -> FeatureFeed:
    """For each branch, the same array in every epoch."""

    def view(array: np.ndarray) -> Callable[[int | None], Reader]:
        return lambda epoch: device.reader(array.__getitem__)

    return FeatureFeed(list(map(view, features)), device, is_cheap)
