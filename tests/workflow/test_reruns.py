"""The exact set of jobs that each type of change invalidates."""

import os
import shutil

import pytest
import yaml

from tests.workflow.project import LRP_SOURCE_FILE
from xicpipe.data.splits import get_shard_index
from xicpipe.provenance.hashing import hash_path

PAST_TIMES = (1e9, 1e9)
FUTURE_TIMES = (4e9, 4e9)
IMAGE_FILE = "data/images/train3.png"
CAPTIONS_FILE = "data/Flickr8k.token.txt"


def list_export_jobs(*table_names):
    return {f"export {name}" for name in table_names}


ABLATION_JOBS = {"ablate lrp 000", "ablate lime_5 000", "ablate random 000"}
ATTRIBUTION_SUMMARY_JOBS = {
    "attribution_tables",
    "draw_faithfulness_curves",
    "draw_feature_ablation",
    "write_report",
} | list_export_jobs(
    "agreement",
    "by_grounding",
    "correlation",
    "faithfulness",
    "faithfulness_curves",
    "feature_ablation",
    "fit",
    "left_out",
    "method_differences",
    "object_ablation",
    "versus_random",
)
EVALUATION_JOBS = ATTRIBUTION_SUMMARY_JOBS | {"explorer", "judge", "cost_table", "export cost"}


def list_method_jobs(method):
    """Return the jobs that run `method`, and all jobs downstream of them."""
    rule_names = ["attribute", "reinitialise", "ablate"]
    return {f"{rule_name} {method} 000" for rule_name in rule_names} | EVALUATION_JOBS


LRP_DIMENSION_JOBS = {"lrp_dimensions", "draw_lrp_dimensions"}
LRP_JOBS = list_method_jobs("lrp") | LRP_DIMENSION_JOBS
LIME_JOBS = list_method_jobs("lime_5") | {"reseed lime_5 000"}
SWEEP_SUMMARY_JOBS = {"influence_tables", "draw_influence_absolute", "write_report"}
SWEEP_SUMMARY_JOBS |= list_export_jobs(
    "influence", "influence_differences", "influence_noise", "latent_bounds"
)
FIRST_SEED_BLOCK_JOBS = SWEEP_SUMMARY_JOBS | {"sweep CT 000 000", "score_sweep 000"}
SECOND_SEED_BLOCK_JOBS = SWEEP_SUMMARY_JOBS | {"sweep CT 001 000", "score_sweep 001"}
TRAINING_JOBS = (
    {"train_captioner", "caption", "score_captions", "measure_latents", "object_words"}
    | {"export caption_quality"}
    | FIRST_SEED_BLOCK_JOBS
    | LRP_JOBS
    | LIME_JOBS
    | list_method_jobs("random")
)
PREPARE_JOBS = {"prepare", "check_splits"}
EXTRACTION_JOBS = {"extract train 000", "extract train 001", "extract val 000", "extract test 000"}
IMAGE_SHARD_JOB = f"extract train {get_shard_index('train3.png', 2):03}"


def set_settings(**changes):
    """Return a function that applies `changes` to a project's config."""
    return lambda project: project.update_settings(**changes)


def edit_lrp(project):
    project.append_code(LRP_SOURCE_FILE)


def edit_resource_file(project):
    project.replace_text("xicpipe/evaluation/aliases.yaml", "[kitten]", "[kitty]")


def replace_image(project):
    """Give the new file an old modification time, as `cp -p` or `rsync` may."""
    shutil.copy(project / "data/images/train4.png", project / IMAGE_FILE)
    os.utime(project / IMAGE_FILE, PAST_TIMES)


def remove_image_from_split(project):
    project.replace_text("data/Flickr_8k.trainImages.txt", "train3.png\n", "")


def edit_caption(project):
    project.replace_text(CAPTIONS_FILE, "chases", "follows")


def replace_image_and_edit_caption(project):
    replace_image(project)
    edit_caption(project)


def edit_caption_and_interrupt_prepare(project):
    edit_caption(project)
    (project.study_directory / "dataset.parquet").unlink()


def apply_irrelevant_changes(project):
    """Change comments, docstrings, timestamps, key order, the job wrapper and the resources."""
    project.replace_text("xicpipe/models/decoding.py", '"""', '# A comment.\n"""Edited. ')
    project.append_code("xicpipe/workflow/job.py")
    project.append_code("xicpipe/progress.py")
    for pattern in ["workflow_scripts/*.py", "xicpipe/**/*.py", "rules/*", "data/**/*", "detr/*"]:
        for path in project.directory.glob(pattern):
            path.touch()
    default_decoding = {"max_words": 20, "beam": 3}
    project.update_settings(device="cpu", batch_size=3, threads=2, decoding=default_decoding)
    project.update_settings(training=dict(reversed(project.read_config()["training"].items())))


def edit_exported_table(project):
    with (project.study_directory / "tables/correlation.csv").open("a") as file:
        file.write("lrp,score,1\n")


def replace_detector_weights(project):
    project.replace_text("detr/config.json", '"dog"', '"cow"')
    os.utime(project / "detr/config.json", PAST_TIMES)


def link_other_detector_weights(project):
    (project / "detr").rename(project / "other")
    project.replace_text("other/config.json", '"dog"', '"cow"')
    (project / "detr").symlink_to("other")


def move_data_to_downloads(project):
    (project / "downloads").mkdir(exist_ok=True)
    (project / "data").rename(project / "downloads/flickr8k")
    project.update_settings(data__folder=None)


def delete_downloads_and_add_seeds(project):
    move_data_to_downloads(project)
    shutil.rmtree(project / "downloads")
    project.update_settings(influence__seeds=20)


# name -> (function that modifies the project, expected jobs)
CHANGES = {
    "nothing": (lambda project: None, set()),
    "irrelevant": (apply_irrelevant_changes, set()),
    "edited_output": (edit_exported_table, {"write_report"}),
    "lrp_source": (edit_lrp, LRP_JOBS),
    "resource_file": (
        edit_resource_file,
        {"object_words"} | ABLATION_JOBS | EVALUATION_JOBS | LRP_DIMENSION_JOBS,
    ),
    "lime_setting": (set_settings(attribution__lime={"alpha": 2}), LIME_JOBS),
    "swapped_values": (
        set_settings(evaluation__ablation={"regions": [1, 3, 5], "objects": [1, 3, 6, 9]}),
        ABLATION_JOBS | ATTRIBUTION_SUMMARY_JOBS | {"explorer"},
    ),
    "training_setting": (set_settings(training__seed=1), TRAINING_JOBS),
    "more_seeds": (set_settings(influence__seeds=20), SECOND_SEED_BLOCK_JOBS),
    "added_method": (
        set_settings(attribution__methods=["lrp", "lime_5", "attention"]),
        list_method_jobs("attention"),
    ),
    "removed_method": (set_settings(attribution__methods=["lrp"]), EVALUATION_JOBS),
    "image": (replace_image, {"check_splits", IMAGE_SHARD_JOB} | TRAINING_JOBS),
    "caption": (edit_caption, PREPARE_JOBS | TRAINING_JOBS),
    "image_and_caption": (
        replace_image_and_edit_caption,
        PREPARE_JOBS | {IMAGE_SHARD_JOB} | TRAINING_JOBS,
    ),
    "removed_image": (remove_image_from_split, PREPARE_JOBS | {IMAGE_SHARD_JOB} | TRAINING_JOBS),
    "detector_weights": (replace_detector_weights, EXTRACTION_JOBS | TRAINING_JOBS),
    "linked_detector_weights": (link_other_detector_weights, EXTRACTION_JOBS | TRAINING_JOBS),
    "data_location": (move_data_to_downloads, set()),
    "deleted_downloads": (delete_downloads_and_add_seeds, SECOND_SEED_BLOCK_JOBS),
    "interrupted_prepare": (edit_caption_and_interrupt_prepare, PREPARE_JOBS | TRAINING_JOBS),
}


@pytest.mark.parametrize("change_name", CHANGES)
def test_change_invalidates_exactly_expected_jobs(project, change_name):
    modify_project, expected_jobs = CHANGES[change_name]
    modify_project(project)
    assert project.plan_jobs() == expected_jobs


@pytest.mark.parametrize("change_name", ["nothing", "lrp_source", "lime_setting", "removed_method"])
def test_plan_is_independent_of_snakemake_metadata(project, change_name):
    shutil.rmtree(project / ".snakemake")
    modify_project, expected_jobs = CHANGES[change_name]
    modify_project(project)
    assert project.plan_jobs() == expected_jobs


def test_forked_plan_equals_plan_of_new_interpreter(project):
    """The other tests plan in a fork of a server, which must see source, config and data edits."""
    assert project.plan_jobs() == set()
    edit_lrp(project)
    edit_exported_table(project)
    project.update_settings(influence__seeds=20)
    expected_jobs = LRP_JOBS | SECOND_SEED_BLOCK_JOBS
    assert project.plan_jobs() == project.plan_jobs(forked=False) == expected_jobs


def test_interrupted_rerun_continues_despite_old_timestamps(project):
    edit_caption(project)
    project.run_snakemake("--until", "prepare")
    shutil.rmtree(project / ".snakemake")
    os.utime(project.study_directory / "dataset.parquet", PAST_TIMES)
    assert project.plan_jobs() == TRAINING_JOBS | {"check_splits"}


@pytest.mark.parametrize(
    ("modify_project", "message"),
    [
        (lambda project: (project / IMAGE_FILE).unlink(), "train3.png does not exist"),
        (
            lambda project: (project / IMAGE_FILE).write_text("?"),
            "train3.png cannot be read as an image",
        ),
        (lambda project: project.replace_text(CAPTIONS_FILE, "#0\t", "\t"), "token.txt, line 1"),
        (
            lambda project: (project.study_directory / "provenance/judge.json").write_text("{"),
            "judge.json is corrupt",
        ),
        (lambda project: shutil.rmtree(project / "detr"), "detr is neither a directory nor an id"),
        (
            lambda project: (project / "detr/model.safetensors").unlink(),
            "lacks its config.json or its weights",
        ),
        (set_settings(style__densecap="none.json"), "none.json, which is not a file"),
    ],
)
def test_invalid_input_stops_run_before_any_file_is_deleted(project, modify_project, message):
    modify_project(project)
    original_hash = hash_path(project.study_directory)
    output = project.run_snakemake(expect_failure=True)
    assert message in output
    assert "Traceback" not in output
    assert hash_path(project.study_directory) == original_hash


def test_output_with_future_timestamp_is_rejected(project):
    project.update_settings(intervals__seed=1)
    os.utime(project.study_directory / "tables/caption_quality.parquet", FUTURE_TIMES)
    assert "caption_quality.parquet is dated" in project.run_snakemake(expect_failure=True)


def test_deleting_all_outputs_preserves_shared_downloads(project):
    move_data_to_downloads(project)
    project.run_snakemake("--delete-all-output")
    assert not (project.study_directory / "dataset.parquet").exists()
    assert (project / "downloads/flickr8k/Flickr8k.token.txt").exists()


def test_invalid_settings_are_reported_without_traceback(project):
    project.update_settings(training__epoch=3, attribution__methods=["lime"])
    output = project.run_snakemake(expect_failure=True)
    assert "`training.epoch` is not a setting. Did you mean `training.epochs`?" in output
    assert "'lime' is not a method" in output
    assert "Traceback" not in output


def test_default_config_file_does_not_affect_other_studies(finished_project):
    recorded_settings = finished_project.read_record("train_captioner")["settings"]
    default_config = yaml.safe_load((finished_project / "config.yaml").read_text())
    assert recorded_settings["model"]["dropout"] == 0.5
    assert default_config["model"]["dropout"] != 0.5
