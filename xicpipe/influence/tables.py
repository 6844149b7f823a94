"""Summarize the perturbation sweep in tables with bootstrap confidence intervals."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from xicpipe.metrics import corpus
from xicpipe.metrics.bootstrap import Bootstrap, Estimate, divide_or_nan
from xicpipe.metrics.ranges import CIDER_RANGE, METRIC_RANGES
from xicpipe.table_specs import get_table_spec

# The columns that identify a noise condition, apart from its seed: component, scale and sigma.
CONDITION_COLUMNS = list(get_table_spec("influence_noise").keys)
# The value of `other` for a difference from the control, σ = 0.
NO_NOISE = "no noise"


def build_influence_table(scores: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Return each corpus score, averaged over seeds, per condition and reference type.

    `scores` has one row of statistics per image and seed. `std` is the standard deviation of the
    seeds' corpus scores. The confidence interval is over images, with one resample for all seeds.
    """
    keys = list(get_table_spec("influence").keys)
    columns = corpus.select_statistic_columns(scores.columns)
    compute_metrics = partial(compute_seed_mean_scores, columns=columns)
    rows = []
    for key_values, group in scores.groupby(keys):
        image_count = group.image_id.nunique()
        seed_count = group.seed.nunique()
        sorted_group = group.sort_values(["image_id", "seed"])
        statistics = sorted_group[columns].to_numpy().reshape(image_count, seed_count, -1)
        seed_scores = corpus.scores(statistics.sum(0), columns)
        estimates = bootstrap.estimate_metrics(statistics, compute_metrics, METRIC_RANGES)
        for metric, estimate in estimates.items():
            seed_std = pd.Series(seed_scores[metric]).std()
            rows.append((*key_values, metric, *estimate, image_count, seed_std, seed_count))
    return pd.DataFrame(rows, columns=[*_list_columns("influence"), "std", "seeds"])


def build_difference_table(scores: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Return paired CIDEr differences among the control and the components at their maximum σ."""
    rows = []
    for key_values, group in scores.groupby(["scale", "reference"]):
        max_sigmas = group.groupby("component").sigma.transform("max")
        # [images, components], averaged over seeds.
        means = group[group.sigma == max_sigmas].pivot_table("cider", "image_id", "component")
        means[NO_NOISE] = group[group.sigma == 0].groupby("image_id").cider.mean()
        differences = bootstrap.estimate_differences(means, np.ones(len(means)), CIDER_RANGE)
        for component, other, *estimate, p_value in differences.itertuples(index=False):
            rows.append((*key_values, component, other, "CIDEr", *estimate, len(means), p_value))
    return pd.DataFrame(rows, columns=[*_list_columns("influence_differences"), "p_value"])


def build_noise_table(sweep_captions: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Return the mean and RMS of the noise that each condition applied, after truncation."""
    sum_columns = ["noise_count", "noise_sum", "noise_sum_of_squares"]
    rows = []
    for key_values, group in sweep_captions.groupby(CONDITION_COLUMNS):
        image_sums = group.groupby("image_id")[sum_columns].sum()
        estimates = bootstrap.estimate_metrics(
            image_sums.to_numpy(), _compute_moments, METRIC_RANGES
        )
        for metric in ("mean", "rms"):
            rows.append((*key_values, metric, *estimates[metric], len(image_sums)))
    return pd.DataFrame(rows, columns=_list_columns("influence_noise"))


def build_latent_bounds_table(
    by_dimension: pd.DataFrame, by_image: pd.DataFrame, bootstrap: Bootstrap
) -> pd.DataFrame:
    """Return the minimum, maximum and standard deviation of each latent, over all its dimensions.

    The frames are those of `measure_latents`. The bootstrap is invalid for extremes, so only the
    standard deviation has a confidence interval.
    """
    rows = []
    for component, images in by_image.groupby("component", sort=False):
        dimensions = by_dimension[by_dimension.component == component]
        image_sums = images[["count", "sum", "sum_of_squares"]].to_numpy()
        estimates = {
            "min": Estimate(dimensions["min"].min()),
            "max": Estimate(dimensions["max"].max()),
            "std": bootstrap.estimate_metrics(image_sums, _compute_moments, METRIC_RANGES)["std"],
        }
        for metric, estimate in estimates.items():
            rows.append((component, metric, *estimate, len(images)))
    return pd.DataFrame(rows, columns=_list_columns("latent_bounds"))


def compute_seed_mean_scores(totals: np.ndarray, columns: Sequence[str]) -> dict[str, np.ndarray]:
    """Return each corpus score averaged over seeds, from `totals` [..., seeds, columns]."""
    return {metric: values.mean(-1) for metric, values in corpus.scores(totals, columns).items()}


def _compute_moments(totals: np.ndarray) -> dict[str, np.ndarray]:
    """Return the mean, RMS and standard deviation from `totals` [..., 3]: count, Σx and Σx²."""
    mean = divide_or_nan(totals[..., 1], totals[..., 0])
    mean_square = divide_or_nan(totals[..., 2], totals[..., 0])
    variance = np.maximum(mean_square - mean**2, 0)
    return {"mean": mean, "rms": np.sqrt(mean_square), "std": np.sqrt(variance)}


def _list_columns(table_name: str) -> list[str]:
    return [*get_table_spec(table_name).keys, "metric", *Estimate._fields, "n"]
