"""Differences between models: their result type, the tests for two proportions, and multiple testing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from relest.counts import Bools, Clusters, Floats, Ints, group_cells, sum_by
from relest.stats.design import SamplingDesign
from relest.stats.inference import IntervalEstimate, build_interval_estimate
from relest.stats.numerics import (
    Beta,
    Bounds,
    apply_to_unique_rows,
    bisect_floats,
    compute_probability_below,
    divide,
    find_roots,
)
from relest.stats.proportions import compute_binomial_cdf, get_confidence_distributions
from relest.stats.sequential import estimate_sequential_difference

Pairs = Sequence[tuple[int, int]]  # the indices of the models A and B

_TRUNCATED_MASS = 1e-14  # in each tail of an integral
# With this many discordant items of each kind, four moments give a melded bound to within 0.0002 standard
# errors, at a hundredth of the cost of the integral.
MANY_DISAGREEMENTS = 500
_BLOCK_CELLS = 2**13  # in one matrix product, which bounds its memory


@dataclass(frozen=True, eq=False)
class Disagreements:
    """Discordant item counts. On a fixed suite, their expectations under a random pairing of the trials."""

    only_a_wrong: Floats
    only_b_wrong: Floats
    items: Floats  # on which both models were evaluated


@dataclass(frozen=True, eq=False)
class Contrast:
    """The difference metric(B) − metric(A) and its test. Arrays have shape (pairs, groups)."""

    difference: IntervalEstimate
    p_value_function: Callable[[], Floats]  # lazy, since a gate needs no p-value
    probability_b_better: Floats | None = None
    disagreements: Disagreements | None = None  # for binary outcomes

    def compute_p_values(self) -> Floats:
        """Return the two-sided p-values for a difference of 0; NaN where the difference is undefined."""
        return np.where(np.isnan(self.difference.value), np.nan, self.p_value_function())

    def scale(self, factor: float) -> "Contrast":
        """Multiply the difference by `factor`. Adding 0.0 turns −0.0 into 0.0."""
        return replace(self, difference=self.difference.transform(lambda value: 0.0 + factor * value))


def count_disagreements(
    design: SamplingDesign, losses: Sequence[Bools], pairs: Pairs, is_included: Bools | bool = True
) -> Disagreements:
    """Count the discordant items, whatever their weights, from each model's `losses` of shape (cells,)."""
    n, wrong, (a, b) = design.counts.n * is_included, np.array(losses), np.transpose(pairs)
    if design.counts.suite_items:
        both = _count_expected_joint_errors(design, design.counts.suite_items, wrong, n, pairs)
    elif design.group_count > 1:
        both = np.array([design.sum_by_group(n * (wrong[first] & wrong[second])) for first, second in pairs])
    else:  # matrix products serve a whole leaderboard at once
        blocks = (slice(start, start + _BLOCK_CELLS) for start in range(0, len(n), _BLOCK_CELLS))
        products = [(wrong[:, block] * n[block].astype(float)) @ wrong[:, block].T for block in blocks]
        both = np.sum(products, axis=0)[a, b, None]
    errors = np.array([design.sum_by_group(n * row) for row in wrong])
    return Disagreements(
        errors[a] - both, errors[b] - both, np.broadcast_to(design.sum_by_group(n), both.shape)
    )


def _count_expected_joint_errors(
    design: SamplingDesign, questions: Clusters, wrong: Bools, n: Ints, pairs: Pairs
) -> Floats:
    """Return Σ ab/k for a and b errors in the k trials of each question, whose order then cannot matter."""
    question, first = group_cells([design.group, questions.codes])
    trials, *errors = (sum_by(question, values, len(first)) for values in (n, *(n * wrong)))
    joint_errors = (divide(errors[a] * errors[b], trials, 0) for a, b in pairs)
    return np.array([sum_by(design.group[first], values, design.group_count) for values in joint_errors])


def compare_paired_proportions(disagreements: Disagreements, *, is_sequential: bool = False) -> Contrast:
    """Compare error rates on the same independent items, by the exact McNemar test."""
    only_a, only_b = disagreements.only_a_wrong, disagreements.only_b_wrong
    estimate_difference = estimate_sequential_difference if is_sequential else estimate_paired_difference
    return Contrast(
        estimate_difference(only_a, only_b, disagreements.items),
        lambda: compute_mcnemar_p_value(only_a, only_b),
        Beta(only_b + 1, only_a + 1).cdf(0.5),
        disagreements,
    )


def compute_fisher_p_values(k: Floats, n: Floats) -> Floats:
    """Test each slice's k events in n items against all other slices: twice Fisher's one-sided p-value.

    That is the probability that the two Clopper–Pearson confidence distributions lie in reverse order.
    """
    rest_k, rest_n = k.sum() - k, n.sum() - n
    own, rest = get_confidence_distributions(k, n), get_confidence_distributions(rest_k, rest_n)
    is_higher = k * rest_n > rest_k * n
    one_sided = compute_probability_below(
        Beta.select(is_higher, own[0], rest[0]), Beta.select(is_higher, rest[1], own[1])
    )
    return np.where((rest_n > 0) & (n > 0), np.minimum(2 * one_sided, 1), np.nan)


def compute_mcnemar_p_value(only_a: Floats, only_b: Floats) -> Floats:
    """Return the exact McNemar p-value 2 P(Binomial(a + b, ½) <= min(a, b)) for the discordant counts."""
    return np.minimum(2 * compute_binomial_cdf(np.minimum(only_a, only_b), only_a + only_b, 0.5), 1)


def estimate_paired_difference(only_a: Floats, only_b: Floats, n: Floats) -> IntervalEstimate:
    """Estimate error(B) − error(A) on n independent pairs, with `only_a` and `only_b` discordant errors.

    The difference is θ(2β − 1), where θ = P(discordant) and β = P(B is wrong | discordant). A bound is a
    quantile of that product under their Clopper–Pearson confidence distributions. This melded interval
    excludes 0 if and only if the exact McNemar test rejects; its coverage is verified numerically only.

    Reference: Fay and Lumbard (2021), Statistics in Medicine 40, 1147–1159.
    """
    value, size = divide(only_b - only_a, n), np.maximum(n, 1)

    def compute_bounds(tail_probability: float) -> Bounds:
        compute_upper = partial(_compute_melded_upper_bound, tail_probability)
        negated_lower, upper = apply_to_unique_rows(compute_upper, [only_b, only_a], [only_a, only_b], size)
        return -negated_lower, upper

    standard_error = np.sqrt(np.maximum((only_a + only_b) / size - value**2, 0) / size)
    method = "exact McNemar, with the melded interval"
    return build_interval_estimate(value, compute_bounds, standard_error, method, is_exact=True)


def _compute_melded_upper_bound(tail_probability: float, a: Floats, b: Floats, n: Floats) -> Floats:
    lower_theta, upper_theta = get_confidence_distributions(a + b, n)
    # A positive bound uses θ's upper distribution. A negative one uses the lower, with β reflected.
    is_positive = Beta(b + 1, a).cdf(0.5) < 1 - tail_probability
    theta = Beta.select(is_positive, upper_theta, lower_theta)
    beta = Beta.select(is_positive, Beta(b + 1, a), Beta(a, b + 1))
    level = np.where(is_positive, 1 - tail_probability, tail_probability)
    bound = _expand_product_quantile(theta, beta, level)
    small = np.minimum(a, b) < MANY_DISAGREEMENTS
    if small.any():
        bound[small] = _integrate_product_quantile(theta[small], beta[small], level[small], bound[small])
    return np.where(is_positive, bound, -bound)


def _expand_product_quantile(theta: Beta, beta: Beta, level: Floats) -> Floats:
    """Approximate a quantile of θ(2β − 1) by the Cornish–Fisher expansion."""
    t1, (t2, t3, t4) = theta.mean, theta.compute_central_moments()
    l1, (l2, l3, l4) = 2 * beta.mean - 1, beta.compute_central_moments(scale=2)
    # With x and y the centred factors, the centred product is t1·y + l1·x + x·y.
    second = t1**2 * l2 + l1**2 * t2 + t2 * l2
    third = t1**3 * l3 + l1**3 * t3 + t3 * l3 + 3 * (2 * t1 * l1 * t2 * l2 + t1 * t2 * l3 + l1 * l2 * t3)
    fourth = t1**4 * l4 + l1**4 * t4 + t4 * l4 + 4 * (t1 * t3 * l4 + l1 * l3 * t4) + 12 * t1 * l1 * t3 * l3
    fourth += 6 * (t1**2 * t2 * l4 + l1**2 * l2 * t4 + (t1 * l1) ** 2 * t2 * l2)
    fourth += 12 * t1 * l1 * (t1 * t2 * l3 + l1 * l2 * t3)
    skew, kurtosis = divide(third, second**1.5, 0), divide(fourth, second**2, 3) - 3
    z = scipy.special.ndtri(level)
    z = z + (z**2 - 1) * skew / 6 + (z**3 - 3 * z) * kurtosis / 24 - (2 * z**3 - 5 * z) * skew**2 / 36
    return np.asarray(t1 * l1 + z * np.sqrt(second))


def _integrate_product_quantile(theta: Beta, beta: Beta, level: Floats, guess: Floats) -> Floats:
    """Solve P(θ(2β − 1) <= d) = `level` for d >= 0, with Gauss–Legendre quadrature in log θ."""
    min_theta, max_theta = theta.ppf(_TRUNCATED_MASS), theta.ppf(1 - _TRUNCATED_MASS)
    min_factor = np.maximum(2 * beta.ppf(_TRUNCATED_MASS) - 1, 0)
    max_factor = 2 * beta.ppf(1 - _TRUNCATED_MASS) - 1
    points, weights = scipy.special.roots_legendre(64)

    def compute_probit_residual(d: Floats, rows: Ints) -> Floats:
        d, index = d[:, None], rows[:, None]
        # P(2β − 1 <= d/θ) is 1 for θ < low and 0 for θ > high, so integrate between them only.
        low = np.clip(d / max_factor[index], min_theta[index], max_theta[index])
        high = np.clip(divide(d, min_factor[index], 1.0), low, max_theta[index])
        t = np.minimum(low * (high / low) ** ((1 + points) / 2), 1 - 2**-53)
        log_mass = theta[index].logpdf(t) + np.log(t)
        mass = weights * np.exp(log_mass - log_mass.max(axis=1, keepdims=True))
        conditional = np.average(beta[index].cdf((1 + d / t) / 2), axis=1, weights=mass, keepdims=True)
        low_cdf, high_cdf = theta[index].cdf(low), theta[index].cdf(high)
        cdf = np.clip(low_cdf + (high_cdf - low_cdf) * conditional, _TRUNCATED_MASS, 1 - _TRUNCATED_MASS)
        return np.asarray(scipy.special.ndtri(cdf) - scipy.special.ndtri(level[index]))[:, 0]

    # If a factor is a point mass, the quantile is the product of the quantiles.
    is_degenerate = (theta.b == 0) | (beta.b == 0)
    product = theta.ppf(level) * (2 * beta.ppf(level) - 1)
    low = np.where(is_degenerate, product, min_theta * min_factor)
    high = np.where(is_degenerate, product, max_theta * max_factor)
    return find_roots(compute_probit_residual, low, high, np.where(guess > 0, guess, product), 1e-10)


def compare_unpaired_proportions(k_a: Floats, n_a: Floats, k_b: Floats, n_b: Floats) -> Contrast:
    """Compare k_b/n_b − k_a/n_a for two independent binomial samples.

    A difference is rejected if both the score statistic and the deviance exceed z², at the constrained
    maximum likelihood rates. The score alone is anticonservative for a small sample with one or two errors.

    Reference: Miettinen and Nurminen (1985), Statistics in Medicine 4, 213–226, for the score statistic.
    """
    value = divide(k_b, n_b) - divide(k_a, n_a)
    probability = compute_probability_below(Beta(k_b + 1, n_b - k_b + 1), Beta(k_a + 1, n_a - k_a + 1))
    n_a, n_b = np.maximum(n_a, 1), np.maximum(n_b, 1)

    def compute_bounds(tail_probability: float) -> Bounds:
        compute_upper = partial(_compute_unpaired_upper_bound, -scipy.special.ndtri(tail_probability))
        lower = -apply_to_unique_rows(compute_upper, k_b, n_b, k_a, n_a)
        return lower, apply_to_unique_rows(compute_upper, k_a, n_a, k_b, n_b)

    def compute_p_values() -> Floats:
        return np.asarray(2 * scipy.special.ndtr(-_compute_z(k_a, n_a, k_b, n_b, np.zeros(value.shape))))

    standard_error = np.sqrt(_compute_variance(k_a / n_a, n_a, k_b / n_b, n_b))
    method = "Miettinen–Nurminen with the deviance"
    difference = build_interval_estimate(value, compute_bounds, standard_error, method)
    return Contrast(difference, compute_p_values, probability)


def _compute_variance(p_a: Floats, n_a: Floats, p_b: Floats, n_b: Floats) -> Floats:
    return p_a * (1 - p_a) / n_a + p_b * (1 - p_b) / n_b


def _compute_unpaired_upper_bound(z: float, k_a: Floats, n_a: Floats, k_b: Floats, n_b: Floats) -> Floats:
    observed = k_b / n_b - k_a / n_a

    def compute_residual(margin: Floats, rows: Ints) -> Floats:
        difference = np.minimum(observed[rows] + margin, 1)
        return _compute_z(k_a[rows], n_a[rows], k_b[rows], n_b[rows], difference) - z

    guess = z * np.sqrt(_compute_variance((k_a + 1) / (n_a + 2), n_a, (k_b + 1) / (n_b + 2), n_b))
    return observed + find_roots(compute_residual, np.zeros(len(observed)), 1 - observed, guess, 1e-9)


def _compute_z(k_a: Floats, n_a: Floats, k_b: Floats, n_b: Floats, difference: Floats) -> Floats:
    """Return √min(score statistic, deviance) for H0: p_b − p_a = `difference`."""

    def is_likelihood_decreasing(p_a: Floats) -> Bools:
        p_b = np.clip(p_a + difference, 0, 1)
        with np.errstate(all="ignore"):
            event_slope = np.fmax(k_a / p_a, 0) + np.fmax(k_b / p_b, 0)
            nonevent_slope = np.fmax((n_a - k_a) / (1 - p_a), 0) + np.fmax((n_b - k_b) / (1 - p_b), 0)
        return np.asarray(event_slope <= nonevent_slope)

    # The closed-form root of the cubic loses all precision for rare events, so bisect the slope.
    low, high = np.abs(np.minimum(difference, 0)), np.minimum(1 - difference, 1)
    p_a = bisect_floats(is_likelihood_decreasing, low, high)
    p_b = np.clip(p_a + difference, 0, 1)
    variance = _compute_variance(p_a, n_a, p_b, n_b) * (n_a + n_b) / (n_a + n_b - 1)
    score = (k_b / n_b - k_a / n_a - difference) ** 2 / np.maximum(variance, 1e-300)
    deviance = _compute_deviance(k_a, n_a, p_a) + _compute_deviance(k_b, n_b, p_b)
    return np.asarray(np.sqrt(np.clip(deviance, 0, score)))


def _compute_deviance(k: Floats, n: Floats, p: Floats) -> Floats:
    """Return 2k log(k/np) + 2(n − k) log((n − k)/(n − np)), in a form that is accurate at n = 10^12."""
    excess, xlog1py = k - n * p, scipy.special.xlog1py
    ratios = divide(excess, n * p, np.inf), divide(-excess, n * (1 - p), np.inf)
    return np.asarray(2 * (xlog1py(k, np.maximum(ratios[0], -1)) + xlog1py(n - k, np.maximum(ratios[1], -1))))


def adjust_holm(p_values: Floats) -> Floats:
    """Return Holm's adjusted p-values max_{j <= i} (m − j + 1) p_(j), in the same shape. NaN is not a test.

    Valid under any dependence. Reference: Holm (1979), Scandinavian Journal of Statistics 6, 65–70.
    """
    flat = p_values.ravel()
    order = np.argsort(flat)[: np.count_nonzero(~np.isnan(flat))]
    adjusted = np.full(len(flat), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(flat[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted.reshape(p_values.shape)


def adjust_level_for_selection(level: float, model_count: int) -> float:
    """Return the Bonferroni level at which all models' intervals, and so the leader's, hold at `level`."""
    return 1 - (1 - level) / model_count
