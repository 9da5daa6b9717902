"""The learning curve: what more training patients buy, on the same held-out images."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from orchestrator.data.dtypes import TEXT
from orchestrator.reporting.frames import ENDS, estimate
from orchestrator.stats.intervals import symmetric


def fraction_tables(
    ranked: pd.DataFrame,
    axes: Sequence[str],
    metric: str,
    resampled: Callable[[pd.DataFrame], tuple[np.ndarray, np.ndarray]],
) -> Iterator[pd.DataFrame]:
    """For each recipe that is complete at several fractions, the best first."""
    if "fraction" not in axes:
        return
    others = ranked[[axis for axis in axes if axis != "fraction"]].astype(TEXT).assign(all="")
    for _, rows in ranked.groupby(others.fillna("").agg("|".join, axis=1), sort=False):
        if len(rows := rows.dropna(subset="fraction").sort_values("fraction")) > 1:
            samples, patients = resampled(rows)
            gaps = rows[metric].to_numpy() - rows[metric].iloc[-1]
            ends = symmetric(gaps, samples - samples[-1], patients)
            scores = {f"score{end}": rows[metric + end] for end in ENDS}
            table = rows[["config_id", "fraction"]].assign(
                against=rows.config_id.iloc[-1], **scores
            )
            yield table.assign(**estimate("difference", [gaps, *ends]))
