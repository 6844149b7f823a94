"""Attribution of a stylish captioner's output to its image grid."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.models.test_stylish import (
    DENSE_CAPTIONS,
    IMAGE_SHAPE,
    STYLES,
    compute_memory,
    grid_store,  # noqa: F401
    prepare_model,  # noqa: F401
    score_forced,
)
from xicpipe.attribution.runner import load_method
from xicpipe.errors import InputError
from xicpipe.models.captioning import generate_captions
from xicpipe.models.stylish.examples import Request
from xicpipe.models.stylish.settings import StylishDecodingConfig
from xicpipe.runtime import Runtime
from xicpipe.study.images import ResolvedImage
from xicpipe.study.style_backend import StyleBackend

REGION_COUNT = IMAGE_SHAPE[0]
IMAGE = ResolvedImage(name="a", image_id="a", split="test", path=None)
REQUEST = Request(image="a", dense="a", style=STYLES[1])
MEAN_IMAGE_REQUEST = REQUEST._replace(image=None)
DECODING = StylishDecodingConfig(max_words=5)


@pytest.fixture
def create_backend(prepare_model, grid_store):  # noqa: F811
    """Return a function that creates a backend, and the input loader of its model."""

    def create_backend(name):
        model, loader = prepare_model(name)
        model.requires_grad_(False)
        output_bias = model.output_bias if name == "2mt" else model.output.bias
        output_bias[model.tokeniser.end] -= 20  # Prevents an empty caption.
        backend = StyleBackend(
            name,
            model,
            REQUEST.style,
            decoding=DECODING,
            grid_features=SimpleNamespace(open_stores=lambda images: [grid_store]),
            load_dense_captions=lambda image: DENSE_CAPTIONS[image.image_id],
            study_methods=[],
            runtime=Runtime(batch_size=64),
        )
        return backend, loader

    return create_backend


def score_tokens(loader, request, token_ids):
    """Return the log-probability of each token under the unwrapped model."""
    return score_forced(loader.model, compute_memory(loader, [request]), token_ids)[0].numpy()


@pytest.mark.parametrize("name", ["3m", "3m_no_dense", "2mt"])
def test_shapley_values_sum_to_the_gain_over_the_mean_image(create_backend, name):
    backend, loader = create_backend(name)
    expected = generate_captions(loader.model, loader, [REQUEST], DECODING, Runtime()).iloc[0]
    assert backend.generate_captions([IMAGE]) == [expected.caption] != [""]
    gain = score_tokens(loader, REQUEST, expected.tokens)
    gain -= score_tokens(loader, MEAN_IMAGE_REQUEST, expected.tokens)
    assert abs(gain).max() > 0.01

    options_by_method = {
        "kernel_shap": {"masks": {}, "shap": {}, "seed": 0},
        "integrated_gradients": {"gradients": {"steps": 300}},
    }
    for method, options in options_by_method.items():
        (batch,) = backend.create_batches([IMAGE])
        relevance = load_method(method, options)(batch).relevance[0]
        assert relevance.shape == (len(expected.tokens), REGION_COUNT)
        np.testing.assert_allclose(relevance.sum(1), gain, atol=0.02 * abs(gain).max())


def test_occlusion_replaces_one_region_with_the_mean(create_backend):
    backend, loader = create_backend("3m")
    (batch,) = backend.create_batches([IMAGE])
    relevance = load_method("occlusion", {"masks": {}, "seed": 0})(batch).relevance[0]
    token_ids = batch.tokens[0].tolist()
    features = batch.inputs["features"][0]
    original_scores = score_tokens(loader, REQUEST, token_ids)
    mean_image = loader.model.mean_image.clone()
    for region in range(REGION_COUNT):
        # A request without an image reads `mean_image`, so store the occluded image there.
        is_occluded = torch.arange(REGION_COUNT)[:, None] == region
        loader.model.mean_image.copy_(torch.where(is_occluded, mean_image, features))
        occluded_scores = score_tokens(loader, MEAN_IMAGE_REQUEST, token_ids)
        expected = original_scores - occluded_scores
        np.testing.assert_allclose(relevance[:, region], expected, atol=1e-4)


def test_model_without_image_input_cannot_be_explained(create_backend):
    backend, _ = create_backend("3m_no_image")
    assert backend.generate_captions([IMAGE])[0]
    with pytest.raises(InputError, match="has no image input"):
        backend.create_batches([IMAGE])
