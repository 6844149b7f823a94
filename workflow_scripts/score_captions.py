"""Score the unperturbed test captions against the human references."""

from functools import partial
from pathlib import Path

import pandas as pd

from xicpipe.data.splits import load_split_captions
from xicpipe.evaluation.settings import IntervalConfig
from xicpipe.metrics import corpus
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.metrics.ranges import METRIC_RANGES
from xicpipe.metrics.scorer import Scorer
from xicpipe.metrics.spice import create_spice_scorer
from xicpipe.storage.parquet import read_parquet, write_parquet
from xicpipe.text.settings import TokenizerName


def main(
    dataset_path: Path,
    captions_path: Path,
    intervals: IntervalConfig,
    tokeniser: TokenizerName,
    java: Path,
    downloads_directory: Path,
    threads: int,
    scores_path: Path,
    table_path: Path,
    corenlp: list[Path] | None = None,
    parse_cache_path: Path | None = None,
) -> None:
    """Write the per-image statistics to `scores_path`, and the corpus scores to `table_path`."""
    # Every table sorts by image ID, so that all tables draw the same bootstrap resamples.
    captions = read_parquet(captions_path).sort_values("image_id", ignore_index=True)
    spice = create_spice_scorer(corenlp, downloads_directory, threads, parse_cache_path)
    with Scorer(java, tokeniser, spice) as scorer:
        references = scorer.prepare(load_split_captions(dataset_path, "test"))
        statistics = scorer.statistics(references, list(captions.image_id), list(captions.caption))
    write_parquet(pd.concat([captions.image_id, statistics], axis=1), scores_path)

    bootstrap = Bootstrap(**intervals.model_dump())
    compute_metrics = partial(corpus.scores, columns=scorer.columns)
    estimates = bootstrap.estimate_metrics(statistics.to_numpy(), compute_metrics, METRIC_RANGES)
    rows = [
        {"metric": metric, **estimate._asdict(), "n": len(captions)}
        for metric, estimate in estimates.items()
    ]
    write_parquet(pd.DataFrame(rows), table_path)
