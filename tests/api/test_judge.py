"""Error rates from a judge's verdicts, corrected by labelled items. Snapshots have no outside source."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import relest
from tests.helpers import get_bounds, load_reference


def parse_integers(text):
    return list(map(int, str(text).split()))


def build_judged_table(items, labelled, wrong):
    """Each argument has a count for each stratum, in descending order of the verdict."""
    verdicts = np.repeat(np.linspace(1, 0, len(items)), items)
    strata = zip(items, labelled, wrong, strict=True)
    return {
        "judge": verdicts,
        "correct": [
            outcome for size, n, k in strata for outcome in [0] * k + [1] * (n - k) + [None] * (size - n)
        ],
    }


@pytest.mark.parametrize("row", load_reference("judge"), ids=lambda row: row["note"])
def test_single_model_results_match_snapshot(row):
    table = build_judged_table(*(parse_integers(row[name]) for name in ("items", "labelled", "wrong")))
    result = relest.compare_losses(table, judge="judge")
    assert result.error == (None if row["snapshot_estimate"] == "" else approx(row["snapshot_estimate"]))
    assert get_bounds(result.confidence) == approx((row["snapshot_low"], row["snapshot_high"]))
    assert (result.estimates["quadratic"], result.estimates["absolute"]) == approx(
        (row["snapshot_post_mean"], row["snapshot_post_median"])
    )
    assert all(
        min(risks, key=risks.get) == loss or risks[loss] == approx(min(risks.values()))
        for loss, risks in result.risk.items()
    )
    assert relest.gate(table, judge="judge", max_error="50%").rules[0].upper == approx(
        row["snapshot_upper_one_sided"]
    )


@pytest.mark.parametrize("row", load_reference("judge_paired"), ids=str)
def test_paired_results_match_snapshot(row):
    a_wrong, same, b_wrong = (0, 1), (1, 1), (1, 0)
    rows = []
    outcome_pairs = (a_wrong, same, b_wrong)
    columns = (parse_integers(row[name]) for name in ("items", "only_a_wrong", "same", "only_b_wrong"))
    for verdicts, size, *labelled_counts in zip(outcome_pairs, *columns, strict=True):
        labelled_outcomes = [
            outcome
            for outcome, count in zip(outcome_pairs, labelled_counts, strict=True)
            for _ in range(count)
        ]
        rows += [
            (*verdicts, *outcome)
            for outcome in labelled_outcomes + [(None, None)] * (size - len(labelled_outcomes))
        ]
    judge_a, judge_b, a, b = map(list, zip(*rows, strict=True))
    (pair,) = relest.compare(a, b, judge={"A": judge_a, "B": judge_b}).pairs
    assert pair.difference.value == (
        None if row["snapshot_estimate"] == "" else approx(row["snapshot_estimate"])
    )
    assert get_bounds(pair.difference) == approx((row["snapshot_low"], row["snapshot_high"]))
    (rule,) = relest.gate(
        b, baseline=a, judge={"A": judge_a, "B": judge_b}, margin="10%", confidence=0.975
    ).rules
    assert (rule.upper, rule.verdict) == (approx(row["snapshot_high"]), "pass")


@pytest.mark.parametrize(("items", "labelled", "wrong"), [([500], [60], [7]), ([40, 20], [40, 20], [2, 5])])
def test_interval_is_near_clopper_pearson_with_one_stratum_or_all_items_labelled(items, labelled, wrong):
    result = relest.estimate(build_judged_table(items, labelled, wrong), judge="judge")
    assert get_bounds(result.confidence) == approx(tuple(stats.binomtest(7, 60).proportion_ci()), abs=0.006)


def test_uncorrected_and_corrected_errors_are_reported():
    result = relest.estimate(build_judged_table([8200, 1800], [20, 80], [0, 41]), judge="judge")
    assert result.judge == relest.Judge(10_000, 100, approx(0.18))
    assert "is 18.0%. Corrected by the labelled items, it is 9.2%" in " ".join(str(result).split())


def test_unlabelled_stratum_is_noted_and_bounded_by_worst_case():
    table = build_judged_table([900, 100], [300, 0], [0, 0])
    result = relest.estimate(table, judge="judge")
    assert result.error is None and result.confidence.upper > 0.1
    assert "100 items that the judge calls wrong" in result.notes[-1]
    assert [relest.gate(table, judge="judge", max_error=limit).verdict for limit in ("5%", "20%")] == [
        "undecided",
        "pass",
    ]


def test_metrics_without_any_labelled_item_give_no_estimate():
    result = relest.metrics({"truth": [None] * 4, "pred": list("abab"), "ok": [1, 0, 1, 1]}, judge="ok")
    assert result.metrics["error"].value is None and "Label some" in str(result)


def test_judge_scores_are_stratified_by_quintile():
    score = np.arange(1000)
    outcome = [None if index % 10 else int(index >= 200) for index in score]
    result = relest.estimate(outcome, judge=score)
    assert (result.error, result.judge.error) == (approx(0.2), None)
    assert get_bounds(result.confidence) == approx(
        get_bounds(relest.estimate(outcome, judge=score // 200).confidence)
    )


def test_missing_true_labels_mark_unlabelled_items():
    table = {"truth": ["a", "b", None, None] * 25, "pred": ["a", "a", "b", "b"] * 25, "ok": [1, 0, 1, 1] * 25}
    assert relest.estimate(table, judge="ok").error == approx(0.25)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (relest.estimate, {"loss": "minimax"}),
        (relest.estimate, {"interval": "wilson"}),
        (relest.estimate, {"regions": "group"}),
        (relest.gate, {"max_error": 0.5, "sequential": True}),
        (relest.metrics, {"metric": "pass@1"}),
        (relest.count, {}),
    ],
)
def test_unsupported_options_are_rejected(function, options):
    with pytest.raises(relest.InputError, match="judge"):
        function(
            build_judged_table([30, 30], [9, 9], [1, 5]) | {"group": np.arange(60) % 7 + 1},
            judge="judge",
            **options,
        )


def test_paired_estimate_allows_oversampling_of_flagged_items():
    verdicts = [0] * 400 + [1] * 1600
    old, new = ([0] * (400 + wrong) + [1] * (80 - wrong) + [None] * 1520 for wrong in (0, 10))
    result = relest.gate(new, baseline=old, judge={"old": verdicts, "new": verdicts}, margin="5%")
    assert (result.rules[0].value, result.verdict) == (approx(0.1), "undecided")


def test_estimate_allows_oversampling_of_low_scores():
    score = np.repeat(np.arange(1, 11), [100, 100, *[350] * 8])
    is_wrong = (score <= 2) | ((score > 2) & (np.arange(3000) % 280 == 0))
    outcome = np.where((score <= 2) | (np.arange(3000) % 10 == 0), ~is_wrong, None)
    assert relest.estimate(outcome, judge=score).error == approx(0.1, abs=0.002)


def test_item_without_verdict_or_outcome_is_rejected():
    table = {"judge": [1, 1, 1, None], "correct": [1, 1, None, None]}
    with pytest.raises(relest.InputError, match="neither a verdict"):
        relest.estimate(table, judge="judge")
    result = relest.estimate(table, judge="judge", missing="wrong")
    assert (result.error, result.judge.checked) == (0.25, 2)
