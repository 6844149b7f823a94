"""Decoding, the sweep, attribution and training give the same results on a GPU as on the CPU."""

import copy
from dataclasses import replace

import pandas as pd
import pytest
import torch

from xicpipe.attribution.registry import list_method_names
from xicpipe.attribution.runner import load_method, run_attribution
from xicpipe.attribution.settings import AttributionConfig
from xicpipe.influence.latent_statistics import LatentStatistics, measure_latents
from xicpipe.influence.sweep import PerturbationSweep
from xicpipe.models.captioner import decode_text
from xicpipe.models.captioning import caption_images
from xicpipe.models.settings import TrainingConfig
from xicpipe.models.training import Trainer
from xicpipe.rng import derive_stream_keys, draw_uniform
from xicpipe.runtime import create_runtime

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]


def move_to_gpu(context):
    runtime = create_runtime("cuda", context.runtime.batch_size)
    bounds = LatentStatistics(*(tensor.to(runtime.device) for tensor in context.bounds))
    model = copy.deepcopy(context.model).to(runtime.device)
    return replace(context, model=model, bounds=bounds, runtime=runtime)


def assert_same_on_both_devices(compute_frame, context):
    expected = compute_frame(context)
    assert len(expected) > 0
    pd.testing.assert_frame_equal(
        compute_frame(move_to_gpu(context)), expected, check_exact=False, rtol=1e-3, atol=1e-4
    )


def test_random_draws_are_bit_identical():
    cpu_draws, gpu_draws = (
        draw_uniform(derive_stream_keys([(1, "a"), (2, "b")], torch.device(device)), 3, 5, 1000)
        for device in ("cpu", "cuda")
    )
    assert torch.equal(cpu_draws, gpu_draws.cpu())


def test_captions_match_cpu(attribution_context):
    def generate_captions(context):
        store = context.store
        rows = caption_images(
            context.model, store, store.image_ids, context.decoding, context.runtime
        )
        return rows.drop(columns="tokens")

    assert_same_on_both_devices(generate_captions, attribution_context)


def test_latent_statistics_match_cpu(attribution_context):
    def measure_dimensions(context):
        arguments = (context.store.image_ids, context.decoding, context.runtime)
        return measure_latents(context.model, context.input_loader, *arguments)[0]

    assert_same_on_both_devices(measure_dimensions, attribution_context)


@pytest.mark.parametrize("component", ["VF", "CT", "HT"])
def test_sweep_matches_cpu(attribution_context, component):
    def run_sweep(context):
        store = context.store
        rows = caption_images(
            context.model, store, store.image_ids, context.decoding, context.runtime
        )
        captions = dict(zip(rows.image_id, rows.caption, strict=True))
        sweep = PerturbationSweep(
            context.model, component, context.bounds, context.decoding, context.runtime
        )
        return sweep.generate_captions(context.input_loader, captions, {"absolute": [0.5]}, [1, 2])

    assert_same_on_both_devices(run_sweep, attribution_context)


def explain_captions(method, token_ids_by_image, **settings):
    explain = load_method(method, AttributionConfig(**settings).get_method_options(method))
    return lambda context: run_attribution(explain, context, token_ids_by_image).relevance


@pytest.mark.parametrize("method", list_method_names())
def test_attribution_matches_cpu(attribution_context, token_ids_by_image, method):
    assert_same_on_both_devices(explain_captions(method, token_ids_by_image), attribution_context)


def test_decoded_gaussian_masks_match_cpu(attribution_context, token_ids_by_image):
    masks = {"target": "decoded", "perturbation": "gaussian"}
    compute_frame = explain_captions("occlusion", token_ids_by_image, masks=masks)
    assert_same_on_both_devices(compute_frame, attribution_context)


def test_training_losses_match_cpu(attribution_context, token_ids_by_image, tmp_path):
    def train_steps(context):
        model = copy.deepcopy(context.model).train().requires_grad_()
        captions = {
            image_id: [decode_text(model.tokeniser, token_ids)]
            for image_id, token_ids in token_ids_by_image.items()
        }
        trainer = Trainer(
            model,
            context.input_loader,
            captions,
            TrainingConfig(),
            tmp_path / "state.pt",
            context.runtime,
        )
        return pd.DataFrame({"loss": [trainer.train_batch(list(captions)) for _ in range(5)]})

    assert_same_on_both_devices(train_steps, attribution_context)
