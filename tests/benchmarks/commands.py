"""Times each command and its Python call on a tenth of a data set and on all of it, and then
sweeps of other shapes on the tenth.

    python -m tests.benchmarks.commands DATA EXTERNAL_SET [commands] [start] [shapes]

The Python calls share one process, so they leave out imports.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import orchestrator
import orchestrator.inference.explanation
from tests.benchmarks.sweeps import measure
from tests.support import COMMAND, command, write_sweep

BASE = {"backbone": "resnet18.a1_in1k", "image_size": 64, "epochs": 2}
RANGE = {"low": 1e-5, "high": 1e-1, "log": True}
SHAPES = {
    "all layers at 480 pixels": {
        "image_size": 480,
        "trainable": "all",
        "epochs": 1,
        "batch_size": 8,
    },
    "512-unit head, 12 configurations": {
        "head": "dense512",
        "lr": [1e-2, 1e-3, 1e-4],
        "c": [1, 2, 3, 5],
    },
    "4096-wide head, augmented": {"head": "dense4096", "augmentation": "heavy", "image_size": 224},
    "fusion": {
        "backbone": "resnet18.a1_in1k+densenet121.tv_in1k",
        "then": [{"trainable": "last_stage"}],
    },
    "TPE, 48 trials in 6 rounds": {"lr": RANGE, "optimizer": ["sgd", "adam"]},
}


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def time_commands(data, outside, folder):
    folder.mkdir()
    sweep = write_sweep(folder, {"data": {"path": str(data)}, "training": BASE | {"c": [1, 2]}})
    study, model, film = folder / "study", folder / "model", min(data.glob("*/*"))
    print(f"run: {seconds(command, 'run', sweep, '--out', study):.1f} s")
    orchestrator.export(study, model)
    calls = {
        "init": ([data], "new.yaml"),
        "check": ([sweep], None),
        "resume": ([study], None),
        "status": ([study], None),
        "report": ([study], "report"),
        "evaluate": ([study, outside], None),
        "export": ([study], "model"),
        "predict": ([model, data], "out.csv"),
        "explain": ([model, film], "why"),
    }
    for name, (given, out) in calls.items():
        start = time.perf_counter()
        command(name, *given, *(["--out", folder / f"1-{out}"] if out else [])).check_returncode()
        middle = time.perf_counter()
        getattr(orchestrator, name)(*given, **({"out": folder / f"2-{out}"} if out else {}))
        print(f"{name}: {middle - start:.1f} s, from Python {time.perf_counter() - middle:.1f} s")


def time_shapes(data, folder):
    for name, training in SHAPES.items():
        sweep = {"data": {"path": str(data)}, "validation": {"folds": 2}}
        sweep |= {"search": {"method": "tpe", "trials": 48}} if "TPE" in name else {}
        file = write_sweep(folder, sweep | {"training": BASE | training})
        taken, peak = measure([*COMMAND, "run", file, "--out", folder / name])
        print(f"{name}: {taken:.0f} s, {peak:.1f} GB", flush=True)


def time_start(data, folder):
    """The smallest run against the import that no run can do without, in turns."""
    sweep = write_sweep(folder, {"data": {"path": str(data)}, "training": BASE | {"epochs": 1}})
    for turn in range(5):
        floor = measure([sys.executable, "-c", "import torch, timm"])[0]
        own = measure([*COMMAND, "run", sweep, "--out", folder / f"start-{turn}"])[0]
        print(f"start: import {floor:.1f} s, run {own:.1f} s, {own / floor:.2f}x", flush=True)


def main(data, outside, *parts):
    with tempfile.TemporaryDirectory() as scratch:
        folder, data = Path(scratch), Path(data).absolute()
        for file in sorted(data.glob("*/*"))[::10]:
            (target := folder / "tenth" / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
        for images in (folder / "tenth", data) if "commands" in parts else ():
            print(f"{len(list(images.glob('*/*')))} images")
            time_commands(images, outside, folder / f"on-{images.name}")
        if "start" in parts:
            time_start(folder / "tenth", folder)
        if "shapes" in parts:
            time_shapes(folder / "tenth", folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
