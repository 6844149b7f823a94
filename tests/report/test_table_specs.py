"""The consistency of the table and figure specifications."""

import pytest

from xicpipe.report.charts import CHART_BUILDERS
from xicpipe.table_specs import TABLES, get_table_spec, list_figures, list_tables


def test_table_names_and_page_positions_are_unique():
    assert len({spec.name for spec in TABLES}) == len(TABLES)
    assert len({(spec.section, spec.page_position) for spec in TABLES}) == len(TABLES)


def test_each_metric_is_specified_once():
    names = [metric.name for spec in TABLES for metric in spec.metrics]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("spec", TABLES, ids=lambda spec: spec.name)
def test_display_keys_are_columns_of_the_table(spec):
    assert {*spec.panel_keys, spec.column_key} <= {*spec.keys, "metric"}


def test_every_figure_of_a_table_has_a_chart_builder():
    assert {figure.name for spec in TABLES for figure in spec.figures} == set(CHART_BUILDERS)


def test_figure_has_the_stage_and_section_of_its_table():
    for spec in TABLES:
        for figure in spec.figures:
            assert (figure.stage, figure.section) == (spec.stage, spec.section)


def test_tables_are_filtered_by_rule_and_stage():
    assert list_tables(rule="cost_table") == [get_table_spec("cost")]
    assert list_tables(stage="train") == [get_table_spec("caption_quality")]
    assert list_tables(rule="cost_table", stage="train") == []


def test_figures_name_their_source_files():
    assert {spec.name: spec.source_path for spec in list_figures(stage="attribution")} == {
        "faithfulness_curves": "tables/faithfulness_curves.parquet",
        "feature_ablation": "tables/feature_ablation.parquet",
        "lrp_dimensions": "details/lrp_dimensions.parquet",
    }
