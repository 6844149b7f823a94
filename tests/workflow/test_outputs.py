"""The tables, figures and attributions that a study produces."""

import json

import pandas as pd
import pytest

from tests.explain.styles import check_styles
from tests.workflow.project import Project
from workflow_scripts import score_captions
from xicpipe.data.dataset import FACTUAL
from xicpipe.evaluation.settings import IntervalConfig
from xicpipe.metrics.corpus import METRICS
from xicpipe.storage.parquet import write_parquet

VALUE_COLUMNS = ["metric", "value", "ci_low", "ci_high", "n"]
ABLATION_METRICS = ["missing", "logprob_drop", "drop_frequency"]
# table name -> (key columns, metrics)
TABLE_SCHEMAS = {
    "caption_quality": ([], METRICS),
    "influence": (["component", "scale", "sigma", "reference"], METRICS),
    "latent_bounds": (["component"], ["min", "max", "std"]),
    "correlation": (["method"], ["distance", "score", "common_words", "non_common_words"]),
    "feature_ablation": (["method", "k", "magnitude"], ABLATION_METRICS),
    "object_ablation": (["method", "k", "magnitude"], [*ABLATION_METRICS, "regions_removed"]),
    "faithfulness": (
        ["method"],
        ["deletion_auc", "insertion_auc", "pointing", "weight_randomisation", "word_specificity"],
    ),
}
STYLE_TRAINING = {"epochs": 10, "patience": 10, "batch": 8, "learning_rate": 0.01}
STYLE_CONFIG = {
    "study": "styles",
    "stages": ["style"],
    "threads": 1,
    "data": {"name": "scenes", "scenes": {"train": 24, "val": 3, "test": 3}},
    "features": {
        "detector": {"name": "torchvision", "steps": 5},
        "shards": {"train": 1, "val": 1, "test": 1},
    },
    "style": {
        "models": ["3m", "2mt"],
        "grid": {"encoder": None, "side": 2},
        "three_m": {
            "model": {"hidden": 16, "embedding": 8, "attention": 8},
            "training": STYLE_TRAINING,
        },
        "two_mt": {
            "model": {"weights": None, "layers": 1, "hidden": 12},
            "training": STYLE_TRAINING,
        },
    },
}


def check_table(project, name, key_columns, metrics):
    """Check a table's schema, and that its CSV and LaTeX exports belong to it."""
    table = project.read_table(name)
    expected_columns = key_columns + VALUE_COLUMNS
    assert list(table.columns[: len(expected_columns)]) == expected_columns
    assert set(table.metric) == set(metrics)
    assert not table.duplicated([*key_columns, "metric"]).any()

    study_directory = project.study_directory
    csv_table = pd.read_csv(study_directory / f"tables/{name}.csv")
    pd.testing.assert_frame_equal(csv_table, table, check_dtype=False, check_categorical=False)
    record_hash = project.read_record(f"export-{name}")["hash"]
    expected_header = f"% xicpipe study {study_directory.name}, record {record_hash}\n"
    assert (study_directory / f"tables/{name}.tex").read_text().startswith(expected_header)


@pytest.mark.parametrize("name", TABLE_SCHEMAS)
def test_table_has_documented_schema(finished_project, name):
    check_table(finished_project, name, *TABLE_SCHEMAS[name])


def test_zero_noise_control_scores_equal_caption_quality(finished_project):
    control = finished_project.read_table("influence").query("sigma == 0")
    control = control.set_index(["reference", "metric"])
    quality = finished_project.read_table("caption_quality").set_index("metric")
    pd.testing.assert_frame_equal(control.loc["human"][list(quality)], quality)
    assert control.value["machine", "ROUGE-L"] == 1
    assert set(control.seeds) == {10}


def test_confidence_interval_is_independent_of_image_order(tmp_path):
    references = ["a dog", "a cat", "a red ball", "the sun", "one tree"] * 4
    dataset = pd.DataFrame(
        {
            "image_id": list("abcdefghijklmnopqrst"),
            "caption": references,
            "split": "test",
            "style": FACTUAL,
        }
    )
    write_parquet(dataset, tmp_path / "dataset")
    predictions = dataset.assign(caption=["a dog", "a", "red", "a dog", "one tree"] * 4)
    tables = []
    for row_order in [list(range(20)), [7 * index % 20 for index in range(20)]]:
        write_parquet(predictions.iloc[row_order], tmp_path / "captions")
        score_captions.main(
            dataset_path=tmp_path / "dataset",
            captions_path=tmp_path / "captions",
            intervals=IntervalConfig(),
            tokeniser="whitespace",  # It needs neither Java nor downloads.
            java=tmp_path,
            downloads_directory=tmp_path,
            threads=1,
            scores_path=tmp_path / "scores",
            table_path=tmp_path / "table",
        )
        tables.append(pd.read_parquet(tmp_path / "table"))
    pd.testing.assert_frame_equal(*tables)
    assert (tables[0].ci_low < tables[0].ci_high).any()


@pytest.mark.parametrize("method", ["lrp", "lime_5", "random"])
def test_attributions_cover_every_word_and_region(finished_project, method):
    study_directory = finished_project.study_directory
    captions = pd.read_parquet(study_directory / "captions/test.parquet").set_index("image_id")
    rows = pd.read_parquet(study_directory / "attributions" / method)
    assert list(rows.columns) == ["image_id", "position", "word", "region", "relevance"]
    assert set(rows.groupby(["image_id", "position"]).size()) == {8}
    attributed_captions = rows[rows.region == 0].groupby("image_id").word.agg(" ".join)
    assert attributed_captions.to_dict() == captions.caption.to_dict()


def test_agreement_includes_lime_5_against_its_reseeded_run(finished_project):
    table = finished_project.read_table("agreement")
    assert set(zip(table.method, table.other, strict=True)) == {
        ("lrp", "lime_5"),
        ("lrp", "random"),
        ("lime_5", "random"),
        ("lime_5", "lime_5"),
    }


@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_figure_contains_its_record_hash(finished_project, suffix):
    record_hash = finished_project.read_record("draw_influence_absolute")["hash"]
    figure_path = finished_project.study_directory / f"figures/influence_absolute.{suffix}"
    assert f"study tiny, record {record_hash}".encode() in figure_path.read_bytes()


def test_weight_randomization_control_differs_from_trained_model(finished_project):
    rows = finished_project.read_table("faithfulness").query("metric == 'weight_randomisation'")
    correlations = rows.set_index("method").value
    assert correlations["random"] == pytest.approx(1)
    assert correlations["lrp"] < 0.8


@pytest.mark.slow
def test_style_stage_runs_on_scenes(tmp_path):
    project = Project(tmp_path, STYLE_CONFIG)
    study_directory = project.study_directory
    project.run_snakemake()
    check_table(project, "style_quality", ["model"], [*METRICS, "unique_words"])
    key_columns = ["model", "truth", "predictor"]
    check_table(project, "error_trees", key_columns, ["first_guess", "either_guess"])
    assert len(project.read_table("error_trees")) == 2 * 2 * 4 * 2
    assert "Dense captions: composed" in (study_directory / "tables/style_quality.tex").read_text()
    assert project.audit_study()["holds"]
    check_styles(study_directory, tmp_path)

    project.append_code("xicpipe/models/stylish/two_mt.py")
    model_jobs = {"train_stylish_2mt", "caption_styles_2mt", "collect_cases_2mt", "diagnose 2mt"}
    summary_jobs = {"score_styles", "error_tree_tables", "draw_style_checks", "draw_error_trees"}
    planned_jobs = {job for job in project.plan_jobs() if not job.startswith("export")}
    assert planned_jobs == model_jobs | summary_jobs | {"write_report"}

    image_ids = [path.name for path in study_directory.glob("scenes/pictures/*")]
    densecap_results = [
        {"img_name": f"in/{image_id}", "captions": ["a star"], "scores": [1.0]}
        for image_id in image_ids
    ]
    (project / "results.json").write_text(json.dumps({"results": densecap_results}))
    project.update_settings(style__densecap="results.json")
    project.run_snakemake("--until", "import_dense")
    imported = pd.read_parquet(study_directory / "dense/densecap.parquet")
    assert dict(imported.explode("captions").to_numpy()) == dict.fromkeys(image_ids, "a star")
    assert "train_stylish_3m" in project.plan_jobs()
