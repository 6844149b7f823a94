"""Safeguards against silently wrong results: the summary, superseded files, locks and secrets."""

import re
import shutil
import socket
import sys
import zipfile

import pandas as pd
import pytest

from tests.workflow.project import Project
from xicpipe.provenance.manifest import acquire_run_lock
from xicpipe.provenance.record import Record
from xicpipe.report.pages import render_provenance_page

WEIGHTS = "results/tiny/models/captioner.safetensors"


def get_status(project):
    exit_code, output = project.run_cli("status", "--configfile", project.config_file)
    assert exit_code == 0, output
    return output


def test_status_names_the_changed_setting_and_the_affected_stages(project):
    assert re.fullmatch(r"Study tiny is up to date: \d+ jobs.\n", get_status(project))
    project.update_settings(attribution__lime__alpha=0.1)
    status = get_status(project)
    assert "    attribution.lime.alpha: 1.0 → 0.1 (3 jobs)\n" in status
    assert "  features: up to date\n  captioner: up to date\n" in status
    assert "  influence: up to date\n" in status
    assert len(status.splitlines()) < 15
    dry_run = project.run_snakemake("--dry-run")
    assert dry_run.index(status) < dry_run.index("Job stats")
    job_count = len(project.plan_jobs())
    assert re.match(rf"Study tiny: {job_count} of \d+ jobs to run, about [\d.]+ core-min", status)


def test_repeated_config_section_stops_the_run(project):
    config_path = project / project.config_file
    text = config_path.read_text()
    config_path.write_text(f"{text}training: {{batch: 8}}\n")
    output = project.run_snakemake("--dry-run", expect_failure=True)
    assert f"line {text.count('\n') + 1}: the key `training` is repeated" in output


def test_audit_and_freeze_fail_when_a_setting_names_another_input_file(project):
    (project / "tiny.csv").write_text(
        "image,caption\n" + "".join(f"train{i}.png,A dog number {i}.\n" for i in range(24))
    )
    shutil.copy(project / "tiny.csv", project / "other.csv")
    project.replace_text("other.csv", "A dog", "A cat")
    data = {"name": "own", "folder": "data/images", "captions": "tiny.csv"}
    project.update_settings(study="own", data=data | {"split": {"val": 0.3, "test": 0.3}})
    project.run_snakemake("results/own/dataset.parquet")
    assert project.audit_study()["holds"]

    project.update_settings(data__captions="other.csv")
    assert project.plan_jobs("results/own/dataset.parquet") == {"prepare"}
    assert "./other.csv is a new input" in str(project.audit_study()["problems"])
    assert project.run_cli("freeze", project.study_directory)[0] == 1
    project.update_settings(data__captions="missing.csv")
    assert "missing.csv" in str(project.audit_study()["problems"])


@pytest.mark.parametrize(
    "arguments",
    [["--force"], pytest.param(["--delete-all-output"], marks=pytest.mark.slow)],
    ids=str,
)
def test_forced_training_starts_again_and_keeps_the_earlier_model(project, arguments):
    (checkpoint_path,) = project.study_directory.glob("models/checkpoints/*.pt")
    checkpoint = checkpoint_path.read_bytes()
    weights = (project / WEIGHTS).read_bytes()
    output = project.run_snakemake(WEIGHTS, *arguments)
    if arguments == ["--delete-all-output"]:
        output = project.run_snakemake(WEIGHTS)
    else:
        (archived_path,) = project.study_directory.glob("superseded/*/models/captioner.safetensors")
        assert archived_path.read_bytes() == weights
    assert "epoch 1: loss" in output
    assert project.read_record("train_captioner")["resumed_from"] is None
    (archived_path,) = project.study_directory.glob("superseded/*/models/checkpoints/*.pt")
    assert archived_path.read_bytes() == checkpoint


def test_outputs_of_a_dropped_method_and_shard_are_moved_and_can_be_restored(project):
    study = project.study_directory
    original_config = project.read_config()
    project.update_settings(attribution__methods=["lrp"])
    assert "To move to" in get_status(project)
    assert (study / "attributions/lime_5").is_dir()

    project.run_snakemake("features")
    assert sorted(path.name for path in (study / "attributions").iterdir()) == ["lrp", "random"]
    assert not list(study.glob("provenance/*lime_5*"))
    (archive_directory,) = (study / "superseded").iterdir()
    shutil.copytree(archive_directory, study, dirs_exist_ok=True)
    project.write_config(original_config)
    assert project.plan_jobs() == set()
    assert project.audit_study()["holds"]

    project.update_settings(features__shards__train=1)
    project.run_snakemake("features")
    assert [path.name for path in study.glob("features/train-*")] == ["train-000.h5"]


@pytest.mark.slow
def test_directory_has_each_row_once_after_the_shard_count_is_lowered(project):
    directory = project.study_directory / "attributions/lrp"
    expected_row_count = len(pd.read_parquet(directory))
    for shard_count in (3, 1):
        project.update_settings(features__shards__test=shard_count)
        project.run_snakemake(
            *(
                f"{directory.relative_to(project.directory)}/{index:03}.parquet"
                for index in range(shard_count)
            )
        )
        assert len(pd.read_parquet(directory)) == expected_row_count


def test_deleting_outputs_respects_the_run_lock(project):
    lock = acquire_run_lock(project.study_directory)
    try:
        output = project.run_snakemake("--delete-all-output", expect_failure=True)
    finally:
        lock.release()
    assert "is locked by another process" in output
    assert project.plan_jobs() == set()


@pytest.mark.slow
def test_mirror_password_is_in_no_file_and_no_output(tmp_path):
    with socket.socket() as closed_port:  # It is bound and not listening, so connections fail.
        closed_port.bind(("127.0.0.1", 0))
        mirror = f"http://reader:s3cret@127.0.0.1:{closed_port.getsockname()[1]}/data"
        project = Project(tmp_path, {"study": "a", "data": {"name": "flickr8k", "mirror": mirror}})
        output = project.run_snakemake("downloads/flickr8k", expect_failure=True)
    assert "Could not download http://***@127.0.0.1" in output
    assert "s3cret" not in output
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"s3cret" in path.read_bytes()] == ["study.yaml"]


def test_provenance_page_contains_no_absolute_path(finished_project):
    record = Record.model_validate(finished_project.read_record("extract-000-test"))
    record = record.model_copy(
        update={"settings": {"weights": ["/home/a/detr"]}, "inputs": {"/home/a/timm": "0"}}
    )
    page = render_provenance_page("tiny", {"shard": "features/test-000.h5"}, [record], "label")
    assert "…/detr" in page
    assert "…/timm" in page
    assert "/home/a" not in page


@pytest.mark.slow
def test_snakemake_report_contains_no_absolute_path(project):
    project.run_snakemake("--report", "report.zip")
    with zipfile.ZipFile(project / "report.zip") as archive:
        page = archive.read("report/report.html").decode()
    assert "attribution_tables" in page
    assert str(project.directory) not in page
    assert sys.prefix not in page


def test_job_and_settings_larger_than_the_argument_limit_run(project):
    excluded_images = [f"{'x' * 100}{index}.png" for index in range(1500)]  # over 128 KiB
    images = [f"train{index}.png" for index in range(24)]
    rows = [f"{image},A dog runs.\n" for image in images + excluded_images]
    (project / "captions.csv").write_text("".join(["image,caption\n", *rows]))
    data = {"name": "own", "folder": "data/images", "captions": "captions.csv"}
    data |= {"leave_out": excluded_images, "split": {"val": 0.3, "test": 0.3}}
    project.update_settings(study="large", data=data)
    project.run_snakemake("results/large/dataset.parquet")
    assert set(pd.read_parquet(project.study_directory / "dataset.parquet").image_id) == set(images)
