"""The exported folder: fold models, preprocessing, classes and a model card."""

import os
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from orchestrator.errors import InputError
from orchestrator.inference.card import model_card
from orchestrator.inference.member import Member
from orchestrator.inference.model import Model
from orchestrator.storage import Location
from orchestrator.study.arrays import read_tensors, write_tensors
from orchestrator.study.backbones import BackboneFacts
from orchestrator.study.ledger import Ledger
from orchestrator.study.store import check_format
from orchestrator.sweep.configuration import Configuration

MODEL_FORMAT = 1


def _fold_file(fold: int) -> str:
    return f"fold-{fold}.safetensors"


def check_destination(folder: Location) -> None:
    if folder.entry() or folder.files():
        raise InputError(
            f"{folder} is not empty. Give --out a new folder, so that nothing is lost."
        )


def _described(member: Member, backbone_files: dict[str, str]) -> dict[str, Any]:
    settings, phase = member.configuration.settings, member.configuration.last
    return {
        "config_id": member.config_id,
        "preprocessing": {
            "image_size": phase.image_size,
            "resize": "the whole image to a square, by Pillow: BICUBIC, reducing_gap=2",
            "normalize": phase.normalize,
        },
        # A local weights file's path is of no use elsewhere.
        "settings": settings | {"pretrained": bool(settings["pretrained"])},
        "backbones": [asdict(one) | {"file": backbone_files[one.file]} for one in member.backbones],
        "folds": list(member.fold_states),
    }


def export_model(ledger: Ledger, config_id: str, folder: Location) -> None:
    model, folds = Model.from_study(ledger, config_id), range(ledger.folds.count)
    stored = dict.fromkeys(one.file for member in model.members for one in member.backbones)
    backbone_files = {file: f"backbone-{i}.safetensors" for i, file in enumerate(stored)}
    description = {
        "format": MODEL_FORMAT,
        "config_id": config_id,
        "classes": model.classes,
        "channels": model.channels,
        "synthetic": model.synthetic,
        "members": [_described(member, backbone_files) for member in model.members],
    }
    try:
        for file, name in backbone_files.items():
            write_tensors(folder / name, read_tensors(ledger.store.backbones / file))
        for fold in folds:
            tensors = {
                f"{member.config_id}/{name}": array
                for member in model.of_fold(fold).members
                for name, array in member.fold_states[fold]().items()
            }
            write_tensors(folder / _fold_file(fold), tensors)
        (folder / "README.md").write(model_card(ledger, config_id).encode())
        (folder / "model.json").write_json(description)  # last, since it marks the model as whole
    except BaseException:
        for name in (*map(_fold_file, folds), *backbone_files.values(), "README.md"):
            with suppress(OSError):
                (folder / name).delete()
        raise


def _open_member(folder: Location, described: dict[str, Any], classes: int) -> Member:
    config_id, folds = described["config_id"], described["folds"]
    backbones = [BackboneFacts(**facts) for facts in described["backbones"]]
    for name in (*map(_fold_file, folds), *(backbone.file for backbone in backbones)):
        if not (folder / name).exists():
            raise InputError(f"{folder} lacks {name}. Copy the whole folder, or export it again.")
    return Member(
        config_id,
        Configuration(described["settings"]),
        classes,
        backbones,
        folder,
        {f: partial(read_tensors, folder / _fold_file(f), f"{config_id}/") for f in folds},
    )


def open_model(where: str | os.PathLike[str]) -> Model:
    folder = Location.of(where)
    file = folder / "model.json"
    if not file.exists():
        raise InputError(f"{folder} is not a model. Make one with `orchestrator export STUDY`.")
    description = file.read_json()
    check_format(file, description.get("format"), MODEL_FORMAT)
    classes = description["classes"]
    members = [_open_member(folder, one, len(classes)) for one in description["members"]]
    return Model(classes, description["channels"], description["synthetic"], members)
