"""Turns the fits that can start into one round of packs."""

from orchestrator.scheduling import eviction, retention, sharing
from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.packing import Pack, make_packs, spread
from orchestrator.scheduling.placement import Placement
from orchestrator.search.planner import Fit, Planner

# Tune slows as an experiment grows, so very large sweeps take several rounds.
PACKS_IN_A_ROUND, PACKS_FOR_A_SLOT = 2000, 50


def choose_packs(
    fits: list[Fit], planner: Planner, costs: Costs, placement: Placement
) -> tuple[list[Pack], dict[str, sharing.Wanted]]:
    """As many as the disk has room for, and the views that they read. It makes that room."""
    store, slots = planner.ledger.store, placement.slots(light=False)
    budget = eviction.view_budget(store, planner.sweep.resources.cache_gb)
    fits = eviction.admit_sizes(store, retention.admit_parents(fits, planner, costs, slots), budget)
    most = max(PACKS_IN_A_ROUND, PACKS_FOR_A_SLOT * slots)
    packs, on_gpus = make_packs(fits, costs, planner.setbacks)[:most], placement.gpus(light=False)
    packs, views = sharing.share_views(packs, costs, budget, on_gpus=bool(on_gpus))
    eviction.make_room(store, views, budget)
    return packs, views


def equip(packs: list[Pack], planner: Planner, costs: Costs, placement: Placement) -> list[Pack]:
    """Gives each pack its resources and its starting weights. Teams get rounds of their own."""
    ledger, packs = planner.ledger, spread(packs, placement.slots())
    fits_in_study = len(ledger.settings) * ledger.folds.count
    for pack in packs:
        placement.assign(pack, costs, fits_in_study, planner.crashes[pack.fits[0].key])
        for fit in pack.fits:
            parents = (ledger.with_weights(p.id, fit.fold) for p in fit.configuration.parents)
            pack.starts.append([result.weights for result in parents if result and result.weights])
    return [pack for pack in packs if pack.workers == packs[0].workers]
