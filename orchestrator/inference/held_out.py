"""What a leaderboard row's kept weights predicted for the images that they did not train on."""

from dataclasses import dataclass

import numpy as np

from orchestrator.data.folds import Folds
from orchestrator.stats.estimates import Estimates
from orchestrator.stats.resampling import resample
from orchestrator.study.ledger import Ledger
from orchestrator.study.results import Result, averaged


@dataclass
class HeldOut:
    """Every array has a row for each prediction."""

    study: Folds
    results: list[list[Result]]  # each fold's members'
    rows: np.ndarray
    repeats: np.ndarray
    folds: np.ndarray
    probabilities: np.ndarray  # [1, rows, classes]

    @classmethod
    def of(cls, ledger: Ledger, config_id: str) -> "HeldOut":
        folds = range(ledger.folds.count)
        results = [
            [
                r
                for name in ledger.members(config_id, fold)
                if (r := ledger.with_weights(name, fold) or ledger.result(name, fold))
            ]
            for fold in folds
        ]
        scores = np.concatenate([averaged(config_id, some).validation for some in results])
        return cls(ledger.folds, results, *ledger.folds.scored(folds), scores[None])

    @property
    def labels(self) -> np.ndarray:
        return self.study.labels[self.rows]

    def estimates(self) -> Estimates:
        task, groups = self.study.task, self.study.groups[self.rows]
        scored = self.labels, self.folds, self.probabilities
        thresholds = task.own_thresholds(*scored, groups, self.repeats)
        images, rows = np.unique(self.rows, return_inverse=True)
        weights = resample(self.study.groups[images], self.study.seed)[rows]
        return Estimates.of(
            task, *scored, groups, weights, repeats=self.repeats, thresholds=thresholds
        )
