"""Makes a user's code draw the same numbers each time."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_all(seed: int) -> None:
    """Every usual source of chance on the CPU."""
    for reset in (torch.default_generator.manual_seed, random.seed, np.random.seed):
        reset(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    outer = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([]):
        seed_all(seed)
        try:
            yield
        finally:
            random.setstate(outer[0])
            np.random.set_state(outer[1])
