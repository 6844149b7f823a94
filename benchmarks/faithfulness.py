"""Break down a study's ablation and pointing game results by cause.

    python -m benchmarks.faithfulness STUDY

The study must use the default decoding and seed, and have the same number of regions per image.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from xicpipe.attribution.batch import AttributionContext, Batch
from xicpipe.evaluation.ablation import select_top_regions
from xicpipe.evaluation.ranking import RankedWord, group_by_image, rank_words
from xicpipe.features.regions import NO_LABEL, RegionIndex, get_merged_labels
from xicpipe.features.store import FeatureStore
from xicpipe.influence.latent_statistics import load_latent_statistics
from xicpipe.models.captioner import decode_text
from xicpipe.models.checkpoint import load_model
from xicpipe.models.decoding import run_beam_search
from xicpipe.models.settings import DecodingConfig
from xicpipe.runtime import Runtime
from xicpipe.storage import paths
from xicpipe.storage.parquet import read_parquet

METHODS = ("lrp", "lime_1_2", "random")
TOP_K_VALUES = (3, 9)


@torch.no_grad()
def compare_ablations(batch: Batch, words: Sequence[RankedWord], k: int) -> pd.DataFrame:
    """Ablate each word's top `k` regions in two ways, and return one row per word.

    `min` sets the regions to each dimension's minimum, and `hidden` removes them from the attention
    mask. `attention_*` is their fraction of the word's attention to regions, and `missing_*` is
    whether the word is absent from the new caption.
    """
    model = batch.model
    image_indices = torch.tensor([batch.image_ids.index(word.image_id) for word in words])
    positions = torch.tensor([word.position for word in words])
    is_top = torch.tensor(np.array([select_top_regions(word.order, k) for word in words]))
    regions = batch.regions[image_indices]
    minimized_regions = torch.where(is_top[..., None], batch.context.bounds.min, regions)
    memories = {
        "intact": batch.memory(image_indices, regions),
        "min": batch.memory(image_indices, minimized_regions),
        "hidden": model.encode({model.regions: regions, "mask": ~is_top}),
    }
    columns = {}
    for name in ("intact", "min"):
        step_attention = model.attention(memories[name], batch.tokens[image_indices])
        attention = step_attention[torch.arange(len(words)), positions]  # [words, V]
        columns[f"attention_{name}"] = ((attention * is_top).sum(1) / attention.sum(1)).tolist()
    for name in ("min", "hidden"):
        decoded = run_beam_search(model, memories[name], batch.context.decoding)
        columns[f"missing_{name}"] = [
            f" {word.word} " not in f" {decode_text(model.tokeniser, token_ids)} "
            for word, token_ids in zip(words, decoded.token_ids, strict=True)
        ]
    return pd.DataFrame(columns).assign(k=k)


def summarize_ablations(
    context: AttributionContext,
    token_ids_by_image: Mapping[str, Sequence[int]],
    words: Sequence[RankedWord],
) -> pd.DataFrame:
    """Return the means of `compare_ablations` over all `words`, for each of `TOP_K_VALUES`."""
    words_by_image = group_by_image(words)
    captions = {image_id: token_ids_by_image[image_id] for image_id in words_by_image}
    frames = []
    for batch in context.iter_batches(captions):
        batch_words = [word for image_id in batch.image_ids for word in words_by_image[image_id]]
        frames += [compare_ablations(batch, batch_words, k) for k in TOP_K_VALUES]
    return pd.concat(frames).groupby("k").mean()


def summarize_pointing(region_index: RegionIndex, words: Sequence[RankedWord]) -> pd.Series:
    """Return the pointing game's hit rate with and without the unlabeled regions."""
    rows = []
    for word in words:
        ranked_labels = get_merged_labels(region_index, [word.image_id])[0][word.order]
        if word.label not in ranked_labels:
            continue
        rows.append(
            {
                "hit": ranked_labels[0] == word.label,
                "top_is_unlabeled": ranked_labels[0] == NO_LABEL,
                "hit_among_labeled": ranked_labels[ranked_labels != NO_LABEL][0] == word.label,
            }
        )
    return pd.DataFrame(rows).mean()


def main() -> None:
    """Print both summaries for each of `METHODS`."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("study", type=Path)
    study_directory = parser.parse_args().study
    model = load_model(study_directory / paths.CAPTIONER)
    store = FeatureStore(study_directory.glob(paths.to_glob(paths.SHARD, split="test")))
    statistics_path = study_directory / paths.LATENTS_BY_DIMENSION
    bounds = load_latent_statistics(statistics_path, model.regions, model.device)
    context = AttributionContext(model, store, bounds, DecodingConfig(), Runtime())
    captions = read_parquet(study_directory / paths.CAPTIONS).set_index("image_id")
    token_ids_by_image = dict(captions.tokens.map(list))
    object_words = read_parquet(study_directory / paths.OBJECT_WORDS)
    for method in METHODS:
        relevance_paths = study_directory.glob(paths.to_glob(paths.RELEVANCE, method=method))
        words = rank_words(object_words, read_parquet(relevance_paths), seed=0)
        print(method)
        print(summarize_ablations(context, token_ids_by_image, words).round(3).to_string())
        print(summarize_pointing(store, words).round(3).to_string())


if __name__ == "__main__":
    main()
