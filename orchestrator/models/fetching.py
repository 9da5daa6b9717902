"""A backbone with its starting weights: published ones, a user's file, or random ones."""

import logging
import zlib
from urllib.parse import urlparse

import timm
import torch

from orchestrator.errors import InputError, is_full_disk
from orchestrator.models.backbone import Backbone, timm_defaults
from orchestrator.models.repositories import open_repository
from orchestrator.models.weight_files import load_file
from orchestrator.storage import Location
from orchestrator.sweep.backbone_names import HUB, LOCAL
from orchestrator.sweep.parts import part_of

OTHER_STARTS = "set training.pretrained to a weights file, or to false for a random start."


def require_published(name: str) -> None:
    """It asks timm's own list, and so needs no connection."""
    if ":" not in name and not ((defaults := timm_defaults(name)) and defaults.has_weights):
        others = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        choose = f"Choose {others[0]}" if others else "Choose another backbone"
        raise InputError(
            f"training.backbone: timm has no pretrained weights for {name}. {choose}, or "
            + OTHER_STARTS
        )


def _download(name: str, image_size: int) -> Backbone:
    require_published(name)
    try:
        return Backbone(name, image_size, pretrained=True)
    except InputError:
        raise
    except Exception as error:  # the hub, torch.hub and timm each have errors of their own
        if is_full_disk(error):
            raise
        Backbone(name, image_size)  # raises if the fault is not in the weights
        defaults = timm_defaults(name)
        host = "huggingface.co" if defaults.hf_hub_id else urlparse(defaults.url).hostname
        answer = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if answer in (401, 403, 404):
            mend = f"{host} refuses them. Ask for access there and set HF_TOKEN"
        elif "state_dict" in str(error):
            mend = f"They do not fit images of {image_size} pixels. Use {defaults.input_size[-1]}"
        else:
            mend = f"Check the connection to {host}"
        raise InputError(
            f"The weights of {name} cannot be fetched ({type(error).__name__}). {mend}, or "
            + OTHER_STARTS
        ) from None


def fetch(
    name: str,
    image_size: int,
    weights: bool | Location,
    seed: int,
    base: str = ".",
    revision: str | None = None,
) -> tuple[Backbone, list[str]]:
    """With what the user should hear of it. `revision` is the one that a study has recorded."""
    for library in ("huggingface_hub", "timm"):
        logging.getLogger(library).setLevel(logging.ERROR)
    recipe, notices = None, []
    if name.startswith((HUB, LOCAL)):
        recipe, own = open_repository(name, base, revision, weights is True)
        weights = own or weights
        notices = [f"{name} is at revision {recipe['revision']}."] if recipe["revision"] else []
    part = part_of(name)
    if part:  # an edit elsewhere in its file leaves its random weights as they were
        recipe = {"seed": seed}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed + zlib.crc32(name.encode()))
        if weights is True and not part:
            return _download(name, image_size), notices
        backbone = Backbone(name, image_size, recipe=recipe)
        loaded = [load_file(backbone, name, weights)] if isinstance(weights, Location) else []
    return backbone, notices + loaded
