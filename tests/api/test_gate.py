from bisect import bisect_left

import numpy as np
import pytest
from scipy import integrate, stats

import relest
from tests.helpers import SAMPLES

OLD, NEW = SAMPLES / "digits_old.csv", SAMPLES / "digits_new.csv"


@pytest.mark.parametrize(
    ("wrong", "items", "verdict", "needed"),
    [
        (0, 59, "pass", None),
        (0, 58, "undecided", 59),
        (0, 38, "undecided", 59),
        (13, 100, "fail", None),
        (5, 100, "undecided", None),
    ],
)
def test_verdict_follows_exact_binomial_bound(wrong, items, verdict, needed):
    result = relest.gate(wrong=wrong, total=items, max_error="5%")
    assert (result.verdict, result.rules[0].items_needed, bool(result)) == (
        verdict,
        needed,
        verdict == "pass",
    )
    assert result.rules[0].upper == pytest.approx(
        stats.binomtest(wrong, items, alternative="less").proportion_ci().high
    )


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize(("wrong", "verdict"), [(1, "pass"), (3, "fail")])
def test_required_sample_size_has_80_percent_power(wrong, verdict, sequential):
    def compute_power(items):
        def is_past_critical_value(k):
            actual = relest.gate(wrong=k, total=items, max_error=0.05, sequential=sequential).verdict
            return actual == "fail" if verdict == "fail" else actual != "pass"

        probability_below = stats.binom.cdf(
            bisect_left(range(items), True, key=is_past_critical_value) - 1, items, wrong / 40
        )
        return probability_below if verdict == "pass" else 1 - probability_below

    needed = relest.gate(wrong=wrong, total=40, max_error=0.05, sequential=sequential).rules[0].items_needed
    assert compute_power(int(needed * 0.8)) < 0.8 <= min(compute_power(needed), compute_power(needed + 7))


def test_required_sample_size_is_reported_in_clusters():
    result = relest.gate(np.ones(100), max_error="5%", cluster=np.arange(100) // 10)
    assert (result.rules[0].clusters_needed, result.rules[0].items_needed) == (60, 600)
    assert "about 60 clusters like these (600 items)" in " ".join(str(result).split())
    assert relest.gate(np.ones(10), max_error="5%").rules[0].clusters_needed is None


@pytest.mark.parametrize(("wrong", "items"), [(2, 220), (0, 50), (30, 100)])
def test_e_value_equals_inverse_alpha_at_sequential_bounds(wrong, items):
    def compute_e_value(k, p):
        return (
            integrate.quad(lambda q: stats.binom.pmf(k, items, q), 0, p)[0] / p / stats.binom.pmf(k, items, p)
        )

    rule = relest.gate(wrong=wrong, total=items, max_error=0.05, sequential=True).rules[0]
    assert compute_e_value(wrong, rule.upper) == pytest.approx(20)
    assert (
        rule.lower == 0 if wrong == 0 else compute_e_value(items - wrong, 1 - rule.lower) == pytest.approx(20)
    )


@pytest.mark.parametrize(("a", "b", "same"), [(10, 8, 982), (0, 0, 100), (40, 5, 55), (5000, 5100, 10**8)])
def test_e_value_equals_inverse_alpha_at_sequential_baseline_bounds(a, b, same):
    def compute_e_value(a, b, difference):
        mixture_parameter = np.linspace(0, 1, 200_001)[:-1]
        log_ratios = (
            a * np.log1p(mixture_parameter * (1 + difference) / (1 - difference))
            + b * np.log1p(-mixture_parameter)
            + same * np.log1p(mixture_parameter * difference / (1 - difference))
        )
        return np.exp(log_ratios).mean()

    rule = relest.gate([1, 0, 1], baseline=[0, 1, 1], frequency=[a, b, same], sequential=True).rules[0]
    assert (compute_e_value(a, b, rule.upper), compute_e_value(b, a, -rule.lower)) == pytest.approx(
        (20, 20), rel=0.01
    )


def test_required_sample_size_decides_sequential_baseline_rule():
    def run_gate(a, b, items):
        return relest.gate(
            [1, 0, 1], baseline=[0, 1, 1], frequency=[a, b, items - a - b], sequential=True, margin="1%"
        )

    needed = run_gate(4, 4, 200).rules[0].items_needed
    expected_count, deviation = round(needed * 0.02), round(0.42 * (needed * 0.04) ** 0.5)
    assert run_gate(expected_count - deviation, expected_count + deviation, needed).passed
    assert not run_gate(expected_count - 2 * deviation, expected_count + 2 * deviation, needed).passed


def test_wildcard_rule_expands_over_classes_and_slices():
    result = relest.gate(NEW, require="recall[*] >= 80%", by="ink")
    assert len(result.rules) == 30
    assert {"recall[0] >= 80%", "recall[9] >= 80% where ink=light"} <= {rule.rule for rule in result.rules}


def test_rule_on_undefined_metric_never_passes():
    truth, site = ["a"] * 200 + ["b"] * 100, ["x"] * 100 + ["y"] * 200
    result = relest.gate(truth, truth, by=site, require="recall[b] >= 0")
    assert [rule.verdict for rule in result.rules] == ["pass", "undecided", "pass"]
    assert (result.rules[1].value, result.rules[1].items_needed) == (None, None)


def test_failure_among_many_rules_is_holm_adjusted():
    is_correct, site = np.arange(2000) >= 10, np.arange(2000) // 100
    assert relest.gate(is_correct[:100], max_error="5%").verdict == "fail"
    result = relest.gate(is_correct, by=site, max_error="5%")
    assert result.verdict == "undecided"
    assert "Holm" in result.notes[0]


def test_small_test_set_does_not_pass_a_regression():
    truth = np.arange(20) % 2
    worse = np.where(np.arange(20) < 2, 1 - truth, truth)
    assert relest.gate(truth, worse, baseline=truth, margin="1%").verdict == "undecided"
    assert relest.gate(truth, truth, baseline=truth, margin="1%").rules[0].items_needed == 299


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "macro_f1"},
        {"metric": "accuracy"},
        {"sequential": True},
        {"sequential": True, "margin": "2%"},
    ],
)
def test_baseline_rule_follows_metric_direction(options):
    assert relest.gate(NEW, baseline=OLD, **options).verdict == "pass"
    assert relest.gate(OLD, baseline=NEW, **options).verdict == (
        "undecided" if "margin" in options else "fail"
    )


def test_absolute_rules_apply_to_the_new_model():
    assert (
        relest.gate(NEW, baseline=OLD, max_error="3%").rules[0] == relest.gate(NEW, max_error="3%").rules[0]
    )


def test_missing_baseline_predictions_leave_gate_undecided():
    def get_verdict(old):
        return relest.gate([0] * 30 + [1] * 170, baseline=[old] * 60 + [1] * 140, margin="1%").verdict

    assert [get_verdict(0), get_verdict(1), get_verdict(None)] == ["pass", "fail", "undecided"]


def test_clusters_and_weights_widen_gate_bounds():
    is_correct = np.ones(100)
    assert relest.gate(is_correct, max_error="5%").passed
    assert not relest.gate(is_correct, max_error="5%", cluster=np.arange(100) // 10).passed
    assert not relest.gate(is_correct, max_error="5%", weight=[50] + [1] * 99).passed


def test_assert_passed_reports_bound_and_required_size():
    relest.gate(correct=59, wrong=0, max_error=0.05).assert_passed()
    with pytest.raises(AssertionError, match=r"(?s)undecided.*5\.03%.*about 59"):
        relest.gate(correct=58, wrong=0, max_error=0.05).assert_passed()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a rule"),
        ({"max_error": 5}, "5%"),
        ({"max_error": 1}, "1%"),
        ({"require": "recall[eight] >= 0.9"}, "Unknown class"),
        ({"require": "recal[8] >= 0.9"}, "Did you mean 'recall'"),
        ({"require": "recall[8] >= 90"}, "90%"),
        ({"require": "kappa >= 80"}, "between -1 and 1"),
        ({"require": "accuracy"}, "in quotes"),
        ({"require": "cost <= 1"}, "Pass cost="),
        ({"max_error": "5%", "margin": "1%"}, "baseline="),
        ({"require": "macro_f1 >= 0.9", "sequential": True}, "independent items"),
        ({"max_error": "5%", "cluster": "ink", "sequential": True}, "independent"),
    ],
)
def test_invalid_rules_are_rejected(options, cause):
    with pytest.raises(relest.InputError, match=cause):
        relest.gate(NEW, **options)


@pytest.mark.parametrize("options", [{"max_error": 0.02}, {"baseline": True, "margin": 0.02}])
def test_required_size_without_errors_accounts_for_high_weights(options):
    rng = np.random.default_rng(0)

    def evaluate_rule(weights):
        is_correct = np.ones(len(weights), bool)
        keywords = options | ({"baseline": is_correct} if "baseline" in options else {})
        return relest.gate(is_correct, weight=weights, **keywords).rules[0]

    pilot = rng.lognormal(size=100)
    needed = evaluate_rule(pilot).items_needed
    assert np.mean([evaluate_rule(rng.choice(pilot, needed)).verdict == "pass" for _ in range(40)]) >= 0.75
    assert (
        np.mean([evaluate_rule(rng.choice(pilot, int(0.8 * needed))).verdict == "pass" for _ in range(40)])
        < 0.5
    )


@pytest.mark.parametrize(("metric", "broken", "fixed"), [("recall", ["1"], 0), ("specificity", ["3"], 1)])
def test_regressions_are_limited_to_the_metric_denominator(write_file, tmp_path, metric, broken, fixed):
    old = write_file("id,y_true,y_pred / 1,1,1 / 2,1,1 / 3,0,0 / 4,0,1")
    new = write_file("id,y_true,y_pred / 1,1,0 / 2,1,1 / 3,0,1 / 4,0,0")
    change = relest.gate(new, baseline=old, metric=metric, positive=1).baseline
    assert ([item.id for item in change.broken], change.worse, change.better) == (broken, 1, fixed)
    relest.compare(old, new, metric=metric, positive=1, flips=tmp_path / "flips.csv")
    assert len((tmp_path / "flips.csv").read_text().splitlines()) == 2 + fixed
