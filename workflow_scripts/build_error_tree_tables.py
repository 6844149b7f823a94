"""Build the tables of the error predictors' accuracy."""

from pathlib import Path

import pandas as pd

from xicpipe.diagnosis import tables
from xicpipe.evaluation.settings import IntervalConfig
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.storage.parquet import read_parquet, write_tables


def main(
    diagnosed_paths: list[Path],
    models: list[str],
    dense_source: str,
    intervals: IntervalConfig,
    table_paths: list[Path],
) -> None:
    """Write the tables for the diagnosed cases of all `models`."""
    diagnosed = read_parquet(diagnosed_paths)
    # With a categorical column, a model without cases also gets rows.
    diagnosed["model"] = pd.Categorical(diagnosed.model, models)
    bootstrap = Bootstrap(**intervals.model_dump())
    frames = {
        "error_trees": tables.error_trees(diagnosed, bootstrap),
        "versus_constant": tables.versus_constant(diagnosed, bootstrap),
        "error_cases": tables.case_counts(diagnosed),
    }
    write_tables(
        {name: frame.assign(dense_captions=dense_source) for name, frame in frames.items()},
        table_paths,
    )
