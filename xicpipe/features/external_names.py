"""Handle the names in third-party files: lists of class names, and the names of images."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from xicpipe.data.captions.matching import ImageNameIndex
from xicpipe.errors import InputError
from xicpipe.storage.text_files import read_text_file


def read_name_list(path: Path, expected_count: int | None = None) -> list[str]:
    """Return a detector's class or attribute names. Line i names id i, and may list synonyms."""
    names = [line.strip() for line in read_text_file(path).rstrip().split("\n")]
    if "" in names:
        line_number = names.index("") + 1
        raise InputError(f"{path}, line {line_number}: no name. Each id requires one line.")
    if expected_count and len(names) != expected_count:
        raise InputError(
            f"{path} has {len(names):,} names, but the model has {expected_count:,}. "
            "Use the list that the model was trained with."
        )
    return names


def match_image_names(
    external_names: Iterable[str], image_files: Mapping[str, str], missing_message: str
) -> tuple[dict[str, str], list[str]]:
    """Match each image to one of `external_names`, by its id or else by its file.

    Return the external name by image id, and error messages for the images that have no unique
    match. `missing_message` is the error for an image that matches no name.
    """
    name_index = ImageNameIndex(external_names)
    errors = []
    image_ids_by_name: dict[str, list[str]] = defaultdict(list)
    for image_id, image_file in image_files.items():
        matches = name_index.find_matches(image_id) or name_index.find_matches(image_file)
        if not matches:
            errors.append(f"image {image_id}: {missing_message}")
        elif len(matches) > 1:
            errors.append(
                f"image {image_id}: could be {matches[0]} or {matches[1]}. Keep only one."
            )
        else:
            image_ids_by_name[matches[0]].append(image_id)
    names_by_image_id = {}
    for name, image_ids in image_ids_by_name.items():
        if len(image_ids) > 1:
            errors.append(
                f"image {name}: could be {image_ids[0]} or {image_ids[1]}. Use its full name."
            )
        else:
            names_by_image_id[image_ids[0]] = name
    return names_by_image_id, errors
