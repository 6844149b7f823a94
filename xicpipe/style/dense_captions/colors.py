"""Name the color of a box in an image, by a weighted vote of sampled pixels."""

import colorsys
from functools import cache
from itertools import product

import numpy as np

# (Upper bound of the hue in degrees, color name).
HUE_RANGES = (
    (14, "red"),
    (42, "orange"),
    (66, "yellow"),
    (175, "green"),
    (255, "blue"),
    (305, "purple"),
    (345, "pink"),
    (360, "red"),
)
COLOR_NAMES = ("black", "grey", "white", "brown", *dict.fromkeys(name for _, name in HUE_RANGES))
QUANTIZATION_STEP = 8  # Channels are quantized, so that a lookup table can name every pixel.
SAMPLES_PER_SIDE = 24  # inside the box
MARGIN_SAMPLES = 3  # beyond each edge of the box
# A color's score is scaled by this minus its fraction of the margin. It exceeds 1, so that the
# only color of a uniform image still has a positive score.
MARGIN_PENALTY_OFFSET = 1.05

# Sample positions along one axis, as fractions of the box.
_SAMPLE_OFFSETS = (
    np.arange(-MARGIN_SAMPLES, SAMPLES_PER_SIDE + MARGIN_SAMPLES) + 0.5
) / SAMPLES_PER_SIDE
# Each sample's Chebyshev distance from the center. It is 1 at the edge of the box.
_CENTER_DISTANCES = np.maximum.outer(abs(2 * _SAMPLE_OFFSETS - 1), abs(2 * _SAMPLE_OFFSETS - 1))
_INSIDE_MASK = _CENTER_DISTANCES < 1
_CENTER_WEIGHTS = _INSIDE_MASK * (1.5 - _CENTER_DISTANCES)


def classify_area_color(pixels: np.ndarray, box: np.ndarray) -> str:
    """Return the most frequent color in a box [4] of the RGB pixels [H, W, 3]."""
    color_indices, in_image_mask = _sample_colors(pixels, box)
    fractions = _compute_color_fractions(color_indices, in_image_mask * _INSIDE_MASK)
    return COLOR_NAMES[fractions.argmax()]


def classify_object_color(pixels: np.ndarray, box: np.ndarray) -> str:
    """Return the color of the object in a box [4] of the RGB pixels [H, W, 3].

    A thin object's box is mainly background. The vote therefore favors the center of the box, and
    penalizes the colors that surround it.
    """
    color_indices, in_image_mask = _sample_colors(pixels, box)
    box_fractions = _compute_color_fractions(color_indices, in_image_mask * _CENTER_WEIGHTS)
    margin_fractions = _compute_color_fractions(color_indices, in_image_mask & ~_INSIDE_MASK)
    return COLOR_NAMES[(box_fractions * (MARGIN_PENALTY_OFFSET - margin_fractions)).argmax()]


def _sample_colors(pixels: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the color indices on a grid in and around `box`, and a mask of those in the image."""
    height, width, _ = pixels.shape
    left, top, right, bottom = box
    x = left + (right - left) * _SAMPLE_OFFSETS
    y = top + (bottom - top) * _SAMPLE_OFFSETS
    rows = pixels.take(y.astype(int), axis=0, mode="clip")
    samples = rows.take(x.astype(int), axis=1, mode="clip")
    red, green, blue = (samples // QUANTIZATION_STEP).transpose(2, 0, 1)
    in_image_mask = np.outer((y >= 0) & (y <= height), (x >= 0) & (x <= width))
    return _build_color_table()[red, green, blue], in_image_mask


def _compute_color_fractions(color_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    votes = np.bincount(color_indices.ravel(), weights.ravel(), len(COLOR_NAMES))
    return votes / (votes.sum() or 1)


@cache
def _build_color_table() -> np.ndarray:
    """Return the index into COLOR_NAMES of each quantized (red, green, blue)."""
    levels = [(level + QUANTIZATION_STEP / 2) / 256 for level in range(0, 256, QUANTIZATION_STEP)]
    color_indices = [COLOR_NAMES.index(_classify_rgb(*rgb)) for rgb in product(levels, repeat=3)]
    return np.array(color_indices).reshape([len(levels)] * 3)


def _classify_rgb(red: float, green: float, blue: float) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(red, green, blue)
    if value < 0.2 or saturation < 0.2 or saturation * value < 0.11:  # achromatic
        if value < 0.3:
            return "black"
        return "grey" if value < 0.75 else "white"
    hue_degrees = 360 * hue
    hue_name = next(name for upper_bound, name in HUE_RANGES if hue_degrees <= upper_bound)
    match hue_name:
        case "orange" if value < 0.75 or saturation < 0.5:
            return "brown"
        case "yellow" if value < 0.65:  # Dark yellow is dry soil or grass.
            return "brown" if hue_degrees < 54 else "green"
        case "red" if saturation < 0.45:
            return "pink" if value > 0.75 else "brown"
        case "pink" if value < 0.55:
            return "purple" if hue_degrees < 330 else "red"
    return hue_name
