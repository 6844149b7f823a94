"""A custom dataset (`data.name: own`): a caption file in any format and a directory of images."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xicpipe.data.captions.dataset_hooks import DATASET_HOOKS
from xicpipe.data.captions.matching import locate_images
from xicpipe.data.captions.reader import scan_captions
from xicpipe.data.captions.rows import CaptionRow
from xicpipe.data.dataset import FACTUAL, SPLITS, Dataset, Example
from xicpipe.data.duplicates import find_duplicate_images, find_identical_files
from xicpipe.data.settings import SplitConfig
from xicpipe.data.splits import complete_splits
from xicpipe.data.validation import describe_split_leaks
from xicpipe.errors import InputError, suggest_name


def read_dataset(
    directory: Path,
    captions_path: Path,
    split: Mapping[str, Any],
    factual: str | None = None,
    has_images: bool = True,
    compare_pixels: bool = True,
    **column_options: Any,
) -> Dataset:
    """Return the examples with a split for every image and the neutral style renamed `FACTUAL`.

    `split` has the fields of `SplitConfig`. `factual` is the file's name for the neutral style.
    Without `has_images`, `directory` is not read. `column_options` go to `scan_captions`.
    """
    rows, row_errors = scan_captions(captions_path, hooks=DATASET_HOOKS, **column_options)
    dataset = _match_rows(directory if has_images else None, captions_path, rows, row_errors)
    image_paths = _get_image_paths(dataset, directory)
    duplicate_groups = find_identical_files(image_paths)
    dataset = _add_leak_errors(dataset, duplicate_groups)
    declared_splits = {example.image_id: example.split for example in dataset.examples}
    if compare_pixels and set(declared_splits.values()) != set(SPLITS):
        duplicate_groups, decoded_ids = find_duplicate_images(image_paths)
        dataset = dataset._replace(decoded_ids=decoded_ids)
    splits, split_errors = complete_splits(declared_splits, duplicate_groups, SplitConfig(**split))
    style_names = _map_style_names(dataset, factual)
    examples = [
        example._replace(split=splits[example.image_id], style=style_names[example.style])
        for example in dataset.examples
    ]
    errors = [*dataset.errors, *split_errors, *_find_style_errors(examples)]
    return dataset._replace(examples=examples, errors=errors)


def build_dataset(
    directory: Path, captions_path: Path, rows: list[CaptionRow], row_errors: list[str]
) -> tuple[Dataset, list[list[str]]]:
    """Match `rows` to the image files in `directory`. Missing splits and styles stay blank.

    Returns the dataset, and the groups of ids with equal pixels. A group in several splits is one
    of the dataset's errors.
    """
    dataset = _match_rows(directory, captions_path, rows, row_errors)
    duplicate_groups, decoded_ids = find_duplicate_images(_get_image_paths(dataset, directory))
    dataset = _add_leak_errors(dataset._replace(decoded_ids=decoded_ids), duplicate_groups)
    return dataset, duplicate_groups


def _match_rows(
    directory: Path | None, captions_path: Path, rows: list[CaptionRow], row_errors: list[str]
) -> Dataset:
    image_files, unresolved_images = (
        locate_images((row.image for row in rows), directory) if directory else ({}, {})
    )
    examples = [
        Example(
            row.image, image_files.get(row.image, ""), row.split or "", row.caption, row.style or ""
        )
        for row in rows
    ]
    return Dataset(
        examples,
        errors=row_errors,
        unresolved_images=unresolved_images,
        captions_path=captions_path,
    )


def _get_image_paths(dataset: Dataset, directory: Path) -> dict[str, Path]:
    return {image_id: directory / file for image_id, file in dataset.image_files.items()}


def _add_leak_errors(dataset: Dataset, duplicate_groups: list[list[str]]) -> Dataset:
    leak_errors = [
        f"{leak} Keep it in one split." for leak in describe_split_leaks(dataset, duplicate_groups)
    ]
    return dataset._replace(errors=[*dataset.errors, *leak_errors])


def _map_style_names(dataset: Dataset, factual: str | None) -> dict[str, str]:
    """Return each style's name in the study. A blank style, or the only style, is `FACTUAL`."""
    styles = {example.style for example in dataset.examples}
    if factual and factual not in styles:
        raise InputError(
            f"`data.factual` is {factual}, and {dataset.captions_path} has no such style."
            f"{suggest_name(factual, styles)}"
        )
    factual_styles = {
        style
        for style in styles
        if len(styles) == 1 or style == factual or _normalize_style(style) in ("", FACTUAL)
    }
    if factual:
        _reject_mixed_styles(dataset.captions_path, factual, factual_styles)
    return {style: FACTUAL if style in factual_styles else style for style in styles}


def _reject_mixed_styles(
    captions_path: Path | None, factual: str, factual_styles: set[str]
) -> None:
    other_styles = [
        style for style in factual_styles if _normalize_style(style) != _normalize_style(factual)
    ]
    if not other_styles:
        return
    other_style = min(other_styles)
    description = f"the style {other_style}" if other_style else "captions without a style"
    raise InputError(
        f"`data.factual` is {factual}, and {captions_path} also has {description}. "
        "The two would be mixed. Remove the setting, or assign those captions another style."
    )


def _find_style_errors(examples: list[Example]) -> list[str]:
    trained_styles = dict.fromkeys(
        example.style for example in examples if example.split == "train"
    )
    last_image_by_style = {example.style: example.image_id for example in examples}
    first_variants: dict[str, str] = {}  # Normalized style -> its first form in the file.
    errors = []
    for style, image_id in last_image_by_style.items():
        first_variant = first_variants.setdefault(_normalize_style(style), style)
        if first_variant != style:
            errors.append(
                f"the styles {first_variant!r} and {style!r} are nearly the same. Use one spelling."
            )
        elif trained_styles and style not in trained_styles:
            hint = suggest_name(style, trained_styles) or " Add some, or remove its captions."
            errors.append(f"image {image_id}: its style {style!r} has no training captions.{hint}")
    return errors


def _normalize_style(style: str) -> str:
    return unicodedata.normalize("NFKC", style).lower().rstrip(".")
