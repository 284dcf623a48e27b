"""Threshold selection: its guarantees, and the reproducibility of its result."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import relest
from tests.helpers import SAMPLES, load_reference


@pytest.mark.parametrize("row", load_reference("threshold_recall"), ids=str)
def test_recall_and_specificity_thresholds_are_order_statistics(row):
    size, allowed = row["positives"], row["scipy_allowed_misses"]
    truth, score = np.repeat([1, 0], size), np.append(np.arange(size), np.arange(size) - 0.5)
    low = relest.threshold(truth, score=score, require=f"recall >= {row['min_recall']}")
    high = relest.threshold(truth, score=score, require=f"fpr <= {1 - row['min_recall']:.2f}")
    if allowed < 0:
        assert (low.threshold, high.threshold, low.shortfalls[0].needs, low.items_needed) == (
            None,
            None,
            59,
            118,
        )
    else:
        assert (low.threshold, high.threshold) == (allowed, size - 1 - allowed)
        assert stats.beta.sf(1 - row["min_recall"], allowed + 1, size - allowed) == approx(
            row["scipy_chance_broken"]
        )


@pytest.mark.parametrize("row", load_reference("threshold_precision"), ids=str)
def test_precision_and_abstention_thresholds_match_snapshot(row):
    items, wrong = (np.array(str(row[name]).split(), int) for name in ("items", "wrong"))
    score = np.repeat(-np.arange(len(items)), items)
    is_correct = np.concatenate(
        [np.arange(size) >= errors for size, errors in zip(items, wrong, strict=True)]
    )
    expected = 1 - row["snapshot_levels_kept"] if row["snapshot_levels_kept"] else None
    assert (
        relest.threshold(is_correct, score=score, require=f"precision >= {1 - row['max_error']}").threshold
        == expected
    )
    result = relest.threshold(outcome=is_correct, score=score, max_error=row["max_error"])
    assert result.threshold == expected
    if result:
        assert result.metrics["answered"].value == approx(row["snapshot_items_kept"] / items.sum())


def test_two_rules_split_the_tail_probability():
    truth, score = np.repeat([1, 0], 65), np.repeat([1.0, 0.0], 65)
    assert relest.threshold(truth, score=score, require="recall >= 95%")
    both = relest.threshold(truth, score=score, require=["recall >= 95%", "specificity >= 95%"])
    assert (both.threshold, [shortfall.needs for shortfall in both.shortfalls]) == (None, [72, 72])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_threshold_value_reproduces_rates_in_metrics(dtype):
    rng = np.random.default_rng(1)
    truth = rng.integers(2, size=2000)
    score = stats.norm.cdf(rng.normal(size=2000) + 2 * truth).astype(dtype)
    result = relest.threshold(truth, score=score, require="sensitivity >= 90%")
    thresholded = relest.metrics(truth, score=score, threshold=result.threshold)
    assert thresholded.diagnostic["sensitivity"] == result.metrics["recall"]
    assert thresholded.diagnostic["specificity"] == result.metrics["specificity"]
    assert (score[truth == 1] >= result.threshold).mean() == result.metrics["recall"].value > 0.9


def test_abstention_accepts_predict_proba_output():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.1] * 3, 3000)
    truth = (rng.random((3000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    result = relest.threshold(truth, score=probabilities, max_error="5%")
    is_answered = probabilities.max(axis=1) >= result.threshold
    assert result.metrics["error"].value == approx(
        (probabilities.argmax(axis=1) != truth)[is_answered].mean()
    )
    assert relest.threshold(truth, probabilities, max_error="5%").threshold == result.threshold


def test_exit_codes_and_suggestions(shell):
    shell.write_lines(
        "a.csv", "label,prob", *(f"{index % 2},{0.4 * (index % 2) + index / 100}" for index in range(40))
    )
    assert shell.run("threshold a.csv --score prob --require 'recall >= 80%'").exit_code == 0
    undersized = shell.run("threshold a.csv --score prob --require 'recall >= 95%'")
    assert (
        undersized.exit_code,
        "at least 59 positives, and there are 20" in " ".join(undersized.stdout.split()),
    ) == (
        3,
        True,
    )
    shell.write_lines("b.csv", "label,prob", *["1,0.5", "0,0.5"] * 200)
    infeasible = shell.run_json("threshold b.csv --score prob --require 'precision >= 90%'")
    assert (infeasible["threshold"], infeasible["items_needed"]) == (None, None)
    assert "--score prob" in shell.get_suggestions("threshold a.csv --require 'recall >= 80%'")[0]
    for rule in (
        "",
        "--require 'f1 >= 0.9'",
        "--require 'recall <= 0.9'",
        "--require 'recall >= 100%'",
        "--max-error 5%",
    ):
        assert shell.run(f"threshold a.csv --score prob {rule}").exit_code == 2


def test_rule_label_selects_the_positive_class():
    truth, score = np.repeat([0, 1], 60), np.linspace(0.01, 0.99, 120)
    result = relest.threshold(truth, score=np.column_stack([1 - score, score]), require="recall[0] >= 0.9")
    assert result.threshold > 0.5 and result.metrics["specificity"].value == 1


def test_class_score_is_rejected_as_confidence():
    with pytest.raises(relest.InputError, match="score for one class"):
        relest.threshold(SAMPLES / "tumours.csv", score="score", max_error="5%")


@pytest.mark.parametrize("design", [["cluster"], ["weight"], ["cluster", "weight"]])
@pytest.mark.parametrize("rule", ["recall >= 80%", "specificity >= 80%", "precision >= 70%"])
def test_threshold_with_a_design_passes_its_gate(design, rule):
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=600)
    table = {"y_true": truth, "p": rng.normal(size=600) + 2 * truth, "weight": rng.uniform(1, 3, 600)}
    table["cluster"] = np.arange(600) // 3
    options = {name: name for name in design} | {"score": "p", "require": rule, "positive": 1}
    result = relest.threshold(table, **options)
    assert not result.exact and "approximate" in str(result)
    (gate_rule,) = relest.gate(table, threshold=result.threshold, **options).rules
    assert gate_rule.verdict == "pass" and gate_rule.lower < gate_rule.limit + 0.02
    assert result.metrics[gate_rule.metric].value == pytest.approx(gate_rule.value)
    stored = relest.count(table, score="p", **{name: name for name in design})
    assert relest.threshold(stored, require=rule).threshold == result.threshold


def test_copies_within_clusters_prove_no_threshold():
    truth, cluster = np.repeat([1, 0], 200), np.arange(400) // 10
    assert relest.threshold(truth, score=1.0 * truth, require="recall >= 95%").exact
    result = relest.threshold(truth, score=1.0 * truth, cluster=cluster, require="recall >= 95%")
    assert (result.threshold, result.clusters, result.positives) == (None, 40, 200)
    assert [(row.of, row.has, row.needs) for row in result.shortfalls] == [
        ("clusters with positives", 20, 59)
    ]
    assert result.items_needed == pytest.approx(1200, rel=0.1)
