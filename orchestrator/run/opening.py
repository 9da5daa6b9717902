"""Before a run trains: the study gets its data set, its backbones and the sweep."""

from collections.abc import Sequence

from orchestrator.data.audit import alarms
from orchestrator.data.listing import Listing, list_images
from orchestrator.run import ingest, recovery
from orchestrator.run.workers import Workers
from orchestrator.study import retention
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import Store
from orchestrator.study.unloaded import unloaded_weights
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.schema import Sweep
from orchestrator.text import left_out


class Images:
    """Without a listing, the images are looked for only if the cache lacks them."""

    def __init__(self, sweep: Sweep, listing: Listing | None) -> None:
        self.sweep, self.given = sweep, listing

    def listing(self) -> Listing:
        self.given = self.given or list_images(self.sweep.data, self.sweep.base)
        return self.given


def _begin(store: Store, sweep: Sweep, images: Images, workers: Workers) -> None:
    store.write_sweep(sweep)
    known = sweep.known_configurations
    ranged = any(axis.path[-1] == "image_size" for axis in sweep.space.ranges)
    framings = set() if ranged else {phase.framing for one in known for phase in one.phases}
    try:
        with workers.fetching_weights(known, len(images.listing().images)):
            notices = ingest.ingest(store, sweep, images.listing(), framings, workers.decode)
    except Exception:
        (store.root / "dataset.json").delete()  # so that the mended sweep may have other folds
        raise
    found = store.info["audit"]
    for sentence in (*left_out(found["exclusions"]), *notices, *alarms(found)):
        workers.observer.notice(sentence)


def _admit(store: Store, sweep: Sweep, images: Images, workers: Workers) -> None:
    """A sweep that is refused leaves the study as it was."""
    if images.given:
        ingest.verify(store, sweep, images.given)
    asked, before = sweep.resources, store.read_sweep().resources
    if any(getattr(asked, key) != getattr(before, key) for key in ("cpus", "gpus", "workers")):
        workers.machines.placement()
    workers.fetch_weights(sweep.known_configurations)
    store.write_sweep(sweep)


def open_for_run(
    store: Store, sweep: Sweep, images: Images, workers: Workers, retrain: Sequence[Configuration]
) -> Ledger:
    recovery.restore(store, sweep, images.listing, workers.decode, workers.observer)
    if retrain:
        workers.fetch_weights(list(retrain))
    else:
        (_admit if store.has_dataset else _begin)(store, sweep, images, workers)
    if sweep.parts and not retrain:
        from orchestrator.training.trial import try_parts

        try_parts(sweep.known_configurations, store.folds.task, store.info["channels"])
    ledger = Ledger(store, sweep.search.metric)
    for sentence in unloaded_weights(store, ledger.settings.values()):
        workers.observer.notice(sentence)
    retention.clear_leftovers(ledger)
    return ledger
