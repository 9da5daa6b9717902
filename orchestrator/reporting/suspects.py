"""Images whose label the good configurations confidently dispute."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from orchestrator.reporting.model import Block
from orchestrator.stats.metrics import SMALLEST_PROBABILITY
from orchestrator.stats.ranking import ratio

MOST_JUDGES = 10
CONFIDENT = 0.9


def _evidence(scores: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """[images, classes]: the log of how much likelier each score is with the class than without.

    A probability also reflects how rare the class is and how the loss weighed it, and this does
    not. The logits of each side are taken to be normal, with one spread.
    """
    logits = logit(scores.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))
    means = ratio((logits * sides).sum(1), sides.sum(1))
    spread = ratio(((logits - means[:, None]) ** 2 * sides).sum((0, 1)), sides.sum((0, 1)))
    slope = np.maximum(means[0] - means[1], 0) / np.maximum(spread, SMALLEST_PROBABILITY)
    return slope * (logits - means.mean(0))


def suspect_table(judges: Block) -> pd.DataFrame:
    """From held-out predictions, so no judge has learned the label that it disputes."""
    task, (rows, image) = judges.task, np.unique(judges.rows, return_inverse=True)
    sums = np.zeros((2, len(rows), len(task.classes)))
    for one in map(judges.only, judges.ids):
        np.add.at(sums[0], image, one.probabilities[0])
        np.add.at(sums[1], image, one.calls)
    scores, votes = sums / (len(judges.ids) * np.bincount(image)[:, None])
    positive, _ = sides = task.sides(judges.cohort.labels[rows])
    evidence, away = _evidence(scores, sides), np.where(positive, -1, 1)
    prior = logit((positive.sum(0) + 1) / (sides.sum((0, 1)) + 2))
    # Either would flag many by itself: the common side's tail, or all of a rare class.
    against = expit(np.minimum(away * evidence, away * (evidence + prior)))
    outvoted = np.where(positive, votes < 0.5, votes > 0.5)
    disputed = (
        sides.any(0) & outvoted & (against >= CONFIDENT) & np.isin(task.classes, task.covered)
    )
    found = np.flatnonzero(disputed.any(1))
    table = judges.cohort.images.iloc[rows[found]][["image", "patient", "label"]].assign(
        predicted=task.in_words(votes[found] > 0.5),
        disputed=task.in_words(disputed[found]),
        confidence=np.where(disputed, against, 0)[found].max(1, initial=0),
        judges=len(judges.ids),
    )
    return table.sort_values("confidence", ascending=False, kind="stable")
