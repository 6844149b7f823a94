"""Load a dataset's captions, and select the subset that a study uses."""

from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from xicpipe.data.duplicates import find_duplicate_images
from xicpipe.data.settings import DataConfig
from xicpipe.errors import suggest_name
from xicpipe.storage import paths

FACTUAL = "factual"  # The style of a neutral description.
SPLITS = ("train", "val", "test")


class Example(NamedTuple):
    """One caption of one image. The fields are the columns of `dataset.parquet`."""

    image_id: str
    file: str  # Relative to the data directory, with forward slashes. Empty without images.
    split: str  # One of `SPLITS`.
    caption: str
    style: str = FACTUAL


class Dataset(NamedTuple):
    """The examples that a reader in `sources/` returns, with its diagnostics.

    A reader collects errors instead of raising them, so that `validate_dataset` can report them
    in one message with the errors in the image files.
    """

    examples: list[Example]
    annotation_files: Sequence[str] = ()  # The files read, relative to the data directory.
    errors: Sequence[str] = ()
    unresolved_images: Mapping[str, str] = {}  # Image id -> why no file matches it.
    warnings: Sequence[str] = ()
    captions_path: Path | None = None  # The user's caption file, which `errors` refer to.
    # The splits among which the reader, not the dataset, distributed images regardless of content.
    sampled_splits: Sequence[str] = ()
    decoded_ids: Collection[str] = frozenset()  # Images that are already known to decode.

    @property
    def image_files(self) -> dict[str, str]:
        """Return the file of each resolved image, by image id."""
        return {
            example.image_id: example.file
            for example in self.examples
            if example.file and example.image_id not in self.unresolved_images
        }


def get_data_directory(data: DataConfig, study_directory: Path, downloads_directory: Path) -> Path:
    """Return the directory of the images: the user's, the generated scenes, or a download."""
    if data.folder:
        return data.folder
    if not data.has_images:
        return Path()  # No job reads it.
    if data.name == "scenes":
        return study_directory / paths.SCENES
    return downloads_directory / data.name


def load_dataset(
    name: str,
    data_directory: Path,
    limit: Mapping[str, int | None],
    leave_out: Collection[str] = (),
    *,
    split: Mapping[str, Any] | None = None,
    factual: str | None = None,
    max_gone: float = 0,
    captions_path: Path | None = None,
    download_directory: Path | None = None,
    missing_list_path: Path | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    has_images: bool = True,
    compare_pixels: bool = True,
) -> Dataset:
    """Read the dataset `name`, exclude `leave_out`, and keep the first `limit[split]` images.

    Missing images are excluded last: the ids in `missing_list_path` if it is provided, or else
    the images without a file, up to the fraction `max_gone` of each split.

    Images with equal pixels are never sampled into different splits, unless `compare_pixels` is
    false, in which case no image is decoded. The other options go to the reader unless None.
    """
    options: dict[str, Any] = {
        "split": split,
        "factual": factual,
        "captions_path": captions_path,
        "download_directory": download_directory,
        "image_column": image_column,
        "caption_column": caption_column,
    }
    if name == "own":
        options |= {"has_images": has_images, "compare_pixels": compare_pixels}
    reader_options = {key: value for key, value in options.items() if value is not None}
    source_module = import_module(f"xicpipe.data.sources.{name}")
    dataset: Dataset = source_module.read_dataset(data_directory, **reader_options)
    dataset = _apply_limits(_exclude_images(dataset, leave_out), limit)
    if compare_pixels and dataset.sampled_splits:
        # Only the selected images are decoded. A moved image may then exceed its split's limit.
        dataset = _apply_limits(_merge_duplicates(dataset, data_directory), limit)

    if missing_list_path:
        missing_ids = _read_missing_list(missing_list_path)
    else:
        missing_ids = _find_missing_images(dataset, data_directory, max_gone)
    if missing_ids:
        warning = f"Excluded missing images ({len(missing_ids):,}): {' '.join(missing_ids)}"
        # No limit: this only drops the styles whose training images were all missing.
        dataset = _apply_limits(_exclude_images(dataset, missing_ids), {})
        dataset = dataset._replace(warnings=[*dataset.warnings, warning])

    if dataset.errors:
        return dataset
    present_splits = {example.split for example in dataset.examples}
    empty_splits = [split_name for split_name in SPLITS if split_name not in present_splits]
    return dataset._replace(
        errors=[f"the {split_name} split has no images." for split_name in empty_splits]
    )


def compute_max_missing_count(image_count: int, max_missing_fraction: float) -> int:
    """Return how many of `image_count` images may be missing, rounded up."""
    return ceil(max_missing_fraction * image_count)


def _merge_duplicates(dataset: Dataset, data_directory: Path) -> Dataset:
    """Move each group of duplicates in `dataset.sampled_splits` to the earliest of its splits."""
    splits = {
        example.image_id: example.split
        for example in dataset.examples
        if example.split in dataset.sampled_splits
    }
    image_files = dataset.image_files
    image_paths = {image_id: data_directory / image_files[image_id] for image_id in splits}
    search = find_duplicate_images(image_paths, splits)
    new_splits = {}
    warnings = list(dataset.warnings)
    for group in search.groups:
        first_id = min(group, key=lambda image_id: SPLITS.index(splits[image_id]))
        for image_id in group:
            if splits[image_id] != splits[first_id]:
                new_splits[image_id] = splits[first_id]
                warnings.append(
                    f"Moved {image_id} from {splits[image_id]} to {splits[first_id]}, "
                    f"because it is a duplicate of {first_id}."
                )
    examples = [
        example._replace(split=new_splits[example.image_id])
        if example.image_id in new_splits
        else example
        for example in dataset.examples
    ]
    return dataset._replace(examples=examples, warnings=warnings, decoded_ids=search.decoded_keys)


def _exclude_images(dataset: Dataset, image_ids: Collection[str]) -> Dataset:
    valid_ids = {example.image_id for example in dataset.examples}
    errors = [
        f"`data.leave_out` names {image_id}, which is not in the dataset."
        f"{suggest_name(image_id, valid_ids)}"
        for image_id in image_ids
        if image_id not in valid_ids
    ]
    excluded_ids = set(image_ids)
    examples = [example for example in dataset.examples if example.image_id not in excluded_ids]
    return dataset._replace(examples=examples, errors=[*dataset.errors, *errors])


def _apply_limits(dataset: Dataset, limit: Mapping[str, int | None]) -> Dataset:
    """Truncate each split, and drop the styles that have no training caption afterwards."""
    training_examples = _select_first_images(dataset.examples, {**limit, "val": 0, "test": 0})
    trained_styles = {example.style for example in training_examples}
    usable_examples = [
        example
        for example in dataset.examples
        if example.style in trained_styles or example.split == "train"
    ]
    examples = _select_first_images(usable_examples, limit)

    warnings = list(dataset.warnings)
    evaluated_styles = {example.style for example in dataset.examples if example.split != "train"}
    if untrained_styles := sorted(evaluated_styles - trained_styles):
        warnings.append(f"Excluded styles with no training caption: {'; '.join(untrained_styles)}")
    unresolved_images = {
        example.image_id: dataset.unresolved_images[example.image_id]
        for example in examples
        if example.image_id in dataset.unresolved_images
    }
    return dataset._replace(
        examples=examples, unresolved_images=unresolved_images, warnings=warnings
    )


def _select_first_images(examples: list[Example], limit: Mapping[str, int | None]) -> list[Example]:
    selected: set[tuple[str, str]] = set()
    for split in SPLITS:
        image_ids = dict.fromkeys(
            example.image_id for example in examples if example.split == split
        )
        selected.update((image_id, split) for image_id in list(image_ids)[: limit.get(split)])
    return [example for example in examples if (example.image_id, example.split) in selected]


def _read_missing_list(path: Path) -> list[str]:
    """Return the image ids in `path`, which does not exist yet when a first run is planned."""
    return path.read_text().split() if path.exists() else []


def _find_missing_images(
    dataset: Dataset, data_directory: Path, max_missing_fraction: float
) -> list[str]:
    """Return the ids without a file. A split with too many is left for validation to reject."""
    if not max_missing_fraction:
        return []
    missing_ids = []
    for split in SPLITS:
        image_files = {
            example.image_id: example.file for example in dataset.examples if example.split == split
        }
        missing_in_split = [
            image_id
            for image_id, file in image_files.items()
            if not (data_directory / file).exists()
        ]
        max_missing_count = compute_max_missing_count(len(image_files), max_missing_fraction)
        if len(missing_in_split) <= max_missing_count:
            missing_ids += missing_in_split
    return missing_ids
