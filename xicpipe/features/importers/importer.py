"""Convert precomputed feature files to a study's shards, with one image in memory at a time."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from xicpipe.data.images import open_image
from xicpipe.features.external_names import match_image_names
from xicpipe.features.importers.npz import scan_npz_directory
from xicpipe.features.importers.tsv import scan_tsv_file
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.settings import ImportedConfig
from xicpipe.features.shard_writer import ShardHeader, ShardRow, write_shard
from xicpipe.features.validation import (
    ImportedRow,
    InvalidRowError,
    RowEntry,
    compute_box_extent,
    validate_row,
)
from xicpipe.progress import track_progress
from xicpipe.storage.text_files import raise_file_errors

FORMAT_SAMPLE_SIZE = 5  # images
UNKNOWN_IMAGE_SIZE = (0, 0)

logger = logging.getLogger(__name__)


def scan_feature_files(
    layout: str, feature_paths: Sequence[Path], box_directories: Sequence[Path]
) -> Iterator[RowEntry]:
    """Yield an entry for each row in `feature_paths`, which are TSV files or `.npz` directories."""
    for path in feature_paths:
        if layout == "npz":
            yield from scan_npz_directory(path, box_directories)
        else:
            yield from scan_tsv_file(path, layout)


class FeatureImporter:
    """Matches row entries to a study's images, and writes the rows to shards.

    `image_files` maps each image id to its file in `data_directory`, or to "" in a study without
    images. The rows of other images are never decoded.
    """

    def __init__(
        self,
        config: ImportedConfig,
        entries: Iterable[RowEntry],
        data_directory: Path,
        image_files: Mapping[str, str],
        class_names: Sequence[str] = (),
        attribute_names: Sequence[str] = (),
    ) -> None:
        self.config = config
        self.data_directory = data_directory
        self.image_files = image_files
        self.class_names = class_names
        self.attribute_names = attribute_names
        self.entries_by_image_id = self._match_entries(entries)
        # `write_shards` infers these two.
        self.feature_dim: int | None = None
        self.has_boxes: bool | None = None
        self.locations_by_warning: dict[str, list[str]] = defaultdict(list)

    def write_shards(
        self, image_ids_by_shard: Mapping[Path, Sequence[str]], made_with: str
    ) -> None:
        """Write every shard, or raise one `InputError` that lists all unusable images."""
        try:
            self.feature_dim, self.has_boxes = self._infer_row_format()
            header = ShardHeader(
                made_with=made_with,
                max_regions=self.config.regions,
                feature_dim=self.feature_dim,
                class_names=self.class_names,
                attribute_names=self.attribute_names,
            )
            for shard_path in track_progress(image_ids_by_shard, "Importing features"):
                image_ids = image_ids_by_shard[shard_path]
                write_shard(header, image_ids, map(self._build_shard_row, image_ids), shard_path)
        except InvalidRowError:
            logger.info("A row is invalid. Checking every image, to report all errors at once.")
            self._raise_errors(self._collect_errors())
            raise
        for warning, locations in self.locations_by_warning.items():
            logger.warning("%s: %d, such as %s", warning, len(set(locations)), locations[0])

    def _match_entries(self, entries: Iterable[RowEntry]) -> dict[str, list[RowEntry]]:
        entries_by_name: dict[str, list[RowEntry]] = defaultdict(list)
        for entry in entries:
            entries_by_name[entry.image_name].append(entry)
        if not entries_by_name:
            is_npz = self.config.layout == "npz"
            expected_content = ".npz file" if is_npz else "row of tab-separated fields"
            self._raise_errors([f"in `features.detector.files`, contains no {expected_content}."])
        missing_message = (
            "no features. Add them, or remove the image from the dataset. "
            f"The files name images like {next(iter(entries_by_name))}."
        )
        names, errors = match_image_names(entries_by_name, self.image_files, missing_message)
        self._raise_errors(errors)
        return {image_id: entries_by_name[name] for image_id, name in names.items()}

    def _raise_errors(self, errors: Sequence[str]) -> None:
        """Raise one `InputError` that names the imported files, unless `errors` is empty."""
        raise_file_errors(Path(" + ".join(map(str, self.config.files))), errors)

    def _collect_errors(self) -> list[str]:
        errors = []
        for image_id in self.entries_by_image_id:
            try:
                self._build_shard_row(image_id)
            except InvalidRowError as error:
                errors.append(f"image {image_id}: {error}")
        return errors

    def _infer_row_format(self) -> tuple[int, bool]:
        """Return the feature dimension and whether rows have boxes, from a few images.

        The dimension is their maximum, since a truncated row can decode as narrower.
        """
        image_ids = list(self.entries_by_image_id)[:FORMAT_SAMPLE_SIZE]
        rows = [
            self._select_row(image_id, self._read_image_size(image_id)) for image_id in image_ids
        ]
        feature_dim = max(row.arrays["features"].shape[1] for row in rows)
        return feature_dim, any("boxes" in row.arrays for row in rows)

    def _read_image_size(self, image_id: str) -> tuple[int, int] | None:
        image_file = self.image_files[image_id]
        return open_image(self.data_directory / image_file).size if image_file else None

    def _build_shard_row(self, image_id: str) -> ShardRow:
        image_size = self._read_image_size(image_id)
        row = self._select_row(image_id, image_size)
        arrays = self._rank_regions(image_id, row.arrays)
        if "boxes" not in arrays:  # The shard's boxes remain zero.
            return ShardRow(image_size or UNKNOWN_IMAGE_SIZE, arrays)
        if image_size is None:
            return ShardRow(row.image_size or compute_box_extent(arrays["boxes"]), arrays)
        if row.image_size is not None and row.image_size != image_size:
            self._add_warning("Images of another size, to which the boxes were scaled", image_id)
            arrays["boxes"] = arrays["boxes"] * np.tile(np.divide(image_size, row.image_size), 2)
        return ShardRow(image_size, arrays)

    def _select_row(self, image_id: str, image_size: tuple[int, int] | None) -> ImportedRow:
        """Return the image's first valid row, and apply `config.repeats` to the others."""
        valid_rows = []
        errors = []
        for entry in self.entries_by_image_id[image_id]:
            try:
                valid_rows.append((entry.location, self._read_valid_row(entry, image_size)))
            except InvalidRowError as error:
                errors.append(f"{entry.location}: {error}")
        if not valid_rows:
            raise InvalidRowError(f"{errors[0]}. Fix it, or remove the image from the dataset.")
        for message in errors:
            self._add_warning("Invalid rows of images that also have a valid row", message)
        first_location, first_row = valid_rows[0]
        for location, row in valid_rows[1:]:
            if self.config.repeats == "refuse" and not _is_same_row(first_row, row):
                raise InvalidRowError(
                    f"{first_location} and {location} differ. Keep one, or set `repeats: first`."
                )
            self._add_warning("Duplicate rows that were skipped", location)
        return first_row

    def _read_valid_row(self, entry: RowEntry, image_size: tuple[int, int] | None) -> ImportedRow:
        row = entry.read_row()
        name_counts = {"labels": len(self.class_names), "attributes": len(self.attribute_names)}
        validate_row(row, image_size, name_counts)
        feature_dim = row.arrays["features"].shape[1]
        if self.feature_dim is not None and feature_dim != self.feature_dim:
            raise InvalidRowError(
                f"its features have dimension {feature_dim}, but other rows have {self.feature_dim}"
            )
        if self.has_boxes is not None and self.has_boxes != ("boxes" in row.arrays):
            raise InvalidRowError(
                f"it contains {'no ' if self.has_boxes else ''}boxes, unlike the rows of other "
                "images. `features.detector.boxes` can name a directory of the missing boxes"
            )
        return row

    def _rank_regions(self, image_id: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the top `config.regions` regions by score. Unscored regions keep their order."""
        region_count = len(arrays["features"])
        max_regions = self.config.regions
        if "scores" not in arrays:
            if region_count > max_regions:
                raise InvalidRowError(
                    f"{region_count} regions, and no scores to rank them by. "
                    f"Increase `regions` from {max_regions}."
                )
            return arrays | {
                "labels": np.full(region_count, NO_LABEL),
                "scores": np.zeros(region_count),
            }
        if region_count > max_regions:
            self._add_warning(f"Images truncated to their {max_regions} best regions", image_id)
        order = np.argsort(-arrays["scores"], kind="stable")[:max_regions]
        return {field_name: values[order] for field_name, values in arrays.items()}

    def _add_warning(self, warning: str, location: str) -> None:
        self.locations_by_warning[warning].append(location)


def _is_same_row(first: ImportedRow, second: ImportedRow) -> bool:
    has_same_format = (
        first.image_size == second.image_size and first.arrays.keys() == second.arrays.keys()
    )
    return has_same_format and all(
        np.array_equal(values, second.arrays[field_name])
        for field_name, values in first.arrays.items()
    )
