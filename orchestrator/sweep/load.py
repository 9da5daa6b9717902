"""Reads a sweep from a file, a preset's name or a mapping, and applies overrides."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, refuse_secrets, suggest
from orchestrator.sweep.overrides import Overrides, PathLike, apply_overrides
from orchestrator.sweep.parts import pinned
from orchestrator.sweep.schema import Sweep
from orchestrator.sweep.yaml_text import parse_yaml
from orchestrator.text import decode_text
from orchestrator.version import PACKAGE

MAX_BYTES = 200_000


def presets() -> dict[str, Path]:
    # A wheel carries the presets inside the package; a checkout has them beside it.
    folders = (PACKAGE.parent / "search_spaces", PACKAGE / "search_spaces")
    return {file.stem: file for folder in folders for file in sorted(folder.glob("*.yaml"))}


def _read(name: PathLike) -> tuple[Any, Path]:
    file = Path(name).expanduser()
    base = file.absolute().parent
    if not file.is_file():
        if str(name) not in presets():
            raise InputError(f"{name} is not a sweep file or a preset. {suggest(name, presets())}")
        file, base = presets()[str(name)], Path.cwd()
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{name} is over {MAX_BYTES // 1000} kB, too large for a sweep file.")
    return parse_yaml(decode_text(file.read_bytes(), name), str(name)), base


def load_sweep(
    sweep: PathLike | Mapping[str, Any], data: PathLike | None = None, overrides: Overrides = ()
) -> Sweep:
    written, base = (sweep, Path.cwd()) if isinstance(sweep, Mapping) else _read(sweep)
    if not isinstance(written, Mapping):
        raise InputError(f"{sweep} must hold sections such as `data:` and `training:`.")
    return overridden(written, str(base), data, overrides)


def overridden(
    written: Mapping[str, Any], base: str, data: PathLike | None, overrides: Overrides
) -> Sweep:
    """Every reference to code in it that is not yet pinned counts as named by the user."""
    changed = apply_overrides(written, data, overrides)
    if "training" in changed:
        changed["training"] = pinned(changed["training"], base)
    return check_sweep(Sweep(changed, base))


def check_sweep(sweep: Sweep) -> Sweep:
    """What must hold before a sweep can run."""
    refuse_secrets(json.dumps(sweep.written))
    if len({one.last.fraction for one in sweep.known_configurations}) > 1 and sweep.search.rules:
        raise InputError(
            f"training.fraction: search.{sweep.search.rules[0]} would drop the small fractions, "
            "which a learning curve needs. Set it to false, or give one fraction."
        )
    if not all(source.path for source in sweep.data.sources or [sweep.data]):
        raise InputError("data.path: no data is named. Set it in the sweep, or pass --data PATH.")
    return sweep
