"""Makes a source of a table of predictions, whose rows may outgrow memory."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from orchestrator.data.dtypes import TEXT
from orchestrator.data.listing import COLUMN
from orchestrator.data.manifest import cell_id
from orchestrator.data.patients import PLACEHOLDER, known_patient, persons
from orchestrator.data.records import Record
from orchestrator.errors import InputError
from orchestrator.reporting.model import ALL_FOLDS, Block, Cohort, Source
from orchestrator.reporting.splits import split_table
from orchestrator.reporting.table_rows import Rows, read_rows
from orchestrator.shelf import Shelf, Shelved
from orchestrator.stats.tasks import Task
from orchestrator.storage import Location


class _Piece(NamedTuple):
    """One configuration's rows in one batch."""

    places: Shelved  # [rows, 3]: each one's entry, repeat and fold
    probabilities: Shelved


def _patient(cell: str, image: str) -> str | None:
    """As in a manifest: a placeholder is no id, and then the image's name may hold one."""
    stated = cell_id(cell.strip())
    return stated if stated and not PLACEHOLDER.fullmatch(stated) else known_patient(Record(image))


def _whole_numbers(texts: list[str]) -> np.ndarray:
    """As they are written if all are whole, or else by their order."""
    column = pd.Series(texts, dtype=TEXT)
    numbers = pd.to_numeric(column.replace("", "0"), errors="coerce")
    whole = numbers.notna().all() and (numbers % 1 == 0).all()
    return numbers.to_numpy(int) if whole else pd.factorize(column, sort=True)[0]


class _Table:
    """Each image is held once, as an entry, however many configurations scored it."""

    def __init__(self, file: Location) -> None:
        self.file, self.shelf = file, Shelf()
        self.pieces: dict[str, dict[str, list[_Piece]]] = defaultdict(lambda: defaultdict(list))
        self._hashes = pd.Index([], dtype=np.uint64)
        self.graded: set[str] = set()  # with a probability between 0 and 1
        self._entries: list[pd.DataFrame] = []
        self._texts: dict[str, dict[str, int]] = {"repeat": {}, "fold": {}}
        for rows in read_rows(file):
            self.task: Task = rows.task
            self._add(rows)
        entries = pd.concat(self._entries, ignore_index=True)
        pairs = zip(entries.patient, entries.image, strict=True)
        patients = pd.Series([_patient(*pair) for pair in pairs], dtype=TEXT)
        # A person is equal for two spellings of one id.
        people = pd.factorize(patients.map(persons(patients.dropna())), sort=True)[0]
        self.images, self.names = pd.factorize(entries.image, sort=True)
        self.entries = entries.assign(patient=patients, person=people)
        repeats, self.folds = (_whole_numbers(list(texts)) for texts in self._texts.values())
        self.repeats = np.unique(repeats, return_inverse=True)[1]

    def _entry_numbers(self, rows: Rows) -> np.ndarray:
        keys, marks = rows.keys, pd.DataFrame(rows.labels.reshape(len(rows.keys), -1))
        # A row that names no image is an image of its own.
        unnamed = np.where(keys.image == "", len(self._hashes) + 1 + np.arange(len(keys)), 0)
        identity = marks.assign(unnamed=unnamed, **keys[["split", "image", "patient"]])
        hashes = pd.Index(pd.util.hash_pandas_object(identity, index=False))
        if (new := (self._hashes.get_indexer(hashes) < 0) & ~hashes.duplicated()).any():
            self._hashes = self._hashes.append(hashes[new])
            self._entries.append(keys[new].assign(label=self.task.decode(rows.labels[new])))
        return self._hashes.get_indexer(hashes)

    def _add(self, rows: Rows) -> None:
        keys, places = rows.keys, [self._entry_numbers(rows)]
        for key, known in self._texts.items():
            codes, texts = pd.factorize(keys[key])
            places.append(np.array([known.setdefault(text, len(known)) for text in texts])[codes])
        table = np.column_stack(places).astype(np.int32)
        for (split, name), own in keys.groupby(["split", "config_id"], sort=False).indices.items():
            split = (
                "validation" if split.casefold() in ("val", "valid", "validation", "") else split
            )
            piece = _Piece(self.shelf.put(table[own]), self.shelf.put(rows.probabilities[own]))
            self.pieces[split][name].append(piece)
            if name not in self.graded and (rows.probabilities[own] % 1).any():
                self.graded.add(name)

    def _layout(self, pieces: list[_Piece]) -> tuple[np.ndarray, np.ndarray, bool]:
        """Its rows' order, their entries, repeats and folds in it, and whether all are named."""
        entries, repeats, folds = np.concatenate([piece.places() for piece in pieces]).T
        places = np.stack([entries, self.repeats[repeats], self.folds[folds]])
        if self.names[0] == "" and not self.images[entries].all():
            return np.arange(len(entries)), places, False
        keys = places[1] * len(self.names) + self.images[entries]
        order = np.argsort(keys, kind="stable")
        if (twice := order[1:][np.diff(keys[order]) == 0]).size:
            raise InputError(
                f"{self.file} scores {self.names[self.images[entries[twice[0]]]]} twice. Keep one "
                "row for each image, or tell the models apart with a config_id or repeat column."
            )
        return order, places[:, order], True

    def _cohort(self, entries: np.ndarray, folds: np.ndarray) -> Cohort:
        """Images without a patient are resampled one by one."""
        images = self.entries.iloc[entries].reset_index(drop=True)
        notes = images.filter(regex=f"^{COLUMN}").astype(TEXT).replace("", None)
        groups = np.where(images.person < 0, -1 - np.arange(len(images)), images.person)
        images = images[["image", "patient", "label"]].join(notes).assign(fold=folds, group=groups)
        return Cohort(images.replace({"image": {"": None}}), self.task).fitted()

    def _refuse_two_labels(self, entries: np.ndarray) -> None:
        named = self.entries.iloc[entries].query("image != ''")
        if (clash := named.groupby("image").label.nunique() > 1).any():
            raise InputError(f"{self.file} gives {clash.idxmax()} two labels. Mend one.")

    def _fetcher(self, pieces: list[_Piece], order: np.ndarray) -> Shelved:
        kept = self.shelf.put(order.astype(np.int32))
        return lambda: np.concatenate([piece.probabilities() for piece in pieces])[kept()]

    def blocks(self, split: str, shown: str, source: str) -> Iterator[tuple[Block, bool]]:
        """Each block, and whether it is complete: no other scored all its images and more."""
        layouts: dict[bytes | str, tuple[np.ndarray, bool]] = {}
        alike: dict[bytes | str, dict[str, Shelved]] = defaultdict(dict)
        used = np.zeros(len(self.entries), bool)
        for name, pieces in self.pieces[split].items():
            order, places, named = self._layout(pieces)
            used[places[0]] = True
            content = np.concatenate([self.images[places[0]], *places[1:]]).tobytes()
            key = hashlib.sha256(content).digest() if named else name
            layouts.setdefault(key, (places, named))
            alike[key][name or source] = self._fetcher(pieces, order)
        self._refuse_two_labels(np.flatnonzero(used))
        cohorts: list[tuple[Cohort, pd.Index, int]] = []
        for key in sorted(layouts, key=lambda key: -layouts[key][0].shape[1]):
            (entries, repeats, folds), named = layouts[key]
            images = self.images[entries] if named else -1 - entries
            known = next((one for one in cohorts if np.isin(images, one[1]).all()), None)
            if known is None:
                first = np.unique(images, return_index=True)[1] if named else np.arange(len(images))
                known = (
                    self._cohort(entries[first], folds[first]),
                    pd.Index(images[first]),
                    len(images),
                )
                cohorts.append(known)
            cohort, index, most = known
            scored = index.get_indexer(images), repeats, folds
            yield (
                Block([*alike[key]], shown, cohort, *scored, [*alike[key].values()]),
                len(images) == most,
            )


def _people_in_several_folds(blocks: list[Block]) -> int:
    people = set()
    for block in blocks:
        images = block.cohort.images.iloc[block.rows]
        folds = pd.Series(block.folds).groupby([images.group.to_numpy(), block.repeats]).nunique()
        people |= {person for person, _ in folds.index[folds > 1] if person >= 0}
    return len(people)


def read_predictions(file: Location, known: Collection[str] = ()) -> Source:
    """`known` are the splits of the studies that it is compared with."""
    table, name = _Table(file), file.name.rpartition(".")[0] or file.name
    shown = {split: split for split in sorted(table.pieces)}
    if not set(shown) <= set(known):
        if len(shown) == 1:  # there is nothing else to rank by
            shown = dict.fromkeys(shown, "validation")
        elif "validation" not in shown:
            raise InputError(f"{file} has several splits. Call the one to rank by `validation`.")
    blocks, rows = list[Block](), list[dict[str, Any]]()
    for block, complete in (one for s in shown for one in table.blocks(s, shown[s], name)):
        blocks.append(block)
        folds = set(zip(block.repeats.tolist(), block.folds.tolist(), strict=True))
        state = {"status": "complete" if complete else "pending"}
        done = sum(fold != ALL_FOLDS for _, fold in folds)
        if block.split == "validation":
            rows += [{"config_id": one, **state, "folds_done": done} for one in block.ids]
    leaked = _people_in_several_folds([block for block in blocks if block.split == "validation"])
    settings: dict[str, dict[str, Any]] = {row["config_id"]: {} for row in rows}
    # A split's first block has the most images.
    images = {block.split: block.cohort.images for block in reversed(blocks)}
    splits = split_table(table.task, dict(reversed(images.items())))
    return Source(
        *(name, table.task, rows, settings, blocks, {"splits": splits}),
        patients_in_several_folds=leaked,
        hard={one for block in blocks for one in block.ids} - {g or name for g in table.graded},
    )
