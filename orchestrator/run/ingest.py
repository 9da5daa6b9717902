"""Brings a sweep's images into its study, and keeps their pixels in the cache."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import pandas as pd

from orchestrator.data import earlier
from orchestrator.data.audit import audit, audit_again
from orchestrator.data.changes import changes
from orchestrator.data.dataset import Dataset, add_repeats, build_dataset
from orchestrator.data.likeness import stack_sketches
from orchestrator.data.listing import COLUMN, READER, Listing
from orchestrator.data.masks import mask_faults, refuse_faults
from orchestrator.data.notices import reading_notices
from orchestrator.data.scan import digest, in_threads, refuse_changed, scan
from orchestrator.errors import InputError, bullets
from orchestrator.storage import Location
from orchestrator.study.arrays import write_tensors
from orchestrator.study.cache import pixel_shards, shard_ranges
from orchestrator.study.store import Store, read_table
from orchestrator.sweep.configuration import Framing
from orchestrator.sweep.schema import Sweep
from orchestrator.work.shard_jobs import DecodeJob

RunJobs = Callable[[Sequence[DecodeJob]], object]


def _jobs(
    store: Store,
    info: dict[str, Any],
    listing: Listing,
    framings: Collection[Framing],
    also: set[int],
) -> list[DecodeJob]:
    """A job for each shard that lacks one of the framings, or is in `also`."""
    pixels = {framing: pixel_shards(store, info, framing) for framing in framings}
    lacking = {framing: set(shards.missing()) for framing, shards in pixels.items()}
    jobs, files, masks = [], listing.images.file.tolist(), listing.masks
    for shard, rows in enumerate(shard_ranges(len(files))):
        wanted = {
            framing: shards for framing, shards in pixels.items() if shard in lacking[framing]
        }
        if wanted or shard in also:
            own = slice(rows.start, rows.stop)
            jobs.append(
                DecodeJob(shard, files[own], masks[own], wanted, info["channels"], listing.witness)
            )
    return jobs


def _asks_for_masks(sweep: Sweep) -> bool:
    return sweep.needs_masks or any(one.masks for one in sweep.data.sources or [sweep.data])


def ingest(
    store: Store, sweep: Sweep, listing: Listing, framings: set[Framing], run: RunJobs
) -> list[str]:
    """One pass reads the facts and caches grey pixels. Only a set in colour is read again.

    Returns what the user should hear about the reading.
    """
    files, folder = listing.images.file.tolist(), store.cache / f"scans/{listing.key}"
    for name in (store.cache / "pixels").files():  # left by a start on data that has since changed
        if not name.startswith(listing.key):
            (store.cache / f"pixels/{name}").delete()
    names = [f"{shard:06d}.parquet" for shard in range(len(shard_ranges(len(files))))]
    present = folder.files()
    unread = {shard for shard, name in enumerate(names) if name not in present}
    jobs = _jobs(
        store, {"key": listing.key, "images": len(files), "channels": 1}, listing, framings, unread
    )
    for job in jobs:
        job.facts_file = folder / names[job.shard]
    if jobs:
        run(jobs)
    facts = pd.concat([read_table(folder / name).to_pandas() for name in names], ignore_index=True)
    try:
        if _asks_for_masks(sweep):
            faults = mask_faults(listing.images.image, facts.mask_problem)
            refuse_faults(faults, "Mend each, or leave the image out.")
        dataset = build_dataset(listing, facts, sweep.data, sweep.validation)
        dataset.images["reader"] = READER
        dataset.info["audit"] = audit(dataset, facts)
        write_tensors(store.sketches, {"sketches": stack_sketches(facts.sketch)})
        store.write_dataset(dataset)
    except InputError:
        folder.delete()  # a file may be mended, as by granting access, without a new date
        (store.cache / "pixels").delete()
        raise
    folder.delete()
    return reading_notices(listing, facts)


def _adopt_masks(stored: Dataset, listing: Listing) -> None:
    used = stored.images.excluded.isna()
    films = listing.images[used]
    pairs = zip(films.file, films.mask_file, strict=True)
    read = in_threads(lambda pair: scan([pair[0]], masks=[pair[1]]).facts[0], pairs)
    facts = pd.DataFrame(read, films.index)
    refuse_faults(mask_faults(films.image, facts.mask_problem), "Mend each.")
    stored.images["mask_digest"], stored.info["masks"] = facts.mask_digest, True


def _verify_masks(stored: Dataset, listing: Listing) -> None:
    def read(file: object) -> dict[str, Any]:
        exists = isinstance(file, str) and Location(file).exists()
        return {"mask_digest": exists and digest(Location(str(file)).read())}

    films = listing.images[used := stored.images.excluded.isna()]
    before = stored.images.loc[used, ["mask_digest"]].to_dict("records")
    refuse_changed(films.image.tolist(), list(in_threads(read, films.mask_file)), before)


def verify(store: Store, sweep: Sweep, listing: Listing) -> None:
    """Refuses other data, and takes over what may change: files' dates and a manifest's notes."""
    stored = store.read_dataset()
    earlier.list_as_then(store.root, stored, listing, sweep.data.focus)
    earlier.refuse_misread(store.root, stored.images, listing)
    if changed := list(changes(stored, listing, sweep.data, sweep.validation)):
        raise InputError(
            f"{store.root} was made on other data or folds. Undo these changes, or give --out "
            f"a new folder.{bullets(changed)}"
        )
    if _asks_for_masks(sweep) and stored.info.get("masks"):
        _verify_masks(stored, listing)
    elif _asks_for_masks(sweep):
        _adopt_masks(stored, listing)
        store.write_dataset(stored)
    if sweep.validation.repeats > stored.info["validation"].get("repeats", 1):
        add_repeats(stored, sweep.validation)
        store.write_dataset(stored)
    notes = [name for name in listing.images if name.startswith(COLUMN)]
    fresh = listing.images[["bytes", "modified", *notes]]
    if len(earlier.doubtful(stored.images)):
        fresh = fresh.assign(reader=1)  # so that they are decoded only this once
    if not fresh.equals(stored.images.reindex(columns=fresh.columns)):
        stored.images[list(fresh)] = fresh
        store.write_dataset(stored)
    if not store.sketches.exists():  # an earlier release made the study, or the file was lost
        files = listing.images.file
        sketches = stack_sketches(in_threads(lambda file: scan([file]).facts[0]["sketch"], files))
        store.write_dataset(audit_again(stored, sketches))
        write_tensors(store.sketches, {"sketches": sketches})


def first_read(images: pd.DataFrame, *, masks: bool) -> list[dict[str, str]]:
    """What `refuse_changed` holds each image to."""
    digests = images[["digest", "mask_digest"] if masks else ["digest"]].to_dict("records")
    return [one if used else {} for one, used in zip(digests, images.excluded.isna(), strict=True)]


def missing_pixels(
    store: Store, listing: Callable[[], Listing], framings: Collection[Framing]
) -> list[DecodeJob]:
    if not any(pixel_shards(store, store.info, framing).missing() for framing in framings):
        return []
    earlier.list_as_then(store.root, stored := store.read_dataset(), listing())
    earlier.refuse_misread(store.root, images := stored.images, listing())
    jobs = _jobs(store, store.info, listing(), framings, set())
    digests = first_read(images, masks=(masked := any(one.region != "whole" for one in framings)))
    ranges = shard_ranges(len(images))
    for job in jobs:
        job.digests = digests[ranges[job.shard].start : ranges[job.shard].stop]
        job.masks = job.masks if masked else []
    return jobs
