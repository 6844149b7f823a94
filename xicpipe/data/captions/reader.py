"""Read a caption file, detecting its format from the suffix and the content."""

import logging
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from xicpipe.data.captions import layouts, loaders
from xicpipe.data.captions.delimited import load_delimited_text
from xicpipe.data.captions.fields import Selection
from xicpipe.data.captions.mapping import RowMapper
from xicpipe.data.captions.rows import CaptionRow, FormatError, validate_rows
from xicpipe.data.captions.table import Table
from xicpipe.errors import InputError, suggest_path
from xicpipe.storage.text_files import raise_file_errors, read_text_file

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers", ".pkl", ".p", ".zip", ".gz")

type Hooks = Sequence[Callable[[Table], Table]]


class CaptionFile(NamedTuple):
    """The rows of a caption file, and how they were obtained."""

    rows: list[CaptionRow]
    errors: list[str]  # One for each invalid row, with its location.
    used_fields: dict[str, str]  # Column name -> field.
    ignored_fields: dict[str, bool]  # Column name -> whether its values could be captions.
    dropped_rows: list[CaptionRow]  # The labels of the captions that the file flags as invalid.
    notes: list[str]


def read_captions(path: Path, allow_empty: bool = False, **options: Any) -> list[CaptionRow]:
    """Return the rows of `scan_captions`, or raise `InputError` if any row is invalid."""
    rows, errors = scan_captions(path, allow_empty, **options)
    raise_file_errors(path, errors)
    return rows


def scan_captions(
    path: Path,
    allow_empty: bool = False,
    *,
    image_column: str | None = None,
    caption_column: str | None = None,
    hooks: Hooks = (),
) -> tuple[list[CaptionRow], list[str]]:
    """Return one row per reference caption, in file order, and a message per invalid row."""
    selection = Selection("reference", image_column, caption_column)
    file = load_caption_file(path, selection, allow_empty, hooks)
    if file.dropped_rows:
        logging.getLogger(__name__).info("%s: %s", path, " ".join(file.notes))
    return file.rows, file.errors


def load_caption_file(
    path: Path, selection: Selection, allow_empty: bool = False, hooks: Hooks = ()
) -> CaptionFile:
    """Read a file, or a directory of sidecar files. Each of `hooks` edits the loaded tables.

    Raises `InputError` if the file is unreadable, ambiguous or empty, but not for invalid rows.
    """
    mapper = RowMapper(selection)
    try:
        tables = _load_tables(path, selection)
        for hook in hooks:
            tables = list(map(hook, tables))
        rows, errors = validate_rows(chain(*map(mapper.map_table, tables)), allow_empty)
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply to be a caption file.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.{suggest_path(path)}") from None
    if not rows and not errors:
        raise InputError(" ".join([f"{path} contains no captions.", *mapper.notes]))
    used_fields = mapper.used_fields
    ignored = {
        name: value for name, value in mapper.column_names.items() if name not in used_fields
    }
    dropped_rows, _ = validate_rows(mapper.dropped_rows, allow_empty=True)
    return CaptionFile(rows, errors, used_fields, ignored, dropped_rows, mapper.notes)


def _load_tables(path: Path, selection: Selection) -> list[Table]:
    suffix = path.suffix.lower()
    size_bytes = path.stat().st_size
    if path.is_dir():
        return [loaders.load_sidecar_files(path, selection.role)]
    if suffix in UNSUPPORTED_SUFFIXES:
        raise FormatError(f"{suffix} files are not supported. Use CSV, JSON, Parquet or .xlsx.")
    if suffix == ".parquet":
        return [loaders.load_parquet(path)]
    if suffix in (".xlsx", ".xlsm"):
        return loaders.load_workbook(path, selection)
    loaders.check_size(size_bytes)
    text = read_text_file(path).rstrip("\n")
    if not text or text.isspace():
        return []
    starts_like_json = text.lstrip().startswith(("[", "{")) and suffix not in (".csv", ".tsv")
    if suffix not in JSON_SUFFIXES and not starts_like_json:
        return [load_delimited_text(text, selection)]
    values, locations = loaders.load_json_values(text)
    if len(values) == 1:
        return layouts.find_tables(values[0], selection)
    return [layouts.build_record_table(values, locations)]
