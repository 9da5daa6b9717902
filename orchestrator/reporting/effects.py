"""Which settings mattered."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from orchestrator.stats.metrics import mean_defined
from orchestrator.stats.resampling import interval
from orchestrator.sweep.labels import show

MOST_LEVELS = 12
QUANTILES = 4


def levels(values: pd.Series) -> pd.Series:
    """An axis as ordered categories. A range, with its many values, is cut into quarters."""
    numeric = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    if numeric and values.nunique() > MOST_LEVELS:
        quarters = pd.qcut(values.rank(method="dense"), QUANTILES, labels=False)
        ends = values.groupby(quarters).agg(["min", "max"])
        names = {i: f"{show(low)} to {show(high)}" for i, low, high in ends.itertuples()}
        texts, order = quarters.map(names), list(names.values())
    else:
        texts = values.map(show, na_action="ignore")
        order = [show(value) for value in sorted(values.dropna().unique().tolist())]
    categories = list(dict.fromkeys([*order, "not set"]))
    return (
        texts.astype(object)
        .fillna("not set")
        .astype(pd.CategoricalDtype(categories))
        .cat.remove_unused_categories()
    )


def effect_tables(
    board: pd.DataFrame, axes: Sequence[str], metric: str, sign: int, samples: np.ndarray
) -> Iterator[pd.DataFrame]:
    """`board` holds the complete configurations, and `samples` their resampled scores."""
    scores = board[metric].to_numpy()
    spread = float(((scores - scores.mean()) ** 2).sum())
    for axis in axes:
        level = levels(board[axis])
        masks = [(level == name).to_numpy() for name in level.cat.categories]
        if len(masks) < 2:
            continue
        sizes = np.array([mask.sum() for mask in masks])
        effects = np.array([scores[mask].mean() for mask in masks]) - scores.mean()
        drawn = np.stack([mean_defined(samples[mask]) for mask in masks]) - mean_defined(samples)
        low, high = interval(drawn)
        yield pd.DataFrame(
            {
                "axis": axis,
                "level": list(level.cat.categories),
                "configurations": sizes,
                "mean": effects + scores.mean(),
                "best": [sign * (sign * scores[mask]).max() for mask in masks],
                "effect": effects,
                "effect_low": low,
                "effect_high": high,
                "importance": (sizes * effects**2).sum() / spread if spread > 1e-18 else np.nan,
            }
        )
