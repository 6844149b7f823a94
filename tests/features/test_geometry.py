"""Grid cells and the adaptive per-class NMS."""

import pytest
import torch

from xicpipe.features.geometry import (
    Detections,
    ScoredProposals,
    append_grid_cells,
    create_grid_cells,
    select_regions,
)
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.settings import FasterRCNNConfig


def test_cell_half_inside_a_detection_takes_its_label_with_a_lower_score():
    detections = Detections(
        boxes=torch.tensor([[0, 0, 0.76, 0.5], [0, 0, 0.4, 0.5], [0, 0.5, 0.24, 1]]),
        labels=torch.tensor([5, 6, 7]),
        scores=torch.tensor([0.9, 0.8, 0.6]),
    )
    boxes, labels, scores = append_grid_cells(detections, create_grid_cells([2]))
    labels_by_corner = {
        tuple(box[:2].tolist()): label.item()
        for box, label in zip(boxes[3:], labels[3:], strict=True)
    }
    assert labels_by_corner == {(0, 0): 6, (0.5, 0): 5, (0, 0.5): NO_LABEL, (0.5, 0.5): NO_LABEL}
    assert scores.tolist() == sorted(scores.tolist(), reverse=True)


def test_each_grid_starts_with_its_center_cell():
    assert create_grid_cells([3, 5])[9].tolist() == pytest.approx([0.4, 0.4, 0.6, 0.6])


def select_proposal_indices(rows, max_regions):
    """Return the indices of the selected rows, each (box width, class 0 score, class 1 score)."""
    proposals = ScoredProposals(
        features=torch.arange(len(rows))[:, None],
        boxes=torch.tensor([[[0.0, 0, width, 10]] * 2 for width, *_ in rows]),
        scores=torch.tensor([scores for _, *scores in rows]),
    )
    config = FasterRCNNConfig(regions=max_regions)
    return select_regions(proposals, (100, 10), (100, 10), config).features[:, 0].tolist()


def test_iou_threshold_rises_before_score_threshold_falls():
    rows = [(65, 0.5, 0), (100, 0.9, 0), (10, 0.15, 0), (30, 0.3, 0), (5, 0.05, 0)]
    assert select_proposal_indices(rows, 2) == [1, 3]
    assert select_proposal_indices(rows, 3) == [1, 0, 3]
    assert select_proposal_indices(rows, 4) == [1, 0, 3, 2]
    assert select_proposal_indices(rows, 5) == [1, 0, 3, 2]


def test_nms_is_per_class_and_drops_empty_boxes():
    rows = [(50, 0.9, 0), (50, 0, 0.8), (50, 0.7, 0), (0, 0.95, 0)]
    assert select_proposal_indices(rows, 9) == [0, 1]


def test_top_box_is_selected_if_no_score_passes_a_threshold():
    assert select_proposal_indices([(50, 0.01, 0.02), (20, 0.03, 0)], 36) == [1]
