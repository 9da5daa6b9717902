"""The model card."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from orchestrator.data.audit import alarms
from orchestrator.inference.held_out import HeldOut
from orchestrator.stats.names import METRICS
from orchestrator.study.ledger import Ledger
from orchestrator.study.unloaded import unloaded_weights
from orchestrator.sweep.labels import columns, show
from orchestrator.text import count, listed


def _text(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", " ".join(str(value).split()))


def _table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _estimate(values: np.ndarray) -> str:
    score, low, high = values[:, 0]
    ends = "too few patients for an interval" if np.isnan(low) else f"{low:.3f} to {high:.3f}"
    return "undefined" if np.isnan(score) else f"{score:.3f} ({ends})"


def _training(ledger: Ledger, config_id: str) -> Iterator[str]:
    names = ledger.members(config_id)
    each = [columns(ledger.settings[name]) for name in names]
    for name, settings in zip(names, each, strict=True):
        if config_id in ledger.ensembles:
            settings["folds"] = [
                f for f, some in enumerate(ledger.ensembles[config_id]) if name in some
            ]
    if config_id in ledger.ensembles:
        yield "Each fold model is the mean of the members that the other folds chose for it."
    keys = (key for key in each[0] if "." not in key)
    yield _table(["setting", *names], [[key, *(show(one[key]) for one in each)] for key in keys])


def model_card(ledger: Ledger, config_id: str) -> str:
    """Its scores are those of the exported weights, even if they were trained a second time."""
    folds, info = ledger.folds, ledger.store.info
    held = HeldOut.of(ledger, config_id)
    by_fold, found, metrics = held.results, held.estimates(), folds.task.metrics
    overall = [[METRICS[m].title, _estimate(found.overall(m))] for m in metrics.headline]
    measures = ("recall", "precision", "specificity", "auc")
    classes = [
        [
            entry["label"],
            round(found.point.per_class("support")[k].item()),
            *(_estimate(found.per_class(m)[:, k]) for m in measures),
        ]
        for k, entry in enumerate(info["audit"]["classes"])
    ]
    settings = [ledger.settings[name] for name in ledger.members(config_id)]
    limits = [
        f"The study tried {count(len(ledger.settings), 'configuration')}. If this model was chosen "
        "for these scores, they are optimistic; the study's report gives a corrected estimate.",
        "The scores are those of single fold models on images from the same sources as their "
        "training images. They say nothing of other hospitals or devices.",
        *map(_text, alarms(info["audit"])),
        *map(_text, unloaded_weights(ledger.store, settings)),
    ]
    used = {r.provenance["precision"] for results in by_fold for r in results if r.provenance}
    if rounded := sorted(used - {"fp32"}):
        limits.append(
            f"It was trained and scored in {listed(rounded)}. `predict` computes in fp32, so that "
            "machines agree, and its probabilities can differ from the ones scored here."
        )
    if info["synthetic"]:
        limits.insert(0, "It was trained on synthetic phantoms, not on radiographs.")
    if any(r is not ledger.result(r.config_id, r.fold) for results in by_fold for r in results):
        limits.append("Its weights were trained again for export, and scored again for this card.")
    parts = [
        f"# Chest X-ray classifier {config_id}",
        "**A research tool, not a diagnostic device.**",
        f"It averages the probabilities of {count(folds.count, 'fold model')}. To use it:",
        "```sh\norchestrator predict THIS_FOLDER IMAGES --out predictions.csv\n```",
        "## Held-out scores\n\nWith 95% intervals that resample patients.",
        _table(["metric", "score"], overall),
        _table([folds.task.noun, "images", *measures], classes),
        "## Limits",
        "\n".join(f"- {limit}" for limit in limits),
        "## Training",
        *_training(ledger, config_id),
    ]
    return "\n\n".join(parts) + "\n"
