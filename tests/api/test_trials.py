"""Partial credit, pass@k, fixed suites, and the Markdown report of a baseline gate."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import relest
from tests.helpers import ROOT, get_bounds, load_reference

LOGS = ROOT / "tests/logs"


def build_suite(misses, questions=30, trials=10):
    question, trial = np.divmod(np.arange(questions * trials), trials)
    return {"id": question, "correct": (question + trial) % trials >= misses}


@pytest.mark.parametrize("row", load_reference("pass_k"), ids=str)
def test_pass_at_k_matches_scipy_and_snapshot(row):
    questions = list(map(int, row["questions_by_passes"].split()))
    passed = np.arange(row["trials"]) < np.repeat(np.arange(len(questions)), questions)[:, None]
    name, question = row["metric"].replace("k", str(row["k"])), np.arange(passed.size) // row["trials"]
    estimate = relest.metrics(passed.ravel(), cluster=question, metric=name).metrics[name]
    assert (estimate.value, *get_bounds(estimate)) == approx(
        (row["scipy_estimate"], row["snapshot_low"], row["snapshot_high"])
    )


def test_pass_at_k_works_in_gates_comparisons_and_slices():
    old, new = build_suite(5), build_suite(1)
    assert relest.metrics([1, 1, 1, 0], metric="pass@1").metrics["pass@1"].value == 0.75
    assert relest.gate(new, cluster="id", require="pass@2 >= 85%").passed
    assert relest.compare(old, new, cluster="id", metric="pass^2").pairs[0].difference.value == approx(
        (72 - 20) / 90
    )
    mixed = {
        "id": old["id"],
        "correct": np.where(old["id"] < 15, old["correct"], True),
        "part": old["id"] // 15,
    }
    slices = relest.metrics(mixed, cluster="id", by="part", metric="pass^2").slices
    assert [(row.metrics["pass^2"].value, row.differs) for row in slices] == [
        (approx(20 / 90), True),
        (1, True),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cluster": "id", "metric": "pass@11"}, "fewer of 30 questions"),
        ({"id": "none", "metric": "pass@2"}, "several trials"),
        ({"cluster": "id", "metric": "pass@2", "fixed_suite": True}, "unit is the question"),
        ({"cluster": "id", "metric": "pass@0"}, "Unknown metric"),
        ({"id": "none", "fixed_suite": True}, "same number of trials"),
        ({"cluster": "w", "id": "none", "fixed_suite": True}, "same number of trials"),
    ],
)
def test_unsupported_trial_designs_are_rejected(options, cause):
    with pytest.raises(relest.InputError, match=cause):
        relest.metrics(build_suite(3) | {"w": np.arange(300) // 70 + 1}, **options)


def test_partial_credit_is_averaged_in_every_command():
    old, new = [0.5, 1, 0.25, 0] * 50, [1, 1, 1, 0] * 50
    result = relest.estimate(old, partial_credit=True)
    assert (result.error, result.wrong, result.confidence_method) == (
        approx(0.5625),
        150,
        "jackknife-minimum-margin",
    )
    assert relest.estimate(relest.count(old, partial_credit=True)).confidence == result.confidence
    assert relest.compare(old, new, partial_credit=True).pairs[0].difference.value == approx(-0.3125)
    assert relest.compare(new, old, partial_credit=True).pairs[0].difference.value == approx(0.3125)
    assert relest.gate(old, partial_credit=True, max_error="65%").passed
    with pytest.raises(relest.InputError, match="partial credit"):
        relest.gate(old, partial_credit=True, max_error="65%", sequential=True)


def test_fixed_suite_counts_trials_and_ignores_their_order():
    old, new = build_suite(3), build_suite(2)
    result = relest.estimate(old, cluster="id", fixed_suite=True)
    assert get_bounds(result.confidence) == approx(tuple(stats.binomtest(90, 300).proportion_ci()))
    (pair,) = relest.compare(old, new, cluster="id", fixed_suite=True).pairs
    assert (pair.only_a_wrong, pair.only_b_wrong) == (30 * 3 * 8 / 10, 30 * 2 * 7 / 10)
    assert pair.p_value == approx(stats.binomtest(42, 114).pvalue)
    reversed_new = {name: column[::-1] for name, column in new.items()}
    assert relest.compare(old, reversed_new, cluster="id", fixed_suite=True).pairs == (pair,)


def test_undecided_result_reports_fixed_suite_verdict():
    old, new = build_suite(6, 5, 100), build_suite(20, 5, 100)
    assert "fixed_suite=True finds A better" in " ".join(str(relest.compare(old, new, cluster="id")).split())
    result = relest.gate(new, baseline=old, cluster="id", margin="2%")
    assert (result.verdict, result.as_fixed_suite, result.trials) == ("undecided", "fail", 100)
    patients = {"patient": old["id"], "correct": old["correct"]}
    assert relest.gate(patients, cluster="patient", max_error="10%").as_fixed_suite is None


def test_allow_undecided_passes_unless_a_rule_fails(shell):
    codes = [
        shell.run(f"gate --wrong {wrong} --total 50 --max-error 10% --allow-undecided").exit_code
        for wrong in (0, 5, 20)
    ]
    assert codes == [0, 0, 1]
    undecided = "gate --wrong 5 --total 50 --max-error 10% --allow-undecided"
    assert shell.run_json(undecided)["verdict"] == "undecided"
    assert 'failures="0" errors="0" skipped="1"' in shell.run(f"{undecided} --format junit").stdout


def test_baseline_gate_markdown_lists_regressions(shell):
    text = shell.run(f"gate {LOGS}/new.eval --baseline {LOGS}/old.eval --margin 2% --format markdown").stdout
    assert text.startswith("## relest gate: new.eval (mockllm/new) against old.eval (mockllm/old)\n\n**PASS")
    assert all(
        part in text for part in ("30 clusters × 2 trials", "| 66.7% |", "| 83.3% |", "| 17 | 100% | 50% |")
    )
    shell.write_lines("old.csv", "id,correct", "a,1", "b|c,1", "d,0", "e,")
    shell.write_lines("new.csv", "id,correct", "a,1", "b|c,0", "d,1", "e,0")
    assert [
        item["id"] for item in shell.run_json("gate new.csv --baseline old.csv")["baseline"]["broken"]
    ] == ["b|c"]


def test_class_averages_are_omitted_for_free_text_labels():
    answers = [f"answer {index}" for index in range(40)]
    result = relest.metrics(answers, answers[:30] + ["no idea"] * 10)
    assert list(result.metrics) == ["error", "accuracy"] and "Always predicting" not in str(result)
    assert "kappa" not in relest.metrics(answers * 3, answers * 3, cluster=answers * 3).metrics
    assert "kappa" in relest.metrics(answers * 3, answers * 3).metrics
    assert "kappa" in relest.metrics(answers, answers, metric="kappa").metrics
