"""Write region features to an HDF5 shard, in the layout that `FeatureStore` reads."""

import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, override

import h5py
import numpy as np

from xicpipe.features.regions import NO_LABEL

FORMAT_VERSION = 1
# HDF5 allocates a dataset at its first write, so this order determines the file's bytes and hash.
REGION_FIELD_NAMES = ("features", "boxes", "labels", "scores", "attributes", "attribute_scores")


class ShardHeader(NamedTuple):
    """The metadata and dimensions that all shards of a study have in common."""

    made_with: str  # Identifies the settings and weights. Shards that differ are never mixed.
    max_regions: int
    feature_dim: int
    class_names: Sequence[str]
    attribute_names: Sequence[str]


class ShardRow(NamedTuple):
    """One image's regions, without padding."""

    image_size: tuple[int, int]  # width and height
    arrays: Mapping[str, np.ndarray]  # by dataset name, with one row per region


def write_shard(
    header: ShardHeader, image_ids: Sequence[str], rows: Iterable[ShardRow], shard_path: Path
) -> None:
    """Write one row per image, padded to `header.max_regions`. `rows` is consumed lazily."""
    with create_shard_file(shard_path) as shard:
        _create_datasets(shard, header, image_ids)
        datasets = dict(shard)
        for row_index, row in enumerate(rows):
            region_count = len(row.arrays["features"])
            datasets["size"][row_index] = row.image_size
            datasets["count"][row_index] = region_count
            for field_name in REGION_FIELD_NAMES:
                if field_name in row.arrays:
                    datasets[field_name][row_index, :region_count] = row.arrays[field_name]


def _create_datasets(shard: h5py.File, header: ShardHeader, image_ids: Sequence[str]) -> None:
    image_count = len(image_ids)
    region_shape = (image_count, header.max_regions)
    shard.attrs.update(
        format=FORMAT_VERSION, made_with=header.made_with, classes=json.dumps(header.class_names)
    )
    shard.create_dataset(
        "image_id", data=image_ids, shape=(image_count,), dtype=h5py.string_dtype()
    )
    shard.create_dataset("size", (image_count, 2), "i4")
    shard.create_dataset("count", (image_count,), "i4")
    shard.create_dataset("features", (*region_shape, header.feature_dim), "f4", fillvalue=0)
    shard.create_dataset("boxes", (*region_shape, 4), "f4", fillvalue=0)
    shard.create_dataset("labels", region_shape, "i4", fillvalue=NO_LABEL)
    shard.create_dataset("scores", region_shape, "f4", fillvalue=0)
    if header.attribute_names:
        shard.attrs["attributes"] = json.dumps(header.attribute_names)
        shard.create_dataset("attributes", region_shape, "i4", fillvalue=NO_LABEL)
        shard.create_dataset("attribute_scores", region_shape, "f4", fillvalue=0)


@contextmanager
def create_shard_file(shard_path: Path) -> Iterator[h5py.File]:
    """Yield an empty HDF5 file. A failed write, as on a full disk, raises one OSError on exit."""
    with _DeferredErrorFile(shard_path, "w+") as file:
        try:
            with h5py.File(file, "w") as shard:
                yield shard
        finally:
            if file.write_error:
                raise file.write_error


class _DeferredErrorFile(io.FileIO):
    """A file that stores a write error in `write_error` and reports success to its caller.

    HDF5 cannot close a file after a failed write, and h5py ignores some of those failures.
    """

    write_error: OSError | None = None

    @override
    def write(self, data: Any, /) -> int:
        remaining_bytes = memoryview(data)
        with self._defer_errors():
            while remaining_bytes and not self.write_error:
                byte_count = super().write(remaining_bytes)
                remaining_bytes = remaining_bytes[byte_count:]
        return len(data)

    @override
    def truncate(self, size: int | None = None, /) -> int:
        with self._defer_errors():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _defer_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.write_error = error
