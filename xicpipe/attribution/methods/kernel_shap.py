"""KernelSHAP (Lundberg and Lee 2017): Shapley values of the regions, by weighted regression.

The value of a coalition is the word's score drop when its regions are masked. This game has the
same Shapley values as the score when the coalition is retained. They sum to the drop with all
regions masked, so that instance is evaluated here, unlike in LIME.
"""

from math import comb

import numpy as np

from xicpipe.attribution.batch import Batch, Explanation
from xicpipe.attribution.engine import (
    Design,
    Fit,
    enumerate_subsets,
    explain_with_masks,
    generator,
    sample_subsets,
)
from xicpipe.attribution.settings import MaskConfig, ShapConfig


def explain(batch: Batch, masks: MaskConfig, shap: ShapConfig, seed: int) -> Explanation:
    """Estimate each region's Shapley value for each word, from `shap.samples` coalitions."""
    designs = [
        create_design(region_count, shap.samples, generator(batch, index, seed, "kernel_shap"))
        for index, region_count in enumerate(batch.counts)
    ]
    return explain_with_masks(batch, designs, masks, seed)


def create_design(region_count: int, sample_count: int, rng: np.random.Generator) -> Design:
    """Create the design for one image. Its last mask covers all regions."""
    coalitions, weights = _select_coalitions(region_count, sample_count, rng)
    sqrt_weights = np.sqrt(weights)[:, None]
    masked_fractions = coalitions.mean(1, keepdims=True)

    def fit_shapley_values(score_drops: np.ndarray) -> Fit:
        # To enforce efficiency, each value is total / V plus an offset, and the offsets sum to 0.
        total_drop = score_drops[-1]
        design_matrix = sqrt_weights * (coalitions - masked_fractions)
        targets = sqrt_weights * (score_drops[:-1] - masked_fractions * total_drop)
        offsets = np.linalg.lstsq(design_matrix, targets, rcond=1e-10)[0]
        return Fit(total_drop / region_count + offsets, {})

    full_mask = np.ones((1, region_count), dtype=bool)
    return Design(np.concatenate([coalitions, full_mask]), fit_shapley_values)


def _select_coalitions(
    region_count: int, sample_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return non-empty proper coalitions [N, V] and their regression weights [N].

    If there are more than `sample_count`, sample complementary pairs from the Shapley kernel.
    """
    sizes = np.arange(1, region_count)
    size_weights = 1 / (sizes * (region_count - sizes))  # the kernel's total for each size
    if 2**region_count - 2 <= sample_count:
        coalitions = enumerate_subsets(region_count, sizes)
        weights = [size_weights[size - 1] / comb(region_count, size) for size in coalitions.sum(1)]
        return coalitions, np.array(weights)
    pair_count = (sample_count + 1) // 2
    sampled_sizes = rng.choice(sizes, pair_count, p=size_weights / size_weights.sum())
    coalitions = sample_subsets(region_count, sampled_sizes, rng)
    return np.unique(np.concatenate([coalitions, ~coalitions]), axis=0, return_counts=True)
