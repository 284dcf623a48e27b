"""Gaps and ratios between groups, against their defining equations."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import relest


def make_groups(**groups):
    """Each group is (wrong, items)."""
    rows = [(name, int(index >= k)) for name, (k, n) in groups.items() for index in range(n)]
    return pd.DataFrame(rows, columns=["group", "correct"]).sample(frac=1, random_state=0)


def bound_difference(first, second, tail_probability):
    """Return the MOVER upper bound of the first rate minus the second, from Clopper–Pearson bounds."""
    upper = stats.binomtest(*first).proportion_ci(1 - 2 * tail_probability).high
    lower = stats.binomtest(*second).proportion_ci(1 - 2 * tail_probability).low
    a, b = first[0] / first[1], second[0] / second[1]
    return a - b + np.hypot(upper - a, b - lower)


def test_gap_is_bounded_by_the_pairs():
    groups = {"a": (10, 200), "b": (60, 200), "c": (3, 20)}
    (gap,) = relest.metrics(make_groups(**groups), by="group").gaps
    assert (gap.by, gap.metric, gap.lowest, gap.highest) == ("group", "error", "a", "b")
    assert (gap.gap.value, gap.ratio.value) == pytest.approx((0.25, 1 / 6))
    pairs = list(permutations(groups.values(), 2))
    assert gap.gap.upper == pytest.approx(max(bound_difference(*pair, 0.025) for pair in pairs))
    assert gap.gap.lower == pytest.approx(max(-bound_difference(*pair, 0.025 / 6) for pair in pairs))
    assert 0 < gap.ratio.lower < gap.ratio.value < gap.ratio.upper < 1


@pytest.mark.parametrize("wrong", [0, 20])
def test_equal_groups_admit_no_gap(wrong):
    (gap,) = relest.metrics(make_groups(a=(wrong, 100), b=(wrong, 100)), by="group").gaps
    assert gap.gap.lower == 0 < gap.gap.upper
    assert gap.ratio.upper in (None, 1)


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ("gap(error) <= 10%", "pass"),
        ("gap(error) <= 1%", "fail"),
        ("gap(error) <= 6%", "undecided"),
        ("ratio(accuracy) >= 0.8", "pass"),
        ("ratio(error) >= 0.9", "fail"),
    ],
)
def test_gate_on_a_spread(rule, verdict):
    result = relest.gate(make_groups(a=(200, 2000), b=(150, 1000)), by="group", require=rule)
    assert (result.verdict, [row.rule for row in result.rules]) == (verdict, [f"{rule} by group"])


def test_undecided_gate_names_the_small_group():
    frame = make_groups(a=(100, 1000), b=(100, 1000), c=(2, 20))
    result = relest.gate(frame, by="group", require="gap(error) <= 10%")
    assert result.verdict == "undecided"
    assert "group=c, with 20 items" in result.notes[-1]
    size = int(np.ceil(result.rules[0].items_needed / len(frame)))
    larger = make_groups(a=(100 * size, 1000 * size), b=(100 * size, 1000 * size), c=(2 * size, 20 * size))
    assert relest.gate(larger, by="group", require="gap(error) <= 10%").verdict == "pass"


def test_group_without_the_class_prevents_a_pass():
    truth, group = [1, 0] * 2000 + [0] * 50, ["a", "a", "b", "b"] * 1000 + ["c"] * 50
    pred = [1 - label if index % 101 == 0 else label for index, label in enumerate(truth)]
    for rule in ("gap(recall[1]) <= 20%", "ratio(recall[1]) >= 0.5"):
        assert relest.gate(truth, pred, by=group, require=rule).verdict == "undecided"
    result = relest.gate(truth, pred, by=group, require="gap(recall[*]) <= 20%")
    assert [row.verdict for row in result.rules] == ["pass", "undecided"]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_selection_rate_is_the_proportion_predicted(is_weighted):
    rng = np.random.default_rng(0)
    truth, group, weight = rng.integers(2, size=900), rng.integers(3, size=900), rng.uniform(1, 3, 900)
    pred, weight = 1 * (rng.random(900) < 0.1 + 0.4 * truth + 0.2 * group), weight if is_weighted else None
    result = relest.metrics(truth, pred, by=group, weight=weight, metric="ratio(selection_rate)", positive=1)
    rates = [
        np.average(pred, weights=(group == index) * (weight if is_weighted else 1)) for index in range(3)
    ]
    assert result.gaps[0].ratio.value == pytest.approx(min(rates) / max(rates))
    overall = result.metrics["selection_rate[1]"]
    assert overall.value == pytest.approx(np.average(pred, weights=weight))
    assert overall.upper - overall.lower == pytest.approx(0.07, abs=0.005)


def test_clusters_that_span_groups_add_their_margins():
    frame = make_groups(a=(40, 400), b=(80, 400)).assign(person=np.arange(800) // 4)
    result = relest.metrics(frame, by="group", cluster="person")
    high, low = (row.error for row in result.slices)
    assert result.gaps[0].gap.upper == pytest.approx(high.upper - low.lower)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"require": "gap(error) <= 5%"}, "needs groups"),
        ({"require": "ratio(mcc) >= 0.8", "by": "group"}, "never negative"),
        ({"require": "gap(error) <= 5%", "by": "group", "where": "group=a"}, "got 1"),
        ({"require": "gap(error) <= 5%", "by": "group", "sequential": True}, "sequential"),
    ],
)
def test_invalid_rule_is_rejected(keywords, message):
    with pytest.raises(relest.InputError, match=message):
        relest.gate(make_groups(a=(5, 50), b=(5, 50)), **keywords)


def test_bins_are_listed_in_order():
    age = np.arange(400) % 80
    result = relest.metrics(np.arange(400) % 97 > age // 2, by={"age": age})
    assert [row.value for row in result.slices] == ["(-inf, 19]", "(19, 39]", "(39, 59]", "(59, inf)"]
    assert "The gap is" in " ".join(str(result).split())
