"""What an upgrade invalidates in a stored study, as docs/upgrading.md states it.

A later release is simulated by editing the project's copy of the source code.
"""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from tests.workflow.project import LRP_SOURCE_FILE, list_problems
from xicpipe import __version__
from xicpipe.provenance.hashing import hash_path
from xicpipe.table_specs import list_figures, list_tables

LRP_JOBS = {"attribute lrp 000", "reinitialise lrp 000", "ablate lrp 000", "lrp_dimensions"}
# The rules that prepare data or run a model. The others only aggregate their outputs.
COMPUTE_RULE_PATTERN = re.compile(
    r"(draw_scenes|prepare|(train|extract|borrow|caption|collect_cases)\w*|compose_dense"
    r"|measure_latents|sweep|attribute|reinitialise|reseed|ablate|lrp_dimensions)\b"
)
# The rules that are new, or whose results changed, since 0.1.0, with those downstream of them.
UPDATED_RULES = {
    "check_splits",
    "export",
    "write_report",
    *(spec.rule for spec in list_tables()),
    *(f"draw_{spec.name}" for spec in list_figures() if spec.table),
}
RAISE_RESULT_VERSION = """
import dataclasses

def create_steps(layout, create_original_steps=create_steps):
    steps = create_original_steps(layout)
    if step := steps.get({rule_name!r}):
        steps[step.name] = dataclasses.replace(step, result_version=step.result_version + 1)
    return steps
"""


def simulate_release(project):
    """Change xicpipe's version, and a module that almost every job imports."""
    project.replace_text("xicpipe/__init__.py", f'"{__version__}"', '"99.0.0"')
    project.append_code("xicpipe/storage/parquet.py")


def raise_result_version(project, rule_name):
    code = RAISE_RESULT_VERSION.format(rule_name=rule_name)
    project.append_code("xicpipe/workflow/stages/registry.py", code)


def hash_files(project, *patterns):
    """Return the hash of each study file that matches one of the glob patterns."""
    study_directory = project.study_directory
    return {
        path.relative_to(study_directory).as_posix(): hash_path(path)
        for pattern in patterns
        for path in study_directory.glob(pattern)
        if path.is_file()
    }


def hash_expensive_outputs(project):
    return hash_files(project, "dataset.parquet", "features/*", "grids/*", "models/**/*")


def plan_compute_jobs(project):
    """Return the planned jobs that prepare data or run a model."""
    return set(filter(COMPUTE_RULE_PATTERN.match, project.plan_jobs()))


@pytest.mark.parametrize("study_name", ["complete", "custom"])
def test_dry_run_plans_only_updated_rules_and_stores_upgrade_state(project):
    original_hashes = hash_files(project, "**/*")
    rule_names = project.plan_rules()
    assert rule_names <= UPDATED_RULES
    assert not any(map(COMPUTE_RULE_PATTERN.match, rule_names))
    hashes = hash_files(project, "**/*")
    assert hashes.pop("upgrade.json")
    assert hashes == original_hashes
    state = json.loads((project.study_directory / "upgrade.json").read_text())
    assert state["version"] == __version__
    assert project.audit_study(project.study_directory / "attributions")["holds"]


@pytest.mark.slow
def test_first_run_preserves_records_and_stores_upgrade_state(project):
    original_hashes = hash_files(project, "provenance/*")
    project.run_snakemake()
    assert (project.study_directory / "upgrade.json").exists()
    for file, digest in hash_files(project, *original_hashes).items():
        rule_name = Path(file).stem.split("-")[0]
        assert rule_name in UPDATED_RULES or digest == original_hashes[file]
    assert project.plan_jobs() == set()

    exit_code, output = project.run_cli("freeze", project.study_directory)
    assert exit_code == 0, output
    assert project.audit_study()["holds"]


@pytest.mark.parametrize("study_name", ["frozen"])
def test_frozen_study_is_never_written(project):
    original_hash = hash_path(project.study_directory)
    assert "is frozen" in project.run_snakemake("--dry-run", expect_failure=True)
    assert "is frozen" in project.run_snakemake(expect_failure=True)
    assert hash_path(project.study_directory) == original_hash


def test_editing_lrp_after_upgrade_reruns_only_lrp(project):
    assert plan_compute_jobs(project) == set()
    project.append_code(LRP_SOURCE_FILE)
    assert plan_compute_jobs(project) == LRP_JOBS
    assert plan_compute_jobs(project) == LRP_JOBS  # Planning must not accept the edit.
    report = project.audit_study(project.study_directory / "attributions")
    assert list_problems(report) == {("stale", "attributions/lrp/000.parquet")}


@pytest.mark.slow
def test_rerun_after_upgrade_leaves_other_records_byte_identical(project):
    original_hashes = hash_files(project, "provenance/*")
    assert plan_compute_jobs(project) == set()
    project.append_code(LRP_SOURCE_FILE)
    target = "results/complete/attributions/lrp/000.parquet"
    project.run_snakemake(target)
    hashes = hash_files(project, "provenance/*")
    changed_files = {file for file in hashes if hashes[file] != original_hashes[file]}
    assert changed_files == {"provenance/attribute-lrp-000.json"}

    # That record is now of this version, so it is compared with the code directly.
    assert project.plan_jobs(target) == set()
    project.append_code(LRP_SOURCE_FILE)
    assert project.plan_jobs(target) == {"attribute lrp 000"}


@pytest.mark.slow
def test_second_upgrade_accepts_new_code_and_detects_later_edits(project):
    project.run_snakemake("--forcerun", "cost_table")  # Records of two versions are now mixed.
    simulate_release(project)
    assert plan_compute_jobs(project) == set()
    project.append_code(LRP_SOURCE_FILE)
    assert plan_compute_jobs(project) == LRP_JOBS


@pytest.mark.parametrize("study_name", ["custom"])
@pytest.mark.parametrize("is_edited_before_first_plan", [True, False])
@pytest.mark.parametrize(
    ("file", "expected_job", "unaffected_job"),
    [
        ("examples/smoothgrad.py", "attribute smoothgrad 000", "attribute occlusion 000"),
        ("examples/transformer.py", "train_captioner", "borrow_features"),
    ],
)
@pytest.mark.slow
def test_edit_of_custom_code_invalidates_jobs(
    project, is_edited_before_first_plan, file, expected_job, unaffected_job
):
    if not is_edited_before_first_plan:
        assert plan_compute_jobs(project) == set()
    project.append_code(file)
    jobs = project.plan_jobs()
    assert expected_job in jobs
    assert unaffected_job not in jobs


def test_changed_setting_invalidates_jobs(project):
    project.update_settings(attribution__lrp={"epsilon": 0.5})
    assert plan_compute_jobs(project) == LRP_JOBS


@pytest.mark.parametrize("study_name", ["frozen"])
def test_changed_image_invalidates_its_shard(project):
    study_directory = project.study_directory
    (study_directory / "frozen.json").unlink()
    for path in study_directory.rglob("*.*"):
        path.chmod(0o644)
    assert plan_compute_jobs(project) == set()
    with (project / "images/test0.png").open("ab") as file:
        file.write(b"\0")
    extraction_jobs = {job for job in project.plan_jobs() if job.startswith("extract")}
    assert extraction_jobs == {"extract test 000", "extract_grid test 000"}


def test_new_settings_key_counts_only_if_it_differs_from_its_default(project):
    settings_file = "xicpipe/models/settings.py"
    class_header = re.search(r"class TrainingConfig\(.*\n", (project / settings_file).read_text())[
        0
    ]
    project.replace_text(settings_file, class_header, f"{class_header}    new_key: int = 3\n")
    assert plan_compute_jobs(project) == set()
    project.update_settings(training__new_key=3)
    assert plan_compute_jobs(project) == set()
    assert project.audit_study(project.study_directory / "models/captioner.safetensors")["holds"]
    project.update_settings(training__new_key=4)
    assert "train_captioner" in project.plan_jobs()


@pytest.mark.slow
def test_new_table_is_added_without_extraction_or_training(project):
    """Removing every trace of `cost` gives a study that predates this table."""
    study_directory = project.study_directory
    project.run_snakemake()
    expected_table = project.read_table("cost")
    for pattern in ["tables/cost.*", "provenance/cost_table.json", "provenance/export-cost.json"]:
        for path in study_directory.glob(pattern):
            path.unlink()
    original_hashes = hash_expensive_outputs(project)
    assert project.plan_jobs() == {"cost_table", "export cost", "write_report"}
    project.run_snakemake()
    pd.testing.assert_frame_equal(project.read_table("cost"), expected_table)
    assert hash_expensive_outputs(project) == original_hashes
    assert project.audit_study()["holds"]


@pytest.mark.slow
def test_raised_result_version_of_cheap_step_reruns_it(project):
    project.run_snakemake()
    original_hashes = hash_expensive_outputs(project)
    simulate_release(project)
    raise_result_version(project, "cost_table")
    report = project.audit_study(project.study_directory / "tables/cost.parquet")
    assert "changes the results of rule cost_table" in str(report["notices"])
    assert project.plan_jobs() == {"cost_table", "export cost", "write_report"}
    project.run_snakemake()
    assert project.plan_jobs() == set()
    assert hash_expensive_outputs(project) == original_hashes


@pytest.mark.parametrize(
    "rule_name",
    [
        "extract",
        pytest.param("extract_grid", marks=pytest.mark.slow),
        pytest.param("train_detector", marks=pytest.mark.slow),
        "train_captioner",
        pytest.param("train_stylish_2mt", marks=pytest.mark.slow),
        # These are upstream of extraction or training.
        pytest.param("draw_scenes", marks=pytest.mark.slow),
        "prepare",
        pytest.param("compose_dense", marks=pytest.mark.slow),
    ],
)
def test_raised_result_version_of_expensive_step_stops_run(project, rule_name):
    simulate_release(project)
    raise_result_version(project, rule_name)
    original_hashes = hash_files(project, "**/*")
    output = project.run_snakemake(expect_failure=True)
    assert f"xicpipe 99.0.0 changes the results of rule {rule_name} " in output
    assert f"--forcerun {rule_name}" in output
    assert "To keep" in output
    assert "Traceback" not in output
    hashes = hash_files(project, "**/*")
    hashes.pop("upgrade.json", None)
    hashes.pop("logs/.lock")
    assert hashes == original_hashes


@pytest.mark.slow
def test_forcerun_recomputes_after_raised_result_version(project):
    simulate_release(project)
    raise_result_version(project, "extract")
    first_shard = "results/complete/features/test-000.h5"
    project.run_snakemake(first_shard, "--forcerun", "extract")
    assert project.read_record("extract-000-test")["result_version"] == 2

    # The user agreed once, so an interrupted recomputation continues without the option.
    jobs = project.plan_jobs()
    assert {"extract train 000", "extract val 000", "train_captioner"} <= jobs
    assert "extract test 000" not in jobs


def test_new_study_keeps_old_files_after_raised_result_version(project):
    """The error message recommends this."""
    simulate_release(project)
    raise_result_version(project, "extract")
    raise_result_version(project, "train_captioner")
    project.update_settings(
        study="reused",
        stages=["attribution"],
        features__from="results/complete",
        model={"from": "results/complete"},
    )
    rule_names = project.plan_rules()
    assert {"borrow_features", "borrow_model"} <= rule_names
    assert rule_names.isdisjoint({"extract", "train_detector", "train_captioner"})
