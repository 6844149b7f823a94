"""Compose dense captions, such as "large red house top left", from a detector's regions."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from xicpipe.errors import InputError
from xicpipe.features.regions import NO_LABEL
from xicpipe.features.store import FeatureStore
from xicpipe.style.dense_captions.colors import (
    COLOR_NAMES,
    classify_area_color,
    classify_object_color,
)

CAPTIONS_PER_IMAGE = 5
MAX_WORDS = 6
# Size word -> minimum fraction of the image's area. In the scenes dataset, only the largest object
# is "large" and only the second is "medium".
MIN_AREA_BY_SIZE_WORD = {"huge": 0.3, "large": 0.1, "medium": 0.064, "small": 0.025, "tiny": 0}
LOCATION_NAMES = (
    ("top left", "top", "top right"),
    ("left", "middle", "right"),
    ("bottom left", "bottom", "bottom right"),
)
ROUNDING_TOLERANCE = 1.001  # A grid cell can lie exactly half inside a detection.
# The color of a person's box is that of the clothes, so these read "person in black".
PERSON_CLASSES = {
    *("person", "people", "man", "men", "woman", "women", "boy", "boys", "girl", "girls"),
    *("child", "children", "kid", "kids", "baby", "lady", "guy", "player", "players"),
}
ATTRIBUTE_SCORE_THRESHOLD = 0.1  # At or below this, the pixel color replaces the attribute.
# These attributes are skipped, because they could contradict the size word.
SIZE_ATTRIBUTES = {*MIN_AREA_BY_SIZE_WORD, "big", "little", "giant"}
DUPLICATE_PREFIXES = ("another", "additional", "further", "extra")


class RegionDescription(NamedTuple):
    """A region's caption in two parts, since a duplicate's size word is replaced."""

    size_word: str  # Empty for an unlabeled region.
    phrase: str


def compose_dense_captions(
    store: FeatureStore, image_id: str, image: Image, truncated_phrases: list[str] | None = None
) -> list[str]:
    """Return five distinct captions of an RGB image, or one per region if it has fewer regions.

    Each phrase that is cut to fit `MAX_WORDS` is appended, complete, to `truncated_phrases`.
    """
    regions = store.get_regions([image_id])
    width, height = regions.image_sizes[0]
    if (width, height) != image.size:
        raise InputError(
            f"{image_id} is {image.width}×{image.height} pixels, but its regions come from an "
            f"image of {width}×{height}. Use the same images, or run the `features` target again."
        )
    region_count = regions.counts[0]
    boxes = regions.boxes[0, :region_count]
    labels = regions.labels[0, :region_count]
    attributes: list[str | None]
    if store.attribute_names:
        order = _rank_distinct_labels_first(labels)
        attributes = _select_attributes(store, image_id, order)
    else:
        scores = store.read_field("scores", [image_id])[0, :region_count]
        order = _rank_by_area(boxes, labels, scores)
        attributes = [None] * len(order)
    class_names = [
        None if label == NO_LABEL else _select_synonym(store.class_names[label])
        for label in labels[order]
    ]
    descriptions = _describe_regions(np.asarray(image), boxes[order], class_names, attributes)
    return _deduplicate_captions(_truncate_phrases(descriptions, truncated_phrases))


def _truncate_phrases(
    descriptions: Iterable[RegionDescription], truncated_phrases: list[str] | None
) -> Iterator[RegionDescription]:
    """Truncate each phrase, to leave one of `MAX_WORDS` for the size word."""
    for size_word, phrase in descriptions:
        words = phrase.split()
        if len(words) >= MAX_WORDS and truncated_phrases is not None:
            truncated_phrases.append(phrase)
        yield RegionDescription(size_word, " ".join(words[: MAX_WORDS - 1]))


def _select_attributes(store: FeatureStore, image_id: str, order: np.ndarray) -> list[str | None]:
    """Return each region's predicted attribute, or None if it is uncertain or is a size."""
    attribute_ids = store.read_field("attributes", [image_id])[0, order]
    scores = store.read_field("attribute_scores", [image_id])[0, order]
    words = [_select_synonym(store.attribute_names[index]) for index in attribute_ids]
    return [
        word if score > ATTRIBUTE_SCORE_THRESHOLD and word not in SIZE_ATTRIBUTES else None
        for word, score in zip(words, scores, strict=True)
    ]


def _select_synonym(synonym_list: str) -> str:
    """Return the first comma-separated synonym, but prefer a color name: `grey` in `gray,grey`."""
    synonyms = synonym_list.lower().split(",")
    return next((word for word in synonyms if word in COLOR_NAMES), synonyms[0])


def _rank_distinct_labels_first(labels: np.ndarray) -> np.ndarray:
    """Return the region indices, starting with the best region of each label.

    Ranking by area does not suit Visual Genome, whose largest regions are all background.
    """
    has_earlier_label = np.tril(labels[:, None] == labels, -1).any(1)
    return np.argsort(has_earlier_label, kind="stable")


def _rank_by_area(boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the indices of detections by descending area, then unlabeled and redundant regions."""
    is_labeled = labels != NO_LABEL
    is_redundant = _find_redundant_regions(boxes, labels, scores)
    detection_indices = np.flatnonzero(is_labeled & ~is_redundant)
    area_order = np.argsort(-_compute_areas(boxes[detection_indices]), kind="stable")
    return np.concatenate(
        [
            detection_indices[area_order],
            np.flatnonzero(~is_labeled),
            np.flatnonzero(is_labeled & is_redundant),
        ]
    )


def _find_redundant_regions(
    boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return a mask [V] of the regions that only cover part of an earlier one with their label.

    Such a region lies half inside the earlier one, and scores at most their IoU times the earlier
    score, as a labeled grid cell does. A separate object, such as a child in front of an adult,
    scores higher.
    """
    top_left = np.maximum(boxes[:, None, :2], boxes[:, :2])
    bottom_right = np.minimum(boxes[:, None, 2:], boxes[:, 2:])
    intersections = _compute_areas(np.concatenate([top_left, bottom_right], axis=2))
    areas = _compute_areas(boxes)
    unions = areas[:, None] + areas - intersections
    is_half_inside = intersections * ROUNDING_TOLERANCE > areas[:, None] / 2
    # The IoU is multiplied out, because the union of two empty boxes is zero.
    has_low_score = scores[:, None] * unions <= scores * intersections * ROUNDING_TOLERANCE
    has_same_label = labels[:, None] == labels
    return np.tril(is_half_inside & has_low_score & has_same_label, -1).any(1)


def _compute_areas(boxes: np.ndarray) -> np.ndarray:
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2], 0)
    return sides[..., 0] * sides[..., 1]


def _describe_regions(
    pixels: np.ndarray,
    boxes: np.ndarray,
    class_names: list[str | None],
    attributes: list[str | None],
) -> Iterator[RegionDescription]:
    """Yield descriptions lazily, so that only the regions in use have their color classified."""
    height, width, _ = pixels.shape
    for box, class_name, attribute in zip(boxes, class_names, attributes, strict=True):
        fractional_box = box / (width, height, width, height)
        location = _describe_location(fractional_box)
        if class_name is None:
            yield RegionDescription("", f"{classify_area_color(pixels, box)} area {location}")
        else:
            adjective = attribute or classify_object_color(pixels, box)
            phrase = _format_phrase(adjective, class_name, location)
            yield RegionDescription(_describe_size(fractional_box), phrase)


def _format_phrase(adjective: str, class_name: str, location: str) -> str:
    if class_name in PERSON_CLASSES and adjective in COLOR_NAMES:
        return f"{class_name} in {adjective} {location}"
    return f"{adjective} {class_name} {location}"


def _describe_size(fractional_box: np.ndarray) -> str:
    area = _compute_areas(fractional_box)
    return next(word for word, min_area in MIN_AREA_BY_SIZE_WORD.items() if area >= min_area)


def _describe_location(fractional_box: np.ndarray) -> str:
    center = (fractional_box[:2] + fractional_box[2:]) / 2
    column, row = (min(max(int(3 * coordinate), 0), 2) for coordinate in center)
    return LOCATION_NAMES[row][column]


def _deduplicate_captions(descriptions: Iterable[RegionDescription]) -> list[str]:
    """Return the captions. Duplicates come last, each with a distinguishing prefix."""
    captions: list[str] = []
    duplicate_phrases = []
    for size_word, phrase in descriptions:
        caption = f"{size_word} {phrase}".strip()
        if caption in captions:
            duplicate_phrases.append(phrase)
        else:
            captions.append(caption)
        if len(captions) == CAPTIONS_PER_IMAGE:
            break
    for prefix, phrase in zip(DUPLICATE_PREFIXES, duplicate_phrases, strict=False):
        captions.append(f"{prefix} {phrase}")
    return captions[:CAPTIONS_PER_IMAGE]
