"""The stylish captioners' grid features, stored as regions: the full image, then its cells."""

from collections.abc import Sequence
from typing import Protocol

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional as F

from xicpipe.features.extraction import ImageRegions
from xicpipe.features.geometry import to_box_scale
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.settings import GridConfig
from xicpipe.runtime import Runtime


class FeatureMapEncoder(Protocol):
    """A vision backbone."""

    feature_dim: int  # D

    def compute_feature_maps(self, images: Sequence[Image]) -> Tensor:
        """Return the feature maps [B, D, h, w] of RGB images."""


class CellGridDetector:
    """A `Detector` whose regions are the global average and then the grid's cells, row by row."""

    def __init__(self, encoder: FeatureMapEncoder, config: GridConfig, runtime: Runtime) -> None:
        self.encoder = encoder
        self.cells_per_side = config.side
        self.runtime = runtime.select_precision(config.precision)
        self.class_names: list[str] = []
        self.attribute_names: list[str] = []
        self.feature_dim = encoder.feature_dim
        self.max_regions = 1 + config.side**2
        cell_indices = torch.arange(config.side)
        corners = torch.cartesian_prod(cell_indices, cell_indices).flip(1)  # (column, row)
        cell_boxes = torch.cat([corners, corners + 1], 1) / config.side
        self.fractional_boxes = torch.cat([torch.tensor([[0, 0, 1, 1]]), cell_boxes])

    @torch.inference_mode()
    def detect_regions(self, images: Sequence[Image]) -> list[ImageRegions]:
        """Return `max_regions` unlabeled regions for each image."""
        with self.runtime.get_autocast_context():
            feature_maps = self.encoder.compute_feature_maps(images).float().cpu()
        return [
            self._pool_regions(feature_map, image.size)
            for feature_map, image in zip(feature_maps, images, strict=True)
        ]

    def _pool_regions(self, feature_map: Tensor, image_size: tuple[int, int]) -> ImageRegions:
        cell_features = F.adaptive_avg_pool2d(feature_map, self.cells_per_side).flatten(1).T
        return ImageRegions(
            features=torch.cat([feature_map.mean((1, 2))[None], cell_features]),
            boxes=self.fractional_boxes * to_box_scale(image_size),
            labels=torch.full((self.max_regions,), NO_LABEL),
            scores=torch.zeros(self.max_regions),
        )
