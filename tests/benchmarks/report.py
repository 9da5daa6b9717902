"""Times the report at a study's size, and at ten times its configurations or its images.

python -m tests.benchmarks.report STUDY
"""

import dataclasses
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Configuration
from tests.support import command


def enlarge(study, folder, configurations, images):
    """Copies of the study's configurations and patients, with their predictions disturbed."""
    old, random = Ledger(Store.open(study), "auc"), np.random.default_rng(0)
    shutil.copytree(
        study, folder, ignore=shutil.ignore_patterns("cache", "results", "configurations", "report")
    )
    dataset = old.store.read_dataset()
    one = dataset.images
    copies = [
        one.assign(
            image=f"{n}/" + one.image,
            group=one.group + n * len(one),
            copy_of=one.copy_of + n * len(one),
        )
        for n in range(images)
    ]
    dataset.images = pd.concat(copies, ignore_index=True)
    Store.open(folder).write_dataset(dataset)
    new = Ledger(Store.open(folder), "auc")
    for number in range(configurations):
        renamed = {
            name: Configuration(s | {"weight_decay": number / 1000})
            for name, s in old.settings.items()
        }
        new.register(renamed.values(), "grid")
        results = []
        for result in old.all_trainings():
            scores = np.tile(result.validation, (images, 1))
            scores *= random.uniform(0.8, 1.2, scores.shape)
            scores /= scores.sum(1, keepdims=True)
            results.append(
                dataclasses.replace(
                    result, config_id=renamed[result.config_id].id, fetch_validation=scores.view
                )
            )
        new.commit(results)


def main(study):
    for configurations, images in ((1, 1), (10, 1), (1, 10)):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "study")
            enlarge(study, folder, configurations, images)
            start = time.perf_counter()
            command("report", folder).check_returncode()
            seconds, size = (
                time.perf_counter() - start,
                (folder / "report/index.html").stat().st_size,
            )
            print(
                f"{configurations}x configurations, {images}x images: {seconds:.1f} s, "
                f"{size / 1e6:.1f} MB"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
