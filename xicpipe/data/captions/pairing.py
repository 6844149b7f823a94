"""Pair each predicted caption with the references of its image and style."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from xicpipe.data.captions.matching import ImageNameIndex
from xicpipe.data.captions.rows import CaptionRow
from xicpipe.storage.text_files import raise_file_errors

type Candidates = list[list[str]]  # For each prediction, the reference images that match it.


class CaptionPair(NamedTuple):
    """A predicted caption and its references. `image` is the name that the references use."""

    image: str
    caption: str
    references: list[str]


def has_styles(rows: Sequence[CaptionRow]) -> bool:
    """Return whether any of `rows` has a style."""
    return any(row.style for row in rows)


def pair_captions(
    references: Sequence[CaptionRow], predictions: Sequence[CaptionRow], predictions_path: Path
) -> list[CaptionPair]:
    """Return a pair for each prediction. Styles must be equal if both files have styles.

    A reference with an empty caption declares its image, but is not in the pair. Raises
    `InputError` unless every prediction matches exactly one image and style, and no two the same.
    """
    use_styles = has_styles(references) and has_styles(predictions)

    def get_style(row: CaptionRow) -> str:
        return (row.style or "factual").casefold() if use_styles else ""

    groups = defaultdict(list)
    for row in references:
        groups[row.image, get_style(row)].append(row.caption)
    pairs: dict[tuple[str, str], CaptionPair] = {}
    errors = []
    for row, matches in zip(predictions, _find_candidates(references, predictions), strict=True):
        if not matches:
            message = (
                "no references. Remove it, or use the references' naming "
                f"(such as {references[0].image})."
            )
        elif len(matches) > 1:
            message = f"could be {matches[0]} or {matches[1]} of the references. Use its full name."
        elif (key := (matches[0], get_style(row))) not in groups:
            message = f"no references in the style {key[1]!r}. Remove it, or correct its style."
        elif key in pairs:
            message = "more than one caption. Keep one per image, and pass the references first."
        else:
            pairs[key] = CaptionPair(matches[0], row.caption, list(filter(None, groups[key])))
            continue
        errors.append(f"image {row.image}: {message}")
    raise_file_errors(predictions_path, list(dict.fromkeys(errors)))
    return list(pairs.values())


def _find_candidates(
    references: Sequence[CaptionRow], predictions: Sequence[CaptionRow]
) -> Candidates:
    """Match the entire file either by id or by name, because the id 2 need not refer to `2.jpg`."""
    id_matches = _match_by_id(references, predictions)
    if any(id_matches) and _has_names(references) and all(row.image_id for row in predictions):
        return id_matches  # COCO results and annotations, which pycocoevalcap matches by id only.
    index = ImageNameIndex(row.image for row in references)
    find_matches = cache(index.find_matches)
    name_matches = [find_matches(row.image) for row in predictions]
    if all(id_matches) and all(name_matches):
        # The union makes a prediction ambiguous if the two interpretations differ.
        return [
            sorted({*by_id, *by_name[:2]})
            for by_id, by_name in zip(id_matches, name_matches, strict=True)
        ]
    return max(name_matches, id_matches, key=lambda candidates: sum(map(bool, candidates)))


def _match_by_id(references: Sequence[CaptionRow], predictions: Sequence[CaptionRow]) -> Candidates:
    """Match nothing if both files have names, because they may number their images differently."""
    if _has_names(references) and _has_names(predictions):
        return [[] for _ in predictions]
    images_by_id: dict[str, dict[str, None]] = defaultdict(dict)  # The values are ordered sets.
    for row in references:
        if row.image_id:
            images_by_id[row.image_id][row.image] = None
    return [list(images_by_id.get(row.image_id or row.image, ())) for row in predictions]


def _has_names(rows: Sequence[CaptionRow]) -> bool:
    """Return whether any row has both an id and a different file name."""
    return any(row.image_id not in (None, row.image) for row in rows)
