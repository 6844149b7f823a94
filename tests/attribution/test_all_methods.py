"""Invariants that every built-in attribution method must satisfy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from tests.conftest import FEATURE_DIM
from tests.reference_model import ReferenceAdaLSTM
from xicpipe.attribution.registry import list_method_names
from xicpipe.attribution.runner import load_method, run_attribution
from xicpipe.attribution.settings import AttributionConfig, MaskConfig
from xicpipe.features.store import FeatureStore
from xicpipe.models.captioner import Word
from xicpipe.runtime import Runtime

DEFAULT_METHODS = AttributionConfig().methods
GAUSSIAN_CONFIG = AttributionConfig(masks=MaskConfig(perturbation="gaussian"))


def compute_relevance_table(method, context, token_ids_by_image, config=GAUSSIAN_CONFIG):
    explain = load_method(method, config.get_method_options(method))
    return run_attribution(explain, context, token_ids_by_image).relevance


def test_every_method_module_is_a_default_method():
    assert set(list_method_names()) == set(DEFAULT_METHODS)


@pytest.mark.parametrize("method", DEFAULT_METHODS)
def test_relevance_is_independent_of_batch_shard_and_padding(
    attribution_context, token_ids_by_image, images, write_shard, method
):
    full_table = compute_relevance_table(method, attribution_context, token_ids_by_image)
    assert len(full_table) == sum(
        len(token_ids_by_image[image_id]) * len(features)
        for image_id, (features, _) in images.items()
    )

    subset_ids = ["image4", "image1"]
    shard_path = write_shard({image_id: images[image_id] for image_id in subset_ids}, "subset")
    subset_context = replace(
        attribution_context, store=FeatureStore([shard_path]), runtime=Runtime(batch_size=7)
    )
    subset_token_ids = {image_id: token_ids_by_image[image_id] for image_id in subset_ids}
    subset_table = compute_relevance_table(method, subset_context, subset_token_ids)
    assert subset_table.relevance.abs().max() > 0.01
    pd.testing.assert_frame_equal(
        full_table[full_table.image_id.isin(subset_ids)].reset_index(drop=True),
        subset_table.reset_index(drop=True),
        atol=2e-3,
    )


@pytest.mark.parametrize("method", DEFAULT_METHODS)
def test_single_region_unlabeled_regions_and_empty_caption_are_handled(
    attribution_context, write_shard, method
):
    labels_by_image = {
        "one_region": [0],
        "unlabeled": [-1, -1, -1],
        "one_object": [2, 2],
        "empty_caption": [0, 1],
    }
    images = {
        image_id: (torch.ones(len(labels), FEATURE_DIM), torch.tensor(labels))
        for image_id, labels in labels_by_image.items()
    }
    context = replace(attribution_context, store=FeatureStore([write_shard(images, "edge_cases")]))
    token_ids_by_image = dict.fromkeys(images, (7, 5)) | {"empty_caption": ()}
    table = compute_relevance_table(method, context, token_ids_by_image)
    row_counts = table.groupby("image_id").size().to_dict()
    assert row_counts == {"one_region": 2, "one_object": 4, "unlabeled": 6}
    assert compute_relevance_table(method, context, {}).dtypes.equals(table.dtypes)


@pytest.mark.parametrize("method", ["lrp", "occlusion", "gradient_x_input", "lime_1_2"])
def test_multi_token_word_gets_the_sum_of_its_token_relevance(
    model, attribution_context, token_ids_by_image, method
):
    first_caption = {"image0": token_ids_by_image["image0"]}
    token_table = compute_relevance_table(method, attribution_context, first_caption)
    model.tokeniser.words = lambda token_ids: [Word("x", 0, 1), Word("y", 1, 4), Word("z", 4, 6)]
    word_table = compute_relevance_table(method, attribution_context, first_caption)
    expected = np.add.reduceat(token_table.relevance.to_numpy().reshape(6, 8), [0, 1, 4])
    np.testing.assert_allclose(word_table.relevance.to_numpy().reshape(3, 8), expected, atol=1e-4)


def test_attention_matches_reference_attention_weights(
    model, attribution_context, token_ids_by_image, images
):
    token_ids = token_ids_by_image["image4"]
    table = compute_relevance_table("attention", attribution_context, {"image4": token_ids})
    steps = ReferenceAdaLSTM(model, images["image4"][0]).run_steps(token_ids)
    np.testing.assert_allclose(table.relevance, np.ravel([step.alpha for step in steps]), atol=1e-5)


@pytest.mark.parametrize("method", ["lime_5", "random"])
def test_sampled_relevance_depends_on_seed(attribution_context, token_ids_by_image, method):
    first_table, second_table = (
        compute_relevance_table(
            method, attribution_context, token_ids_by_image, AttributionConfig(seed=seed)
        )
        for seed in (0, 1)
    )
    assert not np.allclose(first_table.relevance, second_table.relevance)
