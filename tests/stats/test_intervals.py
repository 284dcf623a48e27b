import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import relest
from relest.stats.numerics import Beta, compute_probability_below
from relest.stats.proportions import PROPORTION_METHODS, get_confidence_distributions
from tests.helpers import REFERENCE, get_bounds, load_reference

CREDIBLE_OPTIONS = {
    "jeffreys": {"prior": "jeffreys"},
    "uniform-equal-tailed": {},
    "uniform-hpd": {"interval": "hpd"},
}


@pytest.mark.parametrize("method", sorted({row["method"] for row in load_reference("binomial_intervals")}))
def test_binomial_intervals_match_r(method):
    for row in load_reference("binomial_intervals", method=method):
        options = CREDIBLE_OPTIONS.get(method, {"interval": method})
        result = relest.estimate(wrong=row["wrong"], total=row["n"], confidence=row["level"], **options)
        expected = (0 if row["wrong"] == 0 else row["lower"], 1 if row["wrong"] == row["n"] else row["upper"])
        actual = result.credible if method in CREDIBLE_OPTIONS else result.confidence
        assert get_bounds(actual) == pytest.approx(expected, abs=1e-9), row


def test_goodman_intervals_match_r():
    for row in load_reference("multinomial_intervals"):
        result = relest.estimate(counts=row["counts"].split(), confidence=row["level"], interval="goodman")
        actual = result.regions[row["index"]].simultaneous
        assert get_bounds(actual) == pytest.approx((row["lower"], row["upper"]), abs=1e-9)


@pytest.mark.parametrize(
    "row", load_reference("clustered"), ids=lambda row: f"{row['dataset']}-{row['level']}"
)
def test_korn_graubard_interval_matches_r(row):
    cluster, weight, wrong = np.loadtxt(
        REFERENCE / f"clustered/{row['dataset']}.csv", delimiter=",", skiprows=1
    ).T
    result = relest.estimate(
        1 - wrong, cluster=cluster, weight=weight, interval="korn-graubard", confidence=row["level"]
    )
    assert (result.error, result.standard_error) == pytest.approx((row["estimate"], row["se"]), abs=1e-9)
    if np.isnan(row["upper"]):
        assert 0.2 < result.confidence.upper < 1
    else:
        assert get_bounds(result.confidence) == pytest.approx((row["lower"], row["upper"]), abs=1e-9)
        assert result.effective_items == pytest.approx(min(row["n_eff_before_df_adjustment"], row["n"]))


@pytest.mark.parametrize(("k", "n"), [(999, 10**9), (1000, 10**9), (3, 10**12), (10**11, 10**12), (13, 100)])
def test_clopper_pearson_bounds_solve_tail_equations(k, n):
    lower, upper = get_bounds(relest.estimate(wrong=k, total=n).confidence)
    assert (stats.binom.sf(k - 1, n, lower), stats.binom.cdf(k, n, upper)) == pytest.approx(
        (0.025, 0.025), rel=1e-5
    )


@pytest.mark.parametrize(("k", "n"), [(13, 100), (1, 3), (12345678, 10**9)])
def test_anytime_bounds_solve_robbins_equation(k, n):
    bounds = get_bounds(relest.estimate(wrong=k, total=n, interval="anytime").confidence)
    assert (n + 1) * stats.binom.pmf(k, n, bounds) == pytest.approx([0.05, 0.05], rel=1e-4)


@given(st.integers(0, 10**9), st.integers(0, 10**9), st.sampled_from(list(PROPORTION_METHODS)))
def test_intervals_contain_observed_rate(wrong, correct, method):
    actual = relest.estimate(wrong=wrong + 1, correct=correct, interval=method).confidence
    assert 0 <= actual.lower < (wrong + 1) / (wrong + 1 + correct) <= actual.upper <= 1


def test_blaker_is_within_clopper_pearson_at_large_n():
    blaker, exact = (
        relest.estimate(wrong=10**7, total=10**9, interval=name).confidence for name in ("blaker", None)
    )
    assert exact.lower <= blaker.lower < exact.lower + 2e-9
    assert exact.upper - 2e-9 < blaker.upper <= exact.upper + 1e-15


def test_homogeneous_clusters_count_as_one_item_each():
    outcomes = np.repeat([1] * 17 + [0] * 3, 5)
    result = relest.estimate(outcomes, cluster=np.arange(100) // 5)
    assert get_bounds(result.confidence) == pytest.approx(
        get_bounds(relest.estimate(wrong=3, total=20).confidence), abs=0.025
    )
    assert relest.estimate(np.ones(100), cluster=np.arange(100) // 5).effective_items == pytest.approx(20)


@given(*[st.integers(0, 400)] * 4)
def test_melded_p_value_equals_fisher_exact_test(a, b, c, d):
    first, second = (
        get_confidence_distributions(np.array([a]), np.array([a + b]))[0],
        get_confidence_distributions(np.array([c]), np.array([c + d]))[1],
    )
    expected = stats.fisher_exact([[a, b], [c, d]], alternative="greater").pvalue
    assert compute_probability_below(first, second)[0] == pytest.approx(expected, rel=1e-3, abs=1e-9)


def test_beta_quantile_is_accurate_where_betaincinv_fails():
    assert Beta.from_parameters(1000, 1e9).ppf(0.5) == pytest.approx(stats.gamma.median(1000) / 1e9, rel=1e-5)
