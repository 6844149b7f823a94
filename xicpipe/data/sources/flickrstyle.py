"""FlickrStyle10K (Gan et al., CVPR 2017), with Flickr8k's captions as the factual style."""

import hashlib
import io
import pickle
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn, override

from xicpipe.data.captions.rows import ParseError, RawRow, prefix_errors, validate_rows
from xicpipe.data.dataset import FACTUAL, SPLITS, Dataset, Example
from xicpipe.data.sources import flickr8k
from xicpipe.errors import InputError
from xicpipe.storage.download import RemoteFile
from xicpipe.storage.text_files import enumerate_nonblank_lines, raise_file_errors

ARCHIVES: tuple[RemoteFile, ...] = (
    RemoteFile("https://zhegan27.github.io/Papers/FlickrStyle_v0.9.zip", None),
    *flickr8k.ARCHIVES,
)
STYLE_FILES = {"humorous": "humor/funny_train.txt", "romantic": "romantic/romantic_train.txt"}
IMAGE_LIST_FILE = "train.p"  # Beside each style file. Item i names the image of line i.
MAX_SEARCH_DEPTH = 2  # Directory levels below the data directory.
SPLIT_SEED = 0
SPLIT_SIZES = {"train": 5500, "val": 500, "test": 1000}
GBK_COMMA = "\udca3\udcac"  # Two non-UTF-8 bytes in the romantic file, after `surrogateescape`.
INVALID_UTF8_PATTERN = re.compile(r"[\0\udc80-\udcff]")
RESTORE_HINT = "Restore it from FlickrStyle_v0.9.zip."

type CaptionsByImage = dict[str, list[str]]


def read_dataset(directory: Path) -> Dataset:
    """Return every caption of the images that have styled captions, in the seeded split order."""
    token_file = _find_release_directory(directory, flickr8k.TOKEN_FILE) / flickr8k.TOKEN_FILE
    image_directory = flickr8k.find_image_directory(directory / token_file.parent)
    relative_image_directory = image_directory.relative_to(directory)
    release_directory = _find_release_directory(directory, STYLE_FILES["humorous"])
    style_files = {style: release_directory / file for style, file in STYLE_FILES.items()}
    list_files = {style: file.with_name(IMAGE_LIST_FILE) for style, file in style_files.items()}
    image_lists = {style: _read_image_list(directory / file) for style, file in list_files.items()}
    splits = assign_splits({image for images in image_lists.values() for image in images})

    factual_captions, errors = flickr8k.read_token_file(directory, token_file.as_posix())
    errors += _describe_missing_images(splits, factual_captions, token_file)
    captions_by_style = {FACTUAL: factual_captions}
    for style, file in style_files.items():
        captions, style_errors = _read_style_file(directory, file, image_lists[style])
        captions_by_style[style] = captions
        errors += style_errors
        errors += _describe_missing_images(splits, image_lists[style], list_files[style])

    examples = [
        Example(image, (relative_image_directory / image).as_posix(), split, caption, style)
        for image, split in splits.items()
        for style, captions in captions_by_style.items()
        for caption in captions.get(image, ())
    ]
    annotation_files = [token_file, *style_files.values(), *list_files.values()]
    return Dataset(
        examples, [file.as_posix() for file in annotation_files], errors, sampled_splits=SPLITS
    )


def assign_splits(images: Iterable[str]) -> dict[str, str]:
    """Return the split of each image, in the proportions of `SPLIT_SIZES`."""
    # Sorting by hash is stable across Python versions, and `random.shuffle` need not be.
    shuffled_images = sorted(
        images, key=lambda image: hashlib.sha256(f"{SPLIT_SEED}/{image}".encode()).digest()
    )
    split_by_rank = [split for split, size in SPLIT_SIZES.items() for _ in range(size)]
    return {
        image: split_by_rank[index * len(split_by_rank) // len(shuffled_images)]
        for index, image in enumerate(shuffled_images)
    }


def _find_release_directory(directory: Path, marker_file: str) -> Path:
    """Return the only directory that contains `marker_file`, relative to `directory`."""
    candidates = [directory]
    for depth in range(1, MAX_SEARCH_DEPTH + 1):
        candidates += directory.glob("*/" * depth)
    matches = sorted(path for path in candidates if (path / marker_file).is_file())
    if not matches:
        raise InputError(
            f"{directory} has no {marker_file} within {MAX_SEARCH_DEPTH} directory levels. "
            "Specify a directory that contains both Flickr8k and FlickrStyle10K."
        )
    if len({path.resolve() for path in matches}) > 1:
        raise InputError(
            f"{directory} has more than one {marker_file}: in {' and '.join(map(str, matches))}. "
            "Specify a directory that contains only one copy."
        )
    return matches[0].relative_to(directory)


def _describe_missing_images(
    expected_images: Iterable[str], present_images: Iterable[str], file: Path
) -> list[str]:
    return [
        f"{file}, no entry for {image}, which has a styled caption. Restore it from its archive."
        for image in sorted(set(expected_images) - set(present_images))
    ]


def _read_style_file(
    directory: Path, file: Path, images: list[str]
) -> tuple[CaptionsByImage, list[str]]:
    """Pair the lines of a style file with `images`. Return the captions and the errors."""
    path = directory / file
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {RESTORE_HINT}") from None
    lines = enumerate_nonblank_lines(text.replace(GBK_COMMA, " , "))
    if len(lines) != len(images):
        message = (
            f"{file} has {len(lines):,} captions for the {len(images):,} images in "
            f"{IMAGE_LIST_FILE}, so they cannot be paired. {RESTORE_HINT}"
        )
        return {}, [message]
    rows, errors = validate_rows(
        _parse_line(image, line_number, line)
        for image, (line_number, line) in zip(images, lines, strict=True)
    )
    return {row.image: [row.caption] for row in rows}, prefix_errors(file, errors)


def _parse_line(image: str, line_number: int, line: str) -> RawRow | ParseError:
    location = f"line {line_number}"
    if INVALID_UTF8_PATTERN.search(line):
        return ParseError(location, "not UTF-8 text. Save the file as UTF-8.")
    return RawRow(location, image, line)


class _RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that resolves no class or function, so a pickle cannot run code."""

    @override
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it references {module}.{name}")


def _read_image_list(path: Path) -> list[str]:
    try:
        images = _RestrictedUnpickler(io.BytesIO(path.read_bytes())).load()
    except Exception as error:  # A corrupt pickle can raise almost any exception.
        raise InputError(
            f"{path} cannot be read as a list of images ({error}). {RESTORE_HINT}"
        ) from None
    if not isinstance(images, list) or not all(isinstance(image, str) for image in images):
        raise InputError(f"{path} is not a list of images. {RESTORE_HINT}")
    repeated_images = [image for image, count in Counter(images).items() if count > 1]
    raise_file_errors(path, [f"{image} is repeated. {RESTORE_HINT}" for image in repeated_images])
    return images
