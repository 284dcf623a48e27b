"""Every kind of metric works under every sampling design, with scikit-learn's point values."""

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as sklearn_metrics

import relest
from relest.api import restrictions
from relest.exceptions import is_command_line
from tests.helpers import ROOT, get_bounds

ITEM_COUNT, TRIAL_COUNT = 1500, 5
RNG = np.random.default_rng(0)
QUESTION = np.arange(ITEM_COUNT) // TRIAL_COUNT
TRUTH = (RNG.random(ITEM_COUNT // TRIAL_COUNT) < 0.4).astype(int)[QUESTION]
SCORES = {
    name: (RNG.normal(size=ITEM_COUNT) + gap * (TRUTH - 0.5)).round(2)
    for name, gap in (("old", 1), ("new", 3))
}
PREDS = {name: (score > 0).astype(int) for name, score in SCORES.items()}
WEIGHT = RNG.lognormal(0, 0.5, ITEM_COUNT)
TASK = np.digitize(QUESTION, [70, 160])
VERDICTS = {name: (pred == TRUTH) ^ (RNG.random(ITEM_COUNT) < 0.1) for name, pred in PREDS.items()}
IS_LABELED = RNG.random(ITEM_COUNT) < 0.4

DESIGNS = {
    "independent": {},
    "clusters": {"cluster": QUESTION},
    "weights": {"weight": WEIGHT},
    "clusters and weights": {"cluster": QUESTION, "weight": WEIGHT},
    "fixed suite": {"cluster": QUESTION, "fixed_suite": True},
    "judge": {"judge": VERDICTS},
    "judge with clusters": {"judge": VERDICTS, "cluster": QUESTION},
    "judge with weights": {"judge": VERDICTS, "weight": WEIGHT},
    "tasks": {"average_over": TASK},
    "tasks with a judge and clusters": {"average_over": TASK, "judge": VERDICTS, "cluster": QUESTION},
}
LABEL_METRICS = {
    "error": sklearn_metrics.zero_one_loss,
    "precision[1]": sklearn_metrics.precision_score,
    "recall[1]": sklearn_metrics.recall_score,
    "f1[1]": sklearn_metrics.f1_score,
    "npv[1]": lambda *labels, **weight: sklearn_metrics.precision_score(*labels, pos_label=0, **weight),
    "balanced_accuracy": sklearn_metrics.balanced_accuracy_score,
    "macro_f1": lambda *labels, **weight: sklearn_metrics.f1_score(*labels, average="macro", **weight),
    "kappa": sklearn_metrics.cohen_kappa_score,
    "mcc": sklearn_metrics.matthews_corrcoef,
}
SCORE_METRICS = {
    "auc": sklearn_metrics.roc_auc_score,
    "average_precision": sklearn_metrics.average_precision_score,
}


def compute_expected(name, design):
    """Return scikit-learn's value for the new model. A judge reweights the labelled items of each verdict."""
    function, output = (
        (SCORE_METRICS[name], SCORES) if name in SCORE_METRICS else (LABEL_METRICS[name], PREDS)
    )
    values = []
    for task in np.unique(design.get("average_over", 0)):
        weight = design.get("weight", np.ones(ITEM_COUNT)) * (design.get("average_over", 0) == task)
        if "judge" in design:
            verdict = VERDICTS["new"].astype(int)
            expansion = np.bincount(verdict, weight) / np.bincount(verdict, weight * IS_LABELED)
            weight = weight * IS_LABELED * expansion[verdict]
        values.append(function(TRUTH, output["new"], sample_weight=weight))
    return np.mean(values)


def build_table(model, design, has_scores):
    """Return one model's table, and the options that name its columns."""
    table = {"truth": np.where(IS_LABELED, TRUTH, None) if "judge" in design else TRUTH, "pred": PREDS[model]}
    columns = {name: value[model] if name == "judge" else value for name, value in design.items()}
    columns |= {"score": SCORES[model]} if has_scores else {}
    columns["id"] = np.arange(ITEM_COUNT)
    fixed_suite = columns.pop("fixed_suite", False)
    return table | columns, {name: name for name in columns} | {"fixed_suite": fixed_suite}


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_metrics_match_scikit_learn_under_every_design(design):
    table, options = build_table("new", design, has_scores=True)
    names = [*LABEL_METRICS, *SCORE_METRICS]
    result = relest.metrics(table, metric=names, **options)
    for name in names:
        estimate = result.metrics[name]
        assert estimate.value == approx(compute_expected(name, design)), name
        assert estimate.value - 0.3 < estimate.lower < estimate.value < estimate.upper, name
    assert "macro_f1" in str(result)
    table, options = build_table("new", design, has_scores=False)
    assert get_bounds(relest.estimate(table, **options).confidence) == approx(
        get_bounds(result.metrics["error"]), rel=1e-3
    )


@pytest.mark.parametrize("name", ["error", "precision[1]", "macro_f1", "auc", "average_precision"])
@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_comparisons_and_gates_find_the_better_model_under_every_design(design, name):
    (old, options), (new, _) = (build_table(model, design, name in SCORE_METRICS) for model in PREDS)
    comparison = relest.compare(old, new, metric=name, **options)
    assert comparison.best == "B"
    rule = "error <= 25%" if name == "error" else f"{name} >= 0.6"
    gate = relest.gate(new, baseline=old, metric=name, require=rule, **options)
    assert gate.passed
    assert [row.value for row in gate.rules] == approx(
        [compute_expected(name, design), comparison.pairs[0].difference.value]
    )


def test_minimum_margin_is_reported_with_the_cluster_count_that_lifts_it():
    def estimate_error(copies, **options):
        is_correct = np.tile(np.arange(1000) % 30 != 0, copies)
        return relest.estimate(is_correct, cluster=np.arange(len(is_correct)) // 20, **options)

    result, narrower = estimate_error(1), estimate_error(1, interval="jackknife")
    assert result.confidence.upper == approx(0.034 - np.log(0.025) * 0.966 * 20 / 1002)
    assert narrower.confidence.upper < 0.05 and "minimum margin" not in " ".join(narrower.notes)
    needed = int(result.notes[-1].split("is about ")[1].split()[0].replace(",", ""))
    assert "minimum margin sets" in estimate_error(int(0.8 * needed / 50)).notes[-1]
    assert "minimum margin" not in estimate_error(int(1.2 * needed / 50)).notes[-1]


def test_fixed_suite_difference_ignores_trial_order_and_variance_between_questions():
    question, trial = np.divmod(np.arange(800), 8)
    old = (question % 2 + trial % 2) / 2
    new, reordered = old * 0.9, (old * 0.9).reshape(-1, 8)[:, ::-1].ravel()
    options = {"cluster": question, "fixed_suite": True, "partial_credit": True, "interval": "jackknife"}
    first, second = (
        relest.compare(old, credit, **options).pairs[0].difference for credit in (new, reordered)
    )
    assert get_bounds(first) == approx(get_bounds(second))
    standard_error = np.sqrt((1 + 0.9**2) * 0.25**2 * 8 / 7 / 800)
    assert first.upper - first.value == approx(1.96 * standard_error + 1 / 800, rel=0.05)


def test_weighted_pass_at_k_is_the_weighted_mean_over_questions():
    question = np.arange(300) // 3
    weight = 1 + 4 * (question < 20)
    result = relest.metrics(question < 20, cluster=question, weight=weight, metric="pass@2")
    assert result.metrics["pass@2"].value == approx(100 / 180)


def test_task_with_one_item_keeps_its_variance():
    result = relest.estimate(np.arange(400) % 2, average_over=np.arange(400))
    assert result.confidence.upper - 0.5 == approx(1.96 * 0.5 / 20, rel=0.1)


def test_tasks_of_one_item_keep_their_variance_in_an_average():
    truth, pred = np.arange(400) % 2, np.arange(400) // 2 % 2
    estimate = relest.metrics(truth, pred, average_over=np.arange(400)).metrics["weighted_f1"]
    assert estimate.upper - 0.5 == approx(1.96 * 0.5 / 20, rel=0.1)


def test_small_tasks_allow_for_the_classes_that_they_lack():
    labels = np.arange(400) % 8
    estimate = relest.metrics(labels, labels, average_over=np.arange(400) // 4).metrics["balanced_accuracy"]
    assert estimate.lower < 0.5


def test_average_precision_allows_for_a_positive_above_all_observed_ones():
    truth = np.arange(1000) == 500
    assert relest.metrics(truth, score=np.arange(1000)).metrics["average_precision"].upper > 0.5


def test_slices_that_split_clusters_are_tested_with_their_correlation():
    cluster, is_second = np.arange(4000) // 2, np.arange(4000) % 2
    is_correct = (cluster % 2 == 0) & ~((cluster % 50 == 0) & (is_second == 1))
    paired, independent = (
        relest.metrics(is_correct, by=is_second, cluster=codes).slices for codes in (cluster, np.arange(4000))
    )
    assert [row.differs for row in (*paired, *independent)] == [True, True, False, False]


def test_manual_prints_the_table_of_unsupported_combinations():
    def format_feature(feature):
        return f"`{feature}`" if feature.option else str(feature).removesuffix(",")

    token, text = is_command_line.set(True), (ROOT / "docs/methods.md").read_text()
    try:
        for row in restrictions.RESTRICTIONS:
            conflicts = ", ".join(map(format_feature, row.conflicts))
            assert f"| {format_feature(row.feature)} | {conflicts} | {row.reason} |" in text
    finally:
        is_command_line.reset(token)
