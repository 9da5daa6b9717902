"""A study's predictions against a loop that shares only its random draws with the product."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional

import orchestrator
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Augmentation
from orchestrator.training import draws
from orchestrator.training.augmentation import transforms
from tests.support import assert_same_predictions, probabilities, tiny_sweep

AUGMENTATION = {"rotate": 10, "shift_x": 0.1, "zoom": 0.15, "flip_x": True}
OPTIMIZERS = {
    "sgd": lambda p, **o: torch.optim.SGD(p, momentum=0.9, **o),
    "adadelta": lambda p, **o: torch.optim.Adadelta(p, rho=0.95, eps=1e-7, **o),
    "adam": lambda p, **o: torch.optim.Adam(p, eps=1e-7, **o),
    "adamw": lambda p, **o: torch.optim.AdamW(p, eps=1e-7, **o),
    "rmsprop": lambda p, **o: torch.optim.RMSprop(p, alpha=0.9, eps=1e-7, **o),
}
FOLD = 1


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("weights") / "net.safetensors"
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), file)
    return str(file)


def plain_fit(folder, images, row, weights):
    pictures = [
        Image.open(folder / name).resize((32, 32), Image.Resampling.BICUBIC)
        for name in images.image
    ]
    pixels = torch.tensor(np.stack(pictures))[:, None] / 255
    classes, labels = np.unique(images.label, return_inverse=True)
    train, held = np.flatnonzero(images.fold != FOLD), np.flatnonzero(images.fold == FOLD)
    net = timm.create_model("test_resnet", checkpoint_path=weights)
    net.reset_classifier(0)
    mean, std = (torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))

    def pooled(x):
        if "stages" not in row.head:
            return net((x - mean) / std)
        maps = net.forward_intermediates((x - mean) / std, intermediates_only=True)
        return torch.cat([one.mean((2, 3)) for one in maps], 1)

    with torch.no_grad():
        net.eval()
        plain = pooled(pixels[train])
    centre, spread, width = 0, 1, plain.shape[1]
    if "stages" in row.head:
        centre, spread = plain.mean(0), (plain.var(0, correction=0) + 1e-5).sqrt()
    head = torch.nn.Linear(width, 3)
    head.load_state_dict(
        {"weight": draws.initial_weights(0, FOLD, 0, 3, width), "bias": torch.zeros(3)}
    )
    learning = {"head": head, "last_stage": net.layer4, "all": net}[row.trainable]
    parameters = list(dict.fromkeys([*head.parameters(), *learning.parameters()]))
    optimizer = OPTIMIZERS[row.optimizer](parameters, lr=row.lr, weight_decay=row.weight_decay)
    net.requires_grad_(False)
    learning.train("stages" not in row.head).requires_grad_(True)
    share = torch.tensor(np.bincount(labels[train]) / len(train), dtype=torch.float32)
    c = torch.tensor([row.c if "covid" in name else 1 for name in classes], dtype=torch.float32)
    for epoch in range(row.epochs):
        order = draws.batch_order(0, FOLD, epoch, train)
        batches = [order[i : i + row.batch_size] for i in range(0, len(order), row.batch_size)]
        for rows in batches:
            theta = transforms(
                Augmentation(**AUGMENTATION), draws.augmentation_draws(0, epoch, rows)
            )
            grid = functional.affine_grid(
                torch.tensor(theta), pixels[rows].shape, align_corners=False
            )
            x = functional.grid_sample(
                pixels[rows], grid, padding_mode="border", align_corners=False
            )
            logits, y = head((pooled(x) - centre) / spread), torch.tensor(labels[rows])
            if row.loss == "cross_entropy":
                loss = functional.cross_entropy(logits, y, weight=c, reduction="sum")
            else:
                y, p = functional.one_hot(y, 3), logits.sigmoid()
                loss = -(c * (1 - share) * y * p.log() + share * (1 - y) * (1 - p).log()).sum()
            optimizer.zero_grad()
            (loss / len(rows)).backward()
            optimizer.step()
    with torch.no_grad():
        net.eval()
        logits = head((pooled(pixels[held]) - centre) / spread)
    scores = logits.exp() if row.loss == "cross_entropy" else logits.sigmoid()
    return (scores / scores.sum(1, keepdim=True)).numpy()


def compare(sweep, phantoms, weights, folder):
    report = orchestrator.run(sweep, folder)
    images = Store.open(folder).read_dataset().images
    for row in report.leaderboard.itertuples():
        ours = (
            probabilities(report, row.config_id).droplevel(0).loc[images.image[images.fold == FOLD]]
        )
        assert ours.to_numpy() == pytest.approx(
            plain_fit(phantoms, images, row, weights), abs=1e-4
        ), row
    return report


def test_a_stack_on_shared_views(phantoms, weights, tmp_path, here):
    sweep = tiny_sweep(
        phantoms, pretrained=weights, augmentation=AUGMENTATION, c=2.5, lr=[1e-2, 1e-3]
    )
    sweep["training"] |= {"optimizer": list(OPTIMIZERS), "weight_decay": [0, 0.05]}
    sweep["training"] |= {"loss": ["weighted_bce", "cross_entropy"]}
    report = compare(sweep, phantoms, weights, tmp_path)
    assert [(len(pack.fits), bool(pack.views)) for pack in here] == [(20, True)] * 6
    assert report.leaderboard.log_loss.nunique() > 30


def test_full_fine_tuning(phantoms, weights, tmp_path, here):
    sweep = tiny_sweep(phantoms, pretrained=weights, augmentation=AUGMENTATION, trainable="all")
    sweep["training"] |= {"optimizer": "sgd", "lr": 1e-4, "epochs": 1, "batch_size": 32}
    compare(sweep, phantoms, weights, tmp_path)


def test_all_stages_and_a_last_stage_on_shared_early_stages(phantoms, weights, tmp_path, here):
    sweep = tiny_sweep(phantoms, pretrained=weights, augmentation=AUGMENTATION, optimizer="sgd")
    sweep["training"] |= {"trainable": ["head", "last_stage"], "head": {"pool": ["avg", "stages"]}}
    sweep["training"] |= {"lr": [1e-5, 1e-4], "epochs": 1, "batch_size": 32}
    compare(sweep, phantoms, weights, tmp_path)
    assert {(p.phase.trainable, p.views[0].cut) for p in here} == {
        ("head", None),
        ("last_stage", 3),
    }


@pytest.mark.parametrize("backbone", ["test_vit", "test_efficientnet", "test_convnext"])
def test_sharing_early_stages_changes_nothing(phantoms, tmp_path, here, backbone):
    sweep = tiny_sweep(phantoms, backbone=backbone, trainable="last_stage", optimizer="sgd")
    sweep["training"] |= {"lr": 1e-4, "epochs": 1, "then": [{"trainable": 1, "epochs": 2}]}
    shared = orchestrator.run(sweep, tmp_path / "shared", overrides=["validation.folds=1"])
    own = orchestrator.run(
        sweep, tmp_path / "own", overrides=["validation.folds=1", "resources.cache_gb=0"]
    )
    assert [bool(pack.views) for pack in here] == [True, True, False, False]
    assert_same_predictions(probabilities(shared), probabilities(own))


HEADS = ["linear", {"pool": "flatten", "hidden": [16, 8], "batch_norm": True, "dropout": 0.3}]


@pytest.mark.parametrize("head", HEADS)
def test_a_result_is_the_same_alone_in_a_grid_and_without_a_cache(phantoms, tmp_path, here, head):
    alone = tiny_sweep(
        phantoms,
        head=head,
        augmentation="light",
        optimizer="sgd",
        lr=1e-3,
        early_stopping=1,
        epochs=4,
    )
    report = orchestrator.run(alone, tmp_path / "alone")
    grid = ["training.optimizer=[adam, sgd]", "training.lr=[1e-2, 1e-3]", "training.c=[3, 1]"]
    grid.append("training.early_stopping=[1, 3]")
    for name, overrides in (("grid", grid), ("uncached", ["resources.cache_gb=0"])):
        other = orchestrator.run(alone, tmp_path / name, overrides=overrides)
        assert_same_predictions(
            probabilities(report), probabilities(other, report.summary["leader"])
        )
    assert not here[-1].views


@pytest.mark.parametrize("head", HEADS)
def test_a_diverging_member_harms_no_other(phantoms, tmp_path, here, head):
    sweep = tiny_sweep(phantoms, head=head, optimizer="sgd", lr=1e-3)
    alone = orchestrator.run(sweep, tmp_path / "alone")
    here.clear()
    mixed = orchestrator.run(
        sweep, tmp_path / "mixed", overrides=["training.c=[1, 1e38]", "training.lr=[1e-3, 1e38]"]
    )
    assert {len(pack.fits) for pack in here} == {4}
    board = mixed.leaderboard
    assert board.status[(board.c > 1) & (board.lr > 1)].tolist() == ["diverged"]
    assert_same_predictions(probabilities(alone), probabilities(mixed, alone.summary["leader"]))
    orchestrator.resume(tmp_path / "mixed")
    assert len(here) == 3  # a diverged fit is a result


def test_accumulating_gradients_changes_nothing_without_batch_norm(phantoms, tmp_path, here):
    sweep = tiny_sweep(
        phantoms, backbone="test_vit", trainable="all", optimizer="sgd", micro_batch=[0, 5]
    )
    sweep["training"]["head"] = {"hidden": [8], "dropout": 0.2}
    report = orchestrator.run(sweep, tmp_path, overrides=["validation.folds=1"])
    whole, parts = (
        probabilities(report, name).droplevel(0) for name in report.leaderboard.config_id
    )
    assert_same_predictions(whole, parts)
