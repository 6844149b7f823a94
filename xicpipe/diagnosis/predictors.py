"""Predict each case's error source with the error tree, two baselines and a learned tree."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

import pandas as pd

from xicpipe.diagnosis.learned_tree import LearnedTree
from xicpipe.diagnosis.overlap import count_overlaps
from xicpipe.diagnosis.schema import (
    ERROR_SOURCES_BY_TRUTH,
    OVERLAP_FORMULAS,
    PREDICTORS,
    VIEWS,
    get_prediction_columns,
)
from xicpipe.diagnosis.tree import ErrorTree, load_error_tree

# These columns seed the random baseline, so its prediction for a case ignores the other cases.
CASE_KEY_COLUMNS = [
    "truth",
    "split",
    "image_id",
    "style",
    "given_image",
    "given_dense",
    "given_style",
]

type RankedSources = Sequence[str]


def diagnose(cases: pd.DataFrame, tree: Path | None, seed: int) -> tuple[pd.DataFrame, str]:
    """Return one model's `cases` with every predictor's output, and the learned trees as text.

    `tree` is the YAML file of the error tree, or None for the packaged one. The added columns are
    the overlap counts, `current_leaf`, `others_leaf`, `<predictor>_first` and `<predictor>_second`.
    The fitted predictors' columns are missing values for a ground truth without validation cases.
    """
    cases = cases.reset_index(drop=True)
    cases = cases.join(count_overlaps(cases))
    error_tree = load_error_tree(tree)
    rows = [_apply_error_tree(error_tree, case) for case in cases.to_dict("records")]

    rule_texts = []
    for truth in ERROR_SOURCES_BY_TRUTH:
        truth_cases = cases[cases.truth == truth]
        predictions, rule_text = _run_fitted_predictors(truth_cases, truth, seed)
        rule_texts.append(rule_text)
        for predictor, rankings in predictions.items():
            for row_index, ranking in zip(truth_cases.index, rankings, strict=True):
                rows[row_index] |= _to_prediction_columns(predictor, ranking)

    columns = [f"{view}_leaf" for view in VIEWS]
    for predictor in PREDICTORS:
        columns += get_prediction_columns(predictor)
    diagnosed = cases.join(pd.DataFrame(rows, columns=columns).astype("str"))
    return diagnosed, "\n\n".join(rule_texts) + "\n"


def _to_prediction_columns(predictor: str, ranking: RankedSources) -> dict[str, str]:
    return dict(zip(get_prediction_columns(predictor), ranking[:2], strict=True))


def _apply_error_tree(tree: ErrorTree, case: Mapping[Any, Any]) -> dict[str, str]:
    """Return the leaf that `case` reaches in each view, and the predictions for that pair."""
    row = {}
    for view in VIEWS:
        counts = {overlap: case[f"{view}_{overlap}"] for overlap in OVERLAP_FORMULAS}
        _, leaf = tree.trace_path(counts)
        row[f"{view}_leaf"] = leaf.get_name(view)
    predictions = tree.get_predictions(row["current_leaf"], row["others_leaf"])
    return row | _to_prediction_columns("tree", predictions)


def _run_fitted_predictors(
    cases: pd.DataFrame, truth: str, seed: int
) -> tuple[dict[str, list[RankedSources]], str]:
    """Fit on the validation rows of `cases`, and return predictions for all rows, by predictor.

    The second value describes the learned tree.
    """
    validation_cases = cases[cases.split == "val"]
    if validation_cases.empty:
        return {}, f"{truth}: no validation cases, so nothing was fitted."
    source_counts = Counter(validation_cases.source)
    sources = sorted(ERROR_SOURCES_BY_TRUTH[truth], key=lambda source: -source_counts[source])
    learned_tree = LearnedTree(validation_cases, sources, seed)
    predictions: dict[str, list[RankedSources]] = {
        "constant": [sources] * len(cases),
        "random": [
            _sample_ranking(sources, source_counts, Random(json.dumps([seed, "guess", *case_key])))
            for case_key in cases[CASE_KEY_COLUMNS].itertuples(index=False)
        ],
        "learned": learned_tree.predict_sources(cases),
    }
    heading = f"{truth}: fitted on {len(validation_cases)} validation cases"
    return predictions, f"{heading}\n{learned_tree.format_rules()}"


def _sample_ranking(sources: Sequence[str], source_counts: Counter[str], rng: Random) -> list[str]:
    """Sample all `sources` without replacement, with probabilities proportional to their counts."""
    # Sorting exponential variates with these rates is equivalent to weighted sampling.
    sort_keys = {
        source: rng.expovariate(source_counts[source])
        for source in sources
        if source_counts[source]
    }
    return sorted(sources, key=lambda source: sort_keys.get(source, math.inf))
