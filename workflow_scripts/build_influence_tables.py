"""Build the tables of the perturbation sweep."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from xicpipe.evaluation.settings import IntervalConfig
from xicpipe.influence.tables import (
    CONDITION_COLUMNS,
    build_difference_table,
    build_influence_table,
    build_latent_bounds_table,
    build_noise_table,
)
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.storage.parquet import read_parquet, write_tables


def main(
    scores_paths: list[Path],
    perturbed_paths: list[Path],
    by_dimension_path: Path,
    by_image_path: Path,
    components: list[str],
    intervals: IntervalConfig,
    table_paths: list[Path],
) -> None:
    """Write each table to the path in `table_paths` whose stem is the table's name."""
    bootstrap = Bootstrap(**intervals.model_dump())
    tables = {}
    tables["influence"] = pd.concat(
        build_influence_table(scores, bootstrap)
        for scores in _iter_component_frames(scores_paths, components)
    )
    tables["influence_noise"] = pd.concat(
        build_noise_table(captions, bootstrap)
        for captions in _iter_component_frames(perturbed_paths, components)
    )
    cider_columns = [*CONDITION_COLUMNS, "reference", "image_id", "cider"]
    cider_scores = read_parquet(scores_paths, columns=cider_columns)
    tables["influence_differences"] = build_difference_table(cider_scores, bootstrap)
    tables["latent_bounds"] = build_latent_bounds_table(
        read_parquet(by_dimension_path), read_parquet(by_image_path), bootstrap
    )
    write_tables(tables, table_paths)


def _iter_component_frames(paths: list[Path], components: list[str]) -> Iterator[pd.DataFrame]:
    """Yield the rows of one component at a time, to bound the memory."""
    for component in components:
        yield read_parquet(paths, filters=[("component", "==", component)])
