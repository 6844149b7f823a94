"""List the study's evaluation images that are duplicates of training or validation images."""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

import pandas as pd

from xicpipe.data.dataset import SPLITS
from xicpipe.data.duplicates import find_duplicate_images
from xicpipe.data.leaks import Leak, list_split_leaks, summarize_leaks
from xicpipe.features.duplicates import iter_equal_features
from xicpipe.features.store import FeatureStore
from xicpipe.models.reuse import find_reuse_leaks
from xicpipe.provenance.hashing import FileDigest, digest_files
from xicpipe.storage.parquet import read_parquet, write_parquet

logger = logging.getLogger("xicpipe")


def main(
    dataset_path: Path,
    data_directory: Path,
    leaks_path: Path,
    shard_paths: Sequence[Path] = (),
    source_study: Path | None = None,
    weights_path: Path | None = None,
    test_shard_paths: Sequence[Path] = (),
) -> dict[str, FileDigest]:
    """Write one row per leak, and return the digests of all images.

    A study without images is compared by the features in `shard_paths`. The last three parameters
    belong to a study with `model.from`, and `weights_path` is an input only to be recorded.
    """
    rows = read_parquet(dataset_path)
    splits = dict(zip(rows.image_id, rows.split, strict=True))
    image_files = dict(zip(rows.image_id, rows.file, strict=True))
    if shard_paths:
        digests = {}
        groups = _pair_by_features(FeatureStore(shard_paths), splits)
    else:
        digests = digest_files(data_directory, image_files)
        image_paths = {image_id: data_directory / file for image_id, file in image_files.items()}
        groups = find_duplicate_images(image_paths, splits).groups
    leaks = list_split_leaks(groups, splits)
    if source_study:
        leaks += find_reuse_leaks(source_study, dataset_path, data_directory, test_shard_paths)
    for message in summarize_leaks(leaks):
        logger.warning("%s", message)
    write_parquet(pd.DataFrame(leaks, columns=Leak._fields, dtype="str"), leaks_path)
    return digests


def _pair_by_features(store: FeatureStore, splits: Mapping[str, str]) -> list[list[str]]:
    ids_by_split = [
        [image_id for image_id in splits if splits[image_id] == split] for split in SPLITS
    ]
    return [
        list(pair)
        for earlier_ids, later_ids in combinations(ids_by_split, 2)
        for pair in iter_equal_features(store, later_ids, store, earlier_ids)
    ]
