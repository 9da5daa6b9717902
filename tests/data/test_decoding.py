import io

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.uid import ExplicitVRLittleEndian, RLELossless

from orchestrator.data.decode import UnreadableImageError, decode

FILM = np.random.default_rng(0).integers(256, size=(40, 48)).astype(np.uint8)
TWELVE = np.rint(FILM * (4095 / 255)).astype(np.uint16)


def saved(image, kind="PNG", **options):
    content = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        content, kind, **options
    )
    return content.getvalue()


def dicom(values, bits, photometric="MONOCHROME2", syntax=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(values, photometric, bits)
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.update(tags)
    if syntax == RLELossless:
        file.compress(syntax)
    elif syntax:
        file.PixelData = pydicom.encaps.encapsulate([saved(values, "JPEG2000", no_jp2=True)])
        file["PixelData"].VR = "OB"
        file.file_meta.TransferSyntaxUID = syntax
    content = io.BytesIO()
    file.save_as(content, enforce_file_format=True)
    return content.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(np.rot90(FILM).copy(), exif=exif)


def palette():
    image = Image.fromarray(255 - FILM)
    image.putpalette([255 - value for value in range(256) for _ in range(3)])
    return saved(image)


FORMS = {
    "png": lambda: saved(FILM),
    "bmp": lambda: saved(FILM, "BMP"),
    "tiff": lambda: saved(FILM, "TIFF", compression="tiff_lzw"),
    "rgb": lambda: saved(Image.fromarray(FILM).convert("RGB")),
    "alpha": lambda: saved(Image.fromarray(FILM).convert("RGBA")),
    "palette": palette,
    "exif": turned,
    "png 16": lambda: saved(FILM.astype(np.uint16) * 257),
    "png 12": lambda: saved(TWELVE),
    "tiff 16": lambda: saved(FILM.astype(np.uint16) * 257, "TIFF"),
    "tiff float": lambda: saved(FILM.astype(np.float32) / 255, "TIFF"),
    "dicom 8": lambda: dicom(FILM, 8),
    "dicom 12": lambda: dicom(TWELVE, 12),
    "monochrome1": lambda: dicom(4095 - TWELVE, 12, "MONOCHROME1"),
    "rescaled": lambda: dicom(TWELVE, 12, RescaleSlope=1, RescaleIntercept=10),
    "empty rescale": lambda: dicom(TWELVE, 12, RescaleSlope=None, RescaleIntercept=None),
    "no preamble": lambda: dicom(TWELVE, 12)[132:],
    "rle": lambda: dicom(TWELVE, 12, syntax=RLELossless),
    "jpeg 2000": lambda: dicom(
        FILM.astype(np.uint16) * 257, 16, syntax=pydicom.uid.JPEG2000Lossless
    ),
    "window": lambda: dicom(
        FILM.astype(np.uint16) + 700,
        12,
        RescaleSlope=2,
        RescaleIntercept=-2000,
        WindowCenter=-344.5,
        WindowWidth=511,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_lossless_form_gives_the_same_pixels(form):
    assert np.array_equal(decode(FORMS[form]()).image, FILM)


def test_a_dark_film_is_not_brightened():
    dark = FILM // 5
    for content in (
        saved(dark * np.uint16(257)),
        dicom(np.rint(dark * (4095 / 255)).astype("u2"), 12),
    ):
        assert np.array_equal(decode(content).image, dark)


def test_colour_and_the_dicom_patient_survive():
    assert decode(saved(np.dstack([FILM, FILM, 255 - FILM]))).image.mode == "RGB"
    assert decode(dicom(FILM, 8, PatientID="007 ")).patient == "007"


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: b"", "empty"),
        (lambda: b"<html>", "not an image"),
        (lambda: saved(FILM, "JPEG")[:-300], "truncated"),
        (lambda: saved(Image.new("1", (10_000, 10_000))), "million pixels"),
        (lambda: dicom(np.stack([FILM, FILM]), 8), "frames"),
    ],
)
def test_an_unreadable_file_says_why(content, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode(content())
