"""Draws overlays and grids."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

OVERLAY_OPACITY = 0.4
LINE = 20
TILE = 96
GRID_COLUMNS = 8
_JET = (
    ((0, 0.35, 0.66, 0.89, 1), (0, 0, 1, 1, 0.5)),
    ((0, 0.125, 0.375, 0.64, 0.91, 1), (0, 0, 1, 1, 0, 0)),
    ((0, 0.11, 0.34, 0.65, 1), (0.5, 1, 1, 0, 0)),
)


def jet(values: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(values, *channel) for channel in _JET], axis=-1)


def _bytes(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(values * 255).astype(np.uint8))


def picture(values: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """From [channels, height, width] between 0 and 1."""
    return _bytes(values.transpose(1, 2, 0).squeeze()).convert("RGB").resize(size)


def overlay(film: Image.Image, heat: np.ndarray) -> Image.Image:
    stretched = Image.fromarray(heat).resize(film.size, Image.Resampling.BILINEAR)
    return Image.blend(film.convert("RGB"), _bytes(jet(np.asarray(stretched))), OVERLAY_OPACITY)


def captioned(image: Image.Image, lines: Sequence[str]) -> Image.Image:
    sheet = Image.new("RGB", (image.width, image.height + LINE * len(lines) + 8), "white")
    sheet.paste(image)
    font = ImageFont.load_default(15)
    for number, line in enumerate(lines):
        ImageDraw.Draw(sheet).text((6, image.height + 4 + LINE * number), line, "black", font)
    return sheet


def joined(images: Sequence[Image.Image], columns: int) -> Image.Image:
    width, height = (max(image.size[side] for image in images) + 2 for side in (0, 1))
    sheet = Image.new("RGB", (width * columns, height * math.ceil(len(images) / columns)), "white")
    for number, image in enumerate(images):
        sheet.paste(image, (number % columns * width, number // columns * height))
    return sheet


def feature_grid(maps: np.ndarray, title: str) -> Image.Image:
    """Each channel of [channels, height, width] is scaled by itself."""
    scaled = (maps - maps.min((1, 2), keepdims=True)) / (
        np.ptp(maps, (1, 2), keepdims=True) + 1e-12
    )
    tiles = [_bytes(one).resize((TILE, TILE), Image.Resampling.NEAREST) for one in scaled]
    return captioned(joined(tiles, GRID_COLUMNS), [title])


def encoded(image: Image.Image, kind: str = "PNG") -> bytes:
    content = io.BytesIO()
    image.save(content, kind, compress_level=1, quality=85)
    return content.getvalue()
