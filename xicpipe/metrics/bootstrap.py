"""95% confidence intervals over images, from additive statistics.

An interval is the union of a Student interval and a studentized bootstrap interval, both with the
jackknife standard error. The first allows for heavy tails, and the second for skew. A percentile
interval allows for neither, and is much too narrow in a small sample.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched, combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from xicpipe.metrics.ranges import UNBOUNDED, ValueRange

SIGNIFICANCE_LEVEL = 0.05
# With fewer effective images, no interval keeps its coverage for skewed scores.
MIN_IMAGE_COUNT = 10
# That of the exponential distribution. A small sample understates its population's kurtosis.
MIN_KURTOSIS = 9
# A resample can lack all of a few rare events, and so have no variance. Its variance is therefore
# at least that from one deviation of this fraction of the sample's largest.
MIN_DEVIATION_FRACTION = 0.5
# A small sample of a skewed population often lacks the rare large values, and then understates both
# its mean and its variance. The bound on the side of the long tail therefore allows for up to
# UNSEEN_TAIL_SCALE / n more observations at the sample's extreme. Both constants are empirical:
# tests/report/test_simulation.py measures the error rates and the power that they give.
UNSEEN_TAIL_SCALE = 90
MAX_IGNORED_SKEWNESS = 0.25
# A sample whose deviations are all below these tolerances has no variance.
BOUNDED_ABSOLUTE_TOLERANCE = 5e-4  # BLEU's smoothing alone causes deviations of up to 1e-4.
UNBOUNDED_RELATIVE_TOLERANCE = 1e-9
# The maximum sizes of a [resamples, images] and a [resamples, estimates] matrix.
MAX_WEIGHTS_PER_CHUNK = 10_000_000
MAX_PIVOTS_PER_CHUNK = 250_000


class Estimate(NamedTuple):
    """A point estimate and its confidence interval, which is NaN where it is withheld."""

    value: float
    ci_low: float = np.nan
    ci_high: float = np.nan


@dataclass(frozen=True)
class Bootstrap:
    """A bootstrap that resamples images with replacement, `resamples` times.

    The resamples depend only on `seed` and the number of images that contribute to an estimate.
    """

    resamples: int
    seed: int

    def estimate_metrics(
        self,
        statistics: np.ndarray,
        compute_metrics: Callable[[np.ndarray], Mapping[str, np.ndarray]],
        value_ranges: Mapping[str, ValueRange] | None = None,
        effective_size: float | None = None,
    ) -> dict[str, Estimate]:
        """Estimate each metric from additive per-image `statistics` of shape [images, ...].

        `compute_metrics` maps their sum over images to named values, and must also accept a
        leading axis. An image whose statistics are all zero does not contribute. `effective_size`
        is the effective number of images, if that is less than the number that contribute.
        """
        totals = statistics.sum(0)
        values = {name: float(value) for name, value in compute_metrics(totals).items()}
        contributions = statistics[statistics.any(axis=tuple(range(1, statistics.ndim)))]
        if effective_size is None:
            effective_size = len(contributions)
        if effective_size < MIN_IMAGE_COUNT or not values:
            return {name: Estimate(value) for name, value in values.items()}
        jackknife_values = compute_metrics(totals - contributions)
        ci_lows, ci_highs, _ = self._compute_intervals(
            np.array(list(values.values())),
            np.column_stack([jackknife_values[name] for name in values]),
            np.full(len(values), effective_size),
            np.array([(value_ranges or {}).get(name, UNBOUNDED) for name in values]),
        ).tolist()
        return dict(zip(values, map(Estimate, values.values(), ci_lows, ci_highs), strict=True))

    def estimate_means(
        self, sums: np.ndarray, counts: np.ndarray, value_ranges: Sequence[ValueRange]
    ) -> pd.DataFrame:
        """Estimate means of observations clustered by image, from arrays of shape [images, means].

        The result has a row per mean, with the fields of `Estimate` and `p_value`. That is the
        two-sided p-value of a mean of zero, and is below 0.05 if the interval excludes zero.
        """
        totals = np.stack([sums, counts], axis=-1, dtype=np.float64).sum(0)
        values = divide_or_nan(totals[:, 0], totals[:, 1])
        range_array = np.array(value_ranges)
        results = np.full((3, len(values)), np.nan)
        for columns in self._group_columns(counts):
            # [columns, contributing images]
            is_contributing = counts[:, columns].T > 0
            image_sums = sums[:, columns].T[is_contributing].reshape(len(columns), -1)
            image_counts = counts[:, columns].T[is_contributing].reshape(len(columns), -1)
            remaining_sums = totals[columns, 0] - image_sums.T
            remaining_counts = totals[columns, 1] - image_counts.T
            results[:, columns] = self._compute_intervals(
                values[columns],
                remaining_sums / remaining_counts,
                compute_effective_size(image_counts.T),
                range_array[columns],
            )
        return pd.DataFrame(np.vstack([values, results]).T, columns=[*Estimate._fields, "p_value"])

    def estimate_mean(
        self, sums: ArrayLike, counts: ArrayLike, value_range: ValueRange = UNBOUNDED
    ) -> Estimate:
        """Estimate the mean of observations clustered by image, from per-image sums and counts."""
        table = self.estimate_means(np.c_[sums], np.c_[counts], [value_range])
        return Estimate(*table[list(Estimate._fields)].iloc[0].tolist())

    def estimate_differences(
        self, sums: pd.DataFrame, counts: ArrayLike, value_range: ValueRange = UNBOUNDED
    ) -> pd.DataFrame:
        """Estimate the paired difference of means for each pair of columns of per-image `sums`.

        The result has the columns `first` and `other`, and those of `estimate_means` for the first
        minus the other. `value_range` is the range of one observation.
        """
        pairs = pd.DataFrame(combinations(sums.columns, 2), columns=["first", "other"])
        differences = sums[pairs["first"]].to_numpy() - sums[pairs.other].to_numpy()
        estimates = self.estimate_means(
            np.ascontiguousarray(differences),
            np.tile(np.c_[counts], len(pairs)),
            [value_range.to_difference()] * len(pairs),
        )
        return pairs.join(estimates)

    def _group_columns(self, counts: np.ndarray) -> Iterator[list[int]]:
        """Yield chunks of the columns that have the same, sufficient number of images."""
        image_counts = np.count_nonzero(counts, axis=0)
        chunk_size = max(1, MAX_PIVOTS_PER_CHUNK // self.resamples)
        for image_count in np.unique(image_counts[image_counts >= MIN_IMAGE_COUNT]):
            columns = np.flatnonzero(image_counts == image_count).tolist()
            yield from map(list, batched(columns, chunk_size))

    # A sample without variance divides by zero, and its results are then replaced.
    @np.errstate(divide="ignore", invalid="ignore")
    def _compute_intervals(
        self,
        values: np.ndarray,
        jackknife_values: np.ndarray,
        effective_sizes: np.ndarray,
        value_ranges: np.ndarray,
    ) -> np.ndarray:
        """Return the lower bounds, upper bounds and p-values, with shape [3, estimates].

        `jackknife_values` [images, estimates] are the values with each image left out in turn.
        `value_ranges` [estimates, 3] has the fields of `ValueRange`.
        """
        # For a plain mean, these are the observations minus their mean.
        deviations = (len(jackknife_values) - 1) * (jackknife_values.mean(0) - jackknife_values)
        results = self._studentize(values, deviations, effective_sizes)

        minimums, maximums, is_mean = value_ranges.T
        is_bounded = np.isfinite(maximums - minimums)
        tolerances = np.where(
            is_bounded, BOUNDED_ABSOLUTE_TOLERANCE, UNBOUNDED_RELATIVE_TOLERANCE * abs(values)
        )
        is_constant = abs(deviations).max(0) <= tolerances
        constant_results = _bound_constant_samples(values, effective_sizes, minimums, maximums)
        constant_results[:, ~is_bounded | (is_mean == 0)] = np.nan
        results = np.where(is_constant, constant_results, results)

        # Rounding can put a value just outside its range, and the interval must still contain it.
        results[0] = results[0].clip(min=minimums).clip(max=values)
        results[1] = results[1].clip(max=maximums).clip(min=values)
        is_valid = np.isfinite(results).all(0) & (effective_sizes >= MIN_IMAGE_COUNT)
        return np.where(is_valid, results, np.nan)

    def _studentize(
        self, values: np.ndarray, deviations: np.ndarray, effective_sizes: np.ndarray
    ) -> np.ndarray:
        """Return the union of the two intervals and the larger p-value, as [3, estimates]."""
        squares = deviations**2
        variances = squares.mean(0)
        standard_errors = np.sqrt(variances / (len(deviations) - 1))
        low_centers, high_centers = values + _compute_tail_allowances(deviations)
        # The distance from zero of the nearer center, which is 0 if zero lies between them.
        t_values = (np.maximum(low_centers, 0) + np.minimum(high_centers, 0)) / standard_errors

        # Satterthwaite's degrees of freedom of a sample variance, which are n − 1 for normal data.
        kurtoses = np.maximum((squares**2).mean(0) / variances**2, MIN_KURTOSIS)
        degrees_of_freedom = 2 * (effective_sizes - 1) / (kurtoses - 1)
        tail = SIGNIFICANCE_LEVEL / 2
        critical_values = stdtrit(degrees_of_freedom, 1 - tail)
        student_tails = stdtr(degrees_of_freedom, -abs(t_values))

        pivots = np.sort(self._resample_pivots(deviations), axis=1)
        # Fewer than this many pivots beyond a t-value is a tail probability below `tail`.
        tail_count = int(np.ceil(tail * self.resamples))
        bootstrap_tails = (pivots * np.sign(values)[:, None] >= abs(t_values)[:, None]).mean(1)
        p_values = np.where(t_values == 0, 1, 2 * np.maximum(student_tails, bootstrap_tails))
        low_multiples = np.maximum(critical_values, pivots[:, -tail_count])
        high_multiples = np.maximum(critical_values, -pivots[:, tail_count - 1])
        return np.array(
            [
                low_centers - standard_errors * low_multiples,
                high_centers + standard_errors * high_multiples,
                np.minimum(p_values, 1),
            ]
        )

    def _resample_pivots(self, deviations: np.ndarray) -> np.ndarray:
        """Return the t-statistic of each resample of `deviations`, as [estimates, resamples]."""
        image_count = len(deviations)
        squares = deviations**2
        min_variances = MIN_DEVIATION_FRACTION**2 * squares.max(0)[:, None] / image_count
        chunk_size = max(1, MAX_WEIGHTS_PER_CHUNK // image_count)
        pivots = []
        for chunk_start in range(0, self.resamples, chunk_size):
            resample_count = min(chunk_size, self.resamples - chunk_start)
            weights = _draw_weights(image_count, resample_count, self.seed, chunk_start).T
            means = deviations.T @ weights / image_count
            variances = np.maximum(squares.T @ weights / image_count - means**2, min_variances)
            pivots.append(means / np.sqrt(variances / (image_count - 1)))
        return np.hstack(pivots)


def compute_effective_size(counts: np.ndarray) -> np.ndarray:
    """Return Kish's effective number of images, from their observation `counts` [images, ...].

    It is the number of images if their counts are equal, and less if a few have most observations.
    """
    return counts.sum(0) ** 2 / np.maximum((counts**2).sum(0), 1)


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return `numerator / denominator`, with NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _compute_tail_allowances(deviations: np.ndarray) -> np.ndarray:
    """Return the shifts [2, estimates] of the lower and upper bounds for an unseen long tail."""
    skewnesses = (deviations**2 * deviations).mean(0) / (deviations**2).mean(0) ** 1.5
    strengths = np.clip(np.array([-skewnesses, skewnesses]) - MAX_IGNORED_SKEWNESS, 0, 1)
    extremes = np.array([deviations.min(0), deviations.max(0)])
    return UNSEEN_TAIL_SCALE * strengths * extremes / len(deviations) ** 2


def _bound_constant_samples(
    values: np.ndarray, sizes: np.ndarray, minimums: np.ndarray, maximums: np.ndarray
) -> np.ndarray:
    """Return the bounds and p-values [3, estimates] of bounded samples that have no variance.

    A fraction q of the population escapes a sample of n with probability (1 − q)ⁿ, and may lie at
    either end of the range. For binary observations this is the Clopper-Pearson interval.
    """
    unseen_fractions = 1 - (SIGNIFICANCE_LEVEL / 2) ** (1 / sizes)
    opposite_ends = np.where(values > 0, minimums, maximums)
    null_fractions = values / (values - opposite_ends)  # The q for which the mean is zero.
    return np.array(
        [
            values + unseen_fractions * (minimums - values),
            values + unseen_fractions * (maximums - values),
            np.minimum(2 * (1 - null_fractions) ** sizes, 1),
        ]
    )


@lru_cache(maxsize=4)
def _draw_weights(image_count: int, resample_count: int, seed: int, chunk_start: int) -> np.ndarray:
    """Return how often each resample draws each image, with shape [resamples, images]."""
    rng = np.random.default_rng([seed, chunk_start])
    image_indices = rng.integers(image_count, size=(resample_count, image_count))
    flat_indices = image_indices + image_count * np.arange(resample_count)[:, None]
    counts = np.bincount(flat_indices.ravel(), minlength=flat_indices.size)
    return counts.reshape(flat_indices.shape).astype(np.float64)
