"""The tables that only the best few configurations get."""

from collections.abc import Iterable, Iterator

import numpy as np

from orchestrator.data.listing import find_column
from orchestrator.reporting import subgroups
from orchestrator.reporting.decisions import decision_tables
from orchestrator.reporting.measures import Tables
from orchestrator.reporting.model import Block
from orchestrator.reporting.ranking import Ranking
from orchestrator.reporting.readers.readings import reading_of
from orchestrator.reporting.readers.study import reader_tables
from orchestrator.reporting.suspects import MOST_JUDGES, suspect_table
from orchestrator.stats.decisions import Wishes


def _graded(ranking: Ranking, names: Iterable[str | None]) -> Iterator[tuple[str, list[Block]]]:
    """Those that have held-out probabilities, each once."""
    for name in filter(None, dict.fromkeys(names)):
        if name in ranking.block_of and name not in ranking.hard:
            yield name, ranking.blocks_of(name)


def _decisions(ranking: Ranking) -> Tables:
    wishes = ranking.source.wishes
    for name, (own, *others) in _graded(ranking, [ranking.leader, *ranking.options.named, *wishes]):
        usual = Wishes({}, averaged=len(np.unique(own.folds)) > 1)
        yield from decision_tables(own, others, wishes.get(name, usual))


def _readers(ranking: Ranking) -> Tables:
    hard = (block for name in sorted(ranking.hard) for block in ranking.blocks_of(name))
    if readings := [*ranking.source.readings, *map(reading_of, hard)]:
        ids = ranking.ranked.config_id
        for _, blocks in _graded(
            ranking, [*ids[~ids.isin(ranking.hard)][:1], *ranking.options.named]
        ):
            yield from reader_tables(blocks, readings)


def _suspects(ranking: Ranking) -> Tables:
    rows = ranking.singles[ranking.board.tied.loc[ranking.singles.index]]
    good = rows.config_id if len(rows) else ranking.ranked.config_id[:1]
    if good := [name for name in good if name not in ranking.source.hard]:
        block = ranking.block_of[good[0]]
        alike = [name for name in good if ranking.block_of[name] is block][:MOST_JUDGES]
        yield "suspects", suspect_table(block.pick(list(map(block.ids.index, alike))))


def _by_group(ranking: Ranking) -> Tables:
    names = {ranking.leader, *ranking.backbone_best.config_id, *ranking.options.named}
    parts = [block.only(name) for name, block in ranking.block_of.items() if name in names]
    for column in ranking.options.subgroups:
        having = [part for part in parts if find_column(part.cohort.images, column)]
        for part in having or parts:  # if none has the column, this says so
            for table in subgroups.subgroup_tables(part, column):
                yield "subgroups", ranking.without_hard_ranks(table)
    for part in parts:
        sites = ranking.source.fold_names.get(part.ids[0], [])
        yield from (("sites", table) for table in subgroups.site_tables(part, sites))


def finalist_tables(ranking: Ranking) -> Tables:
    for make in (_by_group, _suspects, _decisions, _readers):
        yield from make(ranking)
