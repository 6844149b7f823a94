"""The papers' configs at a reduced size, with data from a loopback server that fails at first."""

from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.data import releases
from tests.data.server import run_server
from tests.workflow.project import REPOSITORY_ROOT, TINY_CONFIG, Project
from xicpipe.errors import InputError
from xicpipe.settings import load_settings
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.stages.registry import create_steps

NO_PROXY = {"no_proxy": "127.0.0.1"}
COMMON_OVERRIDES = {
    "threads": 1,
    "features": TINY_CONFIG["features"] | {"shards": {"train": 1, "val": 1, "test": 1}},
    "scores__spice": False,
    "intervals__resamples": 100,
}
ADA_LSTM_OVERRIDES = {
    "model__hidden": 16,
    "model__embedding": 16,
    "model__attention": 16,
    "training": TINY_CONFIG["training"],
    "influence": TINY_CONFIG["influence"] | {"seeds": 1},
    "attribution__methods": ["lime_5"],
}
STYLE_OVERRIDES = {
    "data__accept_yfcc_terms": True,
    "style__models": ["3m", "2mt"],
    "style__grid": {"encoder": "timm", "pixels": 64, "side": 2},
    "style__three_m__model": {"hidden": 16, "embedding": 16, "attention": 8, "min_count": 1},
    "style__three_m__training__learning_rate": 0.02,
    "style__two_mt__model": {"weights": None, "layers": 1, "hidden": 16, "heads": 2},
    "style__two_mt__training__learning_rate": 0.02,
}


def read_shipped_config(name):
    return yaml.safe_load((REPOSITORY_ROOT / f"configs/{name}.yaml").read_text())


def resolve_prepare_inputs(name, **data_settings):
    """Return the external inputs of the rule `prepare`, for a shipped config."""
    config = read_shipped_config(name)
    config["data"] |= data_settings
    layout = StudyLayout(load_settings(config), Path("results", name))
    return create_steps(layout)["prepare"].get_external_inputs()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coco2017", "flickr30k", "personality"])
def test_config_runs_from_download_to_tables(name, tmp_path, pretrained_directories):
    is_stylish = name == "personality"
    project = Project(tmp_path, read_shipped_config(name))
    project.copy_directories(pretrained_directories)
    project.update_settings(**COMMON_OVERRIDES)
    project.update_settings(**(STYLE_OVERRIDES if is_stylish else ADA_LSTM_OVERRIDES))
    if name == "flickr30k":
        releases.write_flickr30k_images(project / "flickr30k-images")
    with run_server() as server:
        data = releases.serve_dataset(server, name)
        project.update_settings(data__mirror=data["mirror"], data__checksums=data["checksums"])
        failing_paths = list(server.files)[:2]
        server.failures = {path: ["disconnected", 404, "corrupted"] for path in failing_paths}
        server.files.pop(releases.get_image_url_path(3), None)
        project.run_snakemake("fetch", cores=1, env=NO_PROXY)
        assert not any(server.failures.values())

    project.run_snakemake()  # The server has stopped, so this run downloads nothing.
    dataset = pd.read_parquet(project.study_directory / "dataset.parquet")
    assert dataset.image_id.nunique() == (35 if is_stylish else 36)
    score_tables = ["caption_quality", "influence", "faithfulness"]
    for table_name in ["style_quality"] if is_stylish else score_tables:
        assert project.read_table(table_name).value.max() > 0
    assert len(project.read_table("error_trees" if is_stylish else "feature_ablation"))
    assert project.audit_study()["holds"]
    assert project.plan_jobs() == set()


def test_image_download_requires_accepted_terms():
    with pytest.raises(InputError, match=r"set `data\.accept_yfcc_terms: true`"):
        resolve_prepare_inputs("personality")
    full_inputs = resolve_prepare_inputs("personality", accept_yfcc_terms=True, limit={})
    trial_inputs = resolve_prepare_inputs("personality", accept_yfcc_terms=True, limit={"train": 9})
    assert full_inputs["missing_list_path"] != trial_inputs["missing_list_path"]


def test_download_with_custom_checksums_is_not_used_as_published_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"Did you mean `val2017\.zip`"):
        resolve_prepare_inputs("coco2017", checksums={"val2017": f"md5:{'0' * 32}"})

    project = Project(tmp_path, read_shipped_config("coco2017"))
    with run_server() as server:
        data = releases.serve_dataset(server, "coco2017")
        project.update_settings(
            data__mirror=data["mirror"], data__checksums=data["checksums"], features={}
        )
        project.run_snakemake("downloads/coco2017", cores=1, env=NO_PROXY)
    assert resolve_prepare_inputs("coco2017", **data) == {}
    with pytest.raises(InputError, match=r"fetched with other `data\.checksums`"):
        resolve_prepare_inputs("coco2017")
