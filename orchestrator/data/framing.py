"""Turns a film into the square that a model sees, and a map of that square back."""

import numpy as np
from PIL import Image, ImageOps

from orchestrator.sweep.configuration import Framing

CLAHE_CLIP, CLAHE_TILES = 2.0, (8, 8)
CHEST = (10, 10, 90, 90)  # in hundredths of the film


def _clahe(image: Image.Image) -> Image.Image:
    import cv2

    cv2.setNumThreads(0)  # its callers already use every core
    clahe = cv2.createCLAHE(CLAHE_CLIP, CLAHE_TILES)
    bands = [Image.fromarray(clahe.apply(np.asarray(band))) for band in image.split()]
    return Image.merge(image.mode, bands)


EQUALIZERS = {"none": lambda image: image, "histogram": ImageOps.equalize, "clahe": _clahe}


def _seen(film: tuple[float, float], resize: str) -> tuple[float, float, float, float]:
    """The square's box in the film's own pixels. Under `pad` it reaches beyond them."""
    side = {"crop": min(film), "pad": max(film)}.get(resize)
    across, down = ((length - (side or length)) / 2 for length in film)
    return across, down, film[0] - across, film[1] - down


def _visible(
    film: tuple[int, int], framing: Framing, lungs: Image.Image | None
) -> Image.Image | None:
    """White where the film stays. Without a mask, the chest is all but a margin."""
    if framing.region == "whole" and not framing.hidden:
        return None
    if lungs is None:
        lungs = Image.new("L", (100, 100))
        lungs.paste(255, CHEST)
    inside = np.asarray(lungs.resize(film, Image.Resampling.NEAREST)) > 0
    shown = np.ones_like(inside)
    shown &= inside if framing.region == "lungs" or framing.hidden == "rest" else True
    shown &= ~inside if framing.region == "outside" or framing.hidden == "chest" else True
    return Image.fromarray(shown)


def frame(
    image: Image.Image, framing: Framing, channels: int, lungs: Image.Image | None = None
) -> np.ndarray:
    """uint8 [channels, size, size].

    Hiding comes first, so that nothing hidden blurs in or sways the equalizing, and padding last.
    """
    mode, size = "L" if channels == 1 else "RGB", framing.size
    image = image if image.mode == mode else image.convert(mode)
    if visible := _visible(image.size, framing, lungs):
        image = Image.composite(image, Image.new(mode, image.size), visible)
    shape, box = (size, size), _seen(image.size, framing.resize)
    if framing.resize == "pad":
        width, height = (max(1, round(size * side / max(image.size))) for side in image.size)
        shape, box = (width, height), (0, 0, *image.size)
    # Averaging a large film down to twice the size first is several times quicker.
    image = image.resize(shape, Image.Resampling.BICUBIC, box, reducing_gap=2)
    square = Image.new(mode, (size, size))
    square.paste(
        EQUALIZERS[framing.equalize](image), ((size - shape[0]) // 2, (size - shape[1]) // 2)
    )
    return np.asarray(square).reshape(size, size, channels).transpose(2, 0, 1)


def unframe(heat: np.ndarray, framing: Framing, film: tuple[int, int]) -> np.ndarray:
    """The same map over the whole film, stretched to its square. What was cropped gets 0."""
    left, top, right, bottom = _seen(film, framing.resize)
    across, down = len(heat) / (right - left), len(heat) / (bottom - top)
    extent = -left * across, -top * down, (film[0] - left) * across, (film[1] - top) * down
    whole = Image.fromarray(heat).transform(heat.shape, Image.Transform.EXTENT, extent)
    return np.asarray(whole)
