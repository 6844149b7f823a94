"""Fill all of the study's shards from precomputed feature files, in one pass over each file."""

import json
from collections.abc import Sequence
from pathlib import Path

from xicpipe.features.external_names import read_name_list
from xicpipe.features.importers.importer import FeatureImporter, scan_feature_files
from xicpipe.features.settings import ImportedConfig
from xicpipe.features.shard_images import digest_shard_images, group_images_by_shard
from xicpipe.provenance.hashing import FileDigest

# `made_with` identifies these files by their hashes, so that moving them changes no shard.
PATH_SETTINGS = {"files", "boxes", "classes", "attributes"}


def main(
    detector: ImportedConfig,
    shards: dict[str, int],
    input_hashes: list[str],
    data_directory: Path,
    image_list_path: Path,
    shard_paths: list[Path],
    feature_paths: list[Path],
    box_paths: Sequence[Path] = (),
    classes_path: Path | None = None,
    attributes_path: Path | None = None,
    dataset_path: Path | None = None,
) -> dict[str, FileDigest]:
    """Write `shard_paths`, and return the digests of all images.

    The shards store `input_hashes`, so the rule must list its inputs in the order from
    `feature_paths` to `attributes_path`. In a study without images they follow `dataset_path`,
    which repeats `image_list_path` and does not identify the features.
    """
    images_by_shard = group_images_by_shard(image_list_path, shards)
    image_digests = digest_shard_images(data_directory, images_by_shard)
    importer = FeatureImporter(
        detector,
        scan_feature_files(detector.layout, feature_paths, box_paths),
        data_directory,
        image_files={
            image_id: file for files in images_by_shard.values() for image_id, file in files.items()
        },
        class_names=read_name_list(classes_path) if classes_path else (),
        attribute_names=read_name_list(attributes_path) if attributes_path else (),
    )
    feature_hashes = input_hashes[1:] if dataset_path else input_hashes
    made_with = json.dumps(
        [detector.model_dump(exclude=PATH_SETTINGS), feature_hashes], sort_keys=True
    )
    image_ids_by_shard = {path: list(images_by_shard[path.stem]) for path in shard_paths}
    importer.write_shards(image_ids_by_shard, made_with)
    return image_digests
