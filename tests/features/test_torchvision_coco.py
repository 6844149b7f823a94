"""The torchvision_coco backend, compared with torchvision's inference on random weights."""

import re

import numpy as np
import pytest
import torch
from torchvision.models import get_model, get_model_weights
from torchvision.transforms.functional import to_tensor

from tests.features import bottom_up, samples
from xicpipe.features.detectors.torchvision_coco import load_detector
from xicpipe.features.extraction import DetectorFiles
from xicpipe.features.model_zoo import TORCHVISION_URLS, get_file_name
from xicpipe.features.settings import TorchvisionCocoConfig
from xicpipe.runtime import Runtime


def test_model_zoo_urls_match_torchvision():
    expected_urls = {name: get_model_weights(name)["COCO_V1"].url for name in TORCHVISION_URLS}
    assert expected_urls == TORCHVISION_URLS


def create_random_state_dict(model_name):
    """Return random weights with the keys of the published file, which predate a renaming."""
    initial_state = get_model(model_name, weights=None, weights_backbone=None).state_dict()
    shapes = {key: value.shape for key, value in initial_state.items() if value.ndim}
    state_dict = {
        key: torch.tensor(values) * (4 if key.endswith("box_head.fc7.weight") else 1)
        for key, values in bottom_up.create_random_weights(shapes).items()
    }
    if "v2" in model_name:
        return state_dict
    wrapped_layer_pattern = r"(rpn\.head\.conv|fpn\.\w+_blocks\.\d)(\.0)+"
    return {re.sub(wrapped_layer_pattern, r"\1", key): value for key, value in state_dict.items()}


@pytest.mark.parametrize(
    "model_name",
    [
        pytest.param(name, marks=pytest.mark.slow) if "resnet" in name else name
        for name in TORCHVISION_URLS
    ],
)
def test_detections_match_torchvision(model_name, tmp_path, monkeypatch):
    # torchvision finds the file in its download cache, and so downloads nothing.
    weights_path = tmp_path / "hub" / "checkpoints" / get_file_name(TORCHVISION_URLS[model_name])
    weights_path.parent.mkdir(parents=True)
    torch.save(create_random_state_dict(model_name), weights_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    reference_model = get_model(
        model_name,
        weights="COCO_V1",
        min_size=96,
        rpn_post_nms_top_n_test=30,
        box_score_thresh=0.02,
        box_detections_per_img=9999,
    ).eval()
    config = TorchvisionCocoConfig(
        name="torchvision_coco",
        model=model_name,
        pixels=96,
        proposals=30,
        thresholds=[0.02],
        overlaps=[0.5],
        regions=9999,
    )
    detector = load_detector(config, DetectorFiles(weights_path), Runtime())

    [image] = samples.load_sample_images(1)
    [regions] = detector.detect_regions([image])
    with torch.no_grad():
        [expected] = reference_model([to_tensor(image)])

    categories = np.array(get_model_weights(model_name)["COCO_V1"].meta["categories"])
    expected_names = categories[expected["labels"]]
    is_valid = expected_names != "N/A"
    assert len(detector.class_names) == 80
    assert is_valid.sum() > 5
    names = [detector.class_names[label] for label in regions.labels]
    assert names == list(expected_names[is_valid])
    torch.testing.assert_close(regions.boxes, expected["boxes"][is_valid], atol=1e-2, rtol=0)
    torch.testing.assert_close(regions.scores, expected["scores"][is_valid], atol=1e-5, rtol=0)
