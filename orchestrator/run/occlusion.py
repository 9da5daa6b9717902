"""Has the finalists scored with the chest hidden, and with all but the chest hidden."""

import numpy as np

from orchestrator.data.folds import Folds
from orchestrator.errors import OrchestratorError, first_line
from orchestrator.inference.saved import SavedModel
from orchestrator.progress import Progress
from orchestrator.run.opening import Images
from orchestrator.run.workers import Workers
from orchestrator.study.ledger import Ledger
from orchestrator.sweep.parts import parts_in
from orchestrator.work.occlusion import OcclusionJob

HIDDEN = ("chest", "rest")
# A sample shows a shortcut that matters, and all images would take longer than many a sweep.
SHARE, FEWEST_IMAGES, MOST_IMAGES, FEWEST_IN_A_CLASS = 0.05, 60, 2000, 10


def _sample(folds: Folds) -> np.ndarray:
    """As many of each class as of any other, spread evenly over the first repeat's folds."""
    random = np.random.default_rng([folds.seed, 4])
    rows = random.permutation(np.flatnonzero(folds.places[0] >= 0))
    strata = folds.task.strata(folds.labels[rows]).T
    size = np.clip(SHARE * len(rows), FEWEST_IMAGES, MOST_IMAGES) / len(strata)
    each = int(np.ceil(max(FEWEST_IN_A_CLASS, size) / folds.in_a_repeat))
    in_fold = folds.places[0, rows] == np.arange(folds.in_a_repeat)[:, None]
    return np.unique(np.concatenate([rows[has & own][:each] for has in strata for own in in_fold]))


def _untested(ledger: Ledger, workers: Workers) -> list[str]:
    """Those that can be scored without training anything, or running code of another sweep."""
    sweep, folds = workers.sweep, range(ledger.folds.count)
    return [
        name
        for name in ledger.standings.finalists(sweep.report.configurations)
        if name not in ledger.occlusions
        if all(ledger.with_weights(one, f) for f in folds for one in ledger.members(name, f))
        if parts_in([ledger.settings[one] for one in ledger.members(name)]) <= sweep.parts
    ]


def score_occluded(ledger: Ledger, images: Images, workers: Workers) -> None:
    if not (
        images.given and workers.sweep.report.occlusion and (names := _untested(ledger, workers))
    ):
        return
    workers.observer.progress(Progress("hiding the chest", 0, 0))
    machines, rows = workers.machines, _sample(ledger.folds)
    sample, by_masks = images.given.images.iloc[rows], bool(ledger.store.info.get("masks"))
    masks = sample.mask_file.tolist() if by_masks else []
    films = sample.file.tolist(), masks, ledger.folds.places[0, rows]
    resources, _ = workers.likely_resources()
    models = {name: SavedModel.from_study(ledger, name) for name in names}
    jobs = {
        name: [OcclusionJob(models[name], part, *films, resources) for part in HIDDEN]
        for name in names
    }
    for job in (job for pair in jobs.values() for job in pair):
        machines.expect([job])
        machines.engine.train(job, resources, 1)
    for name, pair in jobs.items():
        try:
            scores = {job.hidden: np.nan_to_num(machines.value_of(job)).tolist() for job in pair}
        except OrchestratorError as error:
            workers.observer.notice(f"{name} was not scored without the chest: {first_line(error)}")
            continue
        about = {"config_id": name, "rows": rows.tolist(), "by_masks": by_masks}
        ledger.record("occlusions", about | scores)
