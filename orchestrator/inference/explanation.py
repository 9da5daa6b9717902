"""Grad-CAM overlays and feature maps for images that the user names."""

import io
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from orchestrator.data.scan import read_image
from orchestrator.errors import InputError, suggest
from orchestrator.inference import pictures
from orchestrator.inference.model import Model, Pixels
from orchestrator.inference.prediction import predict_files, write_predictions
from orchestrator.models.gradcam import feature_maps
from orchestrator.storage import Location
from orchestrator.sweep import labels
from orchestrator.text import probability_columns, short_hash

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


def _sheet(
    model: Model, film: Image.Image, heat: np.ndarray, scores: np.ndarray, shown: int, odd: bool
) -> Image.Image:
    film = ImageOps.contain(film, (SIDE, SIDE))
    listed = {shown, *np.argsort(-scores)[:MOST_LINES].tolist()}
    lines = [f"Grad-CAM for {model.classes[shown]}"]
    lines += [
        f"{scores[k]:.1%}  {model.classes[k]}" for k in sorted(listed, key=lambda k: -scores[k])
    ]
    lines += ["This picture is unlike the training films."] * odd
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


def _raw(heat: np.ndarray) -> bytes:
    np.save(content := io.BytesIO(), heat.astype(np.float32))
    return content.getvalue()


def _drawings(
    model: Model, file: str, pixels: Pixels, row: pd.Series, shown: list[int]
) -> Iterator[tuple[str, str, bytes]]:
    """Each one's column, the end of its file's name, and its content."""
    film, scores = (
        read_image(file)[0].image,
        row[probability_columns(model.classes)].to_numpy(float),
    )
    stems = _stems([f"{name}.png" for name in model.classes])
    for k in shown:
        column, end = (f"_{model.classes[k]}", f"-{stems[k]}") if shown[1:] else ("", "")
        heat = model.heat(pixels, k, film.size)
        sheet = _sheet(
            model, film, heat, scores, k, pd.notna(row.unfamiliar) and bool(row.unfamiliar)
        )
        yield f"gradcam{column}", f"gradcam{end}.png", pictures.encoded(sheet)
        yield (
            f"overlay{column}",
            f"overlay{end}.png",
            pictures.encoded(pictures.overlay(film, heat)),
        )
        yield f"map{column}", f"map{end}.npy", _raw(heat)
    yield "features", "features.png", pictures.encoded(_features(model, pixels))


def explain_files(
    model: Model, files: pd.Series, masks: Sequence[str | None], folder: Location, label: str | None
) -> pd.DataFrame:
    """Each map is for `label`, or else for the predicted class, or for every finding."""
    if label is not None and label not in model.classes:
        raise InputError(f"--class: '{label}' is not a class. {suggest(label, model.classes)}")
    table, written = predict_files(model, files, masks), list[dict[str, str]]()
    films = (
        {framing: pixels[row : row + 1] for framing, pixels in batch.pixels.items()}
        for batch in model.read(files.tolist(), masks if model.needs_masks else ())
        for row in range(len(batch.facts))
    )
    stems = _stems(files.index.tolist())
    for stem, file, pixels, (_, row) in zip(stems, files, films, table.iterrows(), strict=True):
        scores = row[probability_columns(model.classes)].to_numpy(float)
        shown = model.task.explained(scores) if label is None else [model.classes.index(label)]
        written.append({})
        for column, end, content in _drawings(model, file, pixels, row, shown):
            (folder / f"{stem}-{end}").write(content, durable=False)
            written[-1][column] = f"{stem}-{end}"
    write_predictions(table := table.join(pd.DataFrame(written)), folder / "predictions.csv")
    return table
