"""A configuration's learning curves, through all of its phases."""

from collections.abc import Iterator, Mapping

import numpy as np

from orchestrator.study.ledger import FitKey, Ledger


def _so_far(ledger: Ledger, key: FitKey, live: Mapping[FitKey, np.ndarray]) -> np.ndarray | None:
    if result := ledger.result(*key):
        return result.history
    known = [pause.history] if (pause := ledger.latest(*key)) else []
    return max([*known, live[key]] if key in live else known, key=len, default=None)


def phase_curves(
    ledger: Ledger, config_id: str, fold: int, live: Mapping[FitKey, np.ndarray]
) -> Iterator[tuple[int, np.ndarray]]:
    """Each phase that has trained, with its [epochs, CURVES]: for a fusion, its members' mean.

    `live` has the curves of fits that are still training.
    """
    for phase, ids in enumerate(ledger.lineage(config_id)):
        members = [own for one in ids if (own := _so_far(ledger, (one, fold), live)) is not None]
        if len(members) < len(ids):
            return
        if trained := [own for own in members if len(own)]:
            epochs = min(map(len, trained))
            yield phase, np.add.reduce([own[:epochs] for own in trained]) / len(trained)
