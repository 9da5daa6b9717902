"""Every random draw, as a function of the data and never of the trial that makes it."""

from functools import lru_cache

import numpy as np
import torch

_AUGMENTATION, _ORDER, _WEIGHTS, _DROPOUT, _BACKBONE, _TONES, _OWN = range(10, 17)
AUGMENTATION_DRAWS = 7


def _seed(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])


@lru_cache(maxsize=8)
def _epoch_draws(seed: int, stream: int, epoch: int, images: int) -> np.ndarray:
    return np.random.default_rng([seed, stream, epoch]).uniform(-1, 1, (images, AUGMENTATION_DRAWS))


def augmentation_draws(
    seed: int, epoch: int, rows: np.ndarray, *, tones: bool = False
) -> np.ndarray:
    """[rows, draws] between -1 and 1. A longer table starts with the shorter one."""
    images = max(4096, 1 << int(rows.max(initial=0)).bit_length())
    return _epoch_draws(seed, _TONES if tones else _AUGMENTATION, epoch, images)[rows]


def image_seed(seed: int, epoch: int, row: int) -> int:
    """For a user's own augmentation."""
    return _seed(seed, _OWN, epoch, row)


def batch_order(seed: int, fold: int, epoch: int, rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng([seed, _ORDER, fold, epoch]).permutation(rows)


def initial_weights(seed: int, fold: int, layer: int, outputs: int, inputs: int) -> torch.Tensor:
    """[outputs, inputs], spread as torch.nn.Linear spreads them."""
    generator = torch.Generator().manual_seed(_seed(seed, _WEIGHTS, fold, layer, outputs, inputs))
    return torch.empty(outputs, inputs).uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)


def backbone_seed(seed: int, fold: int, epoch: int) -> int:
    """For backbones that draw for themselves, as with stochastic depth."""
    return _seed(seed, _BACKBONE, fold, epoch)


def dropout_noise(
    seed: int, fold: int, epoch: int, step: int, layer: int, width: int, images: int
) -> torch.Tensor:
    """[images, width]. Drawn for the whole batch, so that splitting it changes nothing."""
    key = seed, _DROPOUT, fold, epoch, step, layer, width
    return torch.rand(images, width, generator=torch.Generator().manual_seed(_seed(*key)))
