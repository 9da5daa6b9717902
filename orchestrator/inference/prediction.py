"""Files or folders in, the fold ensemble's probabilities out."""

import os
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from orchestrator.data.dataset import refuse_unreadable
from orchestrator.data.folders import find_files
from orchestrator.data.likeness import stack_sketches
from orchestrator.data.masks import beside_images, in_folder
from orchestrator.data.notices import blank_films
from orchestrator.errors import InputError, bullets
from orchestrator.inference.model import Model
from orchestrator.progress import Observer
from orchestrator.storage import Location
from orchestrator.study.store import write_table
from orchestrator.text import count, left_out, probability_columns, spreadsheet_text

REMOVE_THEM = "Replace or remove them."


def gather(sources: Sequence[str | os.PathLike[str]], observer: Observer) -> pd.Series:
    """Each image's file, indexed by its name: relative to its folder, or as it was given."""
    files = {}
    for source in sources:
        location = Location.of(source)
        if not location.exists():
            raise InputError(f"{source} does not exist. Give image files, or folders of them.")
        if not location.is_folder():
            files[str(source)] = location.uri
            continue
        records = find_files(location)
        prefix = f"{str(source).rstrip('/')}/" if sources[1:] else ""
        files |= {prefix + record.image: record.file for record in records if not record.excluded}
        reasons = Counter(record.excluded for record in records if record.excluded)
        for sentence in left_out(reasons, f" in {source}"):
            observer.notice(sentence)
    if not files:
        raise InputError("No image was found. Give image files, or folders of them.")
    return pd.Series(files)


def find_masks(
    model: Model, files: pd.Series, folder: str | os.PathLike[str] | None
) -> list[str | None]:
    if not model.needs_masks:
        return []
    return beside_images(files) if folder is None else in_folder(Location.of(folder), files)


def verdict_table(
    model: Model, names: Sequence[str], scores: np.ndarray, facts: pd.DataFrame
) -> pd.DataFrame:
    """From the folds' mean. It tells the observer of pictures that are unfamiliar."""
    calibrated = model.calibrated(scores)
    predicted = model.task.in_words(model.task.calls(calibrated, model.thresholds))
    table = pd.DataFrame({"image": names, "predicted": predicted})
    table[probability_columns(model.classes)] = calibrated
    for name, threshold in model.flags.items():
        table[f"flagged_{name}"] = calibrated[:, model.classes.index(name)] >= np.float32(threshold)
    if model.familiar is None:
        model.observer.notice("This model cannot tell unfamiliar pictures. Export it again.")
        return table.assign(unfamiliar=pd.array([None] * len(table), "boolean"))
    table["unfamiliar"] = model.familiar.unfamiliar(stack_sketches(facts.sketch))
    if len(odd := table.image[table.unfamiliar]):
        model.observer.notice(
            f"Unlike the training films: {len(odd):,} of {count(len(table), 'image')}. Do not rely "
            f"on their probabilities.{bullets(odd, 3)}"
        )
    return table


def predict_files(model: Model, files: pd.Series, masks: Sequence[str | None]) -> pd.DataFrame:
    scores, facts = model.score(files.tolist(), masks)
    refuse_unreadable(pd.Series(files.index), facts.problem, REMOVE_THEM)
    for sentence in blank_films(files.index, facts):
        model.observer.notice(sentence)
    return verdict_table(model, files.index.tolist(), scores, facts)


def check_table_name(file: Location) -> None:
    if not file.name.lower().endswith((".csv", ".parquet")):
        raise InputError(f"--out {file.name}: end the name in .csv or .parquet.")


def write_predictions(table: pd.DataFrame, file: Location) -> None:
    if file.name.lower().endswith(".parquet"):
        write_table(file, table)
        return
    texts = {
        name: table[name].map(spreadsheet_text)
        for name in table.select_dtypes(exclude=["number", "bool"])
    }
    file.write(table.assign(**texts).to_csv(index=False, lineterminator="\r\n").encode())
