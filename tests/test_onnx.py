import os

import numpy as np
import pytest
from PIL import Image

import orchestrator
from tests.support import tiny_sweep

KINDS = {
    "frozen": {"head": {"pool": "stages", "hidden": [8], "batch_norm": True, "dropout": 0.2}},
    "fine-tuned": {"trainable": "all", "normalize": "per_image"},
    "fused": {"backbone": "test_resnet+test_vit"},
    "an ensemble": {"lr": [1e-1, 1e-2, 1e-3], "loss": ["cross_entropy", "weighted_bce"]},
    "findings": {},
}


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_runtime_gives_what_predict_does(
    phantoms, findings, tmp_path, here, monkeypatch, kind
):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    sweep = tiny_sweep(phantoms, **{"lr": 1e-2} | KINDS[kind]) | {"validation": {"folds": 2}}
    sweep["search"] = {"ensemble": kind == "an ensemble"}
    if kind == "findings":
        sweep["data"] = {"path": str(findings), "task": "multilabel"}
    ensembles = orchestrator.run(sweep, tmp_path / "study").table("ensembles").config_id
    orchestrator.export(
        tmp_path / "study", model := tmp_path / "model", config=ensembles.get(0), onnx=True
    )
    files = sorted(phantoms.glob("*/*.png"))[::12]
    pixels = np.stack([Image.open(file).resize((32, 32)) for file in files])[:, None] / np.float32(
        255
    )
    expected = orchestrator.predict(model, files).filter(like="p_").to_numpy()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    import onnxruntime

    session = onnxruntime.InferenceSession((model / "model.onnx").read_bytes())
    for count in (1, len(files)):
        assert session.run(None, {"images": pixels[:count]})[0] == pytest.approx(
            expected[:count], abs=1e-3
        )
