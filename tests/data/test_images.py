"""Decoding image files of any mode to upright 8-bit RGB."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.data.releases import create_jpeg
from xicpipe.data.images import open_image
from xicpipe.data.validation import find_decoding_error
from xicpipe.errors import InputError

GRAY = np.array([[0, 64], [192, 255]], np.uint8)
RGB = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [10, 20, 30]]], np.uint8)
GRAY_INT32 = GRAY.astype(np.int32)


def save_and_open(tmp_path, image, name, **options):
    """Save `image` with Pillow, and return the pixels that `open_image` decodes."""
    image.save(tmp_path / name, **options)
    decoded = open_image(tmp_path / name)
    assert decoded.mode == "RGB"
    assert decoded.info == {}
    assert find_decoding_error(tmp_path / name) is None
    return np.asarray(decoded)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (GRAY, "a.png"),
        ((GRAY_INT32 * 257).astype("<u2"), "a.png"),
        ((GRAY_INT32 * 257).astype("<u2"), "a.pgm"),
        ((GRAY_INT32 * 257).astype(">u2"), "a.tif"),
        (GRAY_INT32, "a.tif"),
        (GRAY_INT32 * 257, "a.tif"),
        (GRAY_INT32 * 2**23, "a.tif"),
        (GRAY_INT32 * 10 - 1000, "a.tif"),
        ((GRAY / 255).astype(np.float32), "a.tif"),
        (GRAY.astype(np.float32), "a.tif"),
        (np.where(GRAY, GRAY / 255, np.nan).astype(np.float32), "a.tif"),
    ],
)
def test_grayscale_of_any_bit_depth_converts_to_8_bit(tmp_path, values, name):
    pixels = save_and_open(tmp_path, Image.fromarray(values), name)
    assert np.array_equal(pixels, np.dstack([GRAY] * 3))


@pytest.mark.parametrize(("value", "dtype"), [(0x4000, "<u2"), (64, "i4"), (0.25, "f4")])
def test_dark_image_is_not_brightened(tmp_path, value, dtype):
    image = Image.fromarray(np.full((2, 2), value, dtype))
    assert (save_and_open(tmp_path, image, "a.tif") == 64).all()


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp", "ä 写真 $(x).TIFF"])
def test_palette_image_converts_to_rgb(tmp_path, name):
    image = Image.fromarray(np.arange(4, dtype=np.uint8).reshape(2, 2))
    image.putpalette(RGB.tobytes())
    assert np.array_equal(save_and_open(tmp_path, image, name), RGB)


@pytest.mark.parametrize("name", ["a.JPG", "a.tif"])
def test_cmyk_converts_to_rgb(tmp_path, name):
    image = Image.new("CMYK", (16, 16), (0, 255, 255, 0))  # magenta and yellow
    pixels = save_and_open(tmp_path, image, name, icc_profile=b"cmyk")
    assert np.allclose(pixels, [255, 0, 0], atol=2)


@pytest.mark.parametrize(
    ("mode", "color", "options", "expected"),
    [
        ("RGBA", (0, 0, 200, 128), {}, [127, 127, 227]),
        ("LA", (0, 0), {}, 255),
        ("P", 0, {"transparency": 0}, 255),
        ("RGB", (1, 2, 3), {"transparency": (1, 2, 3)}, 255),
        ("I;16", 300, {"transparency": 300}, 255),
        ("1", 1, {}, 255),
    ],
)
def test_transparency_is_composited_on_white(tmp_path, mode, color, options, expected):
    image = Image.new(mode, (2, 2), color)
    assert (save_and_open(tmp_path, image, "a.png", **options) == expected).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation, name):
    upright = np.kron(np.array([[0, 50, 100], [150, 200, 250]], np.uint8), np.ones((8, 8), "u1"))
    # EXIF specifies which sides of the upright image are the stored first row and column.
    stored = {
        1: upright,
        2: upright[:, ::-1],
        3: upright[::-1, ::-1],
        4: upright[::-1],
        5: upright.T,
        6: upright[:, ::-1].T,
        7: upright[::-1, ::-1].T,
        8: upright[::-1].T,
    }[orientation]
    exif = Image.Exif()
    exif[0x0112] = orientation
    decoded = save_and_open(tmp_path, Image.fromarray(stored).convert("RGB"), name, exif=exif)
    assert np.allclose(decoded[..., 0], upright, atol=15)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>",
        create_jpeg(0)[:100],
        create_jpeg(0)[:-100],
        b"%!PS-Adobe-3.0\n%%BoundingBox: 0 0 1 1\n",
    ],
    ids=["empty", "html", "header", "truncated", "postscript"],
)
def test_draft_and_full_decoding_reject_same_files(tmp_path, content):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.jpg cannot be read as an image"):
        open_image(tmp_path / "a.jpg")
    assert "cannot be read" in find_decoding_error(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 10_000, 100_000])
def test_oversized_image_is_rejected_from_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    original = (tmp_path / "a.png").read_bytes()
    # Replace the dimensions in the IHDR chunk (bytes 12 to 28), and recompute its CRC.
    header = b"IHDR" + struct.pack(">II", side, side) + original[24:29]
    patched = original[:12] + header + struct.pack(">I", zlib.crc32(header)) + original[33:]
    (tmp_path / "a.png").write_bytes(patched)
    assert "more than the limit of 80,000,000 pixels" in find_decoding_error(tmp_path / "a.png")


def test_orientation_is_applied_beside_a_tag_of_the_wrong_type(tmp_path):
    orientation_entry = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)
    resolution_entry = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")  # ASCII, and not a rational.
    directory = struct.pack("<IH", 8, 2) + orientation_entry + resolution_entry + bytes(4)
    decoded = save_and_open(
        tmp_path, Image.fromarray(RGB), "a.png", exif=b"Exif\0\0II*\0" + directory
    )
    np.testing.assert_array_equal(decoded, np.rot90(RGB, -1))


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_unparsable_exif_block_is_ignored(tmp_path, name):
    exif = b"Exif\0\0not a TIFF header"
    decoded = save_and_open(tmp_path, Image.fromarray(RGB), name, exif=exif, lossless=True)
    np.testing.assert_array_equal(decoded, RGB)
