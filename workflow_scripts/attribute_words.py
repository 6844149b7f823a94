"""Explain every word of one shard's captions with one attribution method."""

import json
from pathlib import Path
from typing import Any

from xicpipe.attribution.runner import load_method, open_shard, run_attribution
from xicpipe.models.checkpoint import load_model
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import write_parquet


def main(
    shard_path: Path,
    weights_path: Path,
    captions_path: Path,
    latent_statistics_path: Path,
    method: str,
    options: dict[str, Any],
    images: int | None,
    decoding: DecodingConfig,
    runtime: Runtime,
    relevance_path: Path,
    details_path: Path | None = None,
    timings_path: Path | None = None,
) -> None:
    """Write the relevance for the first `images` test images, and the requested side outputs."""
    model = load_model(weights_path, runtime.device)
    context, token_ids_by_image = open_shard(
        model, shard_path, captions_path, latent_statistics_path, decoding, runtime, images
    )
    result = run_attribution(load_method(method, options), context, token_ids_by_image)
    metadata = {"method": method, "settings": json.dumps(options, sort_keys=True)}
    write_parquet(result.relevance, relevance_path, metadata)
    if details_path is not None:
        write_parquet(result.details, details_path, metadata)
    if timings_path is not None:
        write_parquet(result.cost, timings_path, metadata)
