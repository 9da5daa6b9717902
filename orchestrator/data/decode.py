"""The one decoder: a file's bytes to 8-bit pixels, for training, prediction and explanation."""

import io
import warnings
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from orchestrator.data.levels import UnreadableImageError, to_image, to_unit

MAX_PIXELS = 80_000_000
MAX_BYTES = 1_000_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "JPEG2000", "WEBP", "GIF")
EXTENSIONS = {"png", "jpg", "jpeg", "jfif", "tif", "tiff", "bmp", "jp2", "webp", "gif"}
EXTENSIONS |= {"dcm", "dicom", "ima"}
FIRST_DICOM_GROUPS = (b"\x02\x00", b"\x08\x00")  # how a file without the preamble starts
TIFF_STARTS = (b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+")
TOO_LARGE = f"it has over {MAX_PIXELS // 10**6} million pixels"

# Both libraries warn of odd tags, which real radiographs often have and which change no pixel.
warnings.filterwarnings("ignore", module=r"(PIL|pydicom)\.")


class Decoded(NamedTuple):
    image: Image.Image  # mode L, or RGB where the channels differ
    encoding: str
    patient: str | None = None


def _dicom(content: bytes) -> Decoded:
    import pydicom

    from orchestrator.data.dicom import displayed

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
    encoding = f"DICOM {file.PhotometricInterpretation} {file.BitsStored}"
    patient = str(file.get("PatientID") or "").strip() or None
    return Decoded(to_image(displayed(values, file)), encoding, patient)


def _has_deep_channels(image: Image.Image, content: bytes) -> bool:
    """Pillow does not tell the depth, so it is read from the header."""
    if image.format == "PNG":
        return content[24] == 16 and (image.mode != "I;16" or image.has_transparency_data)
    if image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA"):
        return content[content.index(b"\xff\x4f\xff\x51") + 42] + 1 == 16
    return False


def _is_deep_tiff(image: Image.Image) -> bool:
    if not isinstance(image, TiffImageFile) or image.mode == "CMYK":
        return False
    return image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))[0] > 8


def _open(content: bytes) -> tuple[Image.Image, str]:
    """The picture in 8 bits, and its encoding."""
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        if not content.startswith(TIFF_STARTS):
            raise
        image = None  # Pillow knows only some of TIFF's deep layouts
    encoding = f"{image.format} {image.mode}" if image else "TIFF"
    if image is None or _is_deep_tiff(image):
        from orchestrator.data.deep import read_tiff

        return read_tiff(content, MAX_PIXELS), encoding
    if image.width * image.height > MAX_PIXELS:
        raise UnreadableImageError(TOO_LARGE)
    if _has_deep_channels(image, content):
        from orchestrator.data.deep import read_channels

        shallow = read_channels(content, image.format)
    elif image.mode.startswith(("I", "F")):
        shallow = to_image(to_unit(np.asarray(image)))
    else:
        return image, encoding
    shallow.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    return shallow, encoding


def _picture(content: bytes) -> Decoded:
    image, encoding = _open(content)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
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
