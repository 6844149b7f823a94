"""Explain one shard's captions with untrained weights, for the weight randomization check."""

from pathlib import Path
from typing import Any

import pandas as pd

from xicpipe.attribution.result import build_result
from xicpipe.attribution.runner import load_method, open_shard, run_attribution
from xicpipe.models.checkpoint import load_model
from xicpipe.models.settings import DecodingConfig
from xicpipe.models.validation import check_random_initialization
from xicpipe.progress import track_progress
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import write_parquet
from xicpipe.stream_keys import derive_stream_key


def main(
    shard_path: Path,
    weights_path: Path,
    captions_path: Path,
    latent_statistics_path: Path,
    method: str,
    options: dict[str, Any],
    images: int,
    reinitialise: int,
    decoding: DecodingConfig,
    runtime: Runtime,
    relevance_path: Path,
) -> None:
    """Write the relevance for the first `images` test images. `reinitialise` seeds the weights."""
    model = load_model(weights_path, runtime.device)
    explain = load_method(method, options)
    context, token_ids_by_image = open_shard(
        model, shard_path, captions_path, latent_statistics_path, decoding, runtime, images
    )
    check_random_initialization(model)
    frames = []
    for image_id, token_ids in track_progress(token_ids_by_image.items(), "images"):
        # Each image gets new weights. The bias of a single random model would be the same for all
        # images, so a confidence interval over images would not include it.
        with model.randomize_weights(derive_stream_key(reinitialise, "reinitialise", image_id)):
            frames.append(run_attribution(explain, context, {image_id: token_ids}).relevance)
    relevance = pd.concat(frames) if frames else build_result([], [], []).relevance
    write_parquet(relevance, relevance_path)
