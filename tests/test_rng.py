"""Counter-based uniform draws and truncated normal noise."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from xicpipe.rng import add_truncated_noise, derive_stream_keys, draw_uniform
from xicpipe.stream_keys import derive_stream_key

EXTREME_QUANTILES = torch.tensor([2**-24, 0.5, 1 - 2**-24])
FINITE_FLOATS = st.floats(-(2.0**20), 2.0**20, width=32)


def draw_samples(*names, step=0):
    """Return 100 rows of 500 uniform draws from the stream `names`, flattened."""
    return draw_uniform(derive_stream_keys([names], "cpu"), step, 100, 500).flatten()


def compute_splitmix64(state, index):
    """Return output number `index` of the published generator, in Python integers."""
    z = (state + index * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def test_draws_match_splitmix64():
    key = derive_stream_key(1, "CT", "dog.jpg")
    draws = draw_uniform(torch.tensor([key]), 7, 3, 5)[0]
    for row, column in np.ndindex(3, 5):
        top_bits = compute_splitmix64(key, 7 * 2**36 + row * 2**20 + column) >> 41
        assert draws[row, column].item() == ((top_bits ^ 2**22) + 0.5) / 2**23


def test_draws_are_uniform_and_uncorrelated_across_streams_steps_rows_and_columns():
    stream_names = [(1, "CT", "a"), (2, "CT", "a"), (1, "WE", "a"), (1, "CT", "b")]
    samples = [draw_samples(*names) for names in stream_names]
    samples.append(draw_samples(*stream_names[0], step=1))
    samples += [samples[0].roll(1), samples[0].roll(500)]  # The adjacent column and row.
    assert all(stats.kstest(sample, "uniform").pvalue > 0.001 for sample in samples)
    assert np.abs(np.corrcoef(samples) - np.eye(len(samples))).max() < 0.02


@pytest.mark.parametrize(
    ("value", "sigma", "low", "high"),
    [(0, 1.5, 0, 6), (0.9, 0.375, -1, 1), (2, 0.1, 0, 50), (0.1, 30, 0, 1), (5, 1, 0, 3)],
)
def test_noise_follows_a_truncated_normal_distribution(value, sigma, low, high):
    quantiles = draw_samples(value, sigma)
    values = torch.full_like(quantiles, value)
    noisy = add_truncated_noise(values, sigma, torch.tensor(low), torch.tensor(high), quantiles)
    expected = stats.truncnorm(
        (low - value) / sigma, (max(high, value) - value) / sigma, loc=value, scale=sigma
    )
    assert stats.kstest(noisy, expected.cdf).pvalue > 0.001
    np.testing.assert_allclose(noisy, expected.ppf(quantiles), atol=0.01 * sigma)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(FINITE_FLOATS, FINITE_FLOATS, FINITE_FLOATS, st.floats(0, 2.0**20, width=32))
def test_noisy_values_are_finite_and_in_the_widened_range(sample, first_bound, second_bound, sigma):
    low, high = sorted([first_bound, second_bound])
    bounds = torch.tensor([low, high])
    for value in (sample, low, high):
        noisy = add_truncated_noise(torch.full((3,), value), sigma, *bounds, EXTREME_QUANTILES)
        assert ((min(low, value) <= noisy) & (noisy <= max(high, value))).all()


def test_zero_sigma_or_a_zero_width_range_returns_the_input():
    values = torch.tensor([0.0, 0.3, 7.0])
    unit_range = (torch.zeros(3), torch.ones(3))
    assert torch.equal(add_truncated_noise(values, 0.0, *unit_range, EXTREME_QUANTILES), values)
    assert torch.equal(add_truncated_noise(values, 1.5, values, values, EXTREME_QUANTILES), values)
