"""A study's folder: its layout, its format version, its sweep and its data set."""

import io
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.data.folds import Folds
from orchestrator.errors import DamagedFileError, InputError
from orchestrator.storage import Location
from orchestrator.study.journal import Journal
from orchestrator.sweep.schema import Sweep

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.data.dataset import Dataset

FORMAT = 1


def check_format(file: Location, found: object, known: int) -> None:
    if found != known:
        raise InputError(
            f"{file.parent} is in format {found}, and this release reads format {known}. "
            "Upgrade cxr-orchestrator."
        )


def write_table(file: Location, table: "pd.DataFrame") -> None:
    with file.writing() as draft:
        table.to_parquet(draft, index=False, write_page_checksum=True)


def read_table(file: Location, columns: list[str] | None = None) -> pa.Table:
    content = io.BytesIO(file.read())
    try:
        return pq.ParquetFile(content, page_checksum_verification=True).read(columns)
    except (OSError, ValueError):
        raise DamagedFileError(file) from None


class Store:
    def __init__(self, root: Location) -> None:
        self.root = root
        self.cache = root / "cache"
        self.weights = root / "weights"
        self.backbones = root / "backbones"
        self.checkpoints = root / "checkpoints"
        self.external = root / "external"
        self.gallery = root / "gallery.json"
        self.runs = root / "runs"
        self.log = root / "logs" / "ray.log"
        self.transcript = root / "logs" / "run.log"
        self.job = root / "job.json"
        self.stop_request = root / "stop"
        self.report = root / "report"

    @classmethod
    def open(cls, where: str | os.PathLike[str]) -> "Store":
        mark = Location.of(where) / "study.json"
        if not mark.exists():
            raise InputError(f"{mark.parent} is not a study. Give the folder that `run` wrote.")
        check_format(mark, mark.read_json()["format"], FORMAT)
        return cls(mark.parent)

    @classmethod
    def open_or_create(cls, where: str | os.PathLike[str]) -> "Store":
        root = Location.of(where)
        if not (root / "study.json").exists():
            others = (name for name in root.files() if not name.startswith("."))
            if root.entry() or any(others):
                raise InputError(f"{root} holds other files. Give --out a new or empty folder.")
            (root / "study.json").write_json({"format": FORMAT})
        return cls.open(root.uri)

    def journal(self, name: str) -> Journal:
        return Journal(self.root / name, "parquet" if name == "results" else "json")

    def write_sweep(self, sweep: Sweep) -> None:
        record = {"sweep": sweep.written, "base": sweep.base, "study": self.root.uri}
        (self.root / "sweep.json").write_json(record)

    @property
    def has_sweep(self) -> bool:
        return (self.root / "sweep.json").exists()

    def read_sweep(self) -> Sweep:
        file = self.root / "sweep.json"
        if not self.has_sweep:
            raise InputError(f"{self.root} has no sweep yet. Start it with `orchestrator run`.")
        record = file.read_json()
        sweep = Sweep(record["sweep"], record["base"])
        if sweep.data.path and self.root.is_local and record["study"] != self.root.uri:
            # The study has moved, and the data may have moved with it.
            was = Location.of(sweep.data.path, sweep.base)
            if was.is_local and not was.exists():
                now = Location.of(os.path.relpath(was.uri, record["study"]), self.root.uri)
                data = record["sweep"]["data"] | {"path": now.uri if now.exists() else was.uri}
                return Sweep(record["sweep"] | {"data": data}, sweep.base)
        return sweep

    @property
    def has_dataset(self) -> bool:
        return (self.root / "dataset.json").exists()

    def write_dataset(self, dataset: "Dataset") -> None:
        write_table(self.root / "images.parquet", dataset.images)
        write_table(self.root / "exclusions.parquet", dataset.exclusions)
        # Written last, since it marks the data set as whole.
        (self.root / "dataset.json").write_json(dataset.info)

    def read_dataset(self) -> "Dataset":
        from orchestrator.data.dataset import Dataset

        info = self.info
        images, exclusions = (
            read_table(self.root / f"{name}.parquet").to_pandas()
            for name in ("images", "exclusions")
        )
        return Dataset(images, exclusions, info)

    @cached_property
    def info(self) -> dict[str, Any]:
        if not self.has_dataset:
            raise InputError(f"{self.root} has not read its images yet. Wait for it, or resume it.")
        return (self.root / "dataset.json").read_json()

    @cached_property
    def folds(self) -> Folds:
        classes = self.info["classes"]
        table = read_table(self.root / "images.parquet", ["label", "group", "fold"]).to_pydict()
        index = {name: number for number, name in enumerate(classes)}
        return Folds(
            classes=tuple(classes),
            focus=index[self.info["focus"]],
            seed=self.info["validation"]["seed"],
            labels=np.array([index[label] for label in table["label"]]),
            groups=np.array(table["group"]),
            places=np.array(table["fold"]),
        )

    def set_aside(self, file: Location) -> None:
        """Takes a damaged file out of use. Only a cache is deleted outright."""
        if file.exists() and not file.uri.startswith(self.cache.uri):
            (self.root / "damaged" / file.name).write(file.read())
        file.delete()
