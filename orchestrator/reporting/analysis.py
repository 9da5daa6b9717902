"""From predictions to the report's tables and its summary."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from orchestrator.data.classes import choose_focus
from orchestrator.data.dtypes import TEXT
from orchestrator.data.listing import find_column
from orchestrator.errors import InputError
from orchestrator.reporting import effects, measures, subgroups
from orchestrator.reporting.comparisons import comparison_table
from orchestrator.reporting.decisions import decision_tables
from orchestrator.reporting.fractions import fraction_tables
from orchestrator.reporting.frames import ENDS, stacked
from orchestrator.reporting.model import Block, Options, Source
from orchestrator.reporting.readers.readings import reading_of
from orchestrator.reporting.readers.study import reader_tables
from orchestrator.reporting.suspects import MOST_JUDGES, suspect_table
from orchestrator.shelf import Shelved
from orchestrator.stats.decisions import Wishes
from orchestrator.stats.intervals import interval
from orchestrator.stats.metrics import FEWEST_PATIENTS, mean_defined
from orchestrator.stats.names import METRICS, OF_PROBABILITIES
from orchestrator.stats.resampling import selection_corrected
from orchestrator.study.ledger import STATES
from orchestrator.study.standings import rank_key
from orchestrator.sweep.labels import describe, show, varying

DETAILED = 100
HARD_LABELS = "only hard labels were given, and no probabilities"
THREADS = 2  # each holds a part's predictions and its resamples
TABLES = {
    **dict.fromkeys(("classes", "folds", "fold_classes", "held_out", "subgroups"), ("config_id",)),
    **dict.fromkeys(("confusion", "roc", "precision_recall", "calibration"), ("config_id",)),
    **dict.fromkeys(("history", "comparisons", "problems", "contributions"), ("config_id",)),
    **dict.fromkeys(("sites", "repeats", "thresholds", "fractions"), ("config_id",)),
    "ensembles": ("config_id", "fold", "member"),
    **dict.fromkeys(("occlusion", "operating_points"), ("config_id", "label")),
    **dict.fromkeys(("calibrated", "reader_roc", "reader_films"), ("config_id",)),
    "readers": ("config_id", "reader", "split"),
    "suspects": ("image", "patient", "label", "predicted", "disputed", "confidence", "judges"),
    "splits": ("split", "label"),
    "rungs": ("rung",),
    "effects": ("axis", "undefined"),
    "exclusions": ("image", "reason"),
    "copies": ("copy_of", "image"),
}


def _settings_table(settings: dict[str, dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(list(settings.values()), index=list(settings))
    for name in table.columns[table.isna().any()]:  # a row that lacks a key changes no type
        values = [row.get(name) for row in settings.values()]
        if pd.api.types.infer_dtype(values) in ("integer", "boolean"):
            table[name] = pd.array(values)
    for name in table.columns[table.dtypes == np.dtype(object)]:  # such as `head` beside 2
        table[name] = table[name].map(show, na_action="ignore").astype(TEXT)
    return table


class Analysis:
    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options, self.metric = source, options, options.metric
        if self.metric not in (known := source.task.metrics.every):
            raise InputError(
                f"--metric: {source.task.name} predictions have no {self.metric}. "
                f"Choose from: {', '.join(known)}."
            )
        self.sign = METRICS[self.metric].sign
        self.axes = varying(source.recipes)
        if len({row.get("source") for row in source.settings.values()}) > 1:
            self.axes = list(dict.fromkeys(["source", *self.axes]))
        self.validation = [block for block in source.blocks if block.split == "validation"]
        self._block_of = {name: block for block in self.validation for name in block.ids}
        self._parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self._samples: dict[str, np.ndarray] = {}
        self._patients: dict[str, float] = {}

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
        self.detailed = {*self.board.config_id[:DETAILED], *self.backbone_best.config_id}
        for axis in self.weight_axes:
            self.detailed |= set(self.siblings(axis).config_id[:DETAILED])
        self.detailed = (self.detailed | set(options.named)) & self._block_of.keys()

        self._measure()
        self.summary = self._conclude()
        self.tables = {
            name: source.tables.get(name, stacked(self._parts[name], columns))
            for name, columns in TABLES.items()
        }
        if not source.has_repeats:
            self.tables = {
                n: t.drop(columns="repeat", errors="ignore") for n, t in self.tables.items()
            }
        self.board["configuration"] = self.board.config_id.map(self.name).astype(TEXT)
        self.tables["leaderboard"] = self.board

    def name(self, config_id: str, without: str = "") -> str:
        """A row in words. Predictions from elsewhere have only their id."""
        settings, axes = self.source.settings.get(config_id, {}), self.axes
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
    def partly_paired(self) -> set[str]:
        """Those that were compared with the leader on some images only."""
        rows = self.tables["comparisons"]
        cohorts = [self._block_of[name].cohort for name in rows.config_id]
        return set(
            rows.config_id[rows.paired & np.array([one is not cohorts[0] for one in cohorts])]
        )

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
        return self._block_of[self.leader].task.covered if self.leader else ()

    def _without_hard_ranks(self, table: pd.DataFrame) -> pd.DataFrame:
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
        points = [self._without_hard_ranks(table) for table in points]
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

    def _measure_part(self, part: Block, detailed: bool) -> list[tuple[str, pd.DataFrame]]:
        found = part.estimates(self.options.specificity)
        tables = [*measures.metric_tables(part, found, intervals=detailed)]
        tables += measures.curve_tables(part, found)
        axes = {"config_id": part.ids, "split": [part.split]}
        table = measures.overall_table(axes, part.task, found)
        if part.split != "validation":
            return [*tables, ("held_out", table)]
        self._samples |= zip(part.ids, found.drawn.overall(self.metric), strict=True)
        self._patients |= dict.fromkeys(part.ids, found.patients(self.metric))
        spread = measures.deviations(part.task, found) if self.source.has_repeats else {}
        return [*tables, ("scores", table.assign(**spread))]

    def _give_thresholds(self, block: Block) -> None:
        """A test or external set gets those of all the held-out predictions, if there are any."""
        given: list[Shelved] = []
        for name in block.ids:
            own = self._block_of.get(name, block).only(name)
            if (found := own.task.thresholds(own.labels, own.probabilities)) is None:
                return
            values = found[0] if name in self._block_of else np.full_like(found[0], np.nan)
            given.append(np.broadcast_to(values, (len(block.rows), len(values))).view)
        block.given_thresholds = given

    def _measure(self) -> None:
        parts = []
        for block in self.source.blocks:
            _ = block.cohort.weights
            if block.split != "validation":
                self._give_thresholds(block)
            detailed = self.detailed if block.split == "validation" else set(block.ids)
            parts += [(part, True) for part in block.parts(detailed)]
            parts += [(part, False) for part in block.parts(set(block.ids) - detailed)]
        with ThreadPoolExecutor(THREADS) as pool, threadpool_limits(1):
            # Each works on a copy, whose predictions are freed with it.
            for tables in pool.map(lambda job: self._measure_part(replace(job[0]), job[1]), parts):
                for name, table in tables:
                    self._parts[name].append(self._without_hard_ranks(table))
        # A larger cohort has fewer resamples.
        fewest = min(map(len, self._samples.values()), default=0)
        self._samples = {name: samples[:fewest] for name, samples in self._samples.items()}
        ends = (*ENDS, "_sd") if self.source.has_repeats else ENDS
        columns = [name + end for name in self.source.task.metrics.every for end in ends]
        scores = stacked(self._parts["scores"], ["config_id", *columns]).set_index("config_id")
        self.board = self.board.drop(columns=self.metric).join(
            scores[columns].astype(float), on="config_id"
        )
        self.ranked = self.board.loc[self.ranked.index]
        self.backbone_best = self.board.loc[self.backbone_best.index]

    def _left_out(self, position: int, resamples: np.ndarray) -> np.ndarray:
        name = self.ranked.config_id.iloc[position]
        own = self._block_of[name].only(name)
        weights = own.cohort.weights
        if self.metric != "calibration_error":
            return own.scores(self.metric, weights[:, resamples] == 0)[0]
        # This metric rises as images get fewer, which has nothing to do with selection.
        values = own.scores(self.metric, weights == 0)[0]
        return values[resamples] - np.nanmean(values) + self.ranked[self.metric].iloc[position]

    def _resampled(self, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's resampled scores, and the patients that they rest on."""
        ids = rows.config_id
        return np.stack([self._samples[name] for name in ids]), ids.map(self._patients).to_numpy()

    def _corrected(self) -> list[float]:
        samples, patients = self._resampled(self.ranked)
        if patients[0] < FEWEST_PATIENTS:
            return [np.nan] * len(ENDS)
        scores = selection_corrected(self.sign * samples, self._left_out)
        mean = mean_defined(scores)
        low, high = interval(mean, scores, patients[0], METRICS[self.metric].limits)
        if self.metric == "calibration_error":  # it keeps the part that noise alone adds
            low = min(low, self.ranked.calibration_error_low.iloc[0])
        return [float(mean), low, high]

    def _effects(self) -> Iterator[pd.DataFrame]:
        rows = self.singles
        if "optimizer" in rows:  # predictions from elsewhere have no settings
            rows = rows.dropna(subset="optimizer")
        if len(rows):
            samples, patients = self._resampled(rows)
            yield from effects.effect_tables(rows, self.axes, self.metric, samples, patients.min())

    def _finalists(self) -> list[Block]:
        names = {*self.ranked.config_id[:1], *self.backbone_best.config_id, *self.options.named}
        return [
            block.pick([i])
            for block in self.validation
            for i, name in enumerate(block.ids)
            if name in names
        ]

    def _decisions(self) -> measures.Tables:
        for name in dict.fromkeys([self.leader, *self.options.named, *self.source.wishes]):
            if name in self._block_of and name not in self.hard:
                own, *others = self.blocks_of(name)
                usual = Wishes({}, averaged=len(np.unique(own.folds)) > 1)
                yield from decision_tables(own, others, self.source.wishes.get(name, usual))

    def _readers(self) -> measures.Tables:
        hard = (block for name in sorted(self.hard) for block in self.blocks_of(name))
        readings = [*self.source.readings, *map(reading_of, hard)]
        best = self.ranked.config_id[~self.ranked.config_id.isin(self.hard)][:1]
        for name in dict.fromkeys([*best, *self.options.named]) if readings else ():
            if name in self._block_of and name not in self.hard:
                yield from reader_tables(self.blocks_of(name), readings)

    def _suspects(self) -> Iterator[pd.DataFrame]:
        rows = self.singles[self.board.tied.loc[self.singles.index]]
        good = rows.config_id if len(rows) else self.ranked.config_id[:1]
        if good := [name for name in good if name not in self.source.hard]:
            block = self._block_of[good[0]]
            alike = [name for name in good if self._block_of[name] is block][:MOST_JUDGES]
            yield suspect_table(block.pick(list(map(block.ids.index, alike))))

    def _sites(self) -> Iterator[pd.DataFrame]:
        for part in self._finalists():
            yield from subgroups.site_tables(part, self.source.fold_names.get(part.ids[0], []))

    def _subgroups(self, names: Sequence[str]) -> Iterator[pd.DataFrame]:
        parts = self._finalists()
        for name in names:
            having = [part for part in parts if find_column(part.cohort.images, name)]
            for part in having or parts:  # if none has the column, this says so
                yield from subgroups.subgroup_tables(part, name)

    def _conclude(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"leader": self.leader, "metric": self.metric}
        summary |= dict.fromkeys(("score", "score_low", "score_high"))
        summary |= dict.fromkeys(("corrected", "corrected_low", "corrected_high"))
        summary |= {"tied": 0, "configurations": self.board.status.value_counts().to_dict()}
        self.board["tied"] = False
        if self.leader is None:
            return summary
        scores = self.ranked.set_index("config_id")[self.metric]
        comparisons = comparison_table(scores, self.validation, *self._resampled(self.ranked))
        self.board.loc[self.ranked.index, "tied"] = comparisons.tied.to_numpy()
        self._parts["comparisons"] = [comparisons]
        self._parts["effects"] += self._effects()
        self._parts["subgroups"] += self._subgroups(self.options.subgroups)
        self._parts["fractions"] += fraction_tables(
            self.singles, self.axes, self.metric, self._resampled
        )
        self._parts["suspects"] += self._suspects()
        for name, table in chain(self._decisions(), self._readers()):
            self._parts[name].append(table)
        self._parts["sites"] += self._sites()
        best = self.ranked.iloc[0]
        for end, value in zip(ENDS, self._corrected(), strict=True):
            for key, number in (("score", best[self.metric + end]), ("corrected", value)):
                summary[key + end] = None if np.isnan(number) else float(number)
        return summary | {"tied": int(comparisons.tied.sum())} | self._spread(best)

    def _spread(self, best: pd.Series) -> dict[str, Any]:
        """Of the leader's score, over classes, repeats and sites."""
        classes = stacked(self._parts["classes"]).query("split == 'validation'")
        found: dict[str, Any] = {"covered": list(self.covered)}
        if self.metric == "auc":  # in site folds, a class may never meet another
            found["covered"] = classes.label[
                (classes.config_id == best.config_id) & classes.auc.notna()
            ].tolist()
        for table in ("repeats", "sites"):
            rows = stacked(self._parts[table], ["config_id", self.metric])
            scores = rows[self.metric][rows.config_id == best.config_id].dropna()
            if len(scores) > 1:
                ends = {"lowest": scores.min(), "highest": scores.max(), "sd": scores.std()}
                found[table] = {"count": len(scores)} | {k: float(v) for k, v in ends.items()}
        return found
