"""Reads a study for its report."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.data.audit import copies
from orchestrator.data.dataset import find_patients
from orchestrator.data.dtypes import TEXT
from orchestrator.data.folds import EXCLUDED, TEST
from orchestrator.data.listing import COLUMN, causes
from orchestrator.reporting.frames import long_table, stacked
from orchestrator.reporting.model import ALL_FOLDS, Block, Cohort, Options, Source
from orchestrator.reporting.occlusion import occlusion_table
from orchestrator.reporting.splits import TRAINING_ONLY, USED, split_table
from orchestrator.reporting.stops import problem_table, rung_table
from orchestrator.shelf import Shelved
from orchestrator.stats.decisions import Wishes
from orchestrator.stats.tasks import Task
from orchestrator.stats.weighting import class_weights
from orchestrator.study.curves import phase_curves
from orchestrator.study.ledger import Ledger
from orchestrator.study.results import CURVES, Result
from orchestrator.study.runs import seconds_spent
from orchestrator.study.sketches import read_audited
from orchestrator.study.store import Store, read_table
from orchestrator.study.unloaded import unloaded_weights
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.labels import columns_by_id
from orchestrator.text import probability_columns

USUAL_SENSITIVITY = 0.95  # shown for the focus class, until an export asks for others
SUMMED = ("train_seconds", "feature_seconds")
MEASURED = (*SUMMED, "test_ms_per_image", "parameters", "trainable_parameters")


def _cohort(images: pd.DataFrame, task: Task, seed: int) -> Cohort:
    notes = (c for c in images if c.startswith(COLUMN) or c.endswith(("_in_study", "_models")))
    kept = ["image", "patient", "label", "group", "fold", "digest", *notes]
    return Cohort(images[kept].reset_index(drop=True), task, seed)


def _held_out_predictions(results: list[Result]) -> np.ndarray:
    return np.concatenate([result.validation for result in results])


def _validation_blocks(ledger: Ledger, images: pd.DataFrame) -> Iterator[Block]:
    folds, by_folds = ledger.folds, defaultdict(list)
    for name in ledger.names:
        if (results := ledger.results(name)) and not any(r.diverged for r in results):
            by_folds[tuple(result.fold for result in results)].append(name)
    scored = np.flatnonzero((folds.places >= 0).any(0))
    own = images.iloc[scored]
    cohort = _cohort(own.assign(fold=own.fold.clip(lower=0)), folds.task, folds.seed)
    for some, ids in by_folds.items():
        rows, repeats, own_folds = folds.scored(some)
        fetchers: list[Shelved] = [partial(_held_out_predictions, ledger.results(n)) for n in ids]
        yield Block(
            ids, "validation", cohort, scored.searchsorted(rows), repeats, own_folds, fetchers
        )


def _held_out_block(ids: list[str], split: str, cohort: Cohort, scores: np.ndarray) -> Block:
    rows = np.arange(len(cohort.images))
    places = np.zeros(len(rows), int), np.full(len(rows), ALL_FOLDS)
    return Block(ids, split, cohort.fitted(), rows, *places, [one.view for one in scores])


def _external_sets(store: Store, task: Task) -> Iterator[tuple[Block, pd.DataFrame]]:
    """Each set's predictions, and what was left out of it."""
    for name in store.external.files():
        if (file := store.external / name).name == "predictions.parquet":
            table = read_table(file).to_pandas()
            ids = list(table.config_id.unique())
            first, split = table[table.config_id == ids[0]], table.split.iloc[0]
            scores = table[probability_columns(task.classes)].to_numpy(np.float32)
            cohort = _cohort(first.assign(fold=ALL_FOLDS), task, 0)
            block = _held_out_block(ids, split, cohort, scores.reshape(len(ids), len(first), -1))
            yield (
                block,
                read_table(file.parent / "exclusions.parquet").to_pandas().assign(split=split),
            )


def _by_repeat(table: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    """A study numbers its folds on through the repeats, and a report within each."""
    repeats, table["fold"] = divmod(table.fold, ledger.folds.in_a_repeat)
    table.insert(list(table).index("fold"), "repeat", repeats)
    return table


def _measured(ledger: Ledger, name: str, fold: int) -> dict[str, float]:
    """For one fit, its earlier phases included."""
    behind = [r for ids in ledger.lineage(name) for one in ids if (r := ledger.latest(one, fold))]
    own = behind[-1].measured
    return own and own | {key: sum(r.measured.get(key, 0) for r in behind) for key in SUMMED}


def _row(ledger: Ledger, name: str) -> dict[str, Any]:
    """Times and sizes are means over the folds. An ensemble's add up its members'."""
    folds = [result.fold for result in ledger.results(name)]
    by_fold = ([_measured(ledger, one, f) for one in ledger.members(name, f)] for f in folds)
    measured = [members for members in by_fold if all(members)]
    state = ledger.state(name)
    epochs = ledger.drops[name].get("epochs") if state == "dropped" and not folds else None
    row = {"config_id": name, "status": state, "folds_done": len(folds), "stopped_epoch": epochs}
    return row | {
        key: sum(one[key] for members in measured for one in members) / (len(measured) or np.nan)
        for key in MEASURED
    }


def _history(ledger: Ledger) -> pd.DataFrame:
    ids, places, curves = [], [np.zeros((0, 3), int)], [np.zeros((0, len(CURVES)))]
    for name in ledger.settings:
        for fold in [result.fold for result in ledger.results(name)] or [0] * (
            name in ledger.drops
        ):
            start = 1
            for phase, own in phase_curves(ledger, name, fold, {}):
                curves.append(own)
                places.append(np.full((len(own), 3), (fold, phase, start)))
                places[-1][:, 2] += np.arange(len(own))
                ids += [name] * len(own)
                start += len(own)
    where = pd.DataFrame(np.concatenate(places), columns=["fold", "phase", "epoch"])
    names = [*CURVES[:2], ledger.folds.task.metrics.curve]
    table = where.join(pd.DataFrame(np.concatenate(curves), columns=names))
    table.insert(0, "config_id", pd.array(ids, dtype=TEXT))
    return table.dropna(subset=names, how="all")


def _contributions(ledger: Ledger, name: str) -> pd.DataFrame:
    """What each class's positives and negatives weigh in the loss, averaged over training folds."""
    folds, phase = ledger.folds, Configuration(ledger.settings[name]).last
    loss, parts = folds.task.loss(phase.loss), []
    for fold in range(folds.count):
        rows, _ = folds.rows_for(phase, fold)
        counts = folds.task.sides(folds.labels[rows]).sum(1)
        before = counts / len(rows)
        parts.append([before, before * class_weights(loss, counts, folds.focus, phase.c)])
    # Softmax has no term for negatives.
    sides = ["positives", "negatives"][: 2 if loss.sigmoid else 1]
    before, after = np.mean(parts, axis=0)[:, : len(sides)]
    axes = {"config_id": [name], "side": sides, "label": folds.classes}
    return long_table(axes, before=before, after=after)


def _ensembles(ledger: Ledger) -> pd.DataFrame:
    rows = (
        (name, fold, member)
        for name, by_fold in ledger.ensembles.items()
        for fold, members in enumerate(by_fold)
        for member in members
    )
    return pd.DataFrame(rows, columns=["config_id", "fold", "member"]).astype({"fold": int})


def _provenance(ledger: Ledger) -> dict[str, list[str]]:
    seen: dict[str, set[str]] = defaultdict(set)
    for made in (result.provenance for result in ledger.all_trainings() if result.provenance):
        for key in ("precision", "device", "workers", "training_version"):
            seen[key.replace("_", " ")].add(str(made[key]))
        for library, number in made["versions"].items():
            seen[f"version of {library}"].add(number)
        for backbone, digest in made["weights"].items():
            seen[f"weights of {backbone}"].add(digest)
    return {key: sorted(values) for key, values in seen.items()}


def _splits(ledger: Ledger, images: pd.DataFrame, external: list[Block]) -> pd.DataFrame:
    used, scored = images.fold != EXCLUDED, (ledger.folds.places >= 0).any(0)
    parts = {
        TRAINING_ONLY: images[used & ~scored & (images.fold != TEST)],
        "validation": images[scored],
        "test": images[images.fold == TEST],
        USED: images[used],
    }
    return split_table(ledger.folds.task, parts | {b.split: b.cohort.images for b in external})


def read_study(store: Store, options: Options) -> Source:
    dataset, sweep = read_audited(store), store.read_sweep()
    info, images, task = dataset.info, dataset.images, dataset.task
    # The finalists follow the study's own metric, whatever this report ranks by.
    ledger, seed = Ledger(store, sweep.search.metric), info["validation"]["seed"]
    blocks = list(_validation_blocks(ledger, images))
    finalists = ledger.standings.finalists([*sweep.report.configurations, *options.named])
    if finalists and len(sealed := images[images.fold == TEST]):
        scores = [np.mean([r.test for r in ledger.results(name)], axis=0) for name in finalists]
        cohort = _cohort(sealed, task, seed)
        blocks.append(_held_out_block(finalists, "test", cohort, np.stack(scores)))
    external = list(_external_sets(store, task))
    blocks += [block for block, _ in external]
    usual = Wishes({info["focus"]: USUAL_SENSITIVITY}, averaged=ledger.folds.count > 1)
    tables = {
        "history": _by_repeat(_history(ledger), ledger),
        "problems": _by_repeat(problem_table(ledger), ledger),
        "occlusion": occlusion_table(ledger, finalists),
        "rungs": rung_table(ledger),
        "contributions": stacked(
            _contributions(ledger, name) for name in finalists if name in ledger.settings
        ),
        "ensembles": _by_repeat(_ensembles(ledger), ledger),
        "exclusions": pd.concat([dataset.exclusions, *(table for _, table in external)]),
        "copies": copies(images),
        "splits": _splits(ledger, images, [block for block, _ in external]),
    }
    gallery = store.gallery.read_json() if options.images and store.gallery.exists() else None
    study = info | {
        "methods": sorted(ledger.methods),
        "dropped_by": [rule for rule, drops in ledger.drops_by.items() if drops],
        "provenance": _provenance(ledger),
        "seconds": seconds_spent(store),
        "test_images": len(ledger.folds.rows(TEST)),
        "external": {
            block.split: {
                "left_out": len(table),
                "exclusions": causes(table).value_counts().to_dict(),
                "is_stale": np.any(
                    block.cohort.images.get("fold_models", ledger.folds.in_a_repeat)
                    != ledger.folds.count
                ),
                **block.cohort.images.filter(like="_in_study").sum(),
            }
            for block, table in external
        },
        "listed_patients": len(
            np.unique(find_patients(images, pooled=False)[images.patient.notna()])
        ),
        "sweep": sweep,
        "recipes": ledger.settings,
        "damaged": len(ledger.take_damaged()),
        "gallery": gallery,
        "unloaded_weights": list(unloaded_weights(store, ledger.settings.values())),
    }
    return Source(
        store.root.name,
        task,
        [_row(ledger, name) for name in ledger.names],
        columns_by_id(ledger.settings)
        | {name: {"backbone": "ensemble"} for name in ledger.ensembles},
        blocks,
        tables,
        study,
        wishes=dict.fromkeys([*finalists[:1], *options.named], usual) | ledger.wishes,
        focus=info["focus"],
        fold_names=dict.fromkeys(ledger.names, info.get("fold_names", [])),
    )
