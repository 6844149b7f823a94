"""Flickr8k (Hodosh, Young and Hockenmaier, JAIR 2013), with its official splits."""

from collections.abc import Container
from pathlib import Path

from xicpipe.data.captions.delimited import parse_token_file
from xicpipe.data.captions.rows import group_captions_by_image, prefix_errors, validate_rows
from xicpipe.data.dataset import Dataset, Example
from xicpipe.errors import InputError
from xicpipe.storage.download import RemoteFile
from xicpipe.storage.text_files import enumerate_nonblank_lines, read_text_file

BASE_URL = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k"
ARCHIVES: tuple[RemoteFile, ...] = (
    RemoteFile(f"{BASE_URL}/Flickr8k_Dataset.zip", "md5:f18a1e2920de5bd84dae7cf08ec78978"),
    RemoteFile(f"{BASE_URL}/Flickr8k_text.zip", "md5:bf6c1abcb8e4a833b7f922104de18627"),
)
TOKEN_FILE = "Flickr8k.token.txt"
SPLIT_FILES = {
    "train": "Flickr_8k.trainImages.txt",
    "val": "Flickr_8k.devImages.txt",
    "test": "Flickr_8k.testImages.txt",
}
# The official archive uses the first spelling.
IMAGE_DIRECTORY_NAMES = ("Flicker8k_Dataset", "Flickr8k_Dataset", "images", "Images")


def read_dataset(directory: Path) -> Dataset:
    """Return every caption of the images in the three split files, in the order of those files."""
    image_directory = find_image_directory(directory)
    captions, caption_errors = read_token_file(directory, TOKEN_FILE)
    splits, split_errors = _read_splits(directory, captions)
    examples = [
        Example(image, f"{image_directory.name}/{image}", split, caption)
        for image, split in splits.items()
        for caption in captions.get(image, ())
    ]
    return Dataset(examples, [TOKEN_FILE, *SPLIT_FILES.values()], caption_errors + split_errors)


def find_image_directory(directory: Path) -> Path:
    """Return the only subdirectory of `directory` that has one of `IMAGE_DIRECTORY_NAMES`."""
    if not directory.is_dir():
        raise InputError(
            f"{directory} is not a directory. Specify the directory that contains {TOKEN_FILE}."
        )
    # Probing each name would find `images` twice on a case-insensitive file system.
    matches = sorted(
        path for path in directory.iterdir() if path.name in IMAGE_DIRECTORY_NAMES and path.is_dir()
    )
    if len(matches) != 1:
        raise InputError(
            f"{directory} needs exactly one image directory, named "
            f"{' or '.join(IMAGE_DIRECTORY_NAMES)}. "
            f"It has {' and '.join(path.name for path in matches) or 'none'}."
        )
    return matches[0]


def read_token_file(directory: Path, file: str) -> tuple[dict[str, list[str]], list[str]]:
    """Return the captions of each image in a token file, and an error for each invalid line."""
    rows, errors = validate_rows(parse_token_file(read_text_file(directory / file)))
    return group_captions_by_image(rows), prefix_errors(file, errors)


def _read_splits(
    directory: Path, captioned_images: Container[str]
) -> tuple[dict[str, str], list[str]]:
    splits: dict[str, str] = {}
    errors = []
    for split, file in SPLIT_FILES.items():
        lines = enumerate_nonblank_lines(read_text_file(directory / file))
        if not lines:
            raise InputError(f"{directory / file} lists no images.")
        for line_number, line in lines:
            image = line.strip()
            location = f"{file}, line {line_number}"
            if image in splits:
                errors.append(f"{location}: {image} is already in {SPLIT_FILES[splits[image]]}.")
            elif image not in captioned_images:
                errors.append(f"{location}: {image} has no caption in {TOKEN_FILE}.")
            splits.setdefault(image, split)
    return splits, errors
