"""Users' own functions. A reference is pinned to its source, as in `parts.py:loss@3fa2…`.

Nothing is imported by its reference. Source must first be admitted to this process, by the user's
naming it or by `study.code`, which asks whether it is trusted.
"""

import hashlib
import importlib
import inspect
import linecache
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.errors import InputError, first_line, suggest
from orchestrator.sweep.function_source import is_installed, source_of

KEYS = ("backbone", "loss", "optimizer", "augmentation", "part")
WRITTEN_OUT = "function.py"  # the file of a function that was passed as itself
MOST_BYTES = 10**6
_REFERENCE = re.compile(
    r"(?!hf-hub:|local-dir:)(?P<where>.+\.py|[\w.]+):(?P<name>[\w.]+)(?:@(?P<digest>[0-9a-f]{20}))?"
)

_admitted: dict[str, bytes] = {}  # by digest
_named: dict[str, Path | None] = {}  # by digest: what the user has named here, and its file
# In a worker, where to find the source that its run has admitted.
finders: list[Callable[["Part"], bytes]] = []


class Part(NamedTuple):
    where: str  # a file's name, or a module
    name: str
    digest: str

    def __str__(self) -> str:
        return f"{self.where}:{self.name}"

    @property
    def reference(self) -> str:
        return f"{self}@{self.digest}"


def fingerprint(where: str, source: bytes) -> str:
    """A module's name counts too, or trust in one would let another be imported."""
    module = "" if where.endswith(".py") else where
    return hashlib.sha256(module.encode() + b"\0" + source).hexdigest()


def digest_of(where: str, source: bytes) -> str:
    return fingerprint(where, source)[:20]


def part_of(value: object) -> Part | None:
    """None for a built-in value."""
    if not (found := _REFERENCE.fullmatch(value) if isinstance(value, str) else None):
        return None
    if not found["digest"]:
        raise InputError(f"{value} is not pinned to its source. Give `orchestrator run` the sweep.")
    return Part(*found.groups())


def _names(key: object, value: str) -> list[str]:
    """A fusion has two."""
    return [name.strip() for name in (value.split("+") if key == "backbone" else [value])]


def _values(settings: Any, key: object = None) -> Iterator[Any]:
    if isinstance(settings, dict | list):
        pairs = settings.items() if isinstance(settings, dict) else ((key, v) for v in settings)
        yield from (value for name, item in pairs for value in _values(item, name))
    elif key in KEYS and isinstance(settings, str):
        yield from _names(key, settings)


def parts_in(settings: Any) -> set[Part]:
    return set(filter(None, map(part_of, _values(settings))))


def admit(where: str, source: bytes) -> None:
    _admitted[digest_of(where, source)] = source


def named_source(part: Part) -> tuple[bytes, Path | None] | None:
    is_named = (
        part.digest in _named and digest_of(part.where, _admitted[part.digest]) == part.digest
    )
    return (_admitted[part.digest], _named[part.digest]) if is_named else None


def name_source(where: str, source: bytes, file: Path | None = None) -> str:
    """The user has asked for it to be run. Returns its digest."""
    if len(source) > MOST_BYTES:
        raise InputError(f"{file} is over {MOST_BYTES // 10**6} MB. Move its data out of it.")
    admit(where, source)
    _named[digest_of(where, source)] = file
    return digest_of(where, source)


def read_source(file: Path) -> bytes:
    """Line endings vary with the checkout, and must not make another configuration."""
    return file.read_bytes().replace(b"\r\n", b"\n")


def _read(where: str, file: Path) -> str:
    return name_source(where, read_source(file), file)


def _pin_imported(module: str, name: str) -> Part:
    """By the module that defines it, so that an edit there counts."""
    with blaming(Part(module, name, "")):
        found = reduce(getattr, name.split("."), home := importlib.import_module(module))
    if getattr(own := inspect.getmodule(found), getattr(found, "__name__", ""), None) is found:
        home, name = own or home, found.__name__
    if not (file := getattr(home, "__file__", None) or "").endswith(".py"):
        raise InputError(f"{module}:{name} has no Python source. Call it from a file of your own.")
    return Part(home.__name__, name, _read(home.__name__, Path(file)))


def pin_function(function: Any) -> str:
    if is_installed(function):
        return _pin_imported(function.__module__, function.__qualname__).reference
    name, source = source_of(function)
    return Part(WRITTEN_OUT, name, name_source(WRITTEN_OUT, source.encode())).reference


def _pin(value: str, base: str) -> str:
    if not (found := _REFERENCE.fullmatch(value)) or found["digest"]:
        return value
    where, name = found["where"], found["name"]
    if not where.endswith(".py"):
        return _pin_imported(where, name).reference
    if not (file := Path(base, Path(where).expanduser())).is_file():
        raise InputError(f"training: {value} names no file. There is no {file}.")
    return Part(file.name, name, _read(file.name, file)).reference


def pinned(settings: Any, base: str, key: object = None) -> Any:
    """A `training` section, with each reference pinned to the source as it is now."""
    if isinstance(settings, dict):
        return {name: pinned(item, base, name) for name, item in settings.items()}
    if isinstance(settings, list):
        return [pinned(item, base, key) for item in settings]
    if key not in KEYS or not isinstance(settings, str):
        return settings
    return "+".join(_pin(one, base) for one in _names(key, settings))


def _file_name(part: Part) -> str:
    """As its lines are known in tracebacks."""
    return f"<{part.digest[:6]}>/{part.where}"


@contextmanager
def blaming(part: Part, function: Any = None) -> Iterator[None]:
    """What goes wrong in the block is reported with the user's own file and line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        code = getattr(function, "__code__", None)
        files = {_file_name(part), code and code.co_filename}
        files.add(getattr(sys.modules.get(part.where), "__file__", None))
        lines = [code.co_firstlineno] if code else []
        lines += [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename in files
        ]
        lines += [error.lineno] if isinstance(error, SyntaxError) else []
        place = f"{part.where}, line {lines[-1]}" if lines else part.where
        if lines and part.where == WRITTEN_OUT:  # whose lines the user has never seen numbered
            place = f"`{linecache.getline(_file_name(part), lines[-1]).strip()}`"
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{place}, in {part.name}: {kind}{first_line(error)}") from None


@cache
def _module(where: str, digest: str) -> types.ModuleType:
    part = Part(where, "", digest)
    source = _admitted.get(digest) or finders[-1](part)
    package = ""
    if not where.endswith(".py"):
        # Running a second copy of an installed module can break it.
        with suppress(ImportError):
            package = (module := importlib.import_module(where)).__package__ or ""
            if is_installed(module) and read_source(Path(module.__file__ or "")) == source:
                return module
    module = types.ModuleType(f"orchestrator_part_{digest}")
    module.__file__ = file = _file_name(part)
    module.__package__ = package
    sys.modules[module.__name__] = module
    linecache.cache[file] = (
        len(source),
        None,
        source.decode(errors="replace").splitlines(True),
        file,
    )
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


def load(reference: str) -> Any:
    part = part_of(reference)
    assert part is not None
    with blaming(part):
        module = _module(part.where, part.digest)
        if not hasattr(module, first := part.name.partition(".")[0]):
            own = [name for name, value in vars(module).items() if callable(value)]
            raise InputError(f"there is no '{first}'. {suggest(first, own)}")
        return reduce(getattr, part.name.split("."), module)
