"""Format long result tables: as CSV, and as pivoted, rounded panels for HTML and LaTeX."""

import re
from collections.abc import Sequence
from math import nan
from typing import Any, NamedTuple

import pandas as pd

from xicpipe.report.findings.methods import classify_primary_tests
from xicpipe.report.findings.significance import Verdict, adjust_p_values, classify_gain
from xicpipe.report.labels import (
    METRIC_SPECS,
    format_key_heading,
    format_key_phrase,
    format_key_value,
    format_number,
    get_metric_direction,
)
from xicpipe.table_specs import TableSpec

SPREADSHEET_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]")
COUNT_METRIC_SUFFIXES = ("images", "cases", "words")
DIRECTION_ARROWS = {1: "\u00a0↑", -1: "\u00a0↓", 0: ""}
ORDERED_METRICS = [name for name, metric in METRIC_SPECS.items() if metric.direction]

type TableRow = dict[str, Any]


class FormattedEstimate(NamedTuple):
    """The formatted parts of one estimate. A part that does not apply is empty."""

    value: str
    seed_std: str
    interval: str
    paper_value: str
    verdict: Verdict


class PanelRow(NamedTuple):
    """The key labels of one displayed row, and its cells. A missing estimate is None."""

    labels: list[str]
    cells: list[FormattedEstimate | None]


class Panel(NamedTuple):
    """One pivoted part of a table."""

    title: str
    key_headings: list[str]
    column_headings: list[str]
    rows: list[PanelRow]
    sample_sizes: list[str]
    """The `n` of each column, or its range."""

    @property
    def has_paper_values(self) -> bool:
        """Return whether any cell has a published value."""
        return any(cell and cell.paper_value for row in self.rows for cell in row.cells)


def format_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as a CSV file in which a spreadsheet evaluates no string as a formula."""
    text = table.map(_escape_formula).to_csv(index=False, lineterminator="\n")
    # Excel reads UTF-8 only after a byte-order mark, which confuses some other readers.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _escape_formula(value: Any) -> Any:
    if isinstance(value, str) and SPREADSHEET_FORMULA_PATTERN.match(value):
        return f"'{value}"
    return value


def build_panels(table: pd.DataFrame, spec: TableSpec) -> list[Panel]:
    """Split `table` by `spec.panel_keys` and pivot each part on `spec.column_key`.

    Panels and rows keep the order of `table`. An optional column `paper` contains published values.
    """
    if "grounding" in table:
        # Without annotations, the stored value means only that no reference names the object.
        is_unverified = (table.grounding == "references") & (table.words == "hallucinated")
        table = table.assign(words=table.words.mask(is_unverified, "unreferenced"))
    keys = table.loc[:, :"metric"].columns
    row_keys = [key for key in keys if key not in (*spec.panel_keys, spec.column_key)]
    return [
        _pivot_rows(
            _add_verdicts(rows) if spec.is_paired else rows,
            title=_format_panel_title(spec.panel_keys, panel_values),
            row_keys=row_keys,
            column_key=spec.column_key,
            is_paired=spec.is_paired,
        )
        for panel_values, rows in _group_rows(_list_rows(table), spec.panel_keys).items()
    ]


def build_scorecard(primary_tests: pd.DataFrame) -> Panel:
    """Pivot paired differences from the random baseline: a row per method, a column per test."""
    verdicts = classify_primary_tests(list(primary_tests.itertuples()))
    rows = _list_rows(primary_tests.assign(verdict=verdicts))
    return _pivot_rows(rows, title="", row_keys=["method"], column_key="test", is_paired=True)


def _add_verdicts(rows: Sequence[TableRow]) -> list[TableRow]:
    """Classify one panel's paired differences, corrected for the number of its cells."""
    p_values = adjust_p_values([nan if row["p_value"] is None else row["p_value"] for row in rows])
    gains = [get_metric_direction(row["metric"]) * (row["value"] or 0) for row in rows]
    return [
        row | {"verdict": classify_gain(gain, p_value)}
        for row, gain, p_value in zip(rows, gains, p_values, strict=True)
    ]


def _list_rows(table: pd.DataFrame) -> list[Any]:
    """Return the rows of `table` as dictionaries, with None for every missing value."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _group_rows(rows: Sequence[TableRow], keys: Sequence[str]) -> dict[tuple, list[TableRow]]:
    groups: dict[tuple, list[TableRow]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def _format_panel_title(keys: Sequence[str], values: tuple) -> str:
    title = ", ".join(
        format_key_phrase(key, value)
        for key, value in zip(keys, values, strict=True)
        if value is not None
    )
    return title[:1].upper() + title[1:]


def _pivot_rows(
    rows: Sequence[TableRow],
    *,
    title: str,
    row_keys: Sequence[str],
    column_key: str,
    is_paired: bool,
) -> Panel:
    rows_by_column = _group_rows(sorted(rows, key=_get_metric_rank), [column_key])
    panel_rows = []
    for key_values, group in _group_rows(rows, row_keys).items():
        cells = {(row[column_key],): _format_cell(row, is_paired) for row in group}
        labels = list(map(format_key_value, row_keys, key_values))
        panel_rows.append(PanelRow(labels, [cells.get(column) for column in rows_by_column]))
    columns = rows_by_column.values()
    return Panel(
        title=title,
        key_headings=[format_key_heading(key) for key in row_keys],
        column_headings=[_format_column_heading(column_key, column[0]) for column in columns],
        rows=panel_rows,
        sample_sizes=[_format_sample_size(column) for column in columns],
    )


def _get_metric_rank(row: TableRow) -> int:
    """Return a sort key that puts the metrics with a direction first."""
    if row["metric"] in ORDERED_METRICS:
        return ORDERED_METRICS.index(row["metric"])
    return len(ORDERED_METRICS)


def _format_column_heading(column_key: str, row: TableRow) -> str:
    heading = format_key_phrase(column_key, row[column_key])
    if column_key in ("metric", "test"):
        heading += DIRECTION_ARROWS[get_metric_direction(row["metric"])]
    return heading


def _format_sample_size(rows: Sequence[TableRow]) -> str:
    sizes = [row["n"] for row in rows]
    return "–".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))


def _format_cell(row: TableRow, is_paired: bool) -> FormattedEstimate:
    is_count = row["metric"].endswith(COUNT_METRIC_SUFFIXES)

    def format_field(column: str, is_signed: bool = False) -> str:
        if row.get(column) is None:
            return ""
        return format_number(row[column], is_integer=is_count, is_signed=is_signed)

    interval = ""
    if row.get("ci_low") is not None:
        interval = f"[{format_field('ci_low')}, {format_field('ci_high')}]"
    paper_value = "" if row.get("paper") is None else f"{row['paper']:g}".replace("-", "−")
    return FormattedEstimate(
        value=format_field("value", is_signed=is_paired) or "–",
        seed_std=format_field("std"),
        interval=interval,
        paper_value=paper_value,
        verdict=row.get("verdict", ""),
    )
