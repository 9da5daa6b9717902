"""Augments a whole batch: a user's own function, one resampling, and then the tones."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from orchestrator.models.seeding import seed_all, seeded
from orchestrator.sweep import parts
from orchestrator.sweep.configuration import Augmentation
from orchestrator.training.draws import augmentation_draws, image_seed

GREY = (0.2989, 0.587, 0.114)


def transforms(settings: Augmentation, draws: np.ndarray) -> np.ndarray:
    """[images, 2, 3]: where each output pixel is read from, with the image spanning -1 to 1."""
    turn, across, down, zoom, shear, mirror_x, mirror_y = draws.T
    angle, slant = np.radians(turn * settings.rotate), np.tan(np.radians(shear * settings.shear))
    scale = 1 + zoom * settings.zoom
    x = scale * np.where(settings.flip_x & (mirror_x > 0), -1, 1)
    y = scale * np.where(settings.flip_y & (mirror_y > 0), -1, 1)
    cos, sin = np.cos(angle), np.sin(angle)
    rows = [
        [cos * x, (cos * slant - sin) * y, 2 * across * settings.shift_x],
        [sin * x, (sin * slant + cos) * y, 2 * down * settings.shift_y],
    ]
    return np.array(rows, np.float32).transpose(2, 0, 1).copy()


def resample(images: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def retone(images: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
    """torchvision's brightness, contrast and gamma, which it has only for one factor a call."""
    brightness, contrast, gamma = factors.T[..., None, None, None]
    images = (images * brightness).clamp(0, 1)
    grey = (
        sum(w * band for w, band in zip(GREY, images.split(1, 1), strict=False))
        if images.shape[1] > 1
        else images
    )
    mean = grey.mean((1, 2, 3), keepdim=True)  # type: ignore[union-attr]
    return mean.lerp(images, contrast).clamp(0, 1) ** gamma


def own_augmentation(
    images: torch.Tensor, part: str, seed: int, epoch: int, rows: np.ndarray
) -> list[torch.Tensor]:
    """An image at a time, with every usual source of chance seeded by that image and epoch."""
    function, changed = parts.load(part), []
    with seeded(0):
        for image, row in zip(images.cpu().split(1), rows.tolist(), strict=True):
            seed_all(own := image_seed(seed, epoch, row))
            changed.append(function(image.clone(), torch.Generator().manual_seed(own + 1)))
    return changed


def drawn(settings: Augmentation, seed: int, epoch: int, rows: np.ndarray) -> list[np.ndarray]:
    """What `apply` takes, each with a row for each image."""
    arrays = [transforms(settings, augmentation_draws(seed, epoch, rows))] if settings.moves else []
    if any(settings.tones):
        draws = augmentation_draws(seed, epoch, rows, tones=True)[:, : len(settings.tones)]
        arrays.append((1 + draws * settings.tones).astype(np.float32))
    return arrays


def apply(images: torch.Tensor, draws: Sequence[torch.Tensor]) -> torch.Tensor:
    for values in draws:
        images = resample(images, values) if values.ndim == 3 else retone(images, values)
    return images


def augment(
    images: torch.Tensor, settings: Augmentation, seed: int, epoch: int | None, rows: np.ndarray
) -> torch.Tensor:
    """`images` is float [rows, channels, size, size]. Epoch None leaves them as they are."""
    if epoch is None:
        return images
    if settings.part:
        images = torch.cat(own_augmentation(images, settings.part, seed, epoch, rows)).float()
    return apply(images, list(map(torch.from_numpy, drawn(settings, seed, epoch, rows))))
