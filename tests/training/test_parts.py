"""`training` by itself, on every device that is here. Nothing in this file needs Ray."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from orchestrator import InputError
from orchestrator.models.backbone import Backbone
from orchestrator.models.classifier import Classifier, Trunk
from orchestrator.models.heads import HeadStack
from orchestrator.stats.names import LOSSES
from orchestrator.stats.tasks import Task
from orchestrator.stats.weighting import class_weights
from orchestrator.sweep.configuration import Augmentation, Configuration, Head
from orchestrator.sweep.load import load_sweep, presets
from orchestrator.training import draws, loop, optimizers
from orchestrator.training.augmentation import augment
from orchestrator.training.devices import Device
from orchestrator.training.feeds import ImageFeed
from orchestrator.training.gpu import Gpu
from orchestrator.training.lanes import side_by_side
from orchestrator.training.losses import StackLoss

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NO_GPU])]

FIRST_WEIGHTS = partial(draws.initial_weights, 0, 0)


def training(device="cpu", **settings):
    """Bright images against dark ones."""
    defaults = {"backbone": "test_resnet", "image_size": 32, "batch_size": 8, "epochs": 4}
    phase = Configuration(defaults | settings).last
    labels = np.arange(49) % 2
    noise = np.random.default_rng(0).integers(120, size=(49, 1, 32, 32))
    pixels = (noise + 100 * labels[:, None, None, None]).astype(np.uint8)
    torch.manual_seed(0)
    backbone = Backbone(phase.backbone, 32).configure(phase)
    model = Classifier([Trunk(backbone.channels, backbone.channels, backbone)], phase.head, 1, 2)
    model.initialise(FIRST_WEIGHTS)
    on = Gpu() if device == "cuda" else Device()
    feed = ImageFeed(on.reader(pixels.__getitem__), phase, 0, on)
    split = loop.Split(
        Task(("a", "b")), labels, 1, 0, 0, np.arange(33), np.arange(33, 41), np.arange(41, 49)
    )
    return loop.Training(model.to(device), feed, [phase], split)


def finish(run, checkpoint=id):
    steps = partial(run.advance, kind="", checkpoint=checkpoint)
    assert list(side_by_side(run.feed.device, [steps], 1)) == [(0, None)]
    run.conclude()


def held_out(run):
    return run.predict(run.split.validation)[0]


@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_even_with_a_last_batch_of_one(device):
    run = training(device, trainable="all", epochs=10, augmentation="light", lr=3e-3)
    finish(run)
    assert (held_out(run).argmax(1) == run.split.labels[run.split.validation]).all()


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "rmsprop", "adadelta"])
def test_going_on_from_a_checkpoint_changes_nothing(monkeypatch, optimizer):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    settings = {
        "trainable": "all",
        "optimizer": optimizer,
        "schedule": "cosine",
        "early_stopping": 9,
    }
    settings |= {"augmentation": "light", "head": {"hidden": [8], "dropout": 0.2}}
    monkeypatch.setattr(optimizers, "VALUES_IN_A_PIECE", 2**12)
    states, whole = [], training(**settings)
    monkeypatch.setattr(optimizers, "VALUES_IN_A_PIECE", 2**14)  # as another device cuts otherwise
    resumed = training(**settings)
    finish(
        whole, lambda state: states.append({k: np.array(v, order="C") for k, v in state.items()})
    )
    resumed.restore(states[1])
    later = []
    finish(resumed, later.append)
    assert (len(states), len(later)) == (3, 1)
    assert np.array_equal(held_out(whole), held_out(resumed))
    assert torch.equal(whole.history[..., 0], resumed.history[..., 0])


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_overflows_move_nothing_and_a_checkpoint_holds_the_loss_scale(name):
    def optimizer():
        phases = [Configuration({"optimizer": name}).last]
        return optimizers.StackOptimizer(nn.Linear(2, 1), phases, fp16=True, capturable=False)

    first, resumed = optimizer(), optimizer()
    for size in (torch.inf, torch.inf, 1.0):  # two overflows, and then a step
        before = first.parameters[0].clone()
        first.backward(sum(weight.sum() for weight in first.parameters) * size)
        first.step()
        assert before.equal(first.parameters[0]) == (size > 1)
    resumed.load(first.tensors())
    assert resumed.scaler.get_scale() == 2**14
    assert resumed.scaler.state_dict() == first.scaler.state_dict()


def test_early_stopping_returns_the_best_epoch_and_ignores_the_scored_fold():
    def stopped(flip_held_out):
        run = training(early_stopping=2, epochs=30, lr=0.05)
        run.split.labels[run.split.inner] ^= 1  # so that learning makes the inner loss worse
        run.split.labels[run.split.validation] ^= flip_held_out
        finish(run)
        return run

    run = stopped(0)
    assert run.clock[0] < 30
    shorter = training(epochs=int(run.clock[0]) - 2, lr=0.05)
    finish(shorter)
    assert np.array_equal(held_out(run), held_out(shorter))
    assert np.array_equal(held_out(run), held_out(stopped(1)))


@pytest.mark.parametrize(
    ("trainable", "learning"),
    [
        ("head", set()),
        (2, {"layer4"}),
        ("last_stage", {"layer4"}),
        ("all", {"conv1", "bn1", "layer1", "layer2", "layer3", "layer4"}),
    ],
)
def test_frozen_layers_keep_their_weights_and_statistics(trainable, learning):
    run = training(trainable=trainable, epochs=1)
    backbone = run.model.parts[0].backbone
    before = copy.deepcopy(backbone.state_dict())
    finish(run)
    changed = {
        name for name, value in backbone.state_dict().items() if not value.equal(before[name])
    }
    assert {name.split(".")[1] for name in changed} == learning
    assert changed <= backbone.learning_names()
    if trainable == 2:
        assert len({name.rpartition(".")[0] for name in changed}) == 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnet50.tv_in1k", 415_440_018),
        ("vgg16.tv_in1k", 107_158_674),
        ("mobilenetv1_100.ra4_e3600_r224_in1k", 209_919_122),
    ],
)
def test_the_papers_trainable_parameter_counts(name, expected):
    phase = Configuration({"head": {"pool": "flatten", "hidden": [4096, 1072]}}).last
    with torch.device("meta"):
        backbone = Backbone(name, 224).configure(phase)
        trunk = Trunk(backbone.channels, backbone(torch.zeros(1, 1, 224, 224)).shape[1], backbone)
        model = Classifier([trunk], phase.head, 1, 2)
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == expected


NAMED = {
    b for n in presets() for one in load_sweep(n, "x").space.examples for b in one.last.backbones
}
OTHERS = [
    "vit_tiny_patch16_224",
    "swin_tiny_patch4_window7_224",
    "convnext_atto",
    "deit_tiny_distilled_patch16_224",
]


@pytest.mark.parametrize("name", [*sorted(NAMED), *OTHERS])
def test_every_backbone_pools_and_unfreezes(name):
    with torch.device("cpu" if name in OTHERS else "meta"):
        backbone = Backbone(name, 128)
        for pool in ("avg", "max", "flatten"):
            backbone.configure(
                Configuration({"head": {"pool": pool}, "trainable": "last_stage"}).last
            )
            width = backbone.channels * (backbone.positions if pool == "flatten" else 1)
            assert backbone(torch.zeros(2, 1, 128, 128)).shape == (2, width)
    learning = [parameter.requires_grad for parameter in backbone.parameters()]
    assert learning[-1] and not learning[0]


def test_too_small_an_image_is_the_users_to_mend():
    with pytest.raises(InputError, match="image_size"):
        Backbone("inception_v3", 32)


def test_per_image_normalisation_ignores_brightness_and_contrast():
    settings = {"normalize": "per_image", "precision": "fp32"}
    backbone = Backbone("test_resnet", 32).configure(Configuration(settings).last)
    images = torch.rand(2, 1, 32, 32)
    assert torch.allclose(backbone(images), backbone(images / 2 + 0.3), atol=1e-4)


def test_the_weighted_loss_is_the_papers():
    weights = class_weights(
        kind := LOSSES["weighted_bce"], np.array([[10, 30, 60], [90, 70, 40]]), focus=0, c=5.5
    )
    assert weights == pytest.approx(np.array([[0.9 * 5.5, 0.7, 0.4], [0.1, 0.3, 0.6]]))
    loss = StackLoss(
        kind, [Configuration({"c": 1e6}).last], np.ones((2, 2)), 0, torch.device("cpu")
    )
    logits = torch.tensor([[[-500.0, 500.0]]])
    assert loss(logits, torch.eye(2)[None, :, None]).item() == pytest.approx(
        0.5e6 * 500 + 0.5 * 500
    )


def test_a_stacked_head_is_the_papers_layers():
    head = HeadStack(Head(pool="flatten", hidden=(6, 5), batch_norm=True), 2, 4, 36, 3)
    head.initialise(FIRST_WEIGHTS)
    plain = nn.Sequential(
        *(nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 6), nn.ReLU(), nn.BatchNorm1d(6)),
        *(nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 3)),
    )
    for ours, theirs in zip(head.layers, (plain[2], plain[5], plain[7]), strict=True):
        theirs.load_state_dict({"weight": ours.weight[1], "bias": ours.bias[1]})
    maps = torch.randn(8, 4, 3, 3)
    for mode in (True, False):
        assert torch.allclose(
            head.train(mode)(maps.flatten(1))[:, 1], plain.train(mode)(maps), atol=1e-5
        )


@pytest.mark.parametrize("device", DEVICES)
def test_augmentation_belongs_to_the_image_and_the_epoch(device):
    images, rows = torch.rand(200, 1, 40, 40, device=device), np.arange(200)
    settings = Augmentation(rotate=20, zoom=0.1)
    together = augment(images, settings, 0, 3, rows)
    assert torch.allclose(together[[7]], augment(images[[7]], settings, 0, 3, rows[[7]]), atol=1e-4)
    assert not torch.allclose(together, augment(images, settings, 0, 4, rows), atol=0.1)
    flipped = augment(images, Augmentation(flip_x=True), 0, 0, rows)
    mirrored, same = (
        (flipped - other).abs().amax((1, 2, 3)) < 1e-4 for other in (images.flip(3), images)
    )
    assert (mirrored ^ same).all() and 70 < mirrored.sum() < 130
    dot = torch.zeros_like(images)
    dot[..., 20, 20] = 1
    moved = augment(dot, Augmentation(shift_x=0.25), 0, 0, rows)[:, 0, 20].argmax(1)
    assert (moved.min(), moved.max()) == (10, 30)
