"""Confidence bounds for the rate p of X ~ Binomial(n, p), from k events among n independent items.

`k` and `n` are float arrays of one shape, which the bounds share.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from relest.counts import Floats
from relest.stats.inference import FORECAST_Z, IntervalEstimate
from relest.stats.numerics import Beta, Bounds, bisect_floats, bisect_integers, divide
from relest.stats.sequential import compute_sequential_bounds


def compute_binomial_cdf(k: Floats, n: Floats, rate: Floats | float) -> Floats:
    """Return P(X <= k) = 1 − I_rate(k + 1, n − k), where I is the regularized incomplete beta function."""
    survival = Beta.from_parameters(np.maximum(k + 1, 0), np.maximum(n - k, 0)).cdf(rate)
    return np.where(k < 0, 0, np.where(k >= n, 1, 1 - survival))


def get_confidence_distributions(k: Floats, n: Floats) -> tuple[Beta, Beta]:
    """Return Beta(k, n − k + 1) and Beta(k + 1, n − k), whose quantiles are the Clopper–Pearson bounds."""
    return Beta.from_parameters(k, n - k + 1), Beta.from_parameters(k + 1, n - k)


def compute_clopper_pearson_bounds(k: Floats, n: Floats, tail_probability: float) -> Bounds:
    """Return the exact bounds: the rates at which P(X >= k), and P(X <= k), equal `tail_probability`.

    Reference: Clopper and Pearson (1934), Biometrika 26, 404–413.
    """
    lower, upper = get_confidence_distributions(k, n)
    return lower.ppf(tail_probability), upper.ppf(1 - tail_probability)


def _compute_wilson_lower(k: Floats, n: Floats, tail_probability: float) -> Floats:
    """Return the smaller root p of (k − np)² = z² np(1 − p), which assumes that X is about normal.

    Reference: Wilson (1927), Journal of the American Statistical Association 22, 209–212.
    """
    z = -scipy.special.ndtri(tail_probability)
    # The product of the roots divided by the larger root avoids cancellation near 0.
    return np.asarray(k**2 / n / (k + z**2 / 2 + z * np.sqrt(k * (n - k) / n + z**2 / 4)))


def _compute_agresti_coull_lower(k: Floats, n: Floats, tail_probability: float) -> Floats:
    """Return the Wald bound for k + z²/2 events among n + z² items, which assumes that X is about normal.

    Reference: Agresti and Coull (1998), The American Statistician 52, 119–126.
    """
    z = -scipy.special.ndtri(tail_probability)
    centre = (k + z**2 / 2) / (n + z**2)
    return np.asarray(np.maximum(centre - z * np.sqrt(centre * (1 - centre) / (n + z**2)), 0))


def _compute_blaker_lower(k: Floats, n: Floats, tail_probability: float) -> Floats:
    """Return the smallest p with P(X >= k) + P(X <= j) > 2 × `tail_probability`, an exact two-sided bound.

    j is the largest count with P(X <= j) <= P(X >= k).
    Reference: Blaker (2000), Canadian Journal of Statistics 28, 783–798.
    """
    beta = get_confidence_distributions(k, n)[0]  # beta.cdf(p) = P(X >= k)
    start = beta.ppf(tail_probability)
    # From the Clopper–Pearson bound `start`, j is constant up to `end`, where the test already accepts.
    j = bisect_integers(lambda x: compute_binomial_cdf(1.0 * x, n, start) > tail_probability, 0, k) - 1.0
    end = bisect_floats(lambda p: compute_binomial_cdf(j + 1, n, p) <= beta.cdf(p), start, k / n)
    significance = 2 * tail_probability
    return bisect_floats(lambda p: beta.cdf(p) + compute_binomial_cdf(j, n, p) > significance, start, end)


def _compute_anytime_lower(k: Floats, n: Floats, tail_probability: float) -> Floats:
    """Return the smallest p with (n + 1) P(X = k) > 2 × `tail_probability`, which holds for all n at once.

    Reference: Robbins (1970), Annals of Mathematical Statistics 41, 1397–1409.
    """
    beta = Beta.from_parameters(k + 1, n - k + 1)  # its density at p is (n + 1) P(X = k)
    return bisect_floats(lambda p: beta.logpdf(p) > np.log(2 * tail_probability), 0.0, k / n)


def _compute_by_symmetry(
    compute_lower: Callable[[Floats, Floats, float], Floats], k: Floats, n: Floats, tail_probability: float
) -> Bounds:
    return compute_lower(k, n, tail_probability), 1 - compute_lower(n - k, n, tail_probability)


PROPORTION_METHODS: dict[str, Callable[[Floats, Floats, float], Bounds]] = {
    "clopper-pearson": compute_clopper_pearson_bounds,
    "blaker": partial(_compute_by_symmetry, _compute_blaker_lower),
    "wilson": partial(_compute_by_symmetry, _compute_wilson_lower),
    "agresti-coull": partial(_compute_by_symmetry, _compute_agresti_coull_lower),
    "anytime": partial(_compute_by_symmetry, _compute_anytime_lower),
}
SEQUENTIAL = "sequential"  # one-sided, so it serves gates only
_DISPLAY_NAMES = {"anytime": "Robbins' confidence sequence", SEQUENTIAL: "betting confidence sequence"}
_EXACT_METHODS = ("clopper-pearson", "blaker", "anytime", SEQUENTIAL)


def compute_goodman_intervals(counts: Floats, confidence: float) -> Bounds:
    """Return simultaneous intervals for multinomial `counts` of shape (v,): Wilson's at the level 1 − α/v.

    Assumes large expected counts. Reference: Goodman (1965), Technometrics 7, 247–254.
    """
    tail_probability = (1 - confidence) / (2 * len(counts))
    return PROPORTION_METHODS["wilson"](counts, counts.sum(keepdims=True), tail_probability)


def estimate_proportion(k: Floats, n: Floats, method: str | None = None) -> IntervalEstimate:
    """Estimate k/n (NaN if n = 0) by one of `PROPORTION_METHODS` or `SEQUENTIAL`; default Clopper–Pearson."""
    method = method or "clopper-pearson"
    bound_function = compute_sequential_bounds if method == SEQUENTIAL else PROPORTION_METHODS[method]
    size = np.maximum(n, 1)

    def compute_bounds(tail_probability: float, size_multiplier: Floats | None) -> Bounds:
        if size_multiplier is None:
            return bound_function(k, size, tail_probability)
        new_n = np.maximum(np.floor(size * size_multiplier * (1 + 1e-15)), 1)
        lower = bound_function(new_n - _predict_max_count(1 - k / size, new_n), new_n, tail_probability)[0]
        upper = bound_function(_predict_max_count(k / size, new_n), new_n, tail_probability)[1]
        return lower, upper

    display_name = _DISPLAY_NAMES.get(method, method.title().replace("-", "–"))
    return IntervalEstimate(divide(k, n), compute_bounds, method in _EXACT_METHODS, display_name)


def _predict_max_count(rate: Floats, n: Floats) -> Floats:
    """Return a smooth upper envelope of the 80% quantile of Binomial(n, rate), by Cornish–Fisher expansion.

    The exact quantile is a step function of n, under which a larger sample could have less power.
    """
    skewness_term = (FORECAST_Z**2 - 1) * (1 - 2 * rate) / 6
    count = n * rate + FORECAST_Z * np.sqrt(n * rate * (1 - rate)) + skewness_term + 0.5
    return np.where(rate == 0, 0, np.minimum(count, n))


def estimate_mover_ratio(
    numerator: IntervalEstimate, denominator: IntervalEstimate, *, independent: bool = True
) -> IntervalEstimate:
    """Estimate a ratio of non-negative quantities by MOVER. The value and the upper bound may be infinite.

    The method of variance estimates recovery treats each margin as z standard errors on its side. Unless the
    quantities are `independent`, both may be at their bounds at once.
    """

    def solve_lower(x: Floats, x_down: Floats, y: Floats, y_up: Floats) -> Floats:
        """The smallest r for which the lower bound of x − r·y is 0."""
        x_down = np.minimum(x_down, x)
        if not independent:
            return divide(x - x_down, y + y_up, 0)
        shrunk = x**2 - x_down**2
        return divide(shrunk, x * y + np.sqrt(np.maximum((x * y) ** 2 - shrunk * (y**2 - y_up**2), 0)), 0)

    def compute_bounds(tail_probability: float, multiplier: Floats | None) -> Bounds:
        top_down, top_up = numerator.compute_margins(tail_probability, multiplier)
        bottom_down, bottom_up = denominator.compute_margins(tail_probability, multiplier)
        inverse = solve_lower(denominator.value, bottom_down, numerator.value, top_up)
        return solve_lower(numerator.value, top_down, denominator.value, bottom_up), divide(
            1, inverse, np.inf
        )

    infinite = (denominator.value == 0) & (numerator.value > 0)
    return IntervalEstimate(
        np.where(infinite, np.inf, divide(numerator.value, denominator.value)), compute_bounds, method="MOVER"
    )
