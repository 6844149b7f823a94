"""Compute the feature statistics with which captioners standardize their inputs."""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor

from xicpipe.features.store import FeatureStore

IMAGES_PER_BATCH = 64


class FeatureMoments(NamedTuple):
    """The first and second moments of region features, padding excluded."""

    mean_image: Tensor  # [V, D] mean over images at each region index
    mean: Tensor  # [D] mean over all regions
    scale: float  # root mean square deviation from `mean`, or 1 if the features are constant


def compute_feature_moments(store: FeatureStore, image_ids: Sequence[str]) -> FeatureMoments:
    """Compute the moments over `image_ids`, accumulating in float64."""
    feature_sums = torch.zeros(store.max_regions, store.feature_dim, dtype=torch.float64)
    square_sums = torch.zeros(store.feature_dim, dtype=torch.float64)
    image_counts = torch.zeros(store.max_regions, dtype=torch.float64)  # per region index
    for batch_ids in batched(image_ids, IMAGES_PER_BATCH):
        feature_array, mask = store.read_features(batch_ids)
        features = torch.from_numpy(feature_array).double()  # Padding is zero.
        feature_sums += features.sum(0)
        square_sums += features.square().sum((0, 1))
        image_counts += torch.from_numpy(mask).sum(0)
    region_count = image_counts.sum()
    mean = feature_sums.sum(0) / region_count
    variances = square_sums / region_count - mean**2
    scale = variances.mean().clamp(min=0).sqrt().item()
    mean_image = feature_sums / image_counts.clamp(min=1)[:, None]
    return FeatureMoments(mean_image.float(), mean.float(), scale or 1.0)
