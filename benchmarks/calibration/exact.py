"""Exact coverage and false-pass rates, by enumeration of all possible test sets."""

from functools import partial
from itertools import product

import numpy as np
from scipy import special, stats

from relest.counts import Counts, Factor, Labels, Weights
from relest.stats.comparison import compare_unpaired_proportions, estimate_paired_difference
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.classification import Average
from relest.stats.metrics.registry import METRICS
from relest.stats.numerics import bisect_integers
from relest.stats.posterior import CREDIBLE_INTERVALS, Posterior
from relest.stats.power import compute_pass_probability
from relest.stats.proportions import PROPORTION_METHODS, SEQUENTIAL, estimate_proportion
from relest.stats.sequential import estimate_sequential_difference

RATES = np.geomspace(0.005, 0.4, 40)
_UNPAIRED_SIZES = ((30, 30), (30, 300), (30, 3000), (100, 100), (100, 1000), (300, 300))


def _enumerate_binomial(n, rate):
    """Return the counts that have all but 1e-9 of the binomial mass, and their probabilities."""
    k = np.arange(stats.binom.ppf(1e-10, n, rate), stats.binom.isf(1e-10, n, rate) + 1)
    return k, stats.binom.pmf(k, n, rate)


def _compute_credible_bounds(compute_interval, k, n, tail_probability):
    posteriors = (Posterior(np.array([count, n - count]), np.ones(2)) for count in k)
    intervals = [compute_interval(posterior, 1 - 2 * tail_probability) for posterior in posteriors]
    return np.array(intervals)[:, :, 0].T


def _compute_wald_bounds(k, n, tail_probability):
    margin = stats.norm.isf(tail_probability) * np.sqrt(k * (n - k) / n**3)
    return k / n - margin, k / n + margin


def _compute_bootstrap_bounds(k, n, tail_probability):
    return stats.binom.ppf(tail_probability, n, k / n) / n, stats.binom.isf(tail_probability, n, k / n) / n


BOUND_FUNCTIONS = {
    **PROPORTION_METHODS,
    **{
        f"{method} credible": partial(_compute_credible_bounds, compute_interval)
        for method, compute_interval in CREDIBLE_INTERVALS.items()
    },
    "Wald": _compute_wald_bounds,
    "percentile bootstrap": _compute_bootstrap_bounds,
}


def compute_proportion_coverage(method, sizes=(30, 100, 300, 1000, 5000, 50_000)):
    """Return the arrays (coverage, mean width), with one element per size and rate."""
    results = []
    for n in sizes:
        rates = RATES if n <= 1000 else RATES[::13]
        distributions = [_enumerate_binomial(n, rate) for rate in rates]
        support = np.unique(np.concatenate([k for k, _ in distributions]))
        bounds = np.array(BOUND_FUNCTIONS[method](support, np.float64(n), 0.025))
        for rate, (k, pmf) in zip(rates, distributions, strict=True):
            lower, upper = bounds[:, np.searchsorted(support, k)]
            results.append((pmf @ ((lower <= rate) & (rate <= upper)), pmf @ (upper - lower)))
    return np.array(results).T


def _enumerate_disagreements(n, only_a_rate, only_b_rate):
    supports = (_enumerate_binomial(n, rate)[0] for rate in (only_a_rate, only_b_rate))
    a, b = np.array(list(product(*supports))).T
    pmf = stats.binom.pmf(a, n, only_a_rate)
    pmf *= stats.binom.pmf(b, np.maximum(n - a, 0), only_b_rate / (1 - only_a_rate))
    return a[pmf > 1e-9], b[pmf > 1e-9], pmf[pmf > 1e-9]


def compute_paired_worst_case(sizes=(30, 100, 300, 1000)):
    """Return the melded interval's minimum coverage, and the baseline rule's maximum false-pass rate."""
    coverages, false_pass_rates = [], []
    for n, only_a_rate, difference in product(sizes, (0.001, 0.01, 0.05, 0.2), (0, 0.01, 0.05, 0.2)):
        a, b, pmf = _enumerate_disagreements(n, only_a_rate, only_a_rate + difference)
        estimate = estimate_paired_difference(a, b, np.full(len(a), float(n)))
        lower, upper = estimate.compute_interval(0.95)
        coverages.append(pmf @ ((lower <= difference) & (difference <= upper)))
        false_pass_rates.append(pmf @ (estimate.compute_bounds(0.05)[1] <= difference))
    return min(coverages), max(false_pass_rates)


def compute_unpaired_min_coverage(sizes=_UNPAIRED_SIZES):
    """Return the minimum coverage of the unpaired interval. `sizes` has pairs of item counts."""
    rates, coverages = (0.002, 0.005, 0.01, 0.03, 0.06, 0.1, 0.2, 0.4), []
    for (n1, n2), p1, p2 in product(sizes, rates, rates):
        (k1, pmf1), (k2, pmf2) = _enumerate_binomial(n1, p1), _enumerate_binomial(n2, p2)
        pmf = np.outer(pmf1, pmf2)
        index1, index2 = np.nonzero(pmf > 1e-6)
        estimate = compare_unpaired_proportions(k1[index1], n1, k2[index2], n2).difference
        lower, upper = estimate.compute_interval(0.95)
        coverages.append(pmf[index1, index2] @ ((lower <= p2 - p1) & (p2 - p1 <= upper)))
    return min(coverages)


def compute_binary_averages_worst_case(item_count, max_count=42):
    """Return the minimum coverage and maximum false-pass rate of all averages, for two classes.

    2 to 20 minority items are expected. Tables with over `max_count` minority items or false positives
    have negligible probability, and are omitted.
    """
    truth, pred = np.array([1, 1, 0, 0]), np.array([1, 0, 1, 0])
    tables = np.array([row for row in product(range(max_count + 1), repeat=3) if sum(row[:2]) <= max_count])
    tables = np.column_stack([tables, item_count - tables.sum(axis=1)])
    tables = tables[tables[:, 3] >= 0]
    table, cell = np.nonzero(tables)
    slices = {"table": Factor([""] * len(tables), table)}
    counts = Counts(tables[table, cell], (truth != pred)[cell], Labels("01", truth[cell], pred[cell]), slices)
    model = Evaluation(counts, MetricSettings(), separate=True)
    averages = [metric for metric in METRICS.values() if isinstance(metric, Average)]
    estimates = (metric.evaluate(model) for metric in averages)
    bounds = [(*estimate.compute_interval(0.95), estimate.compute_bounds(0.05)[0]) for estimate in estimates]
    log_coefficients, coverages, false_pass_rates = -special.gammaln(tables + 1).sum(axis=1), [], []
    recalls = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
    for support, recall, fp in product((2, 3, 5, 10, 20), recalls, (0.1, 0.3, 1, 2, 3, 5, 10, 18)):
        expected_counts = np.array([support * recall, support * (1 - recall), fp, item_count - support - fp])
        probabilities = expected_counts / item_count
        pmf = special.softmax(log_coefficients + tables @ np.log(probabilities))
        weights = Weights.from_uniform(1, probabilities)
        population = Counts(np.ones(4, int), truth != pred, Labels("01", truth, pred), weights=weights)
        true_model = Evaluation(population, MetricSettings())
        for metric, (lower, upper, gate_lower) in zip(averages, bounds, strict=True):
            value = metric.evaluate(true_model).value[0]
            coverages.append(pmf @ ((lower <= value) & (value <= upper)) / (pmf @ ~np.isnan(lower)))
            false_pass_rates.append(pmf @ (gate_lower > value))
    return min(coverages), max(false_pass_rates)


def compute_max_false_pass_rate(sizes=(*range(30, 400), 1000, 5000, 50_000)):
    """Return the maximum pass probability of a fixed-sample rule on a proportion that equals its limit."""
    limits = (0.005, 0.01, 0.05, 0.1, 0.4)
    return max(float(compute_pass_probability(n, limit, 0.05, limit)) for n, limit in product(sizes, limits))


def compute_sequential_pass_probabilities(limit, error, max_size):
    """Return P(a sequential gate has passed by n items) for n = 1..`max_size`, testing after every item."""
    n = np.arange(1, max_size + 1)

    def is_not_passed(error_count):
        return estimate_proportion(1.0 * error_count, 1.0 * n, SEQUENTIAL).compute_bounds(0.05)[1] > limit

    pending, pass_pmf = np.ones(1), []  # pending[k] = P(k errors, and no pass yet)
    for boundary in bisect_integers(is_not_passed, 0, np.ceil(n * limit)):
        pending = np.convolve(pending, [1 - error, error])
        pass_pmf.append(pending[:boundary].sum())
        pending[:boundary] = 0
    return np.cumsum(pass_pmf)


def compute_sequential_baseline_pass_probabilities(margin, only_old_rate, only_new_rate, max_size):
    """The same for a baseline rule, from the rates at which only the old or only the new model is wrong."""
    max_counts = (_enumerate_binomial(max_size, rate)[0][-1] for rate in (only_old_rate, only_new_rate))
    a, b = np.meshgrid(*(np.arange(count + 1) for count in max_counts), indexing="ij")
    min_passing_size = bisect_integers(
        lambda n: estimate_sequential_difference(a, b, 1.0 * n).compute_bounds(0.05)[1] <= margin,
        a + b,
        np.maximum(a + b, max_size + 1),
    )
    pending, pass_pmf = 1.0 * (a + b == 0), []
    for n in range(1, max_size + 1):
        previous, pending = pending, pending * (1 - only_old_rate - only_new_rate)
        pending[1:] += only_old_rate * previous[:-1]
        pending[:, 1:] += only_new_rate * previous[:, :-1]
        pass_pmf.append(pending[min_passing_size <= n].sum())
        pending[min_passing_size <= n] = 0
    return np.cumsum(pass_pmf)
