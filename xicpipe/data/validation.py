"""Validate a dataset's image files, and describe duplicate images in different splits."""

from collections.abc import Container
from pathlib import Path

from xicpipe.data.dataset import Dataset
from xicpipe.data.duplicates import map_files
from xicpipe.errors import InputError
from xicpipe.storage.text_files import raise_file_errors


def validate_dataset(
    dataset: Dataset, data_directory: Path, verified_files: Container[str] = ()
) -> None:
    """Raise one `InputError` for the reader's errors and all missing or undecodable images.

    Files in `verified_files` (relative to `data_directory`) are not checked again.
    """
    missing_images = dict(dataset.unresolved_images)
    existing_paths = {}
    for image_id, file in dataset.image_files.items():
        if file in verified_files or image_id in dataset.decoded_ids:
            continue
        path = data_directory / file
        if path.exists():
            existing_paths[image_id] = path
        else:
            missing_images[image_id] = (
                f"{path} does not exist. Restore it, or add the image to `data.leave_out`."
            )
    decoding_errors = map_files(find_decoding_error, existing_paths, "Validating images")
    raise_file_errors(
        dataset.captions_path or data_directory,
        dataset.errors,
        [f"image {image_id}: {reason}" for image_id, reason in missing_images.items()],
        [f"image {image_id}: {error}" for image_id, error in decoding_errors.items() if error],
    )


def find_decoding_error(path: Path) -> str | None:
    """Return an error message if `path` cannot be decoded as an image, or else None."""
    from xicpipe.data.images import open_image  # NumPy and Pillow are slow to import.

    try:
        open_image(path, draft=True)
    except InputError as error:
        return str(error)
    return None


def describe_split_leaks(dataset: Dataset, duplicate_groups: list[list[str]]) -> list[str]:
    """Return one message for each group of duplicate images that spans several splits."""
    splits = {example.image_id: example.split for example in dataset.examples}
    messages = []
    for group in duplicate_groups:
        first_id_by_split: dict[str, str] = {}
        for image_id in group:
            if splits[image_id]:
                first_id_by_split.setdefault(splits[image_id], image_id)
        if len(first_id_by_split) > 1:
            occurrences = [
                f"{image_id} in {split}" for split, image_id in sorted(first_id_by_split.items())
            ]
            messages.append(f"{' and '.join(occurrences)} are the same image.")
    return messages
