"""The pictures that a report shows only on request: augmentations, and the leader's Grad-CAM."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from orchestrator.data.scan import scan
from orchestrator.inference import pictures
from orchestrator.inference.model import Model
from orchestrator.study.ledger import Ledger
from orchestrator.sweep.configuration import Configuration
from orchestrator.training.augmentation import augment

SIZE = (224, 224)
WORST, EPOCHS, MOST_CLASSES = 8, 4, 8


def _entry(image: Image.Image, caption: str) -> dict[str, str]:
    return {"jpeg": base64.b64encode(pictures.encoded(image, "JPEG")).decode(), "caption": caption}


def _augmentations(ledger: Ledger, leader: str, files: Sequence[str]) -> list[dict[str, str]]:
    """From the leader if it augments, or else from the first configuration that does."""
    names = *ledger.members(leader), *ledger.settings
    phases = (phase for name in names for phase in Configuration(ledger.settings[name]).phases)
    if (phase := next((one for one in phases if one.augmentation.active), None)) is None:
        return []
    folds, entries = ledger.folds, []
    for k, label in enumerate(folds.classes[:MOST_CLASSES]):
        rows = np.flatnonzero((folds.labels == k) & (folds.places >= 0))[:1]
        pixels = scan(
            [files[int(rows[0])]], [phase.image_size], ledger.store.info["channels"]
        ).pixels
        film = torch.from_numpy(pixels[phase.image_size]) / 255
        epochs = (None, *range(EPOCHS))
        views = [augment(film, phase.augmentation, folds.seed, e, rows)[0].numpy() for e in epochs]
        strip = pictures.joined([pictures.picture(view, SIZE) for view in views], len(views))
        entries.append(_entry(strip, f"{label}: the image, then its first {EPOCHS} epochs"))
    return entries


def make_gallery(ledger: Ledger, leader: str, files: Sequence[str]) -> dict[str, Any]:
    """Each image is explained by the fold model that did not train on it."""
    folds, model = ledger.folds, Model.from_study(ledger, leader)
    scores = np.full((len(folds.labels), len(folds.classes)), np.nan)
    for result in ledger.results(leader):
        scores[folds.rows(result.fold)] = result.validation
    scored = np.flatnonzero(folds.places >= 0)
    order = scored[np.argsort(scores[scored, folds.labels[scored]])]
    wrong = scores[order].argmax(1) != folds.labels[order]
    right = order[~wrong][::-1]
    best = right[np.unique(folds.labels[right], return_index=True)[1]][:MOST_CLASSES]
    chosen = {"errors": order[wrong][:WORST], "successes": best}
    entries, rows = {}, np.concatenate(list(chosen.values()))
    for fold in np.unique(folds.places[rows]):
        held_out = model.of_fold(fold)
        for row in rows[folds.places[rows] == fold]:
            pixels, said = next(model.read([files[row]])).pixels, scores[row].argmax()
            heat, film = (
                held_out.heat(pixels, said),
                pictures.picture(pixels[max(pixels)][0] / 255, SIZE),
            )
            entries[row] = _entry(
                pictures.joined([film, pictures.overlay(film, heat)], 2),
                f"Labelled {folds.classes[folds.labels[row]]}; "
                f"predicted {folds.classes[said]} at {scores[row, said]:.0%}",
            )
    return {
        "config_id": leader,
        "augmentations": _augmentations(ledger, leader, files),
        **{kind: [entries[row] for row in some] for kind, some in chosen.items()},
    }
