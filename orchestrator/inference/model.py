"""A leaderboard row's fold models, from a study or an exported folder, as one model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from orchestrator.data.scan import Scan, in_threads, scan
from orchestrator.inference.member import Member
from orchestrator.study.arrays import read_tensors
from orchestrator.study.backbones import Backbones
from orchestrator.study.ledger import Ledger
from orchestrator.sweep.configuration import Configuration
from orchestrator.training.gradcam import grad_cam

IMAGES_AT_ONCE = 64

Pixels = Mapping[int, np.ndarray]  # the same images at each size


def _stored_member(ledger: Ledger, row: str, name: str) -> Member:
    store, configuration = ledger.store, Configuration(ledger.settings[name])
    states = {}
    for fold in range(ledger.folds.count):
        if name in ledger.members(row, fold):
            result = ledger.with_weights(name, fold)
            assert result is not None
            states[fold] = partial(read_tensors, store.weights / str(result.weights), f"{name}/")
    backbones, classes = Backbones(store).of(configuration.last), len(ledger.folds.classes)
    return Member(name, configuration, classes, backbones, store.backbones, dict(states))


@dataclass
class Model:
    classes: Sequence[str]
    channels: int
    synthetic: bool
    members: list[Member]  # one, unless it is an ensemble

    @classmethod
    def from_study(cls, ledger: Ledger, config_id: str) -> "Model":
        members = [_stored_member(ledger, config_id, name) for name in ledger.members(config_id)]
        info = ledger.store.info
        return cls(ledger.folds.classes, info["channels"], info["synthetic"], members)

    def of_fold(self, fold: int) -> "Model":
        own = (member for member in self.members if fold in member.fold_states)
        members = [replace(one, fold_states={fold: one.fold_states[fold]}) for one in own]
        return replace(self, members=members)

    def fold_probabilities(self, pixels: Pixels) -> np.ndarray:
        """[folds, images, classes], each fold the mean of its members."""
        by_fold = defaultdict(list)
        for member in self.members:
            scored = member.fold_probabilities(pixels[member.size])
            for fold, scores in zip(member.fold_states, scored, strict=True):
                by_fold[fold].append(scores)
        return np.stack([np.mean(by_fold[fold], axis=0) for fold in sorted(by_fold)])

    def heat(self, pixels: Pixels, target: int) -> np.ndarray:
        """One image's Grad-CAM. Members' maps share no scale, so each counts by its folds."""
        size, targets = max(pixels), np.array([target])
        maps = [
            grad_cam(member.classifiers, member.images(pixels[member.size]), targets, size)[0]
            for member in self.members
        ]
        return np.average(maps, 0, [len(member.fold_states) for member in self.members])

    def read(self, files: Sequence[str]) -> Iterator[Scan]:
        sizes = sorted({member.size for member in self.members})
        parts = (files[i : i + IMAGES_AT_ONCE] for i in range(0, len(files), IMAGES_AT_ONCE))
        return in_threads(lambda part: scan(part, sizes, self.channels), parts)

    def score(self, files: Sequence[str]) -> tuple[np.ndarray, pd.DataFrame]:
        """The folds' mean probabilities, [files, classes], and what decoding showed."""
        scores, facts = [], []
        for batch in self.read(files):
            scores.append(self.fold_probabilities(batch.pixels).mean(0))
            facts += batch.facts
        return np.concatenate(scores), pd.DataFrame(facts)
