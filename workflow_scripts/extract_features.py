"""Run the detector over one shard's images, and write their region features."""

import json
from pathlib import Path

from xicpipe.features.extraction import DetectorFiles, extract_features
from xicpipe.features.loader import load_detector
from xicpipe.features.settings import DetectorConfig
from xicpipe.features.shard_images import list_shard_images
from xicpipe.provenance.hashing import FileDigest, digest_files
from xicpipe.runtime import Runtime


def main(
    detector: DetectorConfig,
    shards: int,
    split: str,
    shard: int,
    input_hashes: list[str],
    data_directory: Path,
    image_list_path: Path,
    runtime: Runtime,
    shard_path: Path,
    weights_path: Path,
    encoder_path: Path | None = None,
    classes_path: Path | None = None,
    attributes_path: Path | None = None,
) -> dict[str, FileDigest]:
    """Write shard number `shard` of the `shards` in `split`, and return its images' digests.

    The shard stores `input_hashes`, so the rule must list its inputs as `detector.input_names`.
    """
    image_files = list_shard_images(image_list_path, split, shard, shards)
    image_digests = digest_files(data_directory, image_files)
    files = DetectorFiles(
        weights_path=weights_path,
        encoder_path=encoder_path,
        classes_path=classes_path,
        attributes_path=attributes_path,
    )
    model = load_detector(detector.backend, detector, files, runtime)
    image_paths = {image_id: data_directory / file for image_id, file in image_files.items()}
    made_with = json.dumps([detector.model_dump(mode="json"), input_hashes], sort_keys=True)
    extract_features(model, image_paths, made_with, shard_path)
    return image_digests
