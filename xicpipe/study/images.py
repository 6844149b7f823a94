"""Resolve a path or an image id to one of a study's images, or to a new image."""

import logging
import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from PIL.Image import Image

from xicpipe.data.images import open_image
from xicpipe.errors import InputError, suggest_name, suggest_path
from xicpipe.provenance.hashing import FileDigest, hash_path, is_file_unchanged
from xicpipe.storage import paths
from xicpipe.storage.parquet import read_parquet
from xicpipe.study.reader import StudyReader

type PathOrId = str | os.PathLike

MAX_FILE_NAME_LENGTH = 255  # A longer name makes file system calls fail.

logger = logging.getLogger(__name__)


class ResolvedImage(NamedTuple):
    """An image that the caller requested."""

    name: str  # For display: the file name or the image id.
    image_id: str  # For a new image, the SHA-256 of its file. It seeds the random draws.
    split: str | None  # None for a new image.
    path: Path | None  # None if the image was requested by its id.


class ImageResolver:
    """Finds a study's images by id or by content, and opens them."""

    def __init__(self, reader: StudyReader) -> None:
        self._reader = reader

    def resolve_image(self, path_or_id: PathOrId) -> ResolvedImage:
        """Resolve a path or, if there is no such file, an image id."""
        name = os.fspath(path_or_id) if isinstance(path_or_id, os.PathLike) else str(path_or_id)
        path = Path(name).expanduser() if str(name).startswith("~/") else Path(name)
        # Before Python 3.14, Path.is_file and Path.is_dir raise for a name that is too long.
        if os.path.isfile(path):  # noqa: PTH113
            return self._resolve_file(path)
        if name in self._split_by_id:
            return ResolvedImage(name, name, self._split_by_id[name], None)
        if os.path.isdir(path):  # noqa: PTH112
            raise InputError(f"{name} is a directory. Pass the image files in it.")
        hint = suggest_path(path) if len(name) <= MAX_FILE_NAME_LENGTH else ""
        hint = hint or suggest_name(name, self._split_by_id)
        raise InputError(f"{name} is neither a file nor an image id of the study.{hint}")

    def load_pixels(self, image: ResolvedImage) -> Image | None:
        """Open the image. Return None if it is a study's image that is missing or has changed."""
        if image.path:
            return open_image(image.path)
        if not self._reader.layout.has_images:
            return None
        digest = self._digest_by_id[image.image_id]
        for base_directory in self._reader.search_directories:
            data_directory = base_directory / self._reader.layout.data_directory
            if is_file_unchanged(data_directory, digest):
                return open_image(data_directory / digest.file)
        logger.warning("%r is missing or has changed, so only its regions are shown.", digest.file)
        return None

    def get_references(self, image: ResolvedImage, style: str) -> list[str]:
        """Return the image's reference captions in `style`. A new image has none."""
        dataset = self._dataset
        is_selected = (dataset.image_id == image.image_id) & (dataset["style"] == style)
        return dataset.caption[is_selected].tolist()

    def _resolve_file(self, path: Path) -> ResolvedImage:
        """Resolve a byte-identical copy of a study's image to it, and any other file as new."""
        open_image(path, draft=True)  # Reject an invalid file before any model runs.
        file_hash = hash_path(path)
        image_ids = self._ids_by_hash.get(file_hash)
        if not image_ids:
            return ResolvedImage(path.name, file_hash, None, path)
        # Among duplicates in the dataset, prefer the one with the same file name.
        same_name_ids = (
            image_id
            for image_id in image_ids
            if Path(self._digest_by_id[image_id].file).name == path.name
        )
        image_id = next(same_name_ids, image_ids[0])
        return ResolvedImage(path.name, image_id, self._split_by_id[image_id], path)

    @cached_property
    def _dataset(self) -> pd.DataFrame:
        return read_parquet(self._reader.get_verified_path(paths.DATASET))

    @cached_property
    def _split_by_id(self) -> dict[str, str]:
        return dict(zip(self._dataset.image_id, self._dataset.split, strict=True))

    @cached_property
    def _digest_by_id(self) -> dict[str, FileDigest]:
        shard_names = self._reader.list_outputs(paths.to_glob(paths.SHARD))
        if not shard_names:
            shard_names = self._reader.list_outputs(paths.to_glob(paths.GRID_SHARD))
        digests: dict[str, FileDigest] = {}
        for name in reversed(shard_names):  # The newest shard takes precedence.
            digests |= self._reader.get_record(name).sources
        return {
            image_id: digest
            for image_id, digest in digests.items()
            if image_id in self._split_by_id
        }

    @cached_property
    def _ids_by_hash(self) -> dict[str, list[str]]:
        ids_by_hash = defaultdict(list)
        for image_id, digest in self._digest_by_id.items():
            ids_by_hash[digest.sha256].append(image_id)
        return ids_by_hash
