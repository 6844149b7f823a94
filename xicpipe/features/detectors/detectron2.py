"""A Faster R-CNN on detectron2: the Visual Genome model, or a model from the model zoo."""

import warnings
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from xicpipe.errors import InputError
from xicpipe.features.detectors import visual_genome
from xicpipe.features.external_names import read_name_list
from xicpipe.features.external_weights import (
    DETECTOR_HINT,
    load_state_dict_strictly,
    read_external_weights,
)
from xicpipe.features.extraction import DetectorFiles, ImageRegions
from xicpipe.features.geometry import ScoredProposals, select_regions
from xicpipe.features.model_zoo import VISUAL_GENOME
from xicpipe.features.settings import Detectron2Config
from xicpipe.runtime import Runtime

try:
    with warnings.catch_warnings(action="ignore"):  # model_zoo imports deprecated pkg_resources.
        from detectron2 import model_zoo
    from detectron2.data import MetadataCatalog
    from detectron2.data.transforms import ResizeShortestEdge
    from detectron2.modeling import build_model
    from detectron2.structures import Boxes
    from detectron2.utils.file_io import PathManager
except ModuleNotFoundError as error:
    raise InputError(
        f"The detectron2 backend requires {error.name}, which is not installed. "
        "See docs/features.md for an environment that has it."
    ) from None

PathManager.set_logging(False)  # Its telemetry hook fails and logs a traceback.
warnings.filterwarnings("ignore", "torch.meshgrid")

BOXES_PER_BATCH = 50  # res5 uses 8 MB per box.
NORM_STATISTIC_SUFFIXES = (".running_mean", ".running_var")


class Detectron2Detector:
    """A `Detector` whose features are the inputs of a Faster R-CNN's box predictor."""

    def __init__(
        self,
        model: Any,
        config: Detectron2Config,
        class_names: list[str],
        attribute_names: list[str],
    ) -> None:
        self.model = model
        self.config = config
        self.class_names = class_names
        self.attribute_names = attribute_names
        self.box_predictor = model.roi_heads.box_predictor
        self.feature_dim: int = self.box_predictor.cls_score.in_features
        self.max_regions = config.regions
        self.resizer = ResizeShortestEdge([config.pixels, config.pixels], config.max_pixels)

    @torch.inference_mode()
    def detect_regions(self, images: Sequence[Image]) -> list[ImageRegions]:
        """Return each image's regions. Images run singly, since padding would change the boxes."""
        return [self._detect_image_regions(image) for image in images]

    def _detect_image_regions(self, image: Image) -> ImageRegions:
        image_list = self.preprocess_image(image)
        feature_maps = self.model.backbone(image_list.tensor)
        proposals, _ = self.model.proposal_generator(image_list, feature_maps)
        features = self.pool_boxes(feature_maps, proposals[0].proposal_boxes.tensor)
        class_logits, box_deltas = self.box_predictor(features)
        [boxes] = self.box_predictor.predict_boxes((class_logits, box_deltas), proposals)
        attribute_probabilities = None
        if self.attribute_names:
            attribute_probabilities = visual_genome.predict_attributes(
                self.box_predictor, features, class_logits
            )
        scored_proposals = ScoredProposals(
            features=features,
            boxes=boxes.unflatten(1, (-1, 4)),
            scores=class_logits.softmax(1)[:, :-1],  # The last class is the background.
            attribute_probabilities=attribute_probabilities,
        )
        height, width = image_list.image_sizes[0]
        return select_regions(scored_proposals, (width, height), image.size, self.config)

    def preprocess_image(self, image: Image) -> Any:
        """Return an `ImageList` of the resized, normalized image. All these models take BGR."""
        bgr_pixels = np.asarray(image)[:, :, ::-1]
        resized_pixels = self.resizer.get_transform(bgr_pixels).apply_image(bgr_pixels)
        pixels = torch.from_numpy(resized_pixels.astype(np.float32)).permute(2, 0, 1)
        return self.model.preprocess_image([{"image": pixels}])

    def pool_boxes(self, feature_maps: dict[str, Tensor], boxes: Tensor) -> Tensor:
        """Return the box predictor's inputs [P, D] for boxes [P, 4] in the network's pixels."""
        batches = boxes.split(BOXES_PER_BATCH)
        return torch.cat([self._pool_box_batch(feature_maps, batch) for batch in batches])

    def _pool_box_batch(self, feature_maps: dict[str, Tensor], boxes: Tensor) -> Tensor:
        roi_heads = self.model.roi_heads
        levels = [feature_maps[name] for name in roi_heads.in_features]
        if hasattr(roi_heads, "res5"):  # A C4 model.
            return roi_heads.res5(roi_heads.pooler(levels, [Boxes(boxes)])).mean((2, 3))
        return roi_heads.box_head(roi_heads.box_pooler(levels, [Boxes(boxes)]))


def create_model_config(config: Detectron2Config) -> Any:
    """Return detectron2's `CfgNode` for `config.model`, with the input size and proposal count."""
    if config.model == VISUAL_GENOME:
        model_config = model_zoo.get_config(visual_genome.BASE_CONFIG)
        model_config.merge_from_list(list(chain(*visual_genome.CONFIG_OVERRIDES.items())))
    else:
        model_config = model_zoo.get_config(config.model)
    model_config.MODEL.DEVICE = "cpu"
    if config.proposals:
        model_config.MODEL.RPN.POST_NMS_TOPK_TEST = config.proposals
    model_config.INPUT.MIN_SIZE_TEST = config.pixels
    model_config.INPUT.MAX_SIZE_TEST = config.max_pixels
    return model_config


def build_network(config: Detectron2Config) -> Any:
    """Return an untrained network on the CPU, in evaluation mode."""
    model = build_model(create_model_config(config))
    if config.model == VISUAL_GENOME:
        visual_genome.adapt_model(model)
    return model.eval()


def load_detector(
    config: Detectron2Config, files: DetectorFiles, runtime: Runtime
) -> Detectron2Detector:
    """Load `config.model` from a pickle of arrays (`.pkl`) or a torch file."""
    class_names, attribute_names = _load_names(config, files)
    is_numpy_pickle = files.weights_path.suffix == ".pkl"
    state_dict = read_external_weights(
        files.weights_path, DETECTOR_HINT, is_numpy_pickle=is_numpy_pickle
    )
    with torch.random.fork_rng(devices=[]):
        model = build_network(config)
    if not any(key.endswith(NORM_STATISTIC_SUFFIXES) for key in state_dict):
        # Weights from Caffe may have all statistics folded into the norms' scales and shifts.
        state_dict |= {
            key: buffer
            for key, buffer in model.named_buffers()
            if key.endswith(NORM_STATISTIC_SUFFIXES)
        }
    load_state_dict_strictly(model, state_dict, files.weights_path, DETECTOR_HINT)
    return Detectron2Detector(model.to(runtime.device), config, class_names, attribute_names)


def _load_names(config: Detectron2Config, files: DetectorFiles) -> tuple[list[str], list[str]]:
    """Return the class names and the attribute names, which only Visual Genome has."""
    if config.model != VISUAL_GENOME:
        training_dataset = create_model_config(config).DATASETS.TRAIN[0]
        return list(MetadataCatalog.get(training_dataset).thing_classes), []
    assert files.classes_path is not None
    assert files.attributes_path is not None
    return (
        read_name_list(files.classes_path, visual_genome.CLASS_COUNT),
        read_name_list(files.attributes_path, visual_genome.ATTRIBUTE_COUNT),
    )
