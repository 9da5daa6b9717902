"""Makes again the files that a study has lost, where what is left can vouch for them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from orchestrator.data.dataset import Dataset
from orchestrator.data.listing import Listing
from orchestrator.errors import DamagedFileError, InputError
from orchestrator.progress import Observer
from orchestrator.run import ingest
from orchestrator.study.ledger import Ledger
from orchestrator.study.results import stored_tie
from orchestrator.study.store import Store, read_table
from orchestrator.study.ties import TIED_COLUMNS, tie_of
from orchestrator.sweep.schema import Sweep
from orchestrator.text import listed

T = TypeVar("T")


def _if_sound(read: Callable[[], T]) -> T | None:
    with suppress(FileNotFoundError, DamagedFileError, InputError):
        return read()
    return None


def _what_is_left(store: Store) -> dict[str, Any]:
    """Each file of the data set, or None for one that is missing or damaged."""
    return {
        "images.parquet": _if_sound(lambda: read_table(store.root / "images.parquet")),
        "exclusions.parquet": _if_sound(lambda: read_table(store.root / "exclusions.parquet")),
        "dataset.json": _if_sound(lambda: Store(store.root).info),
    }


def _tie(dataset: Dataset) -> str:
    images = pa.Table.from_pandas(dataset.images[TIED_COLUMNS], preserve_index=False)
    return tie_of(dataset.info, images.to_pydict())


def _same_pictures(one: Dataset, other: Dataset) -> bool:
    def columns(dataset: Dataset, content: str) -> list[list[str]]:
        return dataset.images[["image", "label", content]].fillna("").to_numpy().tolist()

    return any(columns(one, key) == columns(other, key) for key in ("file_digest", "digest"))


def _same_audit(one: Dataset, other: Dataset) -> bool:
    """The audit's small models are scored on the folds, so other folds give other scores."""
    ours, theirs = (
        [
            auc or 0
            for shortcut in dataset.info["audit"]["shortcuts"]
            for auc in shortcut["class_auc"]
        ]
        for dataset in (one, other)
    )
    alike = one.info["images"] == other.info["images"] and len(ours) == len(theirs)
    return alike and np.allclose(ours, theirs, rtol=0, atol=1e-4)


def _untied_focus(dataset: Dataset, sweep: Sweep) -> str:
    """Results without a tie were trained when the default was COVID, or else the rarest class."""
    focus, counts = dataset.info["focus"], dataset.images.label.value_counts()
    if sweep.data.focus or "covid" in focus.casefold():
        return focus
    return min(dataset.info["classes"], key=lambda name: (counts[name], name))


def _completed(
    store: Store, left: dict[str, Any], fresh: Dataset, former: Sweep | None
) -> Dataset | None:
    """What is left, with its gaps filled from `fresh`, if that is what the results scored."""
    images, exclusions, info = left.values()
    whole = Dataset(
        fresh.images if images is None else images.to_pandas(),
        fresh.exclusions if exclusions is None else exclusions.to_pandas(),
        info or dict(fresh.info),
    )
    if not _same_pictures(whole, fresh):
        return None
    ties = {store.sealed_tie, whole.info.get("tie")}
    if ties := ties.union(map(stored_tie, store.journal("results").unread())) - {None}:
        for focus in [info["focus"]] if info else whole.info["classes"]:
            whole.info["focus"] = focus
            if _tie(whole) in ties:
                return whole
        return None
    if images is None:
        return whole if info and _same_audit(whole, fresh) else None
    if not info:
        if former is None:  # nothing else knows the seed
            return whole if whole.images.fold.tolist() == fresh.images.fold.tolist() else None
        whole.info["focus"] = _untied_focus(whole, former)
    return whole


def _read_again(store: Store, sweep: Sweep, listing: Listing, decode: ingest.RunJobs) -> Dataset:
    """Beside the study's own files, so that a refusal leaves those as they were."""
    scratch = Store(store.cache / "rebuilt")
    scratch.root.delete()
    try:
        ingest.ingest(scratch, sweep, listing, set(), decode)
        return scratch.read_dataset()
    finally:
        scratch.root.delete()


def restore(
    store: Store,
    sweep: Sweep,
    listing: Callable[[], Listing],
    decode: ingest.RunJobs,
    observer: Observer,
) -> None:
    """A run's first step. After it the study has a sound data set, or nothing that needs one."""
    left, former = _what_is_left(store), _if_sound(store.read_sweep)
    lost = [name for name, content in left.items() if content is None]
    if lost and not store.has_results:
        # The data will be read afresh, and these may belong to other folds.
        for stale in ("dataset.json", "checkpoints", "pauses", "halvings", "cache/views"):
            (store.root / stale).delete()
        store.seal(None)
        return
    if lost:
        info = left["dataset.json"]
        validation = info["validation"] if info else (former or sweep).validation.model_dump()
        as_it_was = Sweep({"data": sweep.written["data"], "validation": validation}, sweep.base)
        fresh = _read_again(store, as_it_was, listing(), decode)
        if not (whole := _completed(store, left, fresh, former)):
            raise InputError(
                f"{store.root} has lost {listed(lost)}, and this data cannot be shown to give the "
                f"images and folds that its results scored. Restore {listed(lost)} from a copy, "
                "or run it on the data that it began with. Nothing was changed."
            )
        whole.info["tie"] = _tie(whole)  # a new audit may be of other folds, and so cannot vouch
        store.write_dataset(whole)
        store.sketches.delete()  # so that the folds that were kept are searched for leaks again
        observer.notice(f"Rebuilt {listed(lost)} from the data. Every finished fit is kept.")
    if former is None:
        ingest.verify(store, sweep, listing())
        store.write_sweep(sweep)
    if store.has_results and store.sealed_tie is None:
        Ledger(store, sweep.search.metric)  # refuses results that scored something else
        store.seal(store.ties[0])
