"""Compare batched LRP with a NumPy derivation that propagates one word at a time."""

import numpy as np
import pytest
import torch

from tests.reference_model import ReferenceAdaLSTM
from xicpipe.attribution.lrp_dimensions import compute_dimension_relevance
from xicpipe.attribution.runner import load_method, run_attribution

EPSILON = 0.01


def add_stabilizer(denominator):
    return denominator + EPSILON * np.where(denominator >= 0, 1, -1)


def propagate_linear(inputs, weight, outputs, relevance):
    """Apply the ε-rule to outputs = weight @ inputs + bias, and return the inputs' relevance."""
    return (weight * inputs * (relevance / add_stabilizer(outputs))[:, None]).sum(0)


def compute_reference_lrp(reference, token_ids, position):
    """Return one token's relevance for each feature value [V, D] and for each input token.

    `r_x` is the relevance of the activation `x`. The suffixes 1 and 2 denote the two LSTMs.
    """
    weights = reference.weights
    hidden_dim = reference.hidden_dim
    embedding_dim = len(reference.pooled)
    steps = reference.run_steps(token_ids)[: position + 1]

    last_step = steps[-1]
    output_sum = last_step.context + last_step.h2
    r_logits = last_step.logits * (np.arange(len(last_step.logits)) == token_ids[position])
    r_sum = propagate_linear(output_sum, weights["output.weight"], last_step.logits, r_logits)
    r_context = last_step.context * r_sum / add_stabilizer(output_sum)
    r_h2 = last_step.h2 * r_sum / add_stabilizer(output_sum)
    r_h1 = r_m1 = r_m2 = r_pooled = r_regions = 0
    r_input_tokens = []
    for step in reversed(steps):
        r_m2 = r_m2 + r_h2
        r_candidate = step.i2 * np.tanh(step.z2) * r_m2 / add_stabilizer(step.m2)
        r_m2 = step.f2 * step.previous.m2 * r_m2 / add_stabilizer(step.m2)
        candidate_weight = weights["second.weight"][-hidden_dim:]
        r_x2 = propagate_linear(step.x2, candidate_weight, step.z2, r_candidate)
        r_x2_context, r_x2_h1, r_h2 = np.split(r_x2, 3)

        context_ratio = (r_context + r_x2_context) / add_stabilizer(step.context)
        r_regions = r_regions + np.vstack(step.alpha) * reference.regions * context_ratio
        r_context = 0

        r_m1 = r_m1 + r_h1 + r_x2_h1 + step.beta * step.sentinel * context_ratio
        r_candidate = step.i1 * np.tanh(step.z1) * r_m1 / add_stabilizer(step.m1)
        r_m1 = step.f1 * step.previous.m1 * r_m1 / add_stabilizer(step.m1)
        r_x1 = propagate_linear(step.x1, reference.first_weight[-hidden_dim:], step.z1, r_candidate)
        boundaries = np.cumsum([hidden_dim, embedding_dim, embedding_dim])
        r_x1_h2, r_x1_pooled, r_embedding, r_h1 = np.split(r_x1, boundaries)
        r_h2 = r_h2 + r_x1_h2
        r_pooled = r_pooled + r_x1_pooled
        r_input_tokens.insert(0, r_embedding.sum())

    mean = reference.region_mean
    r_mean = propagate_linear(mean, weights["pool.weight"], reference.pooled, r_pooled)
    mean_terms = reference.regions / len(reference.regions)
    r_regions = r_regions + mean_terms * r_mean / add_stabilizer(mean)
    r_features = [
        propagate_linear(features, weights["project.weight"], projected, r_region)
        for features, projected, r_region in zip(
            reference.features, reference.projected, r_regions, strict=True
        )
    ]
    return np.array(r_features), r_input_tokens


def propagate_in_float64(model, inputs, token_ids, epsilon=EPSILON):
    inputs = inputs | {"features": inputs["features"].double()}
    return model.double().propagate_relevance(inputs, token_ids, epsilon)


def test_relevance_matches_reference_for_each_word(model, batch, token_ids_by_image, images):
    relevance = propagate_in_float64(model, batch.inputs, batch.tokens)
    for image_index, (image_id, token_ids) in enumerate(token_ids_by_image.items()):
        reference = ReferenceAdaLSTM(model, images[image_id][0])
        for position in range(len(token_ids)):
            r_features, r_input_tokens = compute_reference_lrp(reference, token_ids, position)
            r_regions = np.pad(r_features.sum(1), (0, 8 - len(r_features)))
            actual_regions = relevance.regions[image_index, position]
            actual_input_tokens = relevance.input_tokens[image_index, position, : position + 1]
            np.testing.assert_allclose(actual_regions, r_regions, atol=1e-9)
            np.testing.assert_allclose(actual_input_tokens, r_input_tokens, atol=1e-9)


def test_result_tables_match_reference_and_sum_to_the_logit(
    model, attribution_context, token_ids_by_image, images
):
    explain = load_method("lrp", {"lrp": {}})
    result = run_attribution(explain, attribution_context, token_ids_by_image)
    for (image_id, position), rows in result.relevance.groupby(["image_id", "position"]):
        reference = ReferenceAdaLSTM(model, images[image_id][0])
        token_ids = token_ids_by_image[image_id]
        r_features, r_input_tokens = compute_reference_lrp(reference, token_ids, position)
        details = result.details.query("image_id == @image_id and position == @position")
        preceding = details[details.name == "preceding"]
        np.testing.assert_allclose(rows.relevance, r_features.sum(1), atol=2e-3)
        np.testing.assert_allclose(preceding.value, r_input_tokens, atol=2e-3)
        assert list(preceding.source) == list(range(-1, position))
        total = rows.relevance.sum() + details[details.name != "logit"].value.sum()
        logit = reference.run_steps(token_ids)[position].logits[token_ids[position]]
        assert total == pytest.approx(logit, abs=1e-3)


def test_relevance_is_conserved(model, batch):
    relevance = propagate_in_float64(model, batch.inputs, batch.tokens)
    total = relevance.regions.sum(2) + relevance.input_tokens.sum(2) + relevance.absorbed
    torch.testing.assert_close(total, relevance.logits, atol=1e-10, rtol=0)
    assert relevance.absorbed.abs().mean() > 0.1


def test_no_relevance_is_absorbed_without_biases_and_epsilon(model, batch):
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.zero_()
    relevance = propagate_in_float64(model, batch.inputs, batch.tokens, epsilon=1e-13)
    total = relevance.regions.sum(2) + relevance.input_tokens.sum(2)
    torch.testing.assert_close(total, relevance.logits, atol=1e-6, rtol=0)


def test_relevance_is_equivariant_to_region_permutation(model, batch):
    permutation = torch.randperm(8, generator=torch.Generator().manual_seed(0))
    permuted_inputs = {name: tensor[:, permutation] for name, tensor in batch.inputs.items()}
    permuted = propagate_in_float64(model, permuted_inputs, batch.tokens)
    original = propagate_in_float64(model, batch.inputs, batch.tokens)
    torch.testing.assert_close(permuted.regions, original.regions[..., permutation])


def test_dimension_relevance_matches_reference(model, store, token_ids_by_image, images):
    token_ids = token_ids_by_image["image4"]
    rows = compute_dimension_relevance(model, store, "image4", token_ids, 3, EPSILON)
    expected, _ = compute_reference_lrp(ReferenceAdaLSTM(model, images["image4"][0]), token_ids, 3)
    actual = rows.pivot(index="region", columns="dimension", values="relevance")
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    assert set(rows.word) == {"near"}
