"""What the commands print. Users' text is never read as markup or as control codes."""

import re
import sys
from collections.abc import Iterable
from itertools import accumulate
from types import TracebackType
from typing import TYPE_CHECKING, Self

from rich.cells import cell_len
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
    """Columns that do not fit go on in a further table, so that no number is broken."""
    columns = [list(map(printable, column)) for column in zip(header, *rows, strict=True)]
    console, first, rest = _console(sys.stdout), columns[0], columns[1:]
    room = console.width - min(max(map(cell_len, first)), console.width // 2)
    while rest:
        widths = accumulate(2 + max(map(cell_len, column)) for column in rest)
        fitting = max(1, sum(width <= room for width in widths))
        table = Table(box=None, pad_edge=False)
        table.add_column(first[0], overflow="fold")
        for column in rest[:fitting]:
            table.add_column(column[0], justify="right", no_wrap=True)
        for row in list(zip(first, *rest[:fitting], strict=True))[1:]:
            table.add_row(*row)
        console.print(table, "")
        rest = rest[fitting:]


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
    second = "accuracy" if "accuracy" in scores else "average_precision"
    names = report.leaderboard.set_index("config_id").configuration
    scores["configuration"] = scores.config_id.map(names)
    shown = ["configuration", "config_id", "split", "images", second, "auc"]
    scores = scores[shown].round(3).astype(object)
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
    two = [key for key in METRICS if key in found["shortcuts"][0]]
    titles = [
        *(METRICS[key].title for key in two),
        *(f"AUC, {e['label']}" for e in found["classes"]),
    ]
    scores = ([*(s[key] for key in two), *s["class_auc"]] for s in found["shortcuts"])
    _table(
        ["shortcut baseline sees", *(s["sees"] for s in found["shortcuts"])],
        (
            [title, *("undefined" if value is None else f"{value:.3f}" for value in values)]
            for title, *values in zip(titles, *scores, strict=True)
        ),
    )
    say(
        f"{count(found['patients'], 'known patient')}. The focus class, which c weighs, is "
        f"{check.focus}."
    )
    if len(check.copies):
        sets = [" = ".join(part.image) for _, part in check.copies.groupby("copy_of")]
        say(f"Copies, which are kept in one fold:{bullets(sets)}")
    for reason, part in check.exclusions.groupby(check.exclusions.reason.str.split(":").str[0]):
        say(f"Left out, {reason}: {count(len(part), 'file')}, such as {part.image.iloc[0]}.")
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
