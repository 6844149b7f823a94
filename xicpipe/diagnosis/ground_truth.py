"""Define low-scoring captions, and their causal ground truth.

A caption is low-scoring if its BLEU-1 is below the median. Its causal error source is the input
whose replacement raises BLEU-1 most, provided that the result reaches the median.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from random import Random
from statistics import fmean, median, median_high

from xicpipe.diagnosis.trials import Example
from xicpipe.models.stylish.examples import Request

BEST_STYLE_COUNT = 5
# The smoothing in pycocoevalcap makes the scores for 1/2 and 2/4 differ by about 1e-9.
BLEU_TOLERANCE = 1e-7


def is_below(score: float, threshold: float) -> bool:
    """Return whether `score` is below `threshold` by more than `BLEU_TOLERANCE`."""
    return score < threshold - BLEU_TOLERANCE


def compute_thresholds(
    bleu_scores: Mapping[Example, float], references: Mapping[Example, Sequence[str]]
) -> dict[Example, float]:
    """Return the median BLEU-1 that applies to each example of one split.

    BLEU grows with the number of references. If the styles differ in their median number of
    references, each style therefore has a separate threshold.
    """
    style_groups = list(_group_by_style(bleu_scores).values())
    reference_counts = {
        median_high(len(references[example]) for example in group) for group in style_groups
    }
    groups = style_groups if len(reference_counts) > 1 else [list(bleu_scores)]
    thresholds: dict[Example, float] = {}
    for group in groups:
        thresholds |= dict.fromkeys(group, median(bleu_scores[example] for example in group))
    return thresholds


def select_best_styles(bleu_scores: Mapping[Example, float]) -> list[str]:
    """Return up to `BEST_STYLE_COUNT` styles, by descending mean validation BLEU-1, then by name.

    Styles without validation examples come last.
    """
    mean_scores = dict.fromkeys(sorted({example.style for example in bleu_scores}), -1.0)
    validation_examples = [example for example in bleu_scores if example.split == "val"]
    for style, group in _group_by_style(validation_examples).items():
        mean_scores[style] = fmean(bleu_scores[example] for example in group)
    return sorted(mean_scores, key=lambda style: -mean_scores[style])[:BEST_STYLE_COUNT]


def list_other_styles(best_styles: Sequence[str], current_style: str) -> list[str]:
    """Return `best_styles` without `current_style`."""
    return [style for style in best_styles if style != current_style]


def create_counterfactual_requests(
    example: Example, best_styles: Sequence[str]
) -> dict[str, Request]:
    """Return, by input name, the request of `example` with that input replaced.

    Each input gets one replacement. The maximum over several styles would be biased upward.
    """
    request = example.request
    return {
        "style": request._replace(style=list_other_styles(best_styles, example.style)[0]),
        "dense": request._replace(dense=None),
        "image": request._replace(image=None),
    }


def identify_error_source(
    example: Example, counterfactual_scores: Mapping[str, float], threshold: float, seed: int
) -> tuple[str, bool]:
    """Return the causal error source, and whether a seeded draw had to break a tie.

    `counterfactual_scores` is the BLEU-1 after replacing each input, by input name.
    """
    max_score = max(counterfactual_scores.values())
    if is_below(max_score, threshold):
        return "other", False
    tied_sources = [
        source for source, score in counterfactual_scores.items() if not is_below(score, max_score)
    ]
    rng = Random(json.dumps([seed, "tie", *example]))
    return rng.choice(tied_sources), len(tied_sources) > 1


def _group_by_style(examples: Iterable[Example]) -> dict[str, list[Example]]:
    groups = defaultdict(list)
    for example in examples:
        groups[example.style].append(example)
    return groups
