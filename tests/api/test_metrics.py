import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sk
from statsmodels.stats.multitest import multipletests

import relest
from relest.stats.metrics.classification import Average
from relest.stats.metrics.registry import METRICS
from tests.helpers import SAMPLES, get_bounds

TUMOURS = SAMPLES / "tumours.csv"
AVERAGES = [name for name, metric in METRICS.items() if isinstance(metric, Average)]


def generate_labels(seed):
    rng = np.random.default_rng(seed)
    items, classes = rng.integers(1, 80), rng.integers(1, 8)
    truth = rng.integers(classes, size=items)
    return (
        truth,
        np.where(rng.random(items) < rng.random(), truth, rng.integers(classes + 1, size=items)),
        rng,
    )


def compute_sklearn_metrics(truth, pred, weight):
    with warnings.catch_warnings(action="ignore"):
        keywords = {"y_true": truth, "y_pred": pred, "sample_weight": weight}
        precision, recall, f1, _ = sk.precision_recall_fscore_support(**keywords, average="macro")
        return {
            "accuracy": sk.accuracy_score(**keywords),
            "balanced_accuracy": sk.balanced_accuracy_score(**keywords),
            "macro_precision": precision,
            "macro_recall": recall,
            "macro_f1": f1,
            "weighted_f1": sk.f1_score(**keywords, average="weighted"),
            "kappa": sk.cohen_kappa_score(truth, pred, sample_weight=weight),
            "mcc": sk.matthews_corrcoef(**keywords),
        }, sk.precision_recall_fscore_support(**keywords, zero_division=np.nan)[:3]


def get_value(estimate):
    return np.nan if estimate.value is None else estimate.value


@pytest.mark.parametrize("seed", range(36))
def test_point_estimates_match_scikit_learn_and_lie_in_their_intervals(seed):
    truth, pred, rng = generate_labels(seed)
    weight = rng.lognormal(size=len(truth)) if seed % 2 else None
    cluster = rng.integers(9, size=len(truth)) if seed % 3 == 0 else None
    result = relest.metrics(truth, pred, weight=weight, cluster=cluster, labels="exact")
    overall, per_class = compute_sklearn_metrics(truth, pred, weight)
    assert {name: get_value(result.metrics[name]) for name in overall} == pytest.approx(
        overall, nan_ok=True, abs=1e-7
    )
    for name, expected in zip(("precision", "recall", "f1"), per_class, strict=True):
        assert [get_value(getattr(row, name)) for row in result.classes] == pytest.approx(
            expected, nan_ok=True
        )
    estimates = [
        *result.metrics.items(),
        *((name, getattr(row, name)) for row in result.classes for name in ("f1", "npv", "specificity")),
    ]
    for name, estimate in estimates:
        if estimate.value is not None:
            assert METRICS[name].min_value <= estimate.lower <= estimate.value <= estimate.upper <= 1
            assert estimate.upper - estimate.lower > 0.01


def test_class_metrics_are_exact_proportions():
    result = relest.metrics([[231, 27], [32, 54]], matrix=True, positive=0)
    expected = {"sensitivity": (231, 258), "specificity": (54, 86), "ppv": (231, 263), "npv": (54, 81)}
    for name, counts in expected.items():
        assert get_bounds(result.diagnostic[name]) == pytest.approx(
            tuple(stats.binomtest(*counts).proportion_ci())
        )
    jaccard = np.array(stats.binomtest(231, 290).proportion_ci())
    assert get_bounds(result.classes[0].f1) == pytest.approx(2 * jaccard / (1 + jaccard))
    assert result.diagnostic["lr_positive"].value == pytest.approx(231 / 258 / (32 / 86))
    assert result.diagnostic["lr_negative"].value == pytest.approx(27 / 258 / (54 / 86))
    assert (result.commonest.label, result.commonest.error) == ("0", pytest.approx(86 / 344))


def test_undefined_values_are_null_with_a_note():
    result = relest.metrics(["ok"] * 3, ["ok"] * 3).to_dict()
    assert result["metrics"]["kappa"] == {"value": None, "lower": None, "upper": None}
    assert any("kappa is undefined" in note for note in result["notes"])
    perfect = relest.metrics([0, 0, 1, 1], [0, 0, 1, 1], positive=1).to_dict()
    assert perfect["diagnostic"]["lr_positive"]["value"] is None
    assert perfect["diagnostic"]["lr_positive"]["lower"] > 0
    assert any("lr_positive" in note for note in perfect["notes"])


def test_intervals_stay_accurate_for_billions_of_items():
    for scale in (10**9, 10**13):
        result = relest.metrics(np.array([[9, 1], [1, 9]]) * scale, matrix=True)
        for name in ("kappa", "mcc"):
            half_width = 1.96 * 2 * np.sqrt(0.09 / (20 * scale))
            assert result.metrics[name].value == pytest.approx(0.8)
            assert result.metrics[name].upper - 0.8 == pytest.approx(half_width, rel=0.05)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.booleans())
def test_slice_estimates_match_estimates_on_the_subset(seed, clustered):
    rng = np.random.default_rng(seed)
    truth, site, cluster = rng.integers(3, size=150), rng.integers(2, size=150), np.arange(150) // 3
    pred, in_slice = np.where(rng.random(150) < 0.7, truth, rng.integers(3, size=150)), site == 0
    sliced = relest.metrics(truth, pred, by=site, metric=AVERAGES, cluster=cluster if clustered else None)
    subset = relest.metrics(truth[in_slice], pred[in_slice], cluster=cluster[in_slice] if clustered else None)
    (first_slice,) = (row for row in sliced.slices if row.value == "0")
    for name, estimate in first_slice.metrics.items():
        assert estimate.value == pytest.approx(subset.metrics[name].value)
        assert get_bounds(estimate) == pytest.approx(
            get_bounds(subset.metrics[name]), abs=0.04 if clustered else 1e-9
        )


def test_slices_are_sorted_worst_first_with_holm_adjusted_fisher_p_values():
    wrong = {"a": 5, "b": 30, "c": 8, "d": 12}
    is_correct = np.concatenate([np.arange(100) >= k for k in wrong.values()])
    result = relest.metrics(is_correct, by={"site": np.repeat(list(wrong), 100)})
    assert [row.value for row in result.slices] == ["b", "d", "c", "a"]
    tables = (
        [[wrong[row.value], 100 - wrong[row.value]], [55 - wrong[row.value], 245 + wrong[row.value]]]
        for row in result.slices
    )
    p_values = [
        min(2 * min(stats.fisher_exact(table, alternative).pvalue for alternative in ("less", "greater")), 1)
        for table in tables
    ]
    assert [row.p_adjusted for row in result.slices] == pytest.approx(
        multipletests(p_values, method="holm")[1], rel=1e-3
    )
    assert [row.differs for row in result.slices] == [True, False, False, True]


def build_two_sites():
    """Two sites with equal error rates, where recall[sick] is 90% and 30%."""
    cells = {"north": [90, 10, 70, 330], "south": [30, 70, 10, 390]}
    return {
        "y_true": ["sick", "sick", "well", "well"] * 2,
        "y_pred": ["sick", "well", "sick", "well"] * 2,
        "site": np.repeat(list(cells), 4),
        "n_items": np.ravel(list(cells.values())),
    }


@pytest.mark.parametrize(
    ("metric", "worst"),
    [
        ("recall", "south"),
        ("fnr", "south"),
        ("fpr", "north"),
        ("balanced_accuracy", "south"),
        ("lr_negative", "south"),
    ],
)
def test_slices_are_sorted_and_tested_on_the_first_metric(metric, worst):
    assert {row.p_adjusted for row in relest.metrics(build_two_sites(), by="site").slices} == {1}
    result = relest.metrics(build_two_sites(), by="site", metric=[metric, "kappa"], positive="sick")
    assert (result.slices[0].value, [row.differs for row in result.slices]) == (worst, [True, True])
    assert result.slices_tested_on.startswith(metric)
    if metric == "recall":
        fisher = stats.fisher_exact([[90, 10], [30, 70]], "greater").pvalue
        assert np.log(result.slices[0].p_adjusted) == pytest.approx(np.log(4 * fisher), rel=0.01)


def test_slice_with_undefined_metric_is_last_and_untested():
    result = relest.metrics(list("aabbaa"), list("abbaab"), by=list("xxyyzz"), metric="recall[b]")
    assert [(row.value, row.p_adjusted) for row in result.slices] == [("y", None), ("x", None), ("z", None)]


def test_large_slice_is_tested_against_its_complement():
    rng = np.random.default_rng(0)
    site, truth = np.arange(2000) // 200 == 0, rng.integers(3, size=2000)
    pred = np.where(rng.random(2000) < np.where(site, 0.3, 0.2), (truth + 1) % 3, truth)
    subsets = [{"y_true": truth[mask], "y_pred": pred[mask]} for mask in (site, ~site)]
    expected = relest.compare(*subsets, unpaired=True, metric="kappa", confidence=0.975).pairs[0].p_value
    assert relest.metrics(truth, pred, by=site, metric="kappa").slices[0].p_adjusted == pytest.approx(
        2 * expected
    )


@pytest.mark.parametrize("metric", ["macro_f1", "mcc", "precision[0]"])
def test_slice_tests_control_familywise_error_rate(metric):
    rng, rejection_count = np.random.default_rng(0), 0
    for _ in range(15):
        truth = rng.integers(3, size=6000)
        pred = np.where(rng.random(6000) < 0.1, rng.integers(3, size=6000), truth)
        rejection_count += any(
            row.differs for row in relest.metrics(truth, pred, by=np.arange(6000) % 100, metric=metric).slices
        )
    assert rejection_count <= 2


def test_requested_metrics_are_added_to_overall_metrics():
    estimates = relest.metrics(TUMOURS, metric=["fpr", "fnr[malignant]"], positive="malignant").metrics
    assert get_bounds(estimates["fpr[malignant]"]) == pytest.approx(
        tuple(stats.binomtest(4, 179).proportion_ci())
    )
    assert estimates["fnr[malignant]"].value == pytest.approx(2 / 106)


def test_errors_in_one_cluster_do_not_make_a_slice_significant():
    is_correct, site = np.arange(400) >= 20, np.arange(400) // 100
    assert relest.metrics(is_correct, by=site).slices[0].differs
    assert not relest.metrics(is_correct, by=site, cluster=np.arange(400) // 20).slices[0].differs


def test_costs_are_parsed_from_text_mapping_or_file(write_file):
    files = [
        write_file("truth,pred,cost / malignant,benign,20"),
        write_file(",benign,malignant / benign,0,1 / malignant,20,0"),
    ]
    for cost in ("malignant:benign=20", {("malignant", "benign"): 20}, *files):
        assert relest.metrics(TUMOURS, cost=cost).metrics["cost"].value == pytest.approx((2 * 20 + 4) / 285)
    with pytest.raises(relest.InputError, match="Did you mean 'benign'"):
        relest.metrics(TUMOURS, cost="malignant:benigm=20")


def test_cost_interval_accounts_for_unobserved_errors():
    labels = [0, 1] * 50
    cost = relest.metrics(labels, labels, cost="1:0=100").metrics["cost"]
    assert cost.upper == pytest.approx(100 * stats.binomtest(0, 100).proportion_ci().high, rel=0.01)


def test_prevalence_adjustment_matches_bayes_rule_and_reweighting():
    result = relest.metrics(TUMOURS, positive="malignant", prevalence="malignant=2%")
    true_positives, false_positives = 0.02 * 104 / 106, 0.98 * 4 / 179
    assert result.diagnostic["ppv"].value == pytest.approx(
        true_positives / (true_positives + false_positives)
    )
    truth, pred = np.array([0] * 5 + [1] * 3 + [2] * 4), np.array([0, 0, 0, 1, 2, 1, 1, 0, 2, 2, 2, 1])
    distribution = np.array([0.7, 0.1, 0.2])
    result = relest.metrics(truth, pred, prevalence=dict(enumerate(distribution)))
    overall, (precision, _, f1) = compute_sklearn_metrics(
        truth, pred, (distribution / np.bincount(truth))[truth]
    )
    assert {name: result.metrics[name].value for name in overall} == pytest.approx(overall)
    assert [(row.precision.value, row.f1.value) for row in result.classes] == pytest.approx(
        np.c_[precision, f1]
    )


def test_ppv_interval_at_low_prevalence_accounts_for_unobserved_false_positives():
    labels = [0, 1] * 100
    assert relest.metrics(labels, labels, positive=1, prevalence="1=0.1%").diagnostic["ppv"].lower < 0.03


def test_confusion_matrix_of_20000_classes_is_sparse():
    truth = np.arange(60_000) % 20_000
    result = relest.metrics(truth, np.where(np.arange(60_000) < 20_000, (truth + 1) % 20_000, truth))
    assert (len(result.confusion), result.metrics["macro_f1"].value) == (40_000, pytest.approx(2 / 3))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prevalence": "malignant=60%,benign=60%"}, "add up"),
        ({"prevalence": "malign=2%"}, "Unknown class"),
        ({"positive": "ill"}, "Unknown class"),
        ({"cost": "benign:malignant=-1"}, "from 0"),
        ({"metric": "cost"}, "Pass cost="),
        ({"by": "size", "metric": "recall"}, "needs a class"),
        ({"cluster": "size", "interval": "wilson"}, "independent items"),
    ],
)
def test_invalid_options_are_rejected(options, cause):
    with pytest.raises(relest.InputError, match=cause):
        relest.metrics(TUMOURS, **options)


@pytest.mark.parametrize("metric", ["ppv", "error"])
@pytest.mark.parametrize(
    ("first", "second", "differs"),
    [((800, 200, 10, 190), (160, 40, 50, 950), False), ((900, 100, 100, 100), (90, 10, 10, 990), True)],
)
def test_slice_tests_use_the_adjusted_prevalence(metric, first, second, differs):
    truth, pred = (np.repeat(labels * 2, first + second) for labels in ([1, 1, 0, 0], [1, 0, 1, 0]))
    site = np.repeat(["a", "b"], [sum(first), sum(second)])
    result = relest.metrics(truth, pred, by=site, positive=1, metric=metric, prevalence="5%")
    assert [row.differs for row in result.slices] == [differs] * 2
