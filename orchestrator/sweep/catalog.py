"""The named optimizers, heads and augmentations. A new one is one entry here."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Optimizer(NamedTuple):
    torch_class: str
    constants: Mapping[str, float]
    fused: bool = False
    takes_momentum: bool = False


# The constants are Keras's, which the papers used.
OPTIMIZERS = {
    "sgd": Optimizer("SGD", {}, fused=True, takes_momentum=True),
    "adadelta": Optimizer("Adadelta", {"rho": 0.95, "eps": 1e-7}),
    "adam": Optimizer("Adam", {"eps": 1e-7}, fused=True),
    "adamw": Optimizer("AdamW", {"eps": 1e-7}, fused=True),
    "rmsprop": Optimizer("RMSprop", {"alpha": 0.9, "eps": 1e-7}),
}

HEADS: dict[str, dict[str, Any]] = {
    "linear": {},
    "linear_zero": {"zero_init": True},
    "dense512": {"hidden": [512]},
    "dense4096": {"pool": "flatten", "hidden": [4096, 1024], "batch_norm": True, "dropout": 0.5},
}

_LIGHT = {"rotate": 10, "shift_x": 0.1, "shift_y": 0.05, "zoom": 0.15}
_HEAVY = {"rotate": 40, "shift_x": 0.2, "shift_y": 0.2, "zoom": 0.2}
AUGMENTATIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "light": _LIGHT,
    "heavy": {**_HEAVY, "flip_x": True, "flip_y": True},
}
