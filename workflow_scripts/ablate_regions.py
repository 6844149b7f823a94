"""Run the ablation, deletion and insertion tests on one method's rankings, for one shard."""

from pathlib import Path

from xicpipe.attribution.runner import open_shard
from xicpipe.evaluation.ablation import evaluate_perturbations
from xicpipe.evaluation.ranking import create_observation_frame, rank_words
from xicpipe.evaluation.settings import AblationConfig
from xicpipe.models.checkpoint import load_model
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime
from xicpipe.storage.parquet import read_parquet, write_parquet


def main(
    shard_path: Path,
    weights_path: Path,
    captions_path: Path,
    latent_statistics_path: Path,
    object_words_path: Path,
    relevance_path: Path,
    method: str,
    ablation: AblationConfig,
    seed: int,
    decoding: DecodingConfig,
    runtime: Runtime,
    observations_path: Path,
) -> None:
    """Write one observation per object word and metric. `seed` breaks ties and seeds the noise."""
    model = load_model(weights_path, runtime.device)
    context, token_ids_by_image = open_shard(
        model, shard_path, captions_path, latent_statistics_path, decoding, runtime
    )
    words = rank_words(read_parquet(object_words_path), read_parquet(relevance_path), seed)
    observations = evaluate_perturbations(
        context, token_ids_by_image, method, words, ablation, seed
    )
    write_parquet(create_observation_frame(observations).assign(method=method), observations_path)
