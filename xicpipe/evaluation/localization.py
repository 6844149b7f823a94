"""Measure whether a ranking locates the object that its word names."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from xicpipe.data.annotations import Box, ObjectAnnotation, index_class_names, singularize_term
from xicpipe.evaluation.ranking import MetricValue, Observation, RankedWord, group_by_image
from xicpipe.features.regions import RegionIndex, get_merged_labels

MIN_POINTING_IOU = 0.5


def evaluate_localization(
    words: Sequence[RankedWord],
    region_index: RegionIndex,
    annotations: Mapping[str, Sequence[ObjectAnnotation]] | None,
) -> Iterator[Observation]:
    """Yield each word's correlation with the detector, and its pointing game result.

    The pointing game uses the ground-truth boxes in `annotations` (by image id) if there are any,
    and the detector's labels otherwise.
    """
    labels_by_name = index_class_names(region_index.class_names)
    for image_id, image_words in group_by_image(words).items():
        labels = get_merged_labels(region_index, [image_id])[0]
        boxes = region_index.get_regions([image_id]).boxes[0]
        for word in image_words:
            yield from evaluate_detector_correlation(word, labels)
            if annotations is None:
                is_hit = score_label_pointing(word, labels)
            else:
                target_boxes = [
                    annotation.box
                    for annotation in annotations[image_id]
                    if labels_by_name.get(singularize_term(annotation.name)) == word.label
                ]
                is_hit = score_box_pointing(word, boxes, target_boxes)
            yield Observation(word, "faithfulness", "pointing", is_hit)


def evaluate_detector_correlation(word: RankedWord, labels: np.ndarray) -> Iterator[Observation]:
    """Yield the `correlation` metrics, which compare the word's ranking with the detector's.

    The region `labels` [V] are in order of detection score. If i is the first region of the word's
    class and p is its rank by relevance, then distance = max(0, p − i), score = 1 / (1 + distance).
    """
    matching_regions = np.flatnonzero(labels == word.label)
    is_detected = len(matching_regions) > 0
    metrics: dict[str, MetricValue] = {
        "distance": "not_detected",
        "score": "not_detected",
        "common_words": is_detected,
        "non_common_words": not is_detected,
    }
    if is_detected:
        detector_rank = matching_regions[0]
        relevance_rank = word.order.tolist().index(detector_rank)
        distance = max(0, relevance_rank - detector_rank)
        metrics |= {"distance": distance, "score": 1 / (1 + distance)}
    for metric, value in metrics.items():
        yield Observation(word, "correlation", metric, value)


def score_label_pointing(word: RankedWord, labels: np.ndarray) -> MetricValue:
    """Return whether the top region has the word's class among the region `labels` [V]."""
    if word.label not in labels:
        return "not_detected"
    return labels[word.order[0]] == word.label


def score_box_pointing(
    word: RankedWord, boxes: np.ndarray, target_boxes: Sequence[Box]
) -> MetricValue:
    """Return whether the top one of the region `boxes` [V, 4] overlaps one of `target_boxes`."""
    if not target_boxes:
        return "not_in_picture"
    # These imports take seconds, and only a data set with ground-truth boxes needs them.
    import torch
    from torchvision.ops import box_iou

    top_box = torch.tensor(boxes[word.order[:1]], dtype=torch.float64)
    ious = box_iou(top_box, torch.tensor(target_boxes, dtype=torch.float64))
    return bool((ious >= MIN_POINTING_IOU).any())
