"""Training settings in the words of a paper."""

from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.data.folds import INNER_SHARE
from orchestrator.sweep.configuration import has_effect, later_defaults
from orchestrator.sweep.labels import file_name, show, shown
from orchestrator.sweep.parts import part_of
from orchestrator.text import count, listed

# What each setting is called, and the phrase for one value of it.
SETTINGS = {
    "backbone": ("backbone", "the backbone {}"),
    "pretrained": ("starting weights", "{}"),
    "trainable": ("layers trained", "training of {}"),
    "head": ("head", "{}"),
    "optimizer": ("optimizer", "{}"),
    "lr": ("learning rate", "a learning rate of {}"),
    "lr_scale": ("factor on the rate", "{} times the rate"),
    "schedule": ("schedule", "{}"),
    "warmup": ("epochs of warm-up", "a linear warm-up until epoch {}"),
    "layer_decay": ("layer-wise decay", "a layer-wise decay of {}"),
    "weight_decay": ("weight decay", "a weight decay of {}"),
    "batch_size": ("batch size", "a batch size of {}"),
    "micro_batch": ("micro-batch size", "gradients accumulated over about {} images at a time"),
    "epochs": ("epochs", "{}"),
    "early_stopping": (
        "patience",
        f"early stopping on {INNER_SHARE:.0%} of the training patients with a patience of {{}}",
    ),
    "hold_out": ("patients trained on", "{}"),
    "precision": ("precision", "{}"),
    "loss": ("loss", "{}"),
    "c": ("weight c", "a weight c of {}"),
    "label_smoothing": ("label smoothing", "label smoothing of {}"),
    "image_size": ("image size", "square images of {} pixels"),
    "resize": ("resizing", "{}"),
    "equalize": ("equalization", "{}"),
    "region": ("region", "{}"),
    "normalize": ("normalization", "{}"),
    "augmentation": ("augmentation", "{}"),
    "fraction": ("share of the training patients", "a share of {} of the training patients"),
    "then": ("later phases", "{}"),
}
_VALUES: dict[str, dict[Any, str]] = {
    "pretrained": {True: "pretrained weights", False: "random starting weights"},
    "trainable": {
        "head": "the head alone",
        "last_stage": "the last stage and the head",
        "all": "all layers",
    },
    "optimizer": {
        "sgd": "SGD",
        "adadelta": "Adadelta",
        "adam": "Adam",
        "adamw": "AdamW",
        "rmsprop": "RMSprop",
    },
    "schedule": {
        "constant": "a constant rate",
        "cosine": "cosine decay of the rate",
        "bit_epochs": "BiT's scaling of the rate with its drops by epoch",
        "bit_steps": "BiT's scaling of the rate with its schedule of steps",
    },
    "loss": {
        "weighted_bce": "class-balanced binary cross-entropy",
        "cross_entropy": "cross-entropy",
        "focal": "focal loss",
    },
    "hold_out": {
        True: f"{1 - INNER_SHARE:.0%} of the training patients",
        False: "all the training patients",
    },
    "precision": {"auto": "mixed precision where available", "fp32": "32-bit arithmetic"},
    "resize": {"stretch": "stretching", "pad": "padding to a square", "crop": "a central crop"},
    "equalize": {
        "none": "no equalization",
        "clahe": "CLAHE",
        "histogram": "histogram equalization",
    },
    "region": {
        "whole": "the whole film",
        "lungs": "the lungs alone",
        "outside": "all but the lungs",
    },
    "normalize": {
        "backbone": "the backbone's own normalization",
        "unit": "pixels scaled from 0 to 1",
        "per_image": "each image standardized by itself",
    },
}
_POOLS = {
    "avg": "averaged",
    "max": "max-pooled",
    "flatten": "flattened",
    "stages": "all stages' averaged",
}
_CHANGES = {
    "rotate": "rotation by up to {:g} degrees",
    "shift_x": "horizontal shifts of up to {:.0%}",
    "shift_y": "vertical shifts of up to {:.0%}",
    "zoom": "zoom of up to {:.0%}",
    "shear": "shear of up to {:g} degrees",
    "flip_x": "horizontal flips",
    "flip_y": "vertical flips",
    **{key: key + " changed by up to {:.0%}" for key in ("brightness", "contrast", "gamma")},
    "part": "the function {}",
}


def _head(head: Mapping[str, Any]) -> str:
    widths = listed(list(map(str, head["hidden"])))
    extras = [
        *[f"{count(len(head['hidden']), 'hidden layer')} of {widths} units"] * bool(widths),
        *["batch normalization"] * head["batch_norm"],
        *[f"dropout of {show(head['dropout'])}"] * bool(head["dropout"]),
        *["an output layer that starts at zero"] * head["zero_init"],
    ]
    opening = f"a {'' if widths else 'linear '}head on {_POOLS[head['pool']]} features"
    return opening + f" with {listed(extras)}" * bool(extras)


def _augmentation(bounds: Mapping[str, Any]) -> str:
    changes = [_CHANGES[k].format(shown(v) if k == "part" else v) for k, v in bounds.items() if v]
    return f"augmentation by {listed(changes)}" if changes else "no augmentation"


def _later_phases(settings: Mapping[str, Any]) -> Iterator[str]:
    for changes in settings["then"]:
        settings = {**settings, **changes}
        keys = {"optimizer" if key == "momentum" else key for key in changes}
        said = [
            phrase(key, text)
            for key in SETTINGS
            if key in keys
            and (key, settings[key]) != ("lr_scale", 1)
            and (text := value(key, settings))
        ]
        yield f"a further phase with {listed(said) or 'the same settings'}"


def value(key: str, settings: Mapping[str, Any]) -> str | None:
    """None where the setting has no effect."""
    match key, settings[key]:
        case "head", head:
            return _head(head)
        case "augmentation", bounds:
            return _augmentation(bounds)
        case "then", _:
            return ", then ".join(_later_phases(settings)) or "none"
        case "backbone", names:
            return " fused with ".join(map(shown, names.split("+")))
        case "pretrained", _ if part_of(settings["backbone"]):
            return "the weights that its own function gives"
        case "pretrained", str(path):
            return f"weights from {file_name(path)}"
        case "trainable", int(layers):
            return f"the head and the backbone's last {count(layers, 'layer')}"
        case "optimizer", name if has_effect("momentum", settings):
            return f"{_VALUES[key].get(name, name)} with momentum {show(settings['momentum'])}"
        case _ if not has_effect(key, settings):
            return None
        case _, str(name) if part_of(name):
            return f"the {key} {shown(name)}"
        case _, other:
            return _VALUES.get(key, {}).get(other) or show(other)
    return None


def phrase(key: str, text: str) -> str:
    if key == "epochs":
        text = count(int(text), "epoch")
    return SETTINGS[key][1].format(text)


def goes_unsaid(key: str, setting: Any) -> bool:
    """What is turned off."""
    return key != "pretrained" and setting in (
        0,
        [],
        (later_defaults("") | {"c": 1, "precision": "auto"}).get(key),
    )
