"""Looks for what undoes X-ray studies: unknown patients, copies, and classes that show anyway."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.data.dataset import Dataset, group, patient_ids, thumbnails
from orchestrator.data.duplicates import connect
from orchestrator.data.folds import EXCLUDED, TRAIN_ONLY
from orchestrator.data.listing import COLUMN, causes
from orchestrator.data.patients import ALSO, lettered
from orchestrator.data.tables import plain
from orchestrator.stats.tasks import Task
from orchestrator.text import count, listed

SOURCE_COLUMNS = {"source", "site", "hospital"}
ORIGIN_COLUMNS = SOURCE_COLUMNS | {"view", "viewposition", "projection", "appa"}
FEW_OTHERS, OWN_SOURCE_AUC = 0.05, 0.99
GIVES_AWAY_AUC = 0.9
MOST_TRAINING_IMAGES = 5_000
BORDER = 2  # of a thumbnail's 16 pixels


def _clues(images: pd.DataFrame, facts: pd.DataFrame) -> dict[str, np.ndarray]:
    """What each shortcut baseline sees. None of it shows the lungs in any detail."""
    small = thumbnails(facts).reshape(-1, 16, 2, 16, 2).mean((2, 4), dtype=np.float32)
    frame = np.ones((16, 16), bool)
    frame[BORDER:-BORDER, BORDER:-BORDER] = False
    sizes = [images.width, images.height, images.width / images.height, images.bytes]
    clues = {
        "file properties": np.column_stack([*sizes, pd.get_dummies(images.encoding)]),
        "an 8 × 8 thumbnail": small.reshape(-1, 8, 2, 8, 2).mean((2, 4)).reshape(len(small), -1),
        "the border": small[:, frame],
    }
    origins = [name for name in images if plain(name.removeprefix(COLUMN)) in ORIGIN_COLUMNS]
    if origins := [name for name in origins if 1 < images[name].nunique() <= 100]:
        clues["source or view"] = pd.get_dummies(images[origins]).to_numpy(np.float32)
    return clues


def _guesses(name: str, clue: np.ndarray, answers: np.ndarray, places: np.ndarray) -> np.ndarray:
    """[images, answers]: held-out probabilities."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.tree import DecisionTreeClassifier

    probabilities = np.zeros((len(answers), max(2, answers.max() + 1)))
    for fold in range(places.max() + 1):
        rows = np.flatnonzero((places >= TRAIN_ONLY) & (places != fold) & (answers >= 0))
        rows = np.random.default_rng(fold).permutation(rows)[:MOST_TRAINING_IMAGES]
        if len(np.unique(answers[rows])) < 2:
            continue
        held = np.flatnonzero(places == fold)
        if name == "file properties":  # one exact size can mark a source, which no line can see
            model = DecisionTreeClassifier(max_depth=6, min_samples_leaf=5, random_state=0)
        else:
            model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1))
        with warnings.catch_warnings(action="ignore"):
            model.fit(clue[rows], answers[rows])
        probabilities[np.ix_(held, model.classes_)] = model.predict_proba(clue[held])
    return probabilities


def _shortcut(
    name: str, clue: np.ndarray, task: Task, labels: np.ndarray, places: np.ndarray
) -> dict[str, Any]:
    probabilities = np.zeros((len(labels), len(task.classes)))
    for answers, classes in task.problems(labels):
        guesses = _guesses(name, clue, answers, places)
        probabilities[:, classes[classes >= 0]] = guesses[:, classes >= 0]
    scored = places >= 0
    scores = task.scores(labels[scored], places[scored], probabilities[None, scored])

    def defined(values: np.ndarray) -> list[float | None]:
        return [None if np.isnan(value) else value for value in values.ravel().tolist()]

    overall = {metric: defined(scores.overall(metric))[0] for metric in task.metrics.headline[:2]}
    return {"sees": name, **overall, "class_auc": defined(scores.class_auc())}


def copies(images: pd.DataFrame) -> pd.DataFrame:
    """Every image that has a copy, by set."""
    repeated = images[images.copy_of.duplicated(keep=False)]
    sets = repeated.groupby("copy_of")
    return repeated[["copy_of", "image", "label"]].assign(
        exact=sets.digest.transform("nunique") == 1,
        labels_conflict=sets.label.transform("nunique") > 1,
    )


def _joined(images: pd.DataFrame) -> dict[str, int]:
    """What belongs together, and how many scored images the folds part from their group."""
    sets = copies(images).drop_duplicates("copy_of")
    used = images[images.fold != EXCLUDED]
    parted = used.groupby("group").fold.transform("nunique") > 1
    return {
        "exact_copies": int(sets.exact.sum()),
        "near_copies": int((~sets.exact).sum()),
        "conflicting_copies": int(sets.labels_conflict.sum()),
        "lettered_patients": lettered(patient_ids(images)),
        "files_with_two_ids": sum(ALSO in one for one in images.patient.dropna()),
        "leaked": int((parted & (used.fold != TRAIN_ONLY)).sum()),
    }


def audit_again(dataset: Dataset, sketches: np.ndarray | None) -> Dataset:
    """With the copies and leaks that today's rules find. Groups and folds stay as they are."""
    stored, info = dataset.images, dataset.info
    group(today := stored.copy(), sketches, pooled=info["validation"]["test"] != "given")
    for column in ("copy_of", "group"):
        today[column] = connect(len(today), [*enumerate(today[column]), *enumerate(stored[column])])
    found = info["audit"] | _joined(today) | {"edited_copies_unknown": sketches is None}
    return Dataset(
        stored.assign(copy_of=today.copy_of), dataset.exclusions, info | {"audit": found}
    )


def _from_one_source(
    images: pd.DataFrame, classes: Sequence[str], positive: np.ndarray, negative: np.ndarray
) -> list[str] | None:
    """The classes whose images all come from one source, which gives few images without them.

    None if no column names the sources.
    """
    found = []
    columns = [name for name in images if plain(name.removeprefix(COLUMN)) in SOURCE_COLUMNS]
    for column in columns:
        sources = images[column].fillna("").to_numpy()
        for label, has, lacks in zip(classes, positive.T, negative.T, strict=True):
            if len(own := set(sources[has])) == 1 and "" not in own and lacks.any():
                found += [label] * bool(np.mean(sources[lacks] == own.pop()) < FEW_OTHERS)
    return list(dict.fromkeys(found)) if columns else None


def audit(dataset: Dataset, facts: pd.DataFrame) -> dict[str, Any]:
    """Counts and scores only, so that it can be shown without naming anyone."""
    images, labels = dataset.images, dataset.task.encode(dataset.images.label)
    places, scored = images.fold.to_numpy(), (images.fold >= 0).to_numpy()
    task = dataset.task.on(labels[scored], images.group.to_numpy()[scored])
    clues = _clues(images, facts).items()
    shortcuts = [_shortcut(name, clue, task, labels, places) for name, clue in clues]
    used = images.loc[is_used := images.excluded.isna().to_numpy(), ["patient"]]
    positive, negative = task.sides(labels[is_used])
    return {
        "images": len(used),
        "from_one_source": _from_one_source(images[is_used], task.classes, positive, negative),
        "at_one_site": [
            label
            for label, has in zip(task.classes, task.sides(labels)[0].T, strict=True)
            if dataset.info["fold_names"] and len(set(places[has & scored])) == 1
        ],
        "without_patient": int(used.patient.isna().sum()),
        "classes": [
            {
                "label": label,
                "images": int(has.sum()),
                "ignored": int((~has & ~lacks).sum()),
                "patients": patient_ids(used[has]).nunique(),
                "without_patient": float(used.patient[has].isna().sum() / max(1, has.sum())),
            }
            for label, has, lacks in zip(task.classes, positive.T, negative.T, strict=True)
        ],
        "patients": patient_ids(used).nunique(),
        "crossing_given_split": int((images.groupby("group").given_split.nunique() > 1).sum()),
        **_joined(images),
        "exclusions": causes(dataset.exclusions).value_counts().to_dict(),
        "shortcuts": shortcuts,
    }


def grouping_notes(found: dict[str, Any]) -> Iterator[str]:
    """An audit from an earlier release lacks these counts."""
    if leaked := found.get("leaked"):
        yield (
            f"This study's folds leak: for {count(leaked, 'scored image')}, a copy or a film of "
            "the same patient is in another fold, so the scores may be too high. An earlier "
            "release made the folds. Run the sweep into a new folder for ones that do not leak."
        )
    elif number := found.get("lettered_patients"):
        yield (
            "Ids that differ only in a last letter, as 39a and 39b do, count as one person and "
            f"stay in one fold: {count(number, 'patient')}."
        )
    if number := found.get("files_with_two_ids"):
        yield f"Patient ids that share a file stay in one fold: {count(number, 'such file')}."
    if found.get("edited_copies_unknown"):
        yield (
            "An earlier release made this study's folds, and did not look for cropped, turned or "
            "retouched copies. Resume the study where it can read its images, and it will."
        )


def alarms(found: dict[str, Any]) -> list[str]:
    """The audit's findings that put results in doubt, in plain sentences."""
    sentences = list(grouping_notes(found))
    for index, entry in enumerate(found["classes"]):
        clues = [
            f"{shortcut['sees']} (AUC {shortcut['class_auc'][index]:.3f})"
            for shortcut in found["shortcuts"]
            if (shortcut["class_auc"][index] or 0) >= GIVES_AWAY_AUC
        ]
        if clues:
            sentences.append(
                f"The class {entry['label']} is given away by {listed(clues)}. "
                "A model may score well on it without looking at the lungs."
            )
    by_files = next(one for one in found["shortcuts"] if one["sees"] == "file properties")
    pairs = zip(found["classes"], by_files["class_auc"], strict=True)
    seeming = [entry["label"] for entry, auc in pairs if (auc or 0) >= OWN_SOURCE_AUC]
    known = found.get("from_one_source")
    if own := seeming if known is None else known:
        verb = "comes" if known else "seems, by its files, to come"
        sentences.append(
            f"{'Each of ' * bool(own[1:])}{listed(own)} {verb} from a source of its own. No "
            "setting can mend that, not even a lung mask, since a source leaves its mark on every "
            "pixel. It takes other data: each class from several sources, and each source with "
            "several classes."
        )
    if lone := found.get("at_one_site"):
        sentences.append(
            f"Found at one site only: {listed(lone)}. The model that scores that site never "
            "trained on any, so those scores are chance at best."
        )
    if found["conflicting_copies"]:
        sentences.append(f"{count(found['conflicting_copies'], 'picture')} came with two labels.")
    if crossing := found["crossing_given_split"]:
        sentences.append(
            f"The data's own split has {crossing:,} patients or pictures on both sides. "
            "This study never trains on one that it scores."
        )
    return sentences
