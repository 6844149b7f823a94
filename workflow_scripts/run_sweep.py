"""Caption one shard with noise in one component, for one block of seeds."""

from pathlib import Path

from xicpipe.base_config import Precision
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import load_latent_statistics
from xicpipe.influence.sweep import PerturbationSweep
from xicpipe.models.captioning import read_captions
from xicpipe.models.checkpoint import load_model
from xicpipe.models.inputs import RegionInputLoader
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import write_parquet


def main(
    shard_path: Path,
    weights_path: Path,
    captions_path: Path,
    latent_statistics_path: Path,
    component: str,
    sigmas: dict[str, list[float]],
    seeds: list[int],
    images: int | None,
    decoding: DecodingConfig,
    precision: Precision,
    runtime: Runtime,
    perturbed_path: Path,
) -> None:
    """Write a caption per image, scale, σ and seed. `images` limits the number of test images."""
    model = load_model(weights_path, runtime.device)
    store = FeatureStore([shard_path])
    latent_statistics = load_latent_statistics(latent_statistics_path, component, runtime.device)
    baseline_captions = dict(read_captions(captions_path, store, images).caption)
    sweep = PerturbationSweep(
        model, component, latent_statistics, decoding, runtime.select_precision(precision)
    )
    input_loader = RegionInputLoader(store, runtime.device)
    perturbed = sweep.generate_captions(input_loader, baseline_captions, sigmas, seeds)
    write_parquet(perturbed, perturbed_path)
