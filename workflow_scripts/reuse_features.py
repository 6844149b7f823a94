"""Fill this study's shards from those of the source study in `features.from`."""

from pathlib import Path

from xicpipe.features.reuse import copy_shard_rows, verify_source_shards
from xicpipe.features.shard_images import digest_shard_images, group_images_by_shard
from xicpipe.features.store import FeatureStore
from xicpipe.provenance.hashing import FileDigest


def main(
    shards: dict[str, int],
    data_directory: Path,
    image_list_path: Path,
    source_shard_paths: list[Path],
    source_record_paths: list[Path],
    shard_paths: list[Path],
    dataset_path: Path | None = None,
) -> dict[str, FileDigest]:
    """Verify the source shards, write `shard_paths`, and return the digests of all images.

    `dataset_path` repeats `image_list_path` as an input of the rule, in a study without images.
    """
    images_by_shard = group_images_by_shard(image_list_path, shards)
    image_digests = digest_shard_images(data_directory, images_by_shard)
    verify_source_shards(source_shard_paths, source_record_paths, image_digests)
    source_store = FeatureStore(source_shard_paths)
    for shard_path in shard_paths:
        image_ids = list(images_by_shard[shard_path.stem])
        copy_shard_rows(source_store, source_shard_paths[0], image_ids, shard_path)
    return image_digests
