"""Compare one table across studies of the same test set, with intervals paired over images."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from xicpipe.errors import InputError
from xicpipe.evaluation.tables import COMPARED_TABLES, COUNT_METRICS
from xicpipe.influence.tables import compute_seed_mean_scores
from xicpipe.metrics import corpus
from xicpipe.metrics.bootstrap import Bootstrap, Estimate, compute_effective_size, divide_or_nan
from xicpipe.metrics.ranges import DIFFERENCE_RANGES, METRIC_RANGES
from xicpipe.table_specs import get_table_spec

DIFFERENCE_COLUMNS = ["difference", "difference_low", "difference_high"]


class StudyRows(NamedTuple):
    """The rows from which one study computed the table."""

    study: str  # The value of the result's `study` column.
    rows: pd.DataFrame  # Score statistics per image, or observations per object word.
    image_ids: Sequence[str] = ()  # For observations: all evaluated images, with a row or without.


class Cell(NamedTuple):
    """The data behind one combination of a table's keys."""

    statistics: pd.DataFrame  # Additive statistics, indexed by image id.
    compute_metrics: Callable[[np.ndarray], Mapping[str, np.ndarray]]  # From sums over images.
    effective_size: float  # The effective number of images that contribute.


def build_comparison_table(
    table_name: str, studies: Sequence[StudyRows], bootstrap: Bootstrap
) -> pd.DataFrame:
    """Estimate each study's metrics for the keys that all studies have.

    `difference` is a study's value minus the first study's. It is NaN for the first study, and for
    a metric that the first study lacks. `n` counts images.
    """
    key_columns = list(get_table_spec(table_name).keys)
    cells_by_study = [_create_cells(table_name, key_columns, study) for study in studies]
    common_keys = [
        key for key in cells_by_study[0] if all(key in cells for cells in cells_by_study)
    ]
    if not common_keys:
        raise InputError(f"The {table_name} tables of these studies have no row in common.")

    study_names = [study.study for study in studies]
    rows = []
    for key in common_keys:
        cells = _align_images([study_cells[key] for study_cells in cells_by_study], table_name)
        key_values = key[: len(key_columns)]  # The key of an observation cell ends with its metric.
        rows += [(*key_values, *row) for row in _compare_cells(study_names, cells, bootstrap)]
    columns = [*key_columns, "study", "metric", *Estimate._fields, "n", *DIFFERENCE_COLUMNS]
    return pd.DataFrame(rows, columns=columns)


def _compare_cells(
    study_names: Sequence[str], cells: Sequence[Cell], bootstrap: Bootstrap
) -> list[tuple]:
    """Return rows of study, metric, estimate, image count and difference, grouped by metric."""
    baseline = cells[0]
    rows_by_metric = defaultdict(list)
    for study_name, cell in zip(study_names, cells, strict=True):
        differences = {} if cell is baseline else _estimate_differences(baseline, cell, bootstrap)
        estimates = bootstrap.estimate_metrics(
            cell.statistics.to_numpy(), cell.compute_metrics, METRIC_RANGES, cell.effective_size
        )
        for metric, estimate in estimates.items():
            difference = differences.get(metric, Estimate(np.nan))
            row = (study_name, metric, *estimate, len(cell.statistics), *difference)
            rows_by_metric[metric].append(row)
    return [row for metric_rows in rows_by_metric.values() for row in metric_rows]


def _align_images(cells: Sequence[Cell], table_name: str) -> list[Cell]:
    """Check that the cells cover the same images, and drop those that are zero in every cell."""
    if not all(cell.statistics.index.equals(cells[0].statistics.index) for cell in cells):
        raise InputError(
            f"These studies computed {table_name} from different images. "
            "Give them the same `images` setting."
        )
    is_used = np.hstack([cell.statistics for cell in cells]).any(axis=1)
    used_rows = np.flatnonzero(is_used)
    return [cell._replace(statistics=cell.statistics.iloc[used_rows]) for cell in cells]


def _estimate_differences(baseline: Cell, other: Cell, bootstrap: Bootstrap) -> dict[str, Estimate]:
    """Estimate `other` minus `baseline`, with the same resamples of the images for both."""
    column_count = baseline.statistics.shape[1]

    def compute_differences(totals: np.ndarray) -> dict[str, np.ndarray]:
        baseline_values = baseline.compute_metrics(totals[..., :column_count])
        other_values = other.compute_metrics(totals[..., column_count:])
        return {
            metric: other_values[metric] - baseline_values[metric]
            for metric in baseline_values
            if metric in other_values
        }

    statistics = np.hstack([baseline.statistics, other.statistics])
    effective_size = min(baseline.effective_size, other.effective_size)
    return bootstrap.estimate_metrics(
        statistics, compute_differences, DIFFERENCE_RANGES, effective_size
    )


def _create_cells(table_name: str, key_columns: list[str], study: StudyRows) -> dict[tuple, Cell]:
    """Group a study's rows into cells, in the row order of the table."""
    rows = study.rows
    if table_name in COMPARED_TABLES:
        image_ids = pd.Index(study.image_ids).sort_values()
        rows = rows[(rows.table == table_name) & ~rows.metric.isin(COUNT_METRICS)]
        groups = rows.groupby([*key_columns, "metric"], sort=False)
        return {key: _create_mean_cell(group, str(key[-1]), image_ids) for key, group in groups}
    if table_name == "influence":
        return {key: _create_sweep_cell(group) for key, group in rows.groupby(key_columns)}
    if not key_columns:
        return {(): _create_corpus_cell(rows)}
    return {key: _create_corpus_cell(group) for key, group in rows.groupby(key_columns, sort=False)}


def _create_corpus_cell(rows: pd.DataFrame) -> Cell:
    """Create a cell for corpus-level caption metrics."""
    columns = corpus.select_statistic_columns(rows.columns)
    statistics = rows.groupby("image_id")[columns].sum()
    return Cell(statistics, partial(corpus.scores, columns=columns), len(statistics))


def _create_mean_cell(rows: pd.DataFrame, metric: str, image_ids: pd.Index) -> Cell:
    """Create a cell for a mean over object words.

    Two captioners generate different words, so the unit that is paired is the image.
    """
    statistics = rows.groupby("image_id").value.agg(["sum", "count"])

    def compute_mean(totals: np.ndarray) -> dict[str, np.ndarray]:
        return {metric: divide_or_nan(totals[..., 0], totals[..., 1])}

    statistics = statistics.reindex(image_ids, fill_value=0).astype("float64")
    effective_size = float(compute_effective_size(statistics["count"].to_numpy()))
    return Cell(statistics, compute_mean, effective_size)


def _create_sweep_cell(rows: pd.DataFrame) -> Cell:
    """Create a cell for corpus-level metrics that are averaged over the noise seeds."""
    columns = corpus.select_statistic_columns(rows.columns)

    def compute_metrics(totals: np.ndarray) -> dict[str, np.ndarray]:
        # [..., columns * seeds] -> [..., seeds, columns]
        totals_by_seed = totals.reshape(*totals.shape[:-1], len(columns), -1).swapaxes(-1, -2)
        return compute_seed_mean_scores(totals_by_seed, columns)

    statistics = rows.pivot(index="image_id", columns="seed", values=columns)
    return Cell(statistics, compute_metrics, len(statistics))
