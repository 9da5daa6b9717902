"""What a DICOM file's stored values look like on a screen."""

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_windowing

from orchestrator.data.levels import to_unit, white_above


def _entries(table: Dataset, file: Dataset) -> np.ndarray:
    if not isinstance(table.LUTData, bytes):
        return np.ravel(table.LUTData)
    length = table.LUTDescriptor[0] or 2**16
    word = "<u2" if file.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
    return np.frombuffer(table.LUTData, word if len(table.LUTData) >= 2 * length else "u1", length)


def _look_up(values: np.ndarray, table: Dataset, file: Dataset) -> np.ndarray:
    """pydicom's own wraps around after 256 entries of 8 bits, and refuses packed ones."""
    return _entries(table, file).take(values.astype(int) - table.LUTDescriptor[1], mode="clip")


def _rescale(stored: np.ndarray, file: Dataset) -> np.ndarray:
    if file.get("ModalityLUTSequence"):
        return _look_up(stored, file.ModalityLUTSequence[0], file)
    if None in (file.get("RescaleSlope"), file.get("RescaleIntercept")):
        return stored
    return apply_modality_lut(stored, file)


def _window(stored: np.ndarray, file: Dataset) -> np.ndarray:
    values = _rescale(stored, file)
    if file.get("VOILUTSequence"):
        table = file.VOILUTSequence[0]
        declared, largest = 2 ** table.LUTDescriptor[2] - 1, _entries(table, file).max()
        white = white_above(int(largest))  # some makers declare 16 bits whatever they hold
        return _look_up(values, table, file) / (declared if largest <= declared < white else white)
    window = Dataset()  # of one bit, so that the result runs from 0 to 1
    window.BitsStored, window.PixelRepresentation = 1, 0
    window.PhotometricInterpretation = "MONOCHROME2"
    window.VOILUTFunction = file.get("VOILUTFunction") or "LINEAR"
    window.add(file["WindowCenter"])
    window.add(file["WindowWidth"])
    return apply_windowing(values, window)


def _unpadded(stored: np.ndarray, file: Dataset) -> np.ndarray | None:
    ends = [file.get(key) for key in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    # Writers confuse signed and unsigned here, so the value is read as the pixels are.
    limits = np.array([end for end in ends if end is not None], int).astype(stored.dtype)
    return (stored < limits.min()) | (stored > limits.max()) if limits.size else None


def _without_window(stored: np.ndarray, file: Dataset, shown: np.ndarray | None) -> np.ndarray:
    if file.get("ModalityLUTSequence") or file.PixelRepresentation:
        return to_unit(_rescale(stored, file), shown)
    # Without a window, a rescale moves black and white along with the rest. Files that claim
    # all 16 bits often use fewer.
    unit = stored / (2**file.BitsStored - 1) if file.BitsStored < 16 else to_unit(stored, shown)
    return 1 - unit if (file.get("RescaleSlope") or 1) < 0 else unit


def displayed(stored: np.ndarray, file: Dataset) -> np.ndarray:
    """Black is 0 and white is 1."""
    if file.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, file)
    if stored.ndim == 3:
        return to_unit(stored)
    shown, has_window = None, file.get("WindowCenter") is not None and file.get("WindowWidth")
    if not (has_window or file.get("VOILUTSequence")):
        unit = _without_window(stored, file, shown := _unpadded(stored, file))
    elif stored.itemsize <= 2:  # once for each level is quicker than once for each pixel
        unit = _window(np.arange(256**stored.itemsize).astype(stored.dtype), file)[stored]
    else:
        unit = _window(stored, file)
    if file.PhotometricInterpretation == "MONOCHROME1":
        unit = 1 - unit
    return unit if shown is None else unit * shown
