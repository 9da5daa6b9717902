"""Applies `--data` and `--set` to a sweep as it was written."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.sweep.catalog import AUGMENTATIONS, HEADS
from orchestrator.sweep.parts import pin_function
from orchestrator.sweep.yaml_text import parse_yaml

NAMED = {"head": HEADS, "augmentation": AUGMENTATIONS}

PathLike = str | os.PathLike[str]
Overrides = Iterable[str] | Mapping[str, Any]


def _spelled_out(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_spelled_out(key, item) for item in value]
    is_name = isinstance(value, str) and value in NAMED.get(key, ())
    return _plain(NAMED[key][value]) if is_name else value


def _assign(target: Any, keys: list[str], value: Any, whole: str) -> None:
    key, rest = keys[0], keys[1:]
    if isinstance(target, list) and not key.isdigit():
        for block in target:
            _assign(block, keys, value, whole)
        return
    place: Any = int(key) if isinstance(target, list) else key
    if not isinstance(target, dict) and not (isinstance(target, list) and place < len(target)):
        raise InputError(f"--set {whole}: there is no '{key}' to set. Set the whole value instead.")
    if not rest:
        target[place] = value
        return
    if isinstance(target, dict) and target.get(place) is None:
        target[place] = [] if rest[0].isdigit() else {}
    target[place] = _spelled_out(key, target[place])
    _assign(target[place], rest, value, whole)


def _pairs(overrides: Overrides) -> Iterable[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    for override in [overrides] if isinstance(overrides, str) else overrides or ():
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write section.key=VALUE, as in training.lr=1e-3.")
        yield key.strip(), parse_yaml(text, f"--set {key}")


def _json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if callable(value):
        return pin_function(value)
    return list(value) if isinstance(value, range) else str(value)


def _plain(value: object) -> Any:
    """A copy in JSON's types, in which no two places share an object."""
    return json.loads(json.dumps(value, default=_json_value))


def apply_overrides(
    written: Mapping[str, Any], data: PathLike | None, overrides: Overrides
) -> dict[str, Any]:
    changed = _plain(written)
    if data is not None:
        if not isinstance(data, str | os.PathLike):
            raise InputError(
                f"data: give a folder or a manifest's file, not a {type(data).__name__}."
            )
        where = str(data) if "://" in str(data) else str(Path(data).expanduser().absolute())
        _assign(changed, ["data", "path"], where, "data.path")
    for key, value in _pairs(overrides):
        _assign(changed, key.split("."), _plain(value), key)
    return changed
