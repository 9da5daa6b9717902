"""The result of one fit, at its end or at a pause, and its form in Parquet."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.shelf import Shelf, Shelved

CURVES = ("train_loss", "log_loss", "the task's own")
_ARRAYS = ("validation", "test", "history")


def _nothing() -> np.ndarray:
    return np.zeros(0, np.float32)


@dataclass(frozen=True)
class Result:
    """Its predictions are fetched when asked for, since a study's may outgrow memory."""

    config_id: str
    fold: int
    diverged: bool
    fetch_validation: Shelved = _nothing
    fetch_test: Shelved = _nothing
    history: np.ndarray = field(default_factory=_nothing)  # [epochs, CURVES]
    weights: str | None = None  # a file in weights/, which may have been pruned since
    measured: dict[str, float] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    finished: float = field(default_factory=time.time)

    @property
    def validation(self) -> np.ndarray:
        """[images in the fold, classes]"""
        return self.fetch_validation()

    @property
    def test(self) -> np.ndarray:
        return self.fetch_test()

    @property
    def checkpoint(self) -> str | None:
        """A file in checkpoints/ that training can go on from, which may have been pruned since."""
        return self.provenance.get("checkpoint")

    @property
    def course(self) -> str | None:
        return self.provenance.get("course")


def averaged(config_id: str, members: Sequence[Result]) -> Result:
    """An ensemble's result on one fold."""

    def mean(split: str) -> Shelved:
        return lambda: np.mean([getattr(member, split) for member in members], axis=0)

    return Result(config_id, members[0].fold, False, mean("validation"), mean("test"))


def to_parquet(results: Sequence[Result], tie: str) -> bytes:
    names = (name.removeprefix("fetch_") for name in Result.__dataclass_fields__)
    columns = {name: [getattr(r, name) for r in results] for name in names}
    for name in ("measured", "provenance"):
        columns[name] = [json.dumps(value) for value in columns[name]]
    for name in _ARRAYS:
        columns[name] = pa.array([value.ravel() for value in columns[name]], pa.list_(pa.float32()))
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, metadata={"tie": tie}), sink, use_dictionary=False)
    return sink.getvalue().to_pybytes()


def stored_tie(content: bytes) -> str | None:
    """The tie of the data set that these results scored. Release 0.1.0 stored none."""
    metadata = pq.read_schema(pa.BufferReader(content)).metadata or {}
    return metadata.get(b"tie", b"").decode() or None


def _split(column: pa.ChunkedArray, width: int) -> list[np.ndarray]:
    lists = column.chunk(0)
    values, ends = np.from_dlpack(lists.values), np.from_dlpack(lists.offsets)
    return [part.reshape(-1, width) for part in np.split(values, ends[1:-1].tolist())]


def from_parquet(content: bytes, classes: int, shelf: Shelf) -> list[Result]:
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    columns = table.drop_columns(list(_ARRAYS)).to_pydict()
    for name in ("measured", "provenance"):
        columns[name] = [json.loads(text) for text in columns[name]]
    columns["history"] = [curves.copy() for curves in _split(table["history"], len(CURVES))]
    for name in ("validation", "test"):
        columns[f"fetch_{name}"] = list(map(shelf.put, _split(table[name], classes)))
    rows = zip(*columns.values(), strict=True)
    return [Result(**dict(zip(columns, row, strict=True))) for row in rows]
