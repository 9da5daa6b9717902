"""What the user should hear about how a set was read. It names files, so no page shows it."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from orchestrator.data.dataset import thumbnails
from orchestrator.data.listing import Listing
from orchestrator.data.masks import mask_faults
from orchestrator.errors import bullets
from orchestrator.text import count

FEWEST_LEVELS = 20  # between the darkest and the brightest 2% of a thumbnail


def blank_films(names: Iterable[str], facts: pd.DataFrame) -> list[str]:
    dark, bright = np.percentile(thumbnails(facts), [2, 98], axis=(1, 2), method="nearest")
    flat = (bright - dark < FEWEST_LEVELS) & facts.problem.isna().to_numpy()
    if not (blank := [name for name, is_flat in zip(names, flat, strict=True) if is_flat]):
        return []
    return [
        f"Almost one grey once decoded: {count(len(blank), 'image')}. Export them again, or "
        f"remove them.{bullets(blank, None)}"
    ]


def reading_notices(listing: Listing, facts: pd.DataFrame) -> list[str]:
    faults = mask_faults(listing.images.image, facts.mask_problem)
    unused = f"Lung masks are not used, for want of one for {count(len(faults), 'image')}."
    return [
        *listing.notes,
        *listing.merged,
        *[unused + bullets(faults)] * bool(faults),
        *blank_films(listing.images.image, facts),
    ]
