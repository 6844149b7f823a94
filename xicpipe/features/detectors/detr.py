"""DETR (Carion et al. 2020) for boxes and labels, with features from a timm encoder.

Features from DETR's backbone give inaccurate captions, hence the separate encoder. DETR's
low-scoring queries duplicate the main object, so grid cells supply the remaining regions.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image, Resampling
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.ops import box_convert
from transformers import DetrForObjectDetection
from transformers.models.detr.modeling_detr import DetrFrozenBatchNorm2d
from transformers.utils.logging import disable_progress_bar, set_verbosity_error

from xicpipe.errors import InputError
from xicpipe.features.extraction import DetectorFiles, ImageRegions
from xicpipe.features.geometry import (
    Detections,
    append_grid_cells,
    create_grid_cells,
    to_box_scale,
)
from xicpipe.features.grid import TimmEncoder, to_normalized_batch
from xicpipe.features.settings import DetrConfig
from xicpipe.runtime import Runtime

IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]
BATCH_NORM_EPSILON = 1e-5
MAX_LONG_SIDE_RATIO = 5 / 3  # Relative to `detector_pixels`, as in DETR's training.
COCO_ID_COUNT = 91
UNUSED_COCO_IDS = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}  # COCO has no boxes for these.


class DetrDetector:
    """A `Detector` whose regions are DETR's detections followed by grid cells."""

    def __init__(
        self, model: Any, encoder: TimmEncoder, config: DetrConfig, runtime: Runtime
    ) -> None:
        self.model = model
        self.encoder = encoder
        self.config = config
        self.runtime = runtime.select_precision(config.precision)
        self.grid_cells = create_grid_cells(config.grids)
        names_by_id = model.config.id2label
        unused_ids = UNUSED_COCO_IDS if len(names_by_id) == COCO_ID_COUNT else set()
        self.class_ids = sorted(names_by_id.keys() - unused_ids)
        self.class_names: list[str] = [names_by_id[class_id] for class_id in self.class_ids]
        self.attribute_names: list[str] = []
        self.feature_dim = encoder.feature_dim
        self.max_regions = config.regions

    @torch.inference_mode()
    def detect_regions(self, images: Sequence[Image]) -> list[ImageRegions]:
        """Return each image's regions, with features pooled from the encoder's map."""
        logits, query_boxes = self._predict_queries(images)
        batch_detections = list(map(self._select_detections, logits, query_boxes))
        batch_features = self.encoder.pool_boxes(
            images, [detections.boxes for detections in batch_detections]
        )
        return [
            ImageRegions(features, boxes * to_box_scale(image.size), labels, scores)
            for image, features, (boxes, labels, scores) in zip(
                images, batch_features, batch_detections, strict=True
            )
        ]

    def _predict_queries(self, images: Sequence[Image]) -> tuple[Tensor, Tensor]:
        """Return the logits [B, Q, classes + 1] and the center-size boxes [B, Q, 4], on the CPU.

        Only images of equal size are batched, because padding would change the predictions.
        """
        resized_images = [self._resize_image(image) for image in images]
        order = sorted(range(len(images)), key=lambda index: resized_images[index].size)
        sorted_images = [resized_images[index] for index in order]
        predictions = []
        for _, group in groupby(sorted_images, key=lambda image: image.size):
            pixels = to_normalized_batch(
                list(group), IMAGENET_MEAN, IMAGENET_STD, self.runtime.device
            )
            # On a CPU, one image at a time is faster because it fits the cache.
            batches = pixels.split(1) if pixels.is_cpu else [pixels]
            for batch in batches:
                with self.runtime.get_autocast_context():
                    output = self.model(batch)
                predictions.append(torch.cat([output.logits, output.pred_boxes], 2).float())
        reordered = torch.cat(predictions).cpu()[torch.tensor(order).argsort()]
        return reordered[..., :-4], reordered[..., -4:]

    def _resize_image(self, image: Image) -> Image:
        reference_side = max(min(image.size), max(image.size) / MAX_LONG_SIDE_RATIO)
        scale = self.config.detector_pixels / reference_side
        width, height = (max(1, round(side * scale)) for side in image.size)
        return image.resize((width, height), Resampling.BILINEAR)

    def _select_detections(self, logits: Tensor, query_boxes: Tensor) -> Detections:
        """Return one image's best queries and then grid cells, with boxes as image fractions."""
        scores, labels = logits.softmax(1)[:, self.class_ids].max(1)
        top_indices = scores.argsort(descending=True, stable=True)[: self.config.detections]
        top_indices = top_indices[scores[top_indices] > self.config.threshold]
        boxes = box_convert(query_boxes[top_indices], "cxcywh", "xyxy").clamp(0, 1)
        cells = self.grid_cells[: self.max_regions - len(boxes)]
        return append_grid_cells(Detections(boxes, labels[top_indices], scores[top_indices]), cells)


def fuse_batch_norms(model: nn.Module) -> None:
    """Fuse each frozen batch norm into the convolution before it, saving an eighth of the time."""
    for parent in list(model.modules()):
        for (_, convolution), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(convolution, nn.Conv2d) and isinstance(norm, DetrFrozenBatchNorm2d):
                convolution.weight, convolution.bias = fuse_conv_bn_weights(
                    convolution.weight,
                    convolution.bias,
                    norm.get_buffer("running_mean"),
                    norm.get_buffer("running_var"),
                    BATCH_NORM_EPSILON,
                    norm.get_buffer("weight"),
                    norm.get_buffer("bias"),
                )
                setattr(parent, norm_name, nn.Identity())


def load_detector(config: DetrConfig, files: DetectorFiles, runtime: Runtime) -> DetrDetector:
    """Load DETR from the directory `files.weights_path`, and the encoder from `encoder_path`."""
    assert files.encoder_path is not None
    model = _load_model(files.weights_path).to(runtime.device, memory_format=torch.channels_last)
    encoder = TimmEncoder(files.encoder_path, config.encoder_pixels, runtime.device)
    return DetrDetector(model, encoder, config, runtime)


def _load_model(model_directory: Path) -> Any:
    disable_progress_bar()
    set_verbosity_error()  # Otherwise it lists the batch counters that frozen norms do not use.
    result: Any = DetrForObjectDetection.from_pretrained(model_directory, output_loading_info=True)
    model, loading_info = result
    if missing_keys := loading_info["missing_keys"]:
        raise InputError(
            f"{model_directory} lacks DETR's weight {min(missing_keys)}. "
            "Check `features.detector.weights`."
        )
    fuse_batch_norms(model)
    return model.eval()
