"""Times whole commands, the expert's script and ours, on an otherwise idle machine.

python tests/benchmarks/sweeps.py SWEEP... --data DATA [--set training.lr=1e-3] [--sides SIDE...]

The sides are `expert` and `ours`, and the expert's script under ASHA: `together` and `in_turn`.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def memory_of_tree(process):
    """Proportional set size, so that pages shared between processes count once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def measure(command):
    """Seconds and peak GB."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(command)
    while process.poll() is None:
        peak = max(peak, memory_of_tree(psutil.Process(process.pid)))
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
    if process.returncode:
        sys.exit(f"{command} ended with status {process.returncode}")
    return time.perf_counter() - start, peak / 1e9


def time_sweep(sweep, data, settings, sides=("expert", "ours"), keep=None):
    """Each side's seconds."""
    training = [s.removeprefix("training.") for s in settings if s.startswith("training.")]
    with tempfile.TemporaryDirectory() as scratch:
        ours = ["-m", "orchestrator", "run", sweep, "--data", data, "--out", keep or scratch]
        expert = [Path(__file__).with_name("expert.py"), sweep, data, *training]
        commands = {
            "expert": expert,
            **{way: [*expert, f"asha={way}"] for way in ("together", "in_turn")},
            "ours": [*ours, *(f"--set={setting}" for setting in settings)],
        }
        seconds = {}
        for side in sides:
            seconds[side], peak = measure([sys.executable, *commands[side]])
            print(f"{Path(sweep).name} {side}: {seconds[side]:.1f} s, {peak:.1f} GB", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="+")
    parser.add_argument("--data", required=True, help="class folders")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--sides", nargs="+", default=["expert", "ours"])
    parser.add_argument("--keep", help="a new folder to keep our study in")
    options = parser.parse_args()
    for sweep in options.sweeps:
        seconds = time_sweep(sweep, options.data, options.set, options.sides, options.keep)
        for side in seconds.keys() - {"ours"} if "ours" in seconds else ():
            print(f"{Path(sweep).name} against {side}: {seconds[side] / seconds['ours']:.2f}x")


if __name__ == "__main__":
    main()
