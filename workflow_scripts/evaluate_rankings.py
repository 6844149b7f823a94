"""Evaluate every method's rankings against the labels, the controls and the other methods."""

from itertools import batched
from pathlib import Path

import pandas as pd

from xicpipe.data.sources.scenes import read_object_annotations
from xicpipe.evaluation.localization import evaluate_localization
from xicpipe.evaluation.metrics import (
    evaluate_agreement,
    evaluate_fit,
    evaluate_weight_randomization,
    evaluate_word_specificity,
)
from xicpipe.evaluation.ranking import RankedWord, create_observation_frame, rank_words
from xicpipe.features.store import FeatureStore
from xicpipe.storage.parquet import read_parquet, write_parquet

RESEEDED_METHOD = "lime_5"  # Its agreement with itself under a second seed is measured too.


def main(
    shard_paths: list[Path],
    object_words_path: Path,
    relevance_paths: list[Path],
    details_paths: list[Path],
    random_weights_paths: list[Path],
    methods: list[str],
    seed: int,
    observations_path: Path,
    reseeded_paths: list[Path] | None = None,
    scenes_directory: Path | None = None,
) -> None:
    """Write the observations that need no model.

    The relevance, details and random-weights paths are ordered by method, then by shard.
    """
    store = FeatureStore(shard_paths)
    object_words = read_parquet(object_words_path)
    annotations = read_object_annotations(scenes_directory) if scenes_directory else None
    method_files = zip(
        methods,
        batched(relevance_paths, len(shard_paths)),
        batched(details_paths, len(shard_paths)),
        batched(random_weights_paths, len(shard_paths)),
        strict=True,
    )
    words_by_method: dict[str, list[RankedWord]] = {}
    frames = []
    for method, relevance_files, details_files, control_files in method_files:
        words = rank_words(object_words, read_parquet(relevance_files), seed)
        control_words = rank_words(object_words, read_parquet(control_files), seed)
        observations = [
            *evaluate_localization(words, store, annotations),
            *evaluate_weight_randomization(words, control_words),
            *evaluate_word_specificity(words),
            *evaluate_fit(words, read_parquet(details_files)),
        ]
        frames.append(create_observation_frame(observations).assign(method=method, other=""))
        words_by_method[method] = words

    comparisons = [list(words_by_method.items())]
    if reseeded_paths:
        original_words = words_by_method[RESEEDED_METHOD]
        reseeded_words = rank_words(object_words, read_parquet(reseeded_paths), seed)
        comparisons.append([(RESEEDED_METHOD, original_words), (RESEEDED_METHOD, reseeded_words)])
    for rankings in comparisons:
        for method, other_method, observations in evaluate_agreement(rankings):
            frame = create_observation_frame(observations)
            frames.append(frame.assign(method=method, other=other_method))
    write_parquet(pd.concat(frames), observations_path)
