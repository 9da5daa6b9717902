"""The baseline: the script that an expert would write on Ray Tune for one of our sweep files.

One trial per configuration on reused actors, images decoded once, bf16 where the hardware has it,
channels-last, fused optimizers, and frozen features computed once when nothing is augmented.
On a GPU, eight trials share the device and keep the pixels on it, and heads train on the cores.
It borrows only Ray's private start-up and the named augmentations from the product.

    python tests/benchmarks/expert.py SWEEP DATA [training-key=VALUE ...]
"""

import copy
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
import yaml
from PIL import Image
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from orchestrator.execution.privacy import private_ray
from orchestrator.sweep.catalog import AUGMENTATIONS

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
BF16 = CUDA or bool(re.search(r"(avx512|amx)_bf16", Path("/proc/cpuinfo").read_text()))
TRIALS_ON_A_GPU = 8
DEFAULTS = {"trainable": "head", "augmentation": "none", "image_size": 224, "epochs": 10, "c": 1}


def make_optimizer(name, parameters, lr):
    if name == "sgd":
        return torch.optim.SGD(parameters, lr, momentum=0.9, fused=True)
    if name == "adam":
        return torch.optim.Adam(parameters, lr, eps=1e-7, fused=True)
    if name == "rmsprop":
        return torch.optim.RMSprop(parameters, lr, alpha=0.9, eps=1e-7)
    return torch.optim.Adadelta(parameters, lr, rho=0.95, eps=1e-7)


def augment(images, settings):
    def spread(key):
        return (torch.rand(len(images), device=DEVICE) * 2 - 1) * settings.get(key, 0)

    angle, zoom = torch.deg2rad(spread("rotate")), 1 + spread("zoom")
    cos, sin = angle.cos() * zoom, angle.sin() * zoom
    theta = torch.stack([cos, -sin, 2 * spread("shift_x"), sin, cos, 2 * spread("shift_y")], 1)
    grid = F.affine_grid(theta.view(-1, 2, 3), images.shape, align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def embed(backbone, pixels, augmentation=None):
    images = pixels[:, None] / 255
    if augmentation:
        images = augment(images, augmentation)
    images = ((images - backbone.mean) / backbone.std).contiguous(memory_format=torch.channels_last)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=BF16):
        return backbone(images).float()


@torch.no_grad()
def embed_all(backbone, pixels):
    backbone.eval()
    size = 64 if CUDA else 16
    return torch.cat([embed(backbone, pixels[i : i + size]) for i in range(0, len(pixels), size)])


def learning_modules(backbone, trainable):
    if trainable == "last_stage":  # of a ResNet
        return [backbone.layer4]
    return [backbone] if trainable == "all" else []


def train(settings, backbone, head, inputs, labels, rows, focus):
    """One phase. `backbone` is None when `inputs` are already features."""
    augmentation = AUGMENTATIONS.get(str(settings["augmentation"]), settings["augmentation"])
    class_weights = torch.ones(head.out_features, device=labels.device)
    class_weights[focus] = settings["c"]
    parameters = list(head.parameters())
    if backbone is not None:
        backbone.eval().requires_grad_(False)
        for module in learning_modules(backbone, settings["trainable"]):
            parameters += module.train().requires_grad_().parameters()
    optimizer = make_optimizer(settings["optimizer"], parameters, settings["lr"])
    for _ in range(settings["epochs"]):
        order = torch.from_numpy(np.random.permutation(rows)).to(labels.device)
        for batch in order.split(settings["batch_size"]):
            if backbone is None:
                features = inputs[batch]
            else:
                features = embed(backbone, inputs[batch], augmentation)
            loss = F.cross_entropy(head(features), labels[batch], class_weights, reduction="sum")
            optimizer.zero_grad()
            (loss / len(batch)).backward()
            optimizer.step()


def is_fixed(settings):
    return settings["trainable"] == "head" and settings["augmentation"] == "none"


def fit(config, backbone, pixels, features, labels, rows, held, focus):
    width = features.shape[1] if backbone is None else backbone.num_features
    head = torch.nn.Linear(width, int(labels.max()) + 1).to(labels.device)
    settings = dict(config)
    for changes in [{}, *config.get("then", ())]:
        settings |= changes
        features = features if is_fixed(settings) else None
        given = (backbone, head, pixels) if features is None else (None, head, features)
        train(settings, *given, labels, rows, focus)
    features = embed_all(backbone, pixels[held]) if features is None else features[held]
    with torch.no_grad():
        return head(features).softmax(1).nan_to_num(1 / head.out_features).cpu().numpy()


def trial(config, backbones, pixels, features, labels, folds, focus):
    from ray import tune

    torch.manual_seed(0)
    np.random.seed(0)
    name = config["backbone"]
    device = DEVICE if backbones else "cpu"
    targets = torch.tensor(labels, device=device)
    fixed = torch.tensor(features[name], device=device) if features else None
    pixels = torch.tensor(pixels, device=device) if backbones else None
    predicted, aucs = np.zeros_like(labels), []
    for rows, held in folds:
        backbone = backbones and copy.deepcopy(backbones[name]).to(device)
        scores = fit(config, backbone, pixels, fixed, targets, rows, held, focus)
        predicted[held] = scores.argmax(1)
        aucs.append(np.mean([roc_auc_score(labels[held] == k, s) for k, s in enumerate(scores.T)]))
    accuracy, kappa = np.mean(predicted == labels), cohen_kappa_score(labels, predicted)
    tune.report({"auc": np.mean(aucs), "accuracy": accuracy, "kappa": kappa})


def space(settings):
    from ray import tune

    axes = {k: tune.grid_search(v) if isinstance(v, list) else v for k, v in settings.items()}
    return axes | ({"then": list(map(space, settings["then"]))} if "then" in settings else {})


def create(name, pretrained):
    net = timm.create_model(name, pretrained, num_classes=0)
    for key in ("mean", "std"):
        net.register_buffer(key, torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1))
    return net.to(memory_format=torch.channels_last)


def main(sweep_file, data, *overrides):
    sweep = yaml.safe_load(Path(sweep_file).read_text())
    settings = (
        DEFAULTS
        | sweep["training"]
        | {key: yaml.safe_load(value) for key, value in (item.split("=") for item in overrides)}
    )
    settings["lr"] = [float(lr) for lr in np.atleast_1d(settings["lr"])]
    files = sorted(Path(data).glob("*/*"))
    classes, labels = np.unique([file.parent.name for file in files], return_inverse=True)
    patients = [re.sub(r"^(\d{8})_\d{3}.*", r"\1", file.name) for file in files]
    count = sweep.get("validation", {}).get("folds", 5)
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=0)
    folds = list(splitter.split(files, labels, patients))
    focus = next(k for k, name in enumerate(classes) if "covid" in name.lower())
    size = (settings["image_size"],) * 2
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pixels = np.stack(list(pool.map(lambda f: Image.open(f).convert("L").resize(size), files)))

    backbones = {
        str(name): create(name, settings.get("pretrained", True))
        for name in np.atleast_1d(settings["backbone"])
    }
    features = {}
    if is_fixed(settings):
        on_device = torch.tensor(pixels, device=DEVICE)
        for name, net in backbones.items():
            features[name] = embed_all(net.to(DEVICE), on_device).cpu().numpy()
        if "then" not in settings:
            backbones = pixels = None

    with private_ray() as scratch:
        import ray
        from ray import tune

        ray.init(address="local", include_dashboard=False)
        shared = {"backbones": backbones, "pixels": pixels, "features": features}
        trainable = tune.with_parameters(trial, **shared, labels=labels, folds=folds, focus=focus)
        share = 1 / TRIALS_ON_A_GPU if CUDA and backbones else 0
        results = tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": share}),
            param_space=space(settings),
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(scratch / "tune"), verbose=0),
        ).fit()
        table = results.get_dataframe().sort_values("auc", ascending=False)
        ray.shutdown()
    assert not results.errors
    axes = [f"config/{key}" for key, value in settings.items() if isinstance(value, list)]
    print(
        table[[*(axis for axis in axes if axis != "config/then"), "auc", "accuracy", "kappa"]]
        .head(3)
        .to_string(index=False)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
