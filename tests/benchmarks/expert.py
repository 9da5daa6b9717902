"""The baseline: the script that an expert would write on Ray Tune for one of our sweep files.

One trial per configuration on reused actors, images decoded once, bf16 where the hardware has it,
channels-last, fused optimizers, and frozen features computed once when nothing is augmented.
On a GPU, eight trials share the device and keep the pixels on it, and heads train on the cores.
It borrows only Ray's private start-up and the named augmentations from the product.

    python tests/benchmarks/expert.py SWEEP DATA [training-key=VALUE ...] [asha=WAY] [curves=FILE]

`asha` adds Tune's ASHA scheduler at its usual settings, in either way of cross-validating under it:
`together` trains all folds an epoch at a time and reports their mean, and `in_turn` trains fold
after fold and reports after every epoch. `curves` writes every epoch's held-out predictions.
"""

import copy
import math
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
import yaml
from PIL import Image
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from torch.optim.lr_scheduler import CosineAnnealingLR

from orchestrator.execution.privacy import private_ray
from orchestrator.sweep.catalog import AUGMENTATIONS

CUDA = torch.cuda.is_available()
DEVICE = "cuda" if CUDA else "cpu"
BF16 = CUDA or bool(re.search(r"(avx512|amx)_bf16", Path("/proc/cpuinfo").read_text()))
TRIALS_ON_A_GPU = 8
DEFAULTS = {"trainable": "head", "augmentation": "none", "image_size": 224, "epochs": 10, "c": 1}
DEFAULTS |= {"label_smoothing": 0, "equalize": "none"}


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
        return backbone.forward_features(images).mean((2, 3)).float()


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
    """One phase, yielding after each epoch. `backbone` is None when `inputs` are features."""
    augmentation = AUGMENTATIONS.get(str(settings["augmentation"]), settings["augmentation"])
    class_weights = torch.ones(head.out_features, device=labels.device)
    class_weights[focus] = settings["c"]
    parameters, learning = list(head.parameters()), []
    if backbone is not None:
        backbone.eval().requires_grad_(False)
        for module in (learning := learning_modules(backbone, settings["trainable"])):
            parameters += module.requires_grad_().parameters()
    optimizer = make_optimizer(settings["optimizer"], parameters, settings["lr"])
    steps = settings["epochs"] * math.ceil(len(rows) / settings["batch_size"])
    cosine = settings.get("schedule") == "cosine" and CosineAnnealingLR(optimizer, steps)
    for _ in range(settings["epochs"]):
        for module in learning:
            module.train()
        order = torch.from_numpy(np.random.permutation(rows)).to(labels.device)
        for batch in order.split(settings["batch_size"]):
            if len(batch) == 1 and learning:  # batch norm needs two
                continue
            if backbone is None:
                features = inputs[batch]
            else:
                features = embed(backbone, inputs[batch], augmentation)
            if labels.ndim == 1:
                loss = F.cross_entropy(
                    head(features),
                    labels[batch],
                    class_weights,
                    reduction="sum",
                    label_smoothing=settings["label_smoothing"],
                )
            else:
                loss = F.binary_cross_entropy_with_logits(
                    head(features), labels[batch], reduction="sum", pos_weight=class_weights
                )
            optimizer.zero_grad()
            (loss / len(batch)).backward()
            optimizer.step()
            if cosine:
                cosine.step()
        yield


def outputs(labels):
    return int(labels.max()) + 1 if labels.ndim == 1 else labels.shape[1]


def is_fixed(settings):
    return settings["trainable"] == "head" and settings["augmentation"] == "none"


def fit(config, backbone, pixels, features, labels, rows, held, focus):
    """After each epoch, it yields a function that scores the held-out images."""

    @torch.no_grad()
    def score():
        inputs = embed_all(backbone, pixels[held]) if features is None else features[held]
        scores = head(inputs).softmax(1) if labels.ndim == 1 else head(inputs).sigmoid()
        return scores.nan_to_num(1 / head.out_features).cpu().numpy()

    width = features.shape[1] if backbone is None else backbone.num_features
    head = torch.nn.Linear(width, outputs(labels)).to(labels.device)
    settings = dict(config)
    for changes in [{}, *config.get("then", ())]:
        settings |= changes
        features = features if is_fixed(settings) else None
        given = (backbone, head, pixels) if features is None else (None, head, features)
        yield from (score for _ in train(settings, *given, labels, rows, focus))


def auc(labels, scores):
    return roc_auc_score(np.eye(scores.shape[1])[labels] if labels.ndim == 1 else labels, scores)


def rounds(fits, asha):
    """Each yields the folds that have just been scored, with their scores."""
    if asha == "together":
        for scorers in zip(*fits, strict=True):
            yield {fold: score() for fold, score in enumerate(scorers)}
    elif asha == "in_turn":
        yield from ({fold: score()} for fold, epochs in enumerate(fits) for score in epochs)
    else:
        yield {fold: list(epochs)[-1]() for fold, epochs in enumerate(fits)}


def trial(config, backbones, pixels, features, labels, folds, focus, asha, curves):
    from ray import tune

    torch.manual_seed(0)
    np.random.seed(0)
    name = config["backbone"]
    device = DEVICE if backbones else "cpu"
    targets = torch.tensor(labels, device=device)
    fixed = torch.tensor(features[name, config["equalize"]], device=device) if features else None
    pixels = torch.tensor(pixels, device=device) if backbones else None
    copies = (backbones and copy.deepcopy(backbones[name]).to(device) for _ in folds)
    fits = (
        fit(config, backbone, pixels, fixed, targets, *fold, focus)
        for backbone, fold in zip(copies, folds, strict=True)
    )
    scores, aucs, every = np.zeros((len(labels), outputs(labels)), np.float32), {}, []
    for scored in rounds(fits, "together" if curves else asha):
        for fold, values in scored.items():
            scores[held := folds[fold][1]] = values
            aucs[fold] = auc(labels[held], values)
        every += [scores.copy()] if curves else []
        predicted = scores.argmax(1) if labels.ndim == 1 else scores > 0.5
        accuracy = np.mean(predicted == labels)
        kappa = cohen_kappa_score(labels.ravel(), predicted.ravel())
        found = {"auc": np.mean([*aucs.values()]), "accuracy": accuracy, "kappa": kappa}
        tune.report(found | ({"curves": every} if curves else {}))


def write_curves(file, results, axes, labels, patients, folds, classes):
    """In the form that `halving.py` replays."""
    places = sum(
        fold * np.isin(np.arange(len(labels)), held) for fold, (_, held) in enumerate(folds)
    )
    images = {
        "row": range(len(labels)),
        "patient": patients,
        "fold": places,
        "label": classes[labels],
    }
    pd.concat(
        pd.DataFrame(
            {axis: result.config[axis] for axis in axes}
            | {"epoch": epoch, **images}
            | dict(zip(("logit_" + classes).tolist(), np.log(scores.T + 1e-30), strict=True))
        )
        for result in results
        for epoch, scores in enumerate(result.metrics["curves"], 1)
    ).to_parquet(file, index=False)


def space(settings):
    from ray import tune

    axes = {k: tune.grid_search(v) if isinstance(v, list) else v for k, v in settings.items()}
    return axes | ({"then": list(map(space, settings["then"]))} if "then" in settings else {})


def create(name, pretrained):
    net = timm.create_model(name, pretrained, num_classes=0)
    for key in ("mean", "std"):
        net.register_buffer(key, torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1))
    return net.to(memory_format=torch.channels_last)


def clahe(pixels):
    import cv2

    return np.stack(list(map(cv2.createCLAHE(2.0, (8, 8)).apply, pixels)))


def read_labels(data):
    """Class folders, or NIH's table of findings beside its images."""
    if not (data / "Data_Entry.csv").exists():
        files = sorted(data.glob("*/*"))
        return files, *np.unique([file.parent.name for file in files], return_inverse=True)
    table = pd.read_csv(data / "Data_Entry.csv")
    marks = table["Finding Labels"].str.get_dummies().drop(columns="No Finding")
    files = [data / "images" / name for name in table["Image Index"]]
    return files, marks.columns.to_numpy(), marks.to_numpy(np.float32)


def main(sweep_file, data, *overrides):
    sweep = yaml.safe_load(Path(sweep_file).read_text())
    settings = (
        DEFAULTS
        | sweep["training"]
        | {key: yaml.safe_load(value) for key, value in (item.split("=") for item in overrides)}
    )
    asha, curves = settings.pop("asha", None), settings.pop("curves", None)
    settings["lr"] = [float(lr) for lr in np.atleast_1d(settings["lr"])]
    files, classes, labels = read_labels(Path(data))
    patients = [re.sub(r"^(\d{8})_\d{3}.*", r"\1", file.name) for file in files]
    count = sweep.get("validation", {}).get("folds", 5)
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=0)
    folds = list(splitter.split(files, labels if labels.ndim == 1 else labels.any(1), patients))
    focus = next((k for k, name in enumerate(classes) if "covid" in name.lower()), 0)
    size = (settings["image_size"],) * 2
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        pixels = np.stack(list(pool.map(lambda f: Image.open(f).convert("L").resize(size), files)))

    backbones = {
        str(name): create(name, settings.get("pretrained", True))
        for name in np.atleast_1d(settings["backbone"])
    }
    features = {}
    if is_fixed(settings):
        for way in np.atleast_1d(settings["equalize"]).tolist():
            on_device = torch.tensor(pixels if way == "none" else clahe(pixels), device=DEVICE)
            for name, net in backbones.items():
                features[name, way] = embed_all(net.to(DEVICE), on_device).cpu().numpy()
        if "then" not in settings:
            backbones = pixels = None

    with private_ray() as scratch:
        import ray
        from ray import tune

        ray.init(address="local", include_dashboard=False)
        shared = {"backbones": backbones, "pixels": pixels, "features": features}
        shared |= {"asha": asha, "curves": curves}
        scheduler = asha and tune.schedulers.ASHAScheduler(
            metric="auc",
            mode="max",
            max_t=settings["epochs"] * (count if asha == "in_turn" else 1),
            grace_period=1,
            reduction_factor=3,
        )
        trainable = tune.with_parameters(trial, **shared, labels=labels, folds=folds, focus=focus)
        share = 1 / TRIALS_ON_A_GPU if CUDA and backbones else 0
        results = tune.Tuner(
            tune.with_resources(trainable, {"cpu": 1, "gpu": share}),
            param_space=space(settings),
            tune_config=tune.TuneConfig(reuse_actors=True, scheduler=scheduler),
            run_config=tune.RunConfig(storage_path=str(scratch / "tune"), verbose=0),
        ).fit()
        table = results.get_dataframe().sort_values(["training_iteration", "auc"], ascending=False)
        ray.shutdown()
    assert not results.errors
    axes = [key for key, value in settings.items() if isinstance(value, list) and key != "then"]
    if curves:
        write_curves(curves, results, axes, labels, patients, folds, classes)
    if asha:
        print(f"{table.training_iteration.sum() * (count if asha == 'together' else 1)} epochs")
    print(
        table[[*(f"config/{axis}" for axis in axes), "auc", "accuracy", "kappa"]]
        .head(3)
        .to_string(index=False)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
