"""What each loss makes a class weigh."""

import numpy as np

from orchestrator.stats.names import LOSSES


def class_weights(loss: str, counts: np.ndarray, focus: int, c: float) -> np.ndarray:
    """[2, classes]: the weight of a positive and of a negative, from the training counts."""
    share = counts / counts.sum()
    weights = np.stack([1 - share, share]) if LOSSES[loss].balanced else np.ones((2, len(counts)))
    weights[0, focus] *= c
    return weights
