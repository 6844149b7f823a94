"""The detectron2 backend. These tests require an environment such as envs/xicpipe.yaml."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.features import bottom_up, samples
from xicpipe.data.images import open_image
from xicpipe.errors import InputError
from xicpipe.features.extraction import DetectorFiles
from xicpipe.features.model_zoo import DETECTRON2_URLS, VISUAL_GENOME
from xicpipe.features.settings import Detectron2Config
from xicpipe.runtime import Runtime

pytest.importorskip("detectron2")
from xicpipe.features.detectors import detectron2 as backend

PUBLISHED_WEIGHTS_PATH = Path(
    os.environ.get("XICPIPE_VG_WEIGHTS", "downloads/detectors/faster_rcnn_from_caffe_attr.pkl")
)


def create_config(**overrides):
    return Detectron2Config(name="detectron2", **{"pixels": 128, "proposals": 6} | overrides)


def get_state_shapes(model):
    return {key: tuple(value.shape) for key, value in model.state_dict().items()}


def load_visual_genome_detector(weights, directory, **overrides):
    """Write `weights` and placeholder name lists to `directory`, and load them."""
    classes_path, attributes_path = bottom_up.write_name_lists(directory)
    files = DetectorFiles(
        weights_path=bottom_up.save_weights(weights, directory / "model.pkl"),
        classes_path=classes_path,
        attributes_path=attributes_path,
    )
    return backend.load_detector(create_config(**overrides), files, Runtime())


@pytest.fixture(scope="module")
def visual_genome_weights():
    return bottom_up.create_random_weights(bottom_up.get_weight_shapes())


def test_model_zoo_urls_match_detectron2():
    from detectron2.model_zoo.model_zoo import _ModelZooUrls

    names = [
        f"{name}.yaml" for name in _ModelZooUrls.CONFIG_PATH_TO_URL_SUFFIX if "/faster_rcnn" in name
    ]
    urls = {name: url for name, url in DETECTRON2_URLS.items() if name != VISUAL_GENOME}
    assert urls == {name: _ModelZooUrls.query(name) for name in names}
    for name in names:
        assert backend.create_model_config(create_config(model=name)).INPUT.FORMAT == "BGR"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_name", "first_class_name"),
    [
        ("COCO-Detection/faster_rcnn_R_50_FPN_3x.yaml", "person"),
        ("COCO-Detection/faster_rcnn_R_50_DC5_1x.yaml", "person"),
        ("PascalVOC-Detection/faster_rcnn_R_50_C4.yaml", "aeroplane"),
    ],
)
def test_zoo_model_matches_default_predictor(tmp_path, model_name, first_class_name):
    from detectron2.engine import DefaultPredictor

    config = create_config(
        model=model_name, proposals=60, thresholds=[0.05], overlaps=[0.5], regions=100
    )
    weights = bottom_up.create_random_weights(get_state_shapes(backend.build_network(config)))
    weights_path = bottom_up.save_weights(weights, tmp_path / "model.pkl")
    detector = backend.load_detector(config, DetectorFiles(weights_path), Runtime())
    reference_config = backend.model_zoo.get_config(model_name)
    reference_config.MODEL.WEIGHTS = str(weights_path)
    reference_config.MODEL.DEVICE = "cpu"
    reference_config.INPUT.MIN_SIZE_TEST = 128
    reference_config.MODEL.RPN.POST_NMS_TOPK_TEST = 60
    predictor = DefaultPredictor(reference_config)
    assert detector.class_names[0] == first_class_name

    images = samples.load_sample_images(3)
    for image, regions in zip(images, detector.detect_regions(images), strict=True):
        expected = predictor(np.asarray(image)[:, :, ::-1])["instances"]
        assert len(expected) > 10
        assert regions.labels.tolist() == expected.pred_classes.tolist()
        torch.testing.assert_close(regions.boxes, expected.pred_boxes.tensor, atol=1e-3, rtol=0)
        torch.testing.assert_close(regions.scores, expected.scores, atol=1e-5, rtol=0)
        # Each feature vector reproduces its region's score, so the rows are aligned.
        with torch.no_grad():
            class_logits, _ = detector.box_predictor(regions.features)
        recomputed_scores = class_logits.softmax(1).gather(1, regions.labels[:, None])[:, 0]
        torch.testing.assert_close(recomputed_scores, regions.scores)


def test_visual_genome_model_has_the_published_keys_and_shapes():
    assert get_state_shapes(backend.build_network(create_config())) == bottom_up.get_weight_shapes()


@pytest.mark.slow
def test_visual_genome_model_matches_the_reference_implementation(visual_genome_weights, tmp_path):
    detector = load_visual_genome_detector(visual_genome_weights, tmp_path, thresholds=[0.01])
    image = samples.load_sample_images(1)[0].resize((173, 128))
    image_list = detector.preprocess_image(image)
    with torch.no_grad():
        feature_maps = detector.model.backbone(image_list.tensor)
        [proposals], _ = detector.model.proposal_generator(image_list, feature_maps)
    proposal_features = bottom_up.compute_features(
        visual_genome_weights, np.asarray(image), proposals.proposal_boxes.tensor
    )
    class_probabilities, attribute_probabilities = bottom_up.compute_probabilities(
        visual_genome_weights, proposal_features
    )

    [regions] = detector.detect_regions([image])
    assert len(regions.features) > 6
    proposal_indices = torch.cdist(regions.features, proposal_features).argmin(1)
    expected_features = proposal_features[proposal_indices]
    torch.testing.assert_close(regions.features, expected_features, atol=1e-4, rtol=1e-4)
    expected_scores = class_probabilities[proposal_indices, regions.labels]
    torch.testing.assert_close(regions.scores, expected_scores)
    expected_attributes = attribute_probabilities[proposal_indices].max(1)
    torch.testing.assert_close(regions.attribute_scores, expected_attributes.values)
    torch.testing.assert_close(regions.attributes, expected_attributes.indices)


@pytest.mark.slow
def test_norm_statistics_may_be_absent_from_all_layers_but_not_one(visual_genome_weights, tmp_path):
    folded_weights = {
        key: values for key, values in visual_genome_weights.items() if ".running_" not in key
    }
    detector = load_visual_genome_detector(folded_weights, tmp_path)
    assert not detector.model.backbone.stem.conv1.norm.running_mean.any()

    incomplete_weights = dict(visual_genome_weights)
    del incomplete_weights["backbone.stem.conv1.norm.running_mean"]
    with pytest.raises(InputError, match=r"1 missing, such as backbone\.stem"):
        load_visual_genome_detector(incomplete_weights, tmp_path)


@pytest.mark.slow
@samples.requires_published_samples
@pytest.mark.skipif(
    not PUBLISHED_WEIGHTS_PATH.exists(),
    reason=f"the published weights are not at {PUBLISHED_WEIGHTS_PATH}",
)
def test_published_weights_reproduce_the_reference_features():
    """The reference rows store the proposals' boxes, so this pools those same boxes."""
    config = create_config(pixels=600, max_pixels=1000, proposals=None)
    files = DetectorFiles(
        weights_path=PUBLISHED_WEIGHTS_PATH,
        classes_path=samples.CLASSES_PATH,
        attributes_path=samples.ATTRIBUTES_PATH,
    )
    detector = backend.load_detector(config, files, Runtime())
    for image_name, (image_width, _), row in list(samples.iter_reference_rows())[:2]:
        image = open_image(samples.TSV_IMAGE_DIRECTORY / f"{image_name}.jpg")
        image_list = detector.preprocess_image(image)
        _, input_width = image_list.image_sizes[0]
        boxes = torch.tensor(row["boxes"]) * input_width / image_width
        with torch.no_grad():
            features = detector.pool_boxes(detector.model.backbone(image_list.tensor), boxes)
            class_logits, _ = detector.box_predictor(features)
        labels = class_logits[:, :-1].argmax(1)
        assert torch.cosine_similarity(features, torch.tensor(row["features"])).median() > 0.9
        assert (labels.numpy() == row["labels"]).mean() > 0.6
        [regions] = detector.detect_regions([image])
        assert row["labels"][row["scores"].argmax()] in regions.labels.tolist()
