"""A folder of immutable files, each named by its content, that any process may add to."""

import hashlib
import json
import time
from collections.abc import Iterator
from typing import Any

from orchestrator.storage import Location


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


class Journal:
    def __init__(self, folder: Location, extension: str) -> None:
        self.folder = folder
        self.extension = extension
        self.damaged: list[Location] = []
        self._seen: set[str] = set()

    def file(self, content: bytes) -> Location:
        return self.folder / f"{_name(content)}.{self.extension}"

    def add(self, content: bytes) -> str:
        (file := self.file(content)).write(content)
        return file.name

    def add_json(self, record: dict[str, Any]) -> None:
        self.add(json.dumps({**record, "time": time.time()}).encode())

    def unread(self, names: list[str] | None = None) -> Iterator[bytes]:
        """The files not read before. One that no longer matches its name goes to `damaged`."""
        for name in self.folder.files() if names is None else names:
            if name in self._seen or name.startswith(".") or not name.endswith(self.extension):
                continue
            self._seen.add(name)
            content = (self.folder / name).read()
            if name.startswith(_name(content)):
                yield content
            else:
                self.damaged.append(self.folder / name)

    def unread_json(self) -> list[dict[str, Any]]:
        return sorted(map(json.loads, self.unread()), key=lambda record: record["time"])
