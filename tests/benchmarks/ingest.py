"""Times reading images into a study, as a run does: beside its workers' start.

python -m tests.benchmarks.ingest large   1024-pixel PNGs, against bare Pillow on all cores
python -m tests.benchmarks.ingest many    10,000 and 100,000 small images, audit included
"""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import orchestrator
from tests.support import tiny_sweep


def write_images(folder, count, side):
    def write(number):
        random = np.random.default_rng(number)
        coarse = Image.fromarray(random.integers(40, 200, (16, 16), np.uint8)).resize((side, side))
        file = folder / "abc"[number % 3] / f"patient{number // 6}_{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(coarse + random.integers(6, size=(side, side), dtype=np.uint8)).save(
            file, compress_level=1
        )
        return file

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(write, range(count)))


class Clock(orchestrator.Observer):
    """Notes when decoding ran, and ends the run before it trains."""

    class Done(BaseException):
        pass

    def __init__(self):
        self.decoding = []

    def progress(self, progress):
        if progress.stage == "decoding":
            self.decoding.append(time.perf_counter())
        if progress.stage == "fits":
            raise self.Done


def ingest(data, size):
    """Seconds of decoding, and of everything up to training."""
    start = time.perf_counter()
    try:
        orchestrator.run(
            tiny_sweep(data, image_size=size), f"{data}-study", observer=(clock := Clock())
        )
    except Clock.Done:
        return clock.decoding[-1] - clock.decoding[0], time.perf_counter() - start


def large(folder):
    files = write_images(folder / "large", 2000, 1024)
    start = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda file: Image.open(file).resize((224, 224)), files))
    bare = time.perf_counter() - start
    ours = ingest(folder / "large", 224)[0]
    yield f"Pillow {bare:.1f} s, ours {ours:.1f} s, {ours / bare:.2f}x"


def many(folder):
    for count in (10_000, 100_000):
        write_images(folder / str(count), count, 48)
        seconds = ingest(folder / str(count), 32)[1]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        yield f"{count} images: {seconds:.1f} s, peak {peak:.2f} GB"


def main(case):
    with tempfile.TemporaryDirectory() as scratch:
        print(*{"large": large, "many": many}[case](Path(scratch)), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
