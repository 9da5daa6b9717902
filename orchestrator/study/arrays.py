"""Arrays on disk, each file with a checksum: shards in Arrow, weights in safetensors."""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy

from orchestrator.errors import DamagedFileError
from orchestrator.storage import Location

Tensors = dict[str, np.ndarray]
_verified: set[tuple[str, int]] = set()


def checksum(arrays: Iterable[np.ndarray]) -> str:
    value = 0
    for array in arrays:
        value = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, value)
    return f"{value:08x}"


def write_shard(file: Location, rows: np.ndarray, facts: Mapping[str, Any]) -> None:
    column = pa.FixedSizeListArray.from_arrays(pa.array(rows.reshape(-1)), rows[0].size)
    about = {"shape": rows.shape, "checksum": checksum([rows]), "facts": facts}
    table = pa.table({"values": column}, metadata={"about": json.dumps(about)})
    # A cache needs no fsync: a shard cut short fails its checksum and is made again.
    with file.writing(durable=False) as draft, pa.ipc.new_file(draft, table.schema) as writer:
        writer.write_table(table)


def read_shard(file: Location) -> tuple[np.ndarray, dict[str, Any]]:
    """Maps the shard into memory. Each process checks it once."""
    path = file.local_path()
    identity = str(path), path.stat().st_mtime_ns
    try:
        with pa.memory_map(str(path)) as source:
            batch = pa.ipc.open_file(source).get_batch(0)
        batch.validate()
        about = json.loads(batch.schema.metadata[b"about"])
        rows = batch.column(0).values.to_numpy().reshape(about["shape"])
        if identity in _verified or checksum([rows]) == about["checksum"]:
            _verified.add(identity)
            return rows, about["facts"]
    except (ValueError, KeyError, TypeError, OSError):
        pass
    raise DamagedFileError(file)


def tensor_checksum(tensors: Mapping[str, np.ndarray]) -> str:
    return checksum(tensors[name] for name in sorted(tensors))


def write_tensors(
    file: Location, tensors: Mapping[str, np.ndarray], *, durable: bool = True, **notes: str
) -> None:
    contiguous = {name: np.require(array, requirements="C") for name, array in tensors.items()}
    value = tensor_checksum(contiguous)
    with file.writing(durable=durable) as draft:
        try:
            safetensors.numpy.save_file(contiguous, draft, {"checksum": value, **notes})
        except safetensors.SafetensorError as error:  # it hides the system's error in its text
            number = int(str(error).partition("os error ")[2].partition(")")[0] or 0)
            raise OSError(number, os.strerror(number) if number else str(error)) from None


class Header(NamedTuple):
    names: list[str]
    checksum: str | None  # as it was written; `read_tensors` holds the tensors to it
    notes: dict[str, str]


def read_header(file: Location) -> Header:
    try:
        with safetensors.safe_open(file.local_path(), "numpy") as stored:
            notes = stored.metadata() or {}
            return Header(stored.keys(), notes.pop("checksum", None), notes)
    except safetensors.SafetensorError:
        raise DamagedFileError(file) from None


def read_tensors(file: Location, prefix: str = "") -> Tensors:
    """The tensors whose names start with `prefix`, without it."""
    try:
        with safetensors.safe_open(file.local_path(), "numpy") as stored:
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
            if tensor_checksum(tensors) == (stored.metadata() or {}).get("checksum"):
                return with_prefix(tensors, prefix)
    except safetensors.SafetensorError:
        pass
    raise DamagedFileError(file)


def with_prefix(tensors: Tensors, prefix: str) -> Tensors:
    return {n.removeprefix(prefix): array for n, array in tensors.items() if n.startswith(prefix)}
