"""Kills a run at random moments, and checks that it ends as an undisturbed run does.

python -m tests.benchmarks.soak [KILLS]
"""

import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

import orchestrator
from orchestrator.data.phantoms import make_phantoms
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from tests.support import COMMAND, command, probabilities, tiny_sweep, wait_for, write_sweep


def listens_for_signals(process):
    """Until Python has reached the command's first line, it handles signals in its own way."""
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGTERM - 1) & 1


def is_training(process):
    with suppress(psutil.Error):
        return "".join(process.cmdline()).endswith(".train")


def is_alive(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE


def kill_and_resume(arguments, study, signals, seed, early_share):
    """Early kills fall anywhere in start-up, the others soon after a result. Returns the hits."""
    chance, hits = random.Random(seed), 0

    def results():
        return len(list(study.glob("results/*.parquet")))

    for number in signals:
        before = results()
        process = psutil.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True)
        wait_for(partial(listens_for_signals, process))
        if chance.random() < early_share:
            time.sleep(chance.uniform(0, 9))
        else:
            wait_for(lambda n=before, p=process: results() > n or p.poll() is not None, 300)
            time.sleep(chance.uniform(0, 0.1))
        alive = process.poll() is None
        workers = process.children(recursive=True) if alive else []
        hits += alive
        if alive:
            process.send_signal(number)
        output = process.communicate(timeout=120)[1]
        assert "Traceback" not in output and "Error" not in output, output
        # Ray's driver outlives a killed run, for as long as it takes to clean up.
        wait_for(lambda w=workers: not any(map(is_alive, w)))
    return hits


def main(kills=50):
    with tempfile.TemporaryDirectory() as scratch:
        folder, study = Path(scratch), Path(scratch) / "study"
        data = make_phantoms(folder / "xrays", patients=60, size=64)
        rates = [1e-3 * (1 + step / 4) for step in range(16)]
        sweep = tiny_sweep(
            data,
            lr=rates,
            augmentation="light",
            epochs=3,
            then=[{"trainable": "all", "epochs": 20}],
        )
        run = ["run", write_sweep(folder, sweep | {"validation": {"folds": 5}}), "--out"]
        choices = [signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]
        signals = random.Random(0).choices(choices, k=int(kills))
        hits = kill_and_resume([*run, study], study, signals, seed=0, early_share=0.6)
        print(f"{hits} kills hit a live run, which had {orchestrator.status(study).fits}")
        for out in (study, folder / "undisturbed"):
            command(*run, out).check_returncode()
        killed, calm = (
            probabilities(orchestrator.open_study(s)) for s in (study, folder / "undisturbed")
        )
        trainings = Counter(
            (r.config_id, r.fold) for r in Ledger(Store.open(study), "auc").all_trainings()
        )
        print(f"fits: {len(trainings)}; repeated: {trainings.total() - len(trainings)}")
        print(
            f"largest difference in a probability: {(killed - calm).abs().max(skipna=False).max()}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
