"""PERSONALITY-CAPTIONS (Shuster et al., CVPR 2019), whose images come from YFCC100M."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from xicpipe.data.captions.dataset_hooks import is_platform_notice
from xicpipe.data.captions.rows import ParseError, RawRow, validate_rows
from xicpipe.data.captions.table import ensure_list
from xicpipe.data.dataset import Dataset, Example
from xicpipe.errors import InputError
from xicpipe.storage.download import RemoteFile
from xicpipe.storage.text_files import read_text_file

ARCHIVES: tuple[RemoteFile, ...] = (
    RemoteFile(
        "http://parl.ai/downloads/personality_captions/personality_captions.tgz",
        "sha256:e0979d3ac0854395ee74f2c61a6bc467838cc292c3a9a62e891d8230d3a01365",
    ),
)
IMAGE_BASE_URL = "https://multimedia-commons.s3-us-west-2.amazonaws.com/data/images"
TERMS_URL = "https://multimediacommons.wordpress.com/yfcc100m-core-dataset/"
IMAGE_DIRECTORY = "yfcc_images"  # Inside the data directory, or beside it as in ParlAI's layout.
RECORD_KEYS = ("image_hash", "personality", "comment", "additional_comments")
# The hash is validated because it becomes part of a file path and of a URL.
IMAGE_HASH_PATTERN = re.compile(r"[0-9a-f]{6,32}")


def read_dataset(directory: Path) -> Dataset:
    """Return every comment in the three split files, with its personality as the style."""
    val_file = "valid.json" if (directory / "valid.json").exists() else "val.json"
    split_files = {"train": "train.json", "val": val_file, "test": "test.json"}
    rows, errors = validate_rows(
        chain.from_iterable(
            _parse_split_file(directory, file, split) for split, file in split_files.items()
        )
    )
    image_directory = IMAGE_DIRECTORY
    if not (directory / IMAGE_DIRECTORY).is_dir():
        image_directory = f"../{IMAGE_DIRECTORY}"
    examples = [
        Example(
            image_id=row.image,
            file=f"{image_directory}/{row.image}.jpg",
            split=row.split or "",
            caption=row.caption,
            style=row.style or "",
        )
        for row in rows
    ]
    return Dataset(examples, list(split_files.values()), errors)


def get_image_url(image_hash: str, mirror: str | None = None) -> str:
    """Return the URL of an image under `mirror`, or under `IMAGE_BASE_URL` by default."""
    base_url = (mirror or IMAGE_BASE_URL).rstrip("/")
    return f"{base_url}/{image_hash[:3]}/{image_hash[3:6]}/{image_hash}.jpg"


def _parse_split_file(directory: Path, file: str, split: str) -> Iterator[RawRow | ParseError]:
    for item_number, record in enumerate(_read_records(directory / file), 1):
        yield from _parse_record(f"{file}, item {item_number}", record, split)


def _parse_record(location: str, record: Any, split: str) -> Iterator[RawRow | ParseError]:
    """Yield the record's comments. The release has blank ones and notices, which are skipped."""
    match record:
        case {"image_hash": str(image_hash), "personality": str(style), "comment": comment} if (
            IMAGE_HASH_PATTERN.fullmatch(image_hash) and style.strip()
        ):
            for text in [comment, *ensure_list(record.get("additional_comments") or [])]:
                if not isinstance(text, str | None):
                    yield ParseError(location, f"the comment {text!r:.80} is not a string.")
                elif text and text.strip() and not is_platform_notice(text):
                    yield RawRow(location, image_hash, text, split, style)
        case _:
            yield ParseError(
                location, "expected a hexadecimal image_hash and a personality, with a comment."
            )


def _read_records(path: Path) -> list[Any]:
    try:
        records = json.loads(read_text_file(path), object_hook=_drop_unused_keys)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Restore it.") from None
    if not isinstance(records, list):
        raise InputError(f"{path} is not a list of comments. Restore it.")
    return records


def _drop_unused_keys(record: dict[str, Any]) -> dict[str, Any]:
    """Keep only `RECORD_KEYS`, to save memory: a test record lists 600 retrieval candidates."""
    return {key: record[key] for key in RECORD_KEYS if key in record}
