"""`pretrained: FILE` fills the whole backbone or is refused."""

import argparse
import json
import re
from pathlib import Path

import pytest
import timm
import torch

import orchestrator
from orchestrator import InputError
from orchestrator.models.fetching import fetch
from orchestrator.storage import Location
from tests.support import Notices, tiny_sweep

XRAYS = Path(__file__).parent.parent / "fixtures/format-1/xrays"


def trained_net(name="test_resnet", **options):
    """Every tensor has moved from where it started."""
    net = timm.create_model(name, **options).eval()
    for tensor in net.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) / 100)
    return net


def under(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def without(part, tensors):
    return {name: tensor for name, tensor in tensors.items() if part not in name}


def other(tensors):
    return {name: tensor + 1 for name, tensor in tensors.items()}


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(content, name="test_resnet", size=32):
        torch.save(content, file := tmp_path / "net.ckpt")
        return fetch(name, size, Location.of(file), 0)

    return saved_and_loaded


def assert_same_features(backbone, net, channels=3):
    # In 64 bits, since a deep random network magnifies rounding.
    images = torch.rand(2, 1, backbone.image_size, backbone.image_size).double()
    ours = backbone.net.double().forward_features(images.expand(-1, 3, -1, -1))
    theirs = net.double().forward_features(images.expand(-1, channels, -1, -1))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


WRAPPERS = {
    "plain": lambda t: t,
    "lightning": lambda t: {"state_dict": under("model.", t) | {"loss.weight": torch.ones(3)}},
    "tutorial": lambda t: {
        "model": "resnet",
        "model_state_dict": t,
        "optimizer": {0: t["fc.bias"]},
    },
    "compiled": lambda t: {"net": under("_orig_mod.module.backbone.", t)},
    "averaged": lambda t: {
        "state_dict": other(t),
        "state_dict_ema": t,
        "args": argparse.Namespace(),
    },
    "own head": lambda t: without("fc.", t) | {"fc.1.weight": torch.ones(2, 96)},
    "twice": lambda t: under("encoder.", t) | under("model.", t),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_the_usual_checkpoints_load_whole(load, wrapper):
    tensors = (net := trained_net()).state_dict()
    backbone, (notice,) = load(WRAPPERS[wrapper](tensors))
    assert_same_features(backbone, net)
    assert notice.startswith(f"Loaded {len(without('fc.', tensors))} tensors")


def test_a_first_layer_for_grey_images_gives_the_same_features(load):
    net = trained_net(in_chans=1)
    assert_same_features(load(net.state_dict())[0], net, channels=1)


def test_older_names_are_translated(load):
    """As in CheXNet's checkpoint."""
    tensors = (net := trained_net("densenet121")).state_dict()
    old = {re.sub(r"(layer\d+\.(?:norm|conv))(\d)", r"\1.\2", n): t for n, t in tensors.items()}
    content = {"state_dict": under("module.densenet121.", without("num_batches", old))}
    assert_same_features(load(content, "densenet121")[0], net)


def test_position_embeddings_are_resized(load):
    tensors = trained_net("test_vit").state_dict()
    backbone, _ = load({"state_dict": under("model.", tensors)}, "test_vit", 64)
    wanted = timm.layers.resample_abs_pos_embed(tensors["pos_embed"], [4, 4])
    torch.testing.assert_close(backbone.net.pos_embed, wanted)


class Harmful:
    def __reduce__(self):
        return pytest.fail, ("a file's code was run",)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: {"x": torch.zeros(1)}, "conv1.0.weight is missing"),
        (lambda t: [], "holds no tensors"),
        (lambda t: without("layer4.0.bn1.running_var", t), "layer4.0.bn1.running_var is missing"),
        (lambda t: t | {"bn1.bias": torch.ones(5)}, r"bn1.bias is \[5\]"),
        (lambda t: t | {"bn1.bias": t["bn1.bias"] / 0}, "bn1.bias is not finite"),
        (lambda t: t | {"layer1.1.conv1.weight": torch.ones(1)}, "has no place"),
        (lambda t: {"student": t, "teacher": other(t)}, "several networks"),
        (lambda t: {"state_dict": t, "more": Harmful()}, "not safe"),
    ],
)
def test_any_other_file_is_refused(load, change, cause):
    with pytest.raises(InputError, match=cause):
        load(change(trained_net().state_dict()))


@pytest.mark.parametrize("name", ["net.pth", "net.safetensors", "net.npz"])
def test_a_file_that_is_no_checkpoint_is_refused(tmp_path, name):
    (tmp_path / name).write_text("<html>Sign in</html>")
    with pytest.raises(InputError, match="state_dict"):
        fetch("test_vit", 32, Location.of(tmp_path / name), 0)


def test_check_and_run_load_the_file_and_name_it(tmp_path, here):
    files = [tmp_path / name for name in ("a/best.ckpt", "b/best.ckpt", "b/last.ckpt")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        torch.save(WRAPPERS["lightning"](trained_net().state_dict()), file)
    sweep = tiny_sweep(XRAYS, pretrained=list(map(str, files)), epochs=1)
    assert "from last.ckpt" in orchestrator.check(sweep).weights[2]
    report = orchestrator.run(sweep, tmp_path / "study", observer=(notices := Notices()))
    assert notices.text.count("tensors, all of test_resnet") == 3 and "random" not in notices.text
    first, second, last = sorted(report.leaderboard.pretrained)
    assert first != second and first[:9] == second[:9] == "best.ckpt" and last == "last.ckpt"
    assert str(tmp_path) not in (tmp_path / "study/report/index.html").read_text()
    torch.save({"x": torch.zeros(1)}, files[0])
    with pytest.raises(InputError, match="does not hold the weights"):
        orchestrator.check(sweep)


def test_an_older_study_says_which_files_it_did_not_load(tmp_path, here, monkeypatch):
    tensors = trained_net().state_dict()
    contents = {
        "lightning": WRAPPERS["lightning"](tensors),
        "no_norm": without("layer4.0.bn1", tensors),
        "no_layer": without("layer4.0.conv1", tensors),
        "whole": tensors,
        "half": {name: tensor.half() for name, tensor in tensors.items()},
        "last": trained_net().to(memory_format=torch.channels_last).state_dict(),
        "untrained": timm.create_model("test_resnet").state_dict(),
    }
    for name, content in contents.items():
        torch.save(content, tmp_path / f"{name}.pth")
    sweep = tiny_sweep(XRAYS, pretrained=[str(tmp_path / f"{n}.pth") for n in contents], epochs=1)

    def leniently(backbone, name, file):
        backbone.net.load_state_dict(timm.models.load_state_dict(file.uri), strict=False)
        return ""

    with monkeypatch.context() as as_release_1:
        as_release_1.setattr("orchestrator.models.fetching.load_file", leniently)
        orchestrator.run(sweep, study := tmp_path / "study", overrides=["validation.folds=2"])
    for file in study.glob("backbones/*.json"):
        file.write_text(json.dumps(without("checked", json.loads(file.read_text()))))

    def named(text):
        return set(re.findall(r"(\w+)\.pth was not loaded", text))

    report = orchestrator.resume(study, observer=(notices := Notices()))
    assert named(notices.text) == {"lightning", "no_norm", "no_layer"}
    board = report.leaderboard.set_index("pretrained")
    orchestrator.export(study, tmp_path / "model", config=board.config_id["lightning.pth"])
    assert named((tmp_path / "model/README.md").read_text()) == {"lightning"}
    (tmp_path / "lightning.pth").unlink()
    (tmp_path / "whole.pth").unlink()
    assert named(" ".join(orchestrator.report(study).summary["cautions"])) == named(notices.text)


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_name_without_weights_does_not_blame_the_connection(tmp_path, here, command):
    name = min(
        set(timm.list_models("*resnet*")) - {n.split(".")[0] for n in timm.list_pretrained()}
    )
    sweep = tiny_sweep(XRAYS, backbone=name, pretrained=True)
    with pytest.raises(InputError, match=f"timm has no pretrained weights for {name}"):
        getattr(orchestrator, command)(sweep, *[tmp_path] * (command == "run"))


def test_only_a_failed_download_blames_the_connection(monkeypatch):
    def offline(name, pretrained, **options):
        net = create(name, **options)
        if pretrained:
            raise ConnectionError
        return net

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(InputError, match=r"connection to huggingface\.co"):
        fetch("test_resnet", 32, True, 0)
    with pytest.raises(InputError, match="cannot take images of 8 pixels"):
        fetch("test_vit", 8, True, 0)
    with pytest.raises(InputError, match="not a timm backbone"):
        fetch("test_resnet.no_such_tag", 32, False, 0)
