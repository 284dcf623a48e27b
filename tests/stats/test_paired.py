import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import relest
from relest.stats.numerics import find_roots
from tests.helpers import get_bounds


def compare_clusters(sizes, differences, **options):
    """Compare two models on clusters in which B has `differences` more errors than A."""
    cluster = np.repeat(np.arange(len(sizes)), sizes)
    index = np.concatenate([np.arange(size) for size in sizes])
    outcomes = index >= -differences[cluster], index >= differences[cluster]
    return relest.compare(*outcomes, cluster=cluster, **options).pairs[0]


@given(st.integers(0, 10**6), st.integers(2, 300), st.sampled_from([0.01, 0.2, 0.9]), st.booleans())
def test_p_value_is_the_level_at_which_a_bound_is_zero(seed, units, proportion, has_minimum):
    rng = np.random.default_rng(seed)
    sizes = np.ceil(rng.lognormal(1, 0.8, units)).astype(int)
    signs = rng.choice([-1, 0, 1], units, p=[0.8 * proportion, 1 - proportion, 0.2 * proportion])
    arguments, interval = (sizes, rng.binomial(sizes, 0.5) * signs), None if has_minimum else "jackknife"
    pair = compare_clusters(*arguments, interval=interval)
    assert (pair.p_value < 0.05) == (pair.difference.upper < 0 or pair.difference.lower > 0)
    if 1e-8 < pair.p_value < 0.5:
        difference = compare_clusters(*arguments, interval=interval, confidence=1 - pair.p_value).difference
        assert np.abs(get_bounds(difference)).min() == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("units", [10, 30, 1000])
def test_identical_models_get_the_rule_of_three(units):
    pair, margin = compare_clusters(np.full(units, 3), np.zeros(units)), -np.log(0.025) * 3 / (3 * units + 2)
    assert (*get_bounds(pair.difference), pair.p_value) == pytest.approx((-margin, margin, 1), rel=1e-5)


def test_single_cluster_gives_uninformative_interval():
    pair = compare_clusters(np.array([50]), np.array([20]))
    assert (*get_bounds(pair.difference), pair.p_value) == (-1, 1, 1)


@pytest.mark.parametrize("confidence", [0.5, 0.999999999])
def test_extreme_confidence_levels_match_normal_interval(confidence):
    actual = compare_clusters(np.full(400, 4), np.arange(400) % 3 - 1, confidence=confidence).difference
    normal = stats.norm.isf((1 - confidence) / 2) * np.sqrt(2 / 3 / 400) / 4
    assert (actual.upper - actual.lower) / 2 == pytest.approx(normal, rel=0.1)


@pytest.mark.parametrize(("k", "n"), [(2, 220), (13, 100)])
def test_sequential_bounds_solve_e_value_equation(k, n):
    def compute_e_value(events, p):
        integral, _ = integrate.quad(lambda q: stats.binom.pmf(events, n, q), 0, p, epsabs=0)
        return integral / (p * stats.binom.pmf(events, n, p))

    rule = relest.gate(wrong=k, total=n, max_error="5%", sequential=True).rules[0]
    e_values = compute_e_value(k, rule.upper), compute_e_value(n - k, 1 - rule.lower)
    assert e_values == pytest.approx((1 / 0.05, 1 / 0.05), rel=1e-5)


def test_unpaired_bounds_solve_score_and_deviance_equation():
    k, n = np.array([0, 1]), np.array([300, 30])

    def compute_statistic(difference):
        def compute_deviance(p):
            return 2 * (stats.binom.logpmf(k, n, k / n) - stats.binom.logpmf(k, n, [p, p + difference])).sum()

        fit = optimize.minimize_scalar(compute_deviance, bounds=(0, 1 - difference), options={"xatol": 1e-12})
        rates = np.array([fit.x, fit.x + difference])
        variance = (rates * (1 - rates) / n).sum() * n.sum() / (n.sum() - 1)
        return min(fit.fun, (1 / 30 - difference) ** 2 / variance)

    result = relest.compare({"correct": [1] * 300}, {"correct": [0] + [1] * 29}, unpaired=True)
    statistics = [compute_statistic(bound) for bound in get_bounds(result.pairs[0].difference)]
    assert statistics == pytest.approx([stats.chi2.isf(0.05, 1)] * 2, rel=1e-5)


def test_precision_difference_is_narrow_with_many_high_weight_false_positives():
    truth, pred, n = [1, 1, 0, 0], [1, 0, 1, 0], [90, 10, 100, 900]
    actual = relest.compare(truth, pred, pred, frequency=n, weight=[1, 1, 30, 30], metric="precision[1]")
    assert actual.pairs[0].difference.upper < 0.005


def test_large_paired_sample_matches_normal_interval():
    truth, old, new = np.array([[0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [1, 0, 1], [1, 1, 0]]).T
    n = np.array([8, 1, 1, 8, 1, 1]) * 10**12
    actual = relest.compare(truth, old, new, frequency=n, metric="kappa").pairs[0].difference
    assert actual.upper == pytest.approx(1.96 * 2 * np.sqrt(0.2 / n.sum()), rel=0.01)


def test_find_roots_returns_root_or_endpoint_from_any_guess():
    roots = np.array([1e-9, 0.3, 0.3, 0.99, 2.0, -1.0])

    def compute_residual(x, rows):
        return np.arctan((x - roots[rows]) / np.abs(roots[rows]))

    actual = find_roots(
        compute_residual, np.zeros(6), np.ones(6), np.array([0.5, 0, 1e-12, 0.1, 0.1, 0.5]), 1e-10
    )
    assert actual == pytest.approx(np.clip(roots, 0, 1), rel=1e-8, abs=1e-30)
