"""A study's folder: its layout, its format version, its sweep and its data set."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.data.folds import Folds, place_columns
from orchestrator.errors import DamagedFileError, InputError
from orchestrator.stats.tasks import task_of
from orchestrator.storage import Location
from orchestrator.study.code import Code
from orchestrator.study.journal import Journal
from orchestrator.study.results import Result, to_parquet
from orchestrator.study.ties import TIED_COLUMNS, tie_of
from orchestrator.sweep.schema import Sweep
from orchestrator.text import short_hash

if TYPE_CHECKING:
    import pandas as pd

    from orchestrator.data.dataset import Dataset

FORMAT = 2
SCORED = ("results", "pauses")  # the journals that hold predictions
_INFO_KEYS = ("classes", "focus", "channels", "validation", "images", "key", "audit")


def check_format(file: Location, found: object, known: int) -> None:
    if found not in range(1, known + 1):
        raise InputError(
            f"{file.parent} is in format {found}, and this release reads up to format {known}. "
            "Upgrade cxr-orchestrator."
        )


def write_table(file: Location, table: "pd.DataFrame") -> None:
    with file.writing() as draft:
        table.to_parquet(draft, index=False, write_page_checksum=True)


def parse_table(
    content: io.BytesIO | pa.NativeFile, file: Location, columns: list[str] | None = None
) -> pa.Table:
    try:
        return pq.ParquetFile(content, page_checksum_verification=True).read(columns)
    except (OSError, ValueError):
        raise DamagedFileError(file) from None


def read_table(file: Location, columns: list[str] | None = None) -> pa.Table:
    return parse_table(io.BytesIO(file.read()), file, columns)


def _read_record(file: Location, keys: Sequence[str]) -> dict[str, Any]:
    record = file.read_json()
    if not (isinstance(record, dict) and record.keys() >= set(keys)):
        raise DamagedFileError(file)
    return record


class Store:
    def __init__(self, root: Location) -> None:
        self.root = root
        self.cache = root / "cache"
        self.weights = root / "weights"
        self.backbones = root / "backbones"
        self.checkpoints = root / "checkpoints"
        self.code = Code(root)
        self.external = root / "external"
        self.sketches = root / "sketches.safetensors"
        self.gallery = root / "gallery.json"
        self.runs = root / "runs"
        self.log = root / "logs" / "ray.log"
        self.transcript = root / "logs" / "run.log"
        self.job = root / "job.json"
        self.stop_request = root / "stop"
        self.report = root / "report"
        self.tensorboard = root / "tensorboard"
        self.mlflow = root / "mlflow.db"

    def _mark(self) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, NotADirectoryError, DamagedFileError):
            return _read_record(self.root / "study.json", ["format"])
        return None

    def _is_study(self) -> bool:
        """Without its mark, a study is known by files that nothing else writes."""
        if mark := self._mark():
            check_format(self.root / "study.json", mark["format"], FORMAT)
            return True
        with suppress(FileNotFoundError, NotADirectoryError, DamagedFileError):
            return bool(self._sweep_record())
        return self.root.is_folder() and any(self.journal("configurations").unread())

    @classmethod
    def open(cls, where: str | os.PathLike[str]) -> "Store":
        store = cls(Location.of(where))
        if not store._is_study():
            raise InputError(f"{store.root} is not a study. Give the folder that `run` wrote.")
        return store

    @classmethod
    def open_or_create(cls, where: str | os.PathLike[str]) -> "Store":
        store = cls(root := Location.of(where))
        if not store._is_study():
            if root.entry() or any(not name.startswith(".") for name in root.files()):
                raise InputError(f"{root} holds other files. Give --out a new or empty folder.")
            store.seal(None)
        return store

    def seal(self, tie: str | None) -> None:
        """Writes the mark. Its tie stands for that of any result that has none."""
        (self.root / "study.json").write_json({"format": FORMAT} | ({"tie": tie} if tie else {}))

    @property
    def sealed_tie(self) -> str | None:
        return (self._mark() or {}).get("tie")

    def journal(self, name: str) -> Journal:
        return Journal(self.root / name, "parquet" if name in SCORED else "json")

    @property
    def has_results(self) -> bool:
        return any(name.endswith(".parquet") for name in (self.root / "results").files())

    def add_results(self, results: Sequence[Result], journal: str = "results") -> str:
        """Commits them, tied to their repeat's folds. Returns their file's path in the study."""
        tie = self.ties[self.folds.repeat_of(results[0].fold)]
        return f"{journal}/{self.journal(journal).add(to_parquet(results, tie))}"

    def write_sweep(self, sweep: Sweep) -> None:
        record = {"sweep": sweep.written, "base": sweep.base, "study": self.root.uri}
        (self.root / "sweep.json").write_json(record)

    @property
    def has_sweep(self) -> bool:
        return (self.root / "sweep.json").exists()

    def _sweep_record(self) -> dict[str, Any]:
        return _read_record(self.root / "sweep.json", ["sweep", "base", "study"])

    def read_sweep(self) -> Sweep:
        if not self.has_sweep:
            raise InputError(f"{self.root} has no sweep.json. Give `orchestrator run` its sweep.")
        record = self._sweep_record()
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
        for stale in ("info", "ties", "folds"):
            vars(self).pop(stale, None)

    def read_dataset(self) -> "Dataset":
        from orchestrator.data.dataset import Dataset

        info = self.info
        images, exclusions = (
            read_table(self._dataset_file(f"{name}.parquet")).to_pandas()
            for name in ("images", "exclusions")
        )
        return Dataset(images, exclusions, info)

    def _dataset_file(self, name: str) -> Location:
        if (file := self.root / name).exists():
            return file
        if not (self.has_dataset or self.has_results):
            raise InputError(f"{self.root} has not read its images yet. Wait for it, or resume it.")
        raise InputError(
            f"{file} is missing. Restore it from a copy, or let `orchestrator resume` rebuild it "
            "from the data."
        )

    @cached_property
    def info(self) -> dict[str, Any]:
        return _read_record(self._dataset_file("dataset.json"), _INFO_KEYS)

    def _image_columns(self, names: list[str]) -> dict[str, list[Any]]:
        return read_table(self._dataset_file("images.parquet"), names).to_pydict()

    @cached_property
    def ties(self) -> list[str]:
        """One for each repeat, so that more repeats leave the earlier ones as they are."""
        first = tie_of(self.info, self._image_columns(TIED_COLUMNS))
        return [first, *(short_hash([first, places.tolist()]) for places in self.folds.places[1:])]

    @cached_property
    def folds(self) -> Folds:
        task, validation = task_of(self.info), self.info["validation"]
        repeats = place_columns(validation.get("repeats", 1))
        table = self._image_columns(["label", "group", *repeats])
        labels, groups = task.encode(table["label"]), np.array(table["group"])
        places = np.array([table[name] for name in repeats])
        # By the first repeat, so that raising their number changes no earlier score.
        task = task.on(labels[places[0] >= 0], groups[places[0] >= 0])
        focus = task.classes.index(self.info["focus"])
        return Folds(task, focus, validation["seed"], labels, groups, places)

    def set_aside(self, file: Location) -> None:
        """Takes a damaged file out of use. Only a cache is deleted outright."""
        if file.exists() and not file.uri.startswith(self.cache.uri):
            (self.root / "damaged" / file.name).write(file.read())
        file.delete()
