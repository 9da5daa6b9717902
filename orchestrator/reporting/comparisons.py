"""Each ranked configuration against the leader, paired on the images that both scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from orchestrator.reporting.model import Block, Cohort
from orchestrator.stats.intervals import ROUNDING, against_leader
from orchestrator.stats.metrics import FEWEST_PATIENTS
from orchestrator.stats.names import METRICS
from orchestrator.stats.resampling import win_share

FEWEST_AGREEING = 0.9
SMALLEST_OVERLAP = 0.1  # of the smaller source. Less would throw nearly all the evidence away


class _Shared(NamedTuple):
    """A rival's score less the leader's, on the images of both."""

    difference: float
    samples: np.ndarray
    patients: float
    images: int


def truly_shared(named_alike: np.ndarray, agree: np.ndarray) -> np.ndarray:
    """Unrelated sets can both name their images 1, 2, 3, and then share some labels by chance."""
    same = named_alike & agree
    return same & (same.sum() >= FEWEST_AGREEING * named_alike.sum())


def places_in(cohort: Cohort, other: Cohort) -> np.ndarray:
    """For each of the other's images, its row in `cohort` or -1.

    An image is the same by name and label, and between studies by its pixels too.
    """
    own, theirs = cohort.images, other.images
    if own.image.isna().any() or theirs.image.isna().any():
        return np.full(len(theirs), -1)
    rows = pd.Index(own.image).get_indexer(theirs.image)
    keys = [key for key in ("label", "digest") if key in own and key in theirs]
    agree = (own[keys].to_numpy()[rows] == theirs[keys].to_numpy()).all(1)
    return np.where(truly_shared(rows >= 0, agree), rows, -1)


def _on_shared(leader: Block, rivals: Block, metric: str) -> Iterator[tuple[str, _Shared]]:
    places = places_in(leader.cohort, rivals.cohort)[rivals.rows]
    images = leader.cohort.images.iloc[np.unique(places[shared := np.isin(places, leader.rows)])]
    if len(images) < SMALLEST_OVERLAP * min(len(np.unique(one.rows)) for one in (leader, rivals)):
        return
    their_rows = rivals.rows[shared][np.unique(places[shared], return_index=True)[1]]
    theirs = rivals.cohort.images.iloc[their_rows]
    # The one with the fewer groups knows more about the patients.
    groups = min(images.group, theirs.group, key=pd.Series.nunique).to_numpy()
    cohort = Cohort(images.assign(group=groups), leader.task, leader.cohort.seed).fitted()

    def moved(block: Block, rows: np.ndarray) -> Block:
        kept = np.isin(rows, images.index)
        return replace(block.where(kept), cohort=cohort, rows=images.index.get_indexer(rows[kept]))

    own = moved(leader, leader.rows)
    for part in (moved(part, places) for part in rivals.parts()):
        pair = [own, part]
        # Without folds, its AUC would be pooled and the other's averaged.
        for index, (block, other) in enumerate((pair[:], pair[::-1])):
            if len(np.unique(block.folds)) == 1 and not block.repeats.any():
                first = np.unique(other.rows, return_index=True)[1]
                pair[index] = replace(block, folds=other.folds[first][block.rows])
        ours, rival = (block.estimates() for block in pair)
        gaps = rival.point.overall(metric) - ours.point.overall(metric)
        samples = rival.drawn.overall(metric) - ours.drawn.overall(metric)
        patients = min(ours.patients(metric), rival.patients(metric))
        for name, gap, drawn in zip(part.ids, gaps[:, 0], samples, strict=True):
            if patients >= FEWEST_PATIENTS and np.isfinite(gap):
                yield name, _Shared(gap, drawn, patients, len(images))


def comparison_table(
    ranked: pd.Series, blocks: Sequence[Block], samples: np.ndarray, patients: np.ndarray
) -> pd.DataFrame:
    """`ranked` has the scores by id, the leader's first, and is named for their metric."""
    ids, metric, sign = ranked.index, ranked.name, METRICS[ranked.name].sign
    scores, samples, patients = ranked.to_numpy(copy=True), samples.copy(), patients.copy()
    leader = next(block.only(ids[0]) for block in blocks if ids[0] in block.ids)
    shared = np.zeros(len(ids), int)
    for block in blocks:
        if block.cohort is leader.cohort:
            shared[ids.isin(block.ids)] = len(np.unique(leader.rows))
            continue
        rivals = block.pick(np.flatnonzero(np.isin(block.ids, ids)).tolist())
        for name, found in _on_shared(leader, rivals, metric):
            row = ids.get_loc(name)
            scores[row] = scores[0] + found.difference
            samples[row] = samples[0] + found.samples[: samples.shape[1]]
            patients[row], shared[row] = found.patients, found.images
    low, high = against_leader(scores, samples, patients)
    return pd.DataFrame(
        {
            "config_id": ids,
            "leader": ids[0],
            "metric": metric,
            "difference": scores - scores[0],
            "difference_low": low,
            "difference_high": high,
            "leader_ahead": win_share(sign * samples[0], sign * samples),
            "paired": shared > 0,
            "shared_images": shared,
            "tied": ~(np.maximum(sign * low, sign * high) < -ROUNDING),
        }
    )
