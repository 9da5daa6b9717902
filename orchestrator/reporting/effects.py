"""Which settings mattered."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from orchestrator.reporting.frames import estimate
from orchestrator.stats.intervals import symmetric
from orchestrator.stats.names import METRICS
from orchestrator.sweep.labels import show

MOST_LEVELS = 12
QUANTILES = 4
ENTANGLED = "it changes together with other settings"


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


def _unexplained(own: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray | None:
    """An axis's levels after the first, less what other axes tell of them. None if that is all.

    Each argument is [configurations, levels], and marks the level that each configuration has.
    """
    known = np.column_stack([np.ones(len(own)), *others])
    rest = own[:, 1:] - known @ np.linalg.lstsq(known, own[:, 1:], rcond=1e-10)[0]
    return rest if np.linalg.matrix_rank(rest, tol=1e-6) == rest.shape[1] else None


def effect_tables(
    board: pd.DataFrame, axes: Sequence[str], metric: str, samples: np.ndarray, patients: float
) -> Iterator[pd.DataFrame]:
    """`board` holds the complete configurations, and `samples` their resampled scores.

    Effects come from a least-squares fit of all axes at once, so none is credited with another's.
    In a full grid they equal each level's mean less the overall mean.
    """
    scores, sign = board[metric].to_numpy(), METRICS[metric].sign
    spread = float(((scores - scores.mean()) ** 2).sum())
    spread = spread if spread > 1e-18 else np.nan
    marks = {axis: pd.get_dummies(levels(board[axis]), dtype=float) for axis in axes}
    for axis, marked in marks.items():
        if marked.shape[1] < 2:
            continue
        own = marked.to_numpy()
        sizes = own.sum(0)
        means = scores @ own / sizes
        rest = _unexplained(
            own, [other.to_numpy() for name, other in marks.items() if name != axis]
        )
        effects, importance = np.full((3, len(sizes)), np.nan), np.nan
        if rest is not None:
            from_first = np.vstack([np.zeros(len(own)), np.linalg.pinv(rest)])
            contrasts = from_first - sizes @ from_first / len(own)
            effects[0] = contrasts @ scores
            effects[1:] = symmetric(effects[0], contrasts @ samples, patients)
            importance = ((rest @ (from_first[1:] @ scores)) ** 2).sum() / spread
        yield pd.DataFrame(
            {
                "axis": axis,
                "level": list(marked.columns),
                "configurations": sizes.astype(int),
                "mean": means,
                "best": [sign * (sign * scores[mask > 0]).max() for mask in own.T],
                **estimate("effect", effects),
                "importance": importance,
                "apparent_importance": sizes @ (means - scores.mean()) ** 2 / spread,
                "undefined": ENTANGLED if rest is None else "",
            }
        )
