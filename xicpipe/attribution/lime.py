"""Designs of the BU-LIME variants: ridge regression from the mask to each word's score drop.

A group is the unit that is masked: one region, or one object (all regions with one class label).

Shapes: N masks, G groups, V regions, W words.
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
from xicpipe.attribution.settings import LimeConfig, MaskConfig
from xicpipe.features.regions import NO_LABEL
from xicpipe.metrics.bootstrap import divide_or_nan


def create_ridge_design(subsets: np.ndarray, membership: np.ndarray, alpha: float) -> Design:
    """Create a design that regresses on `subsets` [N, G] of groups, with the L2 penalty `alpha`.

    `membership` [G, V] assigns regions to groups, and each region gets its group's coefficient.
    There is no intercept: with one, masks of a single size would force the coefficients to sum to
    zero. A mask that covers every region is dropped.
    """
    subsets = subsets[~(subsets @ membership).all(1)]
    design_matrix = subsets.astype(np.float64)
    mask_count, group_count = design_matrix.shape

    def fit_ridge(score_drops: np.ndarray) -> Fit:
        gram_matrix = design_matrix.T @ design_matrix + alpha * np.eye(group_count)
        coefficients = np.linalg.solve(gram_matrix, design_matrix.T @ score_drops)
        residual_squares = ((score_drops - design_matrix @ coefficients) ** 2).sum(0)
        mean_drops = score_drops.sum(0) / max(1, mask_count)
        total_squares = ((score_drops - mean_drops) ** 2).sum(0)
        r2 = 1 - divide_or_nan(residual_squares, total_squares)
        return Fit(membership.T @ coefficients, {"r2": r2})

    return Design(subsets @ membership, fit_ridge)


def create_region_design(subsets: np.ndarray, alpha: float) -> Design:
    """Create a ridge design on `subsets` [N, V], with each region as a separate group."""
    return create_ridge_design(subsets, np.eye(subsets.shape[1], dtype=bool), alpha)


def create_object_design(
    labels: np.ndarray, max_objects: int, config: LimeConfig, rng: np.random.Generator
) -> Design:
    """Create a ridge design on the sets of up to `max_objects` objects, from the `labels` [V].

    If there are more than `config.object_sets` sets, use all singletons and sample the rest.
    """
    membership = np.unique(labels[labels != NO_LABEL])[:, None] == labels
    object_count = len(membership)
    sizes = np.arange(1, min(max_objects, object_count) + 1)
    subset_counts = np.array([comb(object_count, size) for size in sizes], dtype=np.float64)
    if subset_counts.sum() <= config.object_sets:
        return create_ridge_design(enumerate_subsets(object_count, sizes), membership, config.alpha)

    subsets = enumerate_subsets(object_count, [1])
    while (missing_count := config.object_sets - len(subsets)) > 0:
        sampled_sizes = rng.choice(sizes, missing_count, p=subset_counts / subset_counts.sum())
        sampled_subsets = sample_subsets(object_count, sampled_sizes, rng)
        subsets = np.unique(np.concatenate([subsets, sampled_subsets]), axis=0)
    return create_ridge_design(subsets, membership, config.alpha)


def explain_objects(
    batch: Batch, max_objects: int, masks: MaskConfig, lime: LimeConfig, seed: int
) -> Explanation:
    """Run BU-LIME on the sets of up to `max_objects` objects of each image."""
    designs = []
    for image_index, labels in enumerate(batch.labels):
        rng = generator(batch, image_index, seed, "objects", max_objects)
        designs.append(create_object_design(labels, max_objects, lime, rng))
    return explain_with_masks(batch, designs, masks, seed)
