"""Replays racing over a complete study's predictions, with its folds in other orders.

    python -m tests.benchmarks.racing STUDY [SEEDS]

Each seed also seals a third of the patients away from the race. Their score for the chosen
configuration is the truth against which the estimates' bias is measured.
"""

import sys

import numpy as np

from orchestrator.search.racing import beaten
from orchestrator.stats.resampling import resample, selection_corrected
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from tests.support import estimates_of, scores_of


def replay(labels, groups, folds, scores, used, seed):
    weights = resample(groups, seed)

    def auc(models, mask, drawn=None):
        drawn = None if drawn is None else drawn[mask]
        return scores_of(labels[mask], folds[mask], scores[models][:, mask], drawn).auc()

    order = np.random.default_rng(seed).permutation(folds.max() + 1)
    every = alive = np.arange(len(scores))
    fits = len(alive)
    for count in range(1, len(order)):
        seen = used & np.isin(folds, order[:count])
        found = estimates_of(
            labels[seen], folds[seen], scores[alive][:, seen], groups[seen], weights[seen]
        )
        _, dropped = beaten(found.point.auc()[:, 0], found.drawn.auc(), found.patients("auc"))
        alive = np.delete(alive, list(dropped))
        fits += len(alive)
    final = auc(alive, used)[:, 0]
    result = {
        "saving": len(every) * len(order) / fits,
        "lost the best": auc(every, used).argmax() not in alive,
    }
    if not used.all():
        truth = auc(alive[[final.argmax()]], ~used).item()
        left_out = selection_corrected(
            auc(alive, used, weights),
            lambda i, drawn: auc(alive[[i]], used, weights[:, drawn] == 0)[0],
        )
        result = {"naive bias": final.max() - truth, "corrected bias": np.nanmean(left_out) - truth}
    return result


def main(study, seeds=100):
    ledger = Ledger(Store.open(study), "auc")
    rows, _, folds = ledger.folds.scored(range(ledger.folds.in_a_repeat))
    labels, groups = ledger.folds.labels[rows], ledger.folds.groups[rows]
    scores = np.stack(
        [
            np.concatenate([r.validation for r in ledger.results(c)])
            for c in ledger.standings.ranked()
        ]
    )
    runs = []
    for seed in range(int(seeds)):
        # Seeds come in threes that seal each third in turn, which cancels most of the noise.
        third = np.random.default_rng(seed // 3).integers(3, size=groups.max() + 1)[groups]
        masks = (np.ones(len(rows), bool), third != seed % 3)
        whole, split = (replay(labels, groups, folds, scores, mask, seed) for mask in masks)
        runs.append(whole | split)
    print(f"{len(scores)} configurations, {seeds} seeds")
    for key in runs[0]:
        values = np.array([run[key] for run in runs], float)
        low, median, high = np.quantile(values, [0, 0.5, 1])
        print(f"{key}: mean {values.mean():.4f}, median {median:.4f}, from {low:.4f} to {high:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
