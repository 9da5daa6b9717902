"""Writes the exported folder: fold models, preprocessing, classes and a model card."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from orchestrator.data.folds import TRAIN_ONLY, Folds
from orchestrator.errors import InputError, suggest
from orchestrator.inference.familiarity import Familiar
from orchestrator.inference.held_out import HeldOut
from orchestrator.inference.saved import MODEL_FORMAT, SavedMember, SavedModel, fold_file
from orchestrator.stats.decisions import Wishes, decide
from orchestrator.stats.thresholds import NEVER
from orchestrator.storage import Location
from orchestrator.study.arrays import read_header, read_tensors, write_tensors
from orchestrator.study.code import Code
from orchestrator.study.ledger import Ledger
from orchestrator.study.sketches import read_sketches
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
            "region": phase.region,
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


def parse_sensitivities(
    given: Mapping[str, float] | Iterable[str], classes: Sequence[str]
) -> dict[str, float]:
    texts = [given] if isinstance(given, str) else given
    pairs = (
        given.items() if isinstance(given, Mapping) else (one.rpartition("=")[::2] for one in texts)
    )
    known, wanted = {name.casefold(): name for name in classes}, {}
    for name, share in pairs:
        if str(name).strip().casefold() not in known:
            raise InputError(
                f"--sensitivity CLASS=0.95: '{name}' is no class. {suggest(name, classes)}"
            )
        try:
            number = float(share)
        except ValueError:
            number = math.nan
        if not 0 < number < 1:
            raise InputError(f"--sensitivity {name}: give a share between 0 and 1, not {share}.")
        wanted[known[str(name).strip().casefold()]] = number
    return wanted


def check_sensitivities(folds: Folds, wanted: Mapping[str, float]) -> None:
    scored = np.unique(folds.scored(range(folds.count))[0])
    found = dict(zip(folds.classes, folds.task.sides(folds.labels[scored])[0].sum(0), strict=True))
    for name, share in wanted.items():
        if found[name] < (needed := math.ceil(share / (1 - share) - 1e-9)):
            raise InputError(
                f"--sensitivity {name}={share:g} needs {needed:,} held-out images of that class, "
                f"and the study has {found[name]:,}. Ask for less."
            )


def prepare_model(ledger: Ledger, config_id: str, wishes: Wishes, *, refit: bool) -> SavedModel:
    """With its decisions made."""
    model = SavedModel.from_study(ledger, config_id, refit=refit)
    held = HeldOut.of(ledger, config_id)
    model.temperature, flags = decide(
        model.task, held.labels, held.probabilities[0], held.repeats, wishes
    )
    model.flags = dict(zip(wishes.sensitivities, flags, strict=True))
    if (raw := model.thresholds) is not None:
        model.thresholds = np.where(raw == NEVER, raw, model.calibrated(raw))
    if (sketches := read_sketches(ledger.store)) is not None:
        model.familiar = Familiar.of(sketches[ledger.folds.places[0] >= TRAIN_ONLY])
    return model


def export_model(
    ledger: Ledger,
    config_id: str,
    model: SavedModel,
    wishes: Wishes,
    card: str,
    folder: Location,
    finish: Callable[[], None],
) -> None:
    """`finish` adds to the whole folder. If it fails, nothing is left."""
    folds = model.folds
    stored = dict.fromkeys(one.file for member in model.members for one in member.backbones)
    backbone_files = {file: f"backbone-{i}.safetensors" for i, file in enumerate(stored)}
    description = {
        "format": MODEL_FORMAT,
        "config_id": config_id,
        "task": model.task.name,
        "classes": model.classes,
        "channels": model.channels,
        "synthetic": model.synthetic,
        "temperature": model.temperature,
        "flags": {
            name: {"threshold": threshold, "sensitivity": wishes.sensitivities[name]}
            for name, threshold in model.flags.items()
        },
        "refit": model.is_refit,
        "familiar": model.familiar and model.familiar.to_json(),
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
        (folder / "README.md").write(card.encode())
        (folder / "model.json").write_json(description)  # last, since it marks the model as whole
        finish()
    except BaseException:
        for name in (
            "model.json",
            *map(fold_file, folds),
            *backbone_files.values(),
            "README.md",
            "code",
        ):
            with suppress(OSError):
                (folder / name).delete()
        raise
