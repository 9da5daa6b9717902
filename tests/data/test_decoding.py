import io

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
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


def turned(film=FILM):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(np.rot90(film).copy(), exif=exif)


def palette():
    image = Image.fromarray(255 - FILM)
    image.putpalette([255 - value for value in range(256) for _ in range(3)])
    return saved(image)


def tiff(values, photometric, **options):
    tifffile.imwrite(content := io.BytesIO(), values, photometric=photometric, **options)
    return content.getvalue()


def with_table(entries, bits, tag="VOILUTSequence", form="<u2"):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), 100, bits])
    table.add_new("LUTData", "OW", np.rint(entries).astype(form).tobytes())
    return dicom(TWELVE + 100, 16, **{tag: [table]})


RAMP, WIDE = np.linspace(0, 1, 4096), FILM * np.uint16(257)
OPAQUE = np.full_like(TWELVE, 65_535)
FORMS = {
    "white is zero 8": lambda: tiff(~FILM, "miniswhite"),
    "white is zero 16": lambda: tiff(~WIDE, "miniswhite"),
    "white is zero, big-endian": lambda: tiff(~WIDE, "miniswhite", byteorder=">"),
    "white is zero 12": lambda: tiff(4095 - TWELVE, "miniswhite", compression="lzw"),
    "white is zero 12 of 16": lambda: tiff(~TWELVE, "miniswhite"),
    "white is zero float": lambda: tiff(1 - FILM / np.float32(255), "miniswhite"),
    "tiff rgb 12": lambda: tiff(np.dstack([TWELVE] * 3), "rgb"),
    "tiff planes 12": lambda: tiff(np.stack([TWELVE] * 3), "rgb", planarconfig="separate"),
    "tiff alpha 12": lambda: tiff(np.dstack([TWELVE, OPAQUE]), "minisblack", extrasamples=[2]),
    "tiff turned 12": lambda: tiff(np.rot90(TWELVE), "minisblack", extratags=[(274, 3, 1, 6)]),
    "png turned 12": lambda: turned(TWELVE),
    "png rgb 12": lambda: imagecodecs.png_encode(np.dstack([TWELVE] * 3)),
    "png rgb 16": lambda: imagecodecs.png_encode(np.dstack([FILM * np.uint16(256)] * 3)),
    "png alpha 12": lambda: imagecodecs.png_encode(np.dstack([TWELVE, OPAQUE])),
    "png rgba 12": lambda: imagecodecs.png_encode(np.dstack([TWELVE] * 3 + [OPAQUE >> 4])),
    "jpeg 2000 rgb 12": lambda: imagecodecs.jpeg2k_encode(np.dstack([TWELVE] * 3), level=0),
    "exact window": lambda: dicom(
        TWELVE,
        12,
        RescaleSlope="0.0002442002442",
        RescaleIntercept=0,
        WindowCenter=0.5,
        WindowWidth=1,
        VOILUTFunction="LINEAR_EXACT",
    ),
    "signed window": lambda: dicom(
        FILM.astype("i2") - 128, 12, WindowCenter=[0, 9], WindowWidth=[256, 9]
    ),
    "table 8": lambda: with_table(RAMP * 255, 8),
    "table 8, packed": lambda: with_table(RAMP * 255, 8, form="u1"),
    "table 12 said to be 16": lambda: with_table(RAMP * 4095, 16),
    "table 15": lambda: with_table(RAMP * 32_767, 15),
    "modality table 12": lambda: with_table(RAMP * 4095, 12, "ModalityLUTSequence"),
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


def framed(values, value, width=9):
    return np.pad(values, width, constant_values=value)


@pytest.mark.parametrize(
    ("content", "frame"),
    [
        (lambda: saved(framed(TWELVE, 65_535)), 255),
        (lambda: dicom(framed(TWELVE, 65_535), 16), 255),
        (lambda: dicom(framed(TWELVE.astype("i2"), -32_768), 16), 0),
        (lambda: saved(framed(TWELVE, 5_000), transparency=5_000), 0),
        (lambda: saved(framed(WIDE, 60_000), transparency=60_000), 0),
        (lambda: padded(TWELVE, 5_000, "US"), 0),
        (lambda: padded(4095 - TWELVE, 5_000, "US", "MONOCHROME1"), 0),
        (lambda: padded(TWELVE.astype("i2"), -2_000, "SS"), 0),
    ],
)
def test_a_frame_of_padding_leaves_the_film_as_it_is(content, frame):
    assert np.array_equal(decode(content()).image, framed(FILM, frame))


def padded(values, value, kind, photometric="MONOCHROME2"):
    file = pydicom.dcmread(io.BytesIO(dicom(framed(values, value), 16, photometric)))
    file.add_new("PixelPaddingValue", kind, value)
    file.save_as(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("marker", [[65_535], [4_200], range(10_000, 65_535, 3_000)])
def test_a_marker_does_not_darken_the_film(marker):
    marked, wanted = TWELVE.copy(), FILM.copy()
    marked[0, : len(marker)], wanted[0, : len(marker)] = marker, 255
    assert np.array_equal(decode(saved(marked)).image, wanted)


def test_a_bright_tail_is_not_taken_for_a_marker():
    film = np.random.default_rng(0).normal(11_000, 2_200, (200, 200)).clip(0).astype("u2")
    assert 0.002 < (film > 16_383).mean() < 0.02
    assert np.array_equal(decode(saved(film)).image, np.rint(film / 257))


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
        (lambda: FORMS["png rgb 12"]()[:-300], "."),
        (lambda: FORMS["tiff rgb 12"]()[:-300], "."),
        (lambda: b"II*\x00 and no more", "."),
        (lambda: dicom(np.stack([FILM, FILM]), 8), "frames"),
    ],
)
def test_an_unreadable_file_says_why(content, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode(content())
