"""Draw figures with matplotlib: PNG and PDF at a paper's text width, and SVG for the report."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from xicpipe.report.charts import CHART_BUILDERS, Chart, SeriesStyle, Subplot

FIGURE_WIDTH_INCHES = 7
FOOTER_HEIGHT_INCHES = 0.1  # The strip that contains the provenance label.
MAX_TICK_COUNT = 7
MAX_LEGEND_COLUMNS = 6
HEATMAPS_PER_ROW = 9
RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "grid.color": "0.92",
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # User-provided names and words may contain "$".
    "pdf.fonttype": 42,  # TrueType. Publishers reject the default, Type 3.
    "svg.fonttype": "none",
    "svg.hashsalt": "xicpipe",  # Makes the element ids deterministic.
}


@rc_context(RC_PARAMS)
def save_figure(
    figure_name: str, rows: pd.DataFrame, provenance_label: str, png_path: Path, pdf_path: Path
) -> None:
    """Draw a figure from the `rows` of its source file, with `provenance_label` in the footer.

    The files contain no date, so the same arguments give the same bytes.
    """
    if figure_name == "lrp_dimensions":
        figure = draw_relevance_heatmaps(rows)
    else:
        figure = draw_chart(CHART_BUILDERS[figure_name](rows))
    footer_fraction = FOOTER_HEIGHT_INCHES / figure.get_figheight()
    content_box = (0, footer_fraction, 1, 1 - footer_fraction)
    figure.set_layout_engine("constrained", rect=content_box, hspace=0.06, wspace=0.04)
    figure.text(
        0.995, footer_fraction / 4, provenance_label, ha="right", va="bottom", size=4, color="0.55"
    )
    figure.savefig(pdf_path, metadata={"Subject": provenance_label, "CreationDate": None})
    figure.set_layout_engine("none")  # Reuse the layout that saving the PDF computed.
    figure.savefig(png_path, dpi=300, metadata={"Description": provenance_label})


@rc_context(RC_PARAMS)
def render_subplot_svg(chart: Chart, subplot: Subplot) -> bytes:
    """Return one subplot of `chart` as SVG, so that a page can arrange them for any screen."""
    width, height = (2.9, 2.2) if chart.column_count > 2 else (3.9, 2.7)  # inches
    bottom_margin = 0.54 if subplot.categories else 0.42  # A category label has up to three lines.
    axes_box = (
        0.55 / width,
        bottom_margin / height,
        1 - 0.7 / width,
        1 - (bottom_margin + 0.26) / height,
    )
    figure = Figure(figsize=(width, height))
    _draw_subplot(figure.add_axes(axes_box), subplot, chart.series_styles)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def draw_chart(chart: Chart) -> Figure:
    """Draw all subplots of `chart` in one figure, below a shared legend."""
    if not chart.subplots:
        return _draw_placeholder("There is nothing to draw. See the table left_out.")
    row_count = len(chart.subplots) // chart.column_count
    row_height = 2.4 if row_count == 1 else 1.9
    figure = Figure(
        figsize=(FIGURE_WIDTH_INCHES, 0.5 + row_count * row_height), layout="constrained"
    )
    for position, subplot in enumerate(chart.subplots, 1):
        axes = figure.add_subplot(row_count, chart.column_count, position)
        _draw_subplot(axes, subplot, chart.series_styles)
    handles = [Line2D([], [], **style._asdict()) for style in chart.series_styles.values()]
    figure.legend(
        handles,
        chart.legend_labels,
        loc="outside upper center",
        ncols=min(MAX_LEGEND_COLUMNS, len(handles)),
        frameon=False,
        fontsize=7,
        handlelength=3,
        columnspacing=1,
    )
    return figure


def draw_relevance_heatmaps(rows: pd.DataFrame) -> Figure:
    """Draw one word's LRP relevance by feature dimension (Elguendouze et al. 2023, Figure 12).

    Each region gets one heatmap, in descending order of total relevance.
    """
    regions = [region_rows for _, region_rows in rows.groupby("region")]
    if not regions:
        return _draw_placeholder(
            "No caption has an object word. Choose a word with `attribution.example`."
        )
    regions.sort(key=lambda region_rows: -region_rows.relevance.sum())
    row_count = math.ceil(len(regions) / HEATMAPS_PER_ROW)
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 0.5 + 1.15 * row_count), layout="constrained")
    figure.suptitle(f"LRP of “{rows.word.iloc[0]}” in {rows.image_id.iloc[0]}")
    color_limit = np.quantile(rows.relevance.abs(), 0.999)
    # Reshape each feature vector to the grid that is closest to a square.
    feature_dim = len(regions[0])
    heatmap_width = max(
        divisor for divisor in range(1, math.isqrt(feature_dim) + 1) if feature_dim % divisor == 0
    )
    for position, region_rows in enumerate(regions, 1):
        axes = figure.add_subplot(row_count, HEATMAPS_PER_ROW, position, xticks=[], yticks=[])
        relevance = region_rows.relevance.to_numpy().reshape(-1, heatmap_width)
        heatmap = axes.imshow(
            relevance,
            cmap="RdBu_r",
            vmin=-color_limit,
            vmax=color_limit,
            aspect="auto",
            interpolation="nearest",
        )
        label = region_rows.label.fillna("").iloc[0]
        axes.set_title(f"{region_rows.region.iloc[0]} {label}\n{relevance.sum():+.3f}", size=6)
        axes.spines[:].set(visible=True, color="0.7")
    figure.colorbar(heatmap, ax=figure.axes, aspect=12 * row_count, pad=0.02, label="Relevance")
    return figure


def _draw_subplot(axes: Axes, subplot: Subplot, series_styles: dict[Any, SeriesStyle]) -> None:
    band_alpha = 0.14 if len(series_styles) < 7 else 0.06
    for index, (series, style) in enumerate(series_styles.items()):
        points = subplot.points[subplot.points.series == series].sort_values("x", ignore_index=True)
        # On a dense curve, mark every third point, with a different phase for adjacent series.
        marker_stride = (index % 3, 3) if len(points) > 2 * MAX_TICK_COUNT else None
        axes.plot(points.x, points.value, markevery=marker_stride, **style._asdict())
        # A band needs two adjacent intervals, so any other interval is drawn as a bar.
        has_interval = points.ci_low.notna()
        is_in_band = has_interval.shift(1, fill_value=False) | has_interval.shift(
            -1, fill_value=False
        )
        if subplot.categories or points.x.nunique() == 1:
            bars = points[has_interval]
        else:
            bars = points[has_interval & ~is_in_band]
            axes.fill_between(
                points.x, points.ci_low, points.ci_high, color=style.color, alpha=band_alpha, lw=0
            )
        axes.vlines(bars.x, bars.ci_low, bars.ci_high, color=style.color)
    if subplot.has_log_x:
        axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(_format_tick)
    x_values = sorted(set(subplot.points.x))
    if subplot.categories:
        axes.set_xticks(range(len(subplot.categories)), subplot.categories)
        axes.set_xlim(-0.5, len(subplot.categories) - 0.5)
    elif len(x_values) <= MAX_TICK_COUNT:
        axes.set_xticks(x_values)
    axes.set(title=subplot.title, xlabel=subplot.x_label, ylabel=subplot.y_label, ylim=(0, None))
    axes.grid(True, axis="y")
    axes.set_axisbelow(True)


def _format_tick(value: float, _position: float) -> str:
    significant_digits = 2 if value < 0.1 else 3
    return f"{value:.{significant_digits}g}"


def _draw_placeholder(message: str) -> Figure:
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 0.6))
    figure.text(0.5, 0.55, message, ha="center", va="center")
    return figure
