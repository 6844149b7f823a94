"""Convert result tables to charts: the points of each subplot and the style of each series.

`figures` draws a chart, either as one figure or as one SVG image per subplot.
"""

from collections.abc import Callable, Sequence
from functools import partial
from textwrap import fill
from typing import Any, NamedTuple

import pandas as pd

from xicpipe.report.labels import format_key_value

# The colorblind-safe palette of Okabe and Ito, extended with Tol's. Markers and dash patterns
# distinguish the series in grayscale.
COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#777777"),
)
MARKER_GLYPHS = dict(zip("os^DvPX*<>", "●■▲◆▼✚✖★◀▶", strict=True))  # by matplotlib marker
DASH_PATTERNS = ((), (5, 1.5), (5, 1.5, 1, 1.5), (2.5, 1.2))
INVISIBLE_DASH_PATTERN = (0, 1)
SERIES_SPACING = 0.15  # The x distance between the points of one category.
CATEGORY_LABEL_WIDTH = 9  # In characters.

INFLUENCE_METRICS = ("CIDEr", "MS-F1", "METEOR", "BLEU-4", "ROUGE-L")  # in order of preference
MAX_INFLUENCE_METRICS = 3
SIGMA_AXIS_LABELS = {
    "absolute": "σ, in the latent's units",
    "relative": "σ, in standard deviations",
}
STYLE_CHECK_SERIES = {  # by metric
    "CIDEr": "The model's captions",
    "in_style": "The model's captions",
    "shuffled_CIDEr": "Against another image",
    "references_in_style": "Human references",
}


class SeriesStyle(NamedTuple):
    """Keyword arguments of a matplotlib line."""

    color: str
    marker: str
    dashes: tuple[float, ...]


BASELINE_STYLE = SeriesStyle("#000000", "", (1, 1.5))


class Subplot(NamedTuple):
    """The points and labels of one pair of axes."""

    title: str
    points: pd.DataFrame
    """One row per point, with the columns `series`, `x`, `value`, `ci_low` and `ci_high`."""
    x_label: str
    y_label: str
    has_log_x: bool = False
    categories: Sequence[str] = ()
    """Tick labels. If there are any, `x` is a category index plus the offset of the series."""

    @property
    def alt_text(self) -> str:
        """Return a description for screen readers."""
        return f"{self.title}: {self.y_label} by {self.x_label or 'model'}"


class Chart(NamedTuple):
    """A grid of subplots with a shared legend."""

    subplots: list[Subplot]
    series_styles: dict[Any, SeriesStyle]
    legend_labels: list[str]
    """One label per entry of `series_styles`."""
    column_count: int


def build_influence_chart(influence: pd.DataFrame, scale: str) -> Chart:
    """Plot scores against σ for both reference types (Elguendouze et al. 2023, Figures 8–10)."""
    rows = influence[influence.scale == scale].dropna(subset="value")
    metrics = [metric for metric in INFLUENCE_METRICS if metric in set(rows.metric)]
    metrics = metrics[:MAX_INFLUENCE_METRICS]
    subplots = []
    for reference in ("human", "machine"):
        for metric in metrics:
            metric_rows = rows[(rows.reference == reference) & (rows.metric == metric)]
            noisy = metric_rows[metric_rows.sigma > 0]
            control = metric_rows[metric_rows.sigma == 0][:1]
            # The control is a horizontal line over the range of σ. No component is named "".
            control_ends = [control.assign(series="", x=x) for x in noisy.sigma.agg(["min", "max"])]
            points = pd.concat([noisy.assign(series=noisy.component, x=noisy.sigma), *control_ends])
            title = f"{reference.capitalize()} references"
            subplots.append(
                Subplot(title, points, SIGMA_AXIS_LABELS[scale], metric, has_log_x=True)
            )
    components = list(rows.component.unique())
    series_styles = _assign_styles(components) | {"": BASELINE_STYLE}
    return Chart(subplots, series_styles, [*components, "No noise"], len(metrics))


def build_faithfulness_chart(curves: pd.DataFrame) -> Chart:
    """Plot the deletion and insertion curves of each method."""
    rows = curves.assign(series=curves.method, x=curves.percent).dropna(subset="value")
    subplots = []
    for metric, title, x_label in [
        ("deletion", "Deletion (lower is better)", "% of regions zeroed"),
        ("insertion", "Insertion (higher is better)", "% of regions restored"),
    ]:
        points = rows[rows.metric == metric]
        if not points.empty:
            subplots.append(Subplot(title, points, x_label, "Probability of the word"))
    return _build_method_chart(subplots, rows.method)


def build_ablation_chart(ablation: pd.DataFrame) -> Chart:
    """Plot the fraction of missing words against k, with one subplot per magnitude."""
    rows = ablation.assign(series=ablation.method, x=ablation.k).dropna(subset="value")
    subplots = [
        Subplot(
            f"Magnitude: {magnitude}", points, "Regions ablated, k", "Fraction of words missing"
        )
        for magnitude, points in rows[rows.metric == "missing"].groupby("magnitude", sort=False)
    ]
    return _build_method_chart(subplots, rows.method)


def build_style_check_chart(checks: pd.DataFrame) -> Chart:
    """Plot the CIDEr and style accuracy of each stylish model beside their controls."""
    rows = checks.assign(series=checks.metric.map(STYLE_CHECK_SERIES))
    rows = rows.dropna(subset=["series", "value"])
    subplots = []
    for metrics, title, y_label in [
        (["CIDEr", "shuffled_CIDEr"], "Similarity to the references", "CIDEr"),
        (["in_style", "references_in_style"], "In the requested style", "Fraction of captions"),
    ]:
        points = rows[rows.metric.isin(metrics)]
        if not points.empty:
            subplots.append(_build_model_subplot(title, points, y_label))
    series_names = list(dict.fromkeys(STYLE_CHECK_SERIES.values()))
    return _build_point_chart(subplots, series_names, len(subplots))


def build_error_tree_chart(accuracies: pd.DataFrame) -> Chart:
    """Plot each predictor's accuracy, with a row per metric and a column per ground truth."""
    rows = accuracies.assign(series=accuracies.predictor.str.capitalize()).dropna(subset="value")
    subplots = []
    for metric, metric_rows in rows.groupby("metric", sort=False):
        y_label = format_key_value("metric", metric)
        for truth, points in metric_rows.groupby("truth", sort=False):
            subplots.append(_build_model_subplot(f"{truth} cases".capitalize(), points, y_label))
    return _build_point_chart(subplots, list(rows.series.unique()), rows.truth.nunique())


# The function that converts the source table of each figure, by `FigureSpec.name`.
CHART_BUILDERS: dict[str, Callable[[pd.DataFrame], Chart]] = {
    "influence_relative": partial(build_influence_chart, scale="relative"),
    "influence_absolute": partial(build_influence_chart, scale="absolute"),
    "faithfulness_curves": build_faithfulness_chart,
    "feature_ablation": build_ablation_chart,
    "style_checks": build_style_check_chart,
    "error_trees": build_error_tree_chart,
}


def _assign_styles(series_names: Sequence[str]) -> dict[Any, SeriesStyle]:
    markers = list(MARKER_GLYPHS)
    styles = {}
    for index, name in enumerate(series_names):
        # Shift the markers on each pass over the colors, so that the combinations differ.
        cycle, color_index = divmod(index, len(COLORS))
        styles[name] = SeriesStyle(
            color=COLORS[color_index],
            marker=markers[(index + cycle) % len(markers)],
            dashes=DASH_PATTERNS[index % len(DASH_PATTERNS)],
        )
    return styles


def _build_method_chart(subplots: list[Subplot], methods: pd.Series) -> Chart:
    """Build a one-row chart with a curve per method, and `random` as the baseline."""
    styles = _assign_styles([method for method in methods.unique() if method != "random"])
    styles["random"] = BASELINE_STYLE
    legend_labels = [format_key_value("method", method) for method in styles]
    return Chart(subplots, styles, legend_labels, len(subplots))


def _build_model_subplot(title: str, points: pd.DataFrame, y_label: str) -> Subplot:
    """Build a subplot with a category per model, in which the series are side by side."""
    model_indices, models = pd.factorize(points.model)
    series_indices, series_names = pd.factorize(points.series)
    x = model_indices + SERIES_SPACING * (series_indices - (len(series_names) - 1) / 2)
    categories = [
        fill(format_key_value("model", model).replace(" without", ", no"), CATEGORY_LABEL_WIDTH)
        for model in models
    ]
    return Subplot(title, points.assign(x=x), "", y_label, categories=categories)


def _build_point_chart(
    subplots: list[Subplot], series_names: list[str], column_count: int
) -> Chart:
    """Build a chart whose series have markers and no connecting lines."""
    styles = {
        name: style._replace(dashes=INVISIBLE_DASH_PATTERN)
        for name, style in _assign_styles(series_names).items()
    }
    return Chart(subplots, styles, series_names, column_count)
