"""Training states that a fit can go on from, and which of them the disk budget keeps."""

from collections.abc import Collection, Iterator

from orchestrator.study.eviction import disk_budget
from orchestrator.study.ledger import Ledger
from orchestrator.study.results import Result
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.schema import Sweep

# A configuration's course and a fold. Fits that share one can go on from each other's states.
Course = tuple[str, int]


def _waiting(ledger: Ledger, sweep: Sweep) -> Iterator[Result]:
    """Paused fits that may go on. Those that have come furthest and lead go first."""
    alive = (name for name in ledger.settings if not ledger.is_out(name, sweep.search))
    wanted = {phase for name in alive for ids in ledger.lineage(name) for phase in ids}
    latest = [
        by_epoch[max(by_epoch)]
        for key, by_epoch in ledger.pauses.items()
        if key[0] in wanted and not ledger.result(*key)
    ]
    yield from sorted(latest, key=lambda one: (-len(one.history), -ledger.standings.merit_of(one)))


def _finished(ledger: Ledger, wanted: Collection[Course]) -> Iterator[Result]:
    """Fits that more epochs could go on from: those that are asked for, and then the best kept."""
    ranks = {name: rank for rank, name in enumerate(ledger.standings.ranked())}
    ended = [result for result in ledger.all_trainings() if result.checkpoint]
    ended.sort(key=lambda result: ranks.get(result.config_id, len(ranks)))
    yield from (result for result in ended if (result.course, result.fold) in wanted)
    kept = ledger.store.weights.files()
    yield from (result for result in ended if result.weights in kept)


def prune(
    ledger: Ledger,
    sweep: Sweep,
    coming: Collection[tuple[Configuration, int]] = (),
    under_way: Collection[tuple[Configuration, int]] = (),
) -> None:
    """Of the fits still to come, those under way keep their states whatever the budget."""
    store, files = ledger.store, ledger.store.checkpoints.files()
    pauses = (pause for by_epoch in ledger.pauses.values() for pause in by_epoch.values())
    owners = {one.checkpoint: one for one in (*ledger.all_trainings(), *pauses)}
    busy = {(one.id, fold) for one, fold in under_way}
    # A file that no record names belongs to a fit that was interrupted, or is training now.
    is_open = under_way or any(ledger.state(n) in ("pending", "failed") for n in ledger.settings)
    kept = {
        name
        for name in files
        if ((owners[name].config_id, owners[name].fold) in busy if name in owners else is_open)
    }
    held = sum(entry.size for entry in files.values())
    room = disk_budget(store, sweep.resources.cache_gb, held) - sum(files[n].size for n in kept)
    wanted = {(one.course, fold) for one, fold in coming}
    for result in (*_waiting(ledger, sweep), *_finished(ledger, wanted)) if files else ():
        name = result.checkpoint or ""
        if name in files and name not in kept and files[name].size <= room:
            room -= files[name].size
            kept.add(name)
    for name in files.keys() - kept:
        (store.checkpoints / name).delete()
    if not kept and not under_way:
        store.checkpoints.delete()
