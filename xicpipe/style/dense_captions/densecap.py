"""Read the results.json of DenseCap (Johnson, Karpathy and Fei-Fei, CVPR 2016)."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xicpipe.errors import InputError
from xicpipe.features.external_names import match_image_names
from xicpipe.storage.text_files import raise_file_errors, read_text_file

CAPTIONS_PER_IMAGE = 5
UNKNOWN_TOKEN = "<UNK>"
FORMAT_HINT = "Use the results.json that DenseCap wrote."

type ImageResult = dict[str, Any]  # `img_name`, `captions` and `scores`


def read_densecap(path: Path, image_ids: Sequence[str]) -> dict[str, list[str]]:
    """Return the five top-scoring captions of each of `image_ids`. Other images are ignored."""
    results = _read_results(path)
    result_names = [result["img_name"] for result in results]
    names_by_image_id = _match_results(path, result_names, image_ids)
    results_by_name = dict(zip(result_names, results, strict=True))
    errors = [
        f"image {name}: {error}"
        for name in names_by_image_id.values()
        if (error := _find_result_error(results_by_name[name]))
    ]
    raise_file_errors(path, errors)
    return {
        image_id: _select_top_captions(results_by_name[name])
        for image_id, name in names_by_image_id.items()
    }


def _read_results(path: Path) -> list[ImageResult]:
    try:
        document = json.loads(read_text_file(path))
    except json.JSONDecodeError as error:
        location = f"{path}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{location}: not valid JSON ({error.msg}). {FORMAT_HINT}") from None
    results = document.get("results") if isinstance(document, dict) else None
    if not isinstance(results, list):
        raise InputError(f"{path} has no list of `results`. {FORMAT_HINT}")
    for result_number, result in enumerate(results, 1):
        if not isinstance(result, dict) or not isinstance(result.get("img_name"), str):
            raise InputError(
                f"{path}, result {result_number}: `img_name` is missing or not a string. "
                f"{FORMAT_HINT}"
            )
    return results


def _match_results(
    path: Path, result_names: Sequence[str], image_ids: Sequence[str]
) -> dict[str, str]:
    """Return the `img_name` of each image id, which must have exactly one result."""
    names_by_image_id, errors = match_image_names(
        result_names,
        {image_id: image_id for image_id in image_ids},
        missing_message="no result. Run DenseCap on this image too.",
    )
    result_counts = Counter(result_names)
    for name in names_by_image_id.values():
        if result_counts[name] > 1:
            errors.append(f"image {name}: {result_counts[name]} results. Keep only one.")
    raise_file_errors(path, errors)
    return names_by_image_id


def _find_result_error(result: ImageResult) -> str | None:
    captions = result.get("captions")
    scores = result.get("scores")
    if not isinstance(captions, list) or not all(isinstance(text, str) for text in captions):
        return f"`captions` is not a list of strings. {FORMAT_HINT}"
    if not isinstance(scores, list) or not all(map(_is_finite_number, scores)):
        return f"`scores` is not a list of numbers. {FORMAT_HINT}"
    if len(captions) != len(scores):
        return f"{len(captions)} captions but {len(scores)} scores. {FORMAT_HINT}"
    if not any(map(_remove_unknown_tokens, captions)):
        return f"no caption has a word other than {UNKNOWN_TOKEN}. Run DenseCap on it again."
    return None


def _is_finite_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)  # `type` excludes bool.


def _select_top_captions(result: ImageResult) -> list[str]:
    captions = map(_remove_unknown_tokens, result["captions"])
    ranked = sorted(zip(result["scores"], captions, strict=True), key=lambda pair: -pair[0])
    return [caption for _, caption in ranked if caption][:CAPTIONS_PER_IMAGE]


def _remove_unknown_tokens(caption: str) -> str:
    return " ".join(caption.replace(UNKNOWN_TOKEN, " ").split())
