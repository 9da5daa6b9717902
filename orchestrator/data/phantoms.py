"""Synthetic chest phantoms, with patients, unequal classes and lesions at known places."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from orchestrator.data.listing import SYNTHETIC_MARK

# Patients take these classes in turn.
CLASS_CYCLE = ("normal", "pneumonia", "covid", "normal", "pneumonia", "normal")
PREFIX = "synthetic_"

Lesion = dict[str, float]


def _noise(random: np.random.Generator, cells: int, size: int) -> np.ndarray:
    coarse = Image.fromarray(random.standard_normal((cells, cells), np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))


def _lesions(label: str, lungs: list[float], random: np.random.Generator) -> list[Lesion]:
    """Pneumonia is one dense patch. COVID is a mottled patch low in each lung."""
    if label == "pneumonia":
        return [
            {"x": float(random.choice(lungs)), "y": random.uniform(0.33, 0.62), "radius": 0.075}
        ]
    if label == "covid":
        return [{"x": x, "y": random.uniform(0.5, 0.65), "radius": 0.085} for x in lungs]
    return []


def _film(
    label: str, patient: list[int], visit: int, size: int, contrast: float
) -> tuple[np.ndarray, list[Lesion]]:
    anatomy, random = np.random.default_rng(patient), np.random.default_rng([*patient, visit + 1])
    y, x = np.mgrid[0 : 1 : size * 1j, 0 : 1 : size * 1j]

    def ellipse(cx: float, cy: float, rx: float, ry: float, edge: float = 0.1) -> np.ndarray:
        return (1 + np.tanh((1 - np.hypot((x - cx) / rx, (y - cy) / ry)) / edge)) / 2

    middle = 0.5 + random.uniform(-0.03, 0.03)
    width, height, ribs = anatomy.uniform((0.9, 0.9, 7), (1.1, 1.1, 9))
    centres = [middle - 0.2 * width, middle + 0.2 * width]
    lungs = sum(ellipse(centre, 0.48, 0.15 * width, 0.3 * height) for centre in centres)
    film = 0.08 + 0.55 * ellipse(middle, 0.6, 0.46 * width, 0.62, 0.05) - 0.36 * lungs
    film += 0.14 * ellipse(middle, 0.5, 0.04, 0.6, 0.3)
    film += 0.16 * ellipse(middle + 0.04, 0.64, anatomy.uniform(0.07, 0.1), 0.11, 0.2)
    arch = y - 1.2 * (np.abs(x - middle) - 0.15) ** 2
    film += 0.04 * lungs * np.sin(2 * np.pi * (ribs * arch + random.uniform()))
    # Uneven exposure and noise keep a thumbnail, or a file's size, from giving the class away.
    film += 0.06 * _noise(random, 6, size) + 0.03 * _noise(random, 14, size)
    lesions = _lesions(label, centres, random)
    strength = contrast * random.uniform(0.08, 0.36)
    for lesion in lesions:
        texture = 0.1 + 0.5 * _noise(random, 40, size) if label == "covid" else 1
        radius = lesion["radius"]
        film += strength * texture * ellipse(lesion["x"], lesion["y"], radius, radius, 0.25)
    film = film * random.uniform(0.85, 1.15) + random.normal(
        0, random.uniform(0.006, 0.02), film.shape
    )
    return np.rint(np.clip(film, 0, 1) * 255).astype(np.uint8), lesions


def make_phantoms(
    folder: Path, patients: int = 200, size: int = 128, seed: int = 0, contrast: float = 1.0
) -> Path:
    """Writes class folders, and lesions.json with each lesion's place as shares of the side."""
    lesions = {}
    for patient in range(patients):
        label = CLASS_CYCLE[patient % len(CLASS_CYCLE)]
        for visit in range(1 + (patient % 5 < 2)):
            name = f"{PREFIX}{label}/patient{patient:05d}_{visit}.png"
            pixels, lesions[name] = _film(label, [seed, patient], visit, size, contrast)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / name, compress_level=1)
    (folder / "lesions.json").write_text(json.dumps(lesions))
    (folder / SYNTHETIC_MARK).write_text("These images are synthetic. They show no real patient.\n")
    return folder
