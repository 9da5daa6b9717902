"""Takes a DataFrame as a manifest."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.sweep.schema import Sweep

if TYPE_CHECKING:  # it would load NumPy before a sweep has been checked
    from orchestrator.storage import Location


def _is_frame(value: object) -> bool:
    return hasattr(value, "to_parquet")


@contextmanager
def as_file(sweep: Any, data: Any) -> Iterator[tuple[Any, Any, Path | None]]:
    """The sweep and `data` without a DataFrame in either, and the file that stands for it."""
    section = sweep.get("data") if isinstance(sweep, Mapping) else None
    if isinstance(section, Mapping) and _is_frame(section.get("path")):
        data = section["path"] if data is None else data
        sweep = {**sweep, "data": {**section, "path": None}}
    if not _is_frame(data):
        yield sweep, data, None
        return
    from orchestrator.data.tables import as_text

    content = as_text(data).to_parquet(index=False)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, f"dataframe-{hashlib.sha256(content).hexdigest()[:12]}.parquet")
        file.write_bytes(content)
        yield sweep, os.fspath(file), file


def _with_data(sweep: Sweep, **changes: str) -> Sweep:
    return Sweep(sweep.written | {"data": sweep.written["data"] | changes}, sweep.base)


def rooted(sweep: Sweep, file: Path | None) -> Sweep:
    """A DataFrame's paths start from the current folder, unless the sweep names a root."""
    return _with_data(sweep, root=str(Path.cwd())) if file and not sweep.data.root else sweep


def kept_in(study: "Location", sweep: Sweep, file: Path | None) -> Sweep:
    """So that the study can be resumed without the DataFrame."""
    if not file:
        return sweep
    (copy := study / "manifests" / file.name).write(file.read_bytes())
    return _with_data(sweep, path=copy.uri)
