"""Joins several sources into one comparison, paired wherever they scored the same images."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from orchestrator.errors import InputError
from orchestrator.reporting.comparisons import places_in
from orchestrator.reporting.frames import stacked
from orchestrator.reporting.model import Block, Cohort, Source


def _same_images(one: Cohort, other: Cohort) -> bool:
    return len(one.images) == len(other.images) and bool((places_in(one, other) >= 0).all())


def _pair(blocks: Sequence[Block]) -> None:
    alike: list[list[Cohort]] = []
    for cohort in dict.fromkeys(block.cohort for block in blocks):
        peers = next((some for some in alike if all(_same_images(cohort, c) for c in some)), [])
        alike += [] if peers else [peers]
        peers.append(cohort)
    for number, cohorts in enumerate(alike):
        # The one with the fewest groups knows most about the patients.
        shared = min(cohorts, key=lambda c: (c.images.group.nunique(), -c.images.fold.nunique()))
        shared.seed += number  # unrelated cohorts must not draw alike
        for block in blocks:
            if block.cohort in cohorts and block.cohort is not shared:
                own = block.cohort.images
                block.cohort = shared
                block.rows = pd.Index(shared.images.image).get_indexer(own.image.iloc[block.rows])
                # Without folds, its AUC would be pooled and its peers' averaged.
                if own.fold.nunique() == 1 and not block.repeats.any():
                    block.folds = shared.images.fold.to_numpy()[block.rows]


def _prefix(source: Source) -> None:
    def renamed(config_id: str) -> str:
        return config_id if config_id == source.name else f"{source.name}/{config_id}"

    source.settings = {renamed(k): {"source": source.name} | v for k, v in source.settings.items()}
    source.wishes = {renamed(name): one for name, one in source.wishes.items()}
    source.fold_names = {renamed(name): one for name, one in source.fold_names.items()}
    source.hard = set(map(renamed, source.hard))
    if source.study and (gallery := source.study["gallery"]):
        gallery["config_id"] = renamed(gallery["config_id"])
    for row in source.configurations:
        row["config_id"] = renamed(row["config_id"])
    for block in source.blocks:
        block.ids = list(map(renamed, block.ids))
    for table in source.tables.values():
        for column in {"config_id", "member", "against"} & set(table):
            table[column] = table[column].map(renamed, na_action="ignore")
        if "config_id" not in table:
            table["source"] = source.name


def combine(sources: Sequence[Source]) -> Source:
    first, seen = sources[0], list[str]()
    for source in sources:
        if source.task.name != first.task.name:
            raise InputError(
                f"{first.name} is {first.task.name}, and {source.name} is {source.task.name}. "
                "Report on them apart."
            )
        if source.classes != first.classes:
            raise InputError(
                f"{first.name} has the classes {', '.join(first.classes)}, and {source.name} has "
                f"{', '.join(source.classes)}. Name them alike, or report on them apart."
            )
        seen.append(source.name)
        if seen.count(source.name) > 1:
            source.name = f"{source.name} ({seen.count(source.name)})"
        if sources[1:]:
            _prefix(source)
    blocks = [block for source in sources for block in source.blocks]
    _pair(blocks)
    tables = defaultdict(list)
    for source in sources:
        for name, table in source.tables.items():
            tables[name].append(table)
    return Source(
        ", ".join(source.name for source in sources),
        first.task,
        [row for source in sources for row in source.configurations],
        {name: row for source in sources for name, row in source.settings.items()},
        blocks,
        {name: stacked(parts, list(parts[0])) for name, parts in tables.items()},
        wishes={k: v for source in sources for k, v in source.wishes.items()},
        fold_names={name: one for source in sources for name, one in source.fold_names.items()},
        hard=set().union(*(source.hard for source in sources)),
        focus=next((source.focus for source in sources if source.focus), None),
    )
