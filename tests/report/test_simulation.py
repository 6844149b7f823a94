"""Seeded simulations of the path from per-word scores to the report's verdict.

Each simulated study is one value of the key `k`, so that one call builds the tables of all of them.
Run with `-s` to print the rates.
"""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

from xicpipe.evaluation.settings import IntervalConfig
from xicpipe.evaluation.tables import build_method_differences_table, build_versus_random_table
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.report.findings.methods import describe_primary_tests, select_primary_tests

BOOTSTRAP = Bootstrap(**IntervalConfig().model_dump())
IMAGE_COUNTS = (2, 5, 10, 15, 30, 100, 300)
MAX_FALSE_CLAIM_RATE = 0.06
MIN_POWER = 0.9
NOISE_STD = 0.1
# Scores with the same distribution for every method, so that their differences are symmetric.
EXCHANGEABLE_SCORES = {
    "normal": lambda rng, shape: rng.normal(0.5, NOISE_STD, shape),
    "lognormal": lambda rng, shape: np.minimum(0.05 * rng.lognormal(size=shape), 1),
    "binary": lambda rng, shape: 1.0 * (rng.random(shape) < 0.5),
    "rare": lambda rng, shape: 1.0 * (rng.random(shape) < 0.03),
}
# Scores with a mean of 0.1. The baseline is always 0.1, so that the differences are skewed too.
SKEWED_SCORES = {
    "exponential difference": lambda rng, shape: rng.exponential(0.1, shape),
    "lognormal difference": lambda rng, shape: 0.1 * rng.lognormal(-0.5, size=shape),
    "rare difference": lambda rng, shape: 1.0 * (rng.random(shape) < 0.1),
}


def draw_null_scores(distribution, method_count, study_count, image_count):
    """Return scores [1 + methods, studies, images] with equal means. The baseline comes first."""
    rng = np.random.default_rng([method_count, image_count])
    shape = (1 + method_count, study_count, image_count)
    scores = (EXCHANGEABLE_SCORES | SKEWED_SCORES)[distribution](rng, shape)
    if distribution in SKEWED_SCORES:
        scores[0] = 0.1
    return scores


def create_observations(scores):
    """Return `scores` [1 + methods, studies, images] as deletion AUCs of one word per image."""
    methods, studies, images = np.indices(scores.shape).reshape(3, -1)
    method_names = ["random", *(f"method{index}" for index in range(1, len(scores)))]
    constants = {"table": "faithfulness", "magnitude": "", "metric": "deletion_auc"}
    codes = np.zeros(scores.size, np.int8)
    return pd.DataFrame(
        {
            "method": pd.Categorical.from_codes(methods, method_names),
            "k": studies,
            "image_id": images,
            "position": codes,
            "value": scores.ravel(),
            **{key: pd.Categorical.from_codes(codes, [value]) for key, value in constants.items()},
        }
    )


def group_by_study(table):
    rows_by_study = defaultdict(list)
    for row in table.itertuples():
        rows_by_study[row.k].append(row)
    return rows_by_study


def simulate_findings(scores, *, compare_methods=False, test_count=1):
    """Return each study's findings. Tests other than deletion are present, and have no effect."""
    observations = create_observations(scores)
    tests = select_primary_tests(build_versus_random_table(observations, BOOTSTRAP))
    null_tests = [
        tests.assign(test=f"test{index}", value=0, p_value=1) for index in range(1, test_count)
    ]
    differences = defaultdict(list)
    if compare_methods:
        differences = group_by_study(build_method_differences_table(observations, BOOTSTRAP))
    return [
        list(describe_primary_tests(rows, differences[study]))
        for study, rows in group_by_study(pd.concat([tests, *null_tests])).items()
    ]


def claims_difference_from_chance(findings):
    """Return whether any sentence says that a method is better or worse than chance."""
    if not findings[0].answer.startswith(("No method is clearly", "No verdict")):
        return True
    return any("worse than chance" in text for text in findings[-1].evidence)


def report_rates(label, rates):
    print(f"\n{label}:", ", ".join(f"{size}: {rate:.1%}" for size, rate in rates.items()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method_count", "test_count", "study_count"), [(1, 1, 1000), (10, 2, 250)]
)
@pytest.mark.parametrize("distribution", [*EXCHANGEABLE_SCORES, *SKEWED_SCORES])
def test_null_difference_from_chance_is_rarely_clear(
    distribution, method_count, test_count, study_count
):
    rates = {}
    for image_count in IMAGE_COUNTS:
        scores = draw_null_scores(distribution, method_count, study_count, image_count)
        rates[image_count] = np.mean(
            [*map(claims_difference_from_chance, simulate_findings(scores, test_count=test_count))]
        )
    report_rates(f"{distribution}, best of {method_count}", rates)
    assert max(rates.values()) <= MAX_FALSE_CLAIM_RATE


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["lognormal", "binary"])
def test_best_of_equal_methods_is_rarely_ahead_of_any(distribution):
    rates = {}
    for image_count in IMAGE_COUNTS:
        scores = draw_null_scores(distribution, 4, 600, image_count)
        scores[0] = 1  # Every method beats chance.
        claims = []
        for finding, *_ in simulate_findings(scores, compare_methods=True):
            # Unless the answer names all four methods, it puts the leader ahead of one.
            named_count = sum(f"method{index}" in finding.answer for index in range(1, 5))
            is_ranking = any(verb in finding.answer for verb in ("leads", "ties", "the most"))
            claims.append(is_ranking and named_count < 4)
        rates[image_count] = np.mean(claims)
    report_rates(f"{distribution}, 4 equal methods", rates)
    assert max(rates.values()) <= MAX_FALSE_CLAIM_RATE


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "binary"])
def test_half_standard_deviation_is_clear_at_100_images(distribution):
    scores = draw_null_scores(distribution, 1, 400, 100)
    if distribution == "binary":  # 2/3 − 1/3 is half of the difference's standard deviation.
        thresholds = np.array([2 / 3, 1 / 3])[:, None, None]
        scores = 1.0 * (np.random.default_rng(0).random(scores.shape) < thresholds)
    else:
        scores[0] += 0.5 * np.std(scores[0] - scores[1])
    answers = [findings[0].answer for findings in simulate_findings(scores, test_count=5)]
    power = np.mean(["is more faithful than chance" in answer for answer in answers])
    report_rates(f"{distribution}, power", {100: power})
    assert power >= MIN_POWER


@pytest.mark.parametrize("rival_gain", [0, 0.2])
def test_half_standard_deviation_is_clear_among_ten_methods(rival_gain):
    scores = draw_null_scores("normal", 10, 200, 100)
    scores[1:] -= rival_gain
    scores[1] -= 0.5 * 2**0.5 * NOISE_STD
    studies = simulate_findings(scores, compare_methods=rival_gain > 0, test_count=5)
    expected = "method1 is the most faithful" if rival_gain else "method1 leads"
    power = np.mean([findings[0].answer.startswith(expected) for findings in studies])
    report_rates(f"{expected} of 10, power", {100: power})
    assert power >= MIN_POWER
