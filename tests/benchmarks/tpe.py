"""How many trials TPE needs to match random search, on a continuous space of linear heads.

    python -m tests.benchmarks.tpe DATA [SEEDS] [TRIALS]

Every search runs in a study of its own, on the same folds and the same cached features.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import orchestrator
from orchestrator.run.loop import run_study
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.sweep.load import load_sweep
from tests.in_process import without_ray

SPACE = {
    "backbone": "resnet18.a1_in1k",
    "image_size": 128,
    "loss": "cross_entropy",
    "optimizer": ["sgd", "adadelta", "adam", "rmsprop"],
    "lr": {"low": 1e-6, "high": 1.0, "log": True},
    "c": {"low": 0.5, "high": 10, "log": True},
    "batch_size": 64,
    "epochs": 5,
}


def best_so_far(start, study, data, search):
    shutil.copytree(
        start, study, ignore=shutil.ignore_patterns("configurations", "results", "report")
    )
    sweep = load_sweep({"training": SPACE, "search": search}, data)
    run_study(store := Store.open(study), sweep, None, orchestrator.Observer())
    ledger = Ledger(store, "auc")
    shutil.rmtree(study)
    return np.fmax.accumulate(list(ledger.standings.score(ledger.settings).values()))


def main(data, seeds=11, trials=64):
    trials, needed, halfway, best = int(trials), [], [], []
    with tempfile.TemporaryDirectory() as scratch, without_ray():
        start, study = Path(scratch, "start"), Path(scratch, "study")
        orchestrator.run(
            {"training": SPACE, "search": {"method": "random", "trials": 1}}, start, data=data
        )
        for seed in range(int(seeds)):
            random, tpe = (
                best_so_far(start, study, data, {"method": method, "trials": trials, "seed": seed})
                for method in ("random", "tpe")
            )
            needed.append(np.argmax(tpe >= random[-1]) + 1 if tpe[-1] >= random[-1] else np.inf)
            halfway.append(tpe[trials // 2 - 1])
            best.append(random[-1])
    print(f"trials that TPE needed to match {trials} random ones: {sorted(map(float, needed))}")
    print(f"median: {np.median(needed)}")
    print(
        f"median AUC: random {np.median(best):.4f}; TPE with half the trials "
        f"{np.median(halfway):.4f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
