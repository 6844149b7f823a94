"""The rows of imported feature files, and the checks that apply to every file layout."""

from collections.abc import Callable, Mapping
from math import isclose
from typing import NamedTuple

import numpy as np

MAX_ROW_BYTES = 64 << 20
MAX_BOX_OVERHANG = 0.05  # The fraction of an image side by which a box may cross its edge.
ASPECT_RATIO_TOLERANCE = 0.01


class InvalidRowError(Exception):
    """A row is unusable. The importer adds the row's location to the message."""


class ImportedRow(NamedTuple):
    """One image's regions, as decoded from an imported file."""

    image_size: tuple[int, int] | None  # The width and height that the boxes refer to, if stored.
    arrays: dict[str, np.ndarray]  # by shard dataset name


class RowEntry(NamedTuple):
    """A row that has been located but not decoded."""

    image_name: str
    location: str  # The file and line, for messages.
    read_row: Callable[[], ImportedRow]


def validate_row(
    row: ImportedRow, image_size: tuple[int, int] | None, name_counts: Mapping[str, int]
) -> None:
    """Raise `InvalidRowError` unless `row` is consistent and fits an image of `image_size`.

    `image_size` is None without the image.
    `name_counts` gives the number of valid ids in the fields `labels` and `attributes`.
    """
    features = row.arrays["features"]
    boxes = row.arrays.get("boxes")
    is_matrix = features.ndim == 2 and features.size > 0
    if boxes is None and not is_matrix:
        raise InvalidRowError(f"its features have shape {features.shape}, not (regions, dimension)")
    if boxes is not None and not (is_matrix and boxes.shape == (len(features), 4)):
        raise InvalidRowError(
            f"features of shape {features.shape} do not match boxes of shape {boxes.shape}"
        )
    for field_name, values in row.arrays.items():
        if not np.isfinite(values).all():
            raise InvalidRowError(f"its {field_name} are not all finite")
        if field_name in name_counts:
            _validate_ids(field_name, values, name_counts[field_name])
    if boxes is None:
        return
    _validate_boxes(boxes, row.image_size or image_size)
    if row.image_size and image_size and _is_rotated(row.image_size, image_size):
        raise InvalidRowError(
            "its boxes belong to the image rotated by 90 degrees, as if the extractor had ignored "
            "the EXIF orientation. Remove that tag from the image, or extract the upright image"
        )


def _validate_ids(field_name: str, ids: np.ndarray, name_count: int) -> None:
    if ids.min() < 0 or ids.max() >= name_count:
        raise InvalidRowError(
            f"its {field_name} range from {ids.min()} to {ids.max()}, "
            f"but the list has {name_count} names"
        )


def compute_box_extent(boxes: np.ndarray) -> tuple[int, int]:
    """Return the smallest image size, of at least 2×2 pixels, that contains `boxes` [V, 4]."""
    width, height = np.ceil(boxes[:, 2:].max(0)).clip(2, np.iinfo(np.int32).max // 2).tolist()
    return int(width), int(height)


def _validate_boxes(boxes: np.ndarray, image_size: tuple[int, int] | None) -> None:
    width, height = image_size or compute_box_extent(boxes)
    if min(width, height) < 1:
        raise InvalidRowError(f"its image size is {width}×{height}")
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise InvalidRowError("its boxes are not left, top, right, bottom")
    if boxes.max() <= 1 < min(width, height):
        raise InvalidRowError("its boxes are fractions of the image, not pixels")
    center_distances = abs(boxes / (width, height, width, height) - 0.5)
    if (center_distances > 0.5 + MAX_BOX_OVERHANG).any():
        raise InvalidRowError(f"its boxes do not fit an image of {width}×{height}")


def _is_rotated(row_size: tuple[int, int], image_size: tuple[int, int]) -> bool:
    """Return whether the aspect ratios are reciprocal. Other differences come from resizing."""
    row_ratio = row_size[0] / row_size[1]
    image_ratio = image_size[0] / image_size[1]
    is_reciprocal = isclose(row_ratio, 1 / image_ratio, rel_tol=ASPECT_RATIO_TOLERANCE)
    return is_reciprocal and not isclose(row_ratio, image_ratio, rel_tol=ASPECT_RATIO_TOLERANCE)
