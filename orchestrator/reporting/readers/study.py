"""Each reader against a model: sensitivity, specificity and accuracy, with paired tests."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.reporting.frames import estimate, long_table
from orchestrator.reporting.measures import Tables
from orchestrator.reporting.model import Block, Reading
from orchestrator.reporting.readers.matching import Films
from orchestrator.stats import curves, paired
from orchestrator.stats.findings import IGNORED
from orchestrator.stats.intervals import interval
from orchestrator.stats.metrics import effective_patients
from orchestrator.stats.ranking import ratio


def _measure(block: Block, films: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """`right` is bool [2, images]: where the reader is, and where the model is."""
    rows, right = block.rows[films], right[:, films]
    groups, weights = block.cohort.groups[rows], block.cohort.weights[rows].astype(np.float32)
    shares, patients = right.mean(1), effective_patients(np.ones(len(rows), bool), groups)
    ends = interval(shares, ratio(right @ weights, weights.sum(0)), patients)
    own, model = np.vstack([shares, ends]).T
    return {
        "test": rows.tobytes() + right.tobytes(),
        "images": len(rows),
        "patients": len(np.unique(groups)),
        **estimate("score", own),
        **estimate("model", model),
        **paired.compare(right[0], right[1], groups)._asdict(),
    }


def _rows(block: Block, marks: np.ndarray) -> Iterator[dict[str, Any]]:
    task, read = block.task, marks != IGNORED
    positive, negative = task.sides(block.labels)
    right = np.stack([marks == 1, block.calls]) == positive
    if "accuracy" in task.metrics.every and read.all(1).any():
        yield {"label": None, "measure": "accuracy"} | _measure(block, read.all(1), right.all(2))
    for k, label in enumerate(task.classes):
        for measure, side in (("sensitivity", positive), ("specificity", negative)):
            if (films := read[:, k] & side[:, k]).any():
                yield {"label": label, "measure": measure} | _measure(block, films, right[..., k])


def _curves(block: Block, read: np.ndarray) -> Iterator[pd.DataFrame]:
    """Each class's ROC curve on the films that any reader judged for it."""
    for films in np.unique(read.T[read.any(0)], axis=0):
        part = block.where(films)
        rates = curves.roc_and_precision(part.estimates().point)[0, 0]
        own = (films == read.T).all(1)
        labels = np.array(block.task.classes)[own]
        axes = {"config_id": block.ids, "split": [block.split], "label": labels, "fpr": curves.GRID}
        yield long_table(axes, tpr=rates[own]).assign(images=films.sum())


def reader_tables(blocks: Sequence[Block], readings: Sequence[Reading]) -> Tables:
    """For one model's splits. Of several repeats it takes the first, as a reader reads once."""
    films = Films([block.where(block.repeats == block.repeats.min()) for block in blocks])
    read = [np.zeros(block.probabilities.shape[1:], bool) for block in films.blocks]
    for reader in dict.fromkeys(reading.reader for reading in readings):
        marks, unknown = films.marks([one for one in readings if one.reader == reader])
        about = {"config_id": blocks[0].ids[0], "reader": reader}
        shared = sum(int((own != IGNORED).any(1).sum()) for own in marks)
        yield "reader_films", pd.DataFrame([about | {"shared": shared, "unscored": unknown}])
        for block, own, anyone in zip(films.blocks, marks, read, strict=True):
            anyone |= own != IGNORED
            if rows := [about | {"split": block.split} | row for row in _rows(block, own)]:
                table = pd.DataFrame(rows)
                # Of two classes, one's sensitivity is the other's specificity, and so one test.
                tests, _ = pd.factorize(table.pop("test"))
                distinct = table.p.groupby(tests).first().to_numpy()
                yield "readers", table.assign(p_adjusted=paired.holm(distinct)[tests])
    for block, anyone in zip(films.blocks, read, strict=True):
        yield from (("reader_roc", table) for table in _curves(block, anyone))
