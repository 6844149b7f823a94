"""Load JSON, Parquet, Excel workbooks and directories of sidecar text files."""

import json
import re
import warnings
import zipfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

from xicpipe.data.captions.delimited import NO_HEADER_ERROR, build_grid_table, find_header
from xicpipe.data.captions.fields import Selection, format_names
from xicpipe.data.captions.matching import has_image_suffix, walk_files
from xicpipe.data.captions.rows import FormatError, InvalidValue, get_split
from xicpipe.data.captions.table import Table, build_table
from xicpipe.storage.text_files import read_text_file

MAX_FILE_BYTES = 300_000_000  # Twice the largest public file, Karpathy's COCO.
MIN_ROW_BYTES = 30  # Run-length encoding stores any number of Parquet rows in a few bytes.
PARQUET_BATCH_ROWS = 1024
EXACT_INTEGER_LIMIT = 10**15  # Excel stores 15 significant digits.
NON_SPACE_PATTERN = re.compile(r"[^\s\ufeff]")


def check_size(size_bytes: int) -> None:
    """Raise `FormatError` if `size_bytes`, after any decompression, exceeds `MAX_FILE_BYTES`."""
    if size_bytes > MAX_FILE_BYTES:
        raise FormatError(
            f"{size_bytes / 1e6:,.0f} MB of data, and the limit is {MAX_FILE_BYTES / 1e6:,.0f} MB. "
            "Keep only the image names and the captions."
        )


def load_json_values(text: str) -> tuple[list[Any], list[str]]:
    """Return the consecutive JSON values in `text`, and the line on which each starts."""
    decoder = json.JSONDecoder(object_pairs_hook=_build_object)
    values = []
    locations = []
    line_number = 1
    start = end = 0
    while match := NON_SPACE_PATTERN.search(text, end):
        line_number += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            location = f"line {error.lineno}, column {error.colno}"
            raise FormatError(f"{location}: not valid JSON ({error.msg}).") from None
        except ValueError as error:
            raise FormatError(f"in the JSON value from line {line_number}: {error}") from None
        values.append(value)
        locations.append(f"line {line_number}")
    return values, locations


def load_parquet(path: Path) -> Table:
    """Return the file's columns, except binary ones such as embedded images."""
    import pyarrow as pa  # Slow to import, and no other format needs it.
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            columns = [
                leaf.path
                for leaf in file.schema
                if leaf.physical_type != "BYTE_ARRAY" or leaf.logical_type.type != "NONE"
            ]
            check_size(MIN_ROW_BYTES * file.metadata.num_rows)
            # Count decoded bytes. Reading a corrupt column's metadata would abort the process.
            records = []
            byte_count = 0
            for batch in file.iter_batches(PARQUET_BATCH_ROWS, columns=columns, use_threads=False):
                byte_count += batch.nbytes
                check_size(byte_count)
                records += batch.to_pylist()
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise FormatError(f"not a readable Parquet file ({error}). Write it again.") from None
    return build_table(records, [f"row {index + 1}" for index in range(len(records))])


def load_workbook(path: Path, selection: Selection) -> list[Table]:
    """Return the only sheet with captions, or all of them if they are named after splits."""
    import openpyxl  # Slow to import, and no other format needs it.

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # About cell styles and extensions.
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            sheets = {sheet.title: _read_sheet(sheet) for sheet in workbook.worksheets}
    except FormatError:
        raise
    except Exception:  # openpyxl lets the errors of zipfile, zlib, XML and its own code through.
        raise FormatError("not a readable workbook. Save it as .xlsx, with no password.") from None
    headers = {title: find_header(list(rows.values()), selection) for title, rows in sheets.items()}
    best_rank, _, best_header = min(headers.values(), default=(0, 0, []))
    if not best_header:
        raise FormatError(NO_HEADER_ERROR)
    titles = [title for title, header in headers.items() if header[0] == best_rank]
    if len(titles) > 1 and not all(map(get_split, titles)):
        names = format_names(titles, " and ")
        raise FormatError(f"the sheets {names} each contain captions. Keep them on one sheet.")
    tables = []
    for title in titles:
        _, body_index, header = headers[title]
        grid = [cells + [""] * (len(header) - len(cells)) for cells in sheets[title].values()]
        tables.append(build_grid_table(grid, list(sheets[title]), body_index, header))
        tables[-1].defaults = {"split": title} if len(titles) > 1 else {}
    if ignored_titles := [title for title in sheets if title not in titles and sheets[title]]:
        tables[0].notes.append(f"Ignored sheets: {format_names(ignored_titles)}")
    return tables


def load_sidecar_files(directory: Path, role: str) -> Table:
    """Return the text of each `.txt` file, for the image with the same name."""
    files = [file for file in walk_files(directory) if not Path(file).name.startswith(".")]
    images = list(filter(has_image_suffix, files))
    images_by_stem = defaultdict(list)
    for image in images:
        images_by_stem[image].append(image)
        images_by_stem[image.rpartition(".")[0]].append(image)
    text_files = [file for file in files if file.lower().endswith(".txt")]
    caption_files = [file for file in text_files if not images or file[:-4] in images_by_stem]
    records = []
    for file in caption_files:
        image, *other_images = images_by_stem.get(file[:-4], [file[:-4]])
        if other_images:
            image = InvalidValue(f"could be for {image} or {other_images[0]}. Rename one.")
        check_size((directory / file).stat().st_size if (directory / file).exists() else 0)
        text = read_text_file(directory / file).strip()
        is_one_caption = role == "prediction" or re.search(r"\n[ \t]*\n", text)
        records.append({"image": image, "text": text if is_one_caption else text.split("\n")})
    table = build_table(records, caption_files)
    directories = [file.rpartition("/")[0].partition("/")[0] for file in caption_files]
    if records and all(map(get_split, directories)):
        table.columns["split"] = directories
    unpaired_files = set(images + text_files) - {*caption_files, *table.columns.get("image", ())}
    if unpaired_files:
        names = format_names(sorted(unpaired_files))
        table.notes.append(f"Ignored unpaired files ({len(unpaired_files):,}): {names}")
    return table


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject duplicate keys. By default, `json` silently keeps the last value."""
    json_object = dict(pairs)
    if len(json_object) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:80]!r} is repeated. Put its captions in one list.")
    return json_object


def _read_sheet(sheet: Any) -> dict[str, list[str]]:
    sheet.reset_dimensions()  # Some programs store dimensions that are too small.
    return {
        f"sheet {sheet.title!r}, row {number}": [_format_cell(cell) for cell in row]
        for number, row in enumerate(sheet.iter_rows(), 1)
        if any(cell.value is not None for cell in row)
    }


def _format_cell(cell: Any) -> str:
    value: Any = "" if cell.value is None else cell.value
    if isinstance(value, str) and cell.data_type != "e":
        return re.sub(r"_x00[01][0-9A-F]_", " ", value)  # `_x000D_` is a carriage return.
    if cell.data_type == "n" and abs(value) < EXACT_INTEGER_LIMIT and value == int(value):
        # The number format `000` displays the number 7 as the id 007.
        digit_count = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(digit_count)
    type_name = {"n": "number", "d": "date", "e": "error"}.get(cell.data_type, "value")
    return InvalidValue(f"a cell contains the {type_name} {value}. Type it again as text.")
