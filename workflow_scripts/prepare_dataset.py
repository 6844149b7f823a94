"""Validate the study's images and captions, and write the table of examples."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from xicpipe.data.dataset import load_dataset
from xicpipe.data.validation import validate_dataset
from xicpipe.provenance.hashing import FileDigest, digest_files
from xicpipe.storage.parquet import write_parquet

logger = logging.getLogger("xicpipe")


def main(
    name: str,
    limit: dict[str, int | None],
    leave_out: list[str],
    data_directory: Path,
    dataset_path: Path,
    split: dict[str, Any] | None = None,
    factual: str | None = None,
    max_gone: float = 0,
    captions_path: Path | None = None,
    download_directory: Path | None = None,
    missing_list_path: Path | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    has_images: bool = True,
    sidecar_paths: Sequence[Path] = (),
) -> dict[str, FileDigest]:
    """Write one row per caption to `dataset_path`, and return the annotation files' digests.

    If `captions_path` is a directory, `sidecar_paths` lists its caption files, as inputs of the
    rule. The other parameters are those of `load_dataset`.
    """
    dataset = load_dataset(
        name,
        data_directory,
        limit,
        leave_out,
        split=split,
        factual=factual,
        max_gone=max_gone,
        captions_path=captions_path,
        download_directory=download_directory,
        missing_list_path=missing_list_path,
        image_column=image_column,
        caption_column=caption_column,
        has_images=has_images,
    )
    digests = digest_files(data_directory, {file: file for file in dataset.annotation_files})
    validate_dataset(dataset, data_directory)
    for warning in dataset.warnings:
        logger.warning("%s", warning)

    table = pd.DataFrame(dataset.examples)
    image_counts = table.groupby("split", sort=False).image_id.nunique()
    summary = ", ".join(f"{count:,} in {split_name}" for split_name, count in image_counts.items())
    logger.info("Images: %s", summary)
    write_parquet(table, dataset_path)
    return digests
