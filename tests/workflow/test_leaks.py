"""Leaks in stored studies and reused captioners, and a study that has only features."""

import json
import shutil
import stat

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.programs import require_program
from tests.upgrade.released_studies import unpack_released_project
from tests.workflow.project import TINY_CONFIG, Project, list_problems
from xicpipe.data.leaks import Leak, read_leaks
from xicpipe.features.shard_images import list_split_images
from xicpipe.provenance.hashing import digest_files

pytestmark = pytest.mark.slow


@pytest.fixture
def released_project(tmp_path):
    """Return 0.1.0's study of custom data, unfrozen, with a test image that copies a train one."""
    require_program("java")
    project = unpack_released_project(tmp_path / "project", "frozen")
    study = project.study_directory
    (study / "frozen.json").unlink()
    for path in study.rglob("*"):
        path.chmod(path.stat().st_mode | stat.S_IWUSR)
    train_id, train_file = min(list_split_images(study / "dataset.parquet", "train").items())
    test_id, test_file = max(list_split_images(study / "dataset.parquet", "test").items())
    Image.open(project / "images" / train_file).save(project / "images" / test_file, "BMP")
    digest = digest_files(project / "images", {test_id: test_file})[test_id]
    for path in study.glob("provenance/*.json"):
        record = json.loads(path.read_text())
        if test_id in record["sources"]:
            record["sources"][test_id] = digest.model_dump()
            path.write_text(json.dumps(record))
    return project, Leak(test_id, "test", train_id, "train")


def test_stored_study_keeps_its_split_and_reports_its_leak(released_project):
    project, leak = released_project
    rules = project.plan_rules()
    assert "check_splits" in rules
    assert not rules & {"prepare", "extract", "extract_grid", "train_captioner"}
    project.run_snakemake("results/frozen/leaks.parquet")
    assert read_leaks(project.study_directory / "leaks.parquet") == [leak]

    # An edited image makes the planner read the data again.
    other_file = min(
        list_split_images(project.study_directory / "dataset.parquet", "test").values()
    )
    Image.new("RGB", (50, 40)).save(project / "images" / other_file)
    assert not project.plan_rules() & {"prepare", "train_captioner"}


def test_sidecar_directory_may_contain_the_results(tmp_path):
    config = {"study": "tiny", "data": {"name": "own", "captions": ".", "folder": "."}}
    project = Project(tmp_path, config)
    for index in range(6):
        Image.new("L", (9, 9), index).save(project / f"{index}.png")
        (project / f"{index}.txt").write_text("A gray square.")
    target = "results/tiny/dataset.parquet"
    project.run_snakemake(target)
    assert not project.plan_rules(target)
    (project / "3.txt").write_text("A dark square.")
    assert project.plan_rules(target) == {"prepare"}


def test_features_without_images_or_boxes_are_explained_and_checked_for_leaks(tmp_path):
    require_program("java")
    detector = {"name": "imported", "layout": "npz", "files": "features"}
    config = TINY_CONFIG | {
        "stages": ["attribution", "style"],
        "data": {"name": "own", "captions": "captions.csv"},
        "features": {"detector": detector, "shards": {"train": 1, "val": 1, "test": 1}},
        "training": {"epochs": 15, "learning_rate": 0.02, "batch": 4},
        "attribution": {"methods": ["lrp"]},
    }
    project = Project(tmp_path, config)
    (project / "features").mkdir()
    rng = np.random.default_rng(0)
    splits = ["train"] * 8 + ["val"] * 2 + ["test"] * 2
    rows = pd.DataFrame({"image": [f"{index}.jpg" for index in range(12)], "split": splits})
    rows["caption"] = ["A dog chases a cat.", "The cat sleeps in the sun."] * 6
    rows.to_csv(project / "captions.csv", index=False)
    for index in range(12):
        np.savez(project / f"features/{index}.npz", feat=rng.random((5, 6)) + index % 2)
    shutil.copy(project / "features/1.npz", project / "features/11.npz")

    project.run_snakemake("results/tiny/report/explorer.html", "results/tiny/leaks.parquet")
    study = project.study_directory
    assert read_leaks(study / "leaks.parquet") == [Leak("11.jpg", "test", "1.jpg", "train")]
    assert "Each tile is one region" in (study / "report/explorer.html").read_text()
    plan = project.run_snakemake("--dry-run")
    assert "rule extract_grid" not in plan
    assert "rule import_features" not in plan
    assert "the style stage" in plan
    exit_code, output = project.run_cli("explain", "10.jpg", "--study", study, "--out", "a.png")
    assert exit_code == 0, output
    report = project.audit_study()
    assert report["holds"]
    assert "11.jpg is 1.jpg in train" in report["notices"][0]

    project.update_settings(study="reuse", model={"from": "results/tiny"})
    weights_name = "results/reuse/models/captioner.safetensors"
    assert "11.jpg is 1.jpg in train" in project.run_snakemake(weights_name, expect_failure=True)
    # 0.1.0 copied these weights, because the ids differ.
    project.replace_text("workflow_scripts/reuse_model.py", 'raise InputError(" "', 'print(" "')
    project.run_snakemake(weights_name, "results/reuse/leaks.parquet")
    assert list_problems(project.audit_study()) == {("leaked", "models/captioner.safetensors")}
    assert read_leaks(project.study_directory / "leaks.parquet")[-1].source_study == "tiny"
