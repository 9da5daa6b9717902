"""The rule of successive halving: how far each rung trains, and how many go on from it."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from orchestrator.study.standings import merit
from orchestrator.sweep.configuration import Configuration

FEWEST_SURVIVORS = 2  # so that the winner has a complete rival


class Rung(NamedTuple):
    divisor: int  # of a configuration's epochs
    folds: int
    one_in: int  # goes on

    def epochs(self, length: int) -> int:
        return math.ceil(length / self.divisor)

    def can_see(self, one: Configuration) -> bool:
        """A fresh fusion trains nothing of its own, and so has no pause."""
        return self.divisor == 1 or not one.is_fresh_fusion

    def quota(self, rivals: int) -> int:
        return min(rivals, max(FEWEST_SURVIVORS, math.ceil(rivals / self.one_in)))


# After a ninth of their epochs, the eventual best often rank only in the top quarter.
# Studies store a rung's place in this table.
RUNGS = (Rung(9, 1, 2), Rung(3, 1, 3), Rung(1, 1, 2), Rung(1, 2, 2))


def ladder(lengths: Collection[int], folds: int) -> list[Rung]:
    """The rungs that see more than the one before, and less than everything."""
    sizes, rungs = sorted(set(lengths)), list[Rung]()
    seen = [(sizes, folds)]
    for rung in RUNGS:
        if (sees := ([rung.epochs(n) for n in sizes], min(rung.folds, folds))) not in seen:
            seen.append(sees)
            rungs.append(rung)
    return rungs


def places(scores: np.ndarray, losses: np.ndarray, metric: str) -> np.ndarray:
    """How many rivals are ahead of each. Log loss parts equal scores, and equals in both tie."""
    pairs = zip(scores.tolist(), losses.tolist(), strict=True)
    merits = [(merit(score, metric), merit(loss, "log_loss")) for score, loss in pairs]
    ahead: dict[tuple[float, float], int] = {}
    for place, value in enumerate(sorted(merits, reverse=True)):
        ahead.setdefault(value, place)
    return np.array([ahead[value] for value in merits])


def expected_shares(
    rivals: int, rungs: Sequence[Rung], length: int, folds: int, spared: int = 0
) -> np.ndarray:
    """[folds]: the share of each fit's epochs that an average one of `rivals` will train."""
    shares, left = np.zeros(folds), rivals
    reached: np.ndarray = np.zeros(folds)
    for rung in (*rungs, Rung(1, folds, 1)):
        now = (np.arange(folds) < rung.folds) * (rung.epochs(length) / length if length else 1)
        shares += (now - reached) * left / rivals
        reached, left = now, max(rung.quota(left), spared)
    return shares
