"""Finds copies of a picture, also where they were edited, and joins rows into sets."""

import math
from collections.abc import Hashable, Iterable, Iterator
from itertools import product

import numpy as np
import pandas as pd

from orchestrator.data.likeness import COARSE, confirm, detail, grid

FREQUENCIES = 12
# Zoom, degrees, and shift down and across. Each picture of a pair takes its turn to be moved.
STARTS: list[tuple[float, ...]] = [
    (zoom, degrees, 0, 0) for zoom in (1, 0.88) for degrees in (0, -7, 7)
]
STARTS += [(0.94, 0, 0, 0), (0.8, 0, 0, 0)]
STARTS += [(0.93, 0, y, x) for y in (-0.06, 0.06) for x in (-0.06, 0.06)]
CANDIDATES = 2
BLOCK = 128
BUCKET = 256
TABLES = 8
FEW = 2048  # pictures, which can all be compared with each other


def _buckets(queries: np.ndarray, known: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Random hyperplanes sort large sets into buckets, so that time grows with the images."""
    if len(known) <= FEW:
        yield np.arange(len(queries)), np.arange(len(known))
        return
    bits, random = math.ceil(math.log2(len(known) / BUCKET)), np.random.default_rng(0)
    for _ in range(TABLES):
        planes = random.standard_normal((known.shape[1], bits), np.float32)
        middle = np.median(known[:: len(known) // FEW] @ planes, axis=0)
        keys = ((side @ planes > middle) @ (1 << np.arange(bits)) for side in (queries, known))
        asking, held = (pd.Series(key).groupby(key).indices for key in keys)
        yield from ((asking[key], held[key]) for key in sorted(asking.keys() & held.keys()))


def nearest(
    queries: np.ndarray, known: np.ndarray, own: np.ndarray, sets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the most similar known row outside its `own` set, and their cosine."""
    queries, known = (
        v / (np.linalg.norm(v, axis=1, keepdims=True) + 1e-6) for v in (queries, known)
    )
    found, best = np.zeros(len(queries), np.int64), np.full(len(queries), -1, np.float32)
    for asking, held in _buckets(queries, known):
        vectors, theirs = known[held].T, sets[held]
        for start in range(0, len(asking), BUCKET):
            rows = asking[start : start + BUCKET]
            cosines = queries[rows] @ vectors
            cosines[own[rows, None] == theirs] = -1
            top = cosines.argmax(1)
            cosine = cosines[np.arange(len(rows)), top]
            better = cosine > best[rows]
            found[rows[better]], best[rows[better]] = held[top[better]], cosine[better]
    return found, best


def _poses() -> np.ndarray:
    """Where the search starts from. The first leaves a picture as it is."""
    poses = []
    for mirror, (zoom, degrees, y, x) in product((1, -1), STARTS):
        cos, sin = zoom * math.cos(math.radians(degrees)), zoom * math.sin(math.radians(degrees))
        poses.append([[cos, -sin, y], [mirror * sin, mirror * cos, x]])
    return np.array(poses, np.float32)


POSES = _poses()


def _outlines(coarse: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """The low frequencies of each picture in a pose. Moving the waves costs less than moving it."""
    back = np.linalg.inv(pose[:, :2]) @ (grid(COARSE)[:2] - pose[:, 2:])
    waves = np.cos(np.pi / 2 * np.arange(FREQUENCIES, dtype=np.float32)[:, None, None] * (back + 1))
    waves *= np.sqrt(np.maximum(1 - back**2, 0))  # crops and turns change the margins most
    basis = (waves[:, None, 0] * waves[:, 1]).reshape(FREQUENCIES**2, -1)
    return coarse.reshape(len(coarse), -1) @ basis.T


def _candidates(coarse: np.ndarray, rows: np.ndarray, sets: np.ndarray) -> pd.DataFrame:
    """For each of the rows, the few pictures of other sets that are most like it in some pose."""
    known = _outlines(coarse, POSES[0])
    # What all chests share says nothing. A few films are a poor guide to what that is.
    usual = known.sum(0) / (len(known) + 10)
    known -= usual
    asking, parts = coarse if len(rows) == len(coarse) else coarse[rows], []
    for number, pose in enumerate(POSES):
        found, cosine = nearest(_outlines(asking, pose) - usual, known, sets[rows], sets)
        parts.append(
            pd.DataFrame({"fixed": found, "moving": rows, "pose": number, "cosine": cosine})
        )
    pairs = pd.concat(parts).sort_values("cosine", ascending=False, kind="stable")
    pairs = pairs[pairs.cosine > 0].drop_duplicates(["fixed", "moving"])
    return pairs.groupby("moving").head(CANDIDATES)


def _negatives(sketches: np.ndarray) -> np.ndarray:
    """The rows that are dark where most films are bright. Of a film and its negative, one is."""
    small = sketches[:, 2::4, 2::4].reshape(len(sketches), -1).astype(np.float32)
    small -= small.mean(1, keepdims=True)
    return np.flatnonzero(small @ small.sum(0) < 0)


def join_copies(sketches: np.ndarray) -> np.ndarray:
    """For each sketch, the first row that shows its picture, directly or by way of others."""
    given, negatives = len(sketches), _negatives(sketches)
    sketches = np.concatenate([sketches, ~sketches[negatives]])
    blocks = range(0, len(sketches), BLOCK)
    coarse = np.concatenate([detail(sketches[start : start + BLOCK], COARSE) for start in blocks])
    rows = np.arange(len(sketches))
    sets = np.concatenate([rows[:given], negatives])
    # A picture's nearest copies can hide its further ones, so sets that grew look again.
    while len(rows):
        wanted = _candidates(coarse, rows, sets)
        pairs, poses = wanted[["fixed", "moving"]].to_numpy(), POSES[wanted.pose]
        found = [
            pair
            for at in range(0, len(pairs), BLOCK)
            for pair in confirm(pairs[at : at + BLOCK], poses[at : at + BLOCK], sketches, coarse)
        ]
        sets = connect(len(sets), [*enumerate(sets), *found])
        rows = np.flatnonzero(np.isin(sets, sets[[row for row, _ in found]]))
    return sets[:given]


def equal_pairs(values: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Each row with the first that has its value. Only text counts as a value."""
    first: dict[Hashable, int] = {}
    return [(first.setdefault(v, row), row) for row, v in enumerate(values) if isinstance(v, str)]


def connect(size: int, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """For each row, the first row that the pairs join it to."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    one, other = np.array(list(pairs), np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(one), bool), (one, other)), shape=(size, size))
    sets = connected_components(graph, directed=False)[1]
    return np.unique(sets, return_index=True)[1][sets]
