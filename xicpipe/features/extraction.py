"""The detector interface, and the loop that runs a detector over images to fill a shard."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Protocol

from PIL.Image import Image
from torch import Tensor

from xicpipe.data.images import open_image
from xicpipe.errors import InputError
from xicpipe.features.shard_writer import ShardHeader, ShardRow, write_shard
from xicpipe.progress import track_progress

IMAGES_PER_BATCH = 16


class ImageRegions(NamedTuple):
    """The V regions of one image, in descending order of score. Field names are dataset names."""

    features: Tensor  # [V, D] float32
    boxes: Tensor  # [V, 4] left, top, right and bottom, in image pixels
    labels: Tensor  # [V] int64 indices into `Detector.class_names`, or NO_LABEL
    scores: Tensor  # [V]
    attributes: Tensor | None = None  # [V] int64 index of the most probable attribute
    attribute_scores: Tensor | None = None  # [V]


class Detector(Protocol):
    """A model that turns images into regions with feature vectors."""

    class_names: list[str]
    attribute_names: list[str]  # Empty unless the detector predicts attributes.
    feature_dim: int  # D
    max_regions: int  # The upper bound of V.

    def detect_regions(self, images: Sequence[Image]) -> list[ImageRegions]:
        """Return the regions of each RGB image, on the CPU, independently of the other images."""


@dataclass(frozen=True)
class DetectorFiles:
    """The files from which a detector is loaded."""

    weights_path: Path
    encoder_path: Path | None = None  # DETR only: the directory of the timm encoder.
    classes_path: Path | None = None  # Visual Genome only: objects_vocab.txt.
    attributes_path: Path | None = None  # Visual Genome only: attributes_vocab.txt.


def extract_features(
    detector: Detector, image_paths: Mapping[str, Path], made_with: str, shard_path: Path
) -> None:
    """Write the regions of the images in `image_paths`, keyed by image id, to one shard.

    `made_with` identifies the detector's settings and weights, and is stored in the shard.
    """
    header = ShardHeader(
        made_with=made_with,
        max_regions=detector.max_regions,
        feature_dim=detector.feature_dim,
        class_names=detector.class_names,
        attribute_names=detector.attribute_names,
    )
    rows = _iter_shard_rows(detector, list(image_paths.values()))
    write_shard(header, list(image_paths), rows, shard_path)


def _iter_shard_rows(detector: Detector, image_paths: Sequence[Path]) -> Iterator[ShardRow]:
    for paths in track_progress(batched(image_paths, IMAGES_PER_BATCH), "Extracting features"):
        images = [open_image(path) for path in paths]
        batch_regions = detector.detect_regions(images)
        for path, image, regions in zip(paths, images, batch_regions, strict=True):
            if len(regions.features) == 0 or not regions.features.isfinite().all():
                raise InputError(
                    f"The detector returned no region or non-finite features for {path}. "
                    "Check the image and the detector's weights."
                )
            arrays = {
                field_name: values.numpy()
                for field_name, values in regions._asdict().items()
                if values is not None
            }
            yield ShardRow(image.size, arrays)
