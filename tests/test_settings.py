"""The shipped configs, the resources that follow from settings, and settings errors."""

import runpy

import pytest
import yaml

from xicpipe.errors import InputError
from xicpipe.provenance.fingerprint import WORKFLOW_ROOT
from xicpipe.settings import load_settings
from xicpipe.workflow.layout import StudyLayout
from xicpipe.workflow.resources import build_resource_requests
from xicpipe.workflow.stages.registry import create_steps, list_selected_steps

MINIMAL_CONFIG = {"study": "a", "data": {"name": "scenes"}}
CONFIG_PATHS = [WORKFLOW_ROOT / "config.yaml", *sorted(WORKFLOW_ROOT.glob("configs/*"))]


def load_layout(config_path, **overrides):
    config = yaml.safe_load((WORKFLOW_ROOT / config_path).read_text()) | overrides
    return StudyLayout(load_settings(config), WORKFLOW_ROOT / "none")


def get_requests(layout, step_name):
    return build_resource_requests(layout, create_steps(layout)[step_name])


@pytest.mark.parametrize("config_path", CONFIG_PATHS, ids=lambda path: path.name)
def test_each_config_names_its_study_and_has_resources_for_every_rule(config_path):
    layout = load_layout(config_path, scores={"spice": False})  # SPICE needs more memory.
    assert layout.settings.study == config_path.stem.replace("config", "scenes")
    steps = create_steps(layout)
    for name in list_selected_steps(layout):
        requests = build_resource_requests(layout, steps[name])
        assert 0 < requests["runtime"]({}, attempt=1) <= requests["runtime"]({}, attempt=2)
        assert 0 < requests["mem_mb"]({}, attempt=1) <= (10_000 if "2mt" in name else 8000)


def test_resources_depend_on_study_size_and_device():
    small = get_requests(load_layout("configs/flickr8k.yaml"), "sweep")
    large = get_requests(load_layout("configs/coco2017.yaml"), "sweep")
    assert large["runtime"]({}, attempt=1) > 2 * small["runtime"]({}, attempt=1)
    assert "gpu" not in large
    cuda_layout = load_layout("configs/coco2017.yaml", device="cuda")
    assert get_requests(cuda_layout, "sweep")["gpu"] == 1
    assert "gpu" not in get_requests(cuda_layout, "score_sweep")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"study": "../up"}, "`study`"),
        ({"beam": 3}, "`beam` is not a setting. It belongs in another section"),
        ({"influence": {"relative": [1, 1]}}, "listed twice"),
        ({"influence": {"relative": [float("nan")]}}, "`influence.relative.0`"),
        ({"data": {"name": "flickr8k"}, "stages": ["style"]}, "has one style"),
        (
            {"data": {"name": "scene"}},
            r"settings: `data.name`: scene is not a valid value. Did you mean `scenes`\?$",
        ),
        (
            {"features": {"detector": {"name": "deter"}}},
            "deter is not a valid value. Did you mean `detr`",
        ),
        ({"features": {"detector": {"name": "detr", "region": 1}}}, "`features.detector.region` "),
        ({"attribution": {"methods": ["oclusion"]}}, r"method. Did you mean `occlusion`\?$"),
        ({"influence": {"components": ["vf"]}}, "vf is not a component. Did you mean `VF`"),
        ({"influence": {"absolute": {"HY": [1]}}}, "HY is not a component"),
        ({"model": {"class": "a:B"}}, "list the latents of your captioner"),
        ({"model": {"class": "a:B", "hidden": 1}}, "`model.hidden` is not a setting"),
    ],
)
def test_error_names_the_invalid_setting(overrides, message):
    with pytest.raises(InputError, match=message):
        load_settings(MINIMAL_CONFIG | overrides)


def test_output_directory_inside_the_data_directory_is_rejected():
    layout = load_layout("configs/flickr8k.yaml", data={"name": "flickr8k", "folder": "."})
    with pytest.raises(InputError, match=r"is inside `data\.folder`"):
        create_steps(layout)["prepare"].get_external_inputs()


def test_settings_page_is_up_to_date():
    page = runpy.run_path(WORKFLOW_ROOT / "docs/make_settings.py")["render_page"]()
    assert (WORKFLOW_ROOT / "docs/settings.md").read_text(encoding="utf-8") == page
