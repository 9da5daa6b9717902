"""Users' source files, as a study or a model keeps them, and whether this user trusts them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import DamagedFileError, InputError, bullets
from orchestrator.storage import Location
from orchestrator.sweep import parts
from orchestrator.sweep.parts import Part


def _mark(part: Part, source: bytes) -> Path:
    """It exists once this user has run that source. Nothing in a study can put it there."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "cxr-orchestrator/trusted" / parts.fingerprint(part.where, source)


class Code:
    def __init__(self, root: Location) -> None:
        self.folder = root / "code"

    def file(self, part: Part) -> Location:
        return self.folder / f"{part.digest}.py"

    def read(self, part: Part) -> bytes:
        if not (file := self.file(part)).exists():
            raise InputError(f"{file} is missing. It is the source of {part}: restore it.")
        if parts.digest_of(part.where, source := file.read()) != part.digest:
            raise DamagedFileError(file)
        return source

    def admit(self, wanted: Iterable[Part], *, trust: bool = False) -> None:
        """Lets this process run them. It keeps a copy of those that the user has just named."""
        sources = {}
        for part in wanted:
            if named := parts.named_source(part):
                self._keep(part, *named)
            sources[part] = named[0] if named else self.read(part)
        unknown = [
            p for p in sources if not (parts.named_source(p) or _mark(p, sources[p]).exists())
        ]
        if unknown and not trust:
            raise InputError(
                "This would run Python code that came with the folder, and that you have not run "
                "before. Read it, and if you trust it, pass --trust-code."
                + bullets(f"{part}, in {self.file(part)}" for part in sorted(unknown))
            )
        for part, source in sources.items():
            parts.admit(part.where, source)
            with suppress(OSError):  # without a home to write to, it only asks again
                _mark(part, source).parent.mkdir(parents=True, exist_ok=True)
                _mark(part, source).touch()

    def _keep(self, part: Part, source: bytes, origin: Path | None) -> None:
        if not (file := self.file(part)).exists() or file.read() != source:
            file.write(source)
            if origin:
                (self.folder / f"{part.digest}.origin").write(os.fsencode(origin))

    def edited(self, wanted: Iterable[Part]) -> Iterator[str]:
        """A sentence for each whose own file has changed since the copy was made."""
        for part in {part.digest: part for part in wanted}.values():
            with suppress(OSError, ValueError):
                origin = Path(os.fsdecode((self.folder / f"{part.digest}.origin").read()))
                is_source = origin.is_file() and origin.stat().st_size <= parts.MOST_BYTES
                if is_source and parts.read_source(origin) != self.read(part):
                    yield (
                        f"{origin} has changed, and this goes on with the study's copy. To train "
                        "with the new code, give `orchestrator run` the sweep."
                    )
