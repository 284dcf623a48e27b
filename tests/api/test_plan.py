import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import relest
from relest.stats.comparison import estimate_paired_difference
from tests.helpers import load_reference


def test_sample_sizes_match_r():
    for row in load_reference("planning"):
        plan = relest.plan(max_error=row["p0"], allow=row["allowed_failures"], confidence=row["confidence"])
        assert (plan.items, plan.allowed_wrong) == (row["n"], row["allowed_failures"])


@given(st.floats(1e-6, 0.6), st.integers(0, 50), st.sampled_from([0.8, 0.95, 0.99]), st.booleans())
def test_plan_agrees_with_gate(limit, allow, level, for_power):
    goal = {"expected": limit * allow / 60} if for_power else {"allow": allow}
    plan = relest.plan(max_error=limit, confidence=level, **goal)

    def is_passed(wrong, items):
        return (
            wrong <= items > 0
            and relest.gate(wrong=wrong, total=items, max_error=limit, confidence=level).passed
        )

    assert is_passed(plan.allowed_wrong, plan.items)
    assert not is_passed(plan.allowed_wrong + 1, plan.items)
    assert not is_passed(plan.allowed_wrong, plan.items - 1)


@pytest.mark.parametrize(
    ("limit", "expected", "power"), [(0.05, 0.02, 0.8), (0.1, 0.08, 0.9), (0.5, 0.45, 0.8), (0.05, 0, 0.8)]
)
def test_power_meets_target_at_all_sizes_from_planned_size(limit, expected, power):
    plan = relest.plan(max_error=limit, expected=expected, power=power)
    n = np.arange(plan.items - 1, 4 * plan.items)
    powers = stats.binom.cdf(stats.binom.ppf(0.05, n, limit) - 1, n, expected)
    assert powers[0] < power <= powers[1:].min()
    assert plan.power == pytest.approx(powers[1])
    assert relest.plan(max_error=limit, expected=expected, items=plan.items).power == plan.power


def test_power_is_zero_below_minimum_size():
    plan = relest.plan(max_error="5%", expected="1%", items=58)
    assert (plan.allowed_wrong, plan.power) == (None, 0)


def test_half_width_goal_gives_smallest_sufficient_size():
    items = relest.plan(half_width="2%", expected="10%").items
    n = np.array([items - 1, items])
    widths = stats.beta.ppf(0.975, n / 10 + 1, n * 0.9) - stats.beta.ppf(0.025, n / 10, n * 0.9 + 1)
    assert widths[0] > 0.04 >= widths[1]


@pytest.mark.parametrize(("difference", "disagree"), [(0.1, 0.2), (0.3, 1.0), (0.05, 0.05)])
def test_detection_power_matches_exact_mcnemar_test(difference, disagree):
    def compute_power(n):
        discordant_counts = np.arange(n + 1)
        rejection_probabilities = stats.binom.cdf(
            stats.binom.ppf(0.025, discordant_counts, 0.5) - 1,
            discordant_counts,
            (1 - difference / disagree) / 2,
        )
        return stats.binom.pmf(discordant_counts, n, disagree) @ np.nan_to_num(rejection_probabilities)

    plan = relest.plan(detect=difference, disagree=disagree)
    assert compute_power(plan.items - 1) < 0.8 <= min(map(compute_power, range(plan.items, plan.items + 60)))
    assert plan.power == pytest.approx(compute_power(plan.items))


def test_detection_size_converges_to_normal_approximation():
    normal = (
        stats.norm.isf(0.025) * 0.2**0.5 + stats.norm.ppf(0.8) * (0.2 - 0.0005**2) ** 0.5
    ) ** 2 / 0.0005**2
    assert relest.plan(detect=0.0005, disagree=0.2).items == pytest.approx(normal, rel=0.002)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "one goal"),
        ({"max_error": "5%", "half_width": "1%"}, "one goal"),
        ({"max_error": "5%", "expected": "6%"}, "below"),
        ({"max_error": "5%", "power": "80%"}, "expected="),
        ({"max_error": 1e-14}, "maximum of a plan"),
        ({"max_error": 0.05, "expected": 0.049999}, "maximum of a plan"),
        ({"detect": "5%"}, "disagree="),
        ({"margin": "2%"}, "either disagree="),
        ({"margin": "2%", "disagree": "5%", "expected": "5%"}, "either disagree="),
        ({"margin": 0, "disagree": "5%"}, "must be better"),
        ({"margin": "2%", "detect": "6%", "disagree": "5%"}, "at least detect="),
        ({"margin": "2%", "max_error": "5%"}, "exactly one goal"),
        ({"margin": 1e-9, "disagree": "5%"}, "at most 10,000,000"),
        ({"max_error": "5%", "prevalence": 0}, "above 0"),
        ({"half_width": "1%", "allow": 2}, "cannot be combined"),
    ],
)
def test_invalid_goals_are_rejected(options, cause):
    with pytest.raises(relest.InputError, match=cause):
        relest.plan(**options)


@pytest.mark.parametrize(
    "goal",
    [
        {"max_error": "10%"},
        {"max_error": "10%", "expected": "4%"},
        {"half_width": "5%", "expected": "10%"},
        {"detect": "10%", "disagree": "20%"},
    ],
)
def test_prevalence_converts_required_cases_to_sample_size(goal):
    plan = relest.plan(**goal, prevalence="8%")
    assert plan.cases == relest.plan(**goal).items
    probabilities = stats.binom.sf(plan.cases - 1, [plan.items - 1, plan.items], 0.08)
    assert probabilities[0] < 0.8 <= probabilities[1]
    assert plan.power is None or 0.8 <= plan.power < 0.9


def test_power_with_prevalence_averages_over_case_count():
    plan = relest.plan(max_error="10%", expected="4%", prevalence="8%", items=1500)
    cases = np.arange(1, 400)
    powers = stats.binom.cdf(stats.binom.ppf(0.05, cases, 0.1) - 1, cases, 0.04)
    assert plan.power == pytest.approx(stats.binom.pmf(cases, 1500, 0.08) @ powers)
    assert plan.cases == stats.binom.ppf(0.2, 1500, 0.08)


@pytest.mark.parametrize(
    ("items", "margin", "improvement", "disagree"),
    [(40, 0.1, 0, 0.05), (25, 0.3, 0.1, 0.9), (60, 0, 0.2, 0.3), (3, 0.8, 0, 1), (30, 0.02, 0.4, 0.4)],
)
def test_baseline_power_equals_enumeration(items, margin, improvement, disagree):
    fixed, regressed = np.array([(a, b) for a in range(items + 1) for b in range(items + 1 - a)]).T
    rates = [(disagree + improvement) / 2, (disagree - improvement) / 2, 1 - disagree]
    tables = np.column_stack([fixed, regressed, items - fixed - regressed])
    difference = estimate_paired_difference(1.0 * fixed, 1.0 * regressed, np.full(len(fixed), 1.0 * items))
    expected = stats.multinomial.pmf(tables, items, rates) @ (difference.compute_bounds(0.05)[1] <= margin)
    plan = relest.plan(margin=margin, detect=improvement or None, disagree=disagree, items=items)
    assert plan.power == pytest.approx(expected, abs=1e-6)


def test_baseline_plan_has_its_power_in_the_gate():
    plan, run_count = relest.plan(margin="5%", expected="4%"), 400
    assert plan.disagree == 0.08
    assert relest.plan(margin="5%", disagree="8%", items=plan.items - 1).power < 0.8 <= plan.power
    uniform = np.random.default_rng(0).random(run_count * plan.items)
    runs = np.repeat(np.arange(run_count), plan.items)
    gate = relest.gate(uniform > 0.04, baseline=uniform < 0.96, margin="5%", by=runs, bins="none")
    assert np.mean([rule.verdict == "pass" for rule in gate.rules[1:]]) == pytest.approx(plan.power, abs=0.05)
