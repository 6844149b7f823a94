"""Charts, and figures as PDF and PNG."""

import numpy as np
import pandas as pd
import pytest

from tests.report.synthetic_tables import build_study_tables
from xicpipe.report.charts import (
    CHART_BUILDERS,
    build_error_tree_chart,
    build_influence_chart,
    build_style_check_chart,
)
from xicpipe.report.figures import draw_chart, save_figure
from xicpipe.table_specs import list_figures

MODEL_TICK_LABELS = {"3m": "3M", "3m_no_style": "3M, no style", "2mt": "2MT"}


def test_influence_curves_match_table_for_any_components_and_metrics():
    components = [f"layer{index}" for index in range(12)]
    table = build_study_tables(components=components, metrics=["BLEU-4", "CIDEr"])["influence"]
    chart = build_influence_chart(table, "relative")
    assert [subplot.y_label for subplot in chart.subplots] == ["CIDEr", "BLEU-4"] * 2
    assert len({(style.marker, style.dashes) for style in chart.series_styles.values()}) == 13
    rows = table.query("scale == 'relative' & reference == 'machine' & metric == 'CIDEr'")
    *curves, baseline = draw_chart(chart).axes[2].lines
    for component, curve in zip(components, curves, strict=True):
        expected = rows[(rows.component == component) & (rows.sigma > 0)][["sigma", "value"]]
        assert curve.get_xydata().tolist() == expected.to_numpy().tolist()
    assert set(baseline.get_ydata()) == {rows.value.iloc[0]}


def get_drawn_points(axes):
    """Return {tick label: [value, ci_low, ci_high]} for each series."""
    tick_labels = [" ".join(tick.get_text().split()) for tick in axes.get_xticklabels()]
    return [
        {
            tick_labels[round(x)]: [y, *error_bar[:, 1]]
            for (x, y), error_bar in zip(line.get_xydata(), error_bars.get_segments(), strict=True)
        }
        for line, error_bars in zip(axes.lines, axes.collections, strict=True)
    ]


def get_expected_points(rows):
    return {
        MODEL_TICK_LABELS[row.model]: [row.value, row.ci_low, row.ci_high]
        for row in rows.dropna().itertuples()
    }


def test_style_scores_are_drawn_above_their_model():
    table = build_study_tables()["style_checks"]
    table.loc[(table.model == "3m") & (table.metric == "shuffled_CIDEr"), "value"] = np.nan
    figure = draw_chart(build_style_check_chart(table))
    series_metrics = [["CIDEr", "shuffled_CIDEr", None], ["in_style", None, "references_in_style"]]
    for axes, metrics in zip(figure.axes, series_metrics, strict=True):
        expected = [get_expected_points(table[table.metric == metric]) for metric in metrics]
        assert get_drawn_points(axes) == expected


def test_error_tree_chart_has_subplot_per_metric_and_ground_truth():
    table = build_study_tables()["error_trees"]
    figure = draw_chart(build_error_tree_chart(table))
    assert [text.get_text() for text in figure.legends[0].texts] == ["Tree", "Learned"]
    axes = figure.axes[2]
    rows = table.query("truth == 'causal' & metric == 'either_guess'")
    assert (axes.get_title(), axes.get_ylabel()) == ("Causal cases", "Top-2 accuracy")
    assert get_drawn_points(axes) == [get_expected_points(rows[:1]), get_expected_points(rows[1:])]


def test_figure_is_reproducible_embeds_truetype_and_preserves_user_text(run_program, tmp_path):
    components = ["_hidden", r"$\nosuch{$", "$(ls)$"]
    table = build_study_tables(components=components, metrics=["CIDEr"])["influence"]
    for stem in ("first", "second"):
        png_path = tmp_path / f"{stem}.png"
        pdf_path = tmp_path / f"{stem}.pdf"
        save_figure("influence_absolute", table, "record 123", png_path, pdf_path)
    assert (tmp_path / "first.png").read_bytes() == (tmp_path / "second.png").read_bytes()
    pdf = (tmp_path / "first.pdf").read_bytes()
    assert pdf == (tmp_path / "second.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert {*components, "123"} <= set(run_program("pdftotext", "first.pdf", "-").split())


@pytest.mark.parametrize(
    "spec", [spec for spec in list_figures() if spec.table], ids=lambda spec: spec.name
)
def test_table_without_values_gives_placeholder_figure(spec):
    table = build_study_tables()[spec.table]
    for rows in (table[:0], table.assign(value=np.nan)):
        figure = draw_chart(CHART_BUILDERS[spec.name](rows))
        assert "nothing to draw" in figure.texts[0].get_text()


def test_relevance_heatmaps_preserve_user_text_and_sort_by_relevance(run_program, tmp_path):
    rows = pd.DataFrame({"region": np.repeat([0, 1], 6), "relevance": np.arange(12.0)})
    rows = rows.assign(word="$_$", image_id=r"$\x$.jpg", label="$^$")
    png_path = tmp_path / "figure.png"
    pdf_path = tmp_path / "figure.pdf"
    save_figure("lrp_dimensions", rows, "record 123", png_path, pdf_path)
    text = run_program("pdftotext", "-raw", pdf_path, "-")
    assert r"“$_$” in $\x$.jpg" in text
    assert text.index("+51.000") < text.index("+15.000")
