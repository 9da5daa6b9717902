"""A small code for each picture. It finds plain copies in a study that has kept no sketches."""

import numpy as np
import pandas as pd

from orchestrator.data.duplicates import nearest
from orchestrator.data.scan import THUMBNAIL

FREQUENCIES = 16
SIMILARITY = 0.97
# Films of two people can look alike by their framing, so to join known patients takes more.
SIMILARITY_ACROSS_PATIENTS = 0.985


def signature(thumbnail: bytes) -> bytes:
    """int8 [16, 16]: the cosine transform, tilted away from the outline all chests share."""
    frequency = np.arange(FREQUENCIES)
    basis = np.cos(np.pi * frequency[:, None] * (np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
    radius = np.hypot(frequency[:, None], frequency)
    pixels = np.frombuffer(thumbnail, np.uint8).reshape(THUMBNAIL, THUMBNAIL)
    spectrum = basis @ pixels @ basis.T * (radius**1.5 * (radius >= 4))
    return np.rint(127 * spectrum / (np.abs(spectrum).max() + 1)).astype(np.int8).tobytes()


def signature_pairs(images: pd.DataFrame, sets: np.ndarray) -> np.ndarray:
    """[pairs, 2]: rows of different sets that are alike, as they are or in a mirror."""
    known = np.frombuffer(b"".join(images.signature), np.int8).reshape(len(images), -1)
    known, people = known.astype(np.float32), pd.factorize(images.patient)[0]  # -1 where unknown
    pairs = []
    for signs in (1, np.resize(np.array([1, -1], np.float32), known.shape[1])):
        found, cosine = nearest(known * signs, known, sets, sets)
        strangers = (people != people[found]) & (np.minimum(people, people[found]) >= 0)
        rows = np.flatnonzero(cosine > np.where(strangers, SIMILARITY_ACROSS_PATIENTS, SIMILARITY))
        pairs.append(np.column_stack([rows, found[rows]]))
    return np.concatenate(pairs)
