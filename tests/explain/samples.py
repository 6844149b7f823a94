"""A synthetic explanation: an image of four colored quadrants, with fixed relevance values."""

import numpy as np
import pandas as pd
from PIL import Image

from xicpipe.features.regions import RegionBatch
from xicpipe.study.explanations import add_attribution, create_explanation
from xicpipe.study.result import Result

IMAGE_ID = "id"
IMAGE_SIZE = (1200, 600)  # Larger than the embedded thumbnail, and not square.
# Top left, top right, bottom left, bottom right.
BOXES = [[0, 0, 600, 300], [600, 0, 1200, 300], [0, 300, 600, 600], [600, 300, 1200, 600]]
COLORS = [(250, 60, 60), (60, 250, 60), (60, 60, 250), (250, 250, 250)]
PADDING_REGION_COUNT = 2
CLASS_NAMES = ("ball", "hot dog,frankfurter", "cat")
WORDS = ["a", "hot", "dog", "near", "cat"]
OBJECT_WORDS = pd.DataFrame(
    [(IMAGE_ID, "hot dog", 1, 3, 1), (IMAGE_ID, "cat", 4, 5, 2)],
    columns=["image_id", "word", "position", "stop", "label"],
)
RELEVANCE_BY_METHOD = {
    # The top region of "hot" and of "dog" both differ from the top region of their sum.
    "lrp": [[0, 0, 0, 0], [3, 2, 0, 0], [-2, 2, 0, 2.5], [-1, -2, -1, -1], [0, 1, 8, -6]],
    "occlusion": [[1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 1], [0, 1, 0, 0], [5, 0, 0, 0]],
}
# Source -1 is the start token.
LRP_DETAILS = pd.DataFrame(
    [
        (IMAGE_ID, position, "preceding", source, 10 * (position + 1) + source)
        for position in range(len(WORDS))
        for source in range(-1, position)
    ],
    columns=["image_id", "position", "name", "source", "value"],
)
# Text that HTML, JavaScript, Jinja or mathtext would interpret unless it is escaped.
MARKUP_STRINGS = [
    "</script><script>alert(1)</script>",
    "<img/src=x/onerror=alert(2)>",
    "<!--<script>",
    "$\\frac{$(id)",
    "\"'&amp;{{7*7}}",
]


class QuadrantIndex:
    """A `RegionIndex` of the four quadrants, padded like a shard."""

    def __init__(self, class_names, labels):
        self.class_names = list(class_names)
        self.labels = labels

    def get_regions(self, image_ids):
        assert list(image_ids) == [IMAGE_ID]
        return RegionBatch(
            boxes=np.array([BOXES + [[0, 0, 0, 0]] * PADDING_REGION_COUNT], np.float32),
            labels=np.array([[*self.labels] + [-1] * PADDING_REGION_COUNT], np.int32),
            counts=np.array([len(BOXES)], np.int32),
            image_sizes=np.array([IMAGE_SIZE], np.int32),
        )


def create_result(words=WORDS, class_names=CLASS_NAMES, labels=(0, 1, 2, -1)):
    """Return a result for five `words`, or for none. Only the default caption has object words."""
    image = Image.new("RGB", IMAGE_SIZE)
    for color, box in zip(COLORS, BOXES, strict=True):
        image.paste(color, box)
    region_index = QuadrantIndex(class_names, labels)
    object_words = OBJECT_WORDS if words is WORDS else None
    result = Result(**vars(create_explanation(region_index, IMAGE_ID, image, words, object_words)))
    if words:
        for method, relevance in RELEVANCE_BY_METHOD.items():
            details = LRP_DETAILS if method == "lrp" else LRP_DETAILS[:0]
            add_attribution(result, method, IMAGE_ID, to_long_format(relevance), details, seed=0)
    return result


def to_long_format(relevance):
    """Convert relevance [words, regions] to the rows of an attribution file."""
    rows = [
        (IMAGE_ID, position, region, value)
        for (position, region), value in np.ndenumerate(np.array(relevance, np.float32))
    ]
    return pd.DataFrame(rows, columns=["image_id", "position", "region", "relevance"])


def compute_expected_colors(normalized_relevance):
    """Return the heatmap's RGB color [4, 3] in each quadrant."""
    intensity = np.square(normalized_relevance)[:, None]
    colors = np.array(COLORS)
    gray = colors @ [[0.3], [0.59], [0.11]]
    return (intensity * colors + (1 - intensity) * gray) * (0.4 + 0.6 * intensity)
