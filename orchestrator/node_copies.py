"""Where a node keeps its copies of files in object storage."""

import os
import shutil
import tempfile
from pathlib import Path

from pyarrow import fs

from orchestrator.errors import InputError

SPARE_BYTES = 5 * 10**9


def _root() -> Path:
    root = Path(tempfile.gettempdir(), f"cxr-copies-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if (found := root.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
        raise InputError(f"{root} would hold images, and is not private. Remove it, or set TMPDIR.")
    return root


def folder_of(uri: str) -> Path:
    return _root() / uri.replace("://", "/").replace("..", "__")


def drop(uri: str) -> None:
    shutil.rmtree(folder_of(uri), ignore_errors=True)


def make_room(size: int) -> None:
    """Copies give way, oldest first, before a node's disk runs short. Hidden ones are arriving."""
    root = _root()
    if shutil.disk_usage(root).free < size + SPARE_BYTES:
        # Other workers delete as this one lists, which these two calls take in their stride.
        paths = [f"{at}/{n}" for at, _, names in os.walk(root) for n in names if n[0] != "."]
        found = fs.LocalFileSystem().get_file_info(paths)
        copies = sorted((info.mtime_ns, info.path) for info in found if info.is_file)
        for _, path in copies[: 1 + len(copies) // 4]:
            Path(path).unlink(missing_ok=True)
