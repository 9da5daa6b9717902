"""Reads each image once, for its pixels at every size and for what the audit needs."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from orchestrator.data.decode import MAX_BYTES, Decoded, UnreadableImageError, decode
from orchestrator.data.framing import frame
from orchestrator.data.likeness import sketch
from orchestrator.errors import InputError, bullets
from orchestrator.storage import Location
from orchestrator.sweep.configuration import Framing

THUMBNAIL = 32
# The mean gap between a pixel's channels that a tint or a drawn arrow does not reach.
COLOUR_SPREAD = 8
MISFIT = 0.02  # between the proportions of a film and of its mask

Item = TypeVar("Item")
Done = TypeVar("Done")


class Scan(NamedTuple):
    facts: list[dict[str, Any]]
    pixels: dict[Framing, np.ndarray]  # uint8 [images, channels, size, size]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def read_image(file: str) -> tuple[Decoded, bytes]:
    location = Location(file)
    if (entry := location.entry()) is None:
        raise UnreadableImageError("there is no such file")
    if entry.size > MAX_BYTES:
        raise UnreadableImageError(f"it is over {MAX_BYTES // 10**9} GB")
    try:
        content = location.read()
    except PermissionError:
        raise UnreadableImageError("permission to read it is denied") from None
    return decode(content), content


def pixel_digest(image: Image.Image) -> str:
    return digest(f"{image.size}".encode() + image.tobytes())


def _facts(decoded: Decoded, content: bytes) -> dict[str, Any]:
    image = decoded.image
    small = image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX, reducing_gap=8)
    return {
        "digest": pixel_digest(image),
        "file_digest": digest(content),
        "width": image.width,
        "height": image.height,
        "encoding": decoded.encoding,
        "colour": image.mode == "RGB"
        and bool(np.ptp(np.asarray(small), axis=2).mean() > COLOUR_SPREAD),
        "header_patient": decoded.patient,
        "thumbnail": small.convert("L").tobytes(),
        "sketch": sketch(image),
    }


_BLANK = _facts(Decoded(Image.new("L", (1, 1)), ""), b"")
_NO_MASK = {"mask_digest": None, "mask_problem": None}


def _lungs(file: object, film: Image.Image) -> tuple[Image.Image | None, dict[str, Any]]:
    """The mask, and the facts about it."""
    facts: dict[str, Any] = {"mask_digest": None}
    if not isinstance(file, str):
        return None, facts | {"mask_problem": "it has none"}
    try:
        decoded, content = read_image(file)
    except UnreadableImageError as error:
        return None, facts | {"mask_problem": f"{file} cannot be read: {error}"}
    grey, problem = np.asarray(decoded.image.convert("L")), None
    mask = Image.fromarray(grey > grey.max() // 2)
    if abs(mask.width * film.height / (mask.height * film.width) - 1) > MISFIT:
        problem = f"it is {film.width} × {film.height}, and its mask {mask.width} × {mask.height}"
    elif grey.min() == grey.max():
        problem = "its mask is blank"
    return None if problem else mask, {"mask_digest": digest(content), "mask_problem": problem}


def scan(
    files: Sequence[str],
    framings: Sequence[Framing] = (),
    channels: int = 1,
    masks: Sequence[str | None] = (),
) -> Scan:
    """An unreadable file gets blank pixels and its reason in `problem`.

    With `masks`, one for each file, a film without a usable one has the reason in `mask_problem`.
    """
    result = Scan(
        [], {f: np.zeros((len(files), channels, f.size, f.size), np.uint8) for f in framings}
    )
    for row, file in enumerate(files):
        try:
            decoded, content = read_image(file)
        except UnreadableImageError as error:
            result.facts.append(_BLANK | _NO_MASK | {"problem": str(error)})
            continue
        lungs, about = _lungs(masks[row], decoded.image) if len(masks) else (None, _NO_MASK)
        result.facts.append(_facts(decoded, content) | about | {"problem": None})
        for framing, pixels in result.pixels.items():
            pixels[row] = frame(decoded.image, framing, channels, lungs)
    return result


def in_threads(work: Callable[[Item], Done], items: Iterable[Item]) -> Iterator[Done]:
    """For commands that run without Ray. It stays only a little ahead of its reader."""
    threads = os.cpu_count() or 1
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Done]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)


def refuse_changed(
    files: Sequence[str], facts: Sequence[dict[str, Any]], digests: Sequence[dict[str, str]]
) -> None:
    """`digests` has the facts of each file that must be as the study first read them."""
    for key, what in (("digest", "These images"), ("mask_digest", "The masks of these images")):
        rows = zip(files, facts, digests, strict=True)
        if changed := [file for file, now, was in rows if key in was and was[key] != now[key]]:
            raise InputError(
                f"{what} have changed since the study began. Restore them.{bullets(changed)}"
            )
