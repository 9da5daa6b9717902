"""Times the report on generated predictions for 14 findings, as a study and as a table.

    python -m tests.benchmarks.scale MULTILABEL_STUDY IMAGES CONFIGURATIONS [study] [table] [full]

The study lends its sweep and its times. `full` compares the intervals with the full bootstrap's.
"""

import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from orchestrator.stats.estimates import Estimates
from orchestrator.stats.resampling import MOST_RESAMPLES, resample
from orchestrator.stats.tasks import Multilabel
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Configuration
from tests.support import COMMAND


def generate(images, configurations):
    """With NIH's range of prevalences and its films for each patient. Models share their errors."""
    random, task = np.random.default_rng(0), Multilabel(tuple(f"f{k:02d}" for k in range(14)))
    groups = np.sort((random.random(images) ** 2 * images / 3).astype(int))
    labels = (random.random((images, 14)) < np.geomspace(0.002, 0.18, 14)).astype(np.int8)
    shared = random.normal(size=labels.shape) + random.normal(size=(groups[-1] + 1, 14))[groups]
    models = (
        expit(
            skill * labels + shared + random.standard_normal(labels.shape, np.float32) - 2
        ).astype(np.float32)
        for skill in np.linspace(2, 1, configurations)
    )
    return task, labels, groups, models


def write_study(like, folder, images, configurations):
    old, store = Ledger(Store.open(like), "auc"), Store.open_or_create(folder)
    task, labels, groups, models = generate(images, configurations)
    dataset, folds = old.store.read_dataset(), groups % 5
    names = [f"{row:08d}.png" for row in range(images)]
    dataset.images = dataset.images.iloc[np.zeros(images, int)].reset_index(drop=True)
    columns = {"image": names, "digest": names, "patient": groups.astype(str), "fold": folds}
    dataset.images = dataset.images.assign(
        **columns, label=task.decode(labels), group=groups, copy_of=range(images)
    )
    audit = dataset.info["audit"]
    audit["classes"] = [audit["classes"][0] | {"label": name} for name in task.classes]
    audit["shortcuts"] = [audit["shortcuts"][0] | {"class_auc": [0.5] * 14}]
    dataset.info |= {"classes": list(task.classes), "focus": task.classes[0], "images": images}
    store.write_sweep(old.store.read_sweep())
    store.write_dataset(dataset)
    result, new = next(r for r in old.all_trainings() if r.measured), Ledger(store, "auc")
    every = [Configuration({"lr": (number + 1) / 1e4}) for number in range(configurations)]
    new.register(every, "grid")
    for one, scores in zip(every, models, strict=True):
        for fold in range(5):
            fetchers = {
                "fetch_validation": scores[folds == fold].view,
                "fetch_test": scores[:0].view,
            }
            store.add_results(
                [dataclasses.replace(result, config_id=one.id, fold=fold, **fetchers)]
            )


def report(*arguments):
    start, process = time.perf_counter(), subprocess.Popen([*COMMAND, "report", *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1e6:.2f} GB"


def against_the_full_bootstrap(images):
    task, labels, groups, models = generate(images, 3)
    scored = task, labels, groups % 5, np.stack(list(models)), groups
    few, full = (
        Estimates.of(*scored, resample(groups, *how)) for how in ((0,), (1, MOST_RESAMPLES))
    )
    for name in ("average_precision", "auc"):
        ours, theirs = (
            np.hstack([e.overall(name), e.per_class(name).reshape(3, -1)]) for e in (few, full)
        )
        widths = pd.Series((ours[2] - ours[1]) / (theirs[2] - theirs[1]))
        ratios = f"{widths.mean():.3f}, from {widths.min():.2f} to {widths.max():.2f}"
        print(f"{name}: widths in the ratio {ratios}; ends within {abs(ours - theirs).max():.4f}")


def main(like, images, configurations, *wanted):
    with tempfile.TemporaryDirectory() as scratch:
        study = Path(scratch, "study")
        if "study" in wanted:
            write_study(like, study, int(images), int(configurations))
            print("study:", report(study), flush=True)
        if "table" in wanted:
            print(
                "table:",
                report(study / "report/predictions.parquet", "--out", Path(scratch, "out")),
            )
    if "full" in wanted:
        against_the_full_bootstrap(int(images))


if __name__ == "__main__":
    main(*sys.argv[1:])
