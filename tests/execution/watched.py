"""Ray's own engine, with each job passed through a function of the test's on its worker."""

import os
import pickle
import time
from functools import partial
from pathlib import Path

from orchestrator.execution.client import RayEngine
from orchestrator.execution.engine import using
from orchestrator.work.outcomes import Done
from orchestrator.work.pack import TrainPack


def watched(wrapper, folder):
    class Watched(RayEngine):
        def _parcel(self, job):
            content = pickle.dumps((self._study, partial(wrapper, Path(folder), job)))
            return super()._parcel(job)._replace(content=content)

    return using(Watched)


def note_process(folder, job, store):
    if isinstance(job, TrainPack):
        with (folder / "packs").open("a") as log:
            print(os.getpid(), len(job.pack.stacks), file=log)
    yield from job(store) or ()


def note_variable(folder, job, store):
    (folder / "given").write_text(os.environ.get("GIVEN", ""))
    yield from job(store) or ()


def _is_first_pack(folder, job):
    if not isinstance(job, TrainPack):
        return False
    try:
        (folder / "mark").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def hoard_memory_once(folder, job, store):
    import numpy as np

    if _is_first_pack(folder, job):
        hoard = [np.ones(10**8 // 8) for _ in range(60)]
        time.sleep(len(hoard))
    yield from job(store) or ()


def on_a_gpu_that_fails_once(folder, job, store):
    from tests.stand_in import stand_in

    with stand_in() as cuda:
        if _is_first_pack(folder, job):
            cuda.graph_pool_handle = lambda: setattr(cuda, "has_failed", True)
        yield from note_process(folder, job, store)


def sleep(seconds, store):
    """A job that only holds its GPU."""
    import ray

    start = time.time()
    time.sleep(seconds)
    yield Done((start, time.time(), ray.get_gpu_ids()[0]))
