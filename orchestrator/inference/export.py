"""The exported folder: fold models, preprocessing, classes and a model card."""

import os
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

from orchestrator.errors import InputError
from orchestrator.inference.card import model_card
from orchestrator.inference.model import Model
from orchestrator.storage import Location
from orchestrator.study.arrays import read_tensors, write_tensors
from orchestrator.study.backbones import BackboneFacts
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import check_format
from orchestrator.sweep.configuration import Configuration

MODEL_FORMAT = 1


def check_destination(folder: Location) -> None:
    if folder.entry() or folder.files():
        raise InputError(
            f"{folder} is not empty. Give --out a new folder, so that nothing is lost."
        )


def export_model(ledger: Ledger, config_id: str, folder: Location) -> None:
    model = Model.from_study(ledger, config_id)
    phase = model.configuration.last
    backbones = [
        replace(b, file=f"backbone-{i}.safetensors") for i, b in enumerate(model.backbones)
    ]
    folds = [f"fold-{fold}.safetensors" for fold in range(len(model.fold_states))]
    settings = model.configuration.settings
    description = {
        "format": MODEL_FORMAT,
        "config_id": config_id,
        "classes": model.classes,
        "synthetic": model.synthetic,
        "preprocessing": {
            "channels": model.channels,
            "image_size": phase.image_size,
            "resize": "bicubic, the whole image to a square",
            "normalize": phase.normalize,
        },
        # A local weights file's path is of no use elsewhere.
        "settings": settings | {"pretrained": bool(settings["pretrained"])},
        "backbones": list(map(asdict, backbones)),
        "folds": folds,
    }
    try:
        for stored, exported in zip(model.backbones, backbones, strict=True):
            write_tensors(folder / exported.file, read_tensors(model.backbone_folder / stored.file))
        for name, state in zip(folds, model.fold_states, strict=True):
            write_tensors(folder / name, state())
        (folder / "README.md").write(model_card(ledger, config_id).encode())
        (folder / "model.json").write_json(description)  # last, since it marks the model as whole
    except BaseException:
        for name in (*folds, *(backbone.file for backbone in backbones), "README.md"):
            with suppress(OSError):
                (folder / name).delete()
        raise


def open_model(where: str | os.PathLike[str]) -> Model:
    folder = Location.of(where)
    file = folder / "model.json"
    if not file.exists():
        raise InputError(f"{folder} is not a model. Make one with `orchestrator export STUDY`.")
    description = file.read_json()
    check_format(file, description.get("format"), MODEL_FORMAT)
    backbones = [BackboneFacts(**facts) for facts in description["backbones"]]
    for name in (*description["folds"], *(backbone.file for backbone in backbones)):
        if not (folder / name).exists():
            raise InputError(f"{folder} lacks {name}. Copy the whole folder, or export it again.")
    return Model(
        Configuration(description["settings"]),
        description["classes"],
        description["preprocessing"]["channels"],
        description["synthetic"],
        backbones,
        folder,
        [partial(read_tensors, folder / name) for name in description["folds"]],
    )
