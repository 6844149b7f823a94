"""BU-LIME on random sets of five regions."""

import numpy as np

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.engine import Design, explain_with_masks, generator, sample_subsets
from xicpipe.attribution.lime import create_region_design
from xicpipe.attribution.settings import LimeConfig, MaskConfig

MASKED_REGION_COUNT = 5


def explain(batch: Batch, masks: MaskConfig, lime: LimeConfig, seed: int) -> Explanation:
    """Regress each word's score drop on `lime.samples` random masks."""
    designs = [
        create_design(region_count, lime, generator(batch, image_index, seed, "lime_5"))
        for image_index, region_count in enumerate(batch.counts)
    ]
    return explain_with_masks(batch, designs, masks, seed)


def create_design(region_count: int, config: LimeConfig, rng: np.random.Generator) -> Design:
    """Sample the design for one image. Every mask leaves one or more regions unperturbed."""
    sizes = np.full(config.samples, min(MASKED_REGION_COUNT, region_count - 1))
    return create_region_design(sample_subsets(region_count, sizes, rng), config.alpha)
