"""Training gives the curves that it gave when `TRAINING_VERSION` took its value.

The sweep extends the format-1 study, whose folds and backbone are stored: so the curves depend on
neither today's folds nor how PyTorch and timm draw a backbone's weights. After raising the version,
store its curves with `python -m tests.study.test_loss_curves`.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import orchestrator
from orchestrator.sweep.configuration import Configuration
from orchestrator.training import TRAINING_VERSION
from tests.in_process import without_ray
from tests.study.test_format_1 import FIXTURE

STORED = FIXTURE.parent / "loss-curves.json"
TOLERANCE = 1e-4  # other instruction sets and thread counts move a loss by up to 3e-6 of itself
COMMON = {"backbone": "test_efficientnet", "pretrained": False, "image_size": 32, "epochs": 3}
COMMON |= {"batch_size": 8, "precision": "fp32", "augmentation": "light"}
COMMON |= {"head": {"pool": "stages"}}
RATES = {"sgd": 0.01, "adadelta": 1.0, "adam": 0.003, "adamw": 0.003, "rmsprop": 0.001}
SMOOTH = {"optimizer": "sgd", "lr": 0.003}  # adaptive steps magnify the rounding of tiny gradients
CASES = {
    f"frozen stack, {name}": {"optimizer": name, "lr": lr, "c": 2, "weight_decay": 0.1}
    for name, lr in RATES.items()
} | {
    "frozen, hidden layer": SMOOTH
    | {"loss": "cross_entropy", "schedule": "cosine", "c": 3, "lr": 0.03, "augmentation": "heavy"}
    | {"head": {"pool": "stages", "hidden": [8], "batch_norm": True, "dropout": 0.25}},
    "fine-tuning": SMOOTH | {"trainable": "all", "head": "linear", "lr": 0.01},
    "frozen, then the last stage": SMOOTH | {"then": [{"trainable": "last_stage", "epochs": 2}]},
}


def curves(folder):
    """For each case, the training and the held-out loss of every fold and epoch."""
    old = shutil.copytree(FIXTURE, Path(folder) / "old")
    sweep = {
        "data": {"path": str(old / "xrays")},
        "validation": {"folds": 2, "test": 0.25},
        "training": [COMMON | case for case in CASES.values()],
    }
    history = orchestrator.run(sweep, old / "study").history.sort_values(["fold", "epoch"])
    ids = {name: Configuration(COMMON | case).id for name, case in CASES.items()}
    return {
        name: history[history.config_id == one][["train_loss", "log_loss"]].to_numpy().T
        for name, one in ids.items()
    }


def test_training_changes_only_with_its_version(tmp_path, here):
    stored = json.loads(STORED.read_text())
    if stored["training_version"] != TRAINING_VERSION:
        pytest.fail(f"Store this version's curves: python -m {__name__}")
    found = curves(tmp_path)
    assert max(len(pack.fits) for pack in here) >= len(RATES)
    for name in CASES:
        why = f"'{name}' trains differently. If that is meant, raise TRAINING_VERSION."
        np.testing.assert_allclose(found[name], stored[name], rtol=TOLERANCE, err_msg=why)


if __name__ == "__main__":
    if STORED.exists() and json.loads(STORED.read_text())["training_version"] == TRAINING_VERSION:
        sys.exit("This version's curves are stored already. Raise TRAINING_VERSION first.")
    with tempfile.TemporaryDirectory() as scratch, without_ray():
        record = {name: curve.round(6).tolist() for name, curve in curves(scratch).items()}
    items = ({"training_version": TRAINING_VERSION} | record).items()
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in items)
    STORED.write_text(f"{{\n{lines}\n}}\n")
