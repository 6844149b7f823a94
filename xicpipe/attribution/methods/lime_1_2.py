"""BU-LIME on single regions and pairs: with the unperturbed image, 667 instances for 36 regions."""

from functools import cache

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.engine import Design, enumerate_subsets, explain_with_masks
from xicpipe.attribution.lime import create_region_design
from xicpipe.attribution.settings import LimeConfig, MaskConfig


def explain(batch: Batch, masks: MaskConfig, lime: LimeConfig, seed: int) -> Explanation:
    """Regress each word's score drop on all masks of one or two regions."""
    designs = [create_design(region_count, lime.alpha) for region_count in batch.counts]
    return explain_with_masks(batch, designs, masks, seed)


@cache
def create_design(region_count: int, alpha: float) -> Design:
    """Create the design for any image with `region_count` regions."""
    return create_region_design(enumerate_subsets(region_count, [1, 2]), alpha)
