"""Match image names to the files in a directory, or to other forms of those names."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from xicpipe.errors import InputError, suggest_name, suggest_path
from xicpipe.storage.text_files import MAX_ERRORS_SHOWN

IMAGE_SUFFIX_PATTERN = re.compile(r"\.(jpe?g|png|gif|bmp|tiff?|webp|avif|ppm|pgm)$", re.IGNORECASE)
COCO_STEM_PATTERN = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})")
MAX_SUGGESTION_COMPARISONS = 20_000  # Fuzzy string comparisons; about one second in total.


class NameParts(NamedTuple):
    """The parts of an image name, normalized for comparison."""

    directories: tuple[str, ...]  # Innermost first.
    stem: str
    suffix: str


class ImageNameIndex:
    """An index that finds an image under an abbreviated or a more complete form of its name.

    Two names match if one only omits parts of the other: directories, the suffix, or the padding
    of a COCO id. So `a.jpg` does not match `a.png`, `cats/1.jpg` does not match `dogs/1.jpg`, and
    `007` does not match `7`.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._positions = {name: index for index, name in enumerate(dict.fromkeys(names))}
        # (stem, innermost directories, whether those are all the directories) -> suffix -> names.
        self._names: dict[tuple[str, tuple[str, ...], bool], dict[str, list[str]]] = {}
        for name in self._positions:
            directories, stem, suffix = split_name(name)
            for depth in range(len(directories) + 1):
                key = (stem, directories[:depth], depth == len(directories))
                self._names.setdefault(key, {}).setdefault(suffix, []).append(name)

    def find_matches(self, name: str) -> list[str]:
        """Return `[name]` if it is in the index, or else every indexed name that matches it."""
        if name in self._positions:
            return [name]
        directories, stem, suffix = split_name(name)
        keys = [(stem, directories[:depth], True) for depth in range(len(directories) + 1)]
        keys.append((stem, directories, False))
        matches = [
            match
            for key in keys
            for other_suffix, names in self._names.get(key, {}).items()
            if suffix == other_suffix or not suffix or not other_suffix
            for match in names
        ]
        return sorted(matches, key=self._positions.__getitem__)


def is_image_name(name: str) -> bool:
    """Return whether `name` is a file name of an image, or a numeric id."""
    return has_image_suffix(name.strip()) or name.strip().isdigit()


def has_image_suffix(name: str) -> bool:
    """Return whether `name` ends in the suffix of a supported image format."""
    return IMAGE_SUFFIX_PATTERN.search(name) is not None


def locate_images(
    image_names: Iterable[str], directory: Path
) -> tuple[dict[str, str], dict[str, str]]:
    """Search `directory` recursively for the file of each image.

    Returns the relative path of each image with a unique file, and an error for each other image.
    """
    if not directory.is_dir():
        hint = suggest_path(directory) or " Specify the directory that contains the images."
        raise InputError(f"{directory} is not a directory.{hint}")
    files = list(walk_files(directory))
    index = ImageNameIndex(files)
    images_by_file: dict[str, str] = {}
    errors = {}
    missing_images = []
    for image in dict.fromkeys(image_names):
        match index.find_matches(image):
            case []:
                errors[image] = f"not in {directory}. Add it, or remove its captions."
                missing_images.append(image)
            case [first, second, *_]:
                errors[image] = (
                    f"could be {first} or {second}. Use its full name, or specify a subdirectory."
                )
            case [file] if file in images_by_file:
                errors[image] = f"the same file as {images_by_file[file]}. Use one name."
            case [file]:
                images_by_file[file] = image

    unused_names = [
        Path(file).name for file in files if file not in images_by_file and has_image_suffix(file)
    ]
    max_suggestions = min(MAX_SUGGESTION_COMPARISONS // max(1, len(unused_names)), MAX_ERRORS_SHOWN)
    for image in missing_images[:max_suggestions]:
        errors[image] += suggest_name(image, unused_names)
    return {image: file for file, image in images_by_file.items()}, errors


def split_name(name: str) -> NameParts:
    """Return the directories, the stem without COCO's padding, and the suffix of `name`."""
    # macOS stores accented names in NFD, and Windows separates directories with backslashes.
    *directories, file_name = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    stem = IMAGE_SUFFIX_PATTERN.sub("", file_name)
    coco_match = COCO_STEM_PATTERN.fullmatch(stem)
    return NameParts(
        directories=tuple(part for part in reversed(directories) if part not in ("", ".")),
        stem=str(int(coco_match[1])) if coco_match else stem,
        suffix=file_name[len(stem) :].lower(),
    )


def walk_files(directory: Path) -> Iterator[str]:
    """Yield relative file paths in sorted order, skipping hidden directories and studies."""
    from xicpipe.provenance.manifest import is_study  # Imports pydantic, which is slow.

    visited: set[Path] = set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        resolved_parent = Path(parent).resolve()
        # Symbolic links can form a cycle, and a study's results can be inside `directory`.
        if resolved_parent in visited or (visited and is_study(resolved_parent)):
            subdirectories.clear()
            continue
        visited.add(resolved_parent)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        relative_parent = Path(parent).relative_to(directory)
        for file_name in sorted(file_names):
            yield (relative_parent / file_name).as_posix()
