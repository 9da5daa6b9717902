import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

import orchestrator
from orchestrator import InputError
from orchestrator.data.phantoms import make_phantoms
from orchestrator.inference.model import Model
from orchestrator.models.gradcam import grad_cam
from orchestrator.storage import Location
from tests.support import Notices, assert_same_predictions, probabilities, tiny_sweep, trained

FUSED = "test_resnet+test_vit"
KINDS = {
    "frozen": {
        "head": {"pool": "flatten", "hidden": [8], "batch_norm": True},
        "normalize": "per_image",
    },
    "fine-tuned": {"trainable": "last_stage", "then": [{"trainable": "head", "image_size": 48}]},
    "fused": {"backbone": FUSED, "then": [{"trainable": "all", "epochs": 1}]},
    "stages": {
        "head": {"pool": "stages"},
        "backbone": FUSED,
        "then": [{"trainable": "last_stage"}],
    },
    "ensemble": {"head": {"pool": ["avg", "stages"]}, "image_size": [32, 48], "trainable": [0, 2]},
}


def pixels_of(model, files):
    (batch,) = model.read(list(map(str, files)))
    return batch.pixels


@pytest.mark.parametrize("kind", KINDS)
def test_an_exported_model_reproduces_the_study_and_explains_itself(kind, phantoms, tmp_path, here):
    sweep = tiny_sweep(phantoms, **KINDS[kind]) | {"validation": {"folds": 2, "test": 0.2}}
    sweep["search"] = {"ensemble": kind == "ensemble"}
    report = orchestrator.run(sweep, tmp_path / "study")
    (name,) = set(report.table("ensembles").config_id) or report.leaderboard.config_id
    stored = report.predictions[report.predictions.config_id == name]
    sealed = probabilities(report, name, "test").droplevel(0)
    orchestrator.export(tmp_path / "study", tmp_path / "model", config=name, calibrate=False)
    shutil.rmtree(tmp_path / "study")
    model = Model.from_folder(Location.of(tmp_path / "model"))
    for fold, rows in stored[stored.split == "validation"].groupby("fold"):
        found = model.fold_probabilities(pixels_of(model, [phantoms / name for name in rows.image]))
        assert found[fold] == pytest.approx(rows.filter(like="p_").to_numpy(), abs=1e-4)
    ensemble = (
        orchestrator.predict(tmp_path / "model", phantoms).set_index("image").filter(like="p_")
    )
    assert_same_predictions(ensemble.loc[sealed.index], sealed)
    table = orchestrator.explain(
        tmp_path / "model", [phantoms / name for name in sealed.index[:2]], tmp_path / "why"
    )
    assert table.filter(like="p_").to_numpy() == pytest.approx(sealed[:2].to_numpy(), abs=1e-4)
    assert all(
        Image.open(tmp_path / "why" / name).width > 400
        for name in [*table.gradcam, *table.features]
    )


@pytest.mark.parametrize("head", ["linear", {"hidden": [8]}])
def test_a_fresh_fusion_is_the_mean_of_its_members_logits(phantoms, tmp_path, here, head):
    names = ["test_resnet", "test_vit", FUSED]
    report = orchestrator.run(
        tiny_sweep(phantoms, backbone=names, head=head, loss="cross_entropy"), tmp_path
    )
    ids = report.leaderboard.set_index("backbone").config_id
    one, other, fused = (probabilities(report, ids[name]).to_numpy() for name in names)
    mean = torch.tensor((np.log(one) + np.log(other)) / 2).softmax(1)
    assert fused == pytest.approx(mean.numpy(), abs=1e-5)
    assert sum(bool(pack.epochs) for pack in here) == 2 * 3  # the members' fits were reused


def test_weights_are_kept_for_the_best_and_trained_again_for_others(phantoms, tmp_path, here):
    sweep = tiny_sweep(phantoms, trainable="all", optimizer="sgd", lr=[1e-4, 2e-4, 3e-4], epochs=1)
    report = orchestrator.run(sweep, study := tmp_path / "study", overrides=["resources.keep=1"])
    board, before = report.leaderboard, probabilities(report)
    assert len(list(study.glob("weights/*"))) == 3
    here.clear()
    orchestrator.export(study, tmp_path / "best", calibrate=False)
    assert not here and "trained again" not in (tmp_path / "best/README.md").read_text()
    orchestrator.export(study, tmp_path / "worst", config=board.config_id[2], calibrate=False)
    assert trained(here) == [(board.config_id[2], fold) for fold in range(3)]
    card = (tmp_path / "worst/README.md").read_text()
    assert "trained again" in card and f"| AUC | {board.auc[2]:.3f}" in card
    assert_same_predictions(before, probabilities(orchestrator.open_study(study)), 0)
    with pytest.raises(InputError, match="not empty"):
        orchestrator.export(study, tmp_path / "best", calibrate=False)


def test_damaged_weights_are_trained_again(study, tmp_path, here):
    for file in [*study.glob("weights/*"), *study.glob("backbones/*.safetensors")]:
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
    orchestrator.export(study, tmp_path / "model", observer=(notices := Notices()))
    assert "is damaged" in notices.text and len(trained(here)) == 3


def test_predict_needs_no_ray_and_keeps_text_as_text(study, phantoms, tmp_path):
    orchestrator.export(study, tmp_path / "model", calibrate=False)
    (tmp_path / "new").mkdir()
    shutil.copy(next(phantoms.glob("*/*.png")), tmp_path / "new/=SUM(1,2).png")
    script = (
        "import socket, sys; sys.modules['ray'] = None; socket.socket.connect = None\n"
        "import orchestrator; orchestrator.predict('model', 'new', 'out.csv')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert pd.read_csv(tmp_path / "out.csv").image.tolist() == ["'=SUM(1,2).png"]
    (tmp_path / "new/broken.png").write_text("?")
    with pytest.raises(InputError, match=r"broken\.png"):
        orchestrator.predict(tmp_path / "model", tmp_path / "new")


def test_an_external_set_with_one_class(study, phantoms, tmp_path):
    outside = make_phantoms(tmp_path / "outside", patients=30, size=64, seed=1)
    names = [file.relative_to(outside) for file in sorted(outside.glob("*covid/*.png"))]
    Image.open(phantoms / "synthetic_covid/patient00002_0.png").resize((90, 90)).save(
        outside / "copy.png"
    )
    rows = [f"{name},SYNTHETIC_COVID,{n:03d}e1" for n, name in enumerate([*names[1:], "copy.png"])]
    (outside / "manifest.csv").write_text(
        "\n".join(["image,label,patient", *rows, f"{names[0]},synthetic_covid,Patient8"])
    )
    before = orchestrator.open_study(study).leaderboard
    report = orchestrator.evaluate(
        study, outside, configs=[before.config_id[15]], observer=(notices := Notices())
    )
    assert (
        "copy.png is synthetic_covid/patient00002_0.png" in notices.text
        and "Patient8" in notices.text
    )
    assert report.leaderboard.equals(before)
    classes = report.classes.query("split == 'outside' and label == 'synthetic_covid'")
    assert set(classes.config_id) == {
        *before.drop_duplicates("backbone").config_id,
        before.config_id[15],
    }
    assert classes.recall.notna().all() and classes.auc.isna().all()
    assert set(classes.undefined) == {"every image has this class"}
    scored = set(report.predictions.query("split == 'outside'").image)
    assert scored == set(map(str, names[1:]))
    with pytest.raises(InputError, match="another external set"):
        orchestrator.evaluate(study, outside, other_patients=True)


def test_grad_cam_agrees_with_the_library_and_peaks_on_lesions(tmp_path, here):
    data = make_phantoms(tmp_path / "xrays", patients=72, size=224, contrast=4)
    sweep = tiny_sweep(
        data, backbone="resnet18.a1_in1k", pretrained=True, image_size=224, epochs=60, lr=1e-2
    )
    sweep["data"]["classes"] = ["synthetic_normal", "synthetic_pneumonia"]
    sweep["training"] |= {"loss": "cross_entropy", "head": {"pool": ["avg", "stages"]}}
    board = orchestrator.run(
        sweep, tmp_path / "study", overrides=["validation.folds=1"]
    ).leaderboard
    for pool, name in zip(board["head.pool"], board.config_id, strict=True):
        orchestrator.export(tmp_path / "study", tmp_path / pool, config=name, calibrate=False)
    unseen = make_phantoms(tmp_path / "unseen", patients=30, size=224, seed=1, contrast=4)
    lesions = {
        n: v[0]
        for n, v in json.loads((unseen / "lesions.json").read_text()).items()
        if "pneumonia" in n
    }
    places = pd.DataFrame(lesions.values())
    for pool in ("stages", "avg"):
        (member,) = (model := Model.from_folder(Location.of(tmp_path / pool))).loaded
        images = member.images(
            pixels_of(model, [unseen / name for name in lesions])[member.framing]
        )
        heat = grad_cam(member.classifiers, images, np.ones(len(images), int), 224)
        y, x = np.divmod(heat.reshape(len(heat), -1).argmax(1), 224)
        # The map has 7 cells a side, so the peak's cell must touch the lesion, as one in ten would.
        distance = np.hypot(x / 224 - places.x, y / 224 - places.y)
        assert (distance < places.radius + 2**0.5 / 14).mean() >= 0.8, pool

    branch = member.classifiers[0].parts[0]

    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.branch = branch

        def forward(self, inputs):
            return branch.head(branch.backbone.pooled(branch.backbone.output(inputs)))[:, 0]

    with GradCAM(Plain(), [branch.backbone.net.layer4]) as library:
        theirs = library(images[:4].requires_grad_(), [ClassifierOutputTarget(1)] * 4)
    assert np.abs(heat[:4] - theirs).max() < 0.01


def test_an_external_label_is_never_dropped_silently(phantoms, tmp_path, here):
    sweep = tiny_sweep(phantoms)
    sweep["data"]["classes"] = {"well": "synthetic_normal", "ill": "synthetic_covid"}
    orchestrator.run(sweep, tmp_path)
    with pytest.raises(InputError, match="synthetic_pneumonia"):
        orchestrator.evaluate(tmp_path, phantoms)
    outside = make_phantoms(tmp_path / "outside", patients=6, size=64, seed=1)
    mapped = ["data.classes={ill: '*covid'}"]
    report = orchestrator.evaluate(tmp_path, outside, overrides=mapped, other_patients=True)
    left_out = report.table("exclusions").query("split == 'outside'").image
    others = [file for file in outside.glob("*/*.png") if "covid" not in file.parent.name]
    assert left_out.str.endswith(".png").sum() == len(others)


def test_an_external_set_is_read_with_the_studys_patient_pattern(phantoms, tmp_path, here):
    orchestrator.run(
        tiny_sweep(phantoms), study := tmp_path / "study", overrides=[r"data.patient=t(\d+)_"]
    )
    outside = make_phantoms(tmp_path / "outside", patients=6, size=64, seed=1)
    with pytest.raises(InputError, match="--other-patients"):
        orchestrator.evaluate(study, outside, observer=(notices := Notices()))
    assert "The study also has 6 patient ids" in notices.text
    orchestrator.export(study, tmp_path / "model", calibrate=False)
    assert len({file.stat().st_mode for file in (tmp_path / "model").iterdir()}) == 1
