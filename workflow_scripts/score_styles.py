"""Score the test captions of every stylish captioner, and build the style tables."""

from pathlib import Path

from xicpipe.evaluation.settings import IntervalConfig
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.metrics.scorer import Scorer
from xicpipe.metrics.spice import create_spice_scorer
from xicpipe.models.stylish.examples import read_styled_captions
from xicpipe.storage.parquet import read_parquet, write_parquet, write_tables
from xicpipe.style.scores import (
    build_score_table,
    compare_models,
    estimate_quality,
    estimate_style_checks,
    score_examples,
    train_style_classifier,
)
from xicpipe.text.settings import TokenizerName


def main(
    dataset_path: Path,
    caption_paths: list[Path],
    dense_source: str,
    intervals: IntervalConfig,
    tokeniser: TokenizerName,
    java: Path,
    downloads_directory: Path,
    threads: int,
    scores_path: Path,
    table_paths: list[Path],
    corenlp: list[Path] | None = None,
    parse_cache_path: Path | None = None,
) -> None:
    """Write the per-example scores and the tables. SPICE is computed only with `corenlp`."""
    classifier = train_style_classifier(read_styled_captions(dataset_path, "train"), tokeniser)
    test_captions = read_styled_captions(dataset_path, "test")
    spice_scorer = create_spice_scorer(corenlp, downloads_directory, threads, parse_cache_path)
    with Scorer(java, tokeniser, spice_scorer) as scorer:
        scores = score_examples(scorer, read_parquet(caption_paths), test_captions, classifier)
    write_parquet(scores, scores_path)

    bootstrap = Bootstrap(**intervals.model_dump())
    tables = {
        "style_quality": build_score_table(scores, ["model"], estimate_quality, bootstrap),
        "style_quality_by_style": build_score_table(
            scores, ["model", "style"], estimate_quality, bootstrap
        ),
        "style_differences": compare_models(scores, bootstrap),
        "style_checks": build_score_table(scores, ["model"], estimate_style_checks, bootstrap),
    }
    labeled_tables = {
        name: table.assign(dense_captions=dense_source) for name, table in tables.items()
    }
    write_tables(labeled_tables, table_paths)
