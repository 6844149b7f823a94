"""Format a result table as LaTeX: one `tabular` per panel, scaled down to the line width."""

import re
from collections.abc import Iterator, Sequence
from itertools import batched

import pandas as pd

from xicpipe.report.tables import FormattedEstimate, Panel, PanelRow, build_panels
from xicpipe.table_specs import get_table_spec

ROWS_PER_TABULAR = 20  # A `tabular` cannot break across pages.
ESCAPES = {
    **{chr(code): " " for code in [*range(32), 127]},
    **{special: f"\\{special}" for special in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\symbol{34}}",  # OT1 has this glyph only in the typewriter font.
    "\u00a0": "~",
    "−": "$-$",
    "σ": r"$\sigma$",
    "×": r"$\times$",
    "²": "$^2$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
# A leading [ or * would be parsed as an argument of the preceding \\, and -- forms a ligature.
NEEDS_GROUPING_PATTERN = re.compile(r"^ *[\[*]|-(?=-)")
SHRINK_TO_LINE_WIDTH = r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` literally."""
    escaped = text.translate(str.maketrans(ESCAPES))
    return NEEDS_GROUPING_PATTERN.sub(r"{}\g<0>{}", escaped).replace("–", "--")


def format_latex(table_name: str, table: pd.DataFrame, provenance_label: str) -> str:
    """Return `table` as a LaTeX fragment, with `provenance_label` in a leading comment."""
    spec = get_table_spec(table_name)
    notes = [f"Dense captions: {source}." for source in set(table.get("dense_captions", ()))]
    lines = [
        f"% {provenance_label}",
        f"% {spec.title}. {spec.caption}",
        "% Brackets hold 95% confidence intervals. A value that supports none has no brackets.",
        r"% Needs \usepackage{booktabs,graphicx}.",
    ]
    for panel in build_panels(table, spec):
        for rows in batched(panel.rows, ROWS_PER_TABULAR):
            lines += _format_tabular(panel, rows, notes)
    return "\n".join(lines) + "\n"


def _format_tabular(panel: Panel, rows: Sequence[PanelRow], notes: Sequence[str]) -> Iterator[str]:
    """Yield the lines of one `tabular`, which shows `rows` under the headings of `panel`."""
    key_headings = panel.key_headings or [""]  # The label "n" needs a column.
    key_count = len(key_headings)
    column_count = len(panel.column_headings)
    full_width = rf"\multicolumn{{{key_count + column_count}}}{{l}}"
    yield SHRINK_TO_LINE_WIDTH
    yield rf"\begin{{tabular}}{{{'l' * key_count}{'r' * column_count}}}"
    if panel.title:
        yield _format_row([rf"{full_width}{{\textbf{{{escape_latex(panel.title)}}}}}"])
    yield r"\toprule"
    yield _format_row([escape_latex(text) for text in [*key_headings, *panel.column_headings]])
    yield r"\midrule"
    for labels, cells in rows:
        yield _format_row([*map(escape_latex, labels or [""]), *map(_format_value, cells)])
        intervals = [_format_small_text(cell.interval) if cell else "" for cell in cells]
        if any(intervals):
            yield r"\noalign{\vskip-2pt}" + _format_row([""] * key_count + intervals)
            yield r"\addlinespace[2pt]"
    yield r"\midrule"
    yield _format_row(["$n$", *[""] * (key_count - 1), *map(escape_latex, panel.sample_sizes)])
    yield r"\bottomrule"
    for note in notes:
        yield _format_row([f"{full_width}{{{_format_small_text(escape_latex(note))}}}"])
    yield "\\end{tabular}}\\par\\medskip\n"


def _format_value(cell: FormattedEstimate | None) -> str:
    if cell is None:
        return ""
    text = escape_latex(cell.value)
    if cell.seed_std:
        text += rf"{{\scriptsize\,$\pm$\,{cell.seed_std}}}"
    return text


def _format_small_text(text: str) -> str:
    if not text:
        return ""
    return rf"{{\scriptsize {text.replace('−', ESCAPES['−'])}}}"


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
