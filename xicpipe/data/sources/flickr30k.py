"""Flickr30k (Young et al., TACL 2014), with the splits of Karpathy and Fei-Fei (CVPR 2015)."""

from pathlib import Path
from typing import Any

from xicpipe.data.captions.dataset_hooks import repair_kaggle_flickr30k
from xicpipe.data.captions.matching import locate_images
from xicpipe.data.captions.reader import scan_captions
from xicpipe.data.captions.rows import group_captions_by_image, prefix_errors
from xicpipe.data.dataset import Dataset, Example
from xicpipe.storage.download import RemoteFile

ARCHIVES: tuple[RemoteFile, ...] = (
    RemoteFile(
        "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
        "sha256:4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
    ),
)
SPLITS_FILE = "dataset_flickr30k.json"


def read_dataset(
    directory: Path,
    download_directory: Path | None = None,
    captions_path: Path | None = None,
    **column_options: Any,
) -> Dataset:
    """Return the images that `SPLITS_FILE` lists, with its captions or those in `captions_path`.

    `SPLITS_FILE` is read from `download_directory` if it is provided, or else from `directory`.
    `column_options` go to `scan_captions`, for `captions_path`.
    """
    splits_path = (download_directory or directory) / SPLITS_FILE
    rows, errors = scan_captions(splits_path)
    errors = prefix_errors(splits_path, errors)
    splits = {row.image: row.split for row in rows}
    if captions_path:
        rows, caption_errors = scan_captions(
            captions_path, hooks=[repair_kaggle_flickr30k], **column_options
        )
        errors += prefix_errors(captions_path, caption_errors)
    captions = group_captions_by_image(rows)
    for image, split in splits.items():
        if not split:
            errors.append(f"image {image}: no split in {splits_path}. Restore that file.")
        elif image not in captions:
            errors.append(f"image {image}: no caption in {captions_path}. Add one.")

    image_files, unresolved_images = locate_images(splits, directory)
    examples = [
        Example(image, image_files.get(image, ""), split or "", caption)
        for image, split in splits.items()
        for caption in captions.get(image, ())
    ]
    annotation_files = [] if download_directory else [SPLITS_FILE]
    return Dataset(examples, annotation_files, errors, unresolved_images)
