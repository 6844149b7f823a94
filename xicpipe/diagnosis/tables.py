"""Tabulate each predictor's accuracy on the test cases, with confidence intervals over images.

The argument `diagnosed` is the output of `predictors.diagnose` for one or more models, with an
added column `model`. If that column is categorical, a model without cases also gets rows.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from xicpipe.diagnosis.schema import ERROR_SOURCES_BY_TRUTH, PREDICTORS, get_prediction_columns
from xicpipe.metrics.bootstrap import Bootstrap, Estimate
from xicpipe.metrics.ranges import FRACTION, ValueRange
from xicpipe.table_specs import get_table_spec

CASE_COUNT_METRICS = {"test": "cases", "val": "validation_cases"}  # by split


def score_predictions(cases: pd.DataFrame, predictor: str) -> dict[str, pd.Series]:
    """Return, by metric, 1 for each correct case, 0 for each wrong one, and NaN if unpredicted."""
    first_column, second_column = get_prediction_columns(predictor)
    is_first_correct = cases[first_column] == cases.source
    is_either_correct = is_first_correct | (cases[second_column] == cases.source)
    has_prediction = cases[first_column].notna()
    return {
        "first_guess": is_first_correct.astype("float64").where(has_prediction),
        "either_guess": is_either_correct.astype("float64").where(has_prediction),
    }


def error_trees(diagnosed: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Return the table `error_trees`: each predictor's top-1 and top-2 accuracy."""
    rows = []
    for model, truth, cases in _group_cases(diagnosed, "test"):
        for predictor in PREDICTORS:
            for metric, scores in score_predictions(cases, predictor).items():
                *fields, _ = _estimate_mean(scores, cases.image_id, FRACTION, bootstrap)
                rows.append((model, truth, predictor, metric, *fields))
    return _build_table("error_trees", rows)


def versus_constant(diagnosed: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Return the table `versus_constant`: the paired difference from the `constant` predictor."""
    rows = []
    for model, truth, cases in _group_cases(diagnosed, "test"):
        baseline_scores = score_predictions(cases, "constant")
        for predictor in PREDICTORS:
            if predictor == "constant":
                continue
            for metric, scores in score_predictions(cases, predictor).items():
                differences = scores - baseline_scores[metric]
                fields = _estimate_mean(
                    differences, cases.image_id, FRACTION.to_difference(), bootstrap
                )
                rows.append((model, truth, predictor, metric, *fields))
    return _build_table("versus_constant", rows)


def case_counts(diagnosed: pd.DataFrame) -> pd.DataFrame:
    """Return the table `error_cases`: the cases per source and split. `n` sums over the sources."""
    rows = []
    for split, metric in CASE_COUNT_METRICS.items():
        for model, truth, cases in _group_cases(diagnosed, split):
            for source in ERROR_SOURCES_BY_TRUTH[truth]:
                estimate = Estimate((cases.source == source).sum())
                rows.append((model, truth, source, metric, *estimate, len(cases)))
    return _build_table("error_cases", rows)


def _group_cases(diagnosed: pd.DataFrame, split: str) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield (model, truth, cases of `split`) for every combination, including empty ones."""
    is_categorical = isinstance(diagnosed.model.dtype, pd.CategoricalDtype)
    models = diagnosed.model.cat.categories if is_categorical else diagnosed.model.unique()
    for model in models:
        cases = diagnosed[(diagnosed.model == model) & (diagnosed.split == split)]
        cases = cases.reset_index(drop=True)
        for truth in ERROR_SOURCES_BY_TRUTH:
            yield model, truth, cases[cases.truth == truth]


def _estimate_mean(
    values: pd.Series, image_ids: pd.Series, value_range: ValueRange, bootstrap: Bootstrap
) -> tuple[float, float, float, int, float]:
    """Return the mean of the non-missing `values`, its bounds, their count, and the p-value."""
    is_valid = values.notna()
    image_indices, _ = pd.factorize(image_ids[is_valid], sort=True)
    sums = np.bincount(image_indices, values[is_valid])
    counts = np.bincount(image_indices)
    estimate = bootstrap.estimate_means(sums[:, None], counts[:, None], [value_range]).iloc[0]
    return estimate.value, estimate.ci_low, estimate.ci_high, is_valid.sum(), estimate.p_value


def _build_table(table_name: str, rows: Sequence[tuple]) -> pd.DataFrame:
    spec = get_table_spec(table_name)
    dtypes = dict.fromkeys([*spec.keys, "metric"], "str")
    dtypes |= dict.fromkeys(Estimate._fields, "float64")
    dtypes["n"] = "int64"
    if spec.is_paired:
        dtypes["p_value"] = "float64"
    return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
