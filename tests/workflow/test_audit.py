"""`xicpipe audit`, `freeze` and `compare` on a real study, and reuse of its outputs."""

import io
import shutil

import pandas as pd
import pytest

from tests.workflow.project import list_problems
from xicpipe.provenance.hashing import hash_path

TABLE = "tables/feature_ablation.tex"


def flip_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def run_compare(project, study_directories, table_name):
    _, output = project.run_cli("compare", *study_directories, "--table", table_name, "--csv")
    return pd.read_csv(io.StringIO(output))


def test_table_is_traced_to_images_and_pretrained_weights(finished_project):
    table_path = finished_project.study_directory / TABLE
    report = finished_project.audit_study(table_path)
    assert report["holds"]
    assert {"features/train-001.h5", str(finished_project / "detr")} < set(report["files"])
    assert not any("sweep" in name for name in report["files"])
    source_count = sum(len(record["sources"]) for record in report["records"].values())
    assert source_count == 34 + 4  # images and annotation files

    exit_code, output = finished_project.run_cli("audit", table_path)
    assert exit_code == 0
    assert "models/captioner.safetensors  ← train_captioner, record " in output
    assert output.endswith("The audit passed.\n")


@pytest.mark.parametrize(
    "file",
    ["features/val-000.h5", "models/captioner.safetensors", "tables/influence.parquet", TABLE],
)
def test_single_changed_byte_is_reported(project, file):
    flip_byte(project.study_directory / file)
    assert list_problems(project.audit_study()) == {("changed", file)}


def test_changed_missing_unrecorded_and_stale_files_are_distinguished(project):
    study_directory = project.study_directory
    flip_byte(project / "data/images/test1.png")
    flip_byte(project / "timm/model.safetensors")
    (study_directory / "features/val-000.h5").unlink()
    (study_directory / "provenance/measure_latents.json").unlink()
    project.append_code("xicpipe/attribution/lime.py")
    project.update_settings(evaluation__ablation={"sigma": 2})

    exit_code, output = project.run_cli("audit", study_directory / TABLE)
    assert exit_code == 1
    for expected_text in [
        f"changed: {project / 'data/images/test1.png'}: ",
        f"changed: {project / 'timm'}: ",
        "missing: features/val-000.h5: ",
        "unrecorded: latents/by_dimension.parquet: ",
        "source code of xicpipe.attribution.lime changed",
        "setting ablation.sigma changed from 1.5 to 2.0",
    ]:
        assert expected_text in output
    problems = list_problems(project.audit_study(study_directory / "attributions"))
    stale_files = {file for status, file in problems if status == "stale"}
    assert stale_files == {"attributions/lime_5/000.parquet"}


@pytest.mark.slow
def test_moved_study_can_be_audited(project, tmp_path):
    # A run stores the copy's location in study.json.
    project.run_snakemake("--forcerun", "write_report")
    moved_directory = shutil.move(project.study_directory, tmp_path / "archive")
    assert project.audit_study(moved_directory)["holds"]
    (project / "study.yaml").unlink()
    flip_byte(moved_directory / "captions/test.parquet")
    problems = list_problems(project.audit_study(moved_directory))
    assert problems == {("changed", "captions/test.parquet")}


def test_copied_project_is_audited_against_copied_images(project):
    image_path = project / "data/images/test1.png"
    flip_byte(image_path)
    report = project.audit_study(project.study_directory / "tables/..")
    assert list_problems(report) == {("changed", str(image_path))}


@pytest.mark.parametrize(
    ("modify_project", "expected_cause"),
    [
        (lambda project: flip_byte(project.study_directory / TABLE), f"changed: {TABLE}"),
        (
            lambda project: project.update_settings(influence__seeds=20),
            "seeds changed from 10 to 20",
        ),
        (
            lambda project: project.update_settings(attribution__methods=["lrp"]),
            'setting methods changed from ["lrp", "lime_5"',
        ),
    ],
    ids=["table", "seeds", "methods"],
)
def test_study_that_fails_audit_cannot_be_frozen(project, modify_project, expected_cause):
    modify_project(project)
    exit_code, output = project.run_cli("freeze", project.study_directory)
    assert exit_code == 1
    assert expected_cause in output
    assert not (project.study_directory / "frozen.json").exists()


@pytest.mark.slow
def test_frozen_study_is_extended_with_more_seeds_after_code_changes(project):
    frozen_directory = project.study_directory
    frozen_table = project.read_table("influence")
    exit_code, _ = project.run_cli("freeze", frozen_directory)
    assert exit_code == 0
    frozen_hash = hash_path(frozen_directory)
    project.append_code("xicpipe/models/ada_lstm/model.py")
    project.append_code("xicpipe/features/extraction.py")
    for option in ["--forceall", "--delete-all-output"]:
        assert "is frozen" in project.run_snakemake(option, expect_failure=True)

    project.update_settings(study="more", stages=["influence"], influence__first_seed=11)
    project.update_settings(features__from=str(frozen_directory), model__from="results/tiny")
    assert project.plan_rules().isdisjoint({"extract", "train_captioner"})
    project.run_snakemake()
    assert hash_path(frozen_directory) == frozen_hash
    seeds = pd.read_parquet(project.study_directory / "sweep/scores").seed
    assert set(seeds) == set(range(11, 21))
    report = project.audit_study()
    assert report["holds"]
    assert str(frozen_directory / "features/train-000.h5") in report["files"]
    frozen_report = project.audit_study(frozen_directory)
    assert {status for status, _ in list_problems(frozen_report)} == {"stale"}
    assert frozen_report["holds"]

    rows = run_compare(project, [frozen_directory, project.study_directory], "influence")
    frozen_rows = rows[rows.study == str(frozen_directory)]
    extended_rows = rows[rows.study == str(project.study_directory)]
    assert list(frozen_rows.value) == pytest.approx(list(frozen_table.value))
    expected_differences = project.read_table("influence").value - frozen_table.value
    assert list(extended_rows.difference) == pytest.approx(list(expected_differences))
    control_rows = extended_rows[extended_rows.sigma == 0]
    assert (control_rows.difference == 0).all()
    assert rows[["ci_low", "difference_low"]].isna().all(axis=None)  # Six images are too few.

    record_path = frozen_directory / "provenance/caption.json"
    record_path.chmod(0o644)
    project.replace_text(record_path, '"threads": 1', '"threads": 2')
    problems = list_problems(project.audit_study(frozen_directory))
    assert ("changed", "provenance/caption.json") in problems

    archive_directory = shutil.copytree(project / "results", project / "archive")
    shutil.rmtree(frozen_directory)
    assert project.audit_study(archive_directory / "more")["holds"]
    project.update_settings(model__from=None, features__from="archive/tiny")
    assert "train_captioner" in project.plan_jobs()


def corrupt_source_shard(project):
    flip_byte(project / "results/tiny/features/val-000.h5")


def replace_validation_image(project):
    shutil.copy(project / "data/images/dev1.png", project / "data/images/dev0.png")


def move_training_image_to_test_split(project):
    project.replace_text("data/Flickr_8k.trainImages.txt", "train3.png\n", "")
    project.replace_text("data/Flickr_8k.testImages.txt", "test0", "train3")


@pytest.mark.parametrize(
    ("modify_project", "message"),
    [
        (corrupt_source_shard, "val-000.h5 has changed"),
        (replace_validation_image, "no features of images/dev0.png"),
        (move_training_image_to_test_split, "1 test image is among those that the captioner"),
    ],
)
def test_incompatible_source_study_is_rejected(project, modify_project, message):
    project.update_settings(study="more", features__from="results/tiny", model__from="results/tiny")
    modify_project(project)
    assert message in project.run_snakemake("--until", "borrow_model", expect_failure=True)


def test_compare_reproduces_table_and_rejects_different_test_set(project):
    study_directory = project.study_directory
    copy_directory = shutil.copytree(study_directory, project / "results/other")
    rows = run_compare(project, [study_directory, copy_directory], "object_ablation")
    rows = rows[rows.study == str(copy_directory)]
    assert list(rows.value) == pytest.approx(list(project.read_table("object_ablation").value))
    assert (rows.difference == 0).all()

    project.replace_text("data/Flickr8k.token.txt", "test0.png#0\tA dog", "test0.png#0\tA cow")
    project.run_snakemake("--until", "prepare")
    exit_code, output = project.run_cli("compare", copy_directory, study_directory)
    assert exit_code == 1
    assert "different test images or references" in output
    exit_code, output = project.run_cli("compare", study_directory, copy_directory)
    assert exit_code == 1
    assert "has changed since caption_quality was computed" in output
