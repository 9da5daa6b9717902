"""Has the finalists scored with the chest hidden, and with all but the chest hidden."""

import numpy as np

from orchestrator.data.folds import Folds
from orchestrator.inference.saved import SavedModel
from orchestrator.progress import Progress
from orchestrator.run.ingest import first_read
from orchestrator.run.opening import Images
from orchestrator.run.workers import Workers
from orchestrator.study.ledger import Ledger
from orchestrator.study.status import axes, describe_row
from orchestrator.sweep.parts import parts_in
from orchestrator.work.occlusion import HIDDEN, OcclusionJob
from orchestrator.work.outcomes import Done, Failed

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


def _untested(ledger: Ledger, workers: Workers, by_masks: bool) -> list[str]:
    """Those that can be scored without training anything, or running code of another sweep."""
    sweep, folds = workers.sweep, range(ledger.folds.count)
    return [
        name
        for name in ledger.standings.finalists(sweep.report.configurations)
        if ledger.occlusions.get(name, {}).get("by_masks") != by_masks
        if all(ledger.with_weights(one, f) for f in folds for one in ledger.members(name, f))
        if parts_in([ledger.settings[one] for one in ledger.members(name)]) <= sweep.parts
    ]


def _not_scored(ledger: Ledger, name: str, why: object) -> str:
    return f"{describe_row(ledger, name, axes(ledger))} was not scored without the chest. {why}"


def score_occluded(ledger: Ledger, images: Images, workers: Workers) -> None:
    machines, by_masks = workers.machines, bool(ledger.store.info.get("masks"))
    names = _untested(ledger, workers, by_masks) if workers.sweep.report.occlusion else []
    if not (images.given and names):
        return
    workers.observer.progress(Progress("hiding the chest", 0, 0))
    rows = _sample(ledger.folds)
    films = images.given.images.iloc[rows]
    films = films[["file"]].assign(
        mask_file=films.mask_file if by_masks else None,
        digests=first_read(ledger.store.read_dataset().images.iloc[rows], masks=by_masks),
        fold=ledger.folds.places[0, rows],
    )
    machines.placement()  # which gives up a useless GPU
    resources, at_once = workers.likely_resources()
    jobs = [OcclusionJob(SavedModel.from_study(ledger, name), films, resources) for name in names]
    machines.expect(jobs)
    if workers.shares_views(len(images.given.images)):  # then Ray Data's workers have imported timm
        machines.engine.map(jobs, resources, at_once)
    else:
        for job in jobs:
            machines.engine.train(job, resources, 1)
    for name, job in zip(names, jobs, strict=True):
        match machines.ending_of(job):
            case Done(np.ndarray() as scores):
                about = {"config_id": name, "rows": rows.tolist(), "by_masks": by_masks}
                ledger.record("occlusions", about | dict(zip(HIDDEN, scores.tolist(), strict=True)))
            case Done(problem) | Failed(problem):
                workers.observer.notice(_not_scored(ledger, name, problem))
            case _:
                workers.observer.notice(_not_scored(ledger, name, "Resume to try again."))
