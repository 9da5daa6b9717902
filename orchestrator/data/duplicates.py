"""Finds copies of an image that were resized or compressed again."""

import math
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from orchestrator.data.scan import THUMBNAIL

FREQUENCIES = 16
SIMILARITY = 0.97
# Films of two people can look alike by their framing, so to join known patients takes more.
SIMILARITY_ACROSS_PATIENTS = 0.985
BUCKET = 256
TABLES = 12
BLOCK = 2048


def signatures(thumbnails: np.ndarray) -> np.ndarray:
    """int8 [images, 256]: the cosine transform, tilted away from the outline all chests share."""
    frequency = np.arange(FREQUENCIES)
    basis = np.cos(np.pi * frequency[:, None] * (np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
    radius = np.hypot(frequency[:, None], frequency)
    tilt = radius**1.5 * (radius >= 4)
    parts = []
    for start in range(0, len(thumbnails), BLOCK):
        spectrum = (basis @ thumbnails[start : start + BLOCK] @ basis.T * tilt).reshape(
            -1, tilt.size
        )
        parts.append(np.rint(127 * spectrum / (np.abs(spectrum).max(1, keepdims=True) + 1)))
    return np.concatenate(parts).astype(np.int8)


def _similar_within(
    rows: np.ndarray, unit: np.ndarray, people: np.ndarray
) -> Iterable[tuple[int, int]]:
    """Each image with the first earlier one that it is a copy of, which is enough to join them."""
    vectors, who = unit[rows], people[rows]
    for start in range(0, len(rows), BLOCK):
        cosine = vectors[start : start + BLOCK] @ vectors.T
        later = np.flatnonzero(np.tril(cosine > SIMILARITY, start - 1).any(1))
        own = who[start + later, None]
        strangers = (own != who) & (own >= 0) & (who >= 0)
        similar = cosine[later] > np.where(strangers, SIMILARITY_ACROSS_PATIENTS, SIMILARITY)
        similar &= np.arange(len(rows)) < start + later[:, None]
        found = similar.any(1)
        yield from zip(rows[similar[found].argmax(1)], rows[start + later[found]], strict=True)


def copy_pairs(signature: np.ndarray, patients: Sequence[object]) -> set[tuple[int, int]]:
    """Random hyperplanes sort large sets into buckets, so that time grows with the images."""
    people = pd.factorize(pd.Series(patients, dtype=object))[0]  # -1 where unknown
    unit = signature.astype(np.float32)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True) + 1e-6
    if len(unit) <= 2 * BLOCK:
        return set(_similar_within(np.arange(len(unit)), unit, people))
    bits = math.ceil(math.log2(len(unit) / BUCKET))
    random, pairs = np.random.default_rng(0), set[tuple[int, int]]()
    for _ in range(TABLES):
        sides = unit @ random.standard_normal((unit.shape[1], bits), np.float32)
        keys = (sides > np.median(sides, axis=0)) @ (1 << np.arange(bits))
        order = np.argsort(keys, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            pairs.update(_similar_within(rows, unit, people))
    return pairs


def equal_pairs(values: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Each row with the first that has its value. Only text counts as a value."""
    first: dict[Hashable, int] = {}
    return [(first.setdefault(v, row), row) for row, v in enumerate(values) if isinstance(v, str)]


def connect(size: int, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """For each row, the first row that the pairs join it to."""
    parent = list(range(size))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for one, other in pairs:
        first, second = sorted((root(one), root(other)))
        parent[second] = first
    return np.array([root(row) for row in range(size)], dtype=np.int64)
