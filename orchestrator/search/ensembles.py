"""Chooses, fold by fold, the few configurations that do best when averaged."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator.stats.metrics import Fold
from orchestrator.stats.tasks import Task
from orchestrator.study.ledger import Ledger
from orchestrator.study.standings import merit
from orchestrator.sweep.configuration import Configuration
from orchestrator.text import short_hash

FEWEST_MEMBERS, MOST_MEMBERS = 2, 5
FEWEST_CANDIDATES = 10  # the best, where memory cannot hold all


def kind_of(configuration: Configuration) -> tuple[str, bool]:
    return configuration.last.backbone, configuration.last.trainable == "head"


def best_of_each_kind(best_first: Sequence[Configuration]) -> dict[object, str]:
    return {kind_of(one): one.id for one in reversed(best_first)}


def needed_for_variety(best_first: Sequence[Configuration]) -> set[str]:
    """An ensemble gains most from models that differ in kind, even from weaker ones."""
    return {
        *best_of_each_kind(best_first).values(),
        *(one.id for one in best_first[:FEWEST_MEMBERS]),
    }


def unopposed(alive: Sequence[Configuration], *, ensemble: bool) -> list[Configuration]:
    """Those that no round can drop."""
    if len(alive) <= (FEWEST_MEMBERS if ensemble else 1):
        return list(alive)
    kinds = Counter(map(kind_of, alive) if ensemble else ())
    return [one for one in alive if kinds[kind_of(one)] == 1]


def complementary(task: Task, folds: Sequence[Fold], metric: str) -> list[int]:
    """Forward selection (Caruana et al., 2004): the best model, then whichever adds most."""
    chosen: list[int] = []
    left, reached = set(range(len(folds[0].probabilities))), -np.inf
    while left and len(chosen) < MOST_MEMBERS:
        sums = (fold.probabilities + fold.probabilities[chosen].sum(0) for fold in folds)
        means = (total / (len(chosen) + 1) for total in sums)
        scores = task.pool([task.fold(f.labels, m) for f, m in zip(folds, means, strict=True)])
        # Metrics that count images often tie.
        merits, brier = scores.overall(metric)[:, 0], scores.brier()[:, 0]
        best = max(sorted(left), key=lambda i: (merit(merits[i], metric), -brier[i]))
        if len(chosen) >= FEWEST_MEMBERS and merit(merits[best], metric) <= reached:
            break
        chosen.append(best)
        left.remove(best)
        reached = merit(merits[best], metric)
    return chosen


def _members(ledger: Ledger, names: list[str], fold: int) -> list[str]:
    """From the other folds of its own repeat, since every other repeat holds its images too."""
    folds, standings = ledger.folds, ledger.standings
    same = (one for one in range(folds.count) if folds.repeat_of(one) == folds.repeat_of(fold))
    results = standings.on(names, [other for other in same if other != fold])
    if len(names) > (room := max(FEWEST_CANDIDATES, standings.models_at_once)):
        merits = [merit(score, ledger.metric) for score in standings.measure(results)[:, 0]]
        results = [results[i] for i in np.argsort(np.negative(merits), kind="stable")[:room]]
    chosen = complementary(folds.task, standings.scores(results).folds, ledger.metric)
    return sorted(results[index][0].config_id for index in chosen)


def choose_ensemble(ledger: Ledger) -> dict[str, Any] | None:
    """The ensemble of all that is complete, if there is enough for one."""
    names = sorted(name for name in ledger.settings if ledger.state(name) == "complete")
    if len(names) < FEWEST_MEMBERS:
        return None
    members = [_members(ledger, names, fold) for fold in range(ledger.folds.count)]
    return {"id": f"ensemble-{short_hash(members)[:6]}", "members": members}
