"""List the images that belong to each shard.

A listing maps each image id to its file, relative to the data directory, and is sorted by id.
The file is empty in a study without images.
"""

from collections.abc import Mapping
from pathlib import Path

from xicpipe.data.splits import get_shard_index
from xicpipe.provenance.hashing import FileDigest, digest_files
from xicpipe.storage.parquet import read_parquet


def list_split_images(dataset_path: Path, split: str) -> dict[str, str]:
    """Return the file of each image in `split`, by image id."""
    rows = read_parquet(dataset_path, filters=[("split", "==", split)])
    return dict(sorted(zip(rows.image_id, rows.file, strict=True)))


def list_shard_images(
    dataset_path: Path, split: str, shard_index: int, shard_count: int
) -> dict[str, str]:
    """Return the file of each image in one of the `shard_count` shards of `split`, by image id."""
    return {
        image_id: image_file
        for image_id, image_file in list_split_images(dataset_path, split).items()
        if get_shard_index(image_id, shard_count) == shard_index
    }


def group_images_by_shard(
    dataset_path: Path, shard_counts: Mapping[str, int]
) -> dict[str, dict[str, str]]:
    """Return the listing of every shard, by the stem of its file, such as `train-000`.

    `shard_counts` gives the number of shards of each split.
    """
    images_by_shard: dict[str, dict[str, str]] = {}
    for split, shard_count in shard_counts.items():
        stems = [f"{split}-{shard_index:03}" for shard_index in range(shard_count)]
        images_by_shard |= {stem: {} for stem in stems}
        for image_id, image_file in list_split_images(dataset_path, split).items():
            images_by_shard[stems[get_shard_index(image_id, shard_count)]][image_id] = image_file
    return images_by_shard


def digest_shard_images(
    data_directory: Path, images_by_shard: Mapping[str, Mapping[str, str]]
) -> dict[str, FileDigest]:
    """Return each image's digest with its split, so that changing splits makes the shards stale."""
    return {
        image_id: digest.model_copy(update={"split": stem.partition("-")[0]})
        for stem, image_files in images_by_shard.items()
        for image_id, digest in digest_images(data_directory, image_files).items()
    }


def digest_images(data_directory: Path, image_files: Mapping[str, str]) -> dict[str, FileDigest]:
    """Return the digest of each image in a listing that has a file."""
    existing_files = {image_id: file for image_id, file in image_files.items() if file}
    return digest_files(data_directory, existing_files)
