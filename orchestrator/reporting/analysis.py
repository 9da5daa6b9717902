"""From predictions to the report's tables and its summary."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from orchestrator.data.dtypes import TEXT
from orchestrator.reporting import effects, measures
from orchestrator.reporting.comparisons import comparison_table
from orchestrator.reporting.finalists import finalist_tables
from orchestrator.reporting.fractions import fraction_tables
from orchestrator.reporting.frames import ENDS, stacked
from orchestrator.reporting.model import Block, Options, Source
from orchestrator.reporting.ranking import Ranking
from orchestrator.shelf import Shelved
from orchestrator.stats.intervals import ROUNDING, interval
from orchestrator.stats.metrics import FEWEST_PATIENTS, mean_defined
from orchestrator.stats.names import METRICS
from orchestrator.stats.resampling import selection_corrected

DETAILED = 100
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


class Analysis(Ranking):
    def __init__(self, source: Source, options: Options) -> None:
        super().__init__(source, options)
        self._parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
        self._samples: dict[str, np.ndarray] = {}
        self._patients: dict[str, float] = {}
        self.detailed = {*self.board.config_id[:DETAILED], *self.backbone_best.config_id}
        for axis in self.weight_axes:
            self.detailed |= set(self.siblings(axis).config_id[:DETAILED])
        self.detailed = (self.detailed | set(options.named)) & self.block_of.keys()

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

    @property
    def partly_paired(self) -> set[str]:
        """Those that were compared with the leader on some images only."""
        rows = self.tables["comparisons"]
        cohorts = [self.block_of[name].cohort for name in rows.config_id]
        return set(
            rows.config_id[rows.paired & np.array([one is not cohorts[0] for one in cohorts])]
        )

    @property
    def ahead(self) -> list[str]:
        """Those that beat the leader on the images that they share with it."""
        rows = self.tables["comparisons"]
        ends = self.sign * rows.reindex(columns=["difference_low", "difference_high"])
        return rows.config_id[ends.min(axis=1) > ROUNDING].tolist()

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
            own = self.block_of.get(name, block).only(name)
            if (found := own.task.thresholds(own.labels, own.probabilities)) is None:
                return
            values = found[0] if name in self.block_of else np.full_like(found[0], np.nan)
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
                    self._parts[name].append(self.without_hard_ranks(table))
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
        own = self.block_of[name].only(name)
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
        self._parts["fractions"] += fraction_tables(
            self.singles, self.axes, self.metric, self._resampled
        )
        for name, table in finalist_tables(self):
            self._parts[name].append(table)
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
