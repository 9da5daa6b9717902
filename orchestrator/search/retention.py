"""Keeps weights for the best configurations and for what others depend on."""

from collections.abc import Iterable

from orchestrator.search.planner import Planner
from orchestrator.study.ledger import Ledger
from orchestrator.sweep.configuration import Configuration

# A linear head takes less room than its predictions do, so all of those are kept.
ALWAYS_KEPT_WEIGHTS = 25_000


def _prunable(ledger: Ledger) -> set[str]:
    return {
        result.weights
        for result in ledger.all_trainings()
        if result.weights in ledger.weight_files
        and result.measured["stored_weights"] > ALWAYS_KEPT_WEIGHTS
    }


def _files(ledger: Ledger, config_ids: Iterable[str]) -> set[str]:
    found = (ledger.with_weights(c, fold) for c in config_ids for fold in range(ledger.folds.count))
    return {result.weights for result in found if result and result.weights}


def prune(planner: Planner) -> None:
    ledger, sweep = planner.ledger, planner.sweep
    ledger.weight_files = ledger.store.weights.files()
    if planner.revive or not (spare := _prunable(ledger)):
        return
    keep = sweep.resources.keep
    best = {*list(ledger.ranked())[:keep], *ledger.finalists(sweep.report.configurations)}
    lineages = (Configuration(ledger.settings[name]).lineage for name in best)
    spare -= _files(ledger, (one.id for lineage in lineages for one in lineage))
    for fit in planner.with_ancestors(planner.unfinished()):
        parents = (ledger.with_weights(p.id, fit.fold) for p in fit.configuration.parents)
        spare -= {result.weights for result in parents if result}
    # Any unfinished configuration may yet win, so the best of them stay while there is room.
    room = sweep.resources.cache_gb * 1e9
    for place, name in enumerate([*ledger.ranked("pending"), *ledger.ranked("failed")]):
        files = _files(ledger, [name])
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
