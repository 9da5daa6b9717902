"""Geometric augmentation of a whole batch in one resampling."""

import numpy as np
import torch
from torch.nn import functional

from orchestrator.sweep.configuration import Augmentation
from orchestrator.training.draws import augmentation_draws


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


def augment(
    images: torch.Tensor, settings: Augmentation, seed: int, epoch: int | None, rows: np.ndarray
) -> torch.Tensor:
    """`images` is float [rows, channels, size, size]. Epoch None leaves them as they are."""
    if epoch is None or not settings.active:
        return images
    matrices = transforms(settings, augmentation_draws(seed, epoch, rows))
    return resample(images, torch.from_numpy(matrices).to(images.device))
