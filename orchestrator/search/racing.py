"""Drops configurations that the leader clearly beats on the first folds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from orchestrator.data.folds import Folds
from orchestrator.search.ensembles import FEWEST_MEMBERS, needed_for_variety
from orchestrator.stats.estimates import Estimates
from orchestrator.stats.intervals import reach
from orchestrator.stats.names import METRICS
from orchestrator.stats.ranking import ratio
from orchestrator.stats.resampling import resample, win_share
from orchestrator.study.ledger import Ledger
from orchestrator.study.standings import merit, rank_key
from orchestrator.sweep.configuration import Configuration

CERTAINTY = 0.99
FEWEST_PATIENTS = 50
FEWEST_IN_A_CLASS = 5


def can_tell(folds: Folds, count: int) -> bool:
    """With very few patients, every resample agrees by accident."""
    rows, task = folds.scored(range(count))[0], folds.task
    positive = task.sides(folds.labels[rows])[0][:, np.isin(task.classes, task.covered)]
    in_class = (len(set(folds.groups[rows[has]])) for has in positive.T)
    enough = len(set(folds.groups[rows])) >= FEWEST_PATIENTS
    return enough and min(in_class, default=0) >= FEWEST_IN_A_CLASS


def beaten(
    merits: np.ndarray, samples: np.ndarray, patients: float | None = None
) -> tuple[int, dict[int, float]]:
    """The leader, and those that it beats with the share of resamples in which it does."""
    leader = int(merits.argmax())
    # A resample that lacks a rare class may have no score, and then has no vote.
    shares = ratio(win_share(samples[leader], samples), np.isfinite(samples[leader]).mean())
    # Resamples of few patients vary too little, so more of them must agree.
    needed = CERTAINTY if patients is None else ndtr(reach(patients, ndtri(CERTAINTY)))
    return leader, {int(i): float(shares[i]) for i in np.flatnonzero(shares >= needed)}


def hinges_on(ledger: Ledger, rivals: Sequence[str], count: int) -> list[str]:
    """The rivals without which a round would decide otherwise: the best, who are spared."""
    scores = ledger.standings.measure(ledger.standings.on(rivals, range(count)))[:, 0]
    keys = sorted(rank_key(n, s, ledger.metric) for n, s in zip(rivals, scores, strict=True))
    return [name for _, name in keys[:FEWEST_MEMBERS]]


def judge(
    ledger: Ledger, rivals: Sequence[str], judged: Sequence[str], count: int, *, ensemble: bool
) -> dict[str, Any]:
    """One round's record. It reads the first `count` folds alone, whatever else has finished."""
    folds, metric, rivals = ledger.folds, ledger.metric, sorted(rivals)
    seen, standings = np.unique(folds.scored(range(count))[0]), ledger.standings
    drawn = resample(folds.groups[seen], folds.seed)
    weights = np.zeros((len(folds.groups), drawn.shape[1]), drawn.dtype)
    weights[seen] = drawn
    results = standings.on(rivals, range(count))
    one = standings.scores(results[:1])
    found = Estimates(one, one, [folds.groups[folds.rows(fold)] for fold in range(count)])
    scores = standings.measure(results)[:, 0]
    samples = METRICS[metric].sign * standings.measure(results, metric, weights)
    merits = np.array([merit(score, metric) for score in scores])
    leader, shares = beaten(merits, samples, found.patients(metric))
    best_first = (ledger.settings[rivals[i]] for i in np.argsort(-merits, kind="stable"))
    spared = needed_for_variety(list(map(Configuration, best_first))) if ensemble else ()
    evidence = {"folds": count, "leader": rivals[leader], "leader_score": float(scores[leader])}
    dropped = {
        rivals[i]: evidence | {"score": float(scores[i]), "share": share}
        for i, share in shares.items()
        if rivals[i] in judged and rivals[i] not in spared
    }
    return {"metric": metric, "folds": count, "judged": list(judged), "dropped": dropped}
