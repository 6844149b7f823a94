"""One of torchvision's Faster R-CNNs, with its COCO weights."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch import nn
from torchvision.models import get_model, get_model_weights
from torchvision.transforms.functional import to_tensor

from xicpipe.features.external_weights import (
    DETECTOR_HINT,
    load_state_dict_strictly,
    read_external_weights,
)
from xicpipe.features.extraction import DetectorFiles, ImageRegions
from xicpipe.features.geometry import ScoredProposals, select_regions
from xicpipe.features.settings import TorchvisionCocoConfig
from xicpipe.runtime import Runtime

PLACEHOLDER_CATEGORIES = ("__background__", "N/A")
# Name in the older weights files -> name in the model, which wraps these layers in a Sequential.
RENAMED_LAYERS = {
    "rpn.head.conv": "rpn.head.conv.0.0",
    **{
        f"backbone.fpn.{blocks}.{level}": f"backbone.fpn.{blocks}.{level}.0"
        for blocks in ("inner_blocks", "layer_blocks")
        for level in range(4)
    },
}


class CocoDetector:
    """A `Detector` whose features are the inputs of a Faster R-CNN's box predictor."""

    def __init__(self, model: Any, config: TorchvisionCocoConfig, device: torch.device) -> None:
        self.model = model
        self.config = config
        self.device = device
        categories = get_model_weights(config.model)["COCO_V1"].meta["categories"]
        self.class_ids = [
            class_id
            for class_id, name in enumerate(categories)
            if name not in PLACEHOLDER_CATEGORIES
        ]
        self.class_names: list[str] = [categories[class_id] for class_id in self.class_ids]
        self.attribute_names: list[str] = []
        self.feature_dim: int = model.roi_heads.box_predictor.cls_score.in_features
        self.max_regions = config.regions

    @torch.inference_mode()
    def detect_regions(self, images: Sequence[Image]) -> list[ImageRegions]:
        """Return each image's regions. Images run singly, since padding would change the boxes."""
        return [self._detect_image_regions(image) for image in images]

    def _detect_image_regions(self, image: Image) -> ImageRegions:
        image_list, _ = self.model.transform([to_tensor(image).to(self.device)])
        feature_maps = self.model.backbone(image_list.tensors)
        proposals, _ = self.model.rpn(image_list, feature_maps)
        roi_heads = self.model.roi_heads
        pooled = roi_heads.box_roi_pool(feature_maps, proposals, image_list.image_sizes)
        features = roi_heads.box_head(pooled)
        class_logits, box_deltas = roi_heads.box_predictor(features)
        boxes = roi_heads.box_coder.decode_single(box_deltas, proposals[0]).unflatten(1, (-1, 4))
        scored_proposals = ScoredProposals(
            features=features,
            boxes=boxes[:, self.class_ids],
            scores=class_logits.softmax(1)[:, self.class_ids],
        )
        height, width = image_list.image_sizes[0]
        return select_regions(scored_proposals, (width, height), image.size, self.config)


def load_detector(
    config: TorchvisionCocoConfig, files: DetectorFiles, runtime: Runtime
) -> CocoDetector:
    """Load `config.model` from the torch file `files.weights_path`."""
    model_options = {"min_size": config.pixels, "max_size": config.max_pixels}
    if config.proposals:
        model_options["rpn_post_nms_top_n_test"] = config.proposals
    with torch.random.fork_rng(devices=[]):
        model = get_model(config.model, weights=None, weights_backbone=None, **model_options)
    stored_state = read_external_weights(files.weights_path, DETECTOR_HINT)
    state_dict = {_rename_key(key): value for key, value in stored_state.items()}
    load_state_dict_strictly(model, state_dict, files.weights_path, DETECTOR_HINT)
    if config.model == "fasterrcnn_resnet50_fpn":
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                # This model was trained with eps=0, which BatchNorm2d rejects.
                module.eps = torch.finfo().tiny
    return CocoDetector(model.eval().to(runtime.device), config, runtime.device)


def _rename_key(key: str) -> str:
    layer_name, _, parameter_name = key.rpartition(".")
    if layer_name in RENAMED_LAYERS:
        return f"{RENAMED_LAYERS[layer_name]}.{parameter_name}"
    return key
