"""Times `predict` against a plain fp32 timm loop over the same fold models.

    python -m tests.benchmarks.predict MODEL IMAGES [--fast]

The model must have one backbone and a linear head. Imports are left out on both sides.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

import orchestrator.inference.export
import orchestrator.inference.prediction
from orchestrator.study.arrays import with_prefix


@torch.inference_mode()
def plain_loop(folder, files):
    (about,) = json.loads((folder / "model.json").read_text())["members"]
    (backbone,), size = about["backbones"], about["preprocessing"]["image_size"]
    pixels = np.stack([Image.open(file).convert("L").resize((size, size)) for file in files])
    start, total = load_file(folder / backbone["file"]), 0
    images = (torch.tensor(pixels)[:, None] / 255 - start["mean"]) / start["std"]
    for number in about["folds"]:
        tensors = load_file(folder / f"fold-{number}.safetensors")
        fold = with_prefix(tensors, f"{about['config_id']}/branches.0.")
        net = timm.create_model(backbone["name"], num_classes=0).eval()
        net.load_state_dict(with_prefix(start, "net.") | with_prefix(fold, "backbone.net."))
        features = torch.cat([net(batch) for batch in images.split(32)])
        logits = features @ fold["head.layers.0.weight"].T + fold["head.layers.0.bias"]
        scores = logits.exp() if about["settings"]["loss"] == "cross_entropy" else logits.sigmoid()
        total += scores / scores.sum(1, keepdim=True)
    return (total / len(about["folds"])).numpy()


def main(model, images, *flags):
    start = time.perf_counter()
    ours = orchestrator.predict(model, images, fast="--fast" in flags)
    middle = time.perf_counter()
    theirs = plain_loop(Path(model), [Path(images, name) for name in ours.image])
    own, plain = middle - start, time.perf_counter() - middle
    gap = np.abs(ours.filter(like="p_").to_numpy() - theirs).max()
    print(
        f"{len(ours)} images: plain {plain:.1f} s, ours {own:.1f} s, {plain / own:.2f}x; "
        f"largest gap {gap:.1e}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
