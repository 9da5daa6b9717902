"""Writes a report's folder."""

import importlib.util
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.errors import DamagedFileError, InputError, suggest
from orchestrator.reporting import wording
from orchestrator.reporting.analysis import TABLES, Analysis
from orchestrator.reporting.combine import combine
from orchestrator.reporting.contents import Contents
from orchestrator.reporting.from_study import read_study
from orchestrator.reporting.from_table import read_predictions
from orchestrator.reporting.measures import prediction_tables
from orchestrator.reporting.model import Options, Source
from orchestrator.reporting.page import render_page
from orchestrator.reporting.readers.readings import read_readings
from orchestrator.reporting.reliance import Evidence, evidence
from orchestrator.stats.decisions import Wishes
from orchestrator.storage import Location
from orchestrator.study.ledger import JOURNALS
from orchestrator.study.store import Store, write_table
from orchestrator.text import probability_columns, short_hash
from orchestrator.version import __version__

FILES = (*(f"{name}.parquet" for name in (*TABLES, "leaderboard", "predictions")), "index.html")
_EVIDENCE = (*(f"{name}/" for name in JOURNALS), "external/", "gallery", "images")


def fingerprint(store: Store, options: Options) -> str:
    """Changes whenever the study's own report would. Readers only add to it, and may stay."""
    files = {n: entry for n, entry in store.root.files().items() if n.startswith(_EVIDENCE)}
    sweep, asked = store.read_sweep(), asdict(replace(options, readers=None))
    space = [sweep.written.get(section) for section in ("training", "search")]
    return short_hash([files, asked, space, sweep.report.configurations, __version__])


def _sizes(folder: Location) -> dict[str, int]:
    return {name: entry.size for name in FILES if (entry := (folder / name).entry())}


def is_current(store: Store, options: Options) -> bool:
    with suppress(FileNotFoundError, DamagedFileError):
        summary = (store.report / "summary.json").read_json()
        found = summary.get("built_from"), summary.get("files")
        return found == (fingerprint(store, options), _sizes(store.report))
    return False


def shows_images(store: Store) -> bool:
    with suppress(FileNotFoundError, DamagedFileError):
        return bool((store.report / "summary.json").read_json().get("images"))
    return False


def _write_predictions(file: Location, source: Source) -> None:
    """A few configurations at a time, since the whole table can outgrow memory."""
    task = source.task
    keys = dict.fromkeys(("config_id", "repeat", "fold", "split", "image", "patient"), pa.string())
    keys |= dict.fromkeys(("repeat", "fold"), pa.int32())
    keys |= {name: pa.array(one).type for name, one in task.label_columns(task.encode(())).items()}
    if not source.has_repeats:
        del keys["repeat"]
    narrow = all(block.fetchers[0]().dtype == "float32" for block in source.blocks)
    scores = dict.fromkeys(
        probability_columns(task.classes), pa.float32() if narrow else pa.float64()
    )
    schema = pa.schema(keys | scores)
    with ExitStack() as stack:
        draft = stack.enter_context(file.writing())
        writer = stack.enter_context(pq.ParquetWriter(draft, schema, use_dictionary=list(keys)))
        for table in (table for block in source.blocks for table in prediction_tables(block)):
            writer.write_table(table.select(schema.names).cast(schema))


def _read_sources(places: Sequence[Location], options: Options) -> list[Source]:
    studies = {p: read_study(Store.open(p.uri), options) for p in places if p.is_folder()}
    splits = {block.split for study in studies.values() for block in study.blocks}
    return [studies.get(place) or read_predictions(place, splits) for place in places]


def _analyse(sources: Sequence[Source], options: Options) -> Analysis:
    source = combine(sources)
    if options.readers:
        selections = (one.study["sweep"].data.classes for one in sources if one.study)
        aliases = {label: name for one in selections for name in one for label in one[name]}
        source.readings = read_readings(Location(options.readers), source.task, aliases)
    analysis = Analysis(source, options)
    films = analysis.tables["reader_films"]
    if options.readers and not (len(films) and films.shared.any()):
        names = (name for block in source.blocks for name in block.cohort.images.image.dropna()[:1])
        raise InputError(
            f"{options.readers} names no film that a complete configuration has scored. Name "
            f"them as predictions.parquet does, such as {next(names, 'folder/film.png')}."
        )
    return analysis


def build_report(
    places: Sequence[Location], folder: Location, options: Options, *, paper: bool = False
) -> dict[str, Any]:
    """Returns the summary."""
    if paper and not importlib.util.find_spec("matplotlib"):
        raise InputError("--paper needs Matplotlib: pip install 'cxr-orchestrator[paper]'.")
    if not places or len(set(places)) < len(places):
        raise InputError("Give one or more studies or tables of predictions, each once.")
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist. Give a study, or a table of predictions.")
        if place.parent == folder and place.name in FILES:
            raise InputError(f"The report would replace {place}. Give --out another folder.")
    lone_study = len(places) == 1 and places[0].is_folder()
    built_from = fingerprint(Store.open(places[0].uri), options) if lone_study else None
    sources = _read_sources(places, options)
    if folder.entry() or ((taken := _sizes(folder)) and "leaderboard.parquet" not in taken):
        raise InputError(f"{folder} holds files that a report would replace. Give another --out.")
    known = [name for source in sources for name in source.settings]
    for name in options.named:
        if name not in known:
            raise InputError(f"There is no configuration '{name}'. {suggest(name, known)}")

    analysis = _analyse(sources, options)
    page = render_page(analysis, sources, contents := Contents(analysis, sources))
    write_table(
        folder / "leaderboard.parquet", analysis.board
    )  # first: it marks the folder as ours
    for name in TABLES:
        write_table(folder / f"{name}.parquet", analysis.tables[name])
    _write_predictions(folder / "predictions.parquet", analysis.source)
    (folder / "index.html").write(page.encode())
    summary = analysis.summary | {
        "partly_corrected": wording.is_adaptive(sources),
        "answer": contents.answer,
        "cautions": contents.cautions,
        "images": options.images,
        "built_from": built_from,
        "files": _sizes(folder),
    }
    (folder / "summary.json").write_json(summary)
    if paper:
        from orchestrator.reporting.paper.folder import write_paper

        write_paper(folder / "paper", analysis, contents)
    return summary


def evidence_for(store: Store, options: Options, name: str, wishes: Wishes) -> Evidence:
    """For its model card. It writes nothing."""
    source = read_study(store, options := replace(options, named=[name]))
    source.wishes[name] = wishes
    return evidence(Analysis(combine([source]), options), source, name)
