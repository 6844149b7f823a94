"""Read the TSV files of Anderson et al. (CVPR 2018) and of LXMERT (Tan and Bansal, EMNLP 2019)."""

import base64
import binascii
import codecs
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from xicpipe.errors import InputError
from xicpipe.features.validation import MAX_ROW_BYTES, ImportedRow, InvalidRowError, RowEntry

FIELD_NAMES_BY_LAYOUT = {
    "anderson": ("id", "width", "height", "count", "boxes", "features"),
    "lxmert": (
        "id",
        "height",
        "width",
        "labels",
        "scores",
        "attributes",
        "attribute_scores",
        "count",
        "boxes",
        "features",
    ),
}
INT64_FIELDS = ("labels", "attributes")  # The other arrays are float32.
PER_REGION_SHAPES = {"boxes": (4,), "features": (-1,)}  # The other arrays have one value a region.
POSITIVE_INTEGER_PATTERN = re.compile(rb"([1-9]\d{0,8})(?:\.0*)?")
READ_BUFFER_BYTES = 1 << 20


def scan_tsv_file(path: Path, layout: str) -> Iterator[RowEntry]:
    """Yield an entry per row, in one pass that keeps only each row's byte offset and length."""
    with path.open("rb", buffering=READ_BUFFER_BYTES) as file:
        offset = 0
        lines = iter(partial(file.readline, MAX_ROW_BYTES), b"")
        for line_number, line in enumerate(lines, 1):
            location = f"{path}, line {line_number}"
            if line_number == 1:
                _check_file_format(path, line, layout)
            if len(line) == MAX_ROW_BYTES:
                raise InputError(
                    f"{location} is over {MAX_ROW_BYTES >> 20} MB, too long for one image."
                )
            first_field = line[: max(line.find(b"\t"), 0)]  # Empty if the line has no tab.
            image_name = first_field.removeprefix(codecs.BOM_UTF8).strip(b' "')
            if image_name:
                read_row = partial(_read_row, path, offset, len(line), layout)
                yield RowEntry(image_name.decode(errors="replace"), location, read_row)
            offset += len(line)


def _check_file_format(path: Path, first_line: bytes, layout: str) -> None:
    """Reject a binary file, or a file whose first line has the fields of another layout."""
    if b"\0" in first_line or b"\r" in first_line.rstrip():
        raise InputError(
            f"{path} is not UTF-8 text with line feeds. If it is an archive, unpack it."
        )
    fields = first_line.split(b"\t")
    for other_layout, field_names in FIELD_NAMES_BY_LAYOUT.items():
        if other_layout == layout or len(fields) != len(field_names):
            continue
        # A truncated row can have as many fields, but has no integer at the index of `count`.
        if fields[field_names.index("count")].isdigit():
            raise InputError(
                f"{path} has the fields of `layout: {other_layout}`, not those of {layout}."
            )


def _read_row(path: Path, offset: int, byte_count: int, layout: str) -> ImportedRow:
    with path.open("rb") as file:
        file.seek(offset)
        values = [value.strip(b' "') for value in file.read(byte_count).rstrip().split(b"\t")]
    field_names = FIELD_NAMES_BY_LAYOUT[layout]
    if len(values) != len(field_names):
        raise InvalidRowError(f"{len(values)} fields, not {len(field_names)}")
    fields = dict(zip(field_names, values, strict=True))
    del fields["id"]
    width = _parse_positive_integer("width", fields.pop("width"))
    height = _parse_positive_integer("height", fields.pop("height"))
    region_count = _parse_positive_integer("count", fields.pop("count"))
    arrays = {name: _decode_array(name, text, region_count) for name, text in fields.items()}
    return ImportedRow((width, height), arrays)


def _parse_positive_integer(field_name: str, text: bytes) -> int:
    match = POSITIVE_INTEGER_PATTERN.fullmatch(text)
    if not match:
        raise InvalidRowError(f"its {field_name} is not a positive integer")
    return int(match[1])


def _decode_array(field_name: str, text: bytes, region_count: int) -> np.ndarray:
    # Under Python 3, the authors' extraction scripts write the repr of the bytes.
    text = text.removeprefix(b"b'").removesuffix(b"'")
    dtype = "<i8" if field_name in INT64_FIELDS else "<f4"
    try:
        values = np.frombuffer(base64.b64decode(text, validate=True), dtype)
        return values.reshape(region_count, *PER_REGION_SHAPES.get(field_name, ()))
    except (binascii.Error, ValueError):
        raise InvalidRowError(
            f"its {field_name} are not base64 values for {region_count} regions"
        ) from None
