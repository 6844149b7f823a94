"""The column-oriented table into which every format is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

from xicpipe.data.captions.rows import FormatError, ParseError

MAX_FIELD_COUNT = 1000


@dataclass
class Table:
    """Records, stored by column. A value that a record lacks is None."""

    columns: dict[str, list[Any]]
    locations: list[str]  # Of each row, such as "line 3".
    prefix: str = ""  # Qualifies the column names in messages, such as "sentences.".
    parent: "Table | None" = None  # Supplies the images, and the default splits and styles.
    parent_indices: Sequence[int] = ()
    defaults: dict[str, str] = field(default_factory=dict)  # The split and style of all rows.
    container_names: tuple[str, ...] = ()  # The JSON keys that enclose the records.
    flag_names: tuple[str, ...] = ("is_rejected", "is_precanned")  # True drops a row (VizWiz).
    errors: list[ParseError] = field(default_factory=list)  # For rows that could not be loaded.
    notes: list[str] = field(default_factory=list)

    def select_rows(self, indices: Sequence[int]) -> Self:
        """Return a table of the rows at `indices`."""
        columns = {name: [values[i] for i in indices] for name, values in self.columns.items()}
        parent_indices = [self.parent_indices[i] for i in indices] if self.parent else ()
        locations = [self.locations[i] for i in indices]
        return replace(self, columns=columns, locations=locations, parent_indices=parent_indices)


def build_table(records: Sequence[Any], locations: list[str], **options: Any) -> Table:
    """Return the table of `records`, with a column for each key of any of them."""
    if set(map(type, records)) - {dict}:
        index = next(index for index, record in enumerate(records) if type(record) is not dict)
        raise FormatError(f"{locations[index]}: expected an object with an image and a caption.")
    names = dict.fromkeys(chain.from_iterable(records))
    if len(names) > MAX_FIELD_COUNT:
        raise FormatError(f"the records have over {MAX_FIELD_COUNT:,} keys. Remove unused keys.")
    columns = {name: [record.get(name) for record in records] for name in names}
    return Table(columns, locations, **options)


def ensure_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, or else a list of it."""
    return value if isinstance(value, list) else [value]
