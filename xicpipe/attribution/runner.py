"""Load a built-in or custom attribution method, and run it over many images."""

import inspect
import time
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor

from xicpipe.attribution.batch import AttributionContext, Batch, ExplainFunction, Explanation
from xicpipe.attribution.result import (
    AttributionResult,
    build_result,
    list_detail_rows,
    list_relevance_rows,
)
from xicpipe.attribution.settings import AttributionConfig
from xicpipe.errors import InputError
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import load_latent_statistics
from xicpipe.models.captioner import Captioner
from xicpipe.models.captioning import read_captions
from xicpipe.models.settings import DecodingConfig
from xicpipe.plugins import import_custom_module
from xicpipe.runtime import Runtime

# The fields of `AttributionConfig` that a custom `explain` receives if it declares them.
INJECTED_OPTION_KEYS = ("masks", "seed")


def load_method(
    name: str, options: Mapping[str, Any], working_directory: Path = Path()
) -> ExplainFunction:
    """Import the method `name`, and return its `explain` with the options bound.

    `options` is the result of `AttributionConfig.get_method_options`, or its JSON form. A custom
    method's directory is relative to `working_directory`.
    """
    config = AttributionConfig(**options)
    if name in config.own:
        return _load_custom_method(name, config, working_directory)
    module = import_module(f"xicpipe.attribution.methods.{name}")
    return partial(module.explain, **{key: getattr(config, key) for key in options})


def open_shard(
    model: Captioner,
    shard_path: Path,
    captions_path: Path,
    latent_statistics_path: Path,
    decoding: DecodingConfig,
    runtime: Runtime,
    max_images: int | None = None,
) -> tuple[AttributionContext, dict[str, list[int]]]:
    """Return the context of one test shard, and the token ids of its generated captions.

    `max_images` selects the first images of the test split, which may span several shards.
    """
    store = FeatureStore([shard_path])
    bounds = load_latent_statistics(latent_statistics_path, model.regions, model.device)
    captions = read_captions(captions_path, store, max_images)
    token_ids_by_image = {
        str(image_id): token_ids.tolist() for image_id, token_ids in captions.tokens.items()
    }
    return AttributionContext(model, store, bounds, decoding, runtime), token_ids_by_image


def run_attribution(
    explain: ExplainFunction,
    context: AttributionContext,
    token_ids_by_image: Mapping[str, Sequence[int]],
) -> AttributionResult:
    """Explain every word of every non-empty caption, and time each batch."""
    relevance_rows: list[tuple] = []
    detail_rows: list[tuple] = []
    cost_rows: list[tuple] = []
    for batch in context.iter_batches(token_ids_by_image):
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        explanation = explain(batch)
        relevance = explanation.relevance.cpu().numpy()  # Synchronizes before the clocks are read.
        wall_seconds = time.perf_counter() - wall_start
        cpu_seconds = time.process_time() - cpu_start
        cost_rows.append((len(batch), wall_seconds, cpu_seconds))
        relevance_rows += list_relevance_rows(batch, relevance)
        detail_rows += list_detail_rows(batch, explanation)
    return build_result(relevance_rows, detail_rows, cost_rows)


def _load_custom_method(
    name: str, config: AttributionConfig, working_directory: Path
) -> ExplainFunction:
    """Import a user's `explain`, check its signature, and wrap it to validate its results."""
    method_config = config.own[name]
    module = import_custom_module(name, working_directory / method_config.folder)
    explain = getattr(module, "explain", None)
    if not callable(explain):
        raise InputError(f"{module.__file__} has no function `explain`. See docs/own-method.md.")
    signature = inspect.signature(explain)
    arguments = {
        key: getattr(config, key) for key in INJECTED_OPTION_KEYS if key in signature.parameters
    }
    arguments |= method_config.options
    try:
        signature.bind(None, **arguments)
    except TypeError as error:
        raise InputError(
            f"`attribution.own.{name}.options` do not match the signature of {name}.explain: "
            f"{error}."
        ) from None
    return lambda batch: _validate_explanation(name, explain(batch, **arguments), batch)


def _validate_explanation(name: str, explanation: object, batch: Batch) -> Explanation:
    """Check the type and shape of a custom method's result, and convert it to detached float32."""
    if not isinstance(explanation, Explanation) or not isinstance(explanation.relevance, Tensor):
        raise InputError(f"{name}.explain must return an Explanation whose relevance is a tensor.")
    relevance = explanation.relevance
    if relevance.shape != batch.relevance_shape:
        raise InputError(
            f"{name}.explain returned relevance of shape {list(relevance.shape)}. Expected "
            f"[images, words, regions], which is {list(batch.relevance_shape)} for this batch."
        )
    return Explanation(relevance.detach().float(), explanation.details, explanation.preceding)
