"""What a sweep would do, found without training anything."""

import tempfile
import time
from dataclasses import dataclass
from typing import Any

import pandas as pd
from torch import cuda

from orchestrator.data.audit import alarms, copies
from orchestrator.data.folds import EXCLUDED, TEST, TRAIN_ONLY
from orchestrator.data.listing import Listing
from orchestrator.data.scan import in_threads
from orchestrator.execution.privacy import environment
from orchestrator.models.fetching import require_published
from orchestrator.models.weights import ensure_backbones, needed_backbones
from orchestrator.progress import Observer
from orchestrator.run.forecast import Forecast, Span
from orchestrator.run.ingest import ingest
from orchestrator.run.machines import Machines
from orchestrator.scheduling.costs import Costs
from orchestrator.scheduling.packing import Stack, make_stacks
from orchestrator.scheduling.sharing import share_views, views_read, worth_sharing
from orchestrator.search.planner import Fit
from orchestrator.study.backbones import Backbones
from orchestrator.study.retention import ALWAYS_KEPT_WEIGHTS
from orchestrator.study.runs import claim
from orchestrator.study.store import Store
from orchestrator.sweep.backbone_names import LOCAL
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.schema import Sweep
from orchestrator.training.trial import try_parts

PLACES = {TRAIN_ONLY: "train", TEST: "test", EXCLUDED: "left out"}


@dataclass(frozen=True)
class Check:
    audit: dict[str, Any]
    alarms: list[str]
    focus: str
    folds: pd.DataFrame  # images by class and fold
    copies: pd.DataFrame
    exclusions: pd.DataFrame
    configurations: int
    fits: int
    earlier_phase_fits: int
    packs: int
    shared_views: int
    disk_bytes: dict[str, int]
    weights: list[str]  # what each weights file gave
    # If timed: with neither rule that drops, with "race", with "halving" and with "both".
    seconds: dict[str, Span]


def _sample(sweep: Sweep) -> list[Configuration]:
    """The grid, or as many random points as an adaptive search would try."""
    if sweep.search.method == "grid":
        return sweep.space.grid
    from orchestrator.search.proposals import Proposer

    search = sweep.search.model_copy(update={"method": "random"})
    return Proposer(sweep.space, search).propose([], {}, search.trials or search.batch or 8)


def _weights_bytes(every: list[Configuration], costs: Costs, keep: int) -> int:
    sizes = sorted(map(costs.learned_parameters, every), reverse=True)
    earlier = {parent.id: parent for one in every for parent in one.parents}
    kept = keep + len({one.last.backbone for one in every})
    small = sum(size for size in sizes[kept:] if size <= ALWAYS_KEPT_WEIGHTS)
    needed = sum(map(costs.learned_parameters, earlier.values()))
    return 4 * costs.folds.count * (sum(sizes[:kept]) + small + needed)


def _offline(one: Configuration) -> Configuration:
    """Random weights have the shapes of published ones, and need no download."""
    return (
        Configuration(one.settings | {"pretrained": False}) if one.last.pretrained is True else one
    )


def _time(
    store: Store, sweep: Sweep, costs: Costs, stacks: list[Stack], chosen: list[Configuration]
) -> dict[str, Span]:
    with (
        environment({"RAY_ADDRESS": "local"}),  # no other machine can see this store
        claim(store) as heart,
        Machines(store, heart, sweep, None, Observer()) as machines,
    ):
        return Forecast(machines, costs, stacks).spans(chosen)


def check(sweep: Sweep, listing: Listing, *, timed: bool = False) -> Check:
    chosen = _sample(sweep := sweep.on(cuda.device_count))
    every = list({one.id: one for last in chosen for one in last.lineage}.values())
    for name, phase in needed_backbones([*chosen, *sweep.known_configurations]):
        if phase.pretrained is True:
            require_published(name)
    shapes = list(map(_offline, every))
    with tempfile.TemporaryDirectory() as scratch:
        backbones = Backbones(store := Store.open_or_create(scratch))
        store.code.admit(sweep.parts)
        with_files = (
            c
            for c in sweep.known_configurations
            if isinstance(c.last.pretrained, str) or c.last.backbone.startswith(LOCAL)
        )
        loaded = ensure_backbones(backbones, [*shapes, *with_files], sweep.base, 0)
        start = time.monotonic()
        notices = ingest(
            store,
            sweep,
            listing,
            set(),
            lambda jobs: list(in_threads(lambda job: job(store), jobs)),
        )
        reading = time.monotonic() - start
        dataset, costs = store.read_dataset(), Costs(store.folds, backbones)
        try_parts(sweep.known_configurations, dataset.task, dataset.info["channels"])
        folds, budget = costs.folds, sweep.resources.cache_gb * 1e9
        fits = [Fit(one, fold) for one in shapes for fold in range(folds.count)]
        waiting = stacks = make_stacks(fits, costs, {})
        while waiting and worth_sharing(sweep, len(folds.labels)):
            started = set(share_views(waiting, costs, budget))
            waiting = [stack for stack in waiting if stack not in started]
        views = views_read(stacks, len(folds.labels))
        sides = {one.last.framing for one in every}
        disk = {
            "pixels": len(folds.labels)
            * dataset.info["channels"]
            * sum(one.size**2 for one in sides),
            "views": int(min(budget, sum(one.size for one in views.values()))),
            "weights": _weights_bytes(
                shapes, costs, len(shapes) if sweep.search.ensemble else sweep.resources.keep
            )
            + sum(entry.size for entry in store.backbones.files().values()),
            "predictions": 10 * len(every) * len(folds.labels) * len(folds.classes),
        }
        spans = _time(store, sweep, costs, stacks, list(map(_offline, chosen))) if timed else {}
    images, names = dataset.images, PLACES | dict(enumerate(dataset.info["fold_names"]))
    return Check(
        audit=dataset.info["audit"],
        alarms=[*notices, *alarms(dataset.info["audit"])],
        focus=dataset.info["focus"],
        folds=pd.DataFrame(folds.task.sides(folds.labels)[0], columns=list(folds.classes))
        .groupby(folds.places[0])
        .sum()
        .T.rename(columns=lambda f: names.get(f, f"fold {f}")),
        copies=copies(images),
        exclusions=dataset.exclusions,
        configurations=len(chosen),
        fits=len(chosen) * folds.count,
        earlier_phase_fits=(len(every) - len(chosen)) * folds.count,
        packs=len(stacks),
        shared_views=len(views),
        disk_bytes=disk,
        weights=loaded,
        seconds={rules: Span(*(reading + end for end in span)) for rules, span in spans.items()},
    )
