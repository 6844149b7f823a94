"""Map the columns of any table to rows of image, caption, split and style."""

import re
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

from xicpipe.data.captions import fields
from xicpipe.data.captions.cells import find_separator, format_labels, has_list_text, parse_captions
from xicpipe.data.captions.layouts import adapt_layout
from xicpipe.data.captions.rows import ParseError, RowValues
from xicpipe.data.captions.table import Table, build_table, ensure_list

CAPTION_NUMBER_PATTERN = re.compile(r"(\.\w+)#\d+\s*$")  # As in `a.jpg#0`.
# A workbook's boolean cell is an `InvalidValue` that describes it.
TRUE_PATTERN = re.compile(r"1|1\.0|yes|true|.* value true\..*", re.IGNORECASE)
LABEL_FIELDS = ("split", "style", "image_id")

type Labels = dict[str, list[str]]


class RowMapper:
    """A converter of tables to rows, which records what it used, ignored and dropped."""

    def __init__(self, selection: fields.Selection) -> None:
        self.selection = selection
        self.used_fields: dict[str, str] = {}  # Column name -> field.
        self.column_names: dict[str, bool] = {}  # Column name -> whether it could be a caption.
        self.dropped_rows: list[RowValues] = []
        self.notes: list[str] = []

    def map_table(self, table: Table) -> Iterator[RowValues | ParseError]:
        """Return the errors of `table` and its unvalidated rows."""
        self.notes += table.notes
        if not table.locations:
            return iter(table.errors)
        table = adapt_layout(table)
        selected_name = self.selection.caption_column
        if fields.match_names(table.container_names, fields.escape_name(selected_name)):
            self.used_fields[str(selected_name)] = "records"
        return chain(table.errors, self._map_captions(table, self._read_labels(table)))

    def _map_captions(self, table: Table, labels: Labels) -> Iterator[RowValues]:
        selected_name = self.selection.caption_column
        selected_names = fields.find_selected_column(table, selected_name)
        names = selected_names or fields.select_caption_columns(table, self.selection.role)
        cells = self._read_cells(table, names)
        flags = self._read_flags(table)
        cell_types = set(map(type, cells))
        if cell_types & {dict, list} and any(
            isinstance(item, dict) for cell in cells for item in ensure_list(cell)
        ):
            if selected_names:
                self.used_fields[str(selected_name)] = "records"
            child = _build_child_table(table, names[0], cells)
            return self._map_captions(child, self._read_labels(child, labels))
        if not selected_names and selected_name not in self.used_fields:
            fields.check_optional(table, selected_name, self.selection)
        separator = self._find_separator(names[0], cells)
        label_columns = [labels.get(field) or repeat("") for field in LABEL_FIELDS]
        rows: Iterator[Any] = zip(
            table.locations, labels["image"], cells, *label_columns, strict=False
        )
        if not flags and not separator and cell_types == {str} and not has_list_text(cells):
            return rows
        return self._expand_cells(rows, flags, separator)

    def _expand_cells(
        self, rows: Iterator[Any], flags: set[int], separator: re.Pattern[str] | None
    ) -> Iterator[RowValues]:
        for index, (location, image, cell, split, style, image_id) in enumerate(rows):
            if index in flags:
                self.dropped_rows.append((location, image, "", split, style, image_id))
                continue
            for caption in parse_captions(cell, separator) or [""]:
                yield location, image, caption, split, style, image_id

    def _read_labels(self, table: Table, parent_labels: Labels | None = None) -> Labels:
        """Return each row's image, and its innermost split and style."""
        text_names = fields.find_text_columns(table)
        self.column_names |= {table.prefix + name: name in text_names for name in table.columns}
        names = {field: fields.select_label_columns(table, field) for field in ("split", "style")}
        layers: dict[str, list[list[str]]] = {}
        if table.parent:
            for field, values in (parent_labels or self._read_labels(table.parent)).items():
                layers[field] = [[values[index] for index in table.parent_indices]]
        else:
            names["image_id"] = fields.select_label_columns(table, "image_id")
            names["image"] = fields.select_image_columns(table, self.selection)
        for field, field_names in names.items():
            self.used_fields |= {table.prefix + name: field for name in field_names}
            columns = [format_labels(table.columns[name]) for name in field_names]
            layers[field] = columns + layers.get(field, [])
        for field, default in table.defaults.items():
            layers[field].append([default] * len(table.locations))
        labels = {field: _coalesce(columns) for field, columns in layers.items() if columns}
        if "image" in names and "#" in "".join(labels["image"]):
            labels["image"] = [
                CAPTION_NUMBER_PATTERN.sub(r"\1", name) if "#" in name[:1000] else name
                for name in labels["image"]
            ]
        return labels

    def _read_cells(self, table: Table, names: list[str]) -> list[Any]:
        self.used_fields |= {table.prefix + name: "caption" for name in names}
        if len(names) == 1:
            return table.columns[names[0]]
        cells = []
        for values in zip(*(table.columns[name] for name in names), strict=True):
            present_values = [value for value in values if value is not None]
            items = [
                item
                for value in present_values
                for item in (
                    parse_captions(value, None) if type(value) is str else ensure_list(value)
                )
                if not isinstance(item, str) or item.strip()
            ]
            cells.append(items if present_values else None)
        return cells

    def _read_flags(self, table: Table) -> set[int]:
        indices: set[int] = set()
        for name in fields.match_names(table.columns, *table.flag_names):
            self.used_fields[table.prefix + name] = "flag"
            values = enumerate(table.columns[name])
            flagged = {i for i, value in values if TRUE_PATTERN.fullmatch(str(value).strip())}
            if new_count := len(flagged - indices):
                self.notes.append(f"Captions dropped because of {name!r}: {new_count:,}")
            indices |= flagged
        return indices

    def _find_separator(self, name: str, cells: list[Any]) -> re.Pattern[str] | None:
        if self.selection.role == "prediction":
            return None
        texts = [cell for cell in cells if type(cell) is str and not cell.startswith(("['", '["'))]
        is_plural = bool(fields.match_names([name], fields.REFERENCE, r"\w*(caption|sentence)s"))
        if (separator := find_separator(texts, is_plural)) is None:
            return None
        self.notes.append(f"Split {name!r} into separate captions at {separator[0]}.")
        return separator[1]


def _build_child_table(table: Table, name: str, cells: list[Any]) -> Table:
    """Return a row for each object in `cells`, such as Karpathy's `sentences`."""
    groups = [ensure_list(cell) or [""] for cell in cells]
    indices = [index for index, items in enumerate(groups) for _ in items]
    records = [item if isinstance(item, dict) else {"caption": item} for item in chain(*groups)]
    locations = [table.locations[index] for index in indices]
    options = {"prefix": f"{table.prefix}{name}.", "parent": table, "parent_indices": indices}
    child = build_table(records, locations, **options)
    for flag_name in fields.match_names(table.columns, *table.flag_names):
        child.columns.setdefault(flag_name, [table.columns[flag_name][i] for i in indices])
    return adapt_layout(child)


def _coalesce(columns: list[list[str]]) -> list[str]:
    """Return the first value of each row that is not blank."""
    if len(columns) == 1:
        return columns[0]
    return [next(filter(str.strip, values), "") for values in zip(*columns, strict=True)]
