"""Audit samples, which label every flagged item and a small fraction of the other items."""

import numpy as np
import pytest
from scipy import stats

import relest


def make_columns(items, weights, jitter=0.0):
    """Return the columns for `items` and `weights` in the order tp, fn, fp, tn."""
    weight = np.repeat(weights, items) * np.random.default_rng(0).uniform(1 - jitter, 1 + jitter, sum(items))
    return {"y_true": np.repeat([1, 1, 0, 0], items), "y_pred": np.repeat([1, 0, 1, 0], items), "w": weight}


def compute_recall_lower_bound(data, **options):
    return relest.metrics(data, weight="w", metric="recall[1]", **options).metrics["recall[1]"].lower


@pytest.mark.parametrize("false_positives", [91, 1, 0])
@pytest.mark.parametrize("jitter", [0, 0.15])
def test_unobserved_false_negative_has_high_weight(false_positives, jitter):
    data = make_columns([128, 0, false_positives, 147], [1, 20, 1, 20], jitter)
    # Clopper–Pearson allows up to 3.7 unseen misses among the 147 high-weight items.
    assert compute_recall_lower_bound(data) == pytest.approx(128 / (128 + 3.7 * 20), abs=0.08)
    assert relest.gate(data, weight="w", require="recall[1] >= 0.9").verdict == "undecided"


@pytest.mark.parametrize(("misses", "false_positives"), [(0, 1), (1, 0), (5, 9)])
@pytest.mark.parametrize("high_weight", [2, 20])
def test_weights_stratified_by_true_class_give_exact_recall_bound(misses, false_positives, high_weight):
    data = make_columns([128, misses, false_positives, 147], [1, 1, high_weight, high_weight], jitter=0.05)
    assert compute_recall_lower_bound(data) == pytest.approx(
        stats.binomtest(128, 128 + misses).proportion_ci().low, abs=0.003
    )


def test_unobserved_weight_applies_to_slices_clusters_and_prevalence():
    data = make_columns([128, 0, 91, 147], [1, 20, 1, 20])
    data |= {"site": np.arange(366) // 3 % 2, "person": np.arange(366) // 2, "kind": data["y_true"]}
    assert compute_recall_lower_bound(data, cluster="person") < 0.7
    del data["person"]
    assert relest.metrics(data, weight="w", prevalence={1: 0.5}).metrics["macro_f1"].lower < 0.85
    by_site = relest.metrics(data, weight="w", by="site", metric="recall[1]").slices
    assert max(row.metrics["recall[1]"].lower for row in by_site) < 0.5
    positives = next(row for row in relest.metrics(data, weight="w", by="kind").slices if row.value == "1")
    assert positives.error.upper > 0.3
