"""Load rows of cells: delimited text with or without a header, and Flickr's token files."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xicpipe.data.captions import fields
from xicpipe.data.captions.matching import has_image_suffix, is_image_name
from xicpipe.data.captions.rows import FormatError, ParseError, RawRow, get_split
from xicpipe.data.captions.table import MAX_FIELD_COUNT, Table
from xicpipe.storage.text_files import enumerate_nonblank_lines

DELIMITERS = "\t,;|"
HEADER_SEARCH_ROWS = 30
NO_HEADER_ERROR = (
    f"no header in the first {HEADER_SEARCH_ROWS} rows. Add one that names image and caption, "
    "or select the columns with --image-column and --caption-column."
)
QUOTE_ERROR = 'a quote is unbalanced. Quote the entire field, and write "" for each quote inside.'
DELIMITER_FIX = "Put quotes around a caption that contains the delimiter"
TOTAL_OR_COMMENT_PATTERN = re.compile(r"(grand )?totals?:?|(#|//) .*")
# `name.jpg#0`, a tab and the caption. Spaces may replace the tab only after a file suffix;
# otherwise the title "Batch #2 captions" would match.
TOKEN_LINE_PATTERN = re.compile(r"([^\t]+?(?:\.\w++|(?=#\d++ *+\t)))#(\d++)(?:\s++([^\t]*))?")


def load_delimited_text(text: str, selection: fields.Selection) -> Table:
    """Return the table in `text`, detecting its delimiter and its header."""
    lines = [line.rstrip(" ") + "\n" for line in text.split("\n")]
    first_lines = [line[:10_000] for line in lines[:HEADER_SEARCH_ROWS]]
    grids = {
        delimiter: [next(_create_reader([line], delimiter, False)) for line in first_lines]
        for delimiter in DELIMITERS
    }
    headers = {delimiter: find_header(grid, selection) for delimiter, grid in grids.items()}
    delimiter = min(headers, key=headers.__getitem__)
    rank, body_index, header = headers[delimiter]
    if rank > 0 and any(TOKEN_LINE_PATTERN.fullmatch(line.strip()) for line in first_lines):
        results = list(parse_token_file(text))
        rows = [row for row in results if isinstance(row, RawRow)]
        columns = {"image": [row.image for row in rows], "caption": [row.caption for row in rows]}
        errors = [error for error in results if isinstance(error, ParseError)]
        return Table(columns, [row.location for row in rows], errors=errors)
    if not header:
        raise FormatError(NO_HEADER_ERROR)
    grid, numbers, errors = _parse_lines(lines, body_index, delimiter)
    if delimiter in ",;" and len(header) > 2:
        errors += _find_cut_captions(header, grid, numbers, lines, delimiter)
    locations = [f"line {number}" for number in [*range(1, body_index + 1), *numbers]]
    table = build_grid_table(grids[delimiter][:body_index] + grid, locations, body_index, header)
    table.errors += errors
    return table


def find_header(
    grid: Sequence[list[str]], selection: fields.Selection
) -> tuple[int, int, list[str]]:
    """Return a rank (0 is certain), the first body row's index, and the header or an empty list."""
    image_patterns = [*fields.IMAGE_PATTERNS, "id", fields.escape_name(selection.image_column)]
    caption_patterns = [fields.ANY_CAPTION, fields.escape_name(selection.caption_column)]
    candidates: list[tuple[int, int, list[str]]] = [(4, 0, [])]
    for index, cells in enumerate(grid[:HEADER_SEARCH_ROWS]):
        if len(_fold_cells(cells)) > MAX_FIELD_COUNT or sum(map(bool, map(str.strip, cells))) < 2:
            continue
        has_image = bool(fields.match_names(cells, *image_patterns))
        has_caption = bool(fields.match_names(cells, *caption_patterns))
        if any(is_image_name(cell.strip()) for cell in cells) and not (has_image and has_caption):
            if not any(len(row) > 1 and any(row[1:]) for row in grid[:index]):
                candidates.append((3, index, [str(number + 1) for number in range(len(cells))]))
        elif has_image or has_caption:
            candidates.append((0 if has_image and has_caption else 1, index + 1, cells))
        elif all(re.fullmatch(r"[\w.-]*", cell.strip()) for cell in cells):
            candidates.append((2, index + 1, cells))
    best = min(candidates)
    # File names above an uncertain header show that there is no header. A number may be a title's.
    for candidate in candidates if best[0] > 0 else ():
        if candidate[0] == 3 and (best[0] > 1 or any(map(has_image_suffix, grid[candidate[1]]))):
            return candidate
    return best


def build_grid_table(
    grid: list[list[str]], locations: list[str], body_index: int, header: list[str]
) -> Table:
    """Return the rows from `body_index` on as a table. The rows before it must be titles."""
    folded_header = _fold_cells(header)
    names = [cell.strip() or f"column {index + 1}" for index, cell in enumerate(header)]
    names = names[: len(folded_header)]
    image_index = names.index((fields.match_names(names, *fields.IMAGE_PATTERNS) or names)[0])
    errors = [
        ParseError(location, "a caption above the header. Move the header to the top.")
        for cells, location in zip(grid[:body_index], locations, strict=False)
        if len(_fold_cells(cells)) > max(1, image_index) and is_image_name(cells[image_index])
        if cells != header
    ]
    rows = []
    row_locations = []
    for cells, location in zip(grid[body_index:], locations[body_index:], strict=True):
        if len(cells) != len(names) or not cells[image_index].endswith((".jpg", ".png")):
            folded_cells = _fold_cells(cells)
            if folded_cells in ([], folded_header):  # Concatenated files repeat the header.
                continue
            if message := _find_row_error(folded_cells, image_index, len(names)):
                errors.append(ParseError(location, message))
                continue
            cells = cells + [None] * (len(names) - len(cells))  # type: ignore[list-item]
        rows.append(cells)
        row_locations.append(location)
    columns: dict[str, list[Any]] = {}
    for index, name in enumerate(names):
        while name in columns:  # With a trailing space, it competes for the same field.
            name += " "
        columns[name] = [cells[index] for cells in rows]
    return Table(columns, row_locations, errors=errors)


def parse_token_file(text: str) -> Iterator[RawRow | ParseError]:
    """Yield one row for each line of the form `name.jpg#0<TAB>caption`."""
    first_locations: dict[tuple[str, str], str] = {}
    for line_number, line in enumerate_nonblank_lines(text):
        location = f"line {line_number}"
        match = TOKEN_LINE_PATTERN.fullmatch(line.strip())
        if match is None:
            yield ParseError(location, "expected name.jpg#0, one tab and the caption.")
            continue
        image, number, caption = match.groups("")
        if (first_location := first_locations.setdefault((image, number), location)) != location:
            yield ParseError(location, f"{image}#{number} is also on {first_location}. Remove one.")
        elif re.fullmatch(r'"(?:[^"]|"")*"', caption):  # A spreadsheet adds quotes when it saves.
            yield RawRow(location, image, caption[1:-1].replace('""', '"'))
        else:
            yield RawRow(location, image, caption)


def _create_reader(lines: Iterable[str], delimiter: str, strict: bool) -> Any:
    # Files delimited by "| " have no quoting: a quote after the space is caption text.
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "|", strict=strict)


def _parse_lines(
    lines: list[str], start_index: int, delimiter: str
) -> tuple[list[list[str]], list[int], list[ParseError]]:
    """Return the cells and the line number of each record, and the quoting errors."""
    reader = _create_reader(lines[start_index:], delimiter, strict=True)
    grid = []
    numbers = []
    errors = []
    while (index := start_index + reader.line_num) < len(lines):
        try:
            cells = next(reader)
            # An unclosed quote absorbs the next rows, and is valid CSV if a later quote closes it.
            if start_index + reader.line_num > index + 1 and _contains_rows(cells, delimiter):
                raise csv.Error
        except csv.Error:
            # Scripts join fields with tabs and no quoting, so a caption can start with a quote.
            is_one_line = start_index + reader.line_num == index + 1
            if delimiter != "\t" or not is_one_line or lines[index].startswith('"'):
                size_error = f"a field exceeds {csv.field_size_limit():,} characters. Shorten it."
                is_quoted = '"' in lines[index]
                errors.append(
                    ParseError(f"line {index + 1}", QUOTE_ERROR if is_quoted else size_error)
                )
                continue
            cells = lines[index][:-1].split("\t")
        grid.append(cells)
        numbers.append(index + 1)
    return grid, numbers, errors


def _contains_rows(cells: list[str], delimiter: str) -> bool:
    """Return whether a line inside a cell has an image name or an id beside a delimiter."""
    token = r"[\w./-]++"
    pattern = rf"\n{token}[{delimiter}]\S|\n(?=[\w./-]*[\d_]){token}[{delimiter}]"
    pattern += rf"|[{delimiter}](?=\w*[^\W\d]){token}\n"
    inner_lines = [line for cell in cells for line in cell.split("\n")[1:]]
    parts = [part.strip() for line in inner_lines for part in line.split(delimiter)[:-1]]
    return any(map(has_image_suffix, parts)) or any(re.search(pattern, cell) for cell in cells)


def _find_cut_captions(
    header: list[str], grid: list[list[str]], numbers: list[int], lines: list[str], delimiter: str
) -> Iterator[ParseError]:
    """Find unquoted captions whose text after a delimiter went into the next column."""
    names = fields.match_names(header, fields.ANY_CAPTION) or header
    indices = [index for index, name in enumerate(header[:-1]) if name in names]
    max_length = max(len(header), min(map(len, filter(None, grid)), default=0))
    for index in indices:
        for cells, number in zip(grid, numbers, strict=True):
            line = lines[number - 1]
            if len(cells) <= max_length and f"{delimiter} " not in line:
                continue
            caption, rest = [*cells[index : index + 2], "", ""][:2]
            # Prose has a space after a comma, whereas a file has one after all or no delimiters.
            is_prose = f"{caption}{delimiter} {rest}" in line and f" {caption}" not in line
            is_cut = len(cells) > max_length or is_prose
            is_label = get_split(rest) or is_image_name(rest) or is_image_name(caption)
            if is_cut and rest.strip() and not is_label and not any(cells[len(header) :]):
                message = f"{rest[:40]!r} may be part of the caption. {DELIMITER_FIX}."
                yield ParseError(f"line {number}", message)


def _find_row_error(folded_cells: list[str], image_index: int, column_count: int) -> str | None:
    if len(folded_cells) > column_count:
        count = f"{len(folded_cells)} fields instead of {column_count}"
        return f"{count}. {DELIMITER_FIX}, or name the extra column."
    if TOTAL_OR_COMMENT_PATTERN.fullmatch("".join(folded_cells[image_index : image_index + 1])):
        return "a total or a comment, not an image. Remove the row."
    return None


def _fold_cells(cells: Sequence[str]) -> list[str]:
    """Return the cells stripped and in lower case, without the trailing blank ones."""
    folded_cells = [cell.lstrip("\ufeff").strip().lower() for cell in cells]
    while folded_cells and not folded_cells[-1]:
        folded_cells.pop()
    return folded_cells
