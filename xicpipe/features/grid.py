"""The timm backend: any timm model as an encoder of feature maps, with pooling over boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from PIL.Image import Image, Resampling
from torch import Tensor
from torchvision.ops import roi_align
from torchvision.transforms.functional import normalize, pil_to_tensor

from xicpipe.errors import InputError
from xicpipe.features.extraction import DetectorFiles
from xicpipe.features.geometry import to_box_scale
from xicpipe.features.settings import GridConfig
from xicpipe.runtime import Runtime

ROI_ALIGN_BINS = 4  # per side; the bins are then averaged


def to_normalized_batch(
    images: Sequence[Image], mean: list[float], std: list[float], device: torch.device
) -> Tensor:
    """Return equally sized images as [B, 3, H, W]. They are copied to `device` as uint8."""
    pixels = torch.stack([pil_to_tensor(image) for image in images])
    return normalize(pixels.to(device, memory_format=torch.channels_last) / 255, mean, std)


class TimmEncoder:
    """A `FeatureMapEncoder` that resizes each image to a square of `input_side` pixels."""

    def __init__(self, model_directory: Path, input_side: int, device: torch.device) -> None:
        model: Any = timm.create_model(
            f"local-dir:{model_directory}", pretrained=True, num_classes=0
        )
        self.model = model.eval().to(device, memory_format=torch.channels_last)
        self.model_directory = model_directory
        self.data_config = timm.data.resolve_model_data_config(model)
        self.input_side = input_side
        self.device = device
        self.feature_dim: int = model.num_features

    def compute_feature_maps(self, images: Sequence[Image]) -> Tensor:
        """Return the feature maps [B, D, h, w] of the uncropped images."""
        input_size = (self.input_side, self.input_side)
        resized_images = [image.resize(input_size, Resampling.BICUBIC) for image in images]
        pixels = to_normalized_batch(
            resized_images, self.data_config["mean"], self.data_config["std"], self.device
        )
        feature_maps = self.model.forward_features(pixels)
        if feature_maps.ndim == 3:  # A transformer returns tokens [B, prefix + h * w, D].
            patches = feature_maps[:, self.model.num_prefix_tokens :]
            patches_per_side = round(patches.shape[1] ** 0.5)
            feature_maps = patches.mT.unflatten(2, (patches_per_side, -1))
        elif getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            feature_maps = feature_maps.permute(0, 3, 1, 2)
        if feature_maps.ndim != 4 or feature_maps.shape[1] != self.feature_dim:
            raise InputError(
                f"The `encoder` {self.model_directory} returns shape {tuple(feature_maps.shape)}, "
                f"not a feature map with {self.feature_dim} channels. Choose another model."
            )
        return feature_maps

    def pool_boxes(self, images: Sequence[Image], boxes: Sequence[Tensor]) -> list[Tensor]:
        """Return each image's mean features [V, D] over its boxes [V, 4], as image fractions."""
        feature_maps = self.compute_feature_maps(images).cpu()
        height, width = feature_maps.shape[2:]
        map_boxes = torch.cat(list(boxes)) * to_box_scale((width, height))
        # RoIAlign is linear, so applying it to one-hot maps gives each cell's weight in each box,
        # and pooling is then one matrix product per image.
        one_hot_maps = torch.eye(height * width).view(1, -1, height, width)
        bins = roi_align(one_hot_maps, [map_boxes], ROI_ALIGN_BINS, sampling_ratio=2, aligned=True)
        cell_weights = bins.mean((2, 3)).split([len(image_boxes) for image_boxes in boxes])
        return [
            weights @ feature_map.flatten(1).T
            for weights, feature_map in zip(cell_weights, feature_maps, strict=True)
        ]


def load_encoder(config: GridConfig, files: DetectorFiles, runtime: Runtime) -> TimmEncoder:
    """Load the timm model in the directory `files.weights_path`."""
    return TimmEncoder(files.weights_path, config.pixels, runtime.device)
