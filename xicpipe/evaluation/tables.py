"""Aggregate per-word observations into the result tables that compare attribution methods.

`observations` is a result of `ranking.create_observation_frame`, with the columns `method` and
`other` added. A cell is a mean over words, with a bootstrap confidence interval over images.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd

from xicpipe.data.annotations import ObjectAnnotation
from xicpipe.evaluation.grounding import match_annotations
from xicpipe.metrics.bootstrap import Bootstrap, Estimate
from xicpipe.metrics.ranges import DIFFERENCE_RANGES, METRIC_RANGES, NON_NEGATIVE, UNBOUNDED
from xicpipe.table_specs import get_table_spec

BASELINE_METHOD = "random"
# The tables whose metrics are also compared between methods, and between studies.
COMPARED_TABLES = ("correlation", "feature_ablation", "object_ablation", "faithfulness")
# All values of the observations' `table` column.
OBSERVED_TABLES = (*COMPARED_TABLES, "faithfulness_curves", "fit", "agreement")
COUNT_METRICS = ("common_words", "non_common_words")  # These are summed, not averaged.
PAIRWISE_METRICS = ("score", "missing", "deletion_auc", "insertion_auc", "pointing")
IMAGE_EXCLUSION_REASONS = ("empty_caption", "one_region", "no_object_word")
WORD_KEYS = ["image_id", "position"]


def get_observation_keys(name: str) -> list[str]:
    """Return the observation columns that identify a row of table `name`, besides `metric`.

    A curve's `percent` is stored in the observations' column `k`.
    """
    return ["k" if key == "percent" else key for key in get_table_spec(name).keys]


def aggregate_observations(
    observations: pd.DataFrame,
    keys: Sequence[str],
    bootstrap: Bootstrap,
    *,
    is_difference: bool = False,
) -> pd.DataFrame:
    """Estimate one value per combination of `keys` and metric. `n` counts its words.

    If the observations are paired differences, the table also has the column `p_value`.
    """
    group_keys = [*keys, "metric"]
    groups = observations.groupby(group_keys, sort=False, dropna=False)
    cells = groups.head(1)[group_keys].reset_index(drop=True)
    is_defined = observations.value.notna().to_numpy()
    image_indices, image_ids = pd.factorize(observations.image_id, sort=True)
    flat_indices = (image_indices * len(cells) + groups.ngroup().to_numpy())[is_defined]
    shape = (len(image_ids), len(cells))
    values = observations.value.to_numpy(np.float64)[is_defined]
    sums = np.bincount(flat_indices, values, minlength=prod(shape)).reshape(shape)
    counts = np.bincount(flat_indices, minlength=prod(shape)).reshape(shape)

    # A total is the mean per image, times the number of images.
    is_total = cells.metric.isin(COUNT_METRICS).to_numpy()
    divisors = np.where(is_total, counts > 0, counts)
    ranges = DIFFERENCE_RANGES if is_difference else METRIC_RANGES
    cell_ranges = [ranges.get(metric, UNBOUNDED) for metric in cells.metric]
    estimates = bootstrap.estimate_means(sums, divisors, cell_ranges)
    estimates.loc[is_total, ["ci_low", "ci_high"]] *= divisors.sum(0)[is_total, None]
    estimates.loc[is_total, "value"] = sums.sum(0)[is_total]

    table = cells.join(estimates[list(Estimate._fields)]).assign(n=counts.sum(0))
    return table.assign(p_value=estimates.p_value) if is_difference else table


def build_metric_table(name: str, observations: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Build the table `name`, which is one of `OBSERVED_TABLES`."""
    keys = get_observation_keys(name)
    table = aggregate_observations(observations[observations.table == name], keys, bootstrap)
    if "k" in keys:
        table = table.astype({"k": "int64"})
    return table.rename(columns=dict(zip(keys, get_table_spec(name).keys, strict=True)))


def build_versus_random_table(observations: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Build the table of each method's paired difference from the random baseline."""
    compared = _select_compared(observations)
    is_baseline = compared.method == BASELINE_METHOD
    differences = _subtract_paired(compared[~is_baseline], compared[is_baseline])
    keys = get_table_spec("versus_random").keys
    return aggregate_observations(differences, keys, bootstrap, is_difference=True)


def build_method_differences_table(
    observations: pd.DataFrame, bootstrap: Bootstrap
) -> pd.DataFrame:
    """Build the table of paired differences in `PAIRWISE_METRICS` between non-baseline methods."""
    keys = get_table_spec("method_differences").keys
    compared = _select_compared(observations)
    compared = compared[compared.metric.isin(PAIRWISE_METRICS)]
    compared = compared[compared.method != BASELINE_METHOD]
    groups = compared.groupby("method", sort=False)
    tables = []
    for (_, method_rows), (other_method, other_rows) in combinations(groups, 2):
        differences = _subtract_paired(method_rows, other_rows).assign(other=other_method)
        tables.append(aggregate_observations(differences, keys, bootstrap, is_difference=True))
    if not tables:  # With fewer than two methods, the table has its columns and no rows.
        no_differences = compared[:0].assign(other="")
        return aggregate_observations(no_differences, keys, bootstrap, is_difference=True)
    return pd.concat(tables)


def build_grounding_table(
    observations: pd.DataFrame,
    object_words: pd.DataFrame,
    bootstrap: Bootstrap,
    annotations: Mapping[str, Sequence[ObjectAnnotation]] | None = None,
) -> pd.DataFrame:
    """Build the table `by_grounding`. Its column `grounding` names what decided the groups.

    With ground-truth `annotations`, by image id, a word is `hallucinated` if its object is absent
    from the image, and otherwise `referenced` or `unreferenced`. Without them, the stored value
    `hallucinated` means only that no reference names the object, and is displayed as unreferenced.
    """
    if annotations is None:
        grounding = "references"
        groups = np.where(object_words.referenced, "referenced", "hallucinated")
    else:
        grounding = "annotations"
        groups = np.where(
            match_annotations(object_words, annotations),
            np.where(object_words.referenced, "referenced", "unreferenced"),
            "hallucinated",
        )
    word_groups = object_words[WORD_KEYS].assign(words=groups)
    grouped = _select_compared(observations).merge(
        word_groups, on=WORD_KEYS, validate="many_to_one"
    )
    table = aggregate_observations(grouped, get_table_spec("by_grounding").keys, bootstrap)
    return table.assign(grounding=grounding)


def build_exclusion_table(observations: pd.DataFrame, coverage: pd.DataFrame) -> pd.DataFrame:
    """Build the table `left_out`, which counts the images and words excluded from each mean.

    `coverage` is the second result of `find_object_words`. A null `method` or `score` means that
    the exclusion applies to all of them.
    """
    rows: list[tuple] = []
    for name in OBSERVED_TABLES:
        for reason in IMAGE_EXCLUSION_REASONS:
            excluded_images = coverage[coverage.reason == reason]
            word_count = excluded_images.words.sum()
            rows.append((name, None, None, reason, len(excluded_images), word_count))
    group_keys = ["table", "method", "metric", "reason"]
    undefined = observations.dropna(subset="reason").drop_duplicates([*group_keys, *WORD_KEYS])
    for key, excluded_words in undefined.groupby(group_keys, sort=False):
        rows.append((*key, excluded_words.image_id.nunique(), len(excluded_words)))

    keys = list(get_table_spec("left_out").keys)
    totals = {"images": len(coverage), "words": coverage.words.sum()}
    wide_table = pd.DataFrame(rows, columns=[*keys, *totals])
    table = wide_table.melt(keys, var_name="metric", ignore_index=False)
    table = table.sort_index(kind="stable").astype({"value": "float64"})
    return table.assign(ci_low=np.nan, ci_high=np.nan, n=table.metric.map(totals))


def build_cost_table(timings: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Build the table of time per image. The bootstrap resamples the timed batches."""
    rows = []
    for method, batches in timings.groupby("method", sort=False):
        for clock in ("seconds", "cpu_seconds"):
            estimate = bootstrap.estimate_mean(batches[clock], batches.images, NON_NEGATIVE)
            rows.append((method, f"{clock}_per_image", *estimate, batches.images.sum()))
    columns = [*get_table_spec("cost").keys, "metric", *Estimate._fields, "n"]
    return pd.DataFrame(rows, columns=columns)


def _select_compared(observations: pd.DataFrame) -> pd.DataFrame:
    is_compared = observations.table.isin(COMPARED_TABLES)
    return observations[is_compared & ~observations.metric.isin(COUNT_METRICS)]


def _subtract_paired(observations: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """Subtract from each observation the value in `baseline` for the same word and cell."""
    keys = [*WORD_KEYS, "table", "k", "magnitude", "metric"]
    pairs = observations.merge(
        baseline[[*keys, "value"]],
        how="left",
        on=keys,
        suffixes=("", "_baseline"),
        validate="many_to_one",
    )
    return pairs.assign(value=pairs.value - pairs.value_baseline)
