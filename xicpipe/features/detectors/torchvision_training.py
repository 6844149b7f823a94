"""Train the scenes detector from random initialization.

As in bottom-up attention (Anderson et al., CVPR 2018), the box head also learns attributes, here
color and size. Trained on classes alone, it could discard information that the captions require.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, smooth_l1_loss
from torchvision.models.detection.faster_rcnn import FasterRCNN
from torchvision.ops import box_area

from xicpipe.data.annotations import ObjectAnnotation
from xicpipe.errors import InputError
from xicpipe.features.detectors.torchvision import (
    FEATURE_DIM,
    build_network,
    compute_box_scale,
    pool_boxes,
    run_backbone,
    to_input_pixels,
)
from xicpipe.progress import track_progress
from xicpipe.runtime import Runtime
from xicpipe.storage.weights import write_weights

BATCH_SIZE = 8
LEARNING_RATE = 4e-3
WARMUP_FRACTION = 0.1  # of the steps
MAX_GRADIENT_NORM = 5.0
# The standard deviation of the noise on each box edge, as a fraction of the side. At inference,
# attributes are read from detected boxes, which are inexact.
BOX_JITTER = 0.06
REFERENCE_AREA = 28**2  # input pixels; the size target is log(area / REFERENCE_AREA)

type Target = dict[str, Tensor]  # `boxes` [N, 4], `labels` [N] and `colors` [N]


class TrainingExample(NamedTuple):
    """One image with its ground truth."""

    pixels: Tensor  # [3, INPUT_SIDE, INPUT_SIDE] uint8
    target: Target


class DetectorWithAttributeHeads(nn.Module):
    """The detector with the color and size heads, which exist only during training."""

    def __init__(self, network: FasterRCNN, color_count: int) -> None:
        super().__init__()
        self.network = network
        self.color_head = nn.Linear(FEATURE_DIM, color_count)
        self.size_head = nn.Linear(FEATURE_DIM, 1)

    def forward(self, pixels: list[Tensor], targets: list[Target]) -> Tensor:
        """Return the sum of the detection and attribute losses for a batch of uint8 images."""
        image_list, feature_maps = run_backbone(self.network, pixels)
        proposals, rpn_losses = self.network.rpn(image_list, feature_maps, targets)
        _, box_losses = self.network.roi_heads(
            feature_maps, proposals, image_list.image_sizes, targets
        )
        detection_loss = sum([*rpn_losses.values(), *box_losses.values()])
        return detection_loss + self._compute_attribute_loss(feature_maps, targets)

    def _compute_attribute_loss(
        self, feature_maps: dict[str, Tensor], targets: list[Target]
    ) -> Tensor:
        boxes = [target["boxes"] for target in targets]
        features = pool_boxes(self.network, feature_maps, list(map(_perturb_boxes, boxes)))
        colors = torch.cat([target["colors"] for target in targets])
        log_areas = (box_area(torch.cat(boxes)) / REFERENCE_AREA).log()
        color_loss = cross_entropy(self.color_head(features), colors)
        size_loss = smooth_l1_loss(self.size_head(features)[:, 0], log_areas, beta=0.1)
        return color_loss + size_loss


def train_detector(
    image_paths: Mapping[str, Path],
    annotations: Mapping[str, Sequence[ObjectAnnotation]],
    step_count: int,
    seed: int,
    runtime: Runtime,
    weights_path: Path,
) -> None:
    """Train on the images in `image_paths`, and write the detector to `weights_path`.

    Both mappings are keyed by image id. The annotations of other images have no effect.
    """
    _validate_inputs(image_paths, annotations, step_count)
    objects = [annotation for image_id in image_paths for annotation in annotations[image_id]]
    class_names = sorted({annotation.name for annotation in objects})
    color_names = sorted({annotation.colour for annotation in objects})
    examples = [
        _load_example(image_paths[image_id], annotations[image_id], class_names, color_names)
        for image_id in sorted(image_paths)
    ]
    with torch.random.fork_rng(devices=[] if runtime.device.type == "cpu" else None):
        torch.manual_seed(seed)
        model = DetectorWithAttributeHeads(build_network(len(class_names)), len(color_names))
        _run_training_loop(model.to(runtime.device), examples, step_count, runtime.device)
    write_weights(model.network, {"classes": class_names}, weights_path)


def _validate_inputs(
    image_paths: Mapping[str, Path],
    annotations: Mapping[str, Sequence[ObjectAnnotation]],
    step_count: int,
) -> None:
    if not image_paths or step_count < 1:
        raise InputError(
            "The detector requires at least one training image and one step, "
            f"but has {len(image_paths)} images and {step_count} steps."
        )
    for image_id in image_paths:
        if not annotations.get(image_id):
            raise InputError(
                f"{image_id} has no object annotations. Train the detector on scenes only."
            )


def _load_example(
    image_path: Path,
    objects: Sequence[ObjectAnnotation],
    class_names: list[str],
    color_names: list[str],
) -> TrainingExample:
    boxes = torch.tensor([annotation.box for annotation in objects])
    labels = torch.tensor([class_names.index(annotation.name) + 1 for annotation in objects])
    colors = torch.tensor([color_names.index(annotation.colour) for annotation in objects])
    with Image.open(image_path) as image:
        target = {"boxes": boxes / compute_box_scale(image), "labels": labels, "colors": colors}
        return TrainingExample(to_input_pixels(image.convert("RGB")), target)


def _perturb_boxes(boxes: Tensor) -> Tensor:
    sides = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    return boxes + BOX_JITTER * sides * torch.randn_like(boxes)


def _run_training_loop(
    model: nn.Module, examples: Sequence[TrainingExample], step_count: int, device: torch.device
) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: _compute_learning_rate_factor(step, step_count)
    )
    batches = _sample_batches(len(examples), step_count)
    for example_indices in track_progress(batches, "Training the detector"):
        batch = [examples[index] for index in example_indices]
        pixels = [example.pixels.to(device) for example in batch]
        targets = [
            {key: values.to(device) for key, values in example.target.items()} for example in batch
        ]
        optimizer.zero_grad()
        model(pixels, targets).backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM, error_if_nonfinite=True)
        optimizer.step()
        scheduler.step()


def _compute_learning_rate_factor(step: int, step_count: int) -> float:
    """Return the factor of a linear warmup followed by a linear decay to zero."""
    warmup_factor = (step + 1) / (WARMUP_FRACTION * step_count)
    decay_factor = (1 - step / step_count) / (1 - WARMUP_FRACTION)
    return min(warmup_factor, decay_factor, 1.0)


def _sample_batches(example_count: int, step_count: int) -> list[list[int]]:
    """Return each step's example indices, cut from consecutive shuffled epochs."""
    sample_count = step_count * BATCH_SIZE
    epochs = [torch.randperm(example_count) for _ in range(0, sample_count, example_count)]
    return torch.cat(epochs)[:sample_count].view(step_count, BATCH_SIZE).tolist()
