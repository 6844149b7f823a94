"""The rows of a caption file, and the validation that applies to every format."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

MAX_CAPTION_LENGTH = 50_000  # About 12,000 tokens of a language model.
MAX_NAME_LENGTH = 1000
SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)
# ANSI color codes would be scored as words. Surrogates are valid in JSON, but not in UTF-8.
INVALID_CHARACTER_PATTERN = re.compile(r"[\x00\x1b\ud800-\udfff]")
SPLIT_ALIASES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}

type RowValues = tuple[str, str, str, str, str, str]  # A `RawRow`, but faster to create.


class CaptionRow(NamedTuple):
    """One validated and normalized caption."""

    image: str  # A file name, or an id if the file has no names.
    caption: str
    split: str | None = None  # "train", "val" or "test".
    style: str | None = None
    image_id: str | None = None  # Set if the file declares ids, as COCO's files do.


class RawRow(NamedTuple):
    """One caption as a parser read it, before validation. Absent fields are empty strings."""

    location: str  # For error messages, such as "line 3".
    image: str
    caption: str
    split: str = ""
    style: str = ""
    image_id: str = ""


class ParseError(NamedTuple):
    """What a parser yields instead of a `RawRow`, so that it can continue after invalid input."""

    location: str
    message: str


class InvalidValue(str):
    """An error message in place of a value. It is reported only if the value's field is used."""


class FormatError(Exception):
    """A row or a file is invalid. The handler adds the row's location or the file's path."""


def validate_rows(
    raw_rows: Iterable[RowValues | ParseError], allow_empty: bool = False
) -> tuple[list[CaptionRow], list[str]]:
    """Return the normalized rows, and an error message for each invalid row."""
    rows = []
    errors = []
    splits: dict[str, str] = {}
    normalize_labels = cache(_normalize_labels)  # The rows of an image have the same labels.
    for raw_row in raw_rows:
        if isinstance(raw_row, ParseError):
            errors.append(f"{raw_row.location}: {raw_row.message}")
            continue
        location, raw_image, caption, raw_split, raw_style, raw_id = raw_row
        try:
            image, split, style, image_id = normalize_labels(
                raw_image, raw_split, raw_style, raw_id
            )
            caption = _normalize_text(caption, "caption", MAX_CAPTION_LENGTH)
            if not caption and not allow_empty:
                raise FormatError("the caption is empty. Fill it in or remove it.")
            rows.append(CaptionRow(image, caption, split, style, image_id))
            if split and splits.setdefault(image, split) != split:
                raise FormatError(
                    f"{image} is in both {splits[image]} and {split}. Keep it in one split."
                )
        except FormatError as error:
            errors.append(f"{location}: {error}")
    if splits:  # A split applies to the image, so one of its rows can declare it for all of them.
        rows = [row if row.split else row._replace(split=splits.get(row.image)) for row in rows]
    return rows, errors


def get_split(value: Any) -> str | None:
    """Return the split that `value` names, or None."""
    return SPLIT_ALIASES.get(value.strip().lower()) if isinstance(value, str) else None


def prefix_errors(file: str | Path, errors: Iterable[str]) -> list[str]:
    """Return `errors` with the file name prepended, for a dataset that has several files."""
    return [f"{file}, {error}" for error in errors]


def group_captions_by_image(rows: Iterable[CaptionRow]) -> dict[str, list[str]]:
    """Return the captions of each image, in row order."""
    captions: dict[str, list[str]] = {}
    for row in rows:
        captions.setdefault(row.image, []).append(row.caption)
    return captions


def _normalize_labels(
    image: str, split: str, style: str, image_id: str
) -> tuple[str, str | None, str | None, str | None]:
    image = _normalize_name(image, "image name")
    if not image:
        raise FormatError("the image name is empty. Name the image on every row.")
    if SCIENTIFIC_NOTATION_PATTERN.fullmatch(image):
        raise FormatError(f"a spreadsheet rounded the id to {image}. Restore it in a text column.")
    if split and _normalize_text(split, "split") and not get_split(split):
        raise FormatError(f"the split is {split[:40]!r}. Use train, val or test.")
    style = style and _normalize_text(style, "style")
    image_id = image_id and _normalize_name(image_id, "image id")
    return image, get_split(split), style or None, image_id or None


def _normalize_name(name: str, field: str) -> str:
    """Return `name` in NFC, because macOS stores accented file names in NFD."""
    _normalize_text(name, field)  # Only validates: white space in a file name is significant.
    return unicodedata.normalize("NFC", name.replace("\u200b", "").replace("\ufeff", "").strip())


def _normalize_text(text: str, field: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return `text` with its white space folded to single spaces."""
    if type(text) is InvalidValue:
        raise FormatError(text)
    if len(text) > max_length:
        raise FormatError(f"the {field} has {len(text):,} characters. The limit is {max_length:,}.")
    if text.isprintable() and "  " not in text:
        return text.strip()
    if INVALID_CHARACTER_PATTERN.search(text):
        raise FormatError(f"the {field} contains an escape code, a NUL or a surrogate. Remove it.")
    return " ".join(text.split())
