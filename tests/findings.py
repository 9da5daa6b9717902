"""Phantoms with several planted findings, from three sites."""

import numpy as np
import pandas as pd
from PIL import Image

from orchestrator.data.phantoms import make_phantoms
from tests.support import tiny_sweep

# Each finding's centre, as shares of the side, and its pattern over the patch's rows and columns.
FINDINGS = {
    "Bands": (0.28, 0.3, lambda y, x: np.sign(np.sin(y * np.pi / 2 + 0.5))),
    "Mass": (0.72, 0.35, lambda y, x: np.ones(y.shape)),
    "Septa": (0.35, 0.72, lambda y, x: np.sign(np.sin(x * np.pi / 2 + 0.5))),
}
RADIUS = 0.12
# Nothing in a film shows `Referred`. It is only commoner at some sites, whose films look different.
SITES = {"north": (0.9, 1.0), "south": (0.1, 0.55), "west": (0.5, 0.78)}


def make_findings(folder, patients=90, size=64, seed=0):
    """Returns the manifest, which has a column of 1 and 0 for each finding."""
    make_phantoms(folder, patients, size, seed, contrast=0)
    random, rows = np.random.default_rng(seed), []
    y, x = np.mgrid[:size, :size]
    for file in sorted(folder.glob("*/*.png")):
        patient = int(file.name[7:12])
        site = list(SITES)[patient // 6 % len(SITES)]
        referred, exposure = SITES[site]
        film = np.asarray(Image.open(file)) * exposure
        marks = {name: int(random.random() < 0.4) for name in FINDINGS}
        for name, (across, down, pattern) in FINDINGS.items():
            inside = np.maximum(abs(x / size - across), abs(y / size - down)) < RADIUS
            film = film + marks[name] * inside * (60 + 90 * pattern(y, x))
        Image.fromarray(film.clip(0, 255).astype(np.uint8)).save(file)
        about = {
            "image": str(file.relative_to(folder)),
            "patient": f"s{seed}p{patient}",
            "site": site,
        }
        rows.append(about | marks | {"Referred": int(random.random() < referred)})
    pd.DataFrame(rows).to_csv(manifest := folder / "manifest.csv", index=False)
    return manifest


def findings_sweep(manifest, **training):
    sweep = tiny_sweep(manifest, **{"head": {"pool": "stages"}, "lr": 1e-2} | training)
    sweep["data"]["task"] = "multilabel"
    return sweep
