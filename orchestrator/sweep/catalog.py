"""The named optimizers, heads and augmentations. A new one is one entry here."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Optimizer(NamedTuple):
    """The function of its name in torch.optim."""

    state: tuple[str, ...]  # the lists that it takes after the gradients; "" for one left empty
    constants: Mapping[str, float]
    fused: bool = False
    takes_momentum: bool = False


# The constants are Keras's, which the papers used.
_ADAM = Optimizer(
    ("exp_avg", "exp_avg_sq", "", "step"),
    {"beta1": 0.9, "beta2": 0.999, "eps": 1e-7, "amsgrad": False},
    fused=True,
)
OPTIMIZERS = {
    "sgd": Optimizer(
        ("momentum_buffer",), {"dampening": 0, "nesterov": False}, fused=True, takes_momentum=True
    ),
    "adadelta": Optimizer(("square_avg", "acc_delta", "step"), {"rho": 0.95, "eps": 1e-7}),
    "adam": _ADAM,
    "adamw": _ADAM,
    "rmsprop": Optimizer(
        ("square_avg", "", "", "step"),
        {"alpha": 0.9, "eps": 1e-7, "momentum": 0, "centered": False},
    ),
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
