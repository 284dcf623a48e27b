import csv
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats.multitest import multipletests

import relest
from relest.stats import comparison
from relest.stats.comparison import MANY_DISAGREEMENTS, estimate_paired_difference
from tests.helpers import SAMPLES, get_bounds, load_reference

OLD, NEW = SAMPLES / "digits_old.csv", SAMPLES / "digits_new.csv"


def compare_pair(both_right, only_a, only_b, both_wrong, **options):
    frequency = [both_right, only_a, only_b, both_wrong]
    return relest.compare([1, 0, 1, 0], [1, 1, 0, 0], frequency=frequency, **options).pairs[0]


@pytest.mark.parametrize("row", load_reference("paired"), ids=lambda row: str(list(row.values())[:6]))
def test_paired_results_match_r(row):
    pair = compare_pair(*list(row.values())[:4], confidence=row["level"] or 0.95)
    assert pair.difference.value == pytest.approx(row["error_b_minus_error_a"])
    if row["method"] == "melded":
        assert get_bounds(pair.difference) == pytest.approx((row["lower"], row["upper"]), abs=1e-9)
    else:
        assert pair.p_value == pytest.approx(row["p_value"], rel=1e-9)


def compute_deviance(row, difference):
    k, n = np.array([[row[f"{what}_{group}"] for group in "21"] for what in ("wrong", "n")])
    bounds = (max(-difference, 0), min(1 - difference, 1))

    def compute_loss(p):
        return -2 * stats.binom.logpmf(k, n, np.clip([p, p + difference], 0, 1)).sum()

    interior_minimum = optimize.minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 1e-12}).fun
    return min(interior_minimum, *map(compute_loss, bounds)) + 2 * stats.binom.logpmf(k, n, k / n).sum()


@pytest.mark.parametrize("row", load_reference("unpaired"), ids=lambda row: str(list(row.values())[:5]))
def test_unpaired_bounds_match_r(row):
    a, b = (
        {"correct": [0, 1], "n_items": [row[f"wrong_{group}"], row[f"n_{group}"] - row[f"wrong_{group}"]]}
        for group in "21"
    )
    pair = relest.compare(a, b, unpaired=True, confidence=row["level"]).pairs[0]
    # Each bound is the wider of R's score bound and the likelihood-ratio bound.
    for bound, score in zip(get_bounds(pair.difference), (row["lower"], row["upper"]), strict=True):
        critical = stats.chi2.ppf(row["level"], 1)
        if abs(score) == 1 or compute_deviance(row, score) >= critical:
            assert bound == pytest.approx(score, abs=1e-8)
        else:
            assert compute_deviance(row, bound) == pytest.approx(critical, rel=1e-5)
    assert (pair.p_value < 1 - row["level"]) == (not pair.difference.lower <= 0 <= pair.difference.upper)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(0, 40), st.integers(0, 40))
def test_verdict_agrees_with_interval_and_p_value(both_right, only_a, only_b):
    pair = compare_pair(both_right, only_a, only_b, 1)
    assert (
        (pair.p_value < 0.05)
        == (not pair.difference.lower <= 0 <= pair.difference.upper)
        == bool(pair.better)
    )
    assert pair.prob_b_better == pytest.approx(stats.beta.sf(0.5, only_a + 1, only_b + 1))


@pytest.mark.parametrize(
    "counts", [(30, 10**4, 10**5), (10**7, 10**7 + 9000, 10**9), (2, 1, 10**9), (400, 600, 1000)]
)
def test_melded_bounds_are_quantiles_of_the_melded_distribution(counts):
    a, b, n = counts
    rng = np.random.default_rng(0)
    imbalance = 2 * rng.beta(b + 1, a, 10**6) - 1
    upper_discordance = rng.beta(a + b + 1, n - a - b, 10**6) if n > a + b else 1
    draws = imbalance * np.where(imbalance > 0, upper_discordance, rng.beta(a + b, n - a - b + 1, 10**6))
    upper = estimate_paired_difference(*np.array(counts, float)[:, None]).compute_bounds(0.025)[1]
    assert (draws > upper).mean() == pytest.approx(0.025, abs=6e-4)


def test_moment_approximation_matches_integral_at_switchover(monkeypatch):
    min_count = float(MANY_DISAGREEMENTS)
    a, b, n = np.array(
        [
            [min_count, min_count, 2 * min_count + 1],
            [min_count, 9 * min_count, 20 * min_count],
            [min_count, min_count + 40, 10**8],
        ]
    ).T
    approximate = np.array(
        [
            estimate_paired_difference(a, b, n).compute_bounds(tail_probability)
            for tail_probability in (0.05, 0.001)
        ]
    )
    monkeypatch.setattr(comparison, "MANY_DISAGREEMENTS", np.inf)
    exact = np.array(
        [
            estimate_paired_difference(a, b, n).compute_bounds(tail_probability)
            for tail_probability in (0.05, 0.001)
        ]
    )
    assert (np.abs(approximate - exact) < 2e-4 * np.sqrt(a + b) / n).all()


def test_high_posterior_probability_is_not_a_significant_verdict():
    pair = compare_pair(96, 4, 0, 0)
    assert (round(pair.prob_b_better, 2), pair.p_value, pair.better) == (0.97, pytest.approx(0.125), None)


@pytest.mark.parametrize(
    "metric", ["error", "accuracy", "macro_f1", "kappa", "recall[8]", "fpr[1]", "f1[8]", "npv[8]", "cost"]
)
@pytest.mark.parametrize("design", [{}, {"cluster": "y_true"}, {"weight": "id"}, {"unpaired": True}])
def test_each_metric_is_compared_under_each_design(metric, design):
    result = relest.compare(
        OLD, NEW, metric=metric, by="ink", cost="8:1=5" if metric == "cost" else None, **design
    )
    (pair,), (old, new) = result.pairs, result.models
    assert pair.difference.value == pytest.approx(new.score.value - old.score.value)
    assert pair.difference.lower < pair.difference.value < pair.difference.upper
    assert (pair.p_value < 0.05) == (not pair.difference.lower <= 0 <= pair.difference.upper)
    assert pair.better in (None, "digits_new")
    assert len(result.slices) == 2
    is_exact_error = metric in ("error", "accuracy") and not design.keys() & {"cluster", "weight"}
    assert (pair.prob_b_better is not None) == is_exact_error


def test_difference_in_one_cluster_is_not_significant():
    old, new = np.arange(400) >= 20, np.ones(400)
    assert relest.compare(old, new).best == "B"
    assert relest.compare(old, new, cluster=np.arange(400) // 20).best is None


def test_pairwise_p_values_are_holm_adjusted():
    rng = np.random.default_rng(1)
    outcomes = {
        name: rng.random(400) > error for name, error in {"c": 0.5, "a": 0.1, "b": 0.11, "d": 0.2}.items()
    }
    result = relest.compare(outcome=outcomes)
    expected = multipletests([pair.p_value for pair in result.pairs], method="holm")[1]
    assert [pair.p_adjusted for pair in result.pairs] == pytest.approx(expected)
    assert [(model.name, model.tied_with) for model in result.models[:2]] == [("c", ()), ("a", ("b",))]
    assert (result.models[0].rank, result.best) == (4, None)


def test_flips_file_lists_fixed_and_regressed_items(tmp_path, write_file):
    old, new = (
        write_file("id,y_true,y_pred / =1,a,b / 2,a,a / 3,b,b / 4,b,a"),
        write_file("id,y_true,y_pred / 4,b,a / 3,b,b / 2,a, / =1,a,a", "new.csv"),
    )
    relest.compare(old, new, flips=tmp_path / "flips.csv")
    with (tmp_path / "flips.csv").open() as stream:
        assert list(csv.reader(stream))[1:] == [
            ["2", "new", "broken", "a", "a", ""],
            ["'=1", "new", "fixed", "a", "b", "a"],
        ]


def test_flips_file_is_not_written_if_comparison_fails(tmp_path):
    with pytest.raises(relest.InputError, match="Unknown class"):
        relest.compare(OLD, NEW, flips=tmp_path / "flips.csv", metric="recall[x]")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("design", [{}, {"cluster": np.arange(300) // 2}])
def test_class_metric_reports_disagreements_in_its_denominator(design):
    truth, item = np.repeat(["sick", "well"], [100, 200]), np.arange(300)
    old = np.where(item < 12, "well", truth)
    new = np.where((item == 50) | (item >= 270), np.where(truth == "sick", "well", "sick"), truth)
    results = {
        metric: relest.compare(truth, old, new, metric=metric, positive="sick", **design)
        for metric in ("sensitivity", "fpr", "error")
    }
    assert [
        (pair.only_a_wrong, pair.only_b_wrong, pair.paired_items)
        for result in results.values()
        for pair in result.pairs
    ] == [
        (12, 1, 100),
        (0, 30, 200),
        (12, 31, 300),
    ]
    assert [result.best for result in results.values()][:2] == ["B", "A"]
    assert re.search(r"denominator of sensitivity\[sick] +100", str(results["sensitivity"]))
    if not design:
        assert results["sensitivity"].pairs[0].p_value == pytest.approx(stats.binomtest(1, 13).pvalue)


def test_best_model_needs_only_unadjusted_pairwise_significance():
    item = np.arange(100)
    outcomes = {"top": item >= 0, **{f"m{index}": item // 7 != index for index in range(5)}}
    result = relest.compare(outcome=outcomes)
    assert (result.best, {pair.better for pair in result.pairs}) == ("top", {None})
    assert "top is better than every other model" in str(result)
    near_tie = relest.compare(outcome=outcomes | {"close": item != 99})
    assert (near_tie.best, near_tie.leader.name) == (None, "top")
    assert "from 1 of the others" in " ".join(str(near_tie).split())


@pytest.mark.parametrize("row", load_reference("winner")[1:], ids=str)
def test_leader_interval_is_adjusted_for_selection(row):
    item = np.arange(row["items"])
    outcomes = {f"m{index}": item >= row["wrong"] + (index > 0) for index in range(row["models"])}
    result = relest.compare(outcome=outcomes, confidence=0.9).to_dict()  # 5% in each tail
    assert result["leader"]["name"] == "m0"
    assert result["leader"]["error"]["upper"] == pytest.approx(row["scipy_winner_upper"])
    assert result["models"][0]["error"]["upper"] == pytest.approx(row["scipy_naive_upper"])


def test_two_models_have_no_leader_and_reject_likelihood_ratios():
    assert "leader" not in relest.compare(OLD, NEW).to_dict()
    for unpaired in (False, True):
        with pytest.raises(relest.InputError, match="likelihood ratio"):
            relest.compare(OLD, NEW, metric="lr_positive[8]", unpaired=unpaired)
