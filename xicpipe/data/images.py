"""Decode an image file to 8-bit RGB, as an image viewer displays it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from xicpipe.errors import InputError

MAX_PIXELS = 80_000_000
# An allowlist, because Pillow would pass an EPS file to Ghostscript.
FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "AVIF")
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# `MAX_PIXELS` is below the threshold of Pillow's warning.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def open_image(path: Path, draft: bool = False) -> Image.Image:
    """Return the image in RGB, with EXIF rotation applied and transparency composited on white.

    With `draft`, a JPEG is decoded at 1/8 scale, which is fast and still reads the entire file.
    """
    with _open_image_file(path) as image:
        if draft:
            image.draft(None, (1, 1))
        return _convert_to_rgb(_apply_orientation(image), image.format)


def read_dimensions(path: Path) -> tuple[int, int]:
    """Return the short and the long side from the file's header. Rotation changes neither."""
    with _open_image_file(path) as image:
        return min(image.size), max(image.size)


@contextmanager
def _open_image_file(path: Path) -> Iterator[Image.Image]:
    """Yield the undecoded image, and convert any error in reading it to an `InputError`."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
        return
    except Image.DecompressionBombError:
        reason = f"has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    except Image.UnidentifiedImageError:
        reason = "cannot be read as an image. Replace it, or save it as JPEG or PNG."
    except MemoryError:
        raise
    except Exception as error:  # A corrupt file can make a decoder raise almost any exception.
        reason = f"cannot be read as an image ({error}). Replace it."
    raise InputError(f"{path} {reason}")


def _apply_orientation(image: Image.Image) -> Image.Image:
    """Read only the orientation tag, so that malformed metadata never rejects valid pixels.

    `ImageOps.exif_transpose` also serializes every other tag, and fails on one of a wrong type.
    """
    image.load()  # Pillow rotates a TIFF while loading it, and removes its tag.
    try:
        transpose = TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Image viewers also ignore an EXIF block that cannot be parsed.
        return image
    return image if transpose is None else image.transpose(transpose)


def _convert_to_rgb(image: Image.Image, file_format: str | None) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's conversion clips 16 and 32 bits at 255.
        image = _convert_to_8_bit(image, file_format)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    image = image.convert("RGB")
    image.info = {}  # A grayscale or CMYK ICC profile would be saved with the RGB pixels.
    return image


def _convert_to_8_bit(image: Image.Image, file_format: str | None) -> Image.Image:
    pixels = np.asarray(image)
    is_16_bit = image.mode.startswith("I;16") or (image.mode == "I" and file_format == "PPM")
    if is_16_bit:
        gray = np.where(pixels == image.info.get("transparency"), 255, pixels >> 8)
    else:
        # 32-bit images have no standard white level. Use 1 for floats and 255 for integers,
        # or the brightest pixel if it is higher.
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
        black_level = min(0, pixels.min())
        white_level = max(1 if image.mode == "F" else 255, pixels.max())
        gray = np.rint((pixels - black_level) * (255 / (white_level - black_level)))
    return Image.fromarray(gray.astype(np.uint8))
