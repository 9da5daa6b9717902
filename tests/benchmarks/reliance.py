"""Measures the check for unfamiliar pictures, and what averaging does to calibration.

    python -m tests.benchmarks.reliance unfamiliar STUDY DATA OTHER_HOSPITAL
    python -m tests.benchmarks.reliance averaging STUDY_WITH_A_TEST_SET

Each fold's films are judged by the other folds'. `averaging` covers the best 20 configurations.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

import orchestrator
from orchestrator.data.folders import find_files
from orchestrator.data.folds import TEST
from orchestrator.data.likeness import stack_sketches
from orchestrator.data.scan import read_image, scan
from orchestrator.inference.familiarity import Familiar
from orchestrator.inference.held_out import HeldOut
from orchestrator.stats.decisions import Wishes, decide
from orchestrator.storage import Location
from orchestrator.study.ledger import Ledger
from orchestrator.study.sketches import read_sketches
from orchestrator.study.store import Store

random = np.random.default_rng(0)
WAYS = {"none": (False,), "whole": (True, False), "halfway": (True, True)}


def sketches_of(pictures):
    with tempfile.TemporaryDirectory() as scratch:
        files = [f"{scratch}/{number}.bmp" for number in range(len(pictures))]
        for picture, file in zip(pictures, files, strict=True):
            picture.save(file)
        return stack_sketches(pd.DataFrame(scan(files).facts).sketch)


def noisy(film, deviation):
    grain = random.normal(0, deviation, (film.height, film.width))
    return Image.fromarray((np.asarray(film) + grain).clip(0, 255).astype(np.uint8))


def part_of(picture):
    side = int(min(picture.size) * random.uniform(0.3, 1))
    left, top = (int(random.integers(length - side + 1)) for length in picture.size)
    return picture.crop((left, top, left + side, top + side))


def odd_pictures(films):
    photographs = [Image.fromarray(one) for one in load_sample_images().images]
    screenshot = Image.open(Path(__file__).parents[2] / "docs/report.png").convert("RGB")
    blanks = [Image.new("L", (256, 256), grey) for grey in range(0, 256, 15)]
    return {
        "blank": blanks,
        "noise alone": [noisy(blank, deviation) for blank in blanks for deviation in (10, 60)],
        "films under noise of 50 levels": [noisy(film, 50) for film in films],
        "inverted": [ImageOps.invert(film) for film in films],
        "upside down": [film.rotate(180) for film in films],
        "turned by 90°": [f.rotate(a, expand=True) for f in films for a in (90, 270)],
        "parts of photographs": [part_of(one) for one in photographs * 20],
        "parts of a screenshot": [part_of(screenshot) for _ in range(20)],
    }


def unfamiliar(study, data, elsewhere):
    store, marked = Store.open(study), {}
    sketches, places, names = read_sketches(store), store.folds.places[0], store.read_dataset()
    others = [one.file for one in find_files(Location.of(elsewhere)) if not one.excluded]
    abroad = stack_sketches(pd.DataFrame(scan(others).facts).sketch)
    for fold in range(places.max() + 1):
        judge = Familiar.of(sketches[(places >= 0) & (places != fold)])
        some = random.choice(names.images.image[places == fold], 40, replace=False)
        films = [read_image(f"{data}/{name}")[0].image.convert("L") for name in some]
        kinds = {"held-out films": sketches[places == fold], "films from elsewhere": abroad}
        kinds |= {kind: sketches_of(pictures) for kind, pictures in odd_pictures(films).items()}
        for kind, own in kinds.items():
            marked.setdefault(kind, []).extend(judge.unfamiliar(own))
    for kind, marks in marked.items():
        print(f"{kind}: {np.mean(marks):.1%} of {len(marks)}")


def averaging(study):
    ledger, rows = Ledger(Store.open(study), "auc"), []
    task, labels = ledger.folds.task, ledger.folds.labels[ledger.folds.rows(TEST)]
    k = task.classes.index(ledger.store.info["focus"])
    for name in orchestrator.open_study(study).leaderboard.config_id[:20]:
        held = HeldOut.of(ledger, name)
        scores = {"mean": np.mean(singles := [one.test for one in ledger.results(name)], 0)}
        scores |= dict(enumerate(singles))
        for how, wishes in WAYS.items():
            wishes = Wishes({task.classes[k]: 0.9}, *wishes)
            temperature, (threshold,) = decide(
                task, held.labels, held.probabilities[0], held.repeats, wishes
            )
            for kind, own in scores.items():
                found = task.pool([task.fold(labels, (own := task.temper(own, temperature))[None])])
                losses = found.calibration_error().item(), found.log_loss().item()
                reached = np.mean(own[labels == k, k] >= threshold)
                rows.append(["mean" if kind == "mean" else "one", how, *losses, reached])
    table = pd.DataFrame(rows, columns=["models", "temperature", "error", "loss", "sensitivity"])
    print(table.groupby(["models", "temperature"]).agg(["mean", "max"]).round(3).to_string())


if __name__ == "__main__":
    {"unfamiliar": unfamiliar, "averaging": averaging}[sys.argv[1]](*sys.argv[2:])
