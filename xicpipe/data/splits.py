"""Assign images to splits and shards by hashing their ids, and load a split's captions.

An image's hash does not depend on the other images, so adding images moves no existing one,
except in a dataset so small that a split must be padded to `MIN_SPLIT_SIZE`.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from xicpipe.data.dataset import FACTUAL
from xicpipe.data.settings import SplitConfig
from xicpipe.errors import InputError

MIN_SPLIT_SIZE = 2  # CIDEr is always 0 for a single image.


def hash_image_id(image_id: str) -> int:
    """Return a 63-bit hash of `image_id` that is stable across processes and machines."""
    return int.from_bytes(hashlib.sha256(image_id.encode()).digest()[:8]) >> 1


def get_shard_index(image_id: str, shard_count: int) -> int:
    """Return the image's shard. Adding or removing an image changes only that shard."""
    return hash_image_id(image_id) % shard_count


def load_split_captions(dataset_path: Path, split: str) -> dict[str, list[str]]:
    """Return the factual captions of each image in `split`, in the dataset's image order."""
    # Imported here because the planner imports this module and must not load pandas.
    from xicpipe.storage.parquet import read_parquet

    rows = read_parquet(dataset_path, filters=[("split", "==", split), ("style", "==", FACTUAL)])
    captions: dict[str, list[str]] = {}
    for image_id, caption in zip(rows.image_id, rows.caption, strict=True):
        captions.setdefault(image_id, []).append(caption)
    if not captions:
        raise InputError(f"The {split} split has no {FACTUAL} captions, which Ada-LSTM needs.")
    return captions


def complete_splits(
    declared_splits: Mapping[str, str],
    duplicate_groups: Iterable[Sequence[str]],
    config: SplitConfig,
) -> tuple[dict[str, str], list[str]]:
    """Return the split of every image, and error messages.

    `declared_splits` maps each image id to the split in the caption file, or to "". If the file
    has no `val` or no `test` split, it is sampled from the `train` images, or from the unassigned
    images if the file has no `train` split either. Sampling separates no duplicate images,
    and moves no image out of a declared `val` or `test` split.
    """
    duplicates = {image_id: group for group in duplicate_groups for image_id in group}
    inherited_splits = {
        image_id: declared_splits[duplicate_id]
        for image_id, group in duplicates.items()
        for duplicate_id in group
        if declared_splits[duplicate_id]
    }
    splits = {
        image_id: split or inherited_splits.get(image_id, "")
        for image_id, split in declared_splits.items()
    }
    present_splits = set(splits.values())
    errors = [
        f"image {image_id}: no split, while other images are in train. Assign it a split."
        for image_id, split in splits.items()
        if not split and "train" in present_splits
    ]
    splits = {image_id: split or "train" for image_id, split in splits.items()}

    # One id represents each group of duplicates in the sampling.
    representatives = {image_id: min(duplicates.get(image_id, [image_id])) for image_id in splits}
    # A group that the file itself spreads over several splits is kept as declared.
    pinned_ids = {
        representatives[image_id] for image_id, split in splits.items() if split != "train"
    }
    candidate_ids = set(representatives.values()) - pinned_ids
    missing_splits = [split for split in ("val", "test") if split not in present_splits]
    required_count = MIN_SPLIT_SIZE * len(missing_splits) + 1
    if len(candidate_ids) < required_count:
        errors.append(
            f"the dataset needs {required_count} or more images for "
            f"{', '.join(['train', *missing_splits])}, and has {len(candidate_ids)}. Add images."
        )
        return splits, errors

    sampled_splits = _sample_splits(candidate_ids, missing_splits, config)
    splits = {
        image_id: sampled_splits.get(representatives[image_id], split)
        for image_id, split in splits.items()
    }
    return splits, errors


def _sample_splits(
    candidate_ids: Iterable[str], splits: Sequence[str], config: SplitConfig
) -> dict[str, str]:
    """Hash each id to a position in [0, 1). `test` takes the lowest and `val` the highest."""
    positions = {
        image_id: hash_image_id(f"{config.seed}/{image_id}") / 2**63 for image_id in candidate_ids
    }
    remaining_ids = sorted(positions, key=positions.__getitem__)
    sampled_splits = {}
    for split in splits:
        if split == "val":
            target_count = sum(1 - position < config.val for position in positions.values())
            pop_index = -1
        else:
            target_count = sum(position < config.test for position in positions.values())
            pop_index = 0
        # Reserve one training image, and the minimum for a split that is still to be sampled.
        reserved_count = 1 if split == splits[-1] else 1 + MIN_SPLIT_SIZE
        image_count = min(max(target_count, MIN_SPLIT_SIZE), len(remaining_ids) - reserved_count)
        for _ in range(image_count):
            sampled_splits[remaining_ids.pop(pop_index)] = split
    return sampled_splits
