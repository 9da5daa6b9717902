"""An exported model, for use from Python."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from orchestrator.errors import InputError
from orchestrator.inference.model import Model
from orchestrator.inference.prediction import find_masks, gather, predict_files
from orchestrator.storage import Location


def _is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def _several(given: Any) -> list[Any]:
    """An array is one image if it is [height, width] or [height, width, 1, 3 or 4]."""
    shape = list(getattr(given, "shape", []))
    is_picture = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    return (
        [given] if is_picture or _is_path(given) or isinstance(given, Image.Image) else list(given)
    )


def _picture(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[0] in (1, 3) and array.shape[2] > 4:
        array = array.transpose(1, 2, 0)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    is_unit = array.dtype.kind in "fb" and bool(((array >= 0) & (array <= 1)).all())
    array = np.rint(array * 255).astype(np.uint8) if is_unit else array
    is_deep = array.dtype == np.uint16 and array.ndim == 2
    is_plain = array.dtype == np.uint8 and array.ndim >= 2 and array.shape[2:] in ((), (3,), (4,))
    if not (array.size and (is_deep or is_plain)):
        raise InputError(
            f"An array of {array.dtype} and shape {array.shape} is no image. Give [height, width] "
            "or [height, width, 3], as uint8, as floats from 0 to 1, or in grey as uint16."
        )
    return Image.fromarray(array)


def _as_file(item: Any, file: Path) -> str:
    """So that it passes through the same decoder as every other image."""
    if _is_path(item):
        return Location.of(item).uri
    image = item if isinstance(item, Image.Image) else _picture(np.asarray(item))
    image.save(file, "TIFF", tiffinfo={274: image.getexif().get(274, 1)})  # its orientation
    return str(file)


class LoadedModel:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.classes: Sequence[str] = model.classes

    def predict(self, images: Any, masks: Any = None) -> pd.DataFrame:
        """Takes paths, folders, arrays and PIL images, singly or in a list.

        `masks` is a folder, or one for each image. In `image`, an array is named by its position.
        """
        items, observer = _several(images), self._model.observer
        with tempfile.TemporaryDirectory() as scratch:
            if all(map(_is_path, items)) and any(Location.of(one).is_folder() for one in items):
                files = gather(items, observer)
            else:
                names = [str(item if _is_path(item) else i) for i, item in enumerate(items)]
                saved = [_as_file(item, Path(scratch, f"{i}.tif")) for i, item in enumerate(items)]
                files = pd.Series(saved, names) if items else gather([], observer)
            if masks is None or (_is_path(masks) and Location.of(masks).is_folder()):
                if masks is not None and not all(map(_is_path, items)):
                    raise InputError("Arrays and pictures have no names. Give a mask for each.")
                found = find_masks(self._model, files, masks)
            elif len(given := _several(masks)) == len(files):
                found = [
                    _as_file(one, Path(scratch, f"mask{i}.tif")) for i, one in enumerate(given)
                ]
            else:
                raise InputError(f"There are {len(files)} images and {len(given)} masks.")
            return predict_files(self._model, files, found)
