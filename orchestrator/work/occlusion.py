"""Scores films with a part of each hidden."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from orchestrator.inference.saved import SavedModel
from orchestrator.study.store import Store
from orchestrator.work.outcomes import Done
from orchestrator.work.worker import claim_device


@dataclass(eq=False)
class OcclusionJob:
    """Its value is [files, classes], each from the fold model that did not train on it."""

    model: SavedModel
    hidden: str
    files: list[str]
    masks: list[str | None]
    folds: np.ndarray
    resources: dict[str, float]

    def __call__(self, store: Store) -> Iterator[Done]:
        from orchestrator.inference.model import Model

        saved = {field.name: getattr(self.model, field.name) for field in fields(self.model)}
        device = claim_device(int(self.resources["CPU"]), self.resources["GPU"])
        model = Model(**saved, fast=True, hidden=self.hidden, device=device)
        batches = model.read(self.files, self.masks)
        scores = np.concatenate([model.fold_probabilities(batch.pixels) for batch in batches], 1)
        yield Done(scores[self.folds, np.arange(len(self.files))])
