"""Fetches each backbone's weights once, into the study, where every worker can read them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from orchestrator.errors import InputError
from orchestrator.models.repositories import local_folder, open_repository, weights_in
from orchestrator.storage import Location
from orchestrator.study.arrays import tensor_checksum, write_tensors
from orchestrator.study.backbones import BackboneFacts, Backbones, file_digest
from orchestrator.sweep.backbone_names import LOCAL
from orchestrator.sweep.configuration import Configuration, Phase
from orchestrator.text import short_hash

if TYPE_CHECKING:
    from orchestrator.models.backbone import Backbone


def weights_file(name: str, phase: Phase, base: str) -> Location | None:
    """The user's own, which could change under the study."""
    if name.startswith(LOCAL) and phase.pretrained is True:
        return weights_in(local_folder(name, base))
    return Location.of(phase.pretrained, base) if isinstance(phase.pretrained, str) else None


def _shape(backbone: "Backbone") -> dict[str, Any]:
    from orchestrator.models.stages import count_layers, measure_stages

    names = ("channels", "positions", "operations", "activations")
    return {name: getattr(backbone, name) for name in names} | {
        "stages": measure_stages(backbone),
        "last_stage_layers": count_layers(backbone.layers("last_stage")),
    }


def _store(
    backbones: Backbones, name: str, phase: Phase, file: Location | None, seed: int, base: str
) -> list[str]:
    from orchestrator.models.backbone import Backbone
    from orchestrator.models.fetching import fetch

    known = backbones.every_size(name, phase)
    if known and not known[0].fixed_size and (backbones.folder / known[0].file).exists():
        shape = _shape(Backbone(name, phase.image_size, recipe=known[0].recipe))
        backbones.put(phase, replace(known[0], **shape))
        return []
    if file and not file.entry():
        raise InputError(f"training.pretrained: there is no file {file}. Mend the path.")
    revision = (known[0].recipe or {}).get("revision") if known else None
    weights = file or bool(phase.pretrained)
    backbone, notices = fetch(name, phase.image_size, weights, seed, base, revision)
    fixed = bool(backbone.net.pretrained_cfg.get("fixed_input_size"))
    stored = f"{short_hash([name, phase.pretrained, fixed and phase.image_size])}.safetensors"
    tensors = {key: tensor.numpy() for key, tensor in backbone.state_dict().items()}
    digest = tensor_checksum(tensors)
    if any(facts.file == stored and facts.digest != digest for facts in known):
        raise InputError(
            f"{backbones.folder / stored} is lost, and {name} now comes with other weights than "
            "this study was trained on. Restore the file from a copy, or start a new study."
        )
    write_tensors(backbones.folder / stored, tensors)
    facts = BackboneFacts(
        name=name,
        file=stored,
        digest=digest,
        source_digest=file_digest(file) if file else None,
        fixed_size=fixed,
        mean=backbone.mean.flatten().tolist(),
        std=backbone.std.flatten().tolist(),
        parameters=sum(parameter.numel() for parameter in backbone.parameters()),
        checked=True,
        recipe=backbone.recipe,
        **_shape(backbone),
    )
    backbones.put(phase, facts)
    return notices


def needed_backbones(configurations: Iterable[Configuration]) -> list[tuple[str, Phase]]:
    needed = {
        (name, phase.pretrained, phase.image_size): (name, phase)
        for configuration in configurations
        for phase in configuration.phases
        for name in phase.backbones
    }
    return list(needed.values())


def ensure_backbones(
    backbones: Backbones, configurations: list[Configuration], base: str, seed: int
) -> list[str]:
    """Returns notices. It imports PyTorch only for a backbone that the study lacks."""
    notices = []
    for name, phase in needed_backbones(configurations):
        file = weights_file(name, phase, base)
        used = (
            {facts.source_digest for facts in backbones.every_size(name, phase)} if file else set()
        )
        if file and file.entry() and used - {file_digest(file)}:
            raise InputError(
                f"training: {file} has changed since this study used it. "
                "Give the new weights a new name."
            )
        if name.startswith(LOCAL) and local_folder(name, base).exists():
            recipe = open_repository(name, base, None, False).recipe
            if any(facts.recipe != recipe for facts in backbones.every_size(name, phase)):
                raise InputError(
                    f"training.backbone: the config.json of {name} has changed since this study "
                    "used it. Give the new model a new folder."
                )
        if not backbones.has(name, phase):
            notices += _store(backbones, name, phase, file, seed, base)
    for one in configurations:
        staged = one.last.head.pool == "stages" or "last_stage" in (p.trainable for p in one.phases)
        if staged and not all(facts.stages for facts in backbones.of(one.last)):
            raise InputError(
                f"training: timm does not mark the stages of {one.last.backbone}, which `pool: "
                "stages` and `trainable: last_stage` need. Use `pool: avg` and a number of layers."
            )
        resized = len({phase.image_size for phase in one.phases}) > 1
        if resized and any(facts.fixed_size for facts in backbones.of(one.last)):
            raise InputError(
                f"training.then: {one.last.backbone} has weights for one image size, so "
                "image_size cannot change between phases. Remove it."
            )
    return notices
