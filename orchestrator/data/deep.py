"""Pictures of over 8 bits that Pillow would cut to their high byte, invert or refuse."""

import io

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from orchestrator.data.levels import UnreadableImageError, span, to_image, to_unit, white_above


def _image(colour: np.ndarray, alpha: np.ndarray | None) -> Image.Image:
    """From [height, width, 1 or 3], and [height, width]."""
    shown = None if alpha is None else alpha > 0
    one_channel = colour.shape[2] == 1 and alpha is None
    colour = colour[..., 0] if colour.shape[2] == 1 else colour
    judged = colour[shown] if shown is not None and shown.any() else colour
    if not one_channel and colour.dtype == np.uint16 and span(judged) == (0, 65_535):
        image = Image.fromarray((colour >> 8).astype(np.uint8))  # as Pillow does, and studies hold
    else:
        image = to_image(to_unit(colour, shown))
    if alpha is not None:
        opaque = 1 if alpha.dtype.kind == "f" else white_above(alpha.max())
        image.putalpha(to_image(alpha / opaque))
    return image


def read_channels(content: bytes, kind: str | None) -> Image.Image:
    """A PNG or JPEG 2000 file. A transparent value comes as an alpha channel."""
    samples = (imagecodecs.png_decode if kind == "PNG" else imagecodecs.jpeg2k_decode)(content)
    if samples.shape[2] == 3:
        return _image(samples, None)
    return _image(samples[..., :-1], samples[..., -1])


def _from_white_is_zero(values: np.ndarray) -> np.ndarray:
    """Fewer than 16 bits were inverted either within their own range or within all 16."""
    if values.dtype != np.uint16:
        return 1 - to_unit(values)
    white = span(values)[1]
    if span(~values)[1] <= white:
        return ~values
    return (white - np.minimum(values, white)).astype(np.uint16)


def read_tiff(content: bytes, most_pixels: int) -> Image.Image:
    page = tifffile.TiffFile(io.BytesIO(content)).pages.first
    kinds = tifffile.PHOTOMETRIC
    if page.photometric not in (kinds.MINISWHITE, kinds.MINISBLACK, kinds.RGB):
        raise UnreadableImageError("it is a TIFF file in neither grey nor RGB")
    if page.size > 4 * most_pixels or page.imagewidth * page.imagelength > most_pixels:
        raise Image.DecompressionBombError
    samples = page.asarray(maxworkers=1)
    samples = np.atleast_3d(np.moveaxis(samples, 0, 2) if page.axes == "SYX" else samples)
    channels = 3 if page.photometric == kinds.RGB else 1
    colour = samples[..., :channels]
    if page.photometric == kinds.MINISWHITE:
        colour = _from_white_is_zero(colour)
    # Colours with associated alpha are laid over black already.
    has_alpha = page.extrasamples[:1] == (tifffile.EXTRASAMPLE.UNASSALPHA,)
    image = _image(colour, samples[..., channels] if has_alpha else None)
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image
