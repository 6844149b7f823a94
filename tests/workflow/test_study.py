"""The Python API and `xicpipe explain`, checked against a real study's files."""

import shutil
import subprocess
import sys
from unittest.mock import Mock

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from tests.explain.explorer_page import open_page
from tests.workflow.project import Project
from xicpipe import Study
from xicpipe.cli import app
from xicpipe.errors import InputError
from xicpipe.features.detectors import detr
from xicpipe.provenance.hashing import compute_stat_signature
from xicpipe.provenance.manifest import freeze_study
from xicpipe.study import region_backend

TEST_IMAGE_IDS = [f"test{index}.png" for index in range(6)]


@pytest.fixture(scope="module")
def study(finished_project):
    return Study(finished_project.study_directory)


def read_relevance(project, method, image_id):
    """Return the stored relevance of one image, as [words, regions]."""
    rows = pd.read_parquet(project.study_directory / "attributions" / method)
    return rows[rows.image_id == image_id].pivot_table("relevance", "position", "region").to_numpy()


def convert_to_tiff(project, image_id, output_path):
    """Save the same pixels under another file hash, so that the API must run the detector."""
    with Image.open(project / "data/images" / image_id) as image:
        image.save(output_path, "TIFF")
    return output_path


def assert_lrp_matches_stored(study, project, image_path, image_id):
    relevance = study.explain(image_path, ablate=False).relevance
    np.testing.assert_allclose(relevance, read_relevance(project, "lrp", image_id), atol=1e-4)


def test_image_by_id_or_path_matches_stored_results(study, finished_project, tmp_path):
    study_directory = finished_project.study_directory
    captions = pd.read_parquet(study_directory / "captions/test.parquet").caption
    assert study.caption(TEST_IMAGE_IDS) == list(captions)
    ablations = pd.read_parquet(study_directory / "evaluation/ablations")
    ablations = ablations.query("image_id == 'test1.png' & metric == 'logprob_drop'")
    copy_path = shutil.copy(finished_project / "data/images/test1.png", tmp_path / "holiday.png")

    for result in study.explain(["test1.png", copy_path], "all"):
        assert result.words == captions[1].split()
        assert list(result.by_method) == ["lrp", "lime_5", "random"]
        assert result.relevance.shape == (len(result.words), 8)
        assert result.boxes.shape == (len(result.labels), 4)
        for method, relevance in result.by_method.items():
            expected = read_relevance(finished_project, method, "test1.png")
            np.testing.assert_allclose(relevance, expected, atol=1e-4)
        key_columns = ["method", "position", "table", "k", "magnitude"]
        merged = ablations.merge(result.ablations, on=key_columns)
        assert len(merged) == ablations.value.count() > 0
        np.testing.assert_allclose(merged.value, merged.logprob_drop, atol=1e-3)


def test_new_images_run_through_detector_of_study(study, finished_project, tmp_path):
    image_ids = ["test0.png", "test1.png", "train3.png"]
    new_paths = [
        convert_to_tiff(finished_project, image_id, tmp_path / f"{image_id}.tif")
        for image_id in image_ids
    ]
    mixed_captions = study.caption([new_paths[0], image_ids[2], *new_paths])
    assert mixed_captions == study.caption([image_ids[0], image_ids[2], *image_ids])
    assert len(set(study.caption(new_paths))) == 2
    assert_lrp_matches_stored(study, finished_project, new_paths[1], image_ids[1])

    # The study itself did not run this method.
    by_path, by_id = study.explain([new_paths[1], image_ids[1]], "occlusion")
    np.testing.assert_allclose(by_path.boxes, by_id.boxes, atol=1e-3)
    np.testing.assert_allclose(by_path.relevance, by_id.relevance, atol=1e-4)
    assert by_path.labels == by_id.labels
    assert by_path.references == []


def test_shard_can_be_opened_after_api_has_read_it(study, finished_project):
    result = study.explain("test1.png", ablate=False)
    with h5py.File(finished_project.study_directory / "features/test-000.h5") as shard:
        assert (shard["boxes"][1] == result.boxes).all()


def test_captioner_and_detector_are_loaded_once(finished_project, tmp_path, monkeypatch):
    load_model = Mock(wraps=region_backend.load_model)
    load_detector = Mock(wraps=detr.load_detector)
    monkeypatch.setattr(region_backend, "load_model", load_model)
    monkeypatch.setattr(detr, "load_detector", load_detector)
    study = Study(finished_project.study_directory)
    new_path = convert_to_tiff(finished_project, "test0.png", tmp_path / "new.tif")
    assert study.caption(new_path) == study.explain(new_path, ablate=False).caption
    load_model.assert_called_once()
    load_detector.assert_called_once()


def test_table_equals_stored_file(study, finished_project):
    expected = finished_project.read_table("faithfulness")
    pd.testing.assert_frame_equal(study.table("faithfulness"), expected)


@pytest.mark.parametrize(
    ("call_api", "message"),
    [
        (lambda study: study.table("corelation"), "table `corelation`. Did you mean `correlation`"),
        (lambda study: study.explain("test1.png", "oclusion"), "`oclusion`. Did .* `occlusion`"),
        (lambda study: study.caption("tset1.png"), "tset1.png is neither .* mean `test1.png`"),
        (lambda study: study.caption(139), "139 is neither a file"),
        (lambda study: study.caption("x" * 5000), "is neither a file"),
        (lambda study: study.caption(study.directory / "study.jsn"), "Did you mean `.*study.json`"),
        (lambda study: study.caption(study.directory / "study.json"), "cannot be read as an image"),
        (lambda study: study.caption(study.directory), "is a directory"),
        (lambda study: study.caption("test1.png", style="funny"), "has no stylish captioner"),
        (
            lambda study: study.explain("test1.png").save(study.directory / "x.html"),
            "is inside the study",
        ),
        (lambda study: Study(study.directory.with_name("tinny")), "Did you mean `.*tiny`"),
    ],
)
def test_invalid_argument_raises_single_line_error(study, call_api, message):
    with pytest.raises(InputError, match=message) as error_info:
        call_api(study)
    assert "\n" not in str(error_info.value)


def test_moved_frozen_study_uses_recorded_settings_and_writes_nothing(project, tmp_path):
    study_directory = project.study_directory
    project.update_settings(
        decoding__max_words=2, attribution__lrp__epsilon=5, features__detector__regions=4
    )
    # Simulate a run that saved the new settings, and was interrupted before its first job.
    project.replace_text(study_directory / "study.json", '"epsilon": 0.01', '"epsilon": 5')
    project.replace_text(study_directory / "study.json", '"max_words": 20', '"max_words": 2')
    freeze_study(study_directory)
    moved_directory = study_directory.rename(tmp_path / "elsewhere")
    original_signature = compute_stat_signature(moved_directory)

    study = Study(moved_directory)
    study_directory.symlink_to(moved_directory)  # for `read_relevance`
    new_path = convert_to_tiff(project, "test0.png", tmp_path / "new.tif")
    assert_lrp_matches_stored(study, project, new_path, "test0.png")
    assert compute_stat_signature(moved_directory) == original_signature


def test_changed_weights_are_rejected_and_changed_image_only_warns(
    project, finished_project, tmp_path, caplog
):
    study_directory = project.study_directory
    manifest_path = study_directory / "study.json"
    manifest_text = manifest_path.read_text()
    manifest_path.write_text(manifest_text.replace(str(finished_project.directory), "/missing"))
    new_path = convert_to_tiff(project, "test0.png", tmp_path / "new.tif")
    shutil.copy(project / "data/images/test1.png", project / "data/images/test0.png")
    assert Study(study_directory).explain("test0.png", ablate=False).image is None
    assert "is missing or has changed" in caplog.text

    (project / "timm/README.md").write_text("edited")
    with pytest.raises(InputError, match="timm does not match its recorded hash"):
        Study(study_directory).caption(new_path)
    with (study_directory / "models/captioner.safetensors").open("ab") as file:
        file.write(b" ")
    with pytest.raises(InputError, match=r"safetensors .*does not match its recorded hash"):
        Study(study_directory).caption("test1.png")


def test_shard_modified_while_study_is_open_is_rejected(project):
    study = Study(project.study_directory)
    assert study.caption("train3.png")
    for shard_path in project.study_directory.glob("features/train-*"):
        with h5py.File(shard_path, "r+") as shard:
            shard["features"][...] = 0
    with pytest.raises(InputError, match="open it again"):
        study.caption("train3.png")


def test_explain_command_writes_page_and_figure(finished_project, browser, tmp_path):
    file_name = "<b>\"$\\x$'&.png"
    image_path = convert_to_tiff(finished_project, "test1.png", tmp_path / file_name)

    def run_explain(output_path, *options):
        arguments = [image_path, "test0.png", "--study", finished_project.study_directory]
        arguments += ["--out", output_path, *options]
        return CliRunner().invoke(app, ["explain", *map(str, arguments)])

    page_result = run_explain(tmp_path / "a.html", "--method", "lrp", "--method", "attention")
    figure_result = run_explain(tmp_path / "a.png")
    expected_line = f"{file_name}: the cat sleeps in the sun\n"
    for result in [page_result, figure_result]:
        assert result.stdout.startswith(expected_line), result.exception
    with open_page(browser, tmp_path / "a.html") as page:
        assert page.inner_text("#name") == file_name
        assert page.locator("figcaption").all_text_contents() == ["lrp", "attention"]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "is one of the input images" in str(run_explain(image_path).exception)


def test_cli_imports_no_numerical_library_at_startup():
    code = "import sys, xicpipe.cli; print(*{'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


@pytest.mark.slow
def test_reused_features_and_reused_custom_model_explain_new_images(project, tmp_path):
    model_config = {"class": "transformer:Transformer", "folder": "examples"}
    project.update_settings(
        study="custom",
        stages=["attribution"],
        features__from="results/tiny",
        model=model_config | {"options": {"size": 16}},
        training__epochs=30,
        attribution__methods=["lrp", "occlusion"],
    )
    project.run_snakemake("results/custom/report/explorer.html")
    project.update_settings(study="reused", model=model_config | {"from": "results/custom"})
    project.run_snakemake("results/reused/attributions/occlusion/000.parquet")

    moved_project = Project(project.directory.rename(tmp_path / "moved"))
    new_path = convert_to_tiff(moved_project, "test1.png", tmp_path / "new.tif")
    result = Study(moved_project.study_directory).explain(new_path)
    expected = read_relevance(moved_project, "occlusion", "test1.png")
    np.testing.assert_allclose(result.relevance, expected, atol=1e-3)
    assert "sleeps" in result.words  # a word of two tokens


def test_table_of_previous_captioner_is_rejected(project, finished_project):
    project.update_settings(training__epochs=1)
    project.run_snakemake("--until", "train_captioner")
    message = r"influence\.parquet was computed from an earlier models/"
    with pytest.raises(InputError, match=message):
        Study(project.study_directory).table("influence")
    exit_code, output = project.run_cli(
        "compare", finished_project.study_directory, project.study_directory
    )
    assert exit_code == 1
    assert "caption_quality.parquet was computed from an earlier models/" in output
