"""Finds, without PyTorch, the backbones that release 0.1.0 left random in spite of a weights file.

It loaded whichever names matched, and passed over the rest.
"""

import mmap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from orchestrator.errors import DamagedFileError
from orchestrator.storage import Location
from orchestrator.study.arrays import Tensors, read_tensors
from orchestrator.study.backbones import BackboneFacts, Backbones, file_digest
from orchestrator.study.store import Store
from orchestrator.sweep.configuration import Configuration
from orchestrator.sweep.labels import file_name


def _as_initialised(tensors: Tensors) -> list[bool]:
    """For each norm's scale and variance, whether all its values are equal, as no trained one's."""
    vectors = {name: array for name, array in tensors.items() if array.ndim == 1 and array.size > 1}
    norms = [array for name, array in vectors.items() if name.endswith((".weight", "running_var"))]
    # A network without norms has its biases to go by.
    return [bool(np.ptp(array) == 0) for array in norms or vectors.values()]


def _in_file(tensors: Tensors, file: Location) -> list[bool]:
    """For each layer, whether the file has its first values. Checkpoints store them as they are."""
    layers = [a for name, a in tensors.items() if name.endswith(".weight") and a.ndim > 1]
    with (
        file.local_path().open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return [
            any(content.find(one.flat[:4].tobytes(), 0) >= 0 for one in (a, np.moveaxis(a, 1, -1)))
            for a in layers
            if a.any()
        ]


def _was_left_random(stored: Location, facts: BackboneFacts, source: Location) -> bool:
    tensors, found = read_tensors(stored), []
    with suppress(OSError):
        if file_digest(source) == facts.source_digest:
            found = _in_file(tensors, source)
    untrained = _as_initialised(tensors)
    if not any(found):  # the file is gone, is in 16 bits, or gave nothing
        return any(untrained)
    # A file may hold an untrained network on purpose.
    return not all(found) or (any(untrained) and not all(untrained))


def unloaded_weights(store: Store, settings: Iterable[dict[str, Any]]) -> Iterator[str]:
    """A sentence for each weights file of these configurations that did not fill its backbone."""
    backbones = Backbones(store)
    users = {(s["backbone"], s["pretrained"]): s for s in settings}
    for (name, path), one in users.items():
        if not isinstance(path, str):
            continue
        known = backbones.every_size(name, Configuration(one).last)
        unchecked = {backbones.folder / facts.file: facts for facts in known if not facts.checked}
        source = Location.of(path, store.read_sweep().base)
        with suppress(FileNotFoundError, DamagedFileError):  # a run stores such a backbone again
            if any(_was_left_random(file, facts, source) for file, facts in unchecked.items()):
                yield (
                    f"{file_name(path)} was not loaded whole into {name}: the configurations that "
                    "name it started, wholly or in part, from random weights, and so will any that "
                    "are added. To train from the file, give it a new name, or start a new study."
                )
