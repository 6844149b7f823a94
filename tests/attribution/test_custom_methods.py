"""Load and validate user-defined attribution methods."""

import re
from dataclasses import replace

import numpy as np
import pytest

from xicpipe.attribution.runner import load_method, run_attribution
from xicpipe.attribution.settings import AttributionConfig
from xicpipe.errors import InputError
from xicpipe.features.store import FeatureStore
from xicpipe.provenance.fingerprint import PACKAGE_ROOT
from xicpipe.settings import load_settings

MODULE_HEADER = "import torch\nfrom xicpipe.attribution.batch import Explanation\n"


def compute_relevance(context, token_ids_by_image, method, **custom_config):
    """Run a built-in method or, if `custom_config` is provided, a custom one."""
    config = AttributionConfig(own={method: custom_config} if custom_config else {})
    explain = load_method(method, config.get_method_options(method))
    return run_attribution(explain, context, token_ids_by_image).relevance.relevance


def test_smoothgrad_example_without_noise_equals_gradient_x_input(
    attribution_context, token_ids_by_image
):
    def run_smoothgrad(sigma):
        return compute_relevance(
            attribution_context,
            token_ids_by_image,
            "smoothgrad",
            folder=PACKAGE_ROOT / "examples",
            options={"samples": 2, "sigma": sigma},
        )

    expected = compute_relevance(attribution_context, token_ids_by_image, "gradient_x_input")
    np.testing.assert_allclose(run_smoothgrad(sigma=0), expected, atol=1e-4)
    assert not np.allclose(run_smoothgrad(sigma=1), expected, atol=0.01)


def test_documented_mask_method_approximates_a_quarter_of_shapley_on_two_regions(
    attribution_context, token_ids_by_image, images, write_shard, tmp_path
):
    """With two players Banzhaf's value is Shapley's, and a Bernoulli(1/2) mask has variance 1/4."""
    page = (PACKAGE_ROOT / "docs/own-method.md").read_text()
    (source,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "rise.py").write_text(source)
    two_region_images = {
        image_id: (features[:2], labels[:2]) for image_id, (features, labels) in images.items()
    }
    store = FeatureStore([write_shard(two_region_images, "two_regions")])
    context = replace(attribution_context, store=store)
    rise_values = compute_relevance(
        context, token_ids_by_image, "rise", folder=tmp_path, options={"samples": 1000}
    )
    shapley_values = compute_relevance(context, token_ids_by_image, "kernel_shap")
    tolerance = 0.1 * shapley_values.abs().max()
    np.testing.assert_allclose(4 * rise_values, shapley_values, atol=tolerance)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def explains(batch): ...", "has no function `explain`"),
        ("def explain(batch, steps): ...", "options` do not match the signature .*'steps'"),
        ("def explain(batch): return torch.ones(1)", "must return an Explanation"),
        ("def explain(batch): return Explanation(batch.regions)", r"\[images, words, regions\]"),
        ("import absent", "invalid_method cannot be imported: No module named 'absent'"),
    ],
)
def test_invalid_custom_method_is_rejected(
    attribution_context, token_ids_by_image, tmp_path, source, message
):
    (tmp_path / "invalid_method.py").write_text(MODULE_HEADER + source)
    with pytest.raises(InputError, match=message):
        compute_relevance(
            attribution_context, token_ids_by_image, "invalid_method", folder=tmp_path
        )


@pytest.mark.parametrize(("name", "message"), [("lrp", "Rename"), ("custom.py", "name alone")])
def test_invalid_custom_method_name_is_rejected(name, message):
    values = {"study": "a", "data": {"name": "scenes"}, "attribution": {"own": {name: {}}}}
    with pytest.raises(InputError, match=message):
        load_settings(values)
