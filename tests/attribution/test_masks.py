"""Compare the mask-based methods with scikit-learn and with exact Shapley values."""

from itertools import combinations
from math import comb, factorial

import numpy as np
import pytest
import torch
from numpy.random import default_rng
from sklearn.linear_model import Ridge

from tests.reference_model import ReferenceAdaLSTM
from xicpipe.attribution import engine
from xicpipe.attribution.lime import create_object_design
from xicpipe.attribution.methods import kernel_shap, lime_1_2, lime_5
from xicpipe.attribution.runner import load_method
from xicpipe.attribution.settings import LimeConfig

UNREGULARIZED = LimeConfig(alpha=1e-9)
LABELS = np.array([*range(12), *range(12), 0, 0, 3, *[-1] * 9])  # 36 regions, 12 objects


def run_method(method, batch, **options):
    return load_method(method, {"masks": {}, "seed": 0} | options)(batch)


def create_masked_reference(model, features, mask):
    reference = ReferenceAdaLSTM(model, features)
    return reference.set_regions(reference.regions * ~mask[:, None])


def compute_shapley_values(scores_by_coalition, player_count):
    """Compute exact Shapley values [W, V] from the scores [W] of every coalition."""
    values = 0
    for coalition, scores in scores_by_coalition.items():
        size = len(coalition)
        for player in coalition:
            others = tuple(member for member in coalition if member != player)
            marginal_gain = scores - scores_by_coalition[others]
            weight = factorial(size - 1) * factorial(player_count - size) / factorial(player_count)
            values = values + np.outer(marginal_gain, np.arange(player_count) == player) * weight
    return values


@pytest.mark.parametrize("method", ["lime_1_2", "lime_5", "lime_5_obj", "lime_8_obj"])
def test_lime_recovers_signed_weights_of_a_linear_model(batch, monkeypatch, method):
    weights = default_rng(0).normal(size=(8, 6))  # [V, W]

    def compute_linear_scores(batch, masks_by_image, replacement, target):
        return [
            3 + ~masks @ weights[: masks.shape[1], : len(words)]
            for masks, words in zip(masks_by_image, batch.words, strict=True)
        ]

    monkeypatch.setattr(engine, "compute_word_scores", compute_linear_scores)
    explanation = run_method(method, batch, lime=UNREGULARIZED)
    expected = weights
    if method.endswith("obj"):  # Each region gets the total weight of its object.
        labels = batch.labels[0]
        expected = ((labels[:, None] == labels) & (labels >= 0)) @ weights
    np.testing.assert_allclose(explanation.relevance[0].T, expected, atol=1e-5)
    np.testing.assert_allclose(explanation.details["r2"][0], 1, atol=1e-6)


@pytest.mark.parametrize(
    ("design", "mask_count"),
    [
        (lime_1_2.create_design(36, 1e-9), 666),  # The engine adds the unperturbed image.
        (lime_5.create_design(36, UNREGULARIZED, default_rng(0)), 50),
        (create_object_design(LABELS, 8, UNREGULARIZED, default_rng(0)), 1000),
        (
            create_object_design(LABELS % 7, 5, UNREGULARIZED, default_rng(0)),
            sum(comb(7, size) for size in range(1, 6)),
        ),
        # The mask of all three objects covers every region, and is dropped.
        (create_object_design(LABELS % 3, 5, UNREGULARIZED, default_rng(0)), 6),
    ],
)
def test_designs_for_36_regions_have_distinct_masks_and_full_rank(design, mask_count):
    masks = design.masks
    assert len(np.unique(masks, axis=0)) == len(masks) == mask_count
    assert not masks.all(1).any()
    is_same_group = (masks[:, :, None] == masks[:, None]).all(0) & masks.any(0)
    weights = default_rng(1).normal(size=(36, 2))
    relevance = design.fit(masks @ weights).relevance
    np.testing.assert_allclose(relevance, is_same_group @ weights, rtol=1e-5)


@pytest.mark.parametrize("target", ["forced", "decoded"])
def test_lime_matches_scikit_learn_on_reference_scores(
    model, batch, token_ids_by_image, images, target
):
    explanation = run_method("lime_1_2", batch, masks={"target": target}, lime={})
    for image_index in (1, 4):
        features, _ = images[f"image{image_index}"]
        token_ids = token_ids_by_image[f"image{image_index}"]
        regions = range(len(features))
        subsets = [subset for size in range(3) for subset in combinations(regions, size)]
        masks = np.array([np.isin(regions, subset) for subset in subsets])
        references = [create_masked_reference(model, features, mask) for mask in masks]
        if target == "forced":
            scores = [reference.score_tokens(token_ids) for reference in references]
        else:
            scores = [reference.search_beams(3, 8)[2][token_ids] for reference in references]
        score_drops = scores[0] - np.array(scores)
        design_matrix = masks.astype(float)
        ridge = Ridge(alpha=1, fit_intercept=False).fit(design_matrix, score_drops)

        relevance = explanation.relevance[image_index, : len(token_ids), : len(features)]
        np.testing.assert_allclose(relevance, ridge.coef_, atol=1e-4)
        mean_r2 = explanation.details["r2"][image_index, : len(token_ids)].mean()
        assert mean_r2 == pytest.approx(ridge.score(design_matrix[1:], score_drops[1:]), abs=1e-3)


def test_gaussian_perturbation_adds_independent_noise_to_masked_regions_only(batch, bounds):
    masks_by_image = [np.tile(np.arange(count) == 1, (2, 1)) for count in batch.counts]
    (chunk,) = engine.iter_masked_instances(batch, masks_by_image, engine.noisy(batch, 1.5, 0))
    original = batch.regions[chunk.image_indices]
    perturbed = chunk.memory["regions"]
    assert (perturbed != original).any(2).tolist() == [[region == 1 for region in range(8)]] * 16
    assert ((perturbed >= 0) & (perturbed <= bounds.high.maximum(original))).all()
    assert not torch.equal(perturbed[0], perturbed[1])

    zero_relevance = run_method("occlusion", batch).relevance
    noise_relevance = run_method("occlusion", batch, masks={"perturbation": "gaussian"}).relevance
    assert not zero_relevance.allclose(noise_relevance)


def test_kernel_shap_matches_exact_shapley_values_on_eight_regions(
    model, batch, token_ids_by_image, images
):
    features, _ = images["image0"]
    scores_by_coalition = {}
    for size in range(9):
        for coalition in combinations(range(8), size):
            reference = create_masked_reference(model, features, ~np.isin(range(8), coalition))
            scores_by_coalition[coalition] = reference.score_tokens(token_ids_by_image["image0"])
    expected = compute_shapley_values(scores_by_coalition, 8)
    enumerated = run_method("kernel_shap", batch, shap={}).relevance[0]
    np.testing.assert_allclose(enumerated, expected, atol=1e-4)

    sampled = run_method("kernel_shap", batch, shap={"samples": 200}).relevance[0].numpy()
    np.testing.assert_allclose(sampled.sum(1), expected.sum(1), atol=1e-4)
    assert 1e-4 < np.abs(sampled - expected).mean() < 0.25 * np.abs(expected).mean()


def test_sampled_kernel_shap_converges_on_a_three_player_unanimity_game():
    """Each of the three gets a third only if the coalitions are drawn from the Shapley kernel."""
    design = kernel_shap.create_design(20, 40_000, default_rng(0))
    score_drops = 3.0 * design.masks[:, :3].all(1, keepdims=True)
    relevance = design.fit(score_drops).relevance[:, 0]
    np.testing.assert_allclose(relevance, np.arange(20) < 3, atol=0.04)
