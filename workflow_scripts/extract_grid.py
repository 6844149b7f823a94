"""Run the grid encoder over one shard's images, and write their pooled and per-cell features."""

import json
from pathlib import Path

from xicpipe.features.extraction import DetectorFiles, extract_features
from xicpipe.features.loader import load_detector
from xicpipe.features.settings import GridConfig
from xicpipe.features.shard_images import list_shard_images
from xicpipe.provenance.hashing import FileDigest, digest_files, hash_path
from xicpipe.runtime import Runtime


def main(
    grid: GridConfig,
    backend: str,
    shards: int,
    split: str,
    shard: int,
    data_directory: Path,
    image_list_path: Path,
    runtime: Runtime,
    weights_path: Path,
    shard_path: Path,
) -> dict[str, FileDigest]:
    """Write shard number `shard` of the `shards` in `split`, and return its images' digests."""
    image_files = list_shard_images(image_list_path, split, shard, shards)
    image_digests = digest_files(data_directory, image_files)
    detector = load_detector(backend, grid, DetectorFiles(weights_path), runtime)
    image_paths = {image_id: data_directory / file for image_id, file in image_files.items()}
    made_with = json.dumps([grid.model_dump(), hash_path(weights_path)], sort_keys=True)
    extract_features(detector, image_paths, made_with, shard_path)
    return image_digests
