"""The DETR backend and the timm encoder, with tiny random models."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import roi_align
from transformers import DetrForObjectDetection

from xicpipe.errors import InputError
from xicpipe.features.detectors.detr import fuse_batch_norms
from xicpipe.features.geometry import create_grid_cells
from xicpipe.features.grid import TimmEncoder
from xicpipe.features.loader import load_recorded_detector
from xicpipe.features.settings import DetrConfig, GridConfig
from xicpipe.runtime import Runtime


def create_noise_image(seed, width=90, height=60):
    pixels = np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
    return Image.fromarray(pixels)


@torch.no_grad()
def test_pooled_features_equal_roi_align_means(pretrained_directories):
    _, encoder_directory = pretrained_directories
    encoder = TimmEncoder(encoder_directory, 160, torch.device("cpu"))
    images = [create_noise_image(0)]
    boxes = create_grid_cells([1, 3]) * 0.9
    feature_maps = encoder.compute_feature_maps(images)
    bins = roi_align(feature_maps, [boxes], 4, feature_maps.shape[2], 2, aligned=True)
    torch.testing.assert_close(encoder.pool_boxes(images, [boxes])[0], bins.mean((2, 3)))


@pytest.mark.parametrize(("threshold", "detection_count"), [(0, 4), (0.99, 0)])
def test_detr_appends_grid_cells_and_is_batch_invariant(
    pretrained_directories, threshold, detection_count
):
    config = DetrConfig(detector_pixels=48, encoder_pixels=64, threshold=threshold, detections=4)
    settings = {"detector": config.model_dump(mode="json")}
    detector = load_recorded_detector(settings, pretrained_directories, Runtime())
    images = [
        create_noise_image(0),
        create_noise_image(1, width=20, height=300),
        create_noise_image(2),
        create_noise_image(3, width=50, height=50),
    ]
    batch_regions = detector.detect_regions(images)
    first_regions = batch_regions[0]
    assert first_regions.features.shape == (36, detector.feature_dim)
    assert (first_regions.labels[:detection_count] >= 0).all()
    cells = create_grid_cells([3, 4, 5])[: 36 - detection_count] * torch.tensor([90, 60, 90, 60])
    assert sorted(first_regions.boxes[detection_count:].tolist()) == sorted(cells.tolist())
    for image, regions in zip(images, batch_regions, strict=True):
        [expected] = detector.detect_regions([image])
        torch.testing.assert_close(regions, expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_fusing_batch_norms_preserves_the_backbone_output(pretrained_directories):
    detr_directory, _ = pretrained_directories
    model = DetrForObjectDetection.from_pretrained(detr_directory)
    for name, buffer in model.named_buffers():
        if "normalization" in name:
            buffer.uniform_(0.5, 2)
    pixels = torch.randn(1, 3, 40, 40)
    pixel_mask = torch.ones(1, 40, 40)
    expected = model.model.backbone(pixels, pixel_mask)
    fuse_batch_norms(model)
    assert "FrozenBatchNorm" not in str(model)
    actual = model.model.backbone(pixels, pixel_mask)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_grid_record_loads_a_detector_of_the_full_image_and_its_cells(pretrained_directories):
    _, encoder_directory = pretrained_directories
    grid = GridConfig(pixels=64, side=2).model_dump()
    settings = {"grid": grid, "backend": "xicpipe.features.grid"}
    detector = load_recorded_detector(settings, [encoder_directory], Runtime())
    [regions] = detector.detect_regions([create_noise_image(0)])
    assert regions.features.shape == (detector.max_regions, detector.feature_dim)
    assert regions.boxes[:3].tolist() == [[0, 0, 90, 60], [0, 0, 45, 30], [45, 0, 90, 30]]
    with pytest.raises(InputError, match="`backend` is json"):
        load_recorded_detector(settings | {"backend": "json"}, [encoder_directory], Runtime())
