"""What the commands print. Users' text is never read as markup or as control codes."""

import re
import sys
from collections.abc import Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from orchestrator.errors import bullets
from orchestrator.progress import LineObserver, Progress
from orchestrator.stats.names import METRICS
from orchestrator.text import count, duration

if TYPE_CHECKING:
    from orchestrator.reporting.reader import Report
    from orchestrator.run.checking import Check
    from orchestrator.study.status import Status

RULES = {
    "neither": "every fit",
    "race": "with search.race",
    "halving": "with search.halving",
    "both": "with both",
}


def printable(text: object) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text))


def _console(stream: object) -> Console:
    return Console(file=stream, markup=False, emoji=False, highlight=False)  # type: ignore[arg-type]


def say(*lines: object) -> None:
    print(*map(printable, lines), sep="\n")


def _size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for number, name in enumerate(header):
        table.add_column(printable(name), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    _console(sys.stdout).print(table, "")


class Display(LineObserver):
    """A live bar on a terminal, and a line now and then elsewhere."""

    def __init__(self) -> None:
        super().__init__()
        self.console = _console(sys.stderr)
        self.live = Live(
            console=self.console, transient=True, redirect_stdout=False, redirect_stderr=False
        )

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.live.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.live.stop()

    def line(self, text: str) -> None:
        self.console.print(printable(text), soft_wrap=True)

    def progress(self, progress: Progress) -> None:
        if not self.live.is_started:
            super().progress(progress)
            return
        grid = Table.grid()
        grid.add_row(ProgressBar(progress.total or None, progress.done, width=50))
        for phrase in progress.phrases():
            grid.add_row(printable(phrase))
        self.live.update(grid)


def show_report(report: "Report") -> None:
    say(*report.summary["answer"], *(f"Note: {text}" for text in report.summary["cautions"]))
    say(f"Report: {report.page}")


def show_external(report: "Report") -> None:
    scores = report.table("held_out")
    scores = scores[["split", "config_id", "images", "accuracy", "auc"]].round(3).astype(object)
    _table(scores.columns, scores.where(scores.notna(), "undefined").itertuples(index=False))
    say(f"Report: {report.page}")


def show_status(status: "Status") -> None:
    left = f", about {duration(status.seconds_left)} left" if status.seconds_left else ""
    say(f"A run is alive{left}." if status.running else "No run is alive.")
    for title, counts in (("Configurations", status.configurations), ("Fits", status.fits)):
        say(
            f"{title}: "
            + (", ".join(f"{n:,} {state}" for state, n in counts.items() if n) or "none yet")
        )
    if status.leader:
        score = f"{METRICS[status.metric].title} {status.score:.3f}"
        say(f"Leader: {status.leader} ({status.leader_settings}), {score}")
    say(f"Disk: {_size(status.disk_bytes)}, of which {_size(status.cache_bytes)} is cache")
    if status.damaged:
        say(f"Damaged, and computed again on resume:{bullets(status.damaged)}")


def show_check(check: "Check") -> None:
    found = check.audit
    _table(
        ["class", "images", "patients", "no patient id", *check.folds.columns],
        (
            [
                e["label"],
                e["images"],
                e["patients"],
                f"{e['without_patient']:.0%}",
                *check.folds.loc[e["label"]],
            ]
            for e in found["classes"]
        ),
    )
    _table(
        ["shortcut baseline sees", "accuracy", "AUC", *(e["label"] for e in found["classes"])],
        (
            [s["sees"], *(f"{v:.3f}" for v in (s["accuracy"], s["auc"], *s["class_auc"]))]
            for s in found["shortcuts"]
        ),
    )
    say(
        f"{count(found['patients'], 'known patient')}. The focus class, which c weighs, is "
        f"{check.focus}."
    )
    if len(check.copies):
        sets = [" = ".join(part.image) for _, part in check.copies.groupby("copy_of")]
        say(f"Copies, which are kept in one fold:{bullets(sets)}")
    for reason, part in check.exclusions.groupby("reason"):
        say(f"Left out, {reason}:{bullets(part.image, 3)}")
    say(*check.weights, *(f"Note: {sentence}" for sentence in check.alarms), "")
    earlier = f", after {check.earlier_phase_fits:,} of shared earlier phases" * bool(
        check.earlier_phase_fits
    )
    say(f"{count(check.configurations, 'configuration')}: {count(check.fits, 'fit')}{earlier}.")
    say(f"They run as {count(check.packs, 'pack')}, and share {count(check.shared_views, 'view')}.")
    parts = ", ".join(f"{name} {_size(size)}" for name, size in check.disk_bytes.items())
    say(f"Disk: about {_size(sum(check.disk_bytes.values()))} ({parts}).")
    if check.seconds:
        say("Time on this machine, less any downloads:")
    for rules, span in check.seconds.items():
        ends = " to ".join(dict.fromkeys(map(duration, span)))
        say(f"  {RULES[rules]}: about {ends}")
