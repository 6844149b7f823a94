"""Read region features from HDF5 shards as NumPy arrays. This module imports no torch."""

import errno
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py
import numpy as np

from xicpipe.errors import InputError
from xicpipe.features.regions import RegionBatch

SUPPORTED_FORMAT_VERSIONS = {1}


class FeatureStore:
    """A `RegionIndex` over several shards. Only the image ids are kept in memory.

    Every image has `max_regions` (V) rows of `feature_dim` (D) values, padding included.
    `made_with` identifies the settings and weights that produced the shards.
    """

    def __init__(self, shard_paths: Iterable[Path]) -> None:
        shards = [_open_shard(path) for path in shard_paths]
        first_shard = shards[0]
        self.made_with: str = first_shard.attrs["made_with"]
        for shard in shards:
            if shard.attrs["made_with"] != self.made_with:
                raise InputError(
                    f"{shard.filename} and {first_shard.filename} were made with different "
                    "settings or weights. Run the `features` target again."
                )
        self.class_names: list[str] = json.loads(first_shard.attrs["classes"])
        self.attribute_names: list[str] = json.loads(first_shard.attrs.get("attributes", "[]"))
        self.max_regions: int = first_shard["features"].shape[1]
        self.feature_dim: int = first_shard["features"].shape[2]
        # Image id -> (its shard's datasets by field name, row index).
        self._row_locations: dict[str, tuple[dict[str, h5py.Dataset], int]] = {}
        for shard in shards:
            datasets = dict(shard)
            for row_index, image_id in enumerate(shard["image_id"].asstr()[:]):
                self._row_locations[image_id] = (datasets, row_index)

    @property
    def image_ids(self) -> list[str]:
        """Return the ids of all images, in the order of the shards and their rows."""
        return list(self._row_locations)

    def read_field(self, field_name: str, image_ids: Sequence[str]) -> np.ndarray:
        """Return one row per image of a shard dataset, padding included.

        `field_name` is `features`, `boxes`, `labels`, `scores`, `count` or `size`. A store with
        `attribute_names` also has `attributes` and `attribute_scores`.
        """
        rows = []
        for image_id in image_ids:
            if image_id not in self._row_locations:
                raise InputError(
                    f"No shard contains image {image_id}. Run the `features` target again."
                )
            datasets, row_index = self._row_locations[image_id]
            rows.append(datasets[field_name][row_index])
        return np.stack(rows)

    def read_features(self, image_ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the features [B, V, D] and a mask [B, V] that is false for padding."""
        features = self.read_field("features", image_ids)
        region_counts = self.read_field("count", image_ids)
        return features, np.arange(self.max_regions) < region_counts[:, None]

    def get_regions(self, image_ids: Sequence[str]) -> RegionBatch:
        """Return the boxes, labels, region counts and sizes of `image_ids`."""
        return RegionBatch(
            boxes=self.read_field("boxes", image_ids),
            labels=self.read_field("labels", image_ids),
            counts=self.read_field("count", image_ids),
            image_sizes=self.read_field("size", image_ids),
        )


def _open_shard(path: Path) -> h5py.File:
    try:
        shard = h5py.File(path, "r", locking=False)
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.EACCES):  # Neither implies a corrupt shard.
            raise
        # h5py reports a file that this process has opened with other flags without an errno.
        is_open_elsewhere = "locking" in str(error)
        hint = "Close it in h5py first" if is_open_elsewhere else "Delete it to regenerate it"
        raise InputError(f"{path} cannot be read ({error}). {hint}.") from None
    format_version = shard.attrs.get("format")
    if format_version not in SUPPORTED_FORMAT_VERSIONS:
        raise InputError(
            f"{path} is not a shard of this or an earlier xicpipe: its `format` is "
            f"{format_version}. Upgrade xicpipe, or delete the file to regenerate it."
        )
    return shard
