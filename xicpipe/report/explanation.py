"""The data that the explorer and the explanation figure show for one image.

Shapes: W words, V regions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageOps

from xicpipe.evaluation.ranking import RankedWord

MAX_POSITIVE_OUTLINES = 3
# Thresholds for an outline, as fractions of the word's largest absolute relevance.
MIN_POSITIVE_FRACTION = 0.05
MIN_NEGATIVE_FRACTION = 0.25
NEGATIVE_TAG = "−"
TILE_CANVAS_WIDTH = 480  # Pixels.
MAX_TILED_IMAGE_HEIGHT = 360
TILE_MARGIN = 0.08  # As a fraction of a tile's side.
TILE_NOTE = "These features have no bounding boxes. Each tile is one region, in the file's order."


class Term(NamedTuple):
    """One word of a caption, or a two-word object name, which the tables also treat as one unit."""

    text: str
    position: int  # The term is `words[position:stop]`.
    stop: int
    label: int  # The index of the class that the term names, or NO_LABEL.


@dataclass(repr=False, eq=False)
class ImageExplanation:
    """An image with its caption, its regions and each method's attributions."""

    name: str  # An image id or a file name.
    image: Image.Image | None  # Downscaled. None if the file is unavailable.
    size: tuple[int, int]  # The width and height that `boxes` refers to.
    words: list[str]
    terms: list[Term]
    boxes: np.ndarray  # [V, 4] left, top, right, bottom.
    labels: list[str | None]
    # The next three fields are keyed by method name.
    by_method: dict[str, np.ndarray] = field(default_factory=dict)  # [W, V] relevance.
    rankings: dict[str, list[RankedWord]] = field(default_factory=dict)  # One per term.
    preceding: dict[str, np.ndarray] = field(default_factory=dict)  # [W, 1 + W], of earlier words.
    ablations: pd.DataFrame | None = None
    sweep_captions: pd.DataFrame | None = None
    references: Sequence[str] = ()
    note: str = ""

    @property
    def caption(self) -> str:
        """Return the words joined by spaces."""
        return " ".join(self.words)

    @property
    def normalized_boxes(self) -> np.ndarray:
        """Return the boxes [V, 4] as fractions of the image's width and height."""
        width, height = self.size
        return (self.boxes / (width, height, width, height)).clip(0, 1)

    def get_region_name(self, region: int) -> str:
        """Return the region's label, or its index as text if it has no label."""
        return self.labels[region] or f"region {region}"


def replace_boxes_with_tiles(explanation: ImageExplanation) -> None:
    """Draw regions without bounding boxes as rows of tiles, below the image if there is one."""
    region_count = len(explanation.labels)
    column_count = ceil(sqrt(2 * region_count))
    tile_side = TILE_CANVAS_WIDTH / column_count
    image = explanation.image
    if image is not None:
        image = ImageOps.contain(image, (TILE_CANVAS_WIDTH, MAX_TILED_IMAGE_HEIGHT))
    tiles_top = image.height if image else 0
    rows, columns = np.divmod(np.arange(region_count), column_count)
    origins = np.stack([columns, rows], 1) * tile_side + (0, tiles_top)
    margin = TILE_MARGIN * tile_side
    explanation.boxes = np.hstack([origins + margin, origins + tile_side - margin])
    explanation.size = (TILE_CANVAS_WIDTH, tiles_top + ceil((rows[-1] + 1) * tile_side))
    explanation.image = Image.new("RGB", explanation.size, "white")
    if image is not None:
        explanation.image.paste(image, ((TILE_CANVAS_WIDTH - image.width) // 2, 0))
    for box in explanation.boxes:
        ImageDraw.Draw(explanation.image).rectangle(box.tolist(), outline="gray")
    explanation.note = TILE_NOTE


def select_outlined_regions(word: RankedWord) -> dict[int, str]:
    """Return the tag of each region to outline: its rank, or `NEGATIVE_TAG` for the lowest."""
    relevance = word.relevance
    if len(relevance) > 1 and np.ptp(relevance) == 0:
        return {}  # All regions tie, so their order is random.
    fractions = relevance / (abs(relevance).max() or 1)
    top_regions = word.order[:MAX_POSITIVE_OUTLINES].tolist()
    tags = {
        region: str(rank)
        for rank, region in enumerate(top_regions, 1)
        if fractions[region] > MIN_POSITIVE_FRACTION
    }
    lowest_region = int(word.order[-1])
    if -fractions[lowest_region] > MIN_NEGATIVE_FRACTION:
        tags[lowest_region] = NEGATIVE_TAG
    return tags
