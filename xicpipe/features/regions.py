"""The read-only view of regions that evaluation and the report use. It imports no torch."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from xicpipe.data.annotations import merge_class_labels

NO_LABEL = -1  # The label of a background region and of padding.


class RegionBatch(NamedTuple):
    """The regions of B images, each padded to V rows."""

    boxes: np.ndarray  # [B, V, 4] left, top, right and bottom, in image pixels; zeros if unknown
    labels: np.ndarray  # [B, V] indices into `RegionIndex.class_names`, or NO_LABEL
    counts: np.ndarray  # [B] number of regions before the padding
    image_sizes: np.ndarray  # [B, 2] width and height


class RegionIndex(Protocol):
    """A source of region boxes and labels, addressed by image id."""

    @property
    def class_names(self) -> Sequence[str]:
        """Return the name of each label. Commas separate a name from its synonyms."""

    def get_regions(self, image_ids: Sequence[str]) -> RegionBatch:
        """Return the regions of `image_ids`, in that order."""


def get_merged_labels(region_index: RegionIndex, image_ids: Sequence[str]) -> list[np.ndarray]:
    """Return each image's region labels without padding, with same-named classes merged.

    The regions of an image that have the same merged label count as one object.
    """
    # NO_LABEL is -1, so it indexes the last entry and maps to itself.
    merged_labels = np.array([*merge_class_labels(region_index.class_names), NO_LABEL])
    regions = region_index.get_regions(image_ids)
    return [
        merged_labels[labels[:region_count]]
        for labels, region_count in zip(regions.labels, regions.counts, strict=True)
    ]
