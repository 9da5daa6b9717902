"""Calibration and operating points, never scored on the images that set them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from orchestrator.reporting.frames import estimate
from orchestrator.reporting.model import Block
from orchestrator.stats.decisions import Wishes, decide
from orchestrator.stats.estimates import Estimates
from orchestrator.stats.findings import IGNORED
from orchestrator.stats.tasks import Multilabel
from orchestrator.stats.thresholds import cross_parts

LOSSES = ("calibration_error", "log_loss", "brier")


def _tables(
    block: Block,
    tempered: np.ndarray,
    thresholds: np.ndarray,
    wanted: Mapping[str, float],
    whole: tuple[float, list[float]],
) -> Iterator[tuple[str, pd.DataFrame]]:
    """`tempered` and `thresholds` have a row for each of the block's."""
    about, task = {"config_id": block.ids, "split": block.split}, block.task
    losses = [name for name in LOSSES if name in task.metrics.every]
    after = replace(block, fetchers=[tempered.view])
    sides = {"before": block, "after": after}
    values = {
        f"{name}_{when}": one.scores(name)[:, 0] for name in losses for when, one in sides.items()
    }
    yield "calibrated", pd.DataFrame(about | {"temperature": whole[0]} | values)
    positive, negative = task.sides(block.labels)
    drawn = block.cohort.groups[block.rows], block.cohort.weights[block.rows]
    for index, (name, share) in enumerate(wanted.items()):
        k = task.classes.index(name)
        marks = (2 * positive[:, [k]] + negative[:, [k]] - 1).astype(np.int8)
        marks[np.isnan(thresholds[:, index])] = IGNORED  # no other fold had the class
        found = Estimates.of(
            *(Multilabel((name,)), marks, block.folds, tempered[None, :, [k]], *drawn),
            repeats=block.repeats,
            thresholds=np.nan_to_num(thresholds[None, :, [index]]),
        )
        columns = estimate("sensitivity", found.per_class("recall")[:, 0])
        columns |= estimate("specificity", found.per_class("specificity")[:, 0])
        point = {"label": name, "wanted": share, "threshold": whole[1][index]}
        yield "operating_points", pd.DataFrame(about | point | columns)


def decision_tables(
    own: Block, others: Sequence[Block], wishes: Wishes
) -> Iterator[tuple[str, pd.DataFrame]]:
    """For one configuration: its held-out predictions, and its test and external sets."""
    scores, task, wanted = own.probabilities[0], own.task, wishes.sensitivities

    def fitted(rows: np.ndarray) -> tuple[float, list[float]]:
        return decide(task, own.labels[rows], scores[rows], own.repeats[rows], wishes)

    tempered, thresholds = np.empty(scores.shape), np.empty((len(scores), len(wanted)))
    parts = list(cross_parts(own.folds, own.cohort.groups[own.rows], own.repeats))
    if not all(len(rest) for _, rest in parts):  # one patient
        return
    for rows, rest in parts:
        temperature, thresholds[rows] = fitted(rest)
        tempered[rows] = task.temper(scores[rows], temperature)
    whole = fitted(np.arange(len(scores)))
    yield from _tables(own, tempered, thresholds, wanted, whole)
    for block in others:
        same = np.tile(whole[1], (len(block.rows), 1))
        yield from _tables(
            block, task.temper(block.probabilities[0], whole[0]), same, wanted, whole
        )
