"""Tells whether two sketches show one picture, by laying one over the other.

A pose is a [2, 3] matrix that takes (y, x, 1) in one picture to (y, x) in the other, each from
-1 to 1.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from PIL import Image

SKETCH = 64
COARSE = 32
# By side: the widths, in a sketch's pixels, of the two blurs whose difference is the detail.
BANDS = {COARSE: (1.3, 2.6), SKETCH: (0.7, 1.0)}
PATCHES = 8  # along a side
LEAST_AREA = 0.1
STEPS = 3
# By side: the agreement below which a pair is not worth a closer look.
PROMISING = {COARSE: 0.93, SKETCH: 0.8}
# Of real films, two visits of one patient reach 0.75, or 0.83 under one mask.
SAME_PICTURE = 0.85


def _shrink(image: Image.Image, side: int) -> Image.Image:
    return image.resize((side, side), Image.Resampling.HAMMING, reducing_gap=2)


def _unpainted(colours: np.ndarray) -> np.ndarray:
    """From [3, side, side] to uint8 [side, side]."""
    # This undoes a blend with any pure colour.
    grey = colours.min(0) / np.maximum(1 - np.ptp(colours, axis=0) / 255, 0.2)
    # Other paint leaves a step in brightness wherever it makes one in tint.
    tint = colours[1:] - colours[0]
    layers = np.stack([*tint, grey])
    steps = np.hstack([np.diff(layers, axis=axis).reshape(3, -1) for axis in (1, 2)])
    products = steps @ steps.T + 1e3 * np.eye(3)
    grey -= np.tensordot(np.linalg.solve(products[:2, :2], products[:2, 2]), tint, 1)
    return np.clip(np.rint(grey), 0, 255).astype(np.uint8)


def sketch(image: Image.Image) -> bytes:
    """Grey, SKETCH pixels a side, and without what was painted over a grey film in colour."""
    if image.mode == "RGB":
        # At twice the size, since undoing paint magnifies rounding.
        colours = np.asarray(_shrink(image, 2 * SKETCH), np.float32).transpose(2, 0, 1).copy()
        plain = (np.ptp(colours, axis=0) < 3) & (np.abs(colours[0] - 128) < 100)
        if plain.mean() > 0.15:  # or else the film itself is tinted
            image = Image.fromarray(_unpainted(colours))
    return _shrink(image, SKETCH).convert("L").tobytes()


def stack_sketches(sketches: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(sketches), np.uint8).reshape(-1, SKETCH, SKETCH)


@cache
def grid(side: int) -> np.ndarray:
    """[3, side²]: (y, x, 1) at each pixel's centre."""
    y, x = (2 * np.indices((side, side), np.float32) + 1) / side - 1
    return np.stack([y, x, np.ones_like(x)]).reshape(3, -1)


@cache
def _gaussian(side: int, onto: int, width: float) -> np.ndarray:
    distance = (grid(onto)[1, :onto, None] - grid(side)[1, :side]) * SKETCH / 2
    weights = np.exp(-0.5 * (distance / width) ** 2)
    weights[weights < 1e-4] = 0  # tiny numbers slow a CPU down
    return weights / weights.sum(1, keepdims=True)


def _blur(pictures: np.ndarray, width: float, onto: int) -> np.ndarray:
    """As matrix products, which on such small pictures are quicker than a filter."""
    matrix = _gaussian(pictures.shape[-1], onto, width)
    return matrix @ pictures @ matrix.T


def _spread(marks: np.ndarray, join: np.ufunc) -> np.ndarray:
    """Joins each pixel with its eight neighbours."""
    wide = np.pad(marks, ((0, 0), (1, 1), (1, 1)), "edge")
    wide = join(join(wide[:, :-2], wide[:, 1:-1]), wide[:, 2:])
    return join(join(wide[:, :, :-2], wide[:, :, 1:-1]), wide[:, :, 2:])


def _shown(sketches: np.ndarray) -> np.ndarray:
    """1 where there is film. Masks, bars and padding are flat, and their edges are not anatomy."""
    flat = _spread(sketches, np.maximum) == _spread(sketches, np.minimum)
    for _ in range(3):
        flat = _spread(flat, np.logical_or)
    return (~flat).astype(np.float32)


def _ranks(sketches: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Each pixel's place among its film's greys, from 0 to 255, which no change of tone alters."""
    levels = sketches + 256 * np.arange(len(sketches))[:, None, None]
    counts = np.bincount(levels.ravel(), shown.ravel(), 256 * len(sketches)).reshape(-1, 256)
    ranks = 255 * (counts.cumsum(1) - counts / 2) / (counts.sum(1, keepdims=True) + 1)
    return ranks.astype(np.float32).ravel()[levels]


def _band(sketches: np.ndarray, shown: np.ndarray, side: int) -> np.ndarray:
    fine, broad = BANDS[side]
    film, weight = _ranks(sketches, shown) * shown, _blur(shown, fine, side)
    band = _blur(film, fine, side) / (weight + 1e-6)
    band -= _blur(film, broad, side) / (_blur(shown, broad, side) + 1e-6)
    return band * np.maximum(2 * weight - 1, 0)


def detail(sketches: np.ndarray, side: int) -> np.ndarray:
    """[n, side, side]: one band of detail at an even contrast, and 0 where there is no film."""
    band = _band(sketches, _shown(sketches), side)
    return band / np.sqrt(_blur(band**2, 3 * SKETCH / side, side) + 0.05)


def _warp(pictures: np.ndarray, poses: np.ndarray, side: int, order: int = 1) -> np.ndarray:
    """[n, side, side]: each picture as seen in its pose, with 0 beyond its edge."""
    from scipy.ndimage import map_coordinates

    count, size, _ = pictures.shape
    y, x = np.moveaxis(poses @ grid(side), 1, 0)
    inside = (np.abs(y) < 1) & (np.abs(x) < 1)
    y, x = (np.clip((axis + 1) * size / 2 - 0.5, 0, size - 1) for axis in (y, x))
    rows = y + size * np.arange(count)[:, None]  # all in one tall picture, for one call
    seen = map_coordinates(pictures.reshape(-1, size), [rows, x], np.float32, order, "nearest")
    return (seen * inside).reshape(count, side, side)


def _agreement(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The median correlation of the patches that both show, which a label or arrow cannot move."""
    count, side, _ = one.shape
    both = ((one != 0) & (other != 0)).astype(np.float32)
    mean = np.eye(PATCHES, dtype=np.float32).repeat(side // PATCHES, 1) * PATCHES / side
    cross, first, second, area = (
        (mean @ (values * both) @ mean.T).reshape(count, -1)
        for values in (one * other, one**2, other**2, 1)
    )
    ranked = np.sort(np.where(area >= 0.25, cross / np.sqrt(first * second + 1e-9), np.inf))
    middle = ranked[np.arange(count), (area >= 0.25).sum(1) // 2]
    return np.where((area * (area >= 0.25)).mean(1) > LEAST_AREA, middle, 0)


def _align(
    fixed: np.ndarray, moving: np.ndarray, poses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Better poses for pairs of detail, by Lucas and Kanade's method, and which of them fit."""
    count, side = len(fixed), fixed.shape[1] // 2
    a, b, c, d = (fixed[:, y::2, x::2].reshape(count, 1, -1) for y in (0, 1) for x in (0, 1))
    target = (a + b + c + d) / 4
    slopes = np.hstack([(c + d - a - b) * grid(side), (b + d - a - c) * grid(side)]) * (side / 2)
    solver = slopes.mT @ np.linalg.inv(slopes @ slopes.mT + np.eye(6, dtype=np.float32))
    for _ in range(STEPS):
        seen = _warp(moving, poses, side).reshape(target.shape)
        step = ((target - seen) * (seen != 0) @ solver).reshape(count, 2, 3)
        poses = poses + poses[:, :, :2] @ step
    fit = _agreement(target.reshape(count, side, side), seen.reshape(count, side, side))
    return poses, fit > PROMISING[2 * side]


def _grain_agrees(fixed: np.ndarray, moving: np.ndarray, poses: np.ndarray) -> np.ndarray:
    shown = _shown(fixed) * _warp(_shown(moving), poses, SKETCH, order=0)
    moved = np.clip(np.rint(_warp(moving, poses, SKETCH, order=3)), 0, 255).astype(np.uint8)
    # Strong edges count no more than faint grain, since a mask or an outline gives all films those.
    grain = (np.tanh(2 * _band(one, shown, SKETCH)) for one in (fixed, moved))
    return _agreement(*grain) > SAME_PICTURE


def confirm(
    pairs: np.ndarray, poses: np.ndarray, sketches: np.ndarray, coarse: np.ndarray
) -> np.ndarray:
    """Those pairs of rows that show one picture. The second row's pose need only be rough."""
    poses, fit = _align(coarse[pairs[:, 0]], coarse[pairs[:, 1]], poses)
    if len(pairs := pairs[fit]):
        fixed, moving = (detail(one, SKETCH) for one in sketches[pairs.T])
        poses, fit = _align(fixed, moving, poses[fit])
        if len(pairs := pairs[fit]):
            fixed, moving = sketches[pairs.T]
            return pairs[_grain_agrees(fixed, moving, poses[fit])]
    return pairs
