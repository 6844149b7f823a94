"""Aggregate the batch timings of each attribution method."""

from pathlib import Path

import pandas as pd

from xicpipe.evaluation.settings import IntervalConfig
from xicpipe.evaluation.tables import build_cost_table
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.storage.parquet import read_parquet, write_parquet


def main(timings_paths: list[Path], intervals: IntervalConfig, table_path: Path) -> None:
    """Write the table `cost`. Each timings file is in a directory that is named as its method."""
    timings = pd.concat(
        read_parquet(path).assign(method=path.parent.name) for path in timings_paths
    )
    write_parquet(build_cost_table(timings, Bootstrap(**intervals.model_dump())), table_path)
