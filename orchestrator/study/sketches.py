"""The small pictures by which a study recognises copies, and the leaks that they show."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from PIL import Image

from orchestrator.data.audit import audit_again
from orchestrator.data.dataset import Dataset
from orchestrator.data.likeness import SKETCH, sketch, stack_sketches
from orchestrator.errors import DamagedFileError
from orchestrator.study.arrays import read_tensors
from orchestrator.study.cache import Shards, pixel_shards
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Framing


def _from_pixels(pixels: Shards) -> Iterable[bytes]:
    for shard in range(len(pixels.ranges)):
        for film in pixels.read(shard)[0]:
            yield sketch(Image.fromarray(film.transpose(1, 2, 0).squeeze()))


def read_sketches(store: Store) -> np.ndarray | None:
    """Those that were stored, or else ones drawn from the cached pixels."""
    if store.sketches.exists():
        try:
            return read_tensors(store.sketches)["sketches"]
        except DamagedFileError:
            store.set_aside(store.sketches)  # so that the next run draws them again
    cached = (store.cache / f"pixels/{store.info['key']}").files()
    sizes = {int(name.partition("x")[0]) for name in cached if name[0].isdigit()}
    for size in sorted((size for size in sizes if size >= SKETCH), reverse=True):
        with suppress(DamagedFileError):
            return stack_sketches(_from_pixels(pixel_shards(store, store.info, Framing(size))))
    return None


def read_audited(store: Store) -> Dataset:
    """The data set. If older rules made its folds, the audit says what today's rules find."""
    dataset = store.read_dataset()
    if "leaked" in dataset.info["audit"]:
        return dataset
    return audit_again(dataset, read_sketches(store))
