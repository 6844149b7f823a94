"""Sample a scene's objects and their bounding boxes, and render the image."""

from collections.abc import Sequence
from functools import cache
from math import sqrt
from pathlib import Path
from random import Random

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from xicpipe.data.annotations import Box, ObjectAnnotation

GLYPHS = {
    "anchor": "\N{ANCHOR}",
    "arrow": "\N{HEAVY ROUND-TIPPED RIGHTWARDS ARROW}",
    "cat": "\N{CAT FACE}",
    "cup": "\N{HOT BEVERAGE}",
    "envelope": "\N{ENVELOPE}",
    "flag": "\N{BLACK FLAG}",
    "flower": "\N{BLACK FLORETTE}",
    "heart": "\N{BLACK HEART SUIT}",
    "horse": "\N{BLACK CHESS KNIGHT}",
    "house": "\N{HOUSE}",
    "moon": "\N{LAST QUARTER MOON}",
    "note": "\N{BEAMED EIGHTH NOTES}",
    "pencil": "\N{LOWER RIGHT PENCIL}",
    "phone": "\N{BLACK TELEPHONE}",
    "plane": "\N{AIRPLANE}",
    "star": "\N{BLACK STAR}",
    "sun": "\N{BLACK SUN WITH RAYS}",
    "tower": "\N{BLACK CHESS ROOK}",
    "triangle": "\N{BLACK UP-POINTING TRIANGLE}",
    "umbrella": "\N{UMBRELLA}",
}
COLORS = {
    "black": (30, 30, 30),
    "blue": (30, 90, 225),
    "green": (25, 150, 60),
    "orange": (250, 125, 15),
    "pink": (250, 115, 190),
    "purple": (135, 45, 180),
    "red": (210, 25, 30),
    "yellow": (225, 200, 0),
}
# Background colors. A dense caption calls them all white, so only image features separate them.
TINTS = {
    "cream": (252, 248, 216),
    "lilac": (238, 218, 252),
    "mint": (216, 252, 230),
    "silver": (224, 224, 224),
}
COLOR_JITTER = 12  # Per channel, out of 255.
TINT_JITTER = 3

IMAGE_SIDE = 128
MIN_OBJECT_COUNT = 3
# The square root of each box's area, in pixels. The jittered ranges are disjoint, so the order
# by size is unambiguous.
OBJECT_SIZES = (45, 36, 29, 23, 19, 16)
SIZE_JITTER = 0.04  # Relative.
MIN_GAP_PIXELS = 3
MAX_PLACEMENT_ATTEMPTS = 50

FONT_SIZE = 160
STROKE_WIDTH = 3  # Keeps thin lines visible in the smallest objects.


def sample_objects(rng: Random) -> list[ObjectAnnotation]:
    """Return three to six non-overlapping objects of different classes, largest first."""
    names = rng.sample(list(GLYPHS), rng.randint(MIN_OBJECT_COUNT, len(OBJECT_SIZES)))
    box_sizes = [
        _sample_box_size(name, size, rng) for name, size in zip(names, OBJECT_SIZES, strict=False)
    ]
    boxes = _sample_layout(box_sizes, rng)
    return [
        ObjectAnnotation(name, rng.choice(list(COLORS)), box)
        for name, box in zip(names, boxes, strict=True)
    ]


def render_image(objects: Sequence[ObjectAnnotation], tint: str, rng: Random) -> Image.Image:
    """Return an RGB image of `objects` on the background color named `tint`."""
    background = _perturb_color(TINTS[tint], TINT_JITTER, rng)
    image = Image.new("RGB", (IMAGE_SIDE, IMAGE_SIDE), background)
    for name, color, (left, top, right, bottom) in objects:
        mask = render_glyph_mask(name).resize((right - left, bottom - top), Image.Resampling.BOX)
        image.paste(_perturb_color(COLORS[color], COLOR_JITTER, rng), (left, top), mask)
    return image


@cache
def render_glyph_mask(name: str) -> Image.Image:
    """Return a high-resolution mask of `GLYPHS[name]`, cropped to its bounding box."""
    font_path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    font = ImageFont.truetype(font_path, FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)
    mask = Image.new("L", (2 * FONT_SIZE, 2 * FONT_SIZE))
    ImageDraw.Draw(mask).text(
        (FONT_SIZE, FONT_SIZE), GLYPHS[name], 255, font, anchor="mm", stroke_width=STROKE_WIDTH
    )
    return mask.crop(mask.getbbox())


def _sample_box_size(name: str, size: int, rng: Random) -> tuple[int, int]:
    """Return a width and height with the glyph's aspect ratio and an area near `size` squared."""
    width, height = render_glyph_mask(name).size
    scale = size * rng.uniform(1 - SIZE_JITTER, 1 + SIZE_JITTER) / sqrt(width * height)
    return round(width * scale), round(height * scale)


def _sample_layout(box_sizes: Sequence[tuple[int, int]], rng: Random) -> list[Box]:
    boxes: list[Box] = []
    while len(boxes) < len(box_sizes):
        width, height = box_sizes[len(boxes)]
        if box := _sample_free_box(width, height, boxes, rng):
            boxes.append(box)
        else:  # The earlier boxes leave no room, so restart.
            boxes.clear()
    return boxes


def _sample_free_box(width: int, height: int, occupied: Sequence[Box], rng: Random) -> Box | None:
    for _ in range(MAX_PLACEMENT_ATTEMPTS):
        left = rng.randint(1, IMAGE_SIDE - width - 1)
        top = rng.randint(1, IMAGE_SIDE - height - 1)
        box = (left, top, left + width, top + height)
        if all(_compute_gap(box, other) >= MIN_GAP_PIXELS for other in occupied):
            return box
    return None


def _compute_gap(box: Box, other: Box) -> int:
    """Return the larger of the horizontal and vertical gaps. It is negative for an overlap."""
    return max(box[0] - other[2], other[0] - box[2], box[1] - other[3], other[1] - box[3])


def _perturb_color(color: Sequence[int], jitter: int, rng: Random) -> tuple[int, ...]:
    channels = (channel + rng.randint(-jitter, jitter) for channel in color)
    return tuple(min(max(channel, 0), 255) for channel in channels)
