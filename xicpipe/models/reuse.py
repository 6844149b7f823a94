"""Find the test images that a reused captioner (`model.from`) was trained or validated on.

Images are compared by the strongest evidence that exists: the SHA-256 in the source study's
records, the pixels of files that are still present, and otherwise features and ids. This module
imports no torch.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from xicpipe.data.dataset import get_data_directory
from xicpipe.data.duplicates import find_duplicate_images
from xicpipe.data.images import open_image
from xicpipe.data.leaks import Leak
from xicpipe.data.settings import DataConfig
from xicpipe.features.duplicates import iter_equal_features
from xicpipe.features.shard_images import list_split_images
from xicpipe.features.store import FeatureStore
from xicpipe.provenance.hashing import FileDigest, hash_path, is_file_unchanged
from xicpipe.provenance.manifest import StudyManifest
from xicpipe.provenance.record import Record, get_record_path, index_records_by_output, load_records
from xicpipe.storage import paths

THUMBNAIL_SIZE = (32, 32)
MIN_THUMBNAIL_CORRELATION = 0.95  # Resizing and recompression leave it above 0.99.

type ImagePair = tuple[
    str, str
]  # The id of a test image, and of its duplicate in the source study.


class SourceImages:
    """The training and validation images of the captioner in the study at `directory`."""

    def __init__(self, directory: Path) -> None:
        self.splits = {
            image_id: split
            for split in ("train", "val")
            for image_id in list_split_images(directory / paths.DATASET, split)
        }
        training_record = Record.load_file(get_record_path(directory, "train_captioner", {}))
        producers = index_records_by_output(load_records(directory))
        # A shard that was recomputed after training may describe other images.
        shard_names = [
            name
            for name, sha256 in training_record.inputs.items()
            if Path(name).match(paths.to_glob(paths.SHARD))
            and name in producers
            and producers[name].outputs[name] == sha256
        ]
        self.shard_paths = list(filter(Path.exists, (directory / name for name in shard_names)))
        self.digests = {
            image_id: digest
            for name in shard_names
            for image_id, digest in producers[name].sources.items()
            if image_id in self.splits
        }
        self.image_paths = _locate_unchanged_files(directory, self.digests)


def find_reuse_leaks(
    source_study: Path, dataset_path: Path, data_directory: Path, test_shard_paths: Sequence[Path]
) -> list[Leak]:
    """Return a leak for each test image in `dataset_path` that `source_study` learned from."""
    source = SourceImages(source_study)
    test_files = list_split_images(dataset_path, "test")
    test_paths = {
        image_id: data_directory / file
        for image_id, file in test_files.items()
        if (data_directory / file).is_file()
    }
    # These cannot be compared by their pixels. Without all test files, no source image can.
    has_test_files = len(test_paths) == len(test_files)
    unavailable_ids = [
        image_id
        for image_id in source.splits
        if not has_test_files or image_id not in source.image_paths
    ]
    pairs = [
        *_match_file_hashes(test_paths, source.digests),
        *_match_pixels(test_paths, source.image_paths),
        *_match_recompressed_files(test_paths, source.image_paths),
        *_match_features(test_shard_paths, source.shard_paths, unavailable_ids),
        *((image_id, image_id) for image_id in unavailable_ids if image_id in test_files),
    ]
    source_name = source_study.resolve().name
    return [
        Leak(test_id, "test", source_id, source.splits[source_id], source_name)
        for test_id, source_id in sorted(dict(reversed(pairs)).items())
    ]


def _locate_unchanged_files(study: Path, digests: Mapping[str, FileDigest]) -> dict[str, Path]:
    """Return the path of each image of `study` that still has its recorded content."""
    study = study.absolute()
    manifest = StudyManifest.load_file(study / paths.MANIFEST)
    data_directory = get_data_directory(
        DataConfig.model_validate(manifest.settings["data"]),
        study,
        Path(manifest.settings["folders"]["downloads"]),
    )
    base_directories = [manifest.find_project_directory(study), manifest.workdir, Path.cwd()]
    directories = dict.fromkeys(base / data_directory for base in base_directories if base)
    image_paths = {}
    for image_id, digest in digests.items():
        for directory in directories:
            if is_file_unchanged(directory, digest):
                image_paths[image_id] = directory / digest.file
                break
    return image_paths


def _match_file_hashes(
    test_paths: Mapping[str, Path], source_digests: Mapping[str, FileDigest]
) -> Iterator[ImagePair]:
    source_ids = {digest.sha256: image_id for image_id, digest in source_digests.items()}
    for test_id, path in test_paths.items():
        if source_id := source_ids.get(hash_path(path)):
            yield test_id, source_id


def _match_pixels(
    test_paths: Mapping[str, Path], source_paths: Mapping[str, Path]
) -> Iterator[ImagePair]:
    all_paths = {("source", image_id): path for image_id, path in source_paths.items()}
    all_paths |= {("test", image_id): path for image_id, path in test_paths.items()}
    for group in find_duplicate_images(all_paths, {key: key[0] for key in all_paths}).groups:
        _, source_id = group[0]
        yield from ((image_id, source_id) for origin, image_id in group if origin == "test")


def _match_recompressed_files(
    test_paths: Mapping[str, Path], source_paths: Mapping[str, Path]
) -> Iterator[ImagePair]:
    """Match images of equal id and similar content, as in a resized release of one dataset."""
    for image_id in sorted(test_paths.keys() & source_paths.keys()):
        test_thumbnail = _compute_unit_thumbnail(test_paths[image_id])
        source_thumbnail = _compute_unit_thumbnail(source_paths[image_id])
        if test_thumbnail @ source_thumbnail > MIN_THUMBNAIL_CORRELATION:
            yield image_id, image_id


def _compute_unit_thumbnail(path: Path) -> np.ndarray:
    """Return a flat grayscale thumbnail of mean 0 and norm 1, or zeros for a uniform image."""
    pixels = np.asarray(open_image(path).convert("L").resize(THUMBNAIL_SIZE), float).ravel()
    pixels -= pixels.mean()
    return pixels / (np.linalg.norm(pixels) or 1)


def _match_features(
    test_shard_paths: Sequence[Path], source_shard_paths: Sequence[Path], source_ids: Sequence[str]
) -> Iterator[ImagePair]:
    if not source_ids or not source_shard_paths or not test_shard_paths:
        return
    test_store = FeatureStore(test_shard_paths)
    source_store = FeatureStore(source_shard_paths)
    if test_store.made_with == source_store.made_with:
        stored_ids = sorted(set(source_ids).intersection(source_store.image_ids))
        yield from iter_equal_features(test_store, test_store.image_ids, source_store, stored_ids)
