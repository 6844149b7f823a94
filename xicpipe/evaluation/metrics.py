"""Metrics that need only the stored relevance: sanity checks, agreement and goodness of fit."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from xicpipe.evaluation.ranking import MetricValue, Observation, RankedWord, group_by_image

FIT_DETAIL_NAMES = ("r2", "completeness_error")
MIN_GOOD_R2 = 0.5


def compute_centered_ranks(relevance: np.ndarray) -> np.ndarray:
    """Compute twice each value's rank minus twice the mean rank. Ties get their average rank.

    The results are integers with a sum of zero, so their dot products are exact.
    """
    return 2 * rankdata(relevance).astype(np.float64) - (len(relevance) + 1)


def correlate_ranks(first: np.ndarray, second: np.ndarray) -> MetricValue:
    """Compute Pearson's correlation of two results of `compute_centered_ranks`."""
    if not first.any() or not second.any():
        return "constant_relevance"
    return first @ second / np.sqrt((first @ first) * (second @ second))


def compute_rank_correlation(first: np.ndarray, second: np.ndarray) -> MetricValue:
    """Compute Spearman's correlation of two relevance vectors [V]."""
    return correlate_ranks(compute_centered_ranks(first), compute_centered_ranks(second))


def evaluate_weight_randomization(
    words: Sequence[RankedWord], control_words: Sequence[RankedWord]
) -> Iterator[Observation]:
    """Correlate each word's relevance with that under random weights (Adebayo et al. 2018).

    A method that ignores the weights scores 1. `control_words` may cover only some of `words`.
    """
    control_relevance = {(word.image_id, word.position): word.relevance for word in control_words}
    for word in words:
        control = control_relevance.get((word.image_id, word.position))
        value = (
            "no_control" if control is None else compute_rank_correlation(word.relevance, control)
        )
        yield Observation(word, "faithfulness", "weight_randomisation", value)


def evaluate_word_specificity(words: Sequence[RankedWord]) -> Iterator[Observation]:
    """Yield 1 minus each word's mean rank correlation with the caption's words of other classes.

    A method that returns the same heatmap for every word scores 0.
    """
    for image_words in group_by_image(words).values():
        ranks = [compute_centered_ranks(word.relevance) for word in image_words]
        for word, word_ranks in zip(image_words, ranks, strict=True):
            correlations = [
                correlate_ranks(word_ranks, other_ranks)
                for other_word, other_ranks in zip(image_words, ranks, strict=True)
                if other_word.label != word.label
            ]
            specificity = _compute_specificity(correlations)
            yield Observation(word, "faithfulness", "word_specificity", specificity)


def _compute_specificity(correlations: Sequence[MetricValue]) -> MetricValue:
    if not correlations:
        return "no_other_object_word"
    defined_values = [value for value in correlations if not isinstance(value, str)]
    if not defined_values:
        return correlations[0]
    return 1 - float(np.mean(defined_values))


def evaluate_agreement(
    rankings: Sequence[tuple[str, Sequence[RankedWord]]],
) -> Iterator[tuple[str, str, list[Observation]]]:
    """Compare each pair of (method name, words), and yield both names and their observations.

    All methods must list the same words in the same order.
    """
    ranked_methods = [
        (method, [(word, compute_centered_ranks(word.relevance)) for word in words])
        for method, words in rankings
    ]
    for (method, entries), (other_method, other_entries) in combinations(ranked_methods, 2):
        observations = []
        for (word, ranks), (other_word, other_ranks) in zip(entries, other_entries, strict=True):
            correlation = correlate_ranks(ranks, other_ranks)
            has_same_top = word.order[0] == other_word.order[0]
            if isinstance(correlation, str):  # A constant relevance has an arbitrary top region.
                has_same_top = correlation
            observations.append(Observation(word, "agreement", "rank_correlation", correlation))
            observations.append(Observation(word, "agreement", "same_top_region", has_same_top))
        yield method, other_method, observations


def evaluate_fit(words: Sequence[RankedWord], details: pd.DataFrame) -> Iterator[Observation]:
    """Yield whether each relevance is constant, LIME's R², and integrated gradients' error.

    `details` is the method's `AttributionResult.details`. A two-word term gets its words' mean.
    """
    for word in words:
        yield Observation(word, "fit", "constant_relevance", np.ptp(word.relevance) == 0)
    for name in FIT_DETAIL_NAMES:
        values = details[details.name == name].set_index(["image_id", "position"]).value.to_dict()
        if not values:
            continue
        for word in words:
            positions = range(word.position, word.stop)
            mean = sum(values[word.image_id, position] for position in positions) / len(positions)
            metrics = {name: mean}
            if name == "r2":
                metrics["r2_above_half"] = mean > MIN_GOOD_R2
            for metric, value in metrics.items():
                # R² is NaN if the word's score is the same under every mask.
                yield Observation(word, "fit", metric, "no_spread" if pd.isna(mean) else value)
