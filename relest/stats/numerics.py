"""Vectorized numerical tools: array arithmetic, root finding, and a Beta that is accurate to 10^15 items."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from relest.counts import Bools, Floats, Ints

Bounds = tuple[Floats, Floats]  # lower, upper

_MAX_DIRECT_ROWS = 32  # deduplicating so few rows costs more than it saves
_MAX_ITERATIONS = 200
_MIN_GAMMA_SKEWNESS = 0.01  # below it, the Wilson–Hilferty cube is faster and as accurate
MIN_DELETED_FRACTION = 1e-8


def divide(numerator: ArrayLike, denominator: ArrayLike, default: float = np.nan) -> Floats:
    """Return numerator/denominator, and `default` where the denominator is 0."""
    numerator, denominator = np.asarray(numerator), np.asarray(denominator)
    if denominator.all():
        return np.asarray(numerator / denominator)
    is_zero = denominator == 0
    return np.asarray(np.where(is_zero, default, numerator / np.where(is_zero, 1, denominator)))


def subtract_weights(total: Floats, part: Floats) -> Floats:
    """Return total − part, and exactly 0 where the difference is only the rounding error of summation."""
    difference = total - part
    return np.where(difference > np.minimum(1e-11 * total, 0.5), difference, 0.0)


def compute_deletion_size(count: Floats) -> Floats:
    """Return how many of `count` identical units to delete at once: one of 10^13 is lost in rounding."""
    return np.asarray(np.maximum(count * MIN_DELETED_FRACTION, 1))


def compute_pearson3_isf(tail_probability: float, skewness: Floats) -> Floats:
    """Return the upper quantile of the gamma distribution with mean 0, variance 1 and `skewness`."""
    g = skewness / 6
    y = -scipy.special.ndtri(tail_probability) - g
    quantile: Floats = y * (1 + g * y + (g * y) ** 2 / 3)
    for sign, invert in ((1, scipy.special.gammainccinv), (-1, scipy.special.gammaincinv)):
        is_skewed = sign * skewness > _MIN_GAMMA_SKEWNESS
        shape = 4 / skewness[is_skewed] ** 2
        quantile[is_skewed] = sign * (invert(shape, tail_probability) - shape) / np.sqrt(shape)
    return quantile


def compute_pearson3_sf(x: Floats, skewness: Floats) -> Floats:
    """Return P(X > x), the inverse of `compute_pearson3_isf`."""
    x, g = np.clip(x, -1e100, 1e100), skewness / 6
    root = np.cbrt(1 + 3 * g * x)
    tail: Floats = scipy.special.ndtr(-3 * x / (root**2 + root + 1) - g)
    for sign, integrate in ((1, scipy.special.gammaincc), (-1, scipy.special.gammainc)):
        is_skewed = sign * skewness > _MIN_GAMMA_SKEWNESS
        shape = 4 / skewness[is_skewed] ** 2
        tail[is_skewed] = integrate(shape, np.maximum(shape + sign * x[is_skewed] * np.sqrt(shape), 0))
    return tail


def find_largest_other(values: Floats) -> Ints:
    """For each element of a 2-D array, return the column of the largest other one in its row (last tie)."""
    second, first = np.argsort(values, axis=1, kind="stable")[:, -2:].T[..., None]
    return np.asarray(np.where(np.arange(values.shape[1]) == first, second, first))


def apply_to_unique_rows(function: Callable[..., Floats], *arguments: ArrayLike) -> Floats:
    """Apply a slow elementwise `function` once to each distinct combination of the broadcast `arguments`."""
    arrays = np.broadcast_arrays(*arguments)
    shape, columns = arrays[0].shape, [array.ravel() for array in arrays]
    if len(columns[0]) <= _MAX_DIRECT_ROWS:
        return function(*columns).reshape(shape)
    # Sorting by one linear combination makes equal rows adjacent, and is much faster than np.lexsort.
    order = np.argsort(sum(column * np.pi**power for power, column in enumerate(columns)))
    ordered = np.array([column[order] for column in columns], float)
    is_first = np.append(True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0))
    result = np.empty(len(order))
    result[order] = function(*ordered[:, is_first])[np.cumsum(is_first) - 1]
    return result.reshape(shape)


def bisect_integers(predicate: Callable[[Ints], Bools], low: ArrayLike, high: ArrayLike) -> Ints:
    """Return the smallest integer in [low, high] that satisfies a monotone `predicate`, or else `high`."""
    left, right = np.broadcast_arrays(np.asarray(low, np.int64) - 1, np.asarray(high, np.int64))
    while (is_active := right - left > 1).any():
        middle = np.where(is_active, left + (right - left) // 2, right)
        is_satisfied = predicate(middle)
        left, right = np.where(is_active & ~is_satisfied, middle, left), np.where(is_satisfied, middle, right)
    return right


def bisect_floats(predicate: Callable[[Floats], Bools], low: ArrayLike, high: ArrayLike) -> Floats:
    """Apply `bisect_integers` to the bit patterns of non-negative floats, which is exact at any magnitude."""
    low_bits, high_bits = (np.asarray(end, np.float64).view(np.int64) for end in (low, high))
    bits = bisect_integers(lambda bits: predicate(bits.view(np.float64)), low_bits, high_bits)
    return bits.view(np.float64)


def find_min_size(predicate: Callable[[Ints], Bools], start: ArrayLike, max_size: int) -> Floats:
    """Return the smallest size in [start, max_size] that satisfies a monotone `predicate`, or else NaN."""
    low = high = np.minimum(np.asarray(start, np.int64), max_size)
    while True:
        is_satisfied = predicate(high)
        must_grow = ~is_satisfied & (high < max_size)
        if not must_grow.any():
            break
        low = np.where(must_grow, high + 1, low)
        high = np.where(must_grow, np.minimum(high * 4, max_size), high)
    return np.where(is_satisfied, bisect_integers(predicate, np.where(is_satisfied, low, high), high), np.nan)


def find_roots(
    function: Callable[[Floats, Ints], Floats], low: Floats, high: Floats, guess: Floats, tolerance: float
) -> Floats:
    """Return the root of each of n increasing functions in [low, high], or the nearest endpoint.

    `function(x, rows)` evaluates the functions `rows` that are not yet within `tolerance` of 0. Each should
    be scaled like a z-score, and be about −1 or less at `low`. All arrays have shape (n,).

    This secant method with a bisection fallback takes about 5 evaluations, where `bisect_floats` takes 64.
    SciPy's `find_root` accepts no guess, and importing it costs more than the statistics of a leaderboard.
    """
    roots = np.clip(guess, low, high)
    rows = np.flatnonzero(low < high)
    low, high, x = low[rows], high[rows], roots[rows]
    last_x, last_y = low, np.full(len(rows), -np.inf)
    is_bracketed = np.zeros(len(rows), bool)
    for step in range(_MAX_ITERATIONS):
        if not len(rows):
            break
        y = function(x, rows)
        roots[rows] = x
        low, high, is_bracketed = np.where(y < 0, x, low), np.where(y < 0, high, x), is_bracketed | (y >= 0)
        with np.errstate(all="ignore"):
            secant = x - y * (x - last_x) / (y - last_y) if step else x * (1 - np.clip(y, -0.5, 0.5) / 2)
        use_secant = (low < secant) & (secant < high) & ((np.abs(y) < 0.7 * np.abs(last_y)) | (step < 2))
        fallback = np.where(is_bracketed | (x == 0), (low + high) / 2, np.minimum(4 * x, high))
        active = (np.abs(y) > tolerance) & (high - low > 1e-14 * high)
        rows, low, high, is_bracketed = rows[active], low[active], high[active], is_bracketed[active]
        last_x, last_y, x = x[active], y[active], np.where(use_secant, secant, fallback)[active]
    return roots


@dataclass(frozen=True)
class Beta:
    """An array of Beta(a, b) distributions. a = 0 is a point mass at 0, and b = 0 a point mass at 1."""

    a: Floats
    b: Floats

    @classmethod
    def from_parameters(cls, a: ArrayLike, b: ArrayLike) -> "Beta":
        """Broadcast `a` and `b` to float arrays."""
        return cls(*np.broadcast_arrays(np.asarray(a, float), np.asarray(b, float)))

    @classmethod
    def from_moments(cls, mean: Floats, variance: Floats) -> "Beta":
        """Match two moments: a + b = mean (1 − mean)/variance − 1."""
        concentration = np.maximum(divide(mean * (1 - mean), variance, 2.0) - 1, 1e-9)
        return cls(mean * concentration, (1 - mean) * concentration)

    @classmethod
    def select(cls, condition: Bools, if_true: "Beta", if_false: "Beta") -> "Beta":
        """Choose elementwise, as `np.where` does."""
        return cls(np.where(condition, if_true.a, if_false.a), np.where(condition, if_true.b, if_false.b))

    def __getitem__(self, rows: Ints | Bools) -> "Beta":
        return Beta(self.a[rows], self.b[rows])

    @property
    def mean(self) -> Floats:
        return self.a / (self.a + self.b)

    @property
    def variance(self) -> Floats:
        total = self.a + self.b
        return self.a * self.b / (total**2 * (total + 1))

    def compute_central_moments(self, scale: float = 1) -> tuple[Floats, Floats, Floats]:
        """Return the second, third and fourth central moments of `scale` times the variable."""
        total, second = self.a + self.b, self.variance
        asymmetry = (self.b - self.a) / total
        third = 2 * asymmetry * second / (total + 2)
        fourth = 3 * (asymmetry * third + self.mean * (1 - self.mean) * second) / (total + 3)
        return scale**2 * second, scale**3 * third, scale**4 * fourth

    def cdf(self, x: ArrayLike) -> Floats:
        """Return P(X <= x)."""
        a, b = np.where(self.a == 0, 1, self.a), np.where(self.b == 0, 1, self.b)
        proper_cdf = scipy.special.betainc(a, b, np.clip(x, 0, 1))
        point_mass_cdf = np.asarray(x) >= np.where(self.a == 0, 0, 1)
        return np.asarray(np.where((self.a == 0) | (self.b == 0), point_mass_cdf, proper_cdf))

    def logpdf(self, x: ArrayLike) -> Floats:
        """Return the log density, for a, b > 0."""
        kernel = scipy.special.xlogy(self.a - 1, x) + scipy.special.xlog1py(self.b - 1, -np.asarray(x))
        return np.asarray(kernel - scipy.special.betaln(self.a, self.b))

    def ppf(self, level: ArrayLike) -> Floats:
        """Return the `level` quantile."""
        return apply_to_unique_rows(_compute_checked_quantile, self.a, self.b, level)

    def compute_logit_nodes(self, steps: Floats) -> tuple[Floats, Floats]:
        """Return p with logit p = log(a/b) + scale × sinh(step), and the unnormalized log density of `steps`.

        The density of logit p is smooth and log-concave, so one grid of steps integrates a posterior as
        concentrated as that of 10^12 items, or as skewed as that of 0 errors.
        """
        a, b, shift = self.a, self.b, self._logit_scale * np.sinh(steps)
        smaller, signed_shift = np.minimum(a, b), np.where(a <= b, shift, -shift)
        log_term = np.log1p(smaller / (a + b) * np.expm1(np.minimum(signed_shift, 600)))
        log_density = smaller * signed_shift - (a + b) * (log_term + np.maximum(signed_shift - 600, 0))
        return scipy.special.expit(np.log(a / b) + shift), log_density + np.log(np.cosh(steps))

    def to_logit_step(self, p: float) -> float:
        """Return the step that `compute_logit_nodes` maps to `p`."""
        return float(np.arcsinh((scipy.special.logit(p) - np.log(self.a / self.b)) / self._logit_scale))

    @property
    def _logit_scale(self) -> Floats:
        return np.minimum(np.sqrt(1 / self.a + 1 / self.b), 1.0)


def _compute_checked_quantile(a: Floats, b: Floats, level: Floats) -> Floats:
    # betaincinv can be inaccurate (by a factor of 2 at a = 1000, b = 1e9 in SciPy 1.17); betainc is not.
    x: Floats = scipy.special.betaincinv(a, b, level)
    residual = np.abs(scipy.special.betainc(a, b, x) - level)
    failed = ~(residual <= 1e-8 * np.minimum(level, 1 - level) + 1e-15) & (a > 0) & (b > 0)
    if failed.any():
        low = np.zeros(failed.sum())
        x[failed] = bisect_floats(
            lambda p: scipy.special.betainc(a[failed], b[failed], p) >= level[failed], low, 1.0
        )
    return np.where(a == 0, 0.0, np.where(b == 0, 1.0, x))


def compute_probability_below(first: Beta, second: Beta) -> Floats:
    """Return P(X <= Y) = E[F_X(Y)] for independent X ~ `first` and Y ~ `second`, by quadrature."""
    return apply_to_unique_rows(_integrate_probability_below, first.a, first.b, second.a, second.b)


def _integrate_probability_below(a: Floats, b: Floats, c: Floats, d: Floats) -> Floats:
    probability = np.where((a == 0) | (d == 0), 1.0, 0.0)
    is_proper = (a > 0) & (b > 0) & (c > 0) & (d > 0)
    a, b, c, d = (parameter[is_proper, None] for parameter in (a, b, c, d))
    # Integrate over the narrower distribution. P(X <= Y) = P(1 − Y <= 1 − X) swaps the roles.
    swap = 1 / a + 1 / b < 1 / c + 1 / d
    narrow, wide = Beta.select(swap, Beta(b, a), Beta(c, d)), Beta.select(swap, Beta(d, c), Beta(a, b))
    nodes, log_weights = narrow.compute_logit_nodes(np.linspace(-4, 4, 57))
    weights = np.exp(log_weights)
    probability[is_proper] = (weights * wide.cdf(nodes)).sum(axis=1) / weights.sum(axis=1)
    return probability


@dataclass(frozen=True)
class ScaledBeta(Beta):
    """The distribution of low + (high − low) × Beta(a, b), which can match three moments."""

    low: Floats
    high: Floats

    @classmethod
    def from_three_moments(cls, mean: Floats, variance: Floats, third: Floats) -> "ScaledBeta":
        """Match the `third` central moment by raising `low` if it exceeds a Beta's, else lowering `high`."""
        is_more_skewed = third * (mean * (1 - mean) + variance) > 2 * variance**2 * (1 - 2 * mean)
        complement = 1 - mean
        below = divide(
            variance * (2 * variance * complement - third), 2 * variance**2 + third * complement, 0
        )
        above = divide(variance * (2 * variance * mean + third), 2 * variance**2 - third * mean, 0)
        low = np.where(is_more_skewed, np.clip(mean - below, 0, mean), 0)
        high = np.where(is_more_skewed, 1, np.clip(mean + above, mean, 1))
        beta = Beta.from_moments(divide(mean - low, high - low, 0), divide(variance, (high - low) ** 2, 0))
        return cls(beta.a, beta.b, low, high)

    @property
    def _unscaled(self) -> Beta:
        return Beta(self.a, self.b)

    def from_unit_interval(self, x: Floats) -> Floats:
        """Map [0, 1] to [low, high]."""
        return np.asarray(self.low + (self.high - self.low) * x)

    def to_unit_interval(self, x: ArrayLike) -> Floats:
        """Map [low, high] to [0, 1]."""
        return divide(np.subtract(x, self.low), self.high - self.low, 0)

    @property
    def mean(self) -> Floats:
        return self.from_unit_interval(self._unscaled.mean)

    @property
    def variance(self) -> Floats:
        return np.asarray((self.high - self.low) ** 2 * self._unscaled.variance)

    def cdf(self, x: ArrayLike) -> Floats:
        return np.where(np.asarray(x) < self.low, 0, self._unscaled.cdf(self.to_unit_interval(x)))

    def ppf(self, level: ArrayLike) -> Floats:
        return self.from_unit_interval(self._unscaled.ppf(level))

    def compute_logit_nodes(self, steps: Floats) -> tuple[Floats, Floats]:
        nodes, log_weights = self._unscaled.compute_logit_nodes(steps)
        return self.from_unit_interval(nodes), log_weights

    def to_logit_step(self, p: float) -> float:
        return self._unscaled.to_logit_step(float(np.clip(self.to_unit_interval(p), 1e-300, 1 - 2**-53)))
