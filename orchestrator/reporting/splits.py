"""How many images and patients each class has in each split."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from orchestrator.data.dataset import find_patients
from orchestrator.data.dtypes import TEXT
from orchestrator.stats.tasks import Task

USED, TRAINING_ONLY = "all splits", "training only"


def split_table(task: Task, splits: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each split's last row has no label, and counts all its images."""
    rows = []
    for split, images in splits.items():
        known, people = images.patient.notna().to_numpy(), find_patients(images, pooled=False)
        positive = task.sides(task.encode(images.label))[0].T
        classes = *zip(task.classes, positive, strict=True), (None, np.ones(len(images), bool))
        rows += [
            (split, label, has.sum(), len(np.unique(people[has & known])), (has & ~known).sum())
            for label, has in (classes if len(images) else ())
        ]
    columns = ["split", "label", "images", "patients", "without_patient"]
    return pd.DataFrame(rows, columns=columns).astype({"label": TEXT})
