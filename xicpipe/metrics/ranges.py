"""The range of each bounded metric, which its confidence interval cannot leave."""

from math import inf
from typing import NamedTuple, Self


class ValueRange(NamedTuple):
    """The minimum and maximum of a metric."""

    low: float = -inf
    high: float = inf
    is_mean: bool = True
    """Whether the metric is a mean of observations in this range. Corpus BLEU is not."""

    def to_difference(self) -> Self:
        """Return the range of a difference between two values of the metric."""
        width = self.high - self.low
        return self._replace(low=-width, high=width)


UNBOUNDED = ValueRange()
NON_NEGATIVE = ValueRange(low=0)
FRACTION = ValueRange(0, 1)
CIDER_RANGE = ValueRange(0, 10)

METRIC_RANGES = {
    **dict.fromkeys(
        ("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "METEOR"), ValueRange(0, 1, is_mean=False)
    ),
    **dict.fromkeys(("CIDEr", "shuffled_CIDEr"), CIDER_RANGE),
    **dict.fromkeys(("ROUGE-L", "MS-F1", "SPICE", "in_style", "references_in_style"), FRACTION),
    **dict.fromkeys(("deletion", "insertion", "deletion_auc", "insertion_auc"), FRACTION),
    **dict.fromkeys(("score", "pointing", "missing", "drop_frequency"), FRACTION),
    **dict.fromkeys(("same_top_region", "constant_relevance", "r2_above_half"), FRACTION),
    **dict.fromkeys(("rank_correlation", "weight_randomisation"), ValueRange(-1, 1)),
    "word_specificity": ValueRange(0, 2),
    **dict.fromkeys(("distance", "regions_removed", "length", "rms", "std"), NON_NEGATIVE),
    **dict.fromkeys(("common_words", "non_common_words"), NON_NEGATIVE),
}
DIFFERENCE_RANGES = {metric: bounds.to_difference() for metric, bounds in METRIC_RANGES.items()}
