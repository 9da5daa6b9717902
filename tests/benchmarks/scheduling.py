"""What the driver can keep up with: planning many fits, and keeping logical GPUs busy.

python -m tests.benchmarks.scheduling plan
python -m tests.benchmarks.scheduling slots [GPUS] [SECONDS_A_PACK]
"""

import os
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import orchestrator
from orchestrator.data.phantoms import make_phantoms
from orchestrator.execution.client import RayEngine
from orchestrator.study.store import Store
from tests.execution.watched import sleep
from tests.in_process import InProcess, without_ray
from tests.support import tiny_sweep


class Planned(BaseException):
    pass


class OnlyPlans(InProcess):
    def collect(self):
        raise Planned


def plan():
    with tempfile.TemporaryDirectory() as scratch:
        sweep = tiny_sweep(make_phantoms(Path(scratch, "xrays"), 60, 32))
        sweep["validation"] = {"folds": 5}
        with without_ray():
            orchestrator.run(sweep, Path(scratch, "study"))
        axes = {"lr": list(np.geomspace(1e-6, 1, 100)), "c": list(range(1, 51))}
        axes["optimizer"] = ["sgd", "adadelta", "adam", "rmsprop"]
        for trainable in ("head", "all"):
            wide = sweep | {"training": sweep["training"] | axes | {"trainable": trainable}}
            start = time.perf_counter()
            with without_ray(kind=OnlyPlans) as ran, suppress(Planned):
                orchestrator.run(wide, Path(scratch, "study"))
            seconds = time.perf_counter() - start
            print(f"{trainable}: {len(ran.packs)} packs handed over, {seconds:.1f} s")


def slots(gpus=64, seconds=15):
    gpus, seconds, spans = int(gpus), float(seconds), []
    os.environ["RAY_OVERRIDE_RESOURCES"] = f'{{"CPU": {gpus}, "GPU": {gpus}}}'
    with tempfile.TemporaryDirectory() as scratch:
        store = Store.open_or_create(scratch)
        engine = RayEngine((scratch, scratch), store.log, lambda: None)
        for _ in range(gpus * 8):
            engine.train(partial(sleep, seconds), {"CPU": 1, "GPU": 1}, 1)
        while len(spans) < gpus * 8:
            spans += [outcome.value for _, outcome in engine.collect()]
        engine.close()
    starts, ends, devices = map(np.array, zip(*spans, strict=True))
    # From when the last GPU got its first pack, until no pack was left waiting.
    first, last = max(starts[devices == d].min() for d in set(devices)), starts.max()
    busy = (np.clip(ends, first, last) - np.clip(starts, first, last)).sum() / (
        gpus * (last - first)
    )
    print(f"{len(set(devices))} of {gpus} GPUs used; {busy:.1%} busy over {last - first:.0f} s")
    print(f"all had started after {first - starts.min():.0f} s")


if __name__ == "__main__":
    {"plan": plan, "slots": slots}[sys.argv[1]](*sys.argv[2:])
