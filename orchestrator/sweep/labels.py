"""Settings as table columns and as short text."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from orchestrator.sweep.backbone_names import LOCAL
from orchestrator.sweep.catalog import AUGMENTATIONS, HEADS
from orchestrator.sweep.configuration import Augmentation, Configuration, Head
from orchestrator.sweep.parts import KEYS, part_of
from orchestrator.text import short_hash

MOST_AXES_IN_FULL = 6


def show(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {show(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(show, value)) + "]"
    return str(value)


@cache
def _named(key: str) -> dict[str, dict[str, Any]]:
    section, table = (Head, HEADS) if key == "head" else (Augmentation, AUGMENTATIONS)
    return {name: section.model_validate(v).model_dump(mode="json") for name, v in table.items()}


def file_name(path: str) -> str:
    """Its folders may name people or machines, and must not reach a page."""
    return path.replace("\\", "/").rpartition("/")[2]


def shown(name: str) -> str:
    if name.startswith(LOCAL):
        return LOCAL + file_name(name.removeprefix(LOCAL).rstrip("/"))
    return f"{part}@{part.digest[:6]}" if (part := part_of(name)) else name


def _cell(key: str, value: Any) -> Any:
    if key == "pretrained" and isinstance(value, str):
        return file_name(value)
    if key in KEYS and isinstance(value, str):
        return "+".join(map(shown, value.split("+")))
    if key not in ("head", "augmentation"):
        return value
    names = _named(key)
    defaults = next(iter(names.values()))
    changed = {k: _cell(k, item) for k, item in value.items() if item != defaults[k]}
    if changed.keys() == {"part"}:
        return changed["part"]
    return next((name for name, known in names.items() if known == value), None) or show(changed)


def columns(settings: dict[str, Any]) -> dict[str, Any]:
    """One cell for each training key, and for each key inside a head, augmentation or phase."""
    row = {key: _cell(key, value) for key, value in settings.items()}
    phases = [
        {key: _cell(key, value) for key, value in phase.items() if (key, value) != ("lr_scale", 1)}
        for phase in settings["then"]
    ]
    row["then"] = show(phases)
    for key in ("head", "augmentation"):
        for part, value in settings[key].items():
            row[f"{key}.{part}"] = show(value) if isinstance(value, list) else _cell(part, value)
    for index, phase in enumerate(settings["then"]):
        row |= {f"then.{index}.{key}": _cell(key, value) for key, value in phase.items()}
    return row


def columns_by_id(settings: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The same for a study, whose files and folders must differ even where their names do not."""
    rows = {name: columns(one) for name, one in settings.items()}
    for key in ("pretrained", "backbone"):
        uses = Counter({settings[name][key]: row[key] for name, row in rows.items()}.values())
        for name, row in rows.items():
            if uses[row[key]] > 1:
                row[key] += f" ({short_hash(settings[name][key])[:6]})"
    return rows


def varying(rows: Iterable[dict[str, Any]]) -> list[str]:
    """The columns that tell configurations apart, without saying anything twice."""
    table = list(rows)
    keys: dict[str, Any] = {}
    for row in table:
        keys |= row
    axes = [key for key, last in keys.items() if any(row.get(key) != last for row in table)]
    for whole in ("head", "augmentation", "then"):
        parts = [key for key in axes if key.startswith(f"{whole}.")]
        named = whole != "then" and not any(row.get(whole, "").startswith("{") for row in table)
        redundant = parts if named or not parts else [whole]
        axes = [key for key in axes if key not in redundant]
    return axes


def telling(rows: list[dict[str, Any]]) -> list[str]:
    """The columns to name configurations by. Of many, one stands for all that change with it."""
    if len(axes := varying(rows)) <= MOST_AXES_IN_FULL:
        return axes
    by_pattern: dict[tuple[int, ...], str] = {}
    for key in sorted(axes, key=lambda key: key not in ("backbone", "trainable")):
        levels: dict[Any, int] = {}
        by_pattern.setdefault(
            tuple(levels.setdefault(row.get(key), len(levels)) for row in rows), key
        )
    return [key for key in axes if key in by_pattern.values()]


@cache
def _defaults() -> dict[str, Any]:
    return columns(Configuration({}).settings)


def describe(row: dict[str, Any], axes: list[str]) -> str:
    """Such as 'resnet18.a1_in1k, adam, lr 0.001'. Among many axes, defaults go unsaid."""
    if len(axes) > MOST_AXES_IN_FULL:
        axes = [key for key in axes if row.get(key) != _defaults().get(key)]
    return ", ".join(
        row[key] if key in ("backbone", "optimizer") else f"{key} {show(row[key])}"
        for key in dict.fromkeys(["backbone", *axes])
        if row.get(key) is not None
    )
