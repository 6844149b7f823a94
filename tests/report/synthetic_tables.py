"""Synthetic result tables with the same columns as those of a study."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.special import ndtr

from xicpipe.report.settings import StudySummary

FLICKR_SUMMARY = StudySummary("trial", "flickr8k", "ada_lstm", "DETR", ablation_sigma=1.5)
CAPTION_METRICS = ["BLEU-1", "BLEU-4", "METEOR", "ROUGE-L", "CIDEr", "MS-F1"]
ABLATION_METRICS = ["missing", "logprob_drop", "drop_frequency"]
FAITHFULNESS_METRICS = ["deletion_auc", "insertion_auc", "pointing", "word_specificity"]
STYLE_CHECK_METRICS = ["in_style", "references_in_style", "CIDEr", "shuffled_CIDEr", "length"]
ERROR_TREE_METRICS = ["first_guess", "either_guess"]


def build_table(keys, rows, half_width=0.02, sample_size=100, **constant_columns):
    """Build a table from rows of (*key values, metric, value), with intervals of ±`half_width`."""
    table = pd.DataFrame(list(rows), columns=[*keys, "metric", "value"]).astype({"value": float})
    return table.assign(
        ci_low=table.value - half_width,
        ci_high=table.value + half_width,
        n=sample_size,
        p_value=2 * ndtr(-1.96 * table.value.abs() / half_width),
        **constant_columns,
    )


def build_difference_table(key, values_by_name, half_width=0.04, **constant_columns):
    """Build a table of the CIDEr difference between every pair in `values_by_name`."""
    rows = [
        (first, second, "CIDEr", values_by_name[first] - values_by_name[second])
        for first, second in combinations(values_by_name, 2)
    ]
    return build_table([key, "other"], rows, half_width, **constant_columns)


def build_random_table(metrics, **values_by_key):
    """Build a table with a random value for every combination of key values and metric."""
    cells = list(product(*values_by_key.values(), metrics))
    values = np.random.default_rng(0).uniform(0.1, 0.9, len(cells))
    rows = [(*cell, value) for cell, value in zip(cells, values, strict=True)]
    return build_table(values_by_key, rows)


def build_study_tables(
    components=("VF", "HT"), methods=("lrp", "lime_5"), styles=("sad",), metrics=CAPTION_METRICS
):
    """Build the main tables of every stage, by name."""
    return {
        "caption_quality": build_random_table(metrics),
        **_build_influence_tables(components, metrics),
        **_build_attribution_tables(methods),
        **_build_style_tables(styles, metrics),
    }


def _build_influence_tables(components, metrics):
    scales = ["absolute", "relative"]
    influence = build_random_table(
        metrics,
        component=components,
        scale=scales,
        sigma=[0, 0.046875, 0.375],
        reference=["human", "machine"],
    )
    return {
        "influence": influence.assign(std=0.004, seeds=30),
        "influence_differences": build_random_table(
            ["CIDEr"],
            scale=scales,
            reference=["human"],
            component=components,
            other=["no noise", *components[1:]],
        ),
        "latent_bounds": build_random_table(["min", "max", "std"], component=components),
    }


def _build_attribution_tables(methods):
    all_methods = [*methods, "random"]
    ablation_keys = {"k": [1, 3], "magnitude": ["normal", "min"]}
    faithfulness_keys = {
        "table": ["faithfulness"],
        "method": methods,
        "k": [np.nan],
        "magnitude": [None],
    }
    pair_keys = faithfulness_keys | {"method": methods[:1], "other": methods[1:]}
    ablation_differences = build_random_table(
        ABLATION_METRICS, table=["feature_ablation"], method=methods, **ablation_keys
    )
    return {
        "correlation": build_random_table(["distance", "score"], method=all_methods),
        "faithfulness": build_random_table(FAITHFULNESS_METRICS, method=all_methods),
        "faithfulness_curves": build_random_table(
            ["deletion", "insertion"], method=all_methods, percent=[0, 100]
        ),
        "feature_ablation": build_random_table(
            ABLATION_METRICS, method=all_methods, **ablation_keys
        ),
        "object_ablation": build_random_table(
            ABLATION_METRICS, method=all_methods, **ablation_keys
        ),
        "versus_random": pd.concat(
            [build_random_table(FAITHFULNESS_METRICS, **faithfulness_keys), ablation_differences]
        ),
        "method_differences": build_random_table(FAITHFULNESS_METRICS[:3], **pair_keys),
    }


def _build_style_tables(styles, metrics):
    models = ["3m", "3m_no_style", "2mt"]
    tree_keys = {"model": ["3m"], "truth": ["causal", "planted"], "predictor": ["tree", "learned"]}
    tables = {
        "style_quality": build_random_table([*metrics, "unique_words"], model=models),
        "style_quality_by_style": build_random_table(metrics, model=models, style=styles),
        "style_differences": build_difference_table("model", dict.fromkeys(models, 0.5)),
        "style_checks": build_random_table(STYLE_CHECK_METRICS, model=models),
        "error_trees": build_random_table(ERROR_TREE_METRICS, **tree_keys),
        "versus_constant": build_random_table(ERROR_TREE_METRICS, **tree_keys),
    }
    return {name: table.assign(dense_captions="composed") for name, table in tables.items()}
