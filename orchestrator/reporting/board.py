"""The leaderboard: as data for the page's script, and as a fixed table."""

from typing import Any

import pandas as pd

from orchestrator.reporting.analysis import Analysis
from orchestrator.reporting.cells import Table, figure, named, score_table, words
from orchestrator.reporting.charts.chart import plain_numbers
from orchestrator.reporting.frames import ENDS
from orchestrator.stats.names import METRICS
from orchestrator.sweep.labels import show
from orchestrator.text import count

MOST_ROWS = 10_000
DIFFERENCE = [f"difference{end}" for end in ENDS]


def _setting(value: Any) -> Any:
    if pd.isna(value):
        return None
    return value if type(value) in (int, float) else show(value)


def _standing(row: Any) -> str:
    if row.status != "complete":
        if pd.notna(row.stopped_epoch):
            return f"{row.status}, {count(row.stopped_epoch, 'epoch')}"
        return f"{row.status}, {count(row.folds_done, 'fold')}"
    if pd.isna(row.rank):
        return "not ranked"
    if row.rank == 1:
        return "leader"
    return "tied" if row.tied and pd.notna(row.difference_low) else row.status


def rows(analysis: Analysis) -> pd.DataFrame:
    """The leaderboard, with each row's rank, its difference from the leader, and its standing."""
    board, ranked = analysis.board, analysis.ranked.index
    gaps = analysis.tables["comparisons"].set_index("config_id").reindex(columns=DIFFERENCE)
    board = board.join(gaps.astype(float), on="config_id")
    board["rank"] = pd.Series(range(1, len(ranked) + 1), ranked, "Int64")
    board["standing"] = [_standing(row) for row in board.itertuples()]
    board.loc[board.config_id.isin(analysis.ahead), "standing"] = "ahead where paired"
    first = ["configuration", "config_id", "rank", "standing"]
    return board[[*first, *board.columns.drop(first)]]


def table(analysis: Analysis, most: int) -> Table:
    board = rows(analysis)
    lines = [
        ([named(analysis, row.config_id), figure(row["rank"]), words(row.standing)], row)
        for _, row in board.head(most).iterrows()
    ]
    some = f"The first {most} of {len(board):,}. " * (len(board) > most)
    note = f"{some}Held-out scores with 95% intervals. The tied cannot be told from the leader."
    first = ["configuration", "rank", "status"]
    return score_table(analysis, "leaderboard", "The leaderboard", first, lines, note)


def data(analysis: Analysis) -> dict[str, Any]:
    board = rows(analysis)
    board = board[(board.index < MOST_ROWS) | board.config_id.isin(analysis.options.named)]
    keys = dict.fromkeys([analysis.metric, *analysis.source.task.metrics.headline])
    scores = [
        {
            "key": key,
            "title": METRICS[key].title,
            "sign": METRICS[key].sign,
            "values": plain_numbers(board[[key + end for end in ENDS]]),
        }
        for key in keys
    ]
    return {
        "ids": board.config_id.tolist(),
        "names": board.configuration.tolist(),
        "ranks": [None if pd.isna(rank) else rank for rank in board["rank"].tolist()],
        "states": board.status.tolist(),
        "standings": board.standing.tolist(),
        "axes": {axis: list(map(_setting, board[axis].tolist())) for axis in analysis.axes},
        "scores": scores,
        "deviations": plain_numbers(board.get(f"{analysis.metric}_sd", [])),
        "differences": plain_numbers(board[DIFFERENCE]),
    }
