"""Copy region features from the source study in `features.from`, in place of extracting them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py

from xicpipe.errors import InputError
from xicpipe.features.shard_writer import create_shard_file
from xicpipe.features.store import FeatureStore
from xicpipe.provenance.hashing import FileDigest
from xicpipe.provenance.record import Record, verify_recorded_files


def verify_source_shards(
    shard_paths: Sequence[Path],
    record_paths: Sequence[Path],
    image_digests: Mapping[str, FileDigest],
) -> None:
    """Verify that the source shards match their records and cover this study's images.

    `image_digests` has this study's images by id. Each must be identical to the image from which
    the source study extracted its features.
    """
    source_digests: dict[str, FileDigest] = {}
    unrecorded_paths = set(shard_paths)
    for record_path in record_paths:
        output_names = Record.load_file(record_path).outputs
        recorded_paths = [path for path in shard_paths if _get_recorded_name(path) in output_names]
        source_digests |= verify_recorded_files(recorded_paths, record_path).sources
        unrecorded_paths -= set(recorded_paths)
    if unrecorded_paths:
        raise InputError(f"No record lists {min(unrecorded_paths)} as an output. Audit that study.")
    for image_id, digest in image_digests.items():
        if image_id not in source_digests or source_digests[image_id].sha256 != digest.sha256:
            raise InputError(
                f"The study in `features.from` has no features of {digest.file} with its current "
                "contents. Run that study on the same images, or remove the setting."
            )


def _get_recorded_name(shard_path: Path) -> str:
    """Return the shard's path relative to its study, which is its name in a record."""
    return f"{shard_path.parent.name}/{shard_path.name}"


def copy_shard_rows(
    source_store: FeatureStore, template_path: Path, image_ids: Sequence[str], shard_path: Path
) -> None:
    """Write a shard of `image_ids`, with the attributes and datasets of shard `template_path`."""
    with (
        h5py.File(template_path, "r", locking=False) as template,
        create_shard_file(shard_path) as shard,
    ):
        shard.attrs.update(template.attrs)
        for field_name, template_dataset in template.items():
            shape = (len(image_ids), *template_dataset.shape[1:])
            dataset = shard.create_dataset(field_name, shape, template_dataset.dtype)
            for row_index, image_id in enumerate(image_ids):
                if field_name == "image_id":
                    dataset[row_index] = image_id
                else:
                    dataset[row_index] = source_store.read_field(field_name, [image_id])[0]
