"""Files on a disk or in object storage, written whole or not at all."""

import errno
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pyarrow import fs

from orchestrator import node_copies
from orchestrator.errors import DamagedFileError, InputError, bullets, refuse_secrets

PARTIAL = ".partial"


class Entry(NamedTuple):
    size: int
    modified: int


def _unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _leads_back(target: Path, trees: tuple[Path, ...]) -> bool:
    """Whether a link's files are being listed already. Readers pass over hidden folders."""
    return any(
        tree.is_relative_to(target)
        or (target.is_relative_to(tree) and "/." not in f"/{target.relative_to(tree)}")
        for tree in trees
    )


def _walk(
    top: str, trees: tuple[Path, ...], on_repeat: Callable[[str], object]
) -> Iterator[tuple[str, Entry]]:
    """pyarrow's listing would pass over dangling links, which users must hear about."""
    trees = (*trees, Path(top).resolve())
    for at, folders, names in os.walk(top, onerror=_unless_missing):
        for name in names:
            entry = Entry(0, 0)
            with suppress(OSError):
                status = os.stat(f"{at}/{name}")  # noqa: PTH116 (a Path for each file is slow)
                entry = Entry(status.st_size, status.st_mtime_ns)
            yield f"{at}/{name}", entry
        for link in filter(os.path.islink, (f"{at}/{name}" for name in folders)):
            if _leads_back(Path(link).resolve(), trees):
                on_repeat(link)
            else:
                yield from _walk(link, trees, on_repeat)


def printable(name: str) -> str:
    """Shows as \\xe9 each byte of a file's name that is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def refuse_odd_names(names: list[str]) -> None:
    if odd := [printable(name) for name in names if printable(name) != name]:
        raise InputError(
            "These names are not in UTF-8. Rename them, as with "
            f"`convmv -f latin1 -t utf8 -r --notest FOLDER`.{bullets(odd)}"
        )


@cache
def _bucket(uri: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(uri)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot open {uri}: {error}") from None


@dataclass(frozen=True)
class Location:
    """An absolute path, or a URI such as s3://bucket/key."""

    uri: str

    @classmethod
    def of(cls, where: "str | os.PathLike[str] | Location", base: str = ".") -> "Location":
        text = str(where)
        if "://" in text:
            refuse_secrets(text)
            return cls(text.rstrip("/"))
        path = os.path.normpath(Path(base, Path(text).expanduser()).absolute())
        refuse_odd_names([path])
        return cls(path)

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0])

    def _resolve(self) -> tuple[fs.FileSystem, str]:
        if self.is_local:
            return fs.LocalFileSystem(), self.uri or "/"
        # Only the bucket is parsed as a URI, so that a key may hold any character.
        scheme, _, rest = self.uri.partition("://")
        bucket, slash, key = rest.partition("/")
        system, root = _bucket(f"{scheme}://{bucket}")
        return system, f"{root}{slash}{key}"

    def _type(self) -> fs.FileType:
        system, path = self._resolve()
        return system.get_file_info(path).type

    def exists(self) -> bool:
        return self._type() != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self._type() == fs.FileType.Directory

    def files(
        self, *, partial: bool = False, on_repeat: Callable[[str], object] = str
    ) -> dict[str, Entry]:
        """Every file below this folder, by relative name. Unfinished writes only on request.

        A link that leads back into the folder is not followed, and `on_repeat` gets its name.
        """
        system, path = self._resolve()
        start = len(path) + 1
        if self.is_local:
            found = list(_walk(path, (), lambda link: on_repeat(link[start:])))
        else:
            found = [
                (info.path, Entry(info.size or 0, info.mtime_ns or 0))
                for info in system.get_file_info(fs.FileSelector(path, True, recursive=True))
                if info.type != fs.FileType.Directory
            ]
        return {
            name[start:]: entry
            for name, entry in sorted(found)
            if name.endswith(PARTIAL) == partial
        }

    def entry(self) -> Entry | None:
        system, path = self._resolve()
        info = system.get_file_info(path)
        return Entry(info.size, info.mtime_ns) if info.is_file else None

    def read(self) -> bytes:
        system, path = self._resolve()
        with system.open_input_file(path) as file:
            return file.read()

    def read_json(self) -> Any:
        try:
            return json.loads(self.read())
        except ValueError:
            raise DamagedFileError(self) from None

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[Path]:
        """Yields a local path to fill. The file appears here once the block has ended well."""
        folder = Path(self.parent.uri or "/") if self.is_local else Path(tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{uuid.uuid4().hex}{PARTIAL}"
        try:
            draft.touch(0o666 if self.is_local else 0o600)
            mode = draft.stat().st_mode
            yield draft
            if self.is_local:
                draft.chmod(mode)  # the user's umask decides, whatever the writer did
                if durable:
                    with draft.open("r+b") as file:
                        os.fsync(file.fileno())
                draft.replace(self.uri)
            else:
                # An object appears only when its upload is complete, so no rename is needed.
                system, path = self._resolve()
                fs.copy_files(str(draft), path, destination_filesystem=system)
        finally:
            draft.unlink(missing_ok=True)

    def write(self, content: bytes, *, durable: bool = True) -> None:
        with self.writing(durable=durable) as draft:
            draft.write_bytes(content)

    def write_json(self, value: object) -> None:
        self.write(json.dumps(value, indent=1, allow_nan=False).encode())

    def local_path(self) -> Path:
        """A path to map into memory. A remote file is fetched once for each node."""
        if self.is_local:
            return Path(self.uri)
        if (entry := self.entry()) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.uri)
        version = f"{entry.size}-{entry.modified}{Path(self.name).suffix}"
        copy = node_copies.folder_of(self.uri) / version
        if not copy.exists():
            node_copies.make_room(entry.size)
            system, path = self._resolve()
            with Location.of(copy).writing(durable=False) as draft:
                fs.copy_files(path, str(draft), source_filesystem=system)
        return copy

    def drop_local_copy(self) -> None:
        """Of this remote file, or of all below this remote folder."""
        if not self.is_local:
            node_copies.drop(self.uri)

    def delete(self) -> None:
        system, path = self._resolve()
        with suppress(FileNotFoundError):
            if self.is_folder():
                system.delete_dir(path)
            else:
                system.delete_file(path)
        self.drop_local_copy()
