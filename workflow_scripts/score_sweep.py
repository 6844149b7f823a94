"""Score the perturbed captions of one block of seeds."""

from pathlib import Path

import pandas as pd

from xicpipe.data.splits import load_split_captions
from xicpipe.metrics.scorer import Scorer
from xicpipe.metrics.spice import create_spice_scorer
from xicpipe.storage.parquet import read_parquet, write_parquet
from xicpipe.text.settings import TokenizerName

KEY_COLUMNS = ["component", "scale", "sigma", "seed", "image_id"]


def main(
    dataset_path: Path,
    captions_path: Path,
    perturbed_paths: list[Path],
    tokeniser: TokenizerName,
    java: Path,
    downloads_directory: Path,
    threads: int,
    scores_path: Path,
    corenlp: list[Path] | None = None,
    parse_cache_path: Path | None = None,
) -> None:
    """Write one row of additive statistics per perturbed caption and reference type.

    `human` references are the dataset's, and `machine` references are the unperturbed captions.
    Both cover the entire test split, which determines CIDEr's document frequencies.
    """
    baseline_captions = dict(read_parquet(captions_path).set_index("image_id").caption)
    references_by_type: dict[str, dict[str, list[str]]] = {
        "human": load_split_captions(dataset_path, "test"),
        "machine": {image_id: [caption] for image_id, caption in baseline_captions.items()},
    }
    perturbed = read_parquet(perturbed_paths)
    image_ids = list(perturbed.image_id)
    captions = list(perturbed.caption)
    frames = []
    spice = create_spice_scorer(corenlp, downloads_directory, threads, parse_cache_path)
    with Scorer(java, tokeniser, spice) as scorer:
        for reference_type, references in references_by_type.items():
            statistics = scorer.statistics(scorer.prepare(references), image_ids, captions)
            keys = perturbed[KEY_COLUMNS].assign(reference=reference_type)
            frames.append(pd.concat([keys, statistics], axis=1))
    write_parquet(pd.concat(frames, ignore_index=True), scores_path)
