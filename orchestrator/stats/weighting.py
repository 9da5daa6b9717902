"""What each loss makes a class weigh."""

import numpy as np

from orchestrator.stats.names import Loss


def class_weights(loss: Loss, counts: np.ndarray, focus: int, c: float) -> np.ndarray:
    """[2, classes]: the weight of a positive and of a negative, from their counts in training."""
    share = counts[0] / np.maximum(counts.sum(0), 1)
    weights = np.stack([1 - share, share]) if loss.balanced else np.ones(counts.shape)
    weights[0, focus] *= c
    return weights
