"""Estimates with confidence bounds at any level, and the one-sided tests that a gate derives from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy

from relest.counts import Bools, Floats, Ints
from relest.stats.numerics import Bounds, find_min_size

FORECAST_Z = 0.8416212335729143  # Φ⁻¹(0.8): a forecast holds with probability 80%
MAX_FORECAST_UNITS = 10**12


@dataclass(frozen=True, eq=False)
class IntervalEstimate:
    """An array of point estimates, with confidence bounds of the same shape. NaN is undefined.

    `bound_function(tail_probability, size_multiplier)` returns the bounds. If `size_multiplier` is not None,
    they are a forecast: with the observed rates as the truth, a new sample that many times as large attains
    each bound with probability 80%.

    `lifting_function(tail_probability)` returns, for the lower and the upper bounds, the size multiplier at
    which the minimum margin would stop setting the bound, and NaN where it does not set it.
    """

    value: Floats
    bound_function: Callable[[float, Floats | None], Bounds]
    is_exact: bool = False
    method: str = ""  # the name to cite
    has_bounds_without_value: bool = False
    lifting_function: Callable[[float], Floats] | None = None

    def compute_bounds(self, tail_probability: float, size_multiplier: Floats | None = None) -> Bounds:
        """Return the one-sided lower and upper bounds, extended to contain `value`."""
        lower, upper = self.bound_function(tail_probability, size_multiplier)
        if self.has_bounds_without_value:
            return np.fmin(lower, self.value), np.fmax(upper, self.value)
        return np.minimum(lower, self.value), np.maximum(upper, self.value)

    def compute_interval(self, confidence: float) -> Bounds:
        """Return the two-sided interval."""
        return self.compute_bounds((1 - confidence) / 2)

    def compute_margins(self, tail_probability: float, size_multiplier: Floats | None = None) -> Bounds:
        """Return value − lower and upper − value."""
        lower, upper = self.compute_bounds(tail_probability, size_multiplier)
        return self.value - lower, upper - self.value

    def transform(self, function: Callable[[Floats], Floats]) -> "IntervalEstimate":
        """Apply an increasing or decreasing `function` to the value and the bounds."""

        def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
            first, second = map(function, self.compute_bounds(tail_probability, size_multiplier))
            return np.minimum(first, second), np.maximum(first, second)

        return replace(self, value=function(self.value), bound_function=compute_bounds, lifting_function=None)

    def find_lifting_multipliers(self, tail_probability: float) -> Floats:
        """Return the result of `lifting_function`, with shape (2, ...)."""
        if self.lifting_function is None:
            return np.full((2, *self.value.shape), np.nan)
        return self.lifting_function(tail_probability)

    def select_column(self, index: int) -> "IntervalEstimate":
        """Reduce an estimate of shape (groups, classes) to one class, with shape (groups,)."""

        def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
            multiplier = None if size_multiplier is None else size_multiplier[:, None]
            lower, upper = self.compute_bounds(tail_probability, multiplier)
            return lower[:, index], upper[:, index]

        return replace(
            self,
            value=self.value[:, index],
            bound_function=compute_bounds,
            lifting_function=lambda tail: self.find_lifting_multipliers(tail)[..., index],
        )


def build_interval_estimate(
    value: Floats,
    bound_function: Callable[[float], Bounds],
    standard_error: Floats,
    method: str,
    *,
    is_exact: bool = False,
) -> IntervalEstimate:
    """Build an estimate whose forecast is extrapolated from `bound_function(tail_probability)`.

    Assumes a scale of about 0 to 1. A margin is z × `standard_error`, which decreases as n^(−1/2), plus a
    correction for skewness, which decreases as 1/n.
    """
    compute_observed_bounds = cache(bound_function)

    def scale_margin(margin: Floats, z: float, multiplier: Floats) -> Floats:
        x = -np.log1p(-np.clip(margin, 0, 0.999))  # margins saturate as 1 − exp(−x), so scale x
        correction, new_error = np.maximum(x - z * standard_error, 0), standard_error / np.sqrt(multiplier)
        # An adverse sample also has a larger variance, which adds about half of the correction.
        adverse_shift = FORECAST_Z * new_error + np.minimum(correction / 2, standard_error) / multiplier
        return np.asarray(-np.expm1(-(z * new_error + correction / multiplier) - adverse_shift))

    def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
        lower, upper = compute_observed_bounds(tail_probability)
        if size_multiplier is None:
            return lower, upper
        z = -scipy.special.ndtri(tail_probability)
        down, up = (scale_margin(margin, z, size_multiplier) for margin in (value - lower, upper - value))
        return value - down, value + up

    return IntervalEstimate(value, compute_bounds, is_exact, method)


@dataclass(frozen=True, eq=False)
class Hypotheses:
    """For each value of `estimate` that `is_tested`: metric <= `limit` if `at_most`, and else >=."""

    estimate: IntervalEstimate
    limit: float
    at_most: bool
    is_tested: Bools

    def is_proven(self, bounds: Bounds) -> Bools:
        """Return where both `bounds` satisfy the limit."""
        return self.is_tested & (bounds[1] <= self.limit if self.at_most else bounds[0] >= self.limit)

    def is_refuted(self, bounds: Bounds) -> Bools:
        """Return where both `bounds` violate the limit."""
        return self.is_tested & (bounds[0] > self.limit if self.at_most else bounds[1] < self.limit)


@dataclass(frozen=True, eq=False)
class Verdicts:
    """The decisions on one `Hypotheses`, in the shape of its estimate."""

    bounds: Bounds
    passed: Bools
    failed: Bools
    fails_only_unadjusted: Bools  # refuted, but not after Holm's correction
    required_units: Floats  # for a verdict with probability 80%; NaN if decided, or if no size suffices


def decide_hypotheses(
    families: Sequence[Hypotheses], tail_probability: float, unit_count: int
) -> list[Verdicts]:
    """Test all hypotheses of a gate, on a sample of `unit_count` clusters or independent items.

    A pass requires every hypothesis, so it is an intersection–union test and needs no correction. One
    refutation fails the gate, so refutations follow Holm's step-down procedure, which allows any dependence.

    References: Berger (1982), Technometrics 24, 295–300; Holm (1979), Scandinavian Journal of Statistics 6.
    """
    bounds = [family.estimate.compute_bounds(tail_probability) for family in families]
    refuted = [family.is_refuted(interval) for family, interval in zip(families, bounds, strict=True)]
    failed = [np.zeros_like(mask) for mask in refuted]
    test_count = sum(int(family.is_tested.sum()) for family in families)
    remaining_count, divisor = test_count, test_count + 1
    while 0 < remaining_count < divisor:
        divisor = remaining_count
        for index, family in enumerate(families):
            if (refuted[index] & ~failed[index]).any():
                failed[index] |= family.is_refuted(family.estimate.compute_bounds(tail_probability / divisor))
        remaining_count = test_count - sum(int(mask.sum()) for mask in failed)
    verdicts = []
    for family, interval, is_refuted, is_failed in zip(families, bounds, refuted, failed, strict=True):
        is_passed = family.is_proven(interval)
        undecided = replace(family, is_tested=family.is_tested & ~is_passed & ~is_failed)
        required_units = _find_required_units(undecided, tail_probability, divisor, unit_count)
        verdicts.append(Verdicts(interval, is_passed, is_failed, is_refuted & ~is_failed, required_units))
    return verdicts


def _find_required_units(
    family: Hypotheses, tail_probability: float, divisor: int, unit_count: int
) -> Floats:
    """Return the smallest sample size whose forecast bounds give a verdict. `divisor` is Holm's."""
    value, compute_bounds = family.estimate.value, family.estimate.compute_bounds
    is_decidable = (
        family.is_tested & np.isfinite(value) & ~np.isclose(value, family.limit, rtol=1e-12, atol=0)
    )
    may_pass = is_decidable & family.is_proven((value, value))

    def is_decided(size: Ints) -> Bools:
        decided = ~is_decidable
        if may_pass.any():
            decided |= may_pass & family.is_proven(compute_bounds(tail_probability, size / unit_count))
        if (is_decidable & ~may_pass).any():
            decided |= family.is_refuted(compute_bounds(tail_probability / divisor, size / unit_count))
        return decided

    sizes = find_min_size(is_decided, np.full(value.shape, unit_count + 1), MAX_FORECAST_UNITS)
    return np.where(is_decidable, sizes, np.nan)
