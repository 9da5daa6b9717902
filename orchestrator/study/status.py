"""Where a study stands, at a glance."""

from collections import Counter
from dataclasses import dataclass, field

from orchestrator.study.ledger import STATES, Ledger
from orchestrator.study.runs import live_runs
from orchestrator.study.store import Store
from orchestrator.sweep.labels import columns, describe, telling
from orchestrator.sweep.schema import Search


@dataclass(frozen=True)
class Status:
    running: bool
    metric: str
    disk_bytes: int
    cache_bytes: int
    seconds_left: float | None = None
    configurations: dict[str, int] = field(default_factory=dict)  # by state
    fits: dict[str, int] = field(default_factory=dict)  # by state
    leader: str | None = None
    leader_settings: str | None = None
    score: float | None = None
    damaged: list[str] = field(default_factory=list)


def axes(ledger: Ledger) -> list[str]:
    return telling(list(map(columns, ledger.settings.values())))


def describe_row(ledger: Ledger, name: str, axes: list[str]) -> str:
    return describe(columns(ledger.settings[name]), axes) if name in ledger.settings else "ensemble"


def count_fits(ledger: Ledger, search: Search) -> dict[str, int]:
    counts = dict.fromkeys(STATES, 0)
    for name in ledger.settings:
        for fold in range(ledger.folds.count):
            if result := ledger.result(name, fold):
                counts["diverged" if result.diverged else "complete"] += 1
            elif name in ledger.drops or ledger.is_out(name, search):
                counts["dropped"] += 1
            else:
                counts["failed" if (name, fold) in ledger.failures else "pending"] += 1
    return counts


def read_status(store: Store) -> Status:
    search = store.read_sweep().search if store.has_sweep else Search()
    metric = search.metric
    runs, files = live_runs(store), store.root.files()
    disk = sum(entry.size for entry in files.values())
    cache = sum(entry.size for name, entry in files.items() if name.startswith("cache/"))
    if not (store.has_dataset or store.has_results):
        return Status(bool(runs), metric, disk, cache)
    ledger = Ledger(store, metric)
    states = Counter(map(ledger.state, ledger.settings))
    leader, score = next(iter(ledger.standings.ranked().items()), (None, None))
    return Status(
        running=bool(runs),
        metric=metric,
        disk_bytes=disk,
        cache_bytes=cache,
        seconds_left=runs[-1]["seconds_left"] if runs else None,
        configurations={state: states[state] for state in STATES},
        fits=count_fits(ledger, search),
        leader=leader,
        leader_settings=leader and describe_row(ledger, leader, axes(ledger)),
        score=score,
        damaged=[file.uri for file in ledger.take_damaged()],
    )
