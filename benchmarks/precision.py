"""Measure how bfloat16 changes a study's captions and rankings, and its speedup over float32.

    python -m benchmarks.precision STUDY

A CPU without bfloat16 emulates it here. The changes are then valid, and the speedup is not.
"""

import argparse
import json
import time
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from xicpipe.attribution.runner import load_method, open_shard, run_attribution
from xicpipe.evaluation.metrics import compute_rank_correlation
from xicpipe.evaluation.ranking import RankedWord, rank_words
from xicpipe.influence.latent_statistics import load_latent_statistics
from xicpipe.influence.sweep import CONTROL_CONDITION, NoiseCondition, PerturbationSweep
from xicpipe.models.checkpoint import load_model
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime, supports_bfloat16
from xicpipe.storage import paths
from xicpipe.storage.parquet import read_parquet

SWEEP_IMAGE_COUNT = 100
EXPLAINED_IMAGE_COUNT = 40
COMPONENT = "CT"
CONDITIONS = [CONTROL_CONDITION, NoiseCondition("relative", sigma=1, seed=1)]


class PrecisionResult(NamedTuple):
    """Stores the outputs and the wall time of the workload in one precision."""

    captions: pd.DataFrame
    words: list[RankedWord]
    seconds: float


def run_workload(study_directory: Path, precision: str) -> PrecisionResult:
    """Run a two-condition sweep and `lime_5` on the first test images."""
    model = load_model(study_directory / paths.CAPTIONER)
    statistics_path = study_directory / paths.LATENTS_BY_DIMENSION
    context, token_ids_by_image = open_shard(
        model,
        study_directory / paths.SHARD.format(split="test", shard="000"),
        study_directory / paths.CAPTIONS,
        statistics_path,
        DecodingConfig(),
        Runtime(),
    )
    statistics = load_latent_statistics(statistics_path, COMPONENT, model.device)
    runtime = context.runtime.select_precision(precision)
    sweep = PerturbationSweep(model, COMPONENT, statistics, context.decoding, runtime)
    explain = load_method("lime_5", {"masks": {"precision": precision}, "lime": {}, "seed": 0})
    sweep_image_ids = list(token_ids_by_image)[:SWEEP_IMAGE_COUNT]
    explained_captions = dict(list(token_ids_by_image.items())[:EXPLAINED_IMAGE_COUNT])

    start = time.perf_counter()
    captions = sweep.decode_conditions(context.input_loader, sweep_image_ids, CONDITIONS)
    relevance = run_attribution(explain, context, explained_captions).relevance
    words = rank_words(read_parquet(study_directory / paths.OBJECT_WORDS), relevance, seed=0)
    return PrecisionResult(captions, words, time.perf_counter() - start)


def main() -> None:
    """Print the comparison as JSON."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", type=Path)
    study_directory = parser.parse_args().study
    with patch("xicpipe.runtime.supports_bfloat16", return_value=True):
        float32 = run_workload(study_directory, "float32")
        bfloat16 = run_workload(study_directory, "bfloat16")
    is_changed = float32.captions.caption != bfloat16.captions.caption
    changed_fraction_by_sigma = is_changed.groupby(float32.captions.sigma).mean()
    word_pairs = list(zip(float32.words, bfloat16.words, strict=True))
    has_same_top = [first.order[0] == second.order[0] for first, second in word_pairs]
    correlations = [
        compute_rank_correlation(first.relevance, second.relevance) for first, second in word_pairs
    ]
    results = {
        "native": supports_bfloat16("cpu"),
        "speedup": float32.seconds / bfloat16.seconds,
        "captions_changed_without_noise": changed_fraction_by_sigma[0],
        "captions_changed_with_noise": changed_fraction_by_sigma[1],
        "object_words": len(word_pairs),
        "same_top_region": np.mean(has_same_top),
        "rank_correlation": np.mean(correlations),
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
