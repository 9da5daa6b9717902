"""The one decoder: a file's bytes to 8-bit pixels, for training, prediction and explanation."""

import io
import warnings
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
MAX_BYTES = 1_000_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "JPEG2000", "WEBP", "GIF")
EXTENSIONS = {"png", "jpg", "jpeg", "jfif", "tif", "tiff", "bmp", "jp2", "webp", "gif"}
EXTENSIONS |= {"dcm", "dicom", "ima"}
FIRST_DICOM_GROUPS = (b"\x02\x00", b"\x08\x00")  # how a file without the preamble starts
TOO_LARGE = f"it has over {MAX_PIXELS // 10**6} million pixels"

# Both libraries warn of odd tags, which real radiographs often have and which change no pixel.
warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\.")


class UnreadableImageError(Exception):
    """The argument is the reason."""


class Decoded(NamedTuple):
    image: Image.Image  # mode L, or RGB where the channels differ
    encoding: str
    patient: str | None = None


def _to_unit(values: np.ndarray) -> np.ndarray:
    """Files rarely say how many of their 16 bits they use, so the brightest pixel decides."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise UnreadableImageError("it has pixels that are not numbers")
    if low < 0 or high > 65_535:
        return (values.astype(np.float32) - low) / max(high - low, 1e-9)
    if values.dtype.kind == "f" and high <= 1:
        return values
    if high > 255 and not (values[::16] % 257).any():  # 8 bits that were widened to 16
        return values / np.float32(65_535)
    return values / np.float32(next(2**n - 1 for n in (8, 10, 12, 14, 16) if high < 2**n))


def _from_unit(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8))


def _window(stored: np.ndarray, file: Any) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    slope, has_table = file.get("RescaleSlope"), file.get("ModalityLUTSequence")
    rescaled = has_table or None not in (slope, file.get("RescaleIntercept"))
    values = apply_modality_lut(stored, file) if rescaled else stored
    if file.get("VOILUTSequence"):
        return apply_voi_lut(values.astype(int), file) / (
            2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1
        )
    if file.get("WindowCenter") is None or not file.get("WindowWidth"):
        if has_table or file.PixelRepresentation:
            return _to_unit(values)
        # Without a window, a rescale moves black and white along with the rest. Files that claim
        # all 16 bits often use fewer.
        unit = stored / (2**file.BitsStored - 1) if file.BitsStored < 16 else _to_unit(stored)
        return 1 - unit if (slope or 1) < 0 else unit
    centre, width = (float(np.ravel(file.get(key))[0]) for key in ("WindowCenter", "WindowWidth"))
    if file.get("VOILUTFunction") == "SIGMOID":
        return (1 + np.tanh(2 * (values - centre) / width)) / 2
    return (values - (centre - 0.5)) / max(width - 1, 1e-9) + 0.5


def _dicom(content: bytes) -> Decoded:
    import pydicom
    from pydicom.pixels import apply_color_lut

    file = pydicom.dcmread(io.BytesIO(content), force=True)
    syntax = file.file_meta.setdefault(
        "TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian
    ).value
    if "Rows" not in file:
        raise UnreadableImageError("it is a DICOM file without an image")
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise UnreadableImageError("it holds several frames")
    if file.Rows * file.Columns > MAX_PIXELS:
        raise UnreadableImageError(TOO_LARGE)
    try:
        values = file.pixel_array
    except RuntimeError:
        raise UnreadableImageError(
            f"its pixels ({syntax.name}) are damaged, or need `pip install 'pylibjpeg[all]'`"
        ) from None
    if file.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, file)
    unit = _to_unit(values) if values.ndim == 3 else _window(values, file)
    if file.PhotometricInterpretation == "MONOCHROME1":
        unit = 1 - unit
    encoding = f"DICOM {file.PhotometricInterpretation} {file.BitsStored}"
    return Decoded(_from_unit(unit), encoding, str(file.get("PatientID") or "").strip() or None)


def _picture(content: bytes) -> Decoded:
    image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(TOO_LARGE)
    encoding = f"{image.format} {image.mode}"
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _from_unit(_to_unit(np.asarray(image)))
    elif image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return Decoded(image if image.mode in ("L", "RGB") else image.convert("RGB"), encoding)


def decode(content: bytes) -> Decoded:
    try:
        is_dicom = content[128:132] == b"DICM" or content.startswith(FIRST_DICOM_GROUPS)
        decoded = _dicom(content) if is_dicom else _picture(content)
    except UnidentifiedImageError:
        raise UnreadableImageError("it is not an image" if content else "it is empty") from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(TOO_LARGE) from None
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # decoders raise almost anything on damaged files
        raise UnreadableImageError(str(error).partition("\n")[0]) from None
    if decoded.image.mode == "RGB":
        red, green, blue = decoded.image.split()
        if red.tobytes() == green.tobytes() == blue.tobytes():
            return decoded._replace(image=red)
    return decoded


def resize(image: Image.Image, size: int, channels: int) -> np.ndarray:
    """uint8 [channels, size, size]. The whole film is kept, so its aspect ratio is not."""
    mode = "L" if channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    # Averaging a large film down to twice the size first is several times quicker.
    pixels = np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2))
    return pixels.reshape(size, size, channels).transpose(2, 0, 1)
