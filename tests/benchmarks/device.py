"""Times `training` alone against a plain fp32 PyTorch loop, on a GPU if there is one.

    python -m tests.benchmarks.device [BACKBONE] [IMAGE_SIZE] [IMAGES]

It needs no Ray. The plain loop does not even augment.
"""

import sys
import time
from functools import partial

import numpy as np
import timm
import torch

from orchestrator.allocator import keep_freed_memory
from orchestrator.models.backbone import Backbone
from orchestrator.models.classifier import Classifier, Trunk
from orchestrator.stats.tasks import Task
from orchestrator.sweep.configuration import Configuration
from orchestrator.training.draws import initial_weights
from orchestrator.training.feeds import ImageFeed
from orchestrator.training.lanes import side_by_side
from orchestrator.training.loop import Split, Training
from orchestrator.training.probe import best_device

BATCH = 32


def plain(name, pixels, labels, device):
    device = device.place
    net = timm.create_model(name, num_classes=3).to(device)
    optimizer = torch.optim.Adam(net.parameters())
    for _ in range(2):  # the first epoch warms up
        start = time.perf_counter()
        for rows in torch.randperm(len(pixels)).split(BATCH):
            images = torch.from_numpy(pixels)[rows].to(device).expand(-1, 3, -1, -1) / 255
            loss = torch.nn.functional.cross_entropy(
                net(images), torch.from_numpy(labels)[rows].to(device)
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()
    return time.perf_counter() - start


def ours(name, pixels, labels, device):
    keep_freed_memory()
    settings = {"backbone": name, "image_size": pixels.shape[-1], "batch_size": BATCH, "epochs": 1}
    phase = Configuration(settings | {"trainable": "all", "augmentation": "light"}).last
    backbone = Backbone(name, phase.image_size).configure(phase)
    model = Classifier([Trunk(backbone.channels, backbone.channels, backbone)], phase.head, 1, 3)
    model.initialise(partial(initial_weights, 0, 0))
    rows = np.arange(len(pixels))
    feed, split = (
        ImageFeed(device.keep("pixels", pixels.__getitem__, len(pixels)), phase, 0, device),
        Split(Task(tuple("abc")), labels, 0, 0, 0, rows, rows, rows),
    )
    for _ in range(2):
        training = Training(model.to(device.place), feed, [phase], split)
        start = time.perf_counter()
        (end,) = side_by_side(device, [partial(training.advance, kind=name, checkpoint=id)], 1)
        assert end == (0, None), end
    return time.perf_counter() - start


def main(name="resnet18", size=224, images=2048):
    device, random = best_device(print), np.random.default_rng(0)
    pixels = random.integers(256, size=(int(images), 1, int(size), int(size)), dtype=np.uint8)
    labels = random.integers(3, size=len(pixels))
    theirs, own = (len(pixels) / loop(name, pixels, labels, device) for loop in (plain, ours))
    print(
        f"{device.name}, images a second: plain {theirs:.0f}, ours {own:.0f}, {own / theirs:.2f}x"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
