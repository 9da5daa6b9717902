"""Scores and ranks what a ledger holds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from orchestrator.data.folds import Folds
from orchestrator.shelf import at_once
from orchestrator.stats.metrics import Scores
from orchestrator.stats.names import METRICS
from orchestrator.study.results import Result


class Records(Protocol):
    """What standings read of a ledger."""

    metric: str
    folds: Folds
    settings: dict[str, dict[str, Any]]

    @property
    def names(self) -> list[str]: ...
    def trainings(self, config_id: str, fold: int) -> list[Result]: ...
    def results(self, config_id: str) -> list[Result]: ...
    def state(self, config_id: str) -> str: ...


def merit(score: float, metric: str) -> float:
    """Higher is better. Rounded, so that equal scores tie however they were summed."""
    return -math.inf if math.isnan(score) else round(METRICS[metric].sign * score, 10)


def rank_key(name: str, score: float, metric: str) -> tuple[float, str]:
    """Sorts the best first, and equals by name, so that every command has the same leader."""
    return -merit(score, metric), name


class Standings:
    def __init__(self, ledger: Records) -> None:
        self.ledger = ledger
        self._scores: dict[tuple[str, tuple[int, ...]], float] = {}

    def scores(
        self, results: Sequence[Sequence[Result]], weights: np.ndarray | None = None
    ) -> Scores:
        """For each model, its results on the same folds. `weights` has a row for every image."""
        folds, parts = self.ledger.folds, []
        for alike in zip(*results, strict=True):
            rows, repeat = folds.rows(alike[0].fold), folds.repeat_of(alike[0].fold)
            probabilities = np.stack([result.validation for result in alike])
            drawn = None if weights is None else weights[rows]
            parts.append(folds.task.fold(folds.labels[rows], probabilities, drawn, repeat=repeat))
        return folds.task.pool(parts)

    def measure(
        self,
        results: Sequence[Sequence[Result]],
        metric: str | None = None,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """[models, weightings]. It holds the predictions of only a few models at a time."""
        step, metric = self.models_at_once, metric or self.ledger.metric
        parts = (results[start : start + step] for start in range(0, len(results), step))
        return np.concatenate([self.scores(part, weights).overall(metric) for part in parts])

    @property
    def models_at_once(self) -> int:
        folds = self.ledger.folds
        return at_once(folds.places.size * len(folds.classes))

    def on(self, config_ids: Iterable[str], folds: Sequence[int]) -> list[list[Result]]:
        return [[self.ledger.trainings(name, fold)[0] for fold in folds] for name in config_ids]

    def score(self, config_ids: Iterable[str]) -> dict[str, float]:
        """Each configuration's metric over its finished folds; NaN if it diverged or has none."""
        keys, unscored = {}, defaultdict(list)
        for config_id in config_ids:
            results = self.ledger.results(config_id)
            folds = () if any(r.diverged for r in results) else tuple(r.fold for r in results)
            keys[config_id] = config_id, folds
            if folds and keys[config_id] not in self._scores:
                unscored[folds].append(config_id)
        for folds, names in unscored.items():
            values = self.measure(self.on(names, folds))[:, 0]
            self._scores |= {(n, folds): float(v) for n, v in zip(names, values, strict=True)}
        return {config_id: self._scores.get(key, math.nan) for config_id, key in keys.items()}

    def merit_of(self, pause: Result) -> float:
        if pause.diverged:
            return -math.inf
        ledger, key = self.ledger, (f"{pause.config_id}@{len(pause.history)}", (pause.fold,))
        if key not in self._scores:
            self._scores[key] = self.measure([[pause]]).item()
        return merit(self._scores[key], ledger.metric)

    def ranked(self, state: str = "complete") -> dict[str, float]:
        """The configurations in one state that have a score, best first."""
        scores = self.score(name for name in self.ledger.names if self.ledger.state(name) == state)
        order = sorted(scores, key=lambda name: rank_key(name, scores[name], self.ledger.metric))
        return {name: scores[name] for name in order if not math.isnan(scores[name])}

    def finalists(self, named: Iterable[str] = ()) -> list[str]:
        """All that held-out sets may score: each backbone's best, the best ensemble, the named."""
        ranked = self.ranked()
        best = {
            self.ledger.settings.get(name, {}).get("backbone"): name for name in reversed(ranked)
        }
        return [name for name in ranked if name in {*best.values(), *named}]
