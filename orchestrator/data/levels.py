"""Brings samples of any depth to 8 bits. Files rarely say how many of their bits they use."""

import numpy as np
from PIL import Image

WHITES = (255, 1_023, 4_095, 16_383, 65_535)
SAMPLE = 100_000
# The shares of a film that a marker's smoothed edges may put above white, and just above it.
MARKED, JUST_ABOVE = 0.02, 0.001


class UnreadableImageError(Exception):
    """The argument is the reason."""


def white_above(value: float) -> int:
    return next((white for white in WHITES if value < white + 1), WHITES[-1])


def span(values: np.ndarray) -> tuple[float, float]:
    """The values of black and white. Markers and padding, which stand apart, have no say."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise UnreadableImageError("it has pixels that are not numbers")
    whole = values.dtype.kind != "f"
    if low >= 0 and (high in WHITES[:-1] or (whole and high < 256)):
        return 0, white_above(high)
    if low >= 0 and 255 < high <= 65_535 and not (values[::16] % 257).any():
        return 0, 65_535  # 8 bits that were widened to 16
    film = values.ravel()[:: values.size // SAMPLE | 1]
    film = film[(low < film) & (film < high)]
    if film.size and (spread := float(film.max()) - float(film.min())):
        low = float(film.min()) if float(film.min()) - low > 2 * spread else low
        for white in WHITES if whole else (1, *WHITES):
            above = film[film >= white + 1] if white > 1 else film[film > 1]
            apart = (above < 2 * white).sum() <= JUST_ABOVE * film.size
            if low >= 0 and apart and above.size <= MARKED * film.size:
                return 0, white
        high = float(film.max()) if high - float(film.max()) > 2 * spread else high
    if low < 0 or high > 65_535:
        return low, high
    return 0, 1 if not whole and high <= 1 else white_above(high)


def to_unit(values: np.ndarray, shown: np.ndarray | None = None) -> np.ndarray:
    """Black is 0 and white is 1, as judged by the pixels that are `shown`."""
    black, white = span(values[shown] if shown is not None and shown.any() else values)
    if black:
        return (values.astype(np.float32) - black) / max(white - black, 1e-9)
    return values / np.float32(white)


def to_image(unit: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(np.clip(unit, 0, 1) * 255).astype(np.uint8))
