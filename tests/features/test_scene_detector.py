"""The scenes detector: its training, its region selection and its accuracy."""

import json
from typing import NamedTuple

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from sklearn.linear_model import Ridge, RidgeClassifier
from torchvision.ops import box_area, box_iou

from xicpipe.data.scenes.generation import generate_scenes
from xicpipe.data.sources.scenes import read_dataset, read_object_annotations
from xicpipe.errors import InputError
from xicpipe.features.detectors.torchvision import load_detector, select_detections
from xicpipe.features.detectors.torchvision_training import train_detector
from xicpipe.features.extraction import DetectorFiles, ImageRegions
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.settings import TorchvisionConfig
from xicpipe.runtime import Runtime

CONFIG = TorchvisionConfig(name="torchvision")
CAPTIONED_OBJECT_COUNT = 3  # Captions mention only an image's first three objects.


class ValidationResult(NamedTuple):
    objects: list
    regions: ImageRegions
    ious: torch.Tensor  # [objects, regions]


def list_image_paths(scenes_directory, split):
    return {
        example.image_id: scenes_directory / example.file
        for example in read_dataset(scenes_directory).examples
        if example.split == split
    }


@pytest.fixture(scope="module")
def tiny_scenes_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny_scenes")
    generate_scenes(directory, {"train": 3, "val": 3, "test": 0}, seed=1)
    return directory


@pytest.fixture(scope="module")
def scenes_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    generate_scenes(directory, {"train": 400, "val": 200, "test": 0}, seed=1)
    return directory


@pytest.fixture(scope="module")
def detector(scenes_directory, tmp_path_factory):
    """Return a detector trained for 350 steps. Every test that uses it is slow."""
    weights_path = tmp_path_factory.mktemp("detector") / "weights.safetensors"
    image_paths = list_image_paths(scenes_directory, "train")
    annotations = read_object_annotations(scenes_directory)
    train_detector(image_paths, annotations, 350, 1, Runtime(), weights_path)
    return load_detector(CONFIG, DetectorFiles(weights_path), Runtime())


@pytest.fixture(scope="module")
def validation_images(scenes_directory):
    image_paths = list_image_paths(scenes_directory, "val")
    return [Image.open(path).convert("RGB") for path in image_paths.values()]


@pytest.fixture(scope="module")
def validation_results(scenes_directory, detector, validation_images):
    annotations = read_object_annotations(scenes_directory)
    image_ids = list_image_paths(scenes_directory, "val")
    batch_regions = detector.detect_regions(validation_images)
    results = []
    for image_id, regions in zip(image_ids, batch_regions, strict=True):
        objects = annotations[image_id]
        true_boxes = torch.tensor([annotation.box for annotation in objects])
        results.append(ValidationResult(objects, regions, box_iou(true_boxes, regions.boxes)))
    return results


@pytest.mark.slow
def test_regions_have_a_fixed_count_and_descending_scores(detector, validation_results):
    for _, regions, _ in validation_results:
        assert regions.features.shape == (16, detector.feature_dim)
        assert regions.labels.dtype == torch.int64
        assert regions.scores.tolist() == sorted(regions.scores.tolist(), reverse=True)
        assert torch.equal(regions.labels == NO_LABEL, regions.scores == 0)


@pytest.mark.slow
def test_recall_of_captioned_objects_on_validation_images(detector, validation_results):
    is_detected = [
        (object_ious[regions.labels == detector.class_names.index(annotation.name)] >= 0.5).any()
        for objects, regions, ious in validation_results
        for annotation, object_ious in zip(objects[:CAPTIONED_OBJECT_COUNT], ious, strict=False)
    ]
    assert torch.stack(is_detected).float().mean() > 0.9


@pytest.mark.slow
def test_labeled_regions_overlap_objects_and_background_regions_do_not(validation_results):
    is_labeled = torch.cat([result.regions.labels != NO_LABEL for result in validation_results])
    max_ious = torch.cat([result.ious.amax(0) for result in validation_results])
    assert (max_ious[is_labeled] >= 0.5).float().mean() > 0.95
    assert (max_ious[~is_labeled] == 0).float().mean() > 0.9


@pytest.mark.slow
def test_background_features_have_much_smaller_norms_than_objects(validation_results):
    for _, regions, _ in validation_results:
        norms = regions.features.norm(dim=1)
        is_background = regions.labels == NO_LABEL
        assert 0 < 5 * norms[is_background].max() < norms[~is_background].min()


@pytest.mark.slow
def test_linear_probes_recover_class_color_and_size(validation_results):
    objects = []
    feature_rows = []
    for result in validation_results:
        objects += result.objects[:CAPTIONED_OBJECT_COUNT]
        feature_rows.append(result.regions.features[result.ious[:CAPTIONED_OBJECT_COUNT].argmax(1)])
    features = torch.cat(feature_rows).numpy()
    sizes = box_area(torch.tensor([annotation.box for annotation in objects])).sqrt().tolist()
    for probe, targets in [
        (RidgeClassifier(), [annotation.name for annotation in objects]),
        (RidgeClassifier(), [annotation.colour for annotation in objects]),
        (Ridge(), sizes),
    ]:
        probe.fit(features[:450], targets[:450])
        assert probe.score(features[450:], targets[450:]) > 0.8


@pytest.mark.slow
def test_regions_are_batch_invariant(detector, validation_images):
    images = [*validation_images[:8], validation_images[8].resize((300, 170))]
    for image, batched_regions in zip(images, detector.detect_regions(images), strict=True):
        [regions] = detector.detect_regions([image])
        torch.testing.assert_close(regions, batched_regions, atol=1e-3, rtol=1e-4)


@pytest.mark.slow
def test_boxes_are_in_image_pixels(detector, validation_images):
    image = validation_images[0]
    original, stretched = detector.detect_regions([image, image.resize((384, 256))])
    expected_box = original.boxes[:1] * torch.tensor([3, 2, 3, 2])
    assert box_iou(expected_box, stretched.boxes).max() > 0.8


@pytest.mark.slow
def test_blank_image_has_only_background_regions(detector):
    [regions] = detector.detect_regions([Image.new("RGB", (128, 128), (240, 240, 240))])
    assert regions.labels.tolist() == [NO_LABEL] * 16
    assert len(regions.boxes.unique(dim=0)) == 16
    assert regions.features.isfinite().all()


def test_overlapping_detections_reduce_to_the_top_scoring_one():
    prediction = {
        "boxes": torch.tensor([[0.0, 0, 40, 40], [2, 2, 44, 44], [0, 80, 40, 128]]),
        "labels": torch.tensor([1, 2, 3]),
        "scores": torch.tensor([0.5, 0.6, 0.9]),
    }
    detections = select_detections(prediction, 4)
    assert detections.labels.tolist() == [2, 1, NO_LABEL, NO_LABEL]
    assert detections.boxes[2:, 2].tolist() == [128, 128]
    assert select_detections(prediction, 1).labels.tolist() == [2]


def test_weights_depend_only_on_the_seed_and_the_training_images(tiny_scenes_directory, tmp_path):
    def train_to_bytes(image_paths, annotations, seed):
        train_detector(image_paths, annotations, 3, seed, Runtime(), tmp_path / "weights")
        return (tmp_path / "weights").read_bytes()

    image_paths = list_image_paths(tiny_scenes_directory, "train")
    annotations = read_object_annotations(tiny_scenes_directory)
    expected = train_to_bytes(image_paths, annotations, seed=1)
    reversed_paths = dict(reversed(image_paths.items()))
    training_annotations = {image_id: annotations[image_id] for image_id in image_paths}
    assert train_to_bytes(reversed_paths, training_annotations, seed=1) == expected
    assert train_to_bytes(image_paths, annotations, seed=2) != expected


def test_training_requires_annotated_images(tiny_scenes_directory, tmp_path):
    with pytest.raises(InputError, match="at least one training image"):
        train_detector({}, {}, 1, 1, Runtime(), tmp_path / "weights")
    image_paths = list_image_paths(tiny_scenes_directory, "val")
    with pytest.raises(InputError, match=r"val_00000\.png has no object annotations"):
        train_detector(image_paths, {}, 1, 1, Runtime(), tmp_path / "weights")


@pytest.mark.parametrize("metadata", [None, {"xicpipe": json.dumps({"format": 99})}])
def test_weights_of_an_unknown_format_are_rejected(tiny_scenes_directory, tmp_path, metadata):
    image_paths = list_image_paths(tiny_scenes_directory, "train")
    annotations = read_object_annotations(tiny_scenes_directory)
    train_detector(image_paths, annotations, 1, 1, Runtime(), tmp_path / "weights")
    save_file(load_file(tmp_path / "weights"), tmp_path / "other", metadata)
    with pytest.raises(InputError, match="no weights written by this or an earlier"):
        load_detector(CONFIG, DetectorFiles(tmp_path / "other"), Runtime())


@pytest.mark.parametrize("region_count", [0, 65])
def test_region_count_out_of_range_is_rejected(region_count):
    with pytest.raises(ValueError, match="regions"):
        TorchvisionConfig(name="torchvision", regions=region_count)
