"""Aggregate the per-word observations into the tables that compare attribution methods."""

from pathlib import Path

from xicpipe.data.sources.scenes import read_object_annotations
from xicpipe.evaluation import tables
from xicpipe.evaluation.settings import IntervalConfig
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.storage.parquet import read_parquet, write_tables


def main(
    observations_paths: list[Path],
    object_words_path: Path,
    coverage_path: Path,
    intervals: IntervalConfig,
    without: list[str],
    table_paths: list[Path],
    scenes_directory: Path | None = None,
) -> None:
    """Write the tables in `table_paths`, omitting the tables and metrics that `without` names."""
    bootstrap = Bootstrap(**intervals.model_dump())
    observations = read_parquet(observations_paths)
    is_omitted = observations.table.isin(without) | observations.metric.isin(without)
    observations = observations[~is_omitted]
    object_words = read_parquet(object_words_path)
    annotations = read_object_annotations(scenes_directory) if scenes_directory else None
    exclusions = tables.build_exclusion_table(observations, read_parquet(coverage_path))
    frames_by_name = {
        name: tables.build_metric_table(name, observations, bootstrap)
        for name in tables.OBSERVED_TABLES
    }
    frames_by_name |= {
        "versus_random": tables.build_versus_random_table(observations, bootstrap),
        "method_differences": tables.build_method_differences_table(observations, bootstrap),
        "by_grounding": tables.build_grounding_table(
            observations, object_words, bootstrap, annotations
        ),
        "left_out": exclusions[~exclusions.table.isin(without)],
    }
    write_tables(frames_by_name, table_paths)
