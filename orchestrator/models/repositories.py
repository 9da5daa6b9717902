"""Backbones in timm's format, on the hub or in a folder. No code of theirs is run."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.errors import InputError, first_line, is_full_disk
from orchestrator.storage import Location
from orchestrator.sweep.backbone_names import HUB, LOCAL, known_backbones

WEIGHTS = ("model.safetensors", "pytorch_model.bin", "model.pth")
IN_A_FILE = "Build it in a function of your own, and name that as parts.py:build."


class Repository(NamedTuple):
    recipe: dict[str, Any]  # all that builds its network again, without the repository
    weights: Location | None


def _download(name: str, revision: str | None, with_weights: bool) -> Path:
    """The snapshot's folder, whose name is the revision."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    repository, _, wanted = name.removeprefix(HUB).partition("@")
    try:
        config = hf_hub_download(repository, "config.json", revision=revision or wanted or None)
        for file in WEIGHTS if with_weights else ():
            try:
                hf_hub_download(repository, file, revision=Path(config).parent.name)
                break
            except EntryNotFoundError:
                continue
    except Exception as error:  # the hub has many errors of its own
        if is_full_disk(error):
            raise
        raise InputError(
            f"training.backbone: {name} cannot be fetched ({type(error).__name__}). Check its name "
            "and the connection to huggingface.co, and if it is private, set HF_TOKEN."
        ) from None
    return Path(config).parent


def local_folder(name: str, base: str) -> Path:
    return Path(Location.of(name.removeprefix(LOCAL), base).uri)


def weights_in(folder: Path) -> Location | None:
    return next(
        (Location(str(folder / file)) for file in WEIGHTS if (folder / file).exists()), None
    )


def open_repository(name: str, base: str, revision: str | None, with_weights: bool) -> Repository:
    on_hub = name.startswith(HUB)
    folder = _download(name, revision, with_weights) if on_hub else local_folder(name, base)
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"training.backbone: {name} needs a config.json ({first_line(error)})."
        ) from None
    if not isinstance(config, dict) or config.get("architecture") not in known_backbones():
        raise InputError(f"training.backbone: {name} is no model that this timm knows. {IN_A_FILE}")
    if not (weights := weights_in(folder)) and with_weights:
        raise InputError(f"training.backbone: {name} has no {WEIGHTS[0]}, or it cannot be fetched.")
    own = config.get("pretrained_cfg", config)
    # A model for one channel gets three, each with a third of its first layer.
    scale = {key: (list(own[key]) * 3)[:3] for key in ("mean", "std") if key in own}
    options = {"global_pool": config["global_pool"]} if config.get("global_pool") else {}
    options |= config.get("model_args", {})
    recipe = {
        "architecture": config["architecture"],
        "options": {
            k: v for k, v in options.items() if k not in ("in_chans", "num_classes", "img_size")
        },
        "overlay": scale,
        "revision": folder.name if on_hub else None,
    }
    return Repository(recipe, weights if with_weights else None)
