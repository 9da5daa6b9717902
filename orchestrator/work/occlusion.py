"""Scores films with a part of each hidden."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from orchestrator.data.scan import refuse_changed, scan
from orchestrator.errors import InputError
from orchestrator.inference.saved import SavedModel
from orchestrator.study.store import Store
from orchestrator.work.outcomes import Done
from orchestrator.work.worker import claim_device, require_sight

HIDDEN = ("chest", "rest")


@dataclass(eq=False)
class OcclusionJob:
    """Each film is scored by the fold model that did not train on it.

    Its value is [hidden, files, classes], or else the reason why there is none.
    """

    model: SavedModel
    films: pd.DataFrame  # with `file`, `mask_file`, `digests` and `fold`
    resources: dict[str, float]

    def __call__(self, store: Store) -> Iterator[Done]:
        try:
            scores = self._scores()
        except InputError as error:  # a refusal would end the run, whose results are sound
            yield Done(str(error))
        else:
            yield Done(scores if np.isfinite(scores).all() else "Its output is not finite.")

    def _scores(self) -> np.ndarray:
        from orchestrator.inference.model import IMAGES_AT_ONCE, Model

        require_sight("the data", self.films.file.iloc[0])
        saved = {field.name: getattr(self.model, field.name) for field in fields(self.model)}
        saved["device"] = claim_device(int(self.resources["CPU"]), self.resources["GPU"])
        fast = all(one.configuration.last.precision != "fp32" for one in self.model.members)
        whole, folds = Model(**saved, fast=fast), self.films.fold.to_numpy()
        is_frozen = all(one.configuration.backbone_is_pristine for one in whole.members)
        scores = np.empty((len(HIDDEN), len(folds), len(whole.classes)), np.float32)
        # Folds on frozen backbones share them. Others are loaded one at a time.
        for model in [whole] if is_frozen else map(whole.of_fold, np.unique(folds).tolist()):
            plain = {member.framing for member in model.loaded}
            framings = [one._replace(hidden=part) for one in plain for part in HIDDEN]
            own = np.flatnonzero(np.isin(folds, model.folds))
            for rows in np.split(own, range(IMAGES_AT_ONCE, len(own), IMAGES_AT_ONCE)):
                films = self.films.iloc[rows].to_dict("list")
                facts, pixels = scan(films["file"], framings, model.channels, films["mask_file"])
                refuse_changed(films["file"], facts, films["digests"])
                unseen = np.searchsorted(model.folds, folds[rows]), np.arange(len(rows))
                for index, part in enumerate(HIDDEN):
                    shown = {one: pixels[one._replace(hidden=part)] for one in plain}
                    scores[index, rows] = model.fold_probabilities(shown)[unseen]
        return scores
