"""A leaderboard row's fold models, as one model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.data.framing import unframe
from orchestrator.data.masks import mask_faults, refuse_faults
from orchestrator.data.scan import Scan, in_threads, scan
from orchestrator.errors import InputError, bullets
from orchestrator.inference.member import Member
from orchestrator.inference.saved import SavedModel
from orchestrator.models.gradcam import grad_cam
from orchestrator.progress import Observer
from orchestrator.sweep.configuration import Framing
from orchestrator.training.devices import Device
from orchestrator.training.probe import best_device

IMAGES_AT_ONCE = 64
NEEDS_MASKS = (
    "This model was trained on a region of each film. Give the masks with --masks DIR, with "
    "data.masks, or in a masks/ folder beside images/."
)

Pixels = Mapping[Framing, np.ndarray]  # the same images in each


@dataclass
class Model(SavedModel):
    fast: bool = False  # 16 bits where the processor has them, and so not the same everywhere
    observer: Observer = field(default_factory=Observer)
    device: Device | None = None  # by default the best

    @cached_property
    def loaded(self) -> list[Member]:
        device = self.device or best_device(self.observer.notice)
        return [Member(saved, self.task, self.fast, device) for saved in self.members]

    def fold_probabilities(self, pixels: Pixels) -> np.ndarray:
        """[folds, images, classes], each fold the mean of its members."""
        by_fold, views = defaultdict(list), dict[str, np.ndarray]()
        for member in self.loaded:
            scored = member.fold_probabilities(pixels[member.framing], views)
            for fold, scores in zip(member.saved.fold_states, scored, strict=True):
                by_fold[fold].append(scores)
        return np.stack([np.mean(by_fold[fold], axis=0) for fold in sorted(by_fold)])

    def probabilities(self, pixels: Pixels, files: Sequence[str]) -> np.ndarray:
        """The folds' mean, [files, classes], uncalibrated. Every prediction comes from here."""
        scores = self.fold_probabilities(pixels).mean(0)
        if not (finite := np.isfinite(scores).all(1)).all():
            mend = "Leave out --fast, or use" if self.fast else "Use"
            raise InputError(
                "The model's output is not finite for these images, so its weights are unsound. "
                f"{mend} another configuration.{bullets(np.array(files)[~finite])}"
            )
        return scores

    def heat(self, pixels: Pixels, target: int, film: tuple[int, int] = (1, 1)) -> np.ndarray:
        """One image's Grad-CAM, over the whole of a `film` of that width and height.

        Members' maps share no scale, so each counts by its folds.
        """
        size, targets, maps = max(pixels).size, np.array([target]), []
        for member in self.loaded:
            (own,) = grad_cam(
                member.classifiers, member.images(pixels[member.framing]), targets, size
            )
            maps.append(unframe(own, member.framing, film))
        return np.average(maps, 0, [len(member.saved.fold_states) for member in self.loaded])

    def read(self, files: Sequence[str], masks: Sequence[str | None] = ()) -> Iterator[Scan]:
        framings = sorted({member.framing for member in self.loaded})
        parts = (slice(i, i + IMAGES_AT_ONCE) for i in range(0, len(files), IMAGES_AT_ONCE))
        return in_threads(
            lambda part: scan(files[part], framings, self.channels, masks[part]), parts
        )

    def usable_masks(
        self, names: Sequence[str], masks: Sequence[str | None]
    ) -> Sequence[str | None]:
        """Those to read. A model that was trained on a region refuses a film without one."""
        if not self.needs_masks:
            return ()
        lacking = [
            None if isinstance(mask, str) else "it has none"
            for mask in masks or [None] * len(names)
        ]
        refuse_faults(mask_faults(names, lacking), NEEDS_MASKS)
        return masks

    def score(
        self, files: Sequence[str], masks: Sequence[str | None] = ()
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """The folds' mean probabilities, [files, classes], and what decoding showed."""
        scores, facts = [], list[dict[str, Any]]()
        for batch in self.read(files, self.usable_masks(files, masks)):
            own = files[len(facts) : len(facts) + len(batch.facts)]
            refuse_faults(
                mask_faults(own, [one["mask_problem"] for one in batch.facts]), NEEDS_MASKS
            )
            scores.append(self.probabilities(batch.pixels, own))
            facts += batch.facts
        return np.concatenate(scores), pd.DataFrame(facts)
