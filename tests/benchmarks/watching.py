"""Times a whole run, and the share of it in which its page was being written again.

python tests/benchmarks/watching.py SWEEP --data DATA [--set report.track=mlflow]
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL

import psutil


def main(*arguments):
    with tempfile.TemporaryDirectory() as study:
        command = [sys.executable, "-m", "orchestrator", "run", *arguments, "--out", study]
        start, run = time.time(), psutil.Popen(command, stdout=DEVNULL, stderr=DEVNULL)
        reports, pages = {}, set()
        while run.poll() is None:
            with contextlib.suppress(psutil.Error, FileNotFoundError):
                for child in (one for one in run.children() if "refresh" in one.cmdline()):
                    reports.setdefault(child.pid, [time.time(), 0])[1] = time.time()
                pages.add(round(Path(study, "report/index.html").stat().st_mtime - start))
            time.sleep(0.1)
        seconds, writing = time.time() - start, sum(end - begun for begun, end in reports.values())
    assert run.returncode == 0
    print(f"{seconds:.1f} s, with {len(reports)} reports in {writing / seconds:.2%} of it")
    print("pages after", sorted(pages), "s")


if __name__ == "__main__":
    main(*sys.argv[1:])
