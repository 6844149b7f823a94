"""Occlusion (Zeiler and Fergus 2014)."""

import numpy as np

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.engine import Design, Fit, explain_with_masks
from xicpipe.attribution.settings import MaskConfig


def explain(batch: Batch, masks: MaskConfig, seed: int) -> Explanation:
    """Mask one region at a time, and use each word's score drop as that region's relevance."""
    designs = [
        Design(np.eye(region_count, dtype=bool), lambda score_drops: Fit(score_drops, {}))
        for region_count in batch.counts
    ]
    return explain_with_masks(batch, designs, masks, seed)
