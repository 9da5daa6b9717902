"""The work that Ray Data does, one shard at a time: decoding images and computing views."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from orchestrator.data.scan import refuse_changed, scan
from orchestrator.scheduling.views import View
from orchestrator.storage import Location
from orchestrator.study.arrays import write_shard
from orchestrator.study.cache import Shards, pixel_shards, view_shards
from orchestrator.study.store import Store, write_table
from orchestrator.sweep.configuration import Framing
from orchestrator.work.worker import claim_device, require_sight

if TYPE_CHECKING:
    from orchestrator.models.backbone import Backbone
    from orchestrator.training.devices import Device


@dataclass(eq=False)
class DecodeJob:
    shard: int
    files: list[str]
    masks: list[str | None]  # one for each, or none
    pixels: dict[Framing, Shards]
    channels: int
    witness: str | None  # a file of the data that the driver has seen
    facts_file: Location | None = None  # when the study first reads its images
    digests: list[dict[str, str]] | None = None  # what it read then

    def __call__(self, store: Store) -> None:
        if self.witness:
            require_sight("the data", self.witness)
        facts, pixels = scan(self.files, list(self.pixels), self.channels, self.masks)
        if self.digests:
            refuse_changed(self.files, facts, self.digests)
        for framing, shards in self.pixels.items():
            write_shard(shards.file(self.shard), pixels[framing], {})
        if self.facts_file:
            write_table(self.facts_file, pd.DataFrame(facts))


@dataclass(eq=False)
class ViewJob:
    view: View
    epoch: int | None
    shard: int
    threads: int
    gpus: float
    # A worker keeps the backbone of its last job, since the next one usually wants it too.
    _loaded: ClassVar[dict[Any, tuple["Backbone", "Device"]]] = {}

    def __call__(self, store: Store) -> None:
        from orchestrator.models.assembly import load_backbone
        from orchestrator.models.hardware import resolve_precision
        from orchestrator.training.feeds import ImageFeed
        from orchestrator.training.scoring import compute_view

        phase = self.view.phase
        if (key := (self.view.folder(None), self.threads, self.gpus)) not in self._loaded:
            self._loaded.clear()
            device = claim_device(self.threads, self.gpus)
            backbone = load_backbone(store.backbones, self.view.backbone, phase).to(device.place)
            self._loaded[key] = backbone, device
        backbone, device = self._loaded[key]
        pixels = pixel_shards(store, store.info, phase.framing)
        feed = ImageFeed(device.reader(pixels.take), phase, store.folds.seed, device)
        start, rows = device.clock(), np.array(pixels.ranges[self.shard])
        features = compute_view(backbone, feed, rows, self.epoch, self.view.cut)
        facts = {
            "seconds": device.clock() - start,
            "precision": resolve_precision(phase.precision, device.place),
        }
        write_shard(
            view_shards(store, self.view.folder(self.epoch)).file(self.shard), features, facts
        )
