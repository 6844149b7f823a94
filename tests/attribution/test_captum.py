"""Compare the gradient methods and occlusion with Captum's implementations."""

import pytest
import torch
from captum.attr import FeatureAblation, InputXGradient, IntegratedGradients

from xicpipe.attribution.runner import load_method


def create_forward_function(model, token_ids):
    """Return a step-by-step function from regions [n, V, D] to token log-probabilities [n, T]."""

    def forward(regions):
        mask = torch.ones(regions.shape[:2], dtype=torch.bool)
        memory = model.encode({"VF": regions, "mask": mask})
        state = model.start(memory)
        input_ids = [model.tokeniser.start, *token_ids[:-1]]
        scores = []
        for input_id, target_id in zip(input_ids, token_ids, strict=True):
            output, state = model.step(memory, state, torch.full((len(regions), 1), input_id), {})
            scores.append(model.logits(output[:, 0]).log_softmax(1)[:, target_id])
        return torch.stack(scores, 1)

    return forward


def run_captum_integrated_gradients(forward, regions, position):
    return IntegratedGradients(forward).attribute(regions, target=position, n_steps=32).sum(2)


def run_captum_gradient_x_input(forward, regions, position):
    return InputXGradient(forward).attribute(regions.requires_grad_(), target=position).sum(2)


def run_captum_occlusion(forward, regions, position):
    feature_mask = torch.arange(regions.shape[1])[None, :, None]
    ablation = FeatureAblation(forward)
    return ablation.attribute(regions, target=position, feature_mask=feature_mask)[..., 0]


@pytest.mark.parametrize(
    ("method", "options", "run_captum"),
    [
        ("integrated_gradients", {"gradients": {"steps": 32}}, run_captum_integrated_gradients),
        ("gradient_x_input", {}, run_captum_gradient_x_input),
        ("occlusion", {"masks": {}, "seed": 0}, run_captum_occlusion),
    ],
)
def test_relevance_matches_captum(model, batch, token_ids_by_image, method, options, run_captum):
    relevance = load_method(method, options)(batch).relevance
    for image_index, token_ids in enumerate(token_ids_by_image.values()):
        forward = create_forward_function(model, token_ids)
        region_count = batch.counts[image_index]
        for position in range(len(token_ids)):
            regions = batch.regions[image_index, None, :region_count].clone()
            expected = run_captum(forward, regions, position)[0].float()
            actual = relevance[image_index, position, :region_count]
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("step_count", "is_complete"), [(256, True), (2, False)])
def test_integrated_gradients_satisfies_completeness_with_enough_steps(
    model, batch, token_ids_by_image, step_count, is_complete
):
    explanation = load_method("integrated_gradients", {"gradients": {"steps": step_count}})(batch)
    regions = batch.regions[:1]
    forward = create_forward_function(model, token_ids_by_image["image0"])
    score_gain = (forward(regions) - forward(torch.zeros_like(regions)))[0]
    error = (explanation.relevance[0].sum(1) - score_gain).abs()
    assert (error.max() < 0.01) == is_complete
    reported_error = explanation.details["completeness_error"][0]
    torch.testing.assert_close(reported_error, error, atol=1e-4, rtol=0)
