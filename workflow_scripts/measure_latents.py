"""Measure the range and standard deviation of each latent on the training images."""

from pathlib import Path

from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import measure_latents
from xicpipe.models.checkpoint import load_model
from xicpipe.models.inputs import RegionInputLoader
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import write_parquet


def main(
    shard_paths: list[Path],
    weights_path: Path,
    decoding: DecodingConfig,
    runtime: Runtime,
    by_dimension_path: Path,
    by_image_path: Path,
) -> None:
    """Write each latent's statistics per dimension, and its additive sums per image."""
    model = load_model(weights_path, runtime.device)
    store = FeatureStore(shard_paths)
    input_loader = RegionInputLoader(store, runtime.device)
    by_dimension, by_image = measure_latents(
        model, input_loader, store.image_ids, decoding, runtime
    )
    write_parquet(by_dimension, by_dimension_path)
    write_parquet(by_image, by_image_path)
