"""What the driver can keep up with: planning many fits, and keeping logical GPUs busy.

python -m tests.benchmarks.scheduling plan
python -m tests.benchmarks.scheduling slots [GPUS] [SECONDS_A_PACK]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from orchestrator.execution.privacy import private_ray


def plan():
    import orchestrator
    from orchestrator.data.phantoms import make_phantoms
    from orchestrator.execution import tuning
    from tests.support import tiny_sweep, without_ray

    class Planned(BaseException):
        pass

    def stop(study, packs, *rest):
        raise Planned(sum(len(pack.fits) for pack in packs), len(packs))

    with tempfile.TemporaryDirectory() as scratch, without_ray():
        sweep = tiny_sweep(make_phantoms(Path(scratch, "xrays"), 60, 32)) | {
            "validation": {"folds": 5}
        }
        orchestrator.run(sweep, Path(scratch, "study"))
        tuning.run_packs = stop
        axes = {"lr": list(np.geomspace(1e-6, 1, 100)), "c": list(range(1, 51))}
        axes["optimizer"] = ["sgd", "adadelta", "adam", "rmsprop"]
        for trainable in ("head", "all"):
            wide = sweep | {"training": sweep["training"] | axes | {"trainable": trainable}}
            start = time.perf_counter()
            try:
                orchestrator.run(wide, Path(scratch, "study"))
            except Planned as planned:
                fits, packs = planned.args
                print(
                    f"{trainable}: {fits} fits in {packs} packs, "
                    f"{time.perf_counter() - start:.1f} s"
                )


def slots(gpus=64, seconds=15):
    gpus, seconds, spans = int(gpus), float(seconds), []
    with private_ray() as scratch:
        import ray

        from orchestrator.execution import session, tuning
        from orchestrator.execution.privacy import environment
        from orchestrator.scheduling.packing import Pack

        class Sleeper(tuning.PackTrial):
            def _train(self):
                start = time.time()
                time.sleep(seconds)
                return start, time.time(), ray.get_gpu_ids()[0]

        options = {"num_cpus": gpus, "num_gpus": gpus, "include_dashboard": False}
        ray.init(address="local", _temp_dir=str(scratch), object_store_memory=2 * 10**8, **options)
        packs = [Pack([], range(0), resources={"CPU": 1, "GPU": 1}) for _ in range(gpus * 8)]
        with environment(session.SETTINGS):
            tuning.run_packs(
                ("", ""), packs, gpus, scratch, lambda _, o: spans.append(o["value"]), trial=Sleeper
            )
        ray.shutdown()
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
