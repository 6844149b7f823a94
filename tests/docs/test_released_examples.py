"""Every Python example of xicpipe 0.1.0's docs and `examples/` runs unchanged.

`release-0.1.0/` holds verbatim copies, each named after its page. Never edit them: a failure here
means that a released name changed.
"""

import runpy
import shutil
import tempfile
import webbrowser
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.programs import require_program
from tests.upgrade.released_studies import unpack_released_project
from tests.workflow.project import Project
from xicpipe import Study
from xicpipe.metrics.corpus import METRICS
from xicpipe.report.error_trees import render
from xicpipe.study.result import save

RELEASE_DIRECTORY = Path(__file__).with_name("release-0.1.0")


def run_example(name, **variables):
    """Execute a code block with `variables` predefined, and return its global variables."""
    return runpy.run_path(str(RELEASE_DIRECTORY / f"{name}.py.txt"), init_globals=variables)


def install_released_examples(project):
    """Replace the project's `examples/` by that of 0.1.0."""
    shutil.rmtree(project / "examples")
    (project / "examples").mkdir()
    for path in RELEASE_DIRECTORY.glob("examples/*.txt"):
        shutil.copy(path, project / "examples" / path.stem)


def rename_study(project, name):
    project.study_directory.rename(project / "results" / name)
    project.update_settings(study=name)


@pytest.fixture
def project(finished_project, tmp_path, monkeypatch):
    """Return a copy of the tiny study as the working directory, with the docs' two images."""
    project = finished_project.copy_to(tmp_path / "project")
    shutil.copy(project / "data/images/test0.png", project / "dog.jpg")
    shutil.copy(project / "data/images/test1.png", project / "beach.jpg")
    monkeypatch.chdir(project.directory)
    return project


@pytest.fixture
def scenes_directory(tmp_path, monkeypatch):
    """Return `results/scenes` in the working directory: a study with every stage."""
    project = unpack_released_project(tmp_path / "project", "complete")
    monkeypatch.chdir(project.directory)
    return project.study_directory.rename(project / "results/scenes")


def test_explain_page_python_example(project, tmp_path, monkeypatch):
    rename_study(project, "flickr8k")
    open_browser = Mock(return_value=True)
    monkeypatch.setattr(webbrowser, "open", open_browser)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # `show` leaves a file there.
    result = run_example("explain-python")["result"]
    assert "dog" in result.words
    open_browser.assert_called_once()
    assert (project / "dog.pdf").read_bytes().startswith(b"%PDF")

    save([result, result], project / "both.html")  # The page's text names this function.
    assert "dog.jpg" in (project / "both.html").read_text()


def test_explain_page_styles_example(scenes_directory):
    shutil.copy(min(scenes_directory.glob("scenes/pictures/*")), "picture.png")
    study = run_example("explain-styles", Study=Study)["study"]
    assert "romantic" in study.styles
    assert {"3m", "2mt"} <= set(study.models)


def test_files_page_example(scenes_directory):
    variables = run_example("files")
    assert {"component", "sigma", "metric", "value"} <= set(variables["influence"].columns)
    assert variables["lrp"].relevance.abs().sum() > 0


@pytest.mark.slow
def test_custom_method_page_and_tutorial_examples(project, capsys):
    rename_study(project, "own")
    shutil.copy(RELEASE_DIRECTORY / "own-method.py.txt", project / "rise.py")
    project.update_settings(attribution__own={"rise": {"options": {"samples": 100}}})
    project.run_snakemake("results/own/tables/versus_random.parquet")
    result = run_example("tutorial")["result"]
    assert "rise" in capsys.readouterr().out

    rows = pd.read_parquet(project.study_directory / "attributions/rise")
    expected = rows.relevance[rows.image_id == "test0.png"]
    assert expected.abs().sum() > 0
    np.testing.assert_allclose(result.relevance.ravel(), expected, atol=1e-4)


@pytest.mark.slow  # It loads METEOR.
def test_scores_page_example():
    require_program("java")
    variables = run_example("scores")
    table = variables["table"]
    assert len(table) == 2
    scores = variables["corpus"].scores(table.sum().to_numpy(), table.columns)
    assert set(scores) == set(METRICS)
    assert 0 < scores["METEOR"] < 1


def test_error_trees_page_example():
    require_program("java")
    nouns = ["dog", "cat", "ball", "tree", "boat", "kite", "horse", "bird"]
    styles = ["happy", "sad", "funny"]

    def generate(requests):
        """Caption every request correctly, except those for the cat and the boat."""
        return [
            "something is there"
            if request.image in ("cat", "boat")
            else f"a {request.style} {request.image} near the {request.dense}"
            for request in requests
        ]

    references = {
        split: {
            (noun, style): [f"a {style} {noun} near the {noun}"]
            for noun in split_nouns
            for style in styles
        }
        for split, split_nouns in {"val": nouns[:4], "test": nouns[4:]}.items()
    }
    dense = {noun: [f"a {noun}"] for noun in nouns}
    variables = run_example("error-trees", generate=generate, references=references, dense=dense)
    diagnosed = variables["diagnosed"]
    assert set(diagnosed.truth) == {"causal", "planted"}
    assert set(diagnosed.model) == {"mine"}
    assert callable(render)  # The page's text names this function.


@pytest.mark.slow
def test_example_captioner_and_method(project):
    install_released_examples(project)
    example_config = yaml.safe_load((project / "examples/transformer.yaml").read_text())
    project.update_settings(
        model=example_config["model"] | {"options": {"size": 16}},
        influence=example_config["influence"],
        training__epochs=15,
        attribution__own={"smoothgrad": {"folder": "examples", "options": {"samples": 2}}},
    )
    project.run_snakemake("results/tiny/attributions/smoothgrad/000.parquet")
    rows = pd.read_parquet(project.study_directory / "attributions/smoothgrad")
    assert rows.relevance.abs().sum() > 0
    result = Study(project.study_directory).explain("test0.png", "smoothgrad", ablate=False)
    expected = rows.relevance[rows.image_id == "test0.png"]
    np.testing.assert_allclose(result.relevance.ravel(), expected, atol=1e-4)


def test_example_config_is_planned_unchanged(tmp_path):
    install_released_examples(Project(tmp_path, {}))
    project = Project(tmp_path, config_file="examples/transformer.yaml")
    jobs = project.plan_jobs()
    assert {"train_captioner", "sweep hidden 000 000", "attribute occlusion 000"} <= jobs
