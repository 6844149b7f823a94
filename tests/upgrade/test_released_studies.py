"""Studies of xicpipe 0.1.0 open, pass their audit and give their stored results."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.upgrade.released_studies import STUDY_NAMES
from tests.workflow.project import read_tables
from xicpipe import Study
from xicpipe.provenance.hashing import hash_path

IMAGE_DIRECTORIES = {
    "complete": "results/complete/scenes/pictures",
    "frozen": "images",
    "custom": "results/custom/scenes/pictures",
}
# (study, rule, stem of its weights file)
TRAINING_JOBS = [
    ("complete", "train_captioner", "captioner"),
    ("complete", "train_stylish_3m", "3m"),
    ("complete", "train_stylish_2mt", "2mt"),
    ("custom", "train_captioner", "captioner"),
]

for_each_study = pytest.mark.parametrize("study_name", STUDY_NAMES)


def read_captions(study_directory):
    return pd.read_parquet(study_directory / "captions/test.parquet")


@for_each_study
def test_api_returns_stored_tables_and_captions_and_writes_nothing(project):
    study_directory = project.study_directory
    original_hash = hash_path(study_directory)
    study = Study(study_directory)
    stored_tables = read_tables(study_directory)
    assert set(study.tables) == stored_tables.keys() != set()
    for name, expected in stored_tables.items():
        pd.testing.assert_frame_equal(study.table(name), expected, obj=name)
    captions = read_captions(study_directory)
    assert study.caption(list(captions.image_id)) == list(captions.caption)
    assert hash_path(study_directory) == original_hash


@pytest.mark.parametrize(
    ("study_name", "model"),
    [
        ("complete", "3m"),
        ("complete", "3m_no_dense"),
        ("complete", "2mt"),
        ("frozen", "3m_no_dense"),
    ],
)
def test_stylish_model_generates_stored_captions(project, model):
    study = Study(project.study_directory)
    captions = pd.read_parquet(project.study_directory / f"styles/captions/{model}.parquet")
    assert len(captions)
    for style, rows in captions.groupby("style"):
        assert study.caption(list(rows.image_id), style=style, model=model) == list(rows.caption)


@for_each_study
def test_explanations_equal_stored_attributions_to_rounding(project):
    study_directory = project.study_directory
    methods = sorted(path.name for path in study_directory.glob("attributions/*"))
    assert len(methods) > 1
    study = Study(study_directory)
    for method in methods:
        rows = pd.read_parquet(study_directory / "attributions" / method)
        for image_id, image_rows in rows.groupby("image_id"):
            relevance = study.explain(image_id, method, ablate=False).relevance
            expected = image_rows.pivot_table("relevance", "position", "region").to_numpy()
            np.testing.assert_allclose(relevance, expected, atol=1e-4, rtol=1e-3, err_msg=method)


@pytest.mark.slow
@for_each_study
def test_recorded_detector_gives_stored_regions_for_new_image(project, study_name, tmp_path):
    image_id = read_captions(project.study_directory).image_id[0]
    new_path = tmp_path / "new.tif"  # The same pixels under another file hash
    with Image.open(project / IMAGE_DIRECTORIES[study_name] / image_id) as image:
        image.save(new_path)
    by_id, by_path = Study(project.study_directory).explain([image_id, new_path], ablate=False)
    assert by_path.caption == by_id.caption
    assert by_path.labels == by_id.labels
    np.testing.assert_allclose(by_path.boxes, by_id.boxes, atol=1e-2)
    np.testing.assert_allclose(by_path.relevance, by_id.relevance, atol=1e-2)


@for_each_study
def test_audit_passes_and_writes_nothing(project):
    original_hash = hash_path(project.study_directory)
    report = project.audit_study()
    assert report["problems"] == []
    assert report["holds"]
    assert hash_path(project.study_directory) == original_hash


@pytest.mark.slow
@for_each_study
def test_new_study_reuses_model_and_features(project, study_name):
    source_directory = project.study_directory
    original_hash = hash_path(source_directory)
    config = project.read_config()
    model_config = {key: config["model"][key] for key in {"class", "folder"} & set(config["model"])}
    project.config_file = "reused.yaml"
    project.write_config(config)
    project.update_settings(
        study="reused",
        model=model_config | {"from": f"results/{study_name}"},
        features__from=config["features"].get("from", f"results/{study_name}"),
        stages=["attribution"],
    )
    project.run_snakemake("results/reused/captions/test.parquet")

    job_names = {path.stem for path in project.study_directory.glob("provenance/*.json")}
    assert job_names - {"draw_scenes"} == {"prepare", "borrow_features", "borrow_model", "caption"}
    expected = read_captions(source_directory)
    pd.testing.assert_frame_equal(read_captions(project.study_directory), expected, atol=1e-4)
    assert project.audit_study()["holds"]
    assert hash_path(source_directory) == original_hash


@pytest.mark.slow
@pytest.mark.parametrize(("study_name", "rule_name", "weights_stem"), TRAINING_JOBS)
def test_interrupted_training_resumes_from_released_checkpoint(project, rule_name, weights_stem):
    """Each checkpoint is that of the last epoch, so resuming must give the stored weights."""
    study_directory = project.study_directory
    weights_path = study_directory / f"models/{weights_stem}.safetensors"
    expected_weights = load_file(weights_path)
    checkpoint_hash = project.read_record(rule_name)["hash"]
    expected_digest = hash_path(study_directory / f"models/checkpoints/{checkpoint_hash}.pt")
    weights_path.unlink()
    (study_directory / f"provenance/{rule_name}.json").unlink()

    project.run_snakemake(str(weights_path.relative_to(project.directory)))
    assert project.read_record(rule_name)["resumed_from"] == expected_digest
    assert "Resuming after" in (study_directory / f"logs/{rule_name}.log").read_text()
    torch.testing.assert_close(load_file(weights_path), expected_weights, rtol=0, atol=0)


@pytest.mark.slow
def test_recomputed_tables_have_the_stored_values(project):
    """Attributions stay as stored, because rank statistics amplify their rounding differences."""
    study_directory = project.study_directory
    expected_tables = read_tables(study_directory)
    weights_hash = hash_path(study_directory / "models")
    for directory_name in ["evaluation", "sweep", "styles", "tables", "report"]:
        shutil.rmtree(study_directory / directory_name, ignore_errors=True)
    project.run_snakemake()

    assert hash_path(study_directory / "models") == weights_hash
    tables = read_tables(study_directory)
    for name in expected_tables.keys() - {"cost"}:  # `cost` holds timings.
        # 0.2.0 computes other intervals, and adds columns.
        expected = expected_tables[name].drop(columns=["ci_low", "ci_high"], errors="ignore")
        actual = tables[name][list(expected)]
        if name == "by_grounding":  # It separates words that are in the image from the others.
            expected = expected.query("words == 'referenced'").reset_index(drop=True)
            actual = actual.query("words == 'referenced'").reset_index(drop=True)
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-3, atol=1e-3, obj=name)
    assert project.audit_study()["holds"]
