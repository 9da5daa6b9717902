"""One value for every training setting, and what it builds on."""

import itertools
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from orchestrator.errors import InputError, suggest
from orchestrator.stats.names import DEFAULT_LOSS, LOSSES
from orchestrator.sweep.backbone_names import check_backbone
from orchestrator.sweep.catalog import AUGMENTATIONS, HEADS, OPTIMIZERS
from orchestrator.sweep.fields import Integer, Number, Section, named, one_of, unknown_key, validate
from orchestrator.sweep.parts import part_of
from orchestrator.sweep.schedules import SCHEDULES, Run
from orchestrator.text import short_hash

Share = Annotated[Number, Field(ge=0, lt=1)]
Positive = Annotated[Number, Field(gt=0)]
Count = Annotated[Integer, Field(ge=0, le=1_000_000)]
_Change = Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]]
FIXED_ACROSS_PHASES = ("backbone", "head", "pretrained", "fraction")
# Members of a stack may differ in these, and in nothing else.
OWN_SETTINGS = (
    "optimizer",
    "momentum",
    "weight_decay",
    "lr",
    "c",
    "early_stopping",
    "label_smoothing",
)
USUAL_FEATURES, USUAL_POSITIONS, MOST_CHEAP_WEIGHTS = 2048, 49, 2_500_000
# Every id hashes these, so never add to them. Any other key counts only off its default.
_FIRST_KEYS = {
    "": "backbone optimizer lr batch_size c loss head trainable image_size normalize augmentation "
    "schedule epochs pretrained precision momentum weight_decay micro_batch early_stopping",
    "head": "pool hidden batch_norm dropout zero_init",
    "augmentation": "rotate shift_x shift_y zoom shear flip_x flip_y",
}


def _trainable(value: object) -> str | int:
    names = ("head", "last_stage", "all")
    if isinstance(value, str) and value in names:
        return value
    if type(value) is int and value >= 0:
        return value or "head"
    raise ValueError(f"'{value}' is not a number of layers or a name. {suggest(value, names)}")


class Framing(NamedTuple):
    """How a film becomes a model's pixels."""

    size: int
    resize: str = "stretch"
    equalize: str = "none"
    region: str = "whole"
    hidden: str = ""  # in a test of the model: the "chest", or the "rest"


class Head(Section, place="training.head"):
    pool: Annotated[str, one_of(("avg", "max", "flatten", "stages"))] = "avg"
    hidden: Annotated[
        tuple[Annotated[Integer, Field(ge=1, le=65_536)], ...],
        BeforeValidator(lambda value: [value] if isinstance(value, int) else value),
    ] = ()
    batch_norm: bool = False
    dropout: Share = 0.0
    zero_init: bool = False


class Augmentation(Section, place="training.augmentation"):
    rotate: Annotated[Number, Field(ge=0, le=180)] = 0.0
    shift_x: Share = 0.0
    shift_y: Share = 0.0
    zoom: Share = 0.0
    shear: Annotated[Number, Field(ge=0, lt=90)] = 0.0
    flip_x: bool = False
    flip_y: bool = False
    brightness: Share = 0.0
    contrast: Share = 0.0
    gamma: Share = 0.0
    part: Annotated[str, one_of([""], or_part=True)] = ""

    @property
    def moves(self) -> bool:
        return any(getattr(self, key) for key in _FIRST_KEYS["augmentation"].split())

    @property
    def tones(self) -> tuple[float, float, float]:
        return self.brightness, self.contrast, self.gamma

    @property
    def active(self) -> bool:
        return any(vars(self).values())


class Phase(Section, place="training"):
    """The settings of one stretch of training."""

    backbone: Annotated[str, AfterValidator(check_backbone)] = "resnet18.a1_in1k"
    optimizer: Annotated[str, one_of(OPTIMIZERS, or_part=True)] = "adam"
    lr: Positive = 1e-3
    batch_size: Annotated[Count, Field(ge=1)] = 32
    c: Positive = 1.0
    loss: Annotated[str, one_of(LOSSES, or_part=True)] = DEFAULT_LOSS
    head: Annotated[Head, named(HEADS)] = Head()
    trainable: Annotated[Any, PlainValidator(_trainable)] = "head"
    image_size: Annotated[Integer, Field(ge=16, le=4096)] = 224
    normalize: Annotated[str, one_of(("backbone", "unit", "per_image"))] = "backbone"
    augmentation: Annotated[Augmentation, named(AUGMENTATIONS, or_part=True)] = Augmentation()
    schedule: Annotated[str, one_of(SCHEDULES)] = "constant"
    epochs: Annotated[Count, Field(ge=1)] = 10
    pretrained: Annotated[bool | str, Field(union_mode="left_to_right")] = True
    precision: Annotated[str, one_of(("auto", "fp32"))] = "auto"
    momentum: Share = 0.9
    weight_decay: Annotated[Number, Field(ge=0)] = 0.0
    micro_batch: Count = 0
    early_stopping: Count = 0
    hold_out: bool = False
    label_smoothing: Share = 0.0
    warmup: Annotated[Number, Field(ge=0)] = 0.0
    layer_decay: Annotated[Number, Field(gt=0, le=1)] = 1.0
    resize: Annotated[str, one_of(("stretch", "pad", "crop"))] = "stretch"
    equalize: Annotated[str, one_of(("none", "clahe", "histogram"))] = "none"
    region: Annotated[str, one_of(("whole", "lungs", "outside"))] = "whole"
    fraction: Annotated[Number, Field(gt=0, le=1)] = 1.0

    @property
    def framing(self) -> Framing:
        return Framing(self.image_size, self.resize, self.equalize, self.region)

    @property
    def backbones(self) -> list[str]:
        return self.backbone.split("+")

    @property
    def has_fixed_features(self) -> bool:
        return self.trainable == "head" and not self.augmentation.active

    @property
    def spares_stopping_patients(self) -> bool:
        return bool(self.early_stopping) or self.hold_out

    def run(self, images: int) -> Run:
        return Run(images, self.batch_size, self.epochs)

    @model_validator(mode="after")
    def _batch_norm_needs_two_images(self) -> Self:
        if self.head.batch_norm and self.batch_size == 1:
            raise ValueError("head.batch_norm needs a batch_size of 2 or more.")
        return self

    @model_validator(mode="after")
    def _one_file_fits_one_backbone(self) -> Self:
        if "+" in self.backbone and isinstance(self.pretrained, str):
            raise ValueError("a fusion cannot share one weights file. Set pretrained: true.")
        if isinstance(self.pretrained, str) and part_of(self.backbone):
            raise ValueError("a backbone of your own loads its own weights. Leave pretrained out.")
        return self


def has_effect(key: str, phase: Mapping[str, Any]) -> bool:
    """Whether a setting does anything, given the phase's others."""
    optimizer = OPTIMIZERS.get(phase["optimizer"])
    return {
        "momentum": bool(optimizer and optimizer.takes_momentum),
        "epochs": phase["schedule"] != "bit_steps",
        "layer_decay": phase["trainable"] != "head",
        "hold_out": not phase["early_stopping"],
    }.get(key, True)


class _Scale(Section):
    lr_scale: Positive


@cache
def later_defaults(section: str) -> dict[str, Any]:
    defaults = Phase().model_dump(mode="json")
    first = _FIRST_KEYS[section].split()
    return {k: v for k, v in (defaults[section] if section else defaults).items() if k not in first}


def _in_each_section(settings: dict[str, Any], change: _Change) -> dict[str, Any]:
    """A later phase's own keys are left alone: even a default there overrides an earlier value."""

    def inner(phase: dict[str, Any]) -> dict[str, Any]:
        return phase | {k: change(phase[k], later_defaults(k)) for k in _FIRST_KEYS if k in phase}

    then = [inner(phase) for phase in settings["then"]]
    return change(inner(settings), later_defaults("")) | {"then": then}


def id_of(settings: dict[str, Any]) -> str:
    """The `config_id` of canonical settings, which a new training key does not change."""

    def without(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in values.items() if k not in defaults or v != defaults[k]}

    return short_hash(_in_each_section(settings, without))


def with_later_keys(settings: dict[str, Any]) -> dict[str, Any]:
    """Stored settings, with the keys that have been added since at their defaults."""
    return _in_each_section(settings, lambda values, defaults: defaults | values)


def _parent_settings(settings: dict[str, Any]) -> list[dict[str, Any]]:
    then, backbones = settings["then"], settings["backbone"].split("+")
    if len(backbones) > 1 and len(then) <= 1:
        return [settings | {"backbone": name, "then": []} for name in backbones]
    return [settings | {"then": then[:-1]}] if then else []


def lineage(settings: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """The settings behind these, phase by phase, ending with them. Nothing is validated again."""
    parents = _parent_settings(settings)
    return [*lineage(parents[0])[:-1], parents, [settings]] if parents else [[settings]]


class Configuration:
    """A first phase and the overrides of each later one, validated and in canonical form."""

    def __init__(self, settings: dict[str, Any]) -> None:
        first = {key: value for key, value in settings.items() if key != "then"}
        self.phases = [validate(Phase, first, "training")]
        later = settings.get("then") or []
        if not isinstance(later, list) or not all(isinstance(phase, dict) for phase in later):
            raise InputError("training.then: must be a list of phases, such as [{trainable: all}].")
        then = [self._add_phase(changes, f"training.then.{i}") for i, changes in enumerate(later)]
        self.settings: dict[str, Any] = {**self.phases[0].model_dump(mode="json"), "then": then}
        self.id = id_of(self.settings)

    def _add_phase(self, changes: dict[str, Any], where: str) -> dict[str, Any]:
        before = self.phases[-1]
        changes = dict(changes)
        allowed = [
            key for key in (*Phase.model_fields, "lr_scale") if key not in FIXED_ACROSS_PHASES
        ]
        for key in changes:
            if key in FIXED_ACROSS_PHASES:
                raise InputError(f"{where}.{key}: cannot change between phases. Remove it.")
            if key not in allowed:
                raise InputError(f"{where}: {unknown_key(key, allowed)}")
        scale = validate(_Scale, {"lr_scale": changes.pop("lr_scale", 1.0)}, where).lr_scale
        phase = validate(Phase, before.model_dump() | changes, where)
        if phase.head.pool == "flatten" and phase.image_size != before.image_size:
            raise InputError(f"{where}.image_size: cannot change under `pool: flatten`. Remove it.")
        self.phases.append(phase.model_copy(update={"lr": phase.lr * scale}))
        written = phase.model_dump(mode="json", include=set(changes))
        return written | {"lr_scale": scale}

    @property
    def last(self) -> Phase:
        """The phase that this configuration's own fits train. Its parents train the others."""
        return self.phases[-1]

    @cached_property
    def shape(self) -> str:
        """Equal for configurations that read the same inputs and take the same steps."""
        shared = (phase.model_dump_json(exclude=set(OWN_SETTINGS)) for phase in self.phases)
        return "".join(shared) + str([bool(phase.early_stopping) for phase in self.phases])

    @property
    def is_fresh_fusion(self) -> bool:
        """Two trained models, joined and not trained further."""
        return len(self.phases) == 1 and len(self.last.backbones) > 1

    @cached_property
    def backbone_is_pristine(self) -> bool:
        return all(phase.trainable == "head" for phase in self.phases)

    @property
    def can_stack(self) -> bool:
        return self.backbone_is_pristine and self.last.optimizer in OPTIMIZERS

    @cached_property
    def is_cheap(self) -> bool:
        """Small heads on a frozen backbone, of which a stack trains many for the price of one."""
        head = self.last.head
        widths = [USUAL_FEATURES * (USUAL_POSITIONS if head.pool == "flatten" else 1), *head.hidden]
        weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
        return self.can_stack and weights <= MOST_CHEAP_WEIGHTS

    @cached_property
    def course(self) -> str:
        """Equal for configurations of which the shorter is the start of the longer."""
        if self.is_cheap or not SCHEDULES[self.last.schedule].is_open_ended:
            return self.id
        settings, then = self.settings, self.settings["then"]
        open_end = {"then": [*then[:-1], then[-1] | {"epochs": 0}]} if then else {"epochs": 0}
        return id_of(settings | open_end)

    @cached_property
    def parents(self) -> list["Configuration"]:
        """The configurations whose weights this one starts from, fold by fold."""
        return [Configuration(settings) for settings in _parent_settings(self.settings)]

    @property
    def lineage(self) -> list["Configuration"]:
        """Every ancestor, earliest first, and then this configuration."""
        *earlier, _ = lineage(self.settings)
        return [*(Configuration(settings) for phase in earlier for settings in phase), self]


def as_swept(settings: dict[str, Any]) -> Configuration:
    """No phase trains on the patients that a later phase stops on.

    That changes what the earlier phases learn, so it is part of their settings and their ids.
    """
    written = Configuration(settings)
    last = max((i for i, phase in enumerate(written.phases) if phase.early_stopping), default=0)
    if all(phase.spares_stopping_patients for phase in written.phases[:last]):
        return written
    then = [dict(changes) for changes in written.settings["then"]]
    for changes in then[:last]:
        changes.pop("hold_out", None)
    for changes, phase in zip(then[last : last + 1], written.phases[last + 1 :], strict=False):
        changes["hold_out"] = phase.hold_out
    return Configuration(written.settings | {"hold_out": True, "then": then})
