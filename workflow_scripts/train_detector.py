"""Train the scenes study's Faster R-CNN on the training split."""

from pathlib import Path

from xicpipe.data.sources.scenes import read_object_annotations
from xicpipe.features.detectors.torchvision_training import train_detector
from xicpipe.features.shard_images import list_split_images
from xicpipe.provenance.hashing import FileDigest, digest_files
from xicpipe.runtime import Runtime


def main(
    steps: int,
    seed: int,
    image_list_path: Path,
    runtime: Runtime,
    scenes_directory: Path,
    weights_path: Path,
) -> dict[str, FileDigest]:
    """Write the trained detector to `weights_path`, and return the training images' digests."""
    image_files = list_split_images(image_list_path, "train")
    image_digests = digest_files(scenes_directory, image_files)
    annotations = read_object_annotations(scenes_directory)
    image_paths = {image_id: scenes_directory / file for image_id, file in image_files.items()}
    train_detector(image_paths, annotations, steps, seed, runtime, weights_path)
    return image_digests
