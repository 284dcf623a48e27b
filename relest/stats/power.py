"""Sample sizes and power for independent items, under the exact tests that gates and comparisons apply.

A gate with k errors among n items passes if its upper Clopper–Pearson bound is at most `limit`.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import scipy

from relest.counts import Bools, Floats, Ints
from relest.stats.comparison import estimate_paired_difference
from relest.stats.exceptions import StatsError
from relest.stats.numerics import bisect_integers, find_min_size
from relest.stats.proportions import (
    compute_binomial_cdf,
    compute_clopper_pearson_bounds,
    get_confidence_distributions,
)

MAX_PLANNED_ITEMS = 10**12
MAX_EVENTS = 10**7  # allowed errors, or expected disagreements


def is_passing(k: Ints | int, n: Ints | int, limit: float, tail_probability: float) -> Bools:
    """Return whether k errors among n items pass."""
    upper = get_confidence_distributions(np.asarray(k, float), np.asarray(n, float))[1]
    return np.asarray(upper.ppf(1 - tail_probability) <= limit)


def find_size_to_pass(k: Ints | int, limit: float, tail_probability: float) -> Ints:
    """Return the smallest n that passes with k errors."""
    start = np.maximum(np.floor(np.divide(k, limit)), np.add(k, 1)).clip(max=MAX_PLANNED_ITEMS)
    return _find_size(lambda n: is_passing(k, n, limit, tail_probability), start.astype(np.int64))


def find_max_errors(n: Ints | int, limit: float, tail_probability: float) -> Ints:
    """Return the largest k that passes among n items, or −1 if k = 0 does not."""
    return bisect_integers(lambda k: ~is_passing(k, n, limit, tail_probability), 0, n) - 1


def compute_pass_probability(
    n: int, limit: float, tail_probability: float, rates: Floats, prevalence: float = 1
) -> Floats:
    """Return Σ_c P(C = c) P(Binomial(c, rate) <= k_max(c)) for each true error rate in `rates`.

    The rule applies to the C ~ Binomial(n, prevalence) cases, and k_max is `find_max_errors`.
    """
    case_counts, probabilities = _tabulate_binomial(n, prevalence)
    max_errors = find_max_errors(case_counts.astype(np.int64), limit, tail_probability).astype(float)
    conditional_power = compute_binomial_cdf(max_errors, case_counts, np.asarray(rates)[..., None])
    return np.asarray(conditional_power @ probabilities)


def find_size_for_power(limit: float, tail_probability: float, rate: float, power: float) -> int:
    """Return the smallest n from which a model with the true error `rate` passes with probability `power`.

    Power is a sawtooth in n: it decreases until one more error is allowed. So the search is over its local
    minima, each one item before k errors are allowed.
    """

    def has_power_at_minimum(k: Ints) -> Bools:
        n = find_size_to_pass(k, limit, tail_probability) - 1.0
        return compute_binomial_cdf(k - 1.0, n, rate) >= power

    centre = int(_find_size(has_power_at_minimum, 1, MAX_EVENTS))
    radius = int(4 * limit * np.sqrt(centre)) + 10  # n is an integer, so the minima are not monotone either
    candidates = np.arange(max(centre - radius, 0), centre + radius)
    last_failure = int(candidates[~has_power_at_minimum(candidates)].max())
    return int(find_size_to_pass(last_failure, limit, tail_probability))


def find_size_for_cases(case_count: int, prevalence: float, probability: float) -> int:
    """Return the smallest n with P(Binomial(n, prevalence) >= case_count) >= probability."""
    return int(_find_size(lambda n: _is_assured(case_count, n, prevalence, probability), case_count))


def find_assured_cases(n: int, prevalence: float, probability: float) -> int:
    """Return the largest c with P(Binomial(n, prevalence) >= c) >= probability."""
    return int(bisect_integers(lambda c: ~_is_assured(c, n, prevalence, probability), 0, n + 1)) - 1


def compute_half_width(n: Ints | int, rate: float, confidence: float) -> Floats:
    """Return half the width of the Clopper–Pearson interval for n × `rate` events among n items."""
    size = np.asarray(n, float)
    lower, upper = compute_clopper_pearson_bounds(rate * size, size, (1 - confidence) / 2)
    return (upper - lower) / 2


def find_size_for_half_width(half_width: float, rate: float, confidence: float) -> int:
    """Return the smallest n for which `compute_half_width` is at most `half_width`."""
    return int(_find_size(lambda n: compute_half_width(n, rate, confidence) <= half_width, 1))


def compute_mcnemar_power(n: int, difference: float, discordance: float, confidence: float) -> float:
    """Return the probability that the two-sided exact McNemar test rejects in favour of the better model.

    It is Σ_d P(D = d) P(Binomial(d, (1 − difference/discordance)/2) <= c(d)), for D ~ Binomial(n,
    discordance) discordant pairs and the critical count c(d) of the test.
    """
    tail_probability = (1 - confidence) / 2
    d, probabilities = _tabulate_disagreements(n, discordance)
    guess = np.floor(d / 2 + scipy.special.ndtri(tail_probability) * np.sqrt(d) / 2)
    first_accepted = bisect_integers(
        lambda k: compute_binomial_cdf(k.astype(float), d, 0.5) >= tail_probability, guess - 8, guess + 8
    )
    conditional_power = compute_binomial_cdf(first_accepted - 1.0, d, (1 - difference / discordance) / 2)
    return float(probabilities @ conditional_power)


def find_mcnemar_size(difference: float, discordance: float, confidence: float, power: float) -> int:
    """Return the smallest n from which `compute_mcnemar_power` stays at or above `power`."""
    has_power = np.vectorize(
        lambda n: compute_mcnemar_power(int(n), difference, discordance, confidence) >= power
    )
    n = int(_find_size(has_power, 1))
    # Averaging over D smooths the sawtooth, unless nearly every pair is discordant.
    is_sawtooth = n * discordance * (1 - discordance) < 25 and discordance > 0.5
    candidates = np.arange(n - 1, n + 8 + (int(3 * np.sqrt(n)) if is_sawtooth else 0))
    return int(candidates[~has_power(candidates)].max()) + 1


def compute_baseline_power(
    n: int, margin: float, improvement: float, discordance: float, tail_probability: float
) -> float:
    """Return the probability that the melded upper bound on error(new) − error(old) is at most `margin`.

    It is Σ_d P(D = d) P(Binomial(d, (1 − improvement/discordance)/2) <= c(d)), for D ~ Binomial(n,
    discordance) discordant pairs, of which at most c(d) may be regressions. The bound increases with those.
    """
    d, probabilities = _tabulate_disagreements(n, discordance)
    d, probabilities = d[probabilities > 1e-9], probabilities[probabilities > 1e-9]

    def compute_excess(regressions: Floats | Ints) -> Floats:
        b = np.clip(regressions, 0, d).astype(float)
        difference = estimate_paired_difference(d - b, b, np.full(len(d), float(n)))
        return np.asarray(difference.compute_bounds(tail_probability)[1] - margin + 2 * (regressions - b) / n)

    # Each regression adds about 2/n to the bound. A Newton step narrows the search, as a bound is costly.
    guess = (d + n * margin + scipy.special.ndtri(tail_probability) * np.sqrt(d)) / 2
    guess = np.floor(guess - compute_excess(np.round(guess)) * n / 2)
    first_rejected = bisect_integers(lambda b: compute_excess(b) > 0, guess - 3, guess + 4)
    max_regressions = np.minimum(first_rejected - 1, d)
    return float(
        probabilities @ compute_binomial_cdf(max_regressions, d, (1 - improvement / discordance) / 2)
    )


def find_baseline_size(
    margin: float, improvement: float, discordance: float, tail_probability: float, power: float
) -> int:
    """Return an n at which `compute_baseline_power` reaches `power`, and at n − 1 does not."""
    compute_power = cache(
        lambda n: (
            compute_baseline_power(n, margin, improvement, discordance, tail_probability) if n > 0 else 0
        )
    )
    # Under normality, Φ⁻¹(power) + z grows as √n. Three steps on that scale leave few sizes to search.
    z = -scipy.special.ndtri(tail_probability)
    target = max(scipy.special.ndtri(power) + z, 0.1)
    n = 1 + int(target**2 * (discordance - improvement**2) / max(margin + improvement, 1e-12) ** 2)
    for _ in range(3):
        attained = scipy.special.ndtri(compute_power(min(n, MAX_PLANNED_ITEMS))) + z
        n = 1 + int(n * np.clip(target / max(attained, 0.1), 0.5, 2) ** 2)
    if n > MAX_PLANNED_ITEMS:
        raise StatsError(f"The goal needs over {MAX_PLANNED_ITEMS:,} items. Use a wider margin.")
    if compute_power(n) < power:
        return n + int(_find_size(lambda step: np.asarray(compute_power(n + int(step)) >= power), 1))
    return n + 1 - int(_find_size(lambda step: np.asarray(compute_power(n - int(step)) < power), 1))


def _tabulate_disagreements(n: int, discordance: float) -> tuple[Floats, Floats]:
    if n * discordance > 4 * MAX_EVENTS:
        raise StatsError(f"A plan may have at most {MAX_EVENTS:,} disagreements. Use a larger difference.")
    return _tabulate_binomial(n, discordance)


def _find_size(
    predicate: Callable[[Ints], Bools], start: Ints | int, max_size: int = MAX_PLANNED_ITEMS
) -> Ints:
    size = find_min_size(predicate, start, max_size)
    if np.isnan(size).any():
        raise StatsError(
            f"The goal needs over {MAX_PLANNED_ITEMS:,} items or {MAX_EVENTS:,} errors, the maximum of a "
            "plan. Use a wider margin."
        )
    return size.astype(np.int64)


def _is_assured(case_count: Ints | int, n: Ints | int, prevalence: float, probability: float) -> Bools:
    shortfall = compute_binomial_cdf(np.asarray(case_count, float) - 1, np.asarray(n, float), prevalence)
    return shortfall <= 1 - probability


def _tabulate_binomial(n: int, rate: float) -> tuple[Floats, Floats]:
    """Return the counts within 8 standard deviations of the mean and their probabilities, binned if many."""
    mean, size = n * rate, np.asarray(float(n))
    radius = 8 * np.sqrt(mean * (1 - rate)) + 10
    half_bin = int(radius // 1000)
    low, high = max(int(mean - radius), 0), min(int(mean + radius), n)
    counts = np.arange(low, high + 1, 2 * half_bin + 1, dtype=float)
    upper_cdf = compute_binomial_cdf(counts + half_bin, size, rate)
    return counts, upper_cdf - compute_binomial_cdf(counts - half_bin - 1, size, rate)
