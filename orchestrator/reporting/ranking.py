"""The configurations of a report: their order, their names and their predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.data.classes import choose_focus
from orchestrator.data.dtypes import TEXT
from orchestrator.errors import InputError
from orchestrator.reporting.frames import ENDS, stacked
from orchestrator.reporting.model import Block, Options, Source
from orchestrator.stats.names import METRICS, OF_PROBABILITIES
from orchestrator.study.ledger import STATES
from orchestrator.study.standings import rank_key
from orchestrator.sweep.labels import describe, show, telling, varying

HARD_LABELS = "only hard labels were given, and no probabilities"


def _settings_table(settings: dict[str, dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(list(settings.values()), index=list(settings))
    for name in table.columns[table.isna().any()]:  # a row that lacks a key changes no type
        values = [row.get(name) for row in settings.values()]
        if pd.api.types.infer_dtype(values) in ("integer", "boolean"):
            table[name] = pd.array(values)
    for name in table.columns[table.dtypes == np.dtype(object)]:  # such as `head` beside 2
        table[name] = table[name].map(show, na_action="ignore").astype(TEXT)
    return table


class Ranking:
    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options, self.metric = source, options, options.metric
        if self.metric not in (known := source.task.metrics.every):
            raise InputError(
                f"--metric: {source.task.name} predictions have no {self.metric}. "
                f"Choose from: {', '.join(known)}."
            )
        self.sign = METRICS[self.metric].sign
        sources = ["source"] * (len({row.get("source") for row in source.settings.values()}) > 1)
        self.axes, self.naming_axes = (
            list(dict.fromkeys([*sources, *find(source.recipes)])) for find in (varying, telling)
        )
        self.validation = [block for block in source.blocks if block.split == "validation"]
        self.block_of = {name: block for block in self.validation for name in block.ids}

        every = {name for block in source.blocks for name in block.ids}
        # Among themselves, hard labels are alike enough to rank by anything.
        self.hard = source.hard if every - source.hard else set()

        self.board = self._rank()
        self.ranked = self.board[
            (self.board.status == "complete") & self.board[self.metric].notna()
        ]
        self.leader: str | None = next(iter(self.ranked.config_id), None)
        self.backbone_best = self.ranked.iloc[:0]
        if "backbone" in self.ranked:
            self.backbone_best = self.ranked.dropna(subset="backbone").drop_duplicates("backbone")

    def name(self, config_id: str, without: str = "") -> str:
        """A row in words. Predictions from elsewhere have only their id."""
        settings, axes = self.source.settings.get(config_id, {}), self.naming_axes
        if "backbone" not in settings:
            return config_id
        if settings["backbone"] == "ensemble":
            table = self.source.tables["ensembles"]
            members = table.member[table.config_id == config_id].nunique()
            title = f"ensemble of {members} ({config_id.rpartition('-')[2]})"
            is_only = len(self.source.ensembles) == 1
            settings = settings | {"backbone": "the ensemble" if is_only else title}
        return describe(settings, [axis for axis in axes if axis != without])

    def blocks_of(self, config_id: str) -> list[Block]:
        """Its held-out predictions first, and then its test and external sets."""
        blocks = (one.only(config_id) for one in self.source.blocks if config_id in one.ids)
        return sorted(blocks, key=lambda block: block.split != "validation")

    @property
    def focus(self) -> str:
        return self.source.focus or choose_focus(dict.fromkeys(self.source.classes, 0), None)

    @property
    def weight_axes(self) -> list[str]:
        return [axis for axis in self.axes if axis.rpartition(".")[2] == "c"]

    def siblings(self, axis: str) -> pd.DataFrame:
        """The best single configuration, and those that differ from it on this axis alone."""
        rows = self.singles.dropna(subset=axis)
        others = rows[[other for other in self.axes if other != axis]].astype(TEXT).fillna("")
        return rows[(others == others.iloc[0]).all(axis=1)] if len(rows) else rows

    @property
    def singles(self) -> pd.DataFrame:
        """The ranked rows other than ensembles, which say nothing of what a setting does."""
        return self.ranked[~self.ranked.config_id.isin(self.source.ensembles)]

    @property
    def covered(self) -> Sequence[str]:
        """The classes that are not too rare where the leader was scored."""
        return self.block_of[self.leader].task.covered if self.leader else ()

    def without_hard_ranks(self, table: pd.DataFrame) -> pd.DataFrame:
        """The AUC of hard labels is only their balanced accuracy, which any model's would beat."""
        if self.hard and (hard := table.config_id.isin(self.hard)).any():
            names = [name + end for name in OF_PROBABILITIES for end in (*ENDS, "_sd")]
            table.loc[hard, table.columns.intersection(names)] = np.nan
            if "undefined" in table:
                table.loc[hard, "undefined"] = HARD_LABELS
        return table

    def _rank(self) -> pd.DataFrame:
        """Complete configurations first. Among others, those that have come furthest."""
        rows = stacked(
            [pd.DataFrame(self.source.configurations)], ["config_id", "status", "folds_done"]
        )
        rows["stopped_epoch"] = rows.reindex(columns=["stopped_epoch"]).stopped_epoch.astype(
            "Int64"
        )
        board = rows[["config_id"]].join(_settings_table(self.source.settings), on="config_id")
        points = [
            pd.DataFrame({"config_id": part.ids, self.metric: part.scores(self.metric)[:, 0]})
            for block in self.validation
            for part in block.parts()
        ]
        points = [self.without_hard_ranks(table) for table in points]
        scores = stacked(points, ["config_id", self.metric]).set_index("config_id")[self.metric]
        board = board.join(rows.drop(columns="config_id")).join(
            scores.astype(float), on="config_id"
        )
        keys = [
            (
                STATES.index(state),
                -folds * (state != "complete"),
                -epochs,
                rank_key(name, score, self.metric),
            )
            for name, state, folds, epochs, score in board.fillna({"stopped_epoch": 0})[
                ["config_id", "status", "folds_done", "stopped_epoch", self.metric]
            ].itertuples(index=False)
        ]
        return board.iloc[sorted(range(len(keys)), key=keys.__getitem__)].reset_index(drop=True)
