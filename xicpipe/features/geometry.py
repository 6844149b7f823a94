"""Box operations that turn a detector's raw output into regions: grid cells and per-class NMS.

Every box is (left, top, right, bottom).
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_area, box_iou

from xicpipe.features.extraction import ImageRegions
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.settings import FasterRCNNConfig


class Detections(NamedTuple):
    """The N labeled boxes of one image."""

    boxes: Tensor  # [N, 4]
    labels: Tensor  # [N] class indices, or NO_LABEL
    scores: Tensor  # [N]


class ScoredProposals(NamedTuple):
    """A Faster R-CNN's output for P proposals and C classes, without the background class."""

    features: Tensor  # [P, D]
    boxes: Tensor  # [P, C, 4] in the pixels of the network's input
    scores: Tensor  # [P, C]
    attribute_probabilities: Tensor | None = None  # [P, A]


def to_box_scale(image_size: tuple[int, int]) -> Tensor:
    """Return (width, height, width, height), the factors from fractional boxes to pixels."""
    width, height = image_size
    return torch.tensor([width, height, width, height])


def create_grid_cells(grid_sides: Sequence[int]) -> Tensor:
    """Return the cells [N, 4] of a square grid per entry of `grid_sides`, as image fractions.

    The grids follow one another, and each one's cells are ordered from the center outward.
    """
    boxes = [
        [column / side, row / side, (column + 1) / side, (row + 1) / side]
        for side in grid_sides
        for column, row in _list_cells_from_center(side)
    ]
    return torch.tensor(boxes).reshape(-1, 4)


def _list_cells_from_center(side: int) -> list[tuple[int, int]]:
    cells = [(column, row) for row in range(side) for column in range(side)]
    return sorted(cells, key=lambda cell: sum((2 * index + 1 - side) ** 2 for index in cell))


def append_grid_cells(detections: Detections, cells: Tensor) -> Detections:
    """Return `detections` followed by `cells` [N, 4] in descending order of score.

    A cell that lies at least half inside a detection takes its label, and a score below that of
    every detection. If there are several such detections, the one with the highest IoU is used.
    """
    boxes, labels, scores = detections
    cell_labels = torch.full((len(cells),), NO_LABEL)
    cell_scores = torch.zeros(len(cells))
    if len(boxes):
        top_left = torch.maximum(cells[:, None, :2], boxes[:, :2])
        bottom_right = torch.minimum(cells[:, None, 2:], boxes[:, 2:])
        intersections = (bottom_right - top_left).clamp(min=0).prod(2)
        is_half_inside = intersections >= box_area(cells)[:, None] / 2
        best_ious, detection_indices = (box_iou(cells, boxes) * is_half_inside).max(1)
        cell_labels = labels[detection_indices].where(best_ious > 0, NO_LABEL)
        cell_scores = best_ious * scores[detection_indices] * scores.min()
    order = cell_scores.argsort(descending=True, stable=True)
    return Detections(
        boxes=torch.cat([boxes, cells[order]]),
        labels=torch.cat([labels, cell_labels[order]]),
        scores=torch.cat([scores, cell_scores[order]]),
    )


def select_regions(
    proposals: ScoredProposals,
    input_size: tuple[int, int],
    image_size: tuple[int, int],
    config: FasterRCNNConfig,
) -> ImageRegions:
    """Return up to `config.regions` of the proposals, with their boxes in image pixels.

    `input_size` is the width and height of the network's input, and `image_size` of the image.
    """
    input_bounds = to_box_scale(input_size)
    boxes = proposals.boxes.cpu().clamp(min=0).minimum(input_bounds)
    has_area = (boxes[..., 2:] > boxes[..., :2]).all(-1)
    scores = proposals.scores.cpu() * has_area
    proposal_indices, labels = _apply_adaptive_nms(boxes, scores, config)
    regions = ImageRegions(
        features=proposals.features.cpu()[proposal_indices],
        boxes=boxes[proposal_indices, labels] * (to_box_scale(image_size) / input_bounds),
        labels=labels,
        scores=scores[proposal_indices, labels],
    )
    if proposals.attribute_probabilities is None:
        return regions
    attribute_scores, attributes = proposals.attribute_probabilities.cpu()[proposal_indices].max(1)
    return regions._replace(attributes=attributes, attribute_scores=attribute_scores)


def _apply_adaptive_nms(
    boxes: Tensor, scores: Tensor, config: FasterRCNNConfig
) -> tuple[Tensor, Tensor]:
    """Return the proposal indices and labels that survive per-class NMS, best first.

    The IoU threshold rises, and then the score threshold falls, until `config.regions` survive.
    A proposal may survive with several labels.
    """
    candidate_masks = [scores > threshold for threshold in config.thresholds]
    if scores.numel() and not any(mask.any() for mask in candidate_masks):
        # Every image needs a region, so fall back to the highest score.
        candidate_masks = [(scores == scores.max()) & (scores > 0)]
    selected_indices = torch.empty(0, dtype=torch.long)
    selected_labels = torch.empty(0, dtype=torch.long)
    for mask, iou_threshold in product(candidate_masks, config.overlaps):
        proposal_indices, labels = mask.nonzero().unbind(1)
        survivors = batched_nms(boxes[mask], scores[mask], labels, iou_threshold)[: config.regions]
        if len(survivors) > len(selected_indices):
            selected_indices = proposal_indices[survivors]
            selected_labels = labels[survivors]
        if len(survivors) == config.regions:
            break
    return selected_indices, selected_labels
