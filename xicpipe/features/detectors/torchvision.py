"""A small Faster R-CNN (Ren et al., NeurIPS 2015) that the workflow trains on the scenes dataset.

Each detected object is one region. Unlabeled background cells supply the remaining regions.
"""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image, Resampling
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign, nms

from xicpipe.features.extraction import DetectorFiles, ImageRegions
from xicpipe.features.geometry import Detections, to_box_scale
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.settings import GridConfig, TorchvisionConfig
from xicpipe.runtime import Runtime
from xicpipe.storage.weights import read_weights

INPUT_SIDE = 128  # Every image is resized to a square of this many pixels.
BACKBONE_CHANNELS = 64
ROI_ALIGN_BINS = 5  # per side
FEATURE_DIM = 192
SCORE_THRESHOLD = 0.3
NMS_IOU_THRESHOLD = 0.1  # Objects in scenes never touch, so overlapping boxes are duplicates.
BACKGROUND_CELL_SIDE = 16  # input pixels
BACKGROUND_RMS = 0.1  # The features of an object have a root mean square of 1.


def build_network(class_count: int) -> FasterRCNN:
    """Return an untrained network. Its label 0 is the background, so class i has label i + 1."""
    return FasterRCNN(
        _build_backbone(),
        min_size=INPUT_SIDE,
        max_size=INPUT_SIDE,
        rpn_anchor_generator=AnchorGenerator(((18, 28, 42),), ((1.0,),)),
        rpn_pre_nms_top_n_train=100,
        rpn_post_nms_top_n_train=40,
        rpn_pre_nms_top_n_test=100,
        rpn_post_nms_top_n_test=32,
        rpn_fg_iou_thresh=0.5,
        rpn_batch_size_per_image=96,
        box_roi_pool=MultiScaleRoIAlign(["0"], ROI_ALIGN_BINS, sampling_ratio=1),
        box_head=TwoMLPHead(BACKBONE_CHANNELS * ROI_ALIGN_BINS**2, FEATURE_DIM),
        box_predictor=FastRCNNPredictor(FEATURE_DIM, class_count + 1),
        box_batch_size_per_image=24,
        box_positive_fraction=0.67,
        box_score_thresh=SCORE_THRESHOLD,
    )


def _build_backbone() -> nn.Module:
    """Return a stride-8 backbone. Its 31-pixel receptive field keeps a region's features local."""
    backbone = nn.Sequential(
        Conv2dNormActivation(3, 16, stride=2),
        Conv2dNormActivation(16, 32, stride=2),
        Conv2dNormActivation(32, BACKBONE_CHANNELS, stride=2),
        Conv2dNormActivation(BACKBONE_CHANNELS, BACKBONE_CHANNELS, stride=1),
    )
    backbone.out_channels = BACKBONE_CHANNELS  # type: ignore[assignment]
    return backbone


def to_input_pixels(image: Image) -> Tensor:
    """Return an RGB image as uint8 [3, INPUT_SIDE, INPUT_SIDE]."""
    resized_image = image.resize((INPUT_SIDE, INPUT_SIDE), Resampling.BILINEAR)
    return torch.from_numpy(np.array(resized_image)).permute(2, 0, 1)


def compute_box_scale(image: Image) -> Tensor:
    """Return the factors [4] that convert a box from input pixels to the pixels of `image`."""
    return to_box_scale(image.size) / INPUT_SIDE


def run_backbone(network: FasterRCNN, pixels: list[Tensor]) -> tuple[ImageList, dict[str, Tensor]]:
    """Return the normalized batch and the feature maps by level, for uint8 images [3, H, W]."""
    image_list, _ = network.transform([image_pixels / 255 for image_pixels in pixels])
    return image_list, OrderedDict({"0": network.backbone(image_list.tensors)})


def pool_boxes(network: FasterRCNN, feature_maps: dict[str, Tensor], boxes: list[Tensor]) -> Tensor:
    """Return the box head's output [total boxes, FEATURE_DIM] for each image's boxes [N, 4]."""
    image_sizes = [(INPUT_SIDE, INPUT_SIDE)] * len(boxes)
    pooled = network.roi_heads.box_roi_pool(feature_maps, boxes, image_sizes)
    return network.roi_heads.box_head(pooled)


class SceneEncoder:
    """A `FeatureMapEncoder` on the trained detector's backbone."""

    def __init__(self, network: FasterRCNN, device: torch.device) -> None:
        self.network = network
        self.device = device
        self.feature_dim = BACKBONE_CHANNELS

    def compute_feature_maps(self, images: Sequence[Image]) -> Tensor:
        """Return the feature maps [B, BACKBONE_CHANNELS, h, w]."""
        pixels = [to_input_pixels(image).to(self.device) for image in images]
        _, feature_maps = run_backbone(self.network, pixels)
        return feature_maps["0"]


class SceneDetector:
    """A `Detector` whose regions are the detected objects followed by background cells."""

    def __init__(
        self, network: FasterRCNN, class_names: list[str], max_regions: int, device: torch.device
    ) -> None:
        self.network = network
        self.device = device
        self.class_names = class_names
        self.attribute_names: list[str] = []
        self.feature_dim = FEATURE_DIM
        self.max_regions = max_regions

    @torch.no_grad()
    def detect_regions(self, images: Sequence[Image]) -> list[ImageRegions]:
        """Return exactly `max_regions` regions for each image."""
        if not images:
            return []
        # These are the steps of FasterRCNN.forward, which does not return the feature maps.
        pixels = [to_input_pixels(image).to(self.device) for image in images]
        image_list, feature_maps = run_backbone(self.network, pixels)
        proposals, _ = self.network.rpn(image_list, feature_maps)
        predictions, _ = self.network.roi_heads(feature_maps, proposals, image_list.image_sizes)

        batch_detections = [
            select_detections(prediction, self.max_regions) for prediction in predictions
        ]
        batch_boxes = [detections.boxes.to(self.device) for detections in batch_detections]
        batch_features = pool_boxes(self.network, feature_maps, batch_boxes).cpu()
        return [
            ImageRegions(
                features=_normalize_features(features, detections.labels),
                boxes=detections.boxes * compute_box_scale(image),
                labels=detections.labels,
                scores=detections.scores,
            )
            for image, features, detections in zip(
                images, batch_features.split(self.max_regions), batch_detections, strict=True
            )
        ]


def _normalize_features(features: Tensor, labels: Tensor) -> Tensor:
    """Scale each object's features to RMS 1, and each background cell's to BACKGROUND_RMS.

    The box head's activations are larger on the background than on any object. Unscaled, the many
    background cells would dominate a captioner's mean feature and its initial attention.
    """
    target_rms = torch.where(labels == NO_LABEL, BACKGROUND_RMS, 1.0)
    return nn.functional.rms_norm(features, [FEATURE_DIM]) * target_rms[:, None]


def select_detections(prediction: dict[str, Tensor], region_count: int) -> Detections:
    """Return each object's best detection and then background cells, `region_count` in total.

    `prediction` is FasterRCNN's output for one image, with `boxes`, `labels` and `scores`.
    """
    boxes = prediction["boxes"].cpu()
    labels = prediction["labels"].cpu() - 1
    scores = prediction["scores"].cpu()
    survivors = nms(boxes, scores, NMS_IOU_THRESHOLD)[:region_count]
    cells = _rank_background_cells(boxes[survivors])[: region_count - len(survivors)]
    return Detections(
        boxes=torch.cat([boxes[survivors], cells]),
        labels=torch.cat([labels[survivors], torch.full((len(cells),), NO_LABEL)]),
        scores=torch.cat([scores[survivors], torch.zeros(len(cells))]),
    )


def _rank_background_cells(boxes: Tensor) -> Tensor:
    """Return the cells [N, 4] of a grid, in descending order of distance to the nearest box."""
    offsets = torch.arange(0, INPUT_SIDE, BACKGROUND_CELL_SIDE, dtype=torch.float32)
    corners = torch.cartesian_prod(offsets, offsets)
    cells = torch.cat([corners, corners + BACKGROUND_CELL_SIDE], dim=1)
    if len(boxes) == 0:
        return cells
    rounded_boxes = boxes.round()[:, None]  # Floating-point noise must not break ties.
    distances = torch.maximum(
        rounded_boxes[..., :2] - cells[:, 2:], cells[:, :2] - rounded_boxes[..., 2:]
    ).amax(-1)
    return cells[distances.amin(0).argsort(descending=True, stable=True)]


def load_detector(
    config: TorchvisionConfig, files: DetectorFiles, runtime: Runtime
) -> SceneDetector:
    """Load the detector that `train_detector` wrote to `files.weights_path`."""
    network, class_names = _load_network(files.weights_path, runtime.device)
    return SceneDetector(network, class_names, config.regions, runtime.device)


def load_encoder(_config: GridConfig, files: DetectorFiles, runtime: Runtime) -> SceneEncoder:
    """Load the trained detector's backbone. Its input size is fixed, so `pixels` has no effect."""
    network, _ = _load_network(files.weights_path, runtime.device)
    return SceneEncoder(network, runtime.device)


def _load_network(weights_path: Path, device: torch.device) -> tuple[FasterRCNN, list[str]]:
    state_dict, metadata = read_weights(weights_path)
    class_names = metadata["classes"]
    with torch.random.fork_rng(devices=[]):
        network = build_network(len(class_names))
    network.load_state_dict(state_dict)
    return network.to(device).eval(), class_names
