"""Joins a listing and its scan into a study's data set: patients, groups and folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.data.classes import check_classes, choose_focus
from orchestrator.data.dtypes import TEXT
from orchestrator.data.duplicates import connect, equal_pairs, join_copies
from orchestrator.data.likeness import stack_sketches
from orchestrator.data.listing import COLUMN, Listing
from orchestrator.data.patients import ALSO, PLACEHOLDER, persons
from orchestrator.data.placing import Placing, check_patients, fold_column
from orchestrator.data.records import SPLITS
from orchestrator.data.scan import THUMBNAIL
from orchestrator.data.signatures import signature, signature_pairs
from orchestrator.errors import InputError, bullets
from orchestrator.stats.tasks import Task, task_of
from orchestrator.sweep.schema import Data, Validation
from orchestrator.text import count

MOST_FILMS_OF_A_PATIENT = 50


@dataclass
class Dataset:
    images: pd.DataFrame
    exclusions: pd.DataFrame
    info: dict[str, Any]

    @property
    def task(self) -> Task:
        return task_of(self.info)


def thumbnails(facts: pd.DataFrame) -> np.ndarray:
    return np.frombuffer(b"".join(facts.thumbnail), np.uint8).reshape(-1, THUMBNAIL, THUMBNAIL)


def refuse_unreadable(names: pd.Series, problems: pd.Series, mend: str) -> None:
    if (broken := problems.notna()).any():
        lines = (
            f"{name}: {why}" for name, why in zip(names[broken], problems[broken], strict=True)
        )
        raise InputError(
            f"{count(int(broken.sum()), 'image')} cannot be read. {mend}{bullets(lines, None)}"
        )


def _header_patients(ids: pd.Series, sources: pd.Series | None) -> pd.Series:
    """Anonymisers write a placeholder, or one id into all the files that they see."""
    anonymised = ids.str.fullmatch(PLACEHOLDER.pattern, case=False)
    anonymised |= ids.nunique() == 1 and ids.count() > 1
    if sources is not None:
        by_source = ids.groupby(sources.fillna(""))
        too_many = by_source.transform("count") > MOST_FILMS_OF_A_PATIENT
        anonymised |= too_many & (by_source.transform("nunique") == 1)
    return ids.mask(anonymised)


def identify(listing: Listing, facts: pd.DataFrame, data: Data) -> pd.DataFrame:
    """The listing with what decoding showed. Unreadable images stop here, unless skipped."""
    images = listing.images.drop(columns=["file", "mask_file"])
    if data.unreadable == "stop" or facts.problem.notna().all():
        mend = "Replace or remove them, or set data.unreadable: skip."
        refuse_unreadable(images.image, facts.problem, mend)
    images = images.join(
        facts[["digest", "file_digest", "width", "height", "encoding", "mask_digest"]]
    )
    header = _header_patients(facts.header_patient.astype(TEXT), images.get(f"{COLUMN}source"))
    stated = images.named_patient.mask(images.pop("patient_guessed"))
    images["patient"] = stated.fillna(header).fillna(images.named_patient)
    images["excluded"] = ("unreadable: " + facts.problem.astype(TEXT)).where(facts.problem.notna())
    images["signature"] = facts.thumbnail.map(signature)
    return images


def all_exclusions(listing: Listing, images: pd.DataFrame) -> pd.DataFrame:
    late = images.loc[images.excluded.notna(), ["image", "excluded"]]
    both = [listing.exclusions, late.rename(columns={"excluded": "reason"})]
    return pd.concat([part.astype(TEXT) for part in both], ignore_index=True)


def find_copies(images: pd.DataFrame, sketches: np.ndarray | None) -> np.ndarray:
    """For each image, the first row that shows the same picture."""
    readable = ~images.excluded.astype(TEXT).str.startswith("unreadable", na=False)
    first = connect(len(images), equal_pairs(images.digest.where(readable)))
    if sketches is None:
        pairs = signature_pairs(images, first)
    else:
        rows = np.unique(first)
        pairs = np.column_stack([rows, rows[join_copies(sketches[rows])]])
    return connect(len(images), [*enumerate(first), *pairs])


def patient_ids(images: pd.DataFrame) -> pd.Series:
    """Indexed by row, with an entry for each id that the row is listed under."""
    return images.patient.reset_index(drop=True).dropna().astype(TEXT).str.split(ALSO).explode()


def find_patients(images: pd.DataFrame, *, pooled: bool = True) -> np.ndarray:
    """For each image, its patient's first row.

    Where splits are `pooled`, an id that counts within one split is taken as one patient.
    """
    ids = patient_ids(images)
    people = ids.map(persons(ids)).astype(TEXT)
    if pooled:
        people = people.str.replace(f"^({'|'.join(SPLITS)})/", "", regex=True)
    rows = ids.index.to_numpy()
    return connect(len(images), ((rows[one], rows[other]) for one, other in equal_pairs(people)))


def group(images: pd.DataFrame, sketches: np.ndarray | None, *, pooled: bool = True) -> None:
    images["copy_of"] = find_copies(images, sketches)
    patients = find_patients(images, pooled=pooled)
    images["group"] = connect(len(images), [*enumerate(patients), *enumerate(images.copy_of)])


def check_listing(listing: Listing, data: Data, validation: Validation) -> str:
    """Refuses what names alone show to be unusable. Returns the focus class."""
    images, task = listing.images, listing.task
    check_classes(task)
    named = pd.factorize(images.named_patient)[0]
    groups = np.where(named < 0, len(named) + np.arange(len(named)), named)
    if validation.column:
        fold_column(images, validation.column)
    needed = 1 if validation.column else max(2, validation.folds)
    check_patients(task, task.encode(images.label), groups, needed)
    return choose_focus(listing.counts, data.focus)


def build_dataset(
    listing: Listing, facts: pd.DataFrame, data: Data, validation: Validation
) -> Dataset:
    focus, task = check_listing(listing, data, validation), listing.task
    images = identify(listing, facts, data)
    group(images, stack_sketches(facts.sketch), pooled=validation.test != "given")
    placing = Placing(images, task, validation, find_patients)
    placing.first_repeat()
    placing.later_repeats()
    info = {
        "task": task.name,
        "classes": list(task.classes),
        "focus": focus,
        "channels": 3 if facts.colour.mean() > 0.5 else 1,
        "validation": validation.model_dump(),
        "given_validation": placing.validation_is_given,
        "masks": bool(listing.masks)
        and not facts.mask_problem[images.excluded.isna()].notna().any(),
        "fold_names": placing.fold_names,
        "synthetic": listing.synthetic,
        "images": len(images),
        "key": listing.key,
    }
    return Dataset(images, all_exclusions(listing, images), info)


def add_repeats(dataset: Dataset, validation: Validation) -> None:
    Placing(dataset.images, dataset.task, validation, find_patients).later_repeats()
    dataset.info["validation"]["repeats"] = validation.repeats
