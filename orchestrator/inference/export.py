"""Writes the exported folder: fold models, preprocessing, classes and a model card."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from orchestrator.errors import InputError
from orchestrator.inference.card import model_card
from orchestrator.inference.saved import MODEL_FORMAT, SavedMember, SavedModel, fold_file
from orchestrator.storage import Location
from orchestrator.study.arrays import read_header, read_tensors, write_tensors
from orchestrator.study.code import Code
from orchestrator.study.ledger import Ledger
from orchestrator.sweep.backbone_names import LOCAL
from orchestrator.sweep.labels import shown


def check_destination(folder: Location) -> None:
    if folder.entry() or folder.files():
        raise InputError(
            f"{folder} is not empty. Give --out a new folder, so that nothing is lost."
        )


def _described(member: SavedMember, backbone_files: dict[str, str]) -> dict[str, Any]:
    settings, phase = member.configuration.settings, member.configuration.last
    # Their digests keep two folders of one name apart.
    names = [
        f"{shown(b.name)}-{b.digest}" if b.name.startswith(LOCAL) else b.name
        for b in member.backbones
    ]
    return {
        "config_id": member.config_id,
        "preprocessing": {
            "image_size": phase.image_size,
            "resize": f"{phase.resize} to a square, by Pillow: BICUBIC, reducing_gap=2",
            "equalize": phase.equalize,
            "normalize": phase.normalize,
        },
        # A local path is of no use elsewhere.
        "settings": settings
        | {"pretrained": bool(settings["pretrained"]), "backbone": "+".join(names)},
        "backbones": [
            # `checked` concerns the study alone, and is no part of the model's format.
            {key: value for key, value in asdict(one).items() if key != "checked"}
            | {"file": backbone_files[one.file], "name": name}
            for one, name in zip(member.backbones, names, strict=True)
        ],
        "folds": list(member.fold_states),
    }


def export_model(ledger: Ledger, config_id: str, folder: Location) -> None:
    model, folds = SavedModel.from_study(ledger, config_id), range(ledger.folds.count)
    stored = dict.fromkeys(one.file for member in model.members for one in member.backbones)
    backbone_files = {file: f"backbone-{i}.safetensors" for i, file in enumerate(stored)}
    description = {
        "format": MODEL_FORMAT,
        "config_id": config_id,
        "task": model.task.name,
        "classes": model.classes,
        "channels": model.channels,
        "synthetic": model.synthetic,
        "members": [_described(member, backbone_files) for member in model.members],
    }
    if model.thresholds is not None:
        description["thresholds"] = dict(zip(model.classes, model.thresholds.tolist(), strict=True))
    try:
        for file, name in backbone_files.items():
            write_tensors(folder / name, read_tensors(ledger.store.backbones / file))
        for part in model.parts:
            Code(folder).file(part).write(ledger.store.code.read(part))
        for fold in folds:
            tensors = {
                f"{member.config_id}/{name}": array
                for member in model.of_fold(fold).members
                for name, array in member.fold_states[fold]().items()
            }
            write_tensors(folder / fold_file(fold), tensors, fold=str(fold))
        names = map(fold_file, folds)
        description["checksums"] = {name: read_header(folder / name).checksum for name in names}
        (folder / "README.md").write(model_card(ledger, config_id).encode())
        (folder / "model.json").write_json(description)  # last, since it marks the model as whole
    except BaseException:
        for name in (*map(fold_file, folds), *backbone_files.values(), "README.md", "code"):
            with suppress(OSError):
                (folder / name).delete()
        raise
