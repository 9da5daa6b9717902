import pytest

import orchestrator
from orchestrator.sweep.load import load_sweep, presets

SMALL = [
    "training.backbone=test_resnet",
    "training.pretrained=false",
    "training.image_size=32",
    "training.epochs=1",
]
SHRUNK = {
    "auto": (9, ["search.halving=false"]),
    "chexnet": (1, ["training.then.epochs=1"]),
    "five-axis": (180, []),
    "demo": (48, []),
    "gradcam-transfer": (
        8,
        ["training.head.hidden=[32, 16]", "training.lr=[1e-3, 1e-4]", "training.batch_size=8"],
    ),
    "enhanced-densenet": (2, ["training.then.epochs=1", "validation.folds=2"]),
    "bit": (4, ["validation.folds=1", "training.micro_batch=0", "training.batch_size=4"]),
    "weight-fusion": (3, ["training.backbone=[test_resnet, test_vit, test_resnet+test_vit]"]),
}


@pytest.mark.parametrize("name", presets())
def test_every_preset_runs(name, phantoms, tmp_path, here):
    configurations, overrides = SHRUNK[name]
    report = orchestrator.run(name, tmp_path, data=phantoms, overrides=[*SMALL, *overrides])
    board = report.leaderboard
    assert ("ensemble" in set(board.backbone)) == (name == "auto")
    assert board.status.tolist() == ["complete"] * configurations
    assert (
        (board[["train_seconds", "test_ms_per_image", "parameters", "trainable_parameters"]] > 0)
        .all()
        .all()
    )
    sums = report.predictions.filter(like="p_").sum(axis=1)
    assert ((sums - 1).abs().max() < 1e-5) == (name != "chexnet")


def test_classes_regroup_the_labels(phantoms, tmp_path, here):
    classes = "data.classes={healthy: synthetic_normal, unhealthy: [synthetic_covid, '*pneumonia']}"
    report = orchestrator.run("weight-fusion", tmp_path, data=phantoms, overrides=[*SMALL, classes])
    assert list(report.predictions.filter(like="p_")) == ["p_healthy", "p_unhealthy"]
    assert report.classes.support.sum() == pytest.approx(0.2 * 84, abs=2)


@pytest.mark.parametrize(("gpus", "configurations"), [(0, 16), (1, 34), (3, 34), (8, 58)])
def test_auto_grows_with_the_gpus_and_stays_as_it_was_stored(gpus, configurations):
    sweep = load_sweep("auto", "xrays").on(lambda: gpus)
    assert len(sweep.known_configurations) == len(sweep.on(lambda: 0).known_configurations)
    assert len(sweep.known_configurations) == configurations
