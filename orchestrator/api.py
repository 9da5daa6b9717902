"""The Python API. Each command is one call to it.

Functions import what they need when called, so that a mistake in a sweep is reported before
anything heavy has loaded.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from orchestrator.errors import FitsFailedError, InputError, bullets, suggest
from orchestrator.notebook import usual_observer
from orchestrator.progress import Observer
from orchestrator.stats.names import METRICS

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.data.listing import Listing
    from orchestrator.reporting.model import Options
    from orchestrator.reporting.reader import Report
    from orchestrator.run.checking import Check
    from orchestrator.study.status import Status
    from orchestrator.study.store import Store
    from orchestrator.sweep.overrides import Overrides, PathLike
    from orchestrator.sweep.schema import Sweep

    SweepLike = PathLike | Mapping[str, Any]
    Data: TypeAlias = PathLike | pd.DataFrame | None


def many(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value)


def _list(sweep: Sweep) -> Listing:
    from orchestrator.data.dataset import check_listing
    from orchestrator.data.listing import list_images
    from orchestrator.reporting.subgroups import subgroup_column

    listing = list_images(sweep.data, sweep.base)
    check_listing(listing, sweep.data, sweep.validation)
    if sweep.needs_masks and not listing.masks:
        raise InputError(
            "training.region needs lung masks. Name their column in data.masks, or put them in a "
            "masks/ folder beside each images/ folder."
        )
    for name in sweep.report.subgroups:
        subgroup_column(listing.images, name)
    return listing


def _sees_data(sweep: Sweep) -> bool:
    from orchestrator.storage import Location

    sources = sweep.data.sources or [sweep.data]
    return all(Location.of(source.path or "", sweep.base).exists() for source in sources)


def report_options(sweep: Sweep, *, images: bool = False) -> Options:
    from orchestrator.reporting.model import Options

    wanted = sweep.report
    return Options(sweep.search.metric, wanted.specificity, wanted.subgroups, images=images)


def _own_report(store: Store, *, images: bool = False) -> Report:
    from orchestrator.reporting.build import build_report, is_current
    from orchestrator.reporting.reader import Report

    if not is_current(store, options := report_options(store.read_sweep(), images=images)):
        build_report([store.root], store.report, options)
    return Report(store.report)


def _run(
    store: Store,
    sweep: Sweep,
    listing: Listing | None,
    images: bool,
    observer: Observer | None,
    trust_code: bool = False,
) -> Report:
    from orchestrator.data.listing import list_images
    from orchestrator.progress import Progress
    from orchestrator.run.loop import run_study

    observer = observer or usual_observer()
    store.code.admit(sweep.parts, trust=trust_code)
    for sentence in store.code.edited(sweep.parts):
        observer.notice(sentence)
    failures = run_study(store, sweep, listing, observer)
    if images:
        from orchestrator.run.retraining import store_gallery

        listing = listing or list_images(sweep.data, sweep.base)
        store_gallery(store, listing, observer, trust_code=trust_code)
    observer.progress(Progress("writing the report", 0, 0))
    made = _own_report(store, images=images)
    if failures:
        causes = dict.fromkeys(map(str, failures))
        raise FitsFailedError(
            f"Some fits kept failing. The others are reported in {made.page}, and the tracebacks "
            f"are in problems.parquet beside it. Resume to try them again.{bullets(causes)}"
        )
    return made


def run(
    sweep: SweepLike,
    out: PathLike,
    *,
    data: Data = None,
    overrides: Overrides = (),
    images: bool = False,
    trust_code: bool = False,
    observer: Observer | None = None,
) -> Report:
    """Trains what the study in `out` lacks, and reports. `sweep` is a file, preset or mapping."""
    from orchestrator.data import dataframes
    from orchestrator.sweep.load import load_sweep

    with dataframes.as_file(sweep, data) as (sweep, data, table):
        loaded = dataframes.rooted(load_sweep(sweep, data, overrides), table)
        listing = _list(loaded)
        from orchestrator.study.runs import clear_stop
        from orchestrator.study.store import Store

        store = Store.open_or_create(out)
        loaded = dataframes.kept_in(store.root, loaded, table)
    clear_stop(store)
    return _run(store, loaded, listing, images, observer, trust_code)


def resume(
    study: PathLike,
    *,
    data: PathLike | None = None,
    overrides: Overrides = (),
    images: bool = False,
    trust_code: bool = False,
    observer: Observer | None = None,
) -> Report:
    """The same as `run`, from the sweep stored in the study."""
    from orchestrator.study.runs import clear_stop
    from orchestrator.study.store import Store
    from orchestrator.sweep.load import overridden

    store = Store.open(study)
    stored = store.read_sweep()
    _ = stored.parts  # it refuses any that is not pinned, which would pass for the user's own
    sweep = overridden(stored.written, stored.base, data, overrides)
    same = (sweep.data, sweep.validation) == (stored.data, stored.validation)
    same &= sweep.report.subgroups == stored.report.subgroups
    # With its images out of reach, a study can still go on from its cache.
    listing = None if same and store.has_dataset and not _sees_data(sweep) else _list(sweep)
    clear_stop(store)
    return _run(store, sweep, listing, images, observer, trust_code)


def submit(
    sweep: SweepLike,
    address: str,
    out: PathLike,
    *,
    data: PathLike | None = None,
    overrides: Overrides = (),
    images: bool = False,
    wait: bool = False,
    observer: Observer | None = None,
) -> str:
    """Runs the sweep as a job of the cluster whose dashboard is at `address`. Returns its id."""
    from orchestrator.sweep.load import load_sweep

    loaded, observer = load_sweep(sweep, data, overrides), observer or usual_observer()
    from orchestrator.execution import jobs, submission
    from orchestrator.storage import Location

    if _sees_data(loaded):
        _list(loaded)
    job_id = submission.submit(loaded, address, Location.of(out), images, observer)
    if wait:
        observer.notice(f"Following job {job_id}. Ctrl-C leaves it running.")
        jobs.follow(address, job_id, observer.notice)
    return job_id


def run_submitted(observer: Observer) -> Report:
    """What a submitted job does on the cluster."""
    from orchestrator.execution.submission import receive

    store, sweep, images = receive()
    return _run(store, sweep, _list(sweep), images, observer)


def logs(study: PathLike, *, ray: bool = False) -> str:
    """What the study's runs have said, or with `ray`, what Ray has."""
    from orchestrator.study.store import Store

    store = Store.open(study)
    if (file := store.log if ray else store.transcript).exists():
        return file.read().decode(errors="replace")
    if ray or not store.job.exists():
        return ""
    # A job that failed before it reached the study has spoken only to the cluster.
    from orchestrator.execution.jobs import job_log

    job = store.job.read_json()
    return job_log(job["address"], job["id"])


def stop(study: PathLike) -> bool:
    """Stops the study's run, or its job as soon as that starts. Returns whether a run was alive."""
    from orchestrator.study.runs import request_stop
    from orchestrator.study.store import Store

    return request_stop(Store.open(study))


def demo(out: PathLike = "demo-study", *, observer: Observer | None = None) -> Report:
    """A sweep over all five axes, on synthetic phantoms that it draws inside the study."""
    from orchestrator.data.phantoms import make_phantoms
    from orchestrator.study.store import Store

    store = Store.open_or_create(out)
    if not store.root.is_local:
        raise InputError("The demo needs a local folder as --out.")
    phantoms = store.root / "synthetic-phantoms"
    if not (phantoms / "SYNTHETIC.txt").exists():
        make_phantoms(Path(phantoms.uri))
    return run("demo", out, data=phantoms.uri, images=True, observer=observer)


def init(
    data: PathLike, *, preset: str = "auto", out: PathLike = "sweep.yaml", task: str | None = None
) -> Path:
    """Writes a commented sweep file for the data that it finds."""
    from orchestrator.data.starter import write_starter

    return write_starter(data, preset, Path(out), {"data.task": task} if task else {})


def check(
    sweep: SweepLike, *, data: Data = None, overrides: Overrides = (), time: bool = False
) -> Check:
    """Audits the data and sizes the sweep, and with `time` times it. It fetches no weights."""
    from orchestrator.data import dataframes
    from orchestrator.sweep.load import load_sweep

    with dataframes.as_file(sweep, data) as (sweep, data, table):
        loaded = dataframes.rooted(load_sweep(sweep, data, overrides), table)
        listing = _list(loaded)
    from orchestrator.run import checking

    return checking.check(loaded, listing, timed=time)


def status(study: PathLike) -> Status:
    from orchestrator.study.status import read_status
    from orchestrator.study.store import Store

    return read_status(Store.open(study))


def open_study(study: PathLike) -> Report:
    """The study's tables as DataFrames. They are built again if the study has moved on."""
    from orchestrator.reporting.build import shows_images
    from orchestrator.study.store import Store

    store = Store.open(study)
    return _own_report(store, images=shows_images(store))


def report(
    sources: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    metric: str | None = None,
    subgroups: Sequence[str] = (),
    specificity: float | None = None,
    configs: Sequence[str] = (),
    images: bool = False,
    readers: PathLike | None = None,
    paper: bool = False,
) -> Report:
    """Compares studies and tables of predictions. Settings default to the first study's."""
    from orchestrator.reporting.build import build_report
    from orchestrator.reporting.model import Options
    from orchestrator.reporting.reader import Report
    from orchestrator.storage import Location
    from orchestrator.study.store import Store

    if metric is not None and metric not in METRICS:
        raise InputError(f"--metric: '{metric}' is not known. {suggest(metric, METRICS)}")
    if specificity is not None and not 0 < specificity < 1:
        raise InputError("--specificity must lie between 0 and 1, as 0.95 does.")
    places = [Location.of(source) for source in many(sources)]
    stores = [Store.open(place.uri) for place in places if place.is_folder()]
    if images and not any(store.gallery.exists() for store in stores):
        raise InputError(
            "No images are stored. Store them with `orchestrator resume STUDY --images`."
        )
    own = report_options(stores[0].read_sweep()) if stores else Options()
    options = Options(
        metric or own.metric,
        float(specificity or own.specificity),
        many(subgroups) or own.subgroups,
        many(configs),
        images,
        None if readers is None else Location.of(readers).uri,
    )
    folder = (
        stores[0].report
        if out is None and stores and not places[1:]
        else Location.of(out or "report")
    )
    build_report(places, folder, options, paper=paper)
    return Report(folder)
