"""Keeps a study's own pictures and patients out of an external set."""

import numpy as np
import pandas as pd

from orchestrator.data.dataset import find_copies, find_patients
from orchestrator.data.dtypes import TEXT
from orchestrator.errors import InputError, bullets
from orchestrator.progress import Observer
from orchestrator.study.sketches import read_sketches
from orchestrator.study.store import Store
from orchestrator.text import count

REASONS = COPY, PATIENT = "the study has this picture", "the study has this patient"
BARE = r"^(\d{1,4})[a-z]?$"


def _own_numbers(patients: pd.Series) -> np.ndarray:
    """The rows whose ids count the set's patients from 1, as any other hospital's may.

    Patients drawn from the study's own hospital leave most of the numbers unused.
    """
    numbers = patients.astype(TEXT).str.extract(BARE)[0].astype(float)
    return numbers.notna().to_numpy() & (2 * numbers.nunique() > numbers.max())


def _tell(observer: Observer, what: str, noun: str, lines: list[str]) -> None:
    if lines:
        observer.notice(f"{what.format(count(len(lines), noun))}{bullets(lines, None)}")


def leave_out_overlap(
    store: Store,
    images: pd.DataFrame,
    sketches: np.ndarray,
    observer: Observer,
    *,
    other_patients: bool,
) -> None:
    """Fills in `excluded`. `patient_in_study` also marks the equal ids of other people."""
    ours, own_sketches = store.read_dataset().images, read_sketches(store)
    used, readable = ours.excluded.isna().to_numpy(), images.excluded.isna().to_numpy()
    ours, pictures = ours[used], None
    if own_sketches is None:
        observer.notice(
            "The study has no sketches of its images, so cropped, turned or retouched copies are "
            "not found. Resume it where it can read its images, and evaluate again."
        )
    else:
        pictures = np.concatenate([own_sketches[used], sketches])
    both, start = pd.concat([ours, images], ignore_index=True), len(ours)
    first, person = find_copies(both, pictures)[start:], find_patients(both, pooled=False)
    copied, equal = (first < start) & readable, (person[start:] < start) & readable
    # One picture under one id on both sides shows that they number their patients alike.
    numbered_alike = (copied & (person[first] == person[start:])).any()
    by_chance = other_patients | (_own_numbers(images.patient) & ~numbered_alike)
    known = images.group.isin(images.group[copied | (equal & ~by_chance)]).to_numpy() & readable
    images["picture_in_study"], images["patient_in_study"] = copied, equal
    images.loc[known, "excluded"] = np.where(copied, COPY, PATIENT)[known]

    if images.patient.isna().all():
        observer.notice("This set names no patients, so only its pictures were compared.")
    pairs = zip(images.image[copied], ours.image.to_numpy()[first[copied]], strict=True)
    lines = [f"{theirs} is {own}" for theirs, own in pairs]
    _tell(observer, "The study also has {}, left out here:", "image", lines)
    for rows, what in (
        (equal & known, "The study also has {}, left out here:"),
        (equal & ~known, "Taken for other people than the study's, and scored: {}."),
    ):
        _tell(observer, what, "patient id", sorted(set(images.patient[rows])))
    if images.excluded.notna().all():
        mend = " If its ids mean other people than the study's, pass --other-patients."
        raise InputError(
            "Every image of this set is one of the study's, or of one of its patients, so none "
            "can be scored as external." + mend * bool((known & ~copied).any() and equal.any())
        )
