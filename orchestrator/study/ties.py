"""Ties results to the images and folds that they scored, since a result holds no names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.data.folds import TEST, Folds
from orchestrator.stats.metrics import Fold, Scores
from orchestrator.study.results import CURVES, Result
from orchestrator.text import short_hash

TIED_COLUMNS = ["image", "digest", "label", "fold"]


def tie_of(info: Mapping[str, Any], images: Mapping[str, Sequence[Any]]) -> str:
    """A key for all of a data set that a result depends on. Stored, so it must never change."""
    facts = [info["classes"], info["focus"], info["channels"], info["validation"]["seed"]]
    return short_hash([facts, *(images[name] for name in TIED_COLUMNS)])


def could_have_scored(result: Result, folds: Folds, settings: Mapping[str, Any] | None) -> bool:
    """For a result with no tie: it has the folds' sizes, and its curve knows their labels."""
    if result.diverged:
        return result.fold < folds.count
    rows = folds.rows(result.fold)
    if (len(result.validation), len(result.test)) != (len(rows), len(folds.rows(TEST))):
        return False
    # The predictions are the last epoch's, or the best one's, which a sparse curve may skip.
    curve = result.history[:, CURVES.index("log_loss")]
    may_stop = not settings or any(p.get("early_stopping") for p in (settings, *settings["then"]))
    if not len(curve) or (may_stop and np.isnan(curve).any()):
        return True
    loss = Scores([Fold(folds.labels[rows], result.validation[None])]).log_loss().item()
    return bool(np.isclose(curve, loss, rtol=1e-2, atol=1e-3).any())
