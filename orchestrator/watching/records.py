"""All that a tracker is told. It comes from settings and scores, so it names no patient or path."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from orchestrator.study.curves import phase_curves
from orchestrator.study.ledger import FitKey, Ledger
from orchestrator.study.status import axes, describe_row
from orchestrator.sweep.labels import columns


class Point(NamedTuple):
    tag: str
    step: int
    value: float


class Record(NamedTuple):
    config_id: str
    name: str
    state: str
    settings: dict[str, Any]
    points: list[Point]  # each tag's in the order of their steps

    def after(self, last_steps: Mapping[str, int]) -> list[Point]:
        return [point for point in self.points if point.step > last_steps.get(point.tag, -1)]


class Tracker(Protocol):
    def add(self, record: Record) -> None:
        """Writes what it lacks of the record. Asking the tracker itself is what makes that once."""


def _curves(ledger: Ledger, name: str, live: Mapping[FitKey, np.ndarray]) -> Iterator[Point]:
    tags = "train_loss", "held_out_log_loss", f"held_out_{ledger.folds.task.metrics.curve}"
    for fold in range(ledger.folds.count) if name in ledger.settings else ():
        epochs = (row for _, own in phase_curves(ledger, name, fold, live) for row in own.tolist())
        for epoch, row in enumerate(epochs, 1):
            for tag, value in zip(tags, row, strict=True):
                yield Point(f"{tag}/fold_{fold}", epoch, value)


def _scores(ledger: Ledger, name: str) -> Iterator[Point]:
    """A whole score's step is its number of folds, which more repeats raise."""
    if results := [result for result in ledger.results(name) if not result.diverged]:
        scores = ledger.standings.scores([results])
        for result, fold in zip(results, scores.folds, strict=True):
            value = scores.over([fold]).overall(ledger.metric).item()
            yield Point(f"{ledger.metric}/fold_{result.fold}", 0, value)
        is_complete = len(results) == ledger.folds.count
        for metric in ledger.folds.task.metrics.for_search if is_complete else ():
            yield Point(metric, len(results), scores.overall(metric).item())


def records(
    ledger: Ledger, names: Sequence[str], live: Mapping[FitKey, np.ndarray]
) -> Iterator[Record]:
    varied = axes(ledger) if names else []
    for name in names:
        points = [*_curves(ledger, name, live), *_scores(ledger, name)]
        settings = columns(ledger.settings[name]) if name in ledger.settings else {}
        if defined := [point for point in points if math.isfinite(point.value)]:
            yield Record(
                name, describe_row(ledger, name, varied), ledger.state(name), settings, defined
            )
