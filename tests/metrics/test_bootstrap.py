"""Bootstrap confidence intervals."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

from xicpipe.metrics import bootstrap, corpus
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.metrics.ranges import FRACTION, METRIC_RANGES, UNBOUNDED


@pytest.mark.parametrize("max_weights_per_chunk", [10_000_000, 70_000])
def test_large_sample_interval_matches_scipy(monkeypatch, max_weights_per_chunk):
    monkeypatch.setattr(bootstrap, "MAX_WEIGHTS_PER_CHUNK", max_weights_per_chunk)
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 5, 1000)
    sums = counts * rng.normal(size=1000)

    estimate = Bootstrap(4000, 0).estimate_mean(sums, counts)

    expected = stats.bootstrap(
        (sums, counts),
        lambda sums, counts: sums.sum() / counts.sum(),
        paired=True,
        method="percentile",
        n_resamples=4000,
        rng=rng,
    )
    assert estimate.value == pytest.approx(sums.sum() / counts.sum())
    assert estimate[1:] == pytest.approx(tuple(expected.confidence_interval), abs=0.007)


@pytest.mark.parametrize("image_count", [12, 20, 50, 300])
@pytest.mark.parametrize("mean", [0.01, 0.1, 0.5, "exponential"])
def test_coverage_holds_for_observations_clustered_by_image(mean, image_count):
    rng = np.random.default_rng(1)
    shape = (image_count, 500)
    counts = rng.integers(2, 5, shape)  # An image's observations are equal.
    if mean == "exponential":
        mean = 1
        sums = counts * rng.exponential(size=shape)
        value_range = UNBOUNDED
    else:
        sums = counts * (rng.random(shape) < mean)
        value_range = FRACTION
    table = Bootstrap(500, 0).estimate_means(sums, counts, [value_range] * shape[1])
    assert ((table.ci_low <= mean) & (mean <= table.ci_high)).mean() >= 0.94


@pytest.mark.parametrize("image_count", [10, 30, 100])
def test_corpus_bleu_rarely_misses_with_rare_matches(image_count):
    rng = np.random.default_rng(0)
    gram_counts = rng.integers(6, 13, (20_000, 1)) - np.arange(4)
    quality = rng.beta(2, 3, (20_000, 1))
    match_counts = rng.binomial(gram_counts, quality ** np.array([1, 2, 4, 6]))
    ones = np.ones((20_000, 1))
    population = np.hstack([ones, 10 * ones, gram_counts, match_counts])
    compute_metrics = partial(corpus.scores, columns=["count", *corpus.BLEU_COLUMNS])
    expected = compute_metrics(population.sum(0))["BLEU-4"]
    miss_count = 0
    for sample in rng.choice(population, (200, image_count)):
        estimates = Bootstrap(200, 0).estimate_metrics(sample, compute_metrics, METRIC_RANGES)
        miss_count += (
            estimates["BLEU-4"].ci_low > expected or estimates["BLEU-4"].ci_high < expected
        )
    assert miss_count / 200 <= 0.06


def test_p_value_is_below_the_level_exactly_if_the_interval_excludes_zero():
    sums = np.random.default_rng(0).exponential(size=(30, 500)) - np.linspace(0.3, 1.7, 500)
    table = Bootstrap(1000, 0).estimate_means(sums, np.ones_like(sums), [UNBOUNDED] * 500)
    excludes_zero = (table.ci_low > 0) | (table.ci_high < 0)
    assert 0.2 < excludes_zero.mean() < 0.8
    assert excludes_zero.equals(table.p_value < 0.05)


@pytest.mark.parametrize("success_count", [0, 40])
def test_constant_binary_sample_gets_the_exact_binomial_interval(success_count):
    sums = np.arange(40) < success_count
    estimate = Bootstrap(100, 0).estimate_mean(sums, np.ones(40), FRACTION)
    assert estimate[1:] == pytest.approx(tuple(stats.binomtest(success_count, 40).proportion_ci()))


@pytest.mark.parametrize(
    ("sums", "counts"),
    [
        ([3], [4]),
        (range(9), [1] * 9),
        ([1, 2, 4] + [0] * 97, [1] * 3 + [0] * 97),
        (range(20), [100] + [1] * 19),
        ([0.1] * 50, [1] * 50),
    ],
    ids=["one image", "nine images", "three contribute", "one dominates", "unbounded constant"],
)
def test_interval_is_withheld(sums, counts):
    value, *interval = Bootstrap(100, 0).estimate_mean(list(sums), counts)
    assert value == pytest.approx(sum(sums) / sum(counts))
    assert np.isnan(interval).all()


def test_no_images_give_no_value():
    assert np.isnan(Bootstrap(100, 0).estimate_mean([], [])).all()
