"""The approximate interval, against its definition and SciPy's Pearson III distribution."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics as sklearn_metrics

import relest
from relest.counts import Clusters, Counts, JudgeVerdicts, Labels, Weights
from relest.stats.jackknife import EffectSums
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.registry import METRICS
from relest.stats.numerics import compute_pearson3_isf, compute_pearson3_sf
from tests.helpers import get_bounds

RNG = np.random.default_rng(0)
CLUSTER, TRUTH, WEIGHT = np.arange(240) // 6, RNG.integers(8, size=240), RNG.lognormal(0, 0.5, 240)
PRED = np.where(RNG.random(240) < 0.3, RNG.integers(8, size=240), TRUTH)


def build_evaluation(judge=None, prevalence=None):
    counts = Counts(
        np.ones(240, int),
        PRED != TRUTH,
        Labels("abcdefgh", TRUTH, PRED),
        cluster=Clusters(CLUSTER, np.ones(40, int)),
        weights=Weights.from_uniform(1, WEIGHT),
        judge=judge,
    )
    return Evaluation(counts, MetricSettings(prevalence=prevalence))


def compute_leave_one_out_effects(compute_metric):
    return [compute_metric(WEIGHT) - compute_metric(WEIGHT * (code != CLUSTER)) for code in range(40)]


@pytest.mark.parametrize("tail_probability", [0.25, 0.025, 1e-6])
def test_pearson3_functions_match_scipy(tail_probability):
    skewness = np.array([-2, -0.3, -0.005, 0, 0.009, 0.011, 1, 2])
    quantiles = compute_pearson3_isf(tail_probability, skewness)
    assert quantiles == approx(stats.pearson3.isf(tail_probability, skewness), rel=1e-5)
    assert compute_pearson3_sf(quantiles, skewness) == approx(tail_probability, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "function", "options"),
    [
        ("accuracy", sklearn_metrics.accuracy_score, {}),
        ("f1", sklearn_metrics.f1_score, {"labels": [0], "average": "macro"}),
        ("macro_f1", sklearn_metrics.f1_score, {"average": "macro"}),
        ("mcc", sklearn_metrics.matthews_corrcoef, {}),
    ],
)
def test_unit_effects_equal_scikit_learn_without_each_cluster(name, function, options):
    effects = METRICS[name].compute_effects(build_evaluation(), 0 if name == "f1" else None).effects
    assert effects == approx(
        compute_leave_one_out_effects(lambda w: function(TRUTH, PRED, sample_weight=w, **options))
    )


@pytest.mark.parametrize("has_judge", [True, False], ids=["judge", "prevalence"])
def test_stratified_unit_effects_equal_reweighting_without_each_cluster(has_judge):
    stratum = np.arange(240) % 2 if has_judge else TRUTH
    is_labeled, prevalence = (np.arange(240) % 5 < 2) | (not has_judge), np.arange(1, 9) / 36

    def compute_error(weights):
        losses, labeled = (np.bincount(stratum, weights * is_labeled * x) for x in (PRED != TRUTH, 1))
        return np.average(
            losses / labeled, weights=np.bincount(stratum, weights) if has_judge else prevalence
        )

    model = (
        build_evaluation(JudgeVerdicts(1.0 * stratum, is_labeled))
        if has_judge
        else build_evaluation(None, prevalence)
    )
    assert METRICS["error"].compute_effects(model, None).effects == approx(
        compute_leave_one_out_effects(compute_error)
    )


@pytest.mark.parametrize("name", ["precision", "recall", "f1", "specificity", "npv"])
def test_sparse_class_table_matches_each_class_alone(name):
    model, metric = build_evaluation(), METRICS[name]
    for index in range(8):
        expected = (
            EffectSums.from_effects(metric.compute_effects(model, index)).estimate().compute_margins(0.025)
        )
        assert np.ravel(metric.evaluate(model, index).compute_margins(0.025)) == approx(
            np.ravel(expected), rel=1e-3
        )


def test_absent_class_may_fill_a_whole_unseen_cluster():
    labels, cluster = np.arange(1000) // 10 % 2, np.arange(1000) // 10
    result = relest.metrics(labels, labels, cluster=cluster, classes="0,1,2", metric="npv[2]")
    assert result.metrics["npv[2]"].lower == approx(0.025 ** (1 / 100), abs=0.001)


@pytest.mark.parametrize("interval", [None, "jackknife"])
def test_clustered_error_bounds_follow_the_documented_steps(interval):
    rng = np.random.default_rng(1)
    sizes = rng.integers(1, 30, 80)
    errors = rng.binomial(sizes, rng.beta(1, 9, 80))
    total, value, expected = sizes.sum(), errors.sum() / sizes.sum(), []
    effects = value - (errors.sum() - errors) / (total - sizes)
    slopes = np.array([value, 1 - value]) / (total + 2)
    rho = max((np.maximum(sign * effects, 0) ** 3).sum() for sign in (-1, 1)) / (
        effects**2 @ sizes * slopes.max()
    )
    fraction = rho + (1 - rho) * 0.5 ** ((effects**2).sum() ** 2 / (effects**4).sum())
    for sign, slope in zip((-1, 1), slopes, strict=True):
        u, size = sign * effects, slope * (sizes**3).sum() / (sizes**2).sum()
        c = max(slope, fraction * size)
        variance = (u**2).sum() + c**2
        quantile = stats.pearson3.isf(0.025, 2 * ((u**3).sum() + c**3) / variance**1.5)
        margin = max(u.sum(), 0) + c + np.sqrt(variance) * quantile
        expected.append(value + sign * max(margin, 0 if interval else -np.log(0.025) * size))
    cluster, frequency = np.tile(np.arange(80), 2), np.append(errors, sizes - errors)
    result = relest.estimate(np.arange(160) >= 80, cluster=cluster, frequency=frequency, interval=interval)
    assert get_bounds(result.confidence) == approx(expected)
