"""Each setting against the library routine or the plain loop that it stands for."""

import cv2
import numpy as np
import pytest
import timm.optim
import torch
from PIL import Image, ImageOps
from torch.nn import functional
from torchvision.ops import sigmoid_focal_loss
from torchvision.transforms import functional as transforms

import orchestrator
from orchestrator.data.framing import frame, unframe
from orchestrator.stats.tasks import Task
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Augmentation, Configuration, Framing
from orchestrator.training import augmentation, draws
from orchestrator.training.losses import StackLoss
from tests.support import assert_same_predictions, probabilities, tiny_sweep
from tests.training.test_parts import finish, training


@pytest.mark.parametrize("name", ["cross_entropy", "weighted_bce", "focal"])
@pytest.mark.parametrize("amounts", [(0, 0), (0, 0.2)])
def test_losses_and_label_smoothing(name, amounts):
    task, labels, logits = Task(("a", "b", "c")), np.array([0, 1, 2, 2]), torch.randn(4, 2, 3)
    phases = [Configuration({"loss": name, "c": 3, "label_smoothing": one}).last for one in amounts]
    sides = torch.tensor(task.sides(labels)).float()
    ours = StackLoss(task.loss(name), phases, sides.sum(1).numpy(), 0, torch.device("cpu"))
    found = ours(logits, sides.transpose(0, 1)[:, :, None])
    c, share, truth = torch.tensor([3.0, 1, 1]), sides[0].mean(0), sides[0]
    for member, amount in enumerate(amounts):
        own, soft = logits[:, member], truth * (1 - amount) + amount / 2
        expected = {
            "cross_entropy": functional.cross_entropy(
                own, torch.tensor(labels), c, reduction="sum", label_smoothing=amount
            ),
            "weighted_bce": functional.binary_cross_entropy_with_logits(
                own, soft, torch.where(truth > 0, c * (1 - share), share), reduction="sum"
            ),
            "focal": (sigmoid_focal_loss(own, soft, alpha=-1) * torch.where(truth > 0, c, 1)).sum(),
        }
        assert found[member].item() == pytest.approx(expected[name].item(), rel=1e-5)


def test_warmup_and_layer_decay_equal_a_plain_loop():
    settings = {
        "trainable": "all",
        "optimizer": "sgd",
        "loss": "cross_entropy",
        "epochs": 2,
        "lr": 0.01,
    }
    ours, plain = (training(**settings, warmup=1.5, layer_decay=0.8) for _ in range(2))
    plain.model.load_state_dict(ours.model.state_dict())
    finish(ours)
    model, (branch,) = plain.model.train(), plain.model.parts
    groups = timm.optim.param_groups_layer_decay(branch.backbone.net, 0, layer_decay=0.8)
    groups.append({"params": list(branch.head.parameters()), "lr_scale": 1})
    assert min(group["lr_scale"] for group in groups) < 0.5
    optimizer, steps, size = (
        torch.optim.SGD(groups, momentum=0.9),
        plain.run.steps_per_epoch,
        plain.run.batch_size,
    )
    for epoch in range(2):
        order = draws.batch_order(0, 0, epoch, plain.split.train)
        batches = np.split(order, range(size, size * steps, size))
        for step, (rows, read) in enumerate(
            zip(batches, plain.feed.read(batches, None), strict=True)
        ):
            for group in optimizer.param_groups:
                group["lr"] = (
                    0.01 * group["lr_scale"] * min(1, (epoch * steps + step + 1) / (1.5 * steps))
                )
            optimizer.zero_grad()
            logits = model(plain.feed.inputs(read))[:, 0]
            functional.cross_entropy(logits, torch.tensor(plain.split.labels[rows])).backward()
            optimizer.step()
    held = plain.split.validation
    assert ours.predict(held) == pytest.approx(plain.predict(held), abs=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_tones_equal_torchvisions_and_belong_to_the_image(channels):
    images, rows = torch.rand(6, channels, 8, 8), np.arange(10, 16)
    settings = Augmentation(brightness=0.4, contrast=0.3, gamma=0.2)
    ours, (factors,) = (
        augmentation.augment(images, settings, 0, 2, rows),
        augmentation.drawn(settings, 0, 2, rows),
    )
    assert (abs(factors - 1) <= settings.tones).all() and factors.std(0).min() > 0.03
    for image, found, (brightness, contrast, gamma) in zip(
        images, ours, factors.tolist(), strict=True
    ):
        image = transforms.adjust_contrast(
            transforms.adjust_brightness(image, brightness), contrast
        )
        assert torch.allclose(found, transforms.adjust_gamma(image, gamma), atol=1e-5)
    assert torch.equal(ours[3:4], augmentation.augment(images[3:4], settings, 0, 2, rows[3:4]))


def test_resize_and_equalize_equal_the_libraries():
    film = Image.fromarray(np.random.default_rng(0).integers(40, 160, (60, 90), np.uint8))
    plain = film.resize((48, 48))
    expected = {
        ("pad", "none"): ImageOps.pad(film, (48, 48)),
        ("crop", "none"): ImageOps.fit(film, (48, 48)),
        ("stretch", "histogram"): ImageOps.equalize(plain),
        ("stretch", "clahe"): cv2.createCLAHE(2.0, (8, 8)).apply(np.asarray(plain)),
    }
    for how, image in expected.items():
        np.testing.assert_array_equal(frame(film, Framing(48, *how), 1)[0], image)
    assert not frame(film, Framing(48, "pad", "clahe"), 1)[0, :8].any()


@pytest.mark.parametrize("resize", ["stretch", "pad", "crop"])
def test_a_map_goes_back_to_its_place_on_the_film(resize):
    film, framing = np.zeros((60, 120), np.uint8), Framing(60, resize)
    film[10:20, 70:80] = 255
    heat = frame(Image.fromarray(film), framing, 1)[0].astype(np.float32)
    assert np.argwhere(unframe(heat, framing, (120, 60)) > 127).mean(0) == pytest.approx(
        [14.5, 37], abs=1
    )


def test_preprocessing_is_shared_and_travels_with_the_model(own_phantoms, tmp_path, here):
    for file in own_phantoms.glob("*/*.png"):
        Image.open(file).resize((80, 56)).save(file)
    axes = {
        "resize": ["stretch", "pad"],
        "equalize": ["none", "clahe"],
        "label_smoothing": [0, 0.1],
    }
    sweep = tiny_sweep(own_phantoms, **axes, augmentation={"gamma": 0.3})
    report = orchestrator.run(
        sweep | {"validation": {"folds": 2, "test": 0.2}}, study := tmp_path / "study"
    )
    assert [(len(stack.fits), bool(stack.views)) for stack in here] == [(2, True)] * 8
    assert report.leaderboard.log_loss.nunique() == 8
    name = report.leaderboard.query("resize == 'pad' and equalize == 'clahe'").config_id.iloc[0]
    sealed = probabilities(orchestrator.report(study, configs=[name]), name, "test").droplevel(0)
    orchestrator.export(study, tmp_path / "model", config=name, calibrate=False)
    found = (
        orchestrator.predict(tmp_path / "model", own_phantoms).set_index("image").filter(like="p_")
    )
    assert_same_predictions(found.loc[sealed.index], sealed)


def test_fractions_are_nested_patients_and_give_a_paired_curve(phantoms, tmp_path, here):
    report = orchestrator.run(tiny_sweep(phantoms, fraction=[0.1, 0.5, 1], lr=0.03), tmp_path)
    folds = Store.open(tmp_path).folds
    rows = [folds.rows_for(Configuration({"fraction": one}).last, 1)[0] for one in (0.1, 0.5, 1)]
    few, half, every = (set(folds.groups[some]) for some in rows)
    assert few < half < every and len(half) == pytest.approx(len(every) / 2, abs=2)
    assert set(folds.labels[rows[0]]) == {0, 1, 2}
    assert np.isin(folds.groups[rows[2]], list(half)).sum() == len(rows[1])
    curve, auc = (
        report.table("fractions"),
        report.leaderboard.set_index("fraction").auc.sort_index(),
    )
    assert curve.difference.tolist() == pytest.approx((auc - auc[1]).tolist())
    assert (curve.difference_low < curve.difference_high).tolist() == [True, True, False]
    with pytest.raises(orchestrator.InputError, match="learning curve"):
        orchestrator.resume(tmp_path, overrides=["search.race=true"])
    assert "More training data" in (tmp_path / "report/index.html").read_text()
