"""Find duplicate images: files with identical bytes, or with identical pixels as displayed."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from xicpipe.errors import InputError
from xicpipe.progress import create_progress_bar
from xicpipe.provenance.hashing import hash_path

THREAD_COUNT = 4  # Pillow releases the GIL while decoding, and network disks have high latency.
IMAGES_PER_BATCH = 200
SAMPLE_BYTES = 1024


class DuplicateSearch[Key](NamedTuple):
    """The result of `find_duplicate_images`."""

    groups: list[list[Key]]
    decoded_keys: frozenset[Key]  # The images that were decoded without an error.


def find_duplicate_images[Key](
    paths: Mapping[Key, Path], partitions: Mapping[Key, str] | None = None
) -> DuplicateSearch[Key]:
    """Return the groups of images with equal pixels, each in the order of `paths`.

    An image is decoded once, and only if another has its dimensions. With `partitions`, such as
    each image's split, only groups that span several partitions are returned. Unreadable images
    are skipped: `validate_dataset` reports them.
    """
    from xicpipe.data.images import read_dimensions  # NumPy and Pillow are slow to import.

    def group_by_file_property(
        keys: Iterable[Key], compute_property: Callable[[Path], Hashable], description: str
    ) -> tuple[list[list[Key]], frozenset[Key]]:
        selected_paths = {key: paths[key] for key in keys}
        values = map_files(_skip_unreadable(compute_property), selected_paths, description)
        groups = [
            group
            for group in _group_equal_values(values)
            if partitions is None or len({partitions[key] for key in group}) > 1
        ]
        return groups, frozenset(key for key, value in values.items() if value)

    size_groups, _ = group_by_file_property(paths, read_dimensions, "Reading image headers")
    candidate_keys = (key for group in size_groups for key in group)
    return DuplicateSearch(*group_by_file_property(candidate_keys, _hash_pixels, "Hashing images"))


def find_identical_files(paths: Mapping[str, Path]) -> list[list[str]]:
    """Return the groups of byte-identical files, each in the order of `paths`. None is decoded."""
    groups = [list(paths)]
    # Each property reads more bytes than the previous one, from fewer files.
    for compute_property in map(_skip_unreadable, (_get_file_size, _read_middle_bytes, hash_path)):
        groups = [
            subgroup
            for group in groups
            for subgroup in _group_equal_values(
                {key: compute_property(paths[key]) for key in group}
            )
        ]
    return groups


def map_files[Key, Value](
    function: Callable[[Path], Value], paths: Mapping[Key, Path], description: str
) -> dict[Key, Value]:
    """Call `function` on each path in a thread pool, with a progress bar titled `description`."""
    values: dict[Key, Value] = {}
    with (
        ThreadPoolExecutor(THREAD_COUNT) as executor,
        create_progress_bar(description, len(paths)) as progress_bar,
    ):
        # Batches keep the executor's queue short, so an interrupt takes effect quickly.
        for keys in batched(paths, IMAGES_PER_BATCH):
            values.update(
                zip(keys, executor.map(function, map(paths.__getitem__, keys)), strict=True)
            )
            progress_bar.update(len(keys))
    return values


def _group_equal_values[Key](values: Mapping[Key, Hashable]) -> list[list[Key]]:
    """Return the groups of two or more keys with equal values, skipping None and a size of 0."""
    groups = defaultdict(list)
    for key, value in values.items():
        groups[value].append(key)
    return [group for value, group in groups.items() if value and len(group) > 1]


def _skip_unreadable(function: Callable[[Path], Hashable]) -> Callable[[Path], Hashable]:
    def call_or_skip(path: Path) -> Hashable:
        with suppress(InputError, OSError):
            return function(path)
        return None

    return call_or_skip


def _hash_pixels(path: Path) -> Hashable:
    from xicpipe.data.images import open_image

    image = open_image(path)
    return image.size, hashlib.sha256(image.tobytes()).digest()


def _get_file_size(path: Path) -> int:
    return path.stat().st_size


def _read_middle_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(_get_file_size(path) // 2)
        return file.read(SAMPLE_BYTES)
