"""Scores an external set with a study's finalists, and stores the predictions in the study."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from orchestrator.data.classes import UNWANTED
from orchestrator.data.dataset import all_exclusions, find_copies, find_patients, group, identify
from orchestrator.data.likeness import stack_sketches
from orchestrator.data.listing import COLUMN, Listing, list_images
from orchestrator.data.manifest import is_pattern
from orchestrator.data.notices import reading_notices
from orchestrator.data.patients import extract
from orchestrator.errors import InputError, bullets, suggest
from orchestrator.inference.model import Model
from orchestrator.progress import Observer
from orchestrator.storage import Location
from orchestrator.study.ledger import Ledger
from orchestrator.study.sketches import read_sketches
from orchestrator.study.store import Store, read_table, write_table
from orchestrator.sweep.fields import validate
from orchestrator.sweep.overrides import Overrides, PathLike, apply_overrides
from orchestrator.sweep.schema import Data
from orchestrator.text import count, left_out, probability_columns, short_hash

RESERVED = ("validation", "test")


class ExternalSet(NamedTuple):
    name: str
    listing: Listing
    data: Data


def _match_classes(listing: Listing, classes: Sequence[str], dropped: pd.Series) -> None:
    known = {name.casefold(): name for name in classes}
    for label in sorted({*listing.images.label, *dropped}):
        if label.casefold() not in known:
            raise InputError(
                f"The external set has the label '{label}', and the study has no such class. "
                f"{suggest(label, classes)} Choose and map labels with --set "
                f"'data.classes={{CLASS: LABEL}}'."
            )
    listing.images["label"] = listing.images.label.str.casefold().map(known)


def prepare(store: Store, path: PathLike, name: str | None, overrides: Overrides) -> ExternalSet:
    """The study's selection of labels applies unless the overrides give another."""
    studied, classes = store.read_sweep().data, store.info["classes"]
    own = studied.classes
    written = apply_overrides({}, path, overrides)
    if others := written.keys() - {"data"}:
        raise InputError(f"--set {min(others)}: an external set takes only data settings.")
    data = validate(Data, written["data"], "data")
    if inherited := bool(own and not data.classes):
        taken = {label.casefold() for labels in own.values() for label in labels}
        both = {c: own.get(c, ()) + (c,) * (c.casefold() not in taken) for c in classes}
        data = data.model_copy(update={"classes": both})
    listing = list_images(data, ".", every_class=False)
    if data.patient == "auto" and is_pattern(studied.patient):
        images = listing.images  # names may follow the study's own scheme
        found = images.image.map(lambda name: extract(studied.patient, name)).astype(str)
        follows = images.patient_guessed & found.notna()
        images.loc[follows, "named_patient"], images.loc[follows, "patient_guessed"] = found, False
    reasons = listing.exclusions.reason
    unknown = reasons[reasons.str.startswith(UNWANTED) & inherited].str.removeprefix(
        f"{UNWANTED}: "
    )
    _match_classes(listing, classes, unknown)
    place = Location.of(path)
    name = name or (place if place.is_folder() else place.parent).name
    if name in RESERVED:
        raise InputError(f"An external set cannot be called '{name}'. Give it a --name.")
    return ExternalSet(name, listing, data)


def _mark_overlap(
    store: Store, images: pd.DataFrame, sketches: np.ndarray, observer: Observer
) -> None:
    ours, own_sketches = store.read_dataset().images, read_sketches(store)
    used = ours.excluded.isna().to_numpy()
    ours, pictures = ours[used], None
    if own_sketches is None:
        observer.notice(
            "The study has no sketches of its images, so cropped, turned or retouched copies are "
            "not found. Resume it where it can read its images, and evaluate again."
        )
    else:
        pictures = np.concatenate([own_sketches[used], sketches])
    both = pd.concat([ours, images], ignore_index=True)
    first = find_copies(both, pictures)[len(ours) :]
    copied = first < len(ours)
    known = find_patients(both, pooled=False)[len(ours) :] < len(ours)
    images["picture_in_study"], images["patient_in_study"] = copied, known
    if images.patient.isna().all():
        observer.notice("This set names no patients, so only its pictures were compared.")
    if patients := sorted(set(images.patient[known])):
        observer.notice(
            f"The study also has {count(len(patients), 'patient id')}:{bullets(patients, None)}"
        )
    if copied.any():
        pairs = zip(images.image[copied], ours.image.to_numpy()[first[copied]], strict=True)
        lines = (f"{theirs} is {own}" for theirs, own in pairs)
        observer.notice(
            f"The study also has {count(int(copied.sum()), 'image')}:{bullets(lines, None)}"
        )


def evaluate_set(
    ledger: Ledger, config_ids: Sequence[str], wanted: ExternalSet, observer: Observer
) -> None:
    name, listing, data = wanted
    store, files = ledger.store, listing.images.file.tolist()
    models = (replace(Model.from_study(ledger, one), observer=observer) for one in config_ids)
    scored = {one: model.score(files) for one, model in zip(config_ids, models, strict=True)}
    facts = scored[config_ids[0]][1]
    images, sketches = identify(listing, facts, data), stack_sketches(facts.sketch)
    group(images, sketches)
    _mark_overlap(store, images, sketches, observer)
    exclusions = all_exclusions(listing, images)
    for sentence in (*left_out(Counter(exclusions.reason)), *reading_notices(listing, facts)):
        observer.notice(sentence)
    kept = ["image", "patient", "label", "group", "digest", "picture_in_study", "patient_in_study"]
    kept += [column for column in images if column.startswith(COLUMN)]
    columns = probability_columns(ledger.folds.classes)
    tables = [
        images[kept]
        .assign(config_id=one, split=name)
        .join(pd.DataFrame(scores, columns=columns))[images.excluded.isna()]
        for one, (scores, _) in scored.items()
    ]
    folder = store.external / short_hash(name)
    if (file := folder / "predictions.parquet").exists():
        earlier, identity = read_table(file).to_pandas(), ["image", "label", "digest"]
        if not np.array_equal(earlier[identity].drop_duplicates(), tables[0][identity]):
            raise InputError(
                f"The study has another external set named '{name}', or this one as release 0.1.0 "
                "read it, with other labels or pixels. Use --name."
            )
        tables.append(earlier[~earlier.config_id.isin(config_ids)])
    write_table(folder / "exclusions.parquet", exclusions)
    write_table(file, pd.concat(tables, ignore_index=True))
