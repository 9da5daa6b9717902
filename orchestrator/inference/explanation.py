"""Grad-CAM overlays and feature maps for images that the user names."""

import re

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from orchestrator.data.dataset import refuse_unreadable
from orchestrator.data.scan import in_threads, read_image, scan
from orchestrator.errors import InputError, suggest
from orchestrator.inference import pictures
from orchestrator.inference.model import Model, Pixels
from orchestrator.inference.prediction import REMOVE_THEM, verdict_table, write_predictions
from orchestrator.models.gradcam import feature_maps
from orchestrator.storage import Location
from orchestrator.sweep import labels
from orchestrator.text import short_hash

SIDE, MOST_LINES = 448, 14


def _stems(names: list[str]) -> list[str]:
    """File names that stay inside the output folder, and differ even where case does not count."""
    stems = [
        re.sub(r"[^\w-]+", "_", re.sub(r"\.[A-Za-z]+$", "", n)).strip("_")[-100:] for n in names
    ]
    repeated = pd.Series(stems).str.casefold().duplicated(keep=False)
    return [
        f"{s}-{short_hash(n)}" if r else s for s, n, r in zip(stems, names, repeated, strict=True)
    ]


def _overlay(
    model: Model, file: str, pixels: Pixels, scores: np.ndarray, shown: int
) -> Image.Image:
    film = ImageOps.contain(read_image(file)[0].image, (SIDE, SIDE))
    heat = model.heat(pixels, shown, film.size)
    listed = {shown, *np.argsort(-scores)[:MOST_LINES].tolist()}
    lines = [f"Grad-CAM for {model.classes[shown]}"]
    lines += [
        f"{scores[k]:.1%}  {model.classes[k]}" for k in sorted(listed, key=lambda k: -scores[k])
    ]
    lines += ["The model was trained on synthetic phantoms."] * model.synthetic
    return pictures.captioned(pictures.joined([film, pictures.overlay(film, heat)], 2), lines)


def _features(model: Model, pixels: Pixels) -> Image.Image:
    """For each backbone, from the first model that has it."""
    by_name = {
        labels.shown(facts.name): (branch.backbone, member.images(pixels[member.framing])[0])
        for member in reversed(model.loaded)
        for facts, branch in zip(member.saved.backbones, member.classifiers[0].parts, strict=True)
        if branch.backbone
    }
    grids = []
    for name, (backbone, image) in by_name.items():
        for depth, maps in enumerate(feature_maps(backbone, image, 2 * pictures.GRID_COLUMNS)):
            title = f"{name}, depth {depth + 1}, {maps.shape[1]} x {maps.shape[2]}"
            grids.append(pictures.feature_grid(maps, f"{title}: the channels that vary most"))
    return pictures.joined(grids, 1)


def explain_files(
    model: Model, files: pd.Series, folder: Location, label: str | None
) -> pd.DataFrame:
    """Each map is for `label`, or else for the predicted class, or for every finding."""
    if label is not None and label not in model.classes:
        raise InputError(f"--class: '{label}' is not a class. {suggest(label, model.classes)}")
    problems = in_threads(lambda file: scan([file]).facts[0]["problem"], files)
    refuse_unreadable(pd.Series(files.index), pd.Series(list(problems)), REMOVE_THEM)
    names, every, written = files.index.tolist(), [], []
    stems, class_stems = _stems(names), _stems([f"{name}.png" for name in model.classes])
    films = (
        {framing: pixels[row : row + 1] for framing, pixels in batch.pixels.items()}
        for batch in model.read(files.tolist())
        for row in range(len(batch.facts))
    )
    for stem, file, pixels in zip(stems, files, films, strict=True):
        every.append(scores := model.probabilities(pixels, [file])[0])
        shown = model.task.explained(scores) if label is None else [model.classes.index(label)]
        drawn = {
            "gradcam" + f"_{model.classes[k]}" * bool(shown[1:]): (
                "gradcam" + f"-{class_stems[k]}" * bool(shown[1:]),
                _overlay(model, file, pixels, scores, k),
            )
            for k in shown
        }
        drawn["features"] = "features", _features(model, pixels)
        for kind, image in drawn.values():
            (folder / f"{stem}-{kind}.png").write(pictures.encoded(image), durable=False)
        written.append({column: f"{stem}-{kind}.png" for column, (kind, _) in drawn.items()})
    table = verdict_table(model, names, np.stack(every)).join(pd.DataFrame(written))
    write_predictions(table, folder / "predictions.csv")
    return table
