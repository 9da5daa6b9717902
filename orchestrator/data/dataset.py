"""Joins a listing and its scan into a study's data set: patients, groups and folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.data.classes import check_classes, choose_focus, label_codes
from orchestrator.data.dtypes import TEXT
from orchestrator.data.duplicates import connect, equal_pairs, join_copies
from orchestrator.data.folds import EXCLUDED, TEST, TRAIN_ONLY, check_patients, split_groups
from orchestrator.data.likeness import stack_sketches
from orchestrator.data.listing import COLUMN, Listing
from orchestrator.data.patients import ALSO, PLACEHOLDER, persons
from orchestrator.data.records import SPLITS
from orchestrator.data.scan import THUMBNAIL
from orchestrator.data.signatures import signature, signature_pairs
from orchestrator.errors import InputError, bullets
from orchestrator.sweep.schema import Data, Validation
from orchestrator.text import count

MOST_FILMS_OF_A_PATIENT = 50
CROSSES_SPLIT = "its patient or a copy of it is also held out by the given split"


@dataclass
class Dataset:
    images: pd.DataFrame
    exclusions: pd.DataFrame
    info: dict[str, Any]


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
    images = listing.images.drop(columns="file")
    if data.unreadable == "stop" or facts.problem.notna().all():
        mend = "Replace or remove them, or set data.unreadable: skip."
        refuse_unreadable(images.image, facts.problem, mend)
    images = images.join(facts[["digest", "file_digest", "width", "height", "encoding"]])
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


def _validation_is_given(images: pd.DataFrame, validation: Validation) -> bool:
    wanted = validation.test == "given" and validation.folds == 1
    return wanted and bool((images.given_split == "validation").any())


def _hold_out_given(images: pd.DataFrame, places: np.ndarray, split: str, place: int) -> None:
    free = places == TRAIN_ONLY
    held = free & (images.given_split == split).to_numpy()
    if not held.any():
        raise InputError(
            f"validation.test is `given`, but the data has no {split} split. "
            "Use a share such as 0.2, or give the data split folders or a split column."
        )
    crossing = free & ~held & images.group.isin(images.group[held]).to_numpy()
    places[held], places[crossing] = place, EXCLUDED
    images.loc[crossing, "excluded"] = CROSSES_SPLIT


def _refuse_copies(images: pd.DataFrame, needed: int) -> None:
    """Where copies are what leaves a class short of patients, asking for more would mislead."""
    for label, part in images.assign(person=find_patients(images)).groupby("label"):
        if (left := part.group.nunique()) < needed <= part.person.nunique():
            sets = images[images.group.isin(part.group)].groupby("copy_of").image
            examples = (" = ".join(names[:2]) for _, names in sets if len(names) > 1)
            if listed := bullets(examples, 3):
                raise InputError(
                    f"Class '{label}' has {count(len(part), 'image')}, but copies of a picture "
                    f"stay in one fold. That leaves {count(left, 'group')} to share out, and these "
                    f"folds need {needed}. Replace the copies with other films.{listed}"
                )


def _places(images: pd.DataFrame, classes: list[str], validation: Validation) -> np.ndarray:
    labels = label_codes(images.label, classes)
    groups = images.group.to_numpy()
    places = np.where(images.excluded.isna(), TRAIN_ONLY, EXCLUDED)

    def share_out(shares: list[float], among: list[int], stream: int) -> None:
        rows = np.flatnonzero(places == TRAIN_ONLY)
        _refuse_copies(images.iloc[rows], len(shares))
        check_patients(classes, labels[rows], groups[rows], len(shares))
        parts = split_groups(labels[rows], groups[rows], shares, (validation.seed, stream))
        if len(np.unique(labels[rows] * len(shares) + parts)) < len(shares) * len(classes):
            raise InputError(
                "The patients cannot be shared out so that every fold has every class. "
                "Lower validation.folds, or add patients."
            )
        places[rows] = np.array(among)[parts]

    if validation.test == "given":
        if unknown := set(images.given_split.dropna()) - set(SPLITS):
            raise InputError(
                f"The data has the split '{min(unknown)}'. Call it train, val or test, "
                "or leave it out with data.where."
            )
        _hold_out_given(images, places, "test", TEST)
    elif validation.test:
        share_out([1 - validation.test, validation.test], [TRAIN_ONLY, TEST], 0)
    if validation.folds > 1:
        share_out([1.0] * validation.folds, list(range(validation.folds)), 1)
    elif _validation_is_given(images, validation):
        _hold_out_given(images, places, "validation", 0)
        if lacking := set(classes) - set(images.label[places == 0]):
            raise InputError(
                f"The data's validation split has no image of '{min(lacking)}', so nothing could "
                "be ranked on it. Add some, or set validation.folds to 2 or more."
            )
        check_patients(classes, labels[places == TRAIN_ONLY], groups[places == TRAIN_ONLY], 1)
    else:
        share_out([1 - validation.share, validation.share], [TRAIN_ONLY, 0], 1)
    return places


def check_listing(listing: Listing, data: Data, validation: Validation) -> str:
    """Refuses what names alone show to be unusable. Returns the focus class."""
    counts = listing.images.label.value_counts().sort_index().to_dict()
    check_classes(counts)
    labels = label_codes(listing.images.label, list(counts))
    named = pd.factorize(listing.images.named_patient)[0]
    groups = np.where(named < 0, len(named) + np.arange(len(named)), named)
    check_patients(list(counts), labels, groups, max(2, validation.folds))
    return choose_focus(counts, data.focus)


def build_dataset(
    listing: Listing, facts: pd.DataFrame, data: Data, validation: Validation
) -> Dataset:
    focus = check_listing(listing, data, validation)
    images = identify(listing, facts, data)
    classes = sorted(set(images.label))
    group(images, stack_sketches(facts.sketch), pooled=validation.test != "given")
    images["fold"] = _places(images, classes, validation)
    info = {
        "classes": classes,
        "focus": focus,
        "channels": 3 if facts.colour.mean() > 0.5 else 1,
        "validation": validation.model_dump(),
        "given_validation": _validation_is_given(images, validation),
        "synthetic": listing.synthetic,
        "images": len(images),
        "key": listing.key,
    }
    return Dataset(images, all_exclusions(listing, images), info)
