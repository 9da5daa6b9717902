"""The model card."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.data.audit import alarms
from orchestrator.inference.held_out import HeldOut
from orchestrator.inference.saved import SavedModel
from orchestrator.stats.names import METRICS
from orchestrator.study.ledger import Ledger
from orchestrator.study.unloaded import unloaded_weights
from orchestrator.sweep.labels import columns, show
from orchestrator.text import count, listed

if TYPE_CHECKING:
    from orchestrator.reporting.cells import Table
    from orchestrator.reporting.reliance import Evidence


def _text(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&])", r"\\\1", " ".join(str(value).split()))


def _table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _estimate(values: np.ndarray) -> str:
    score, low, high = values[:, 0]
    ends = "too few patients for an interval" if np.isnan(low) else f"{low:.3f} to {high:.3f}"
    return "undefined" if np.isnan(score) else f"{score:.3f} ({ends})"


def _training(ledger: Ledger, config_id: str, refit: bool) -> Iterator[str]:
    names = ledger.members(config_id)
    each = [columns(ledger.settings[name]) for name in names]
    for name, settings in zip(names, each, strict=True):
        if config_id in ledger.ensembles and not refit:
            settings["folds"] = [
                f for f, some in enumerate(ledger.ensembles[config_id]) if name in some
            ]
    if config_id in ledger.ensembles and refit:
        yield "It is the mean of these members. In the scores, each fold had its own choice."
    elif config_id in ledger.ensembles:
        yield "Each fold model is the mean of the members that the other folds chose for it."
    keys = (key for key in each[0] if "." not in key)
    yield _table(["setting", *names], [[key, *(show(one[key]) for one in each)] for key in keys])


def _from_report(heading: str, tables: Sequence["Table"], otherwise: str) -> Iterator[str]:
    yield f"## {heading}"
    for table in tables:
        rows = [
            [f"{cell.text} ({cell.note})" if cell.note else cell.text for cell in row]
            for row in table.rows
        ]
        yield from (f"**{_text(table.caption)}**", _table(list(map(_text, table.header)), rows))
        yield from filter(None, [_text(table.footnote)])
    if not tables:
        yield otherwise


def _use(model: SavedModel) -> Iterator[str]:
    if model.is_refit:
        yield (
            "Its recipe was trained once more, with no fold held out. **Every score below is "
            "inherited** from the fold models of the same recipe, on the test and external sets "
            "too, and so are its temperature and thresholds. None was measured on these weights."
        )
    else:
        yield f"It averages the probabilities of {count(len(model.folds), 'fold model')}."
    if model.temperature == 1:
        yield "Its probabilities are not calibrated."
    else:
        yield f"Its probabilities are calibrated with a temperature of {model.temperature:.3f}."
    for name, threshold in model.flags.items():
        yield f"It flags {_text(name)} from a probability of {threshold:.4g}."
    masks = " --masks MASKS" * model.needs_masks
    yield f"```sh\norchestrator predict THIS_FOLDER IMAGES{masks} --out predictions.csv\n```"


def model_card(ledger: Ledger, config_id: str, model: SavedModel, evidence: "Evidence") -> str:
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
        *map(_text, evidence.cautions),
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
    if not model.is_refit and any(
        r is not ledger.result(r.config_id, r.fold) for results in by_fold for r in results
    ):
        limits.append(
            "Its weights were trained again for export, and scored again under Held-out scores. "
            "The corrected score, the test set and the calibration are the first training's."
        )
    parts = [
        f"# Chest X-ray classifier: {_text(evidence.name)}",
        "**A research tool, not a diagnostic device.**",
        *_use(model),
        "## Held-out scores\n\nWith 95% intervals that resample patients.",
        _table(["metric", "score"], overall),
        _table([folds.task.noun, "images", *measures], classes),
        f"The study tried {count(len(ledger.settings), 'configuration')}, and this one's id is "
        f"{config_id}. {_text(evidence.corrected)}",
        *_from_report("Test and external sets", evidence.held_out, "It has been scored on none."),
        *_from_report("Calibration and thresholds", evidence.decisions, "They were not measured."),
        *_from_report("Does it read the lungs?", evidence.occlusion, "That was not tested."),
        "## Limits",
        "\n".join(f"- {limit}" for limit in limits),
        "## Training",
        *_training(ledger, config_id, model.is_refit),
    ]
    return "\n\n".join(parts) + "\n"
