"""Replays the rule of halving over every epoch's predictions, in all orders of the folds.

    python -m tests.benchmarks.halving CURVES.parquet [SEALINGS]

`expert.py curves=FILE` writes such a table. Each sealing hides a third of the patients from the
search. Their score for the winner is the truth against which the estimates' bias is measured.
"""

import itertools
import sys

import numpy as np
import pandas as pd
from scipy.special import softmax

from orchestrator.search.rungs import ladder, places
from orchestrator.stats.resampling import resample, selection_corrected
from tests.support import scores_of


class Curves:
    def __init__(self, table):
        logits = list(table.filter(like="logit_"))
        axes = list(table.columns[: list(table).index("epoch")])
        table = table.sort_values([*axes, "epoch", "row"])
        self.names = table[axes].drop_duplicates().to_numpy().tolist()
        first = table.drop_duplicates("row")
        self.labels = pd.Index(logits).get_indexer("logit_" + first.label)
        self.folds, self.groups = first.fold.to_numpy(), pd.factorize(first.patient)[0]
        shape = len(self.names), int(table.epoch.max()), len(first), len(logits)
        self.probabilities = softmax(np.nan_to_num(table[logits].to_numpy()), 1).reshape(shape)
        self.epochs, self.count = shape[1], int(self.folds.max()) + 1
        self.every = np.ones(len(first), bool)

    def scores(self, models, mask, epoch=0, weights=None):
        values = self.probabilities[models, epoch - 1][:, mask]
        drawn = None if weights is None else weights[mask]
        return scores_of(self.labels[mask], self.folds[mask], values, drawn)

    def halve(self, order, used):
        """The survivors, and the epochs that were trained."""
        alive, trained, each = np.arange(len(self.names)), 0, 0
        for rung in ladder([self.epochs], self.count):
            epoch, seen = rung.epochs(self.epochs), used & np.isin(self.folds, order[: rung.folds])
            trained, each = trained + len(alive) * (epoch * rung.folds - each), epoch * rung.folds
            scores = self.scores(alive, seen, epoch)
            ahead = places(scores.auc()[:, 0], scores.log_loss()[:, 0], "auc")
            alive = alive[ahead < rung.quota(len(alive))]
        return alive, trained + len(alive) * (self.epochs * self.count - each)

    def saving_and_regret(self):
        """For each order. The rule reads only the first two folds, so those stand for the rest."""
        final = self.scores(slice(None), self.every).auc()[:, 0]
        for order in itertools.permutations(range(self.count), 2):
            alive, trained = self.halve(order, self.every)
            yield final.size * self.epochs * self.count / trained, final.max() - final[alive].max()

    def biases(self, seed):
        """Of the winner's score and of its corrected score: with halving, and without."""
        # Seeds come in threes that seal each third in turn, which cancels most of the noise.
        random = np.random.default_rng(seed // 3)
        used = random.integers(3, size=self.groups.max() + 1)[self.groups] != seed % 3
        survivors, _ = self.halve(random.permutation(self.count), used)
        weights = resample(self.groups, seed)[:, :200]
        for alive in (survivors, np.arange(len(self.names))):
            final = self.scores(alive, used).auc()[:, 0]
            truth = self.scores(alive[[final.argmax()]], ~used).auc().item()

            def left_out(i, drawn, alive=alive):
                return self.scores(alive[[i]], used, weights=weights[:, drawn] == 0).auc()[0]

            samples = self.scores(alive, used, weights=weights).auc()
            yield final.max() - truth
            yield np.nanmean(selection_corrected(samples, left_out)) - truth


def main(file, sealings=150):
    curves = Curves(pd.read_parquet(file))
    savings, regrets = np.transpose(list(curves.saving_and_regret()))
    print(f"{len(curves.names)} configurations: at least {savings.min():.1f}x fewer epochs")
    print(
        f"AUC lost: mean {regrets.mean():.4f}, most {regrets.max():.4f}; "
        f"within 0.003 in {np.mean(regrets <= 0.003):.0%} of orders"
    )
    threes = np.reshape([[*curves.biases(seed)] for seed in range(int(sealings))], (-1, 3, 4))
    titles = itertools.product(("halving", "full grid"), ("winner's", "corrected"))
    for title, values in zip(titles, threes.mean(1).T, strict=True):
        error = values.std(ddof=1) / np.sqrt(len(values))
        print(f"{title[0]}, {title[1]} AUC: bias {values.mean():+.4f}, standard error {error:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
