"""Keeps weights for the best configurations and for what others depend on."""

from collections.abc import Iterable, Iterator

from orchestrator.study.eviction import disk_budget
from orchestrator.study.ledger import Ledger
from orchestrator.study.results import Result
from orchestrator.sweep.schema import Sweep

# A linear head takes less room than its predictions do, so all of those are kept.
ALWAYS_KEPT_WEIGHTS = 25_000


def is_large(result: Result) -> bool:
    return result.measured.get("stored_weights", 0) > ALWAYS_KEPT_WEIGHTS


def _prunable(ledger: Ledger) -> set[str]:
    return ledger.weight_files.keys() & {r.weights for r in ledger.all_trainings() if is_large(r)}


def _files(ledger: Ledger, config_ids: Iterable[str]) -> set[str]:
    found = (ledger.with_weights(c, fold) for c in config_ids for fold in range(ledger.folds.count))
    return {result.weights for result in found if result and result.weights}


def _behind(ledger: Ledger, rows: Iterable[str]) -> Iterator[str]:
    """Their members, and the earlier phases of those."""
    lineages = (ledger.lineage(name) for row in rows for name in ledger.members(row))
    return (name for lineage in lineages for ids in lineage for name in ids)


def _starting_points(ledger: Ledger, config_id: str) -> Iterator[str | None]:
    """For each missing fit, the weights of the latest phase that has been trained."""
    *earlier, _ = ledger.lineage(config_id)
    for fold in range(ledger.folds.count):
        for ids in () if ledger.result(config_id, fold) else reversed(earlier):
            found = [ledger.with_weights(name, fold) for name in ids]
            yield from (result.weights for result in found if result)
            if all(found):
                break


def prune(
    ledger: Ledger, sweep: Sweep, in_use: Iterable[str] = (), *, at_end: bool = False
) -> None:
    """`in_use` names the files that fits under way start from."""
    ledger.weight_files = ledger.store.weights.files()
    if not (spare := _prunable(ledger).difference(in_use)):
        return
    keep = sweep.resources.keep
    best = {
        *list(ledger.standings.ranked())[:keep],
        *ledger.standings.finalists(sweep.report.configurations),
    }
    spare -= _files(ledger, _behind(ledger, best))
    for name in ledger.settings:
        if not ledger.is_out(name, sweep.search):
            spare.difference_update(_starting_points(ledger, name))
    # Any unfinished configuration may yet win, so the best of them stay while there is room.
    held = sum(entry.size for entry in ledger.weight_files.values())
    room = disk_budget(ledger.store, sweep.resources.cache_gb, held)
    hopeful = [*ledger.standings.ranked("pending"), *ledger.standings.ranked("failed")]
    if sweep.search.ensemble and not at_end:  # and any complete one may join the ensemble
        hopeful += ledger.standings.ranked()
    for place, name in enumerate(hopeful):
        files = _files(ledger, _behind(ledger, [name]))
        room -= sum(ledger.weight_files[file].size for file in files)
        if place < keep or room >= 0:
            spare -= files
    for file in spare:
        (ledger.store.weights / file).delete()
        del ledger.weight_files[file]


def clear_leftovers(ledger: Ledger) -> None:
    """What a killed run wrote and never committed."""
    store = ledger.store
    for name in store.root.files(partial=True):
        if not name.startswith(("runs/", "report/", "external/")):  # others may be writing these
            (store.root / name).delete()
    for name in ledger.weight_files.keys() - {r.weights for r in ledger.all_trainings()}:
        (store.weights / name).delete()
