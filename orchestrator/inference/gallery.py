"""The pictures that a report shows only on request: augmentations, and the leader's Grad-CAM."""

import base64
from typing import Any

import numpy as np
import torch
from PIL import Image

from orchestrator.data.listing import Listing
from orchestrator.data.scan import read_image, scan
from orchestrator.inference import pictures
from orchestrator.inference.held_out import HeldOut
from orchestrator.inference.model import Model
from orchestrator.study.ledger import Ledger
from orchestrator.sweep.configuration import Configuration
from orchestrator.training.augmentation import augment

SIZE = (384, 384)
WORST, DRAWS, MOST_CLASSES = 8, 4, 8


def _entry(image: Image.Image, caption: str) -> dict[str, str]:
    return {"jpeg": base64.b64encode(pictures.encoded(image, "JPEG")).decode(), "caption": caption}


def _augmentations(ledger: Ledger, leader: str, listing: Listing) -> list[dict[str, str]]:
    """From the leader if it augments, or else from the first configuration that does."""
    names = *ledger.members(leader), *ledger.settings
    phases = (phase for name in names for phase in Configuration(ledger.settings[name]).phases)
    allowed = {"", *(part.reference for part in ledger.store.read_sweep().parts)}  # and trusted
    phases = (one for one in phases if one.augmentation.active and one.augmentation.part in allowed)
    if (phase := next(phases, None)) is None:
        return []
    folds, entries = ledger.folds, []
    positive = folds.task.sides(folds.labels)[0]
    for k, label in enumerate(folds.classes[:MOST_CLASSES]):
        if not (rows := np.flatnonzero(positive[:, k] & (folds.places[0] >= 0))[:1]).size:
            continue
        pixels = scan(
            listing.images.file[rows].tolist(),
            [phase.framing],
            ledger.store.info["channels"],
            listing.images.mask_file[rows].tolist(),
        ).pixels
        film = torch.from_numpy(pixels[phase.framing]) / 255
        epochs = (None, *range(DRAWS))
        views = [augment(film, phase.augmentation, folds.seed, e, rows)[0].numpy() for e in epochs]
        strip = pictures.joined([pictures.picture(view, SIZE) for view in views], len(views))
        entries.append(_entry(strip, f"{label}: the image, then {DRAWS} draws"))
    return entries


def _cases(
    positive: np.ndarray, negative: np.ndarray, called: np.ndarray, scores: np.ndarray
) -> dict[str, list[tuple[int, int]]]:
    """Images, each with a class: the surest false calls, and each class's surest true one."""
    false, true = (np.where(called & side, scores, -1) for side in (negative, positive))
    worst = np.argsort(-false.max(1), kind="stable")[:WORST]
    best = enumerate(true.argmax(0).tolist())
    return {
        "errors": [(row, int(false[row].argmax())) for row in worst if false[row].max() >= 0],
        "successes": [(row, k) for k, row in best if true[row, k] >= 0][:MOST_CLASSES],
    }


def make_gallery(ledger: Ledger, leader: str, listing: Listing) -> dict[str, Any]:
    """Each image is explained by the fold model that did not train on it."""
    task, model, held = (
        ledger.folds.task,
        Model.from_study(ledger, leader),
        HeldOut.of(ledger, leader),
    )
    first = held.repeats == 0
    scores, (positive, negative) = held.probabilities[0, first], task.sides(held.labels[first])
    chosen = _cases(positive, negative, task.calls(scores, model.thresholds), scores)
    entries, cases = {}, [case for some in chosen.values() for case in some]
    for fold in sorted({held.folds[row] for row, _ in cases}):
        unseen = model.of_fold(fold)
        for row, said in (case for case in cases if held.folds[case[0]] == fold):
            file, mask = listing.images.loc[held.rows[row], ["file", "mask_file"]]
            pixels, whole = next(model.read([file], [mask])).pixels, read_image(file)[0].image
            film, heat = whole.convert("RGB").resize(SIZE), unseen.heat(pixels, said, whole.size)
            entries[row, said] = _entry(
                pictures.joined([film, pictures.overlay(film, heat)], 2),
                f"Labelled {task.in_words(positive[[row]])[0] or 'without a finding'}; "
                f"predicted {task.classes[said]} at {scores[row, said]:.0%}",
            )
    return {
        "config_id": leader,
        "augmentations": _augmentations(ledger, leader, listing),
        **{kind: [entries[case] for case in some] for kind, some in chosen.items()},
    }
