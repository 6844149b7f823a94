"""Compute corpus scores from sums of per-image statistics.

Corpus BLEU and METEOR are not means of sentence scores. Each image therefore has a row of additive
statistics, and the scores of any subset, seed or bootstrap resample follow from a sum of rows.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

# The metrics of English captions, without the optional SPICE.
METRICS = ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr", "MS-F1")

BLEU_ORDERS = (1, 2, 3, 4)
BLEU_COLUMNS = (
    "bleu_reference_length",
    *(f"bleu_grams_{order}" for order in BLEU_ORDERS),
    *(f"bleu_matches_{order}" for order in BLEU_ORDERS),
)
# Lengths and matches are weighted by word type and match type. The last two are unweighted.
METEOR_COLUMNS = (
    "meteor_caption_length",
    "meteor_reference_length",
    "meteor_caption_matches",
    "meteor_reference_matches",
    "meteor_aligned",
    "meteor_chunks",
)
# Metric -> column, for the metrics whose corpus score is the mean of the per-image scores.
MEAN_METRIC_COLUMNS = {"ROUGE-L": "rouge_l", "CIDEr": "cider", "MS-F1": "ms_f1", "SPICE": "spice"}
# The statistics that are defined for any language.
NGRAM_COLUMNS = (*BLEU_COLUMNS, "rouge_l", "cider")
# The statistics of `METRICS`. `count` is 1 in each image's row.
COLUMNS = ("count", *BLEU_COLUMNS, *METEOR_COLUMNS, "rouge_l", "cider", "ms_f1")

# pycocoevalcap's smoothing of BLEU.
BLEU_NUMERATOR_EPSILON = 1e-15
BLEU_DENOMINATOR_EPSILON = 1e-9
# METEOR 1.5's parameters for English.
METEOR_ALPHA = 0.85
METEOR_BETA = 0.2
METEOR_GAMMA = 0.6


def select_statistic_columns(names: Iterable[str]) -> list[str]:
    """Return the statistic columns among `names`, in the order of `COLUMNS`, then `spice`."""
    available_names = set(names)
    return [column for column in (*COLUMNS, "spice") if column in available_names]


def scores(totals: np.ndarray, columns: Sequence[str] = COLUMNS) -> dict[str, np.ndarray]:
    """Compute each metric that `columns` support, from statistics that are summed over images.

    `totals` has shape [..., len(columns)], and each score has shape [...]. One image's row gives
    that image's scores. A sum over no images gives NaN.
    """
    sums = dict(zip(columns, np.moveaxis(np.asarray(totals, np.float64), -1, 0), strict=True))
    image_count = np.where(sums["count"] > 0, sums["count"], np.nan)
    metrics = _compute_bleu(sums)
    if METEOR_COLUMNS[0] in sums:
        metrics["METEOR"] = _compute_meteor(sums)
    for metric, column in MEAN_METRIC_COLUMNS.items():
        if column in sums:
            metrics[metric] = sums[column] / image_count
    is_empty = np.isnan(image_count)
    return {metric: np.where(is_empty, np.nan, values) for metric, values in metrics.items()}


def _compute_bleu(sums: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    def compute_smoothed_ratio(numerator_column: str, denominator_column: str) -> np.ndarray:
        numerator = sums[numerator_column] + BLEU_NUMERATOR_EPSILON
        return numerator / (sums[denominator_column] + BLEU_DENOMINATOR_EPSILON)

    length_ratio = compute_smoothed_ratio("bleu_grams_1", "bleu_reference_length")
    brevity_penalty = np.exp(np.minimum(1 - 1 / length_ratio, 0))
    precisions = [
        compute_smoothed_ratio(f"bleu_matches_{order}", f"bleu_grams_{order}")
        for order in BLEU_ORDERS
    ]
    products = np.cumprod(precisions, axis=0)
    return {
        f"BLEU-{order}": brevity_penalty * products[order - 1] ** (1 / order)
        for order in BLEU_ORDERS
    }


def _compute_meteor(sums: Mapping[str, np.ndarray]) -> np.ndarray:
    # With no aligned word, these divide 0 by 0, and the score is 0.
    with np.errstate(invalid="ignore"):
        precision = sums["meteor_caption_matches"] / sums["meteor_caption_length"]
        recall = sums["meteor_reference_matches"] / sums["meteor_reference_length"]
        f_mean = precision * recall / (METEOR_ALPHA * precision + (1 - METEOR_ALPHA) * recall)
        fragmentation = sums["meteor_chunks"] / sums["meteor_aligned"]
        penalty = METEOR_GAMMA * fragmentation**METEOR_BETA
    return np.where(sums["meteor_aligned"] == 0, 0.0, f_mean * (1 - penalty))
