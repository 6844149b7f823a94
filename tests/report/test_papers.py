"""The published values: which cells get them, and their agreement with the papers' text."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests.report.synthetic_tables import FLICKR_SUMMARY, build_study_tables
from xicpipe.report.papers import join_published_values, load_published_values

PAPERS_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "papers"
TABLES = build_study_tables()


def compare_table(table_name, **summary_overrides):
    """Return the rows that have a published value, and the note on the comparison."""
    summary = replace(FLICKR_SUMMARY, **summary_overrides)
    table, note = join_published_values(table_name, TABLES[table_name], summary)
    rows = table.dropna(subset="paper") if "paper" in table else table[:0]
    return rows, note


def test_only_matching_cells_get_published_values():
    rows, note = compare_table("influence")
    assert set(zip(rows.scale, rows.reference, strict=True)) == {("absolute", "human")}
    assert set(rows.metric) == {"BLEU-4", "METEOR", "ROUGE-L", "CIDEr"}
    cider = rows[rows.metric == "CIDEr"].set_index(["component", "sigma"]).paper.to_dict()
    assert cider == {("VF", 0.375): 0.419, ("HT", 0.046875): 0.5272, ("HT", 0.375): 0.4834}
    assert "Tables 2–5" in note
    assert "for Flickr30k, and this study uses Flickr8k" in note
    assert "ours from DETR" in note
    assert "Both use Flickr30k" in compare_table("influence", data="flickr30k")[1]


def test_incomparable_cells_get_no_published_values():
    for table_name in TABLES:
        rows, note = compare_table(table_name, data="scenes")
        assert (len(rows), note) == (0, "")
    assert compare_table("influence", model="custom.Transformer")[0].empty
    assert set(compare_table("feature_ablation")[0].magnitude) == {"normal", "min"}
    assert set(compare_table("feature_ablation", ablation_sigma=1)[0].magnitude) == {"min"}
    assert "random" not in set(compare_table("object_ablation")[0].method)
    rows, note = compare_table("error_trees")
    assert rows.empty
    assert "not comparable" in note


def read_paper_table(paper, caption):
    """Return the first tab-separated block after the line that starts with `caption`, as rows."""
    if not PAPERS_DIRECTORY.is_dir():
        pytest.skip("the papers' text in ../shared/papers is absent")
    text = next(PAPERS_DIRECTORY.glob(f"{paper}*.txt")).read_text(encoding="utf-8")
    block = re.search(rf"^{caption}.*?((?:^[^\n]*\t[^\n]*\n)+)", text, re.M | re.S)[1]
    return [line.split("\t") for line in re.sub("</?[bi]>", "", block).splitlines()]


def index_published_values(table_name, *keys):
    return load_published_values(table_name).set_index(list(keys)).paper.to_dict()


def normalize_method_name(printed_name):
    return printed_name.lower().removeprefix("bu-").replace("-", "_")


def test_influence_values_match_the_paper():
    expected = {}
    for table_number, component in enumerate(["VF", "WE", "CT", "HT"], 2):
        header, *rows = read_paper_table("latent", f"Table {table_number}:")
        metrics = [metric.replace("ROUGE", "ROUGE-L") for metric in header[1:-1]]
        for sigma, *values in (row for row in rows if row[0]):
            for metric, value in zip(metrics, values, strict=False):
                expected[component, float(sigma), metric] = float(value)
    assert index_published_values("influence", "component", "sigma", "metric") == expected


def test_latent_bounds_match_the_paper():
    header, coco_row, *_ = read_paper_table("latent", "Table 1:")
    bounds = index_published_values("latent_bounds", "component", "metric")
    ranges = [f"[{bounds[name, 'min']:g}, {bounds[name, 'max']:g}]" for name in header[2:]]
    assert ranges == coco_row[2:]


@pytest.mark.parametrize(
    ("table_name", "table_number", "column_key", "columns"),
    [
        ("feature_ablation", 7, "magnitude", ["normal", "min", "max"]),
        ("object_ablation", 8, "metric", ["logprob_drop", "drop_frequency", "missing"]),
    ],
)
def test_ablation_values_match_the_paper(table_name, table_number, column_key, columns):
    expected = {}
    k = None
    for first_cell, method, *values in read_paper_table("latent", f"Table {table_number}:"):
        k = first_cell or k  # Only the first row of a group prints its k.
        is_header = k == "k"
        if is_header or (table_number, method) == (8, "Random"):
            continue
        for column, value in zip(columns, values, strict=True):
            expected[int(k), normalize_method_name(method), column] = float(value)
    assert index_published_values(table_name, "k", "method", column_key) == expected


def test_correlation_values_match_the_paper():
    expected = {}
    for method, *_, distance, score in read_paper_table("latent", "Table 6:")[1:]:
        expected[normalize_method_name(method), "distance"] = float(distance)
        expected[normalize_method_name(method), "score"] = float(score)
    assert index_published_values("correlation", "method", "metric") == expected


def test_style_quality_values_match_the_paper():
    model_rows = read_paper_table("stylish", "Comparison with baselines")[-2:]
    values_by_model = {row[0].lower(): row[4:] for row in model_rows}
    ablation_rows = read_paper_table("stylish", "6 Conclusion")[1:4]
    for _, *uses_inputs, bleu_1, bleu_4, rouge, cider, spice, _ in ablation_rows:
        ablated_input = ["style", "dense", "image"][uses_inputs.index("No")]
        values_by_model[f"3m_no_{ablated_input}"] = [bleu_1, bleu_4, rouge, cider, spice]
    metrics = ["BLEU-1", "BLEU-4", "ROUGE-L", "CIDEr", "SPICE"]
    assert index_published_values("style_quality", "model", "metric") == {
        (model, metric): float(value) / 100
        for model, values in values_by_model.items()
        for metric, value in zip(metrics, values, strict=True)
    }
