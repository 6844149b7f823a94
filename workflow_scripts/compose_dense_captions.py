"""Compose the dense captions of one shard's images from their regions."""

import logging
from pathlib import Path

import pandas as pd

from xicpipe.data.images import open_image
from xicpipe.features.shard_images import list_shard_images
from xicpipe.features.store import FeatureStore
from xicpipe.provenance.hashing import FileDigest, digest_files
from xicpipe.storage.parquet import write_parquet
from xicpipe.style.dense_captions.compose import MAX_WORDS, compose_dense_captions

logger = logging.getLogger("xicpipe")


def main(
    shards: int,
    split: str,
    shard: int,
    data_directory: Path,
    image_list_path: Path,
    shard_path: Path,
    dense_captions_path: Path,
) -> dict[str, FileDigest]:
    """Write one row of captions per image in `shard_path`, and return the images' digests."""
    store = FeatureStore([shard_path])
    image_files = list_shard_images(image_list_path, split, shard, shards)
    image_digests = digest_files(data_directory, image_files)
    truncated_phrases: list[str] = []
    rows = []
    for image_id, file in image_files.items():
        image = open_image(data_directory / file)
        rows.append((image_id, compose_dense_captions(store, image_id, image, truncated_phrases)))
    if truncated_phrases:
        logger.warning(
            "Region phrases truncated to %d words: %d, such as %r",
            MAX_WORDS - 1,
            len(truncated_phrases),
            truncated_phrases[0],
        )
    write_parquet(pd.DataFrame(rows, columns=["image_id", "captions"]), dense_captions_path)
    return image_digests
