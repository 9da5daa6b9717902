"""Scores an external set with a study's finalists, and stores the predictions in the study."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from orchestrator.data.classes import UNWANTED
from orchestrator.data.dataset import all_exclusions, group, identify
from orchestrator.data.dtypes import TEXT
from orchestrator.data.likeness import stack_sketches
from orchestrator.data.listing import COLUMN, Listing, list_images
from orchestrator.data.manifest import is_pattern
from orchestrator.data.notices import reading_notices
from orchestrator.data.patients import extract
from orchestrator.errors import InputError, suggest
from orchestrator.inference.model import Model
from orchestrator.inference.overlap import REASONS, leave_out_overlap
from orchestrator.progress import Observer
from orchestrator.stats.tasks import Task
from orchestrator.storage import Location
from orchestrator.study.ledger import Ledger
from orchestrator.study.status import axes, describe_row
from orchestrator.study.store import Store, read_table, write_table
from orchestrator.sweep.fields import validate
from orchestrator.sweep.overrides import Overrides, PathLike, apply_overrides
from orchestrator.sweep.schema import Data
from orchestrator.text import left_out, listed, probability_columns, short_hash

RESERVED = ("validation", "test")


class ExternalSet(NamedTuple):
    name: str
    listing: Listing
    data: Data


def _match_classes(listing: Listing, task: Task, dropped: pd.Series) -> None:
    known = {name.casefold(): name for name in task.classes}
    own = listing.task
    # Further findings do no harm, whereas an image of another class could never be right.
    strange = sorted(label for label in {*own.classes, *dropped} if label.casefold() not in known)
    if strange and (task.essential or len(strange) == len(own.classes)):
        raise InputError(
            f"The external set has the label '{strange[0]}', and the study has no such class. "
            f"{suggest(strange[0], task.classes)} Choose and map labels with --set "
            f"'data.classes={{CLASS: LABEL}}'."
        )
    if not own.classes:
        raise InputError(
            f"No image of the external set has any of {listed(task.classes)}. If it calls them "
            "otherwise, map them with --set 'data.classes={FINDING: LABEL}'."
        )
    places = {name.casefold(): k for k, name in enumerate(own.classes)}
    sources = [places.get(name.casefold(), -1) for name in task.classes]
    listing.images["label"] = task.decode(task.adopt(own.encode(listing.images.label), sources))
    if absent := [name for name, k in zip(task.classes, sources, strict=True) if k < 0]:
        note = f"This set does not label {listed(absent)}, which the scores leave out."
        listing.notes += () if task.essential else (note,)
    if strange:
        listing.notes += (f"The study has no such finding as {listed(strange)}.",)


def prepare(
    store: Store, path: PathLike, name: str | None, overrides: Overrides, root: str | None = None
) -> ExternalSet:
    """The study's selection of labels applies unless the overrides give another."""
    studied, task = store.read_sweep().data, store.folds.task
    own, classes = studied.classes, task.classes
    written = apply_overrides({}, path, overrides)
    if others := written.keys() - {"data"}:
        raise InputError(f"--set {min(others)}: an external set takes only data settings.")
    data = validate(
        Data,
        {"uncertain": studied.uncertain, "root": root} | written["data"] | {"task": task.name},
        "data",
    )
    if inherited := bool(own and not data.classes):
        taken = {label.casefold() for labels in own.values() for label in labels}
        both = {c: own.get(c, ()) + (c,) * (c.casefold() not in taken) for c in classes}
        data = data.model_copy(update={"classes": both})
    listing = list_images(data, ".", every_class=False)
    if data.patient == "auto" and is_pattern(studied.patient):
        images = listing.images  # names may follow the study's own scheme
        found = images.image.map(lambda name: extract(studied.patient, name)).astype(TEXT)
        follows = images.patient_guessed & found.notna()
        images.loc[follows, "named_patient"], images.loc[follows, "patient_guessed"] = found, False
    reasons = listing.exclusions.reason
    unknown = reasons[reasons.str.startswith(UNWANTED) & inherited].str.removeprefix(
        f"{UNWANTED}: "
    )
    _match_classes(listing, task, unknown)
    place = Location.of(path)
    name = name or (place if place.is_folder() else place.parent).name
    if name in RESERVED:
        raise InputError(f"An external set cannot be called '{name}'. Give it a --name.")
    return ExternalSet(name, listing, data)


def evaluate_set(
    ledger: Ledger,
    config_ids: Sequence[str],
    wanted: ExternalSet,
    observer: Observer,
    *,
    other_patients: bool,
) -> None:
    name, listing, data = wanted
    store, files = ledger.store, listing.images.file.tolist()
    able = [
        one for one in config_ids if listing.masks or not Model.from_study(ledger, one).needs_masks
    ]
    if able and (unable := [one for one in config_ids if one not in able]):
        names = (f"{one} ({describe_row(ledger, one, axes(ledger))})" for one in unable)
        observer.notice(f"Not scored, since this set has no lung masks: {'; '.join(names)}.")
    config_ids = able or config_ids
    models = (replace(Model.from_study(ledger, one), observer=observer) for one in config_ids)
    scored = {
        one: model.score(files, listing.masks)
        for one, model in zip(config_ids, models, strict=True)
    }
    facts = scored[config_ids[0]][1]
    images, sketches = identify(listing, facts, data), stack_sketches(facts.sketch)
    group(images, sketches)
    leave_out_overlap(store, images, sketches, observer, other_patients=other_patients)
    exclusions = all_exclusions(listing, images)
    for sentence in (*left_out(Counter(exclusions.reason)), *reading_notices(listing, facts)):
        observer.notice(sentence)
    kept = ["image", "patient", "label", "group", "digest", "picture_in_study", "patient_in_study"]
    kept += [column for column in images if column.startswith(COLUMN)]
    columns = probability_columns(ledger.folds.classes)
    tables = [
        images[kept]
        .assign(config_id=one, split=name, fold_models=ledger.folds.count)
        .join(pd.DataFrame(scores, columns=columns))[images.excluded.isna()]
        for one, (scores, _) in scored.items()
    ]
    folder = store.external / short_hash(name)
    if (file := folder / "predictions.parquet").exists():
        earlier, identity = read_table(file).to_pandas(), ["image", "label", "digest"]
        # Release 0.1.0 stored these too.
        earlier = earlier[~earlier.image.isin(images.image[images.excluded.isin(REASONS)])]
        if not np.array_equal(earlier[identity].drop_duplicates(), tables[0][identity]):
            raise InputError(
                f"The study has another external set named '{name}', or this one as release 0.1.0 "
                "read it, with other images, labels or pixels. Use --name."
            )
        is_current = earlier.get("fold_models", ledger.folds.in_a_repeat) == ledger.folds.count
        kept_rows = earlier[~earlier.config_id.isin(config_ids) & is_current]
        tables.append(kept_rows.assign(fold_models=ledger.folds.count))
    write_table(folder / "exclusions.parquet", exclusions)
    write_table(file, pd.concat(tables, ignore_index=True))
