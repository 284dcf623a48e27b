"""AUC and average precision, against scikit-learn, pROC, their definitions and snapshots."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

import relest
from tests.helpers import assert_rejected, get_bounds, load_reference


def generate_scores(size=300, seed=0, decimals=1):
    rng = np.random.default_rng(seed)
    truth = (rng.random(size) < 0.3).astype(int)
    first = rng.normal(size=size) + truth
    return truth, first.round(decimals), (first + truth / 2 + rng.normal(size=size) / 2).round(decimals)


@pytest.mark.parametrize("row", load_reference("auc_ap"), ids=lambda row: row["note"])
def test_estimates_match_scikit_learn_proc_and_snapshot(row):
    positives, negatives = (np.array(str(row[name]).split(), int) for name in ("positives", "negatives"))
    bin_scores = -np.arange(len(positives))
    truth = np.repeat([1, 0], [positives.sum(), negatives.sum()])
    score = np.append(np.repeat(bin_scores, positives), np.repeat(bin_scores, negatives))
    auc, precision = relest.metrics(truth, score=score).metrics.values()
    assert (auc.value, precision.value) == approx((row["sklearn_auc"], row["sklearn_ap"]))
    assert get_bounds(auc) == approx((row["snapshot_auc_low"], row["snapshot_auc_high"]))
    assert get_bounds(precision) == approx((row["snapshot_ap_low"], row["snapshot_ap_high"]))
    delong = relest.metrics(truth, score=score, interval="delong").metrics["auc"]
    assert get_bounds(delong) == approx((row["proc_delong_low"], row["proc_delong_high"]))
    (rule,) = relest.gate(truth, score=score, require="auc >= 0.5").rules
    assert rule.lower == approx(row["snapshot_auc_lower_one_sided"])


@pytest.mark.parametrize("seed", range(3))
def test_slice_estimates_match_scikit_learn(seed):
    truth, score, _ = generate_scores(seed=seed)
    group = np.arange(len(truth)) % 4
    for row in relest.metrics(truth, score=score, by=group, metric=["auc", "average_precision"]).slices:
        in_slice = group == int(row.value)
        assert row.metrics["auc"].value == approx(roc_auc_score(truth[in_slice], score[in_slice]))
        assert row.metrics["average_precision"].value == approx(
            average_precision_score(truth[in_slice], score[in_slice])
        )
        subset = relest.metrics(truth[in_slice], score=score[in_slice]).metrics
        assert [get_bounds(estimate) for estimate in row.metrics.values()] == [
            approx(get_bounds(estimate)) for estimate in subset.values()
        ]


def test_low_auc_slice_is_significant_and_single_class_slice_is_undefined():
    truth, score, _ = generate_scores(3000)
    group = np.where(np.arange(3000) < 500, "constant", "informative")
    group[np.flatnonzero(truth == 0)[-20:]] = "negative"
    slices = relest.metrics(truth, score=np.where(group == "constant", 0, score), by=group).slices
    assert (slices[0].value, slices[0].differs, slices[0].wrong) == ("constant", True, None)
    assert (slices[-1].value, slices[-1].metrics["auc"].value) == ("negative", None)
    assert relest.gate(truth, score=score, by=group, require="auc >= 0.5").verdict == "undecided"


def test_paired_delong_matches_its_definition():
    truth, first, second = generate_scores()

    def compute_concordance(score):
        return (np.sign(score[truth == 1][:, None] - score[truth == 0]) + 1) / 2

    difference = compute_concordance(second) - compute_concordance(first)
    standard_error = np.sqrt(
        sum(difference.mean(axis).var(ddof=1) / difference.shape[1 - axis] for axis in (0, 1))
    )
    (pair,) = relest.compare(truth, first, second, metric="auc", interval="delong").pairs
    assert get_bounds(pair.difference) == approx(stats.norm.interval(0.95, difference.mean(), standard_error))
    assert pair.p_value == approx(2 * stats.norm.sf(difference.mean() / standard_error))


@pytest.mark.parametrize("metric", ["auc", "average_precision"])
def test_paired_score_differences_decide_comparisons_and_gates(metric):
    truth, first, second = generate_scores(1000)
    result = relest.compare(truth, score={"old": first, "new": second}, metric=metric)
    (pair,), (old, new) = result.pairs, result.models
    assert (result.best, pair.difference.value) == ("new", approx(new.score.value - old.score.value))
    (identical,) = relest.compare(truth, first, first.copy(), metric=metric).pairs
    assert identical.difference.lower < -0.003 and identical.p_value == 1  # unobserved items may differ
    assert relest.gate(truth, score=second, baseline=first, metric=metric).passed
    assert relest.gate(truth, score=first, baseline=second, metric=metric).verdict == "fail"


def test_paired_auc_test_agrees_with_its_interval():
    truth, first, second = generate_scores(120)
    (pair,) = relest.compare(truth, first, second, metric="auc").pairs
    (boundary_pair,) = relest.compare(truth, first, second, metric="auc", confidence=1 - pair.p_value).pairs
    assert boundary_pair.difference.lower == approx(0, abs=1e-9)


def test_scikit_learn_score_outputs_are_accepted():
    truth, first, second = generate_scores(decimals=9)
    labels, features = np.array(["well", "sick"])[truth], np.column_stack([first, second])
    model = LogisticRegression().fit(features, labels)
    probabilities, expected = (
        model.predict_proba(features),
        roc_auc_score(labels, model.decision_function(features)),
    )
    for result in (
        relest.metrics(labels, score=probabilities, positive="sick"),
        relest.metrics(labels, probabilities, positive="sick"),
        relest.metrics(y_true=labels, score=probabilities.tolist(), positive="well"),
        relest.metrics(labels, score=model.decision_function(features), positive="well"),
        relest.metrics(
            labels, score=pd.DataFrame(probabilities[:, ::-1], columns=["well", "sick"]), positive="sick"
        ),
    ):
        assert result.metrics["auc"].value == approx(expected)
    assert relest.estimate(labels, probabilities).wrong == (model.predict(features) != labels).sum()
    with pytest.raises(relest.InputError, match="positive"):
        relest.metrics(labels, score=probabilities)


def test_multiclass_auc_is_one_versus_rest():
    rng = np.random.default_rng(0)
    truth, probabilities = rng.integers(3, size=90) * 5, rng.dirichlet([1, 1, 1], 90)
    assert relest.metrics(truth, score=probabilities, positive=10).metrics["auc"].value == approx(
        roc_auc_score(truth == 10, probabilities[:, 2])
    )


def test_confidence_auc_ranks_correct_items():
    is_correct, confidence, _ = generate_scores()
    result = relest.metrics({"correct": is_correct, "confidence": confidence}, score="confidence")
    assert (result.metrics["auc"].value, result.wrong) == (
        approx(roc_auc_score(is_correct, confidence)),
        (is_correct == 0).sum(),
    )


TABLE = {"label": list("aabb"), "p": [0.9, 0.6, 0.7, 0.2], "group": [1, 1, 2, 2], "w": [1, 2, 3, 4]}


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, {"positive": None}, "which class"),
        ({"p": [0.9, None, 0.7, 0.2]}, {}, "no number for 1 item"),
        ({"p": [0.9, "high", 0.7, 0.2]}, {}, "'high'"),
        ({}, {"cluster": "group", "interval": "delong"}, "clusters"),
        ({}, {"weight": "w", "interval": "delong"}, "weights"),
        ({"pred": list("bbba")}, {}, "lowest where"),
        ({"pred": list("abab"), "p": [0.9, 0.8, 0.7, 0.95]}, {}, "confidence of each"),
        ({}, {"metric": "accuracy"}, "only scores"),
        ({}, {"score": None, "pred": "group", "labels": "exact", "metric": "auc"}, "needs a score"),
    ],
)
def test_invalid_scores_are_rejected(change, options, cause):
    with pytest.raises(relest.InputError, match=cause):
        relest.metrics(TABLE | change, **{"score": "p", "positive": "a"} | options)


def test_suggestions_resolve_rejected_scores():
    assert_rejected(
        lambda **options: relest.metrics(TABLE, score="p", **options),
        "which class",
        expected_counts=(None, 4),
    )
    with pytest.raises(relest.InputError) as error_info:
        relest.metrics(TABLE, score="p")
    assert error_info.value.fixes[0] == {"positive": "a"}
    result = relest.metrics(TABLE | {"p": [0.9, None, 0.7, 0.2]}, score="p", positive="a", missing="drop")
    assert (result.metrics["auc"].value, result.rows.left_out) == (1, {"no score": 1})


def test_metrics_suggests_unused_score_column(shell):
    shell.write_lines("a.csv", "y_true,y_pred,prob", "1,1,0.9", "0,1,0.6", "0,0,0.1")
    assert "--score prob" in shell.run("metrics a.csv").stdout
    shell.write_lines("b.csv", "y_true,prob", "1,0.9", "0,0.6", "0,0.1")
    shell.write_lines("c.csv", "y_true,y_pred", "1,0.9", "0,0.6", "0,0.1")
    for name in ("b.csv", "c.csv"):
        assert shell.run_json(shell.get_suggestions(f"metrics {name}")[0])["metrics"]["auc"]["value"] == 1
    thresholded = shell.run_json("metrics b.csv --score prob --threshold 0.6")
    assert (thresholded["wrong"], thresholded["cut_at"]["specificity"]) == (1, 0.5)
    assert shell.run("metrics b.csv --score prob --format html").stdout.count("<polyline") == 2
    assert shell.run("gate a.csv --score prob --max-error 5%").exit_code == 2
