"""The rules that import, download and extract region features."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.features import bottom_up, samples
from tests.programs import require_program
from tests.workflow.project import REPOSITORY_ROOT, Project, list_problems
from xicpipe.errors import InputError
from xicpipe.features import download
from xicpipe.features.model_zoo import get_url
from xicpipe.features.store import FeatureStore

SPLIT_NAMES = ["train", "dev", "test"]  # Each split has one image, named after the split.


def create_project(directory, detector, images, **data_settings):
    config = {
        "study": "source",
        "data": {"name": "flickr8k", "folder": "data", **data_settings},
        "features": {"detector": detector, "shards": {"train": 2, "val": 1, "test": 1}},
    }
    project = Project(directory, config)
    (project / "data/images").mkdir(parents=True)
    for split, image in zip(SPLIT_NAMES, images, strict=True):
        image.save(project / f"data/images/{split}.png")
        (project / f"data/Flickr_8k.{split}Images.txt").write_text(f"{split}.png")
    captions = "".join(f"{split}.png#0\tA dog.\n" for split in SPLIT_NAMES)
    (project / "data/Flickr8k.token.txt").write_text(captions)
    return project


def open_feature_store(project):
    return FeatureStore(sorted(project.study_directory.glob("features/*.h5")))


def assert_reused_features_are_equal(project):
    """Switch the project to a second study that reuses the first one's features."""
    source_store = open_feature_store(project)
    project.update_settings(study="reused", features__from="results/source")
    project.run_snakemake("features", cores=1)
    reused_store = open_feature_store(project)
    assert reused_store.class_names == source_store.class_names
    assert reused_store.attribute_names == source_store.attribute_names
    for field_name in ["features", "labels", "attributes", "attribute_scores"]:
        np.testing.assert_array_equal(
            reused_store.read_field(field_name, source_store.image_ids),
            source_store.read_field(field_name, source_store.image_ids),
        )


@pytest.fixture
def mirror(tmp_path):
    """Serve an empty `.directory` on the loopback interface, at `.url`."""
    directory = tmp_path / "mirror"
    directory.mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(directory=directory, url=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


@pytest.mark.slow
def test_imported_features_track_their_file_and_can_be_reused(tmp_path):
    classes_path, attributes_path = bottom_up.write_name_lists(tmp_path)
    detector = {
        "name": "imported",
        "layout": "lxmert",
        "files": "rows.tsv",
        "classes": str(classes_path),
        "attributes": str(attributes_path),
    }
    project = create_project(tmp_path / "a project", detector, [Image.new("RGB", (50, 40))] * 3)
    rows = [samples.create_random_row(seed) for seed in range(3)]
    lines = [
        samples.format_tsv_line("lxmert", *pair) for pair in zip(SPLIT_NAMES, rows, strict=True)
    ]
    (project / "rows.tsv").write_text("".join(lines))
    project.run_snakemake("features", cores=1)
    image_ids = [f"{split}.png" for split in SPLIT_NAMES]
    top_scores = open_feature_store(project).read_field("scores", image_ids)[:, 0]
    assert list(top_scores) == [row["scores"].max() for row in rows]
    (project / "rows.tsv").touch()
    assert project.plan_jobs("features") == set()

    swapped_project = project.copy_to(tmp_path / "swapped")
    (swapped_project / "data/Flickr_8k.devImages.txt").write_text("test.png")
    (swapped_project / "data/Flickr_8k.testImages.txt").write_text("dev.png")
    assert swapped_project.plan_jobs("features") == {"prepare", "import_features", "features"}

    new_line = samples.format_tsv_line("lxmert", "train", samples.create_random_row(9))
    project.replace_text("rows.tsv", lines[0], new_line)
    assert project.plan_jobs("features") == {"import_features", "features"}
    report = project.audit_study()
    assert len(report["problems"]) == 1
    assert list_problems(report) == {("changed", str(project / "rows.tsv"))}

    assert_reused_features_are_equal(project)
    unlabeled_detector = {"name": "imported", "layout": "npz", "files": "absent"}
    project.update_settings(features__detector=unlabeled_detector)
    assert "have labels, unlike" in project.run_snakemake("features", expect_failure=True)


def test_download_must_match_digest_in_its_file_name(tmp_path, mirror, monkeypatch):
    file_name = "model_final_280758.pkl"
    (mirror.directory / file_name).write_text("other bytes")
    with pytest.raises(InputError, match=r"md5 is .* not start with 280758"):
        download.download_detector_file(file_name, tmp_path / "cache", mirror.url)

    (mirror.directory / file_name).write_text("valid")
    digest_prefix = hashlib.md5(b"valid").hexdigest()[:6]
    monkeypatch.setitem(download.DIGESTS, get_url(file_name), ("md5", digest_prefix))
    path = download.download_detector_file(file_name, tmp_path / "cache", mirror.url)
    assert path.read_text() == "valid"


def test_conda_entry_point_imports_no_package_that_is_installed_beside_xicpipe(tmp_path):
    for package in ["xicpipe", "workflow_scripts"]:
        shutil.copytree(REPOSITORY_ROOT / package, tmp_path / package)
    (tmp_path / "Snakefile").touch()
    (tmp_path / "filelock.py").write_text("raise SystemExit('imported from the outer environment')")
    spec_path = tmp_path / "job.json"
    spec_path.write_text("{}")
    command = [sys.executable, "-I", tmp_path / "xicpipe/workflow/conda_entry_point.py", spec_path]
    process = subprocess.run(command, env={"PYTHONPATH": tmp_path}, capture_output=True, text=True)
    assert f"{tmp_path}/xicpipe/workflow/job.py" in process.stderr
    assert "validation errors for JobSpec" in process.stderr


@pytest.mark.skipif(bool(importlib.util.find_spec("detectron2")), reason="detectron2 is installed")
def test_no_job_starts_without_conda_or_detectron2(tmp_path, mirror):
    project = create_project(
        tmp_path, {"name": "detectron2"}, samples.load_sample_images(3), mirror=mirror.url
    )
    assert "add `--sdm conda`" in project.run_snakemake("features", expect_failure=True)
    assert not any(tmp_path.glob("results/**/*.log"))
    assert not any(tmp_path.glob("downloads/**/*.log"))


@pytest.mark.conda
def test_visual_genome_detector_is_downloaded_and_runs_under_conda(tmp_path, mirror):
    require_program("conda")
    weights_path = mirror.directory / "faster_rcnn_from_caffe_attr.pkl"
    weights = bottom_up.create_random_weights(bottom_up.get_weight_shapes())
    bottom_up.save_weights(weights, weights_path)
    bottom_up.write_name_lists(mirror.directory)
    detector = {"name": "detectron2", "pixels": 128, "proposals": 6, "thresholds": [0.01]}
    project = create_project(
        tmp_path / "project", detector, samples.load_sample_images(3), mirror=mirror.url
    )
    (project / "yacs.py").write_text("raise SystemExit('imported from the outer environment')")
    conda_prefix = Path(os.environ.get("SNAKEMAKE_CONDA_PREFIX", tmp_path / "conda"))
    conda_options = ["--sdm", "conda", "--conda-prefix", conda_prefix]
    project.run_snakemake("features", *conda_options, cores=1, forked=False)

    store = open_feature_store(project)
    assert len(store.class_names) == 1600
    assert len(store.attribute_names) == 400
    assert store.feature_dim == 2048
    assert store.read_field("attribute_scores", store.image_ids)[:, 0].min() > 1 / 400
    versions = project.read_record("extract-000-test")["versions"]
    for package in ["detectron2", "numpy", "python"]:
        assert any(conda_prefix.glob(f"*/conda-meta/{package}-{versions[package]}-*"))
    assert "snakemake" not in versions
    assert project.audit_study()["holds"]
    assert "Nothing to be done" in project.run_snakemake("features")
    assert_reused_features_are_equal(project)
