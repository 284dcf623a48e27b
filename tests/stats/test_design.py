"""Pooling the weights of a cell, or identical clusters, must not change any statistic."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relest
from relest.api import inputs
from relest.counts import Clusters, Counts, Factor, Labels, Weights, merge_cells
from relest.io.types import EvaluationData
from relest.stats.design import SamplingDesign
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.registry import METRICS
from relest.stats.units import fit_two_point_weights
from tests.helpers import get_bounds


def pool_into_cell(weights):
    return Weights.from_uniform(1, weights).pool_groups(np.zeros(len(weights), int), 1)


@given(st.lists(st.floats(0.01, 1000), min_size=1, max_size=30))
def test_two_point_weights_match_moments_and_exceed_only_an_upper_bound(weights):
    weights = np.array(weights)
    sums, cell = [(weights**power).sum() for power in range(4)], pool_into_cell(weights)
    for cubes in (cell.cubes, cell.maximum * cell.squares):
        _, multiplicity, weight = fit_two_point_weights(np.array([len(weights)]), replace(cell, cubes=cubes))
        moments = [multiplicity @ weight**power for power in range(4)]
        assert moments[:3] == pytest.approx(sums[:3])
        assert sums[3] * (1 - 1e-6) <= moments[3] <= cubes[0] * (1 + 1e-6)
        assert multiplicity.min() > 0.999 and 0 < weight.min() <= weight.max() <= weights.max() * (1 + 1e-6)


@pytest.mark.parametrize("name", ["error", "mcc"])
@pytest.mark.parametrize("seed", range(4))
def test_pooled_weights_match_item_weights_in_paired_interval(name, seed):
    rng = np.random.default_rng(seed)
    truth, weights = rng.integers(2, size=600), Weights.from_uniform(1, rng.lognormal(size=600))
    preds = [np.where(rng.random(600) < error, 1 - truth, truth) for error in (0.15, 0.08)]
    unpooled_models = [
        Counts(np.ones(600, int), pred != truth, Labels("ab", truth, pred), weights=weights) for pred in preds
    ]
    unpooled, pooled = (
        np.ravel(
            METRICS[name]
            .compare_paired([Evaluation(model, MetricSettings()) for model in models], [(0, 1)], None)
            .difference.compute_margins(0.025)
        )
        for models in (unpooled_models, merge_cells(unpooled_models))
    )
    assert pooled == pytest.approx(unpooled, rel=0.06)


def make_clustered_models(multiplicity, *, pool, weighted):
    """Return two models on distinct clusters, each repeated `multiplicity` times. The last code is unused."""
    rng = np.random.default_rng(0)
    kind = np.repeat(np.arange(len(multiplicity)), rng.integers(1, 7, len(multiplicity)))
    truth, site, weight = (
        rng.integers(3, size=len(kind)),
        rng.integers(2, size=len(kind)),
        rng.lognormal(size=len(kind)),
    )
    preds = [
        np.where(rng.random(len(kind)) < error, rng.integers(4, size=len(kind)), truth)
        for error in (0.5, 0.2)
    ]
    item = np.repeat(np.arange(len(kind)), multiplicity[kind])
    copy = np.concatenate([np.arange(times) for times in multiplicity[kind]])
    codes = kind[item] if pool else (np.cumsum(multiplicity) - multiplicity)[kind[item]] + copy
    shared = {
        "slices": {"site": Factor("xy", site[item])},
        "cluster": Clusters(codes, np.append(multiplicity if pool else np.ones(multiplicity.sum(), int), 0)),
        "weights": Weights.from_uniform(1, weight[item]) if weighted else None,
    }
    ones = np.ones(len(item), int)
    return merge_cells(
        [
            Counts(ones, (pred != truth)[item], Labels("abc", truth[item], pred[item]), **shared)
            for pred in preds
        ]
    )


def extract_numbers(content):
    if isinstance(content, dict | list):
        values = content.values() if isinstance(content, dict) else content
        return [number for value in values for number in extract_numbers(value)]
    return [] if isinstance(content, str) else [np.nan if content is None else float(content)]


@pytest.mark.parametrize("weighted", [False, True])
def test_pooled_clusters_match_unpooled_clusters_in_all_results(monkeypatch, weighted):
    def run_all_commands(pool):
        models = make_clustered_models(np.arange(20) % 4 * 3 + 1, pool=pool, weighted=weighted)

        def load_inputs(named, *_):
            return [EvaluationData(["old", "new"][: len(named)], models[: len(named)])]

        monkeypatch.setattr(inputs, "load_inputs", load_inputs)
        cost = {"cost": "a:b=5"}
        results = [
            relest.estimate("a.csv", interval="korn-graubard", regions="errors"),
            relest.metrics("a.csv", positive="a", prevalence="a=5%", **cost),
            *(relest.metrics("a.csv", metric=name, positive="a") for name in ("error", "mcc", "specificity")),
            *(
                relest.compare("a.csv", "b.csv", metric=name)
                for name in ("error", "macro_f1", "npv[a]", "fpr[b]")
            ),
            relest.compare("a.csv", "b.csv", metric="cost", **cost),
            relest.gate("b.csv", baseline="a.csv", require=["recall[*] >= 0.8", "kappa >= 0.7"]),
        ]
        return extract_numbers([result.to_dict() for result in results])

    assert run_all_commands(pool=True) == pytest.approx(run_all_commands(pool=False), rel=1e-5, nan_ok=True)


def test_mcc_interval_is_invariant_to_cluster_size_scale():
    truth, pred, cluster = np.arange(40) % 2, np.arange(40) % 3 % 2, np.arange(40) // 3
    small, large = (
        relest.metrics(truth, pred, cluster=cluster, frequency=np.full(40, n)) for n in (1, 10**12)
    )
    assert get_bounds(large.metrics["mcc"]) == pytest.approx(get_bounds(small.metrics["mcc"]), rel=1e-3)


def test_error_free_clusters_get_the_rule_of_three_at_their_typical_size():
    sizes = np.array([1] * 30 + [3] * 10 + [10])
    interval = relest.estimate(np.ones(70), cluster=np.repeat(np.arange(len(sizes)), sizes)).confidence
    typical_size = (sizes**3).sum() / (sizes**2).sum()
    assert get_bounds(interval) == pytest.approx((0, -np.log(0.025) * typical_size / (70 + 2)))


def test_specificity_margin_sums_the_other_classes_of_a_cluster():
    labels = np.arange(120) % 3
    interval = relest.metrics(labels, labels, cluster=np.arange(120) // 6).classes[0].specificity
    assert interval.lower == pytest.approx(1 + np.log(0.025) * 4 / (80 + 2))


@pytest.mark.parametrize(("other_weights", "expected"), [([10], 1), ([2, 10], 9.69)])
def test_slice_inherits_the_overall_item_weight_unless_weights_are_set_by_slice(other_weights, expected):
    n, weight = np.array([7, *[100] * len(other_weights)]), np.array([1.0, *other_weights])
    slices = {"site": Factor("xy", np.minimum(np.arange(len(n)), 1))}
    design = SamplingDesign(Counts(n, n < 0, slices=slices, weights=Weights.from_uniform(n, weight)))
    assert design.item_weights[0, 0] == pytest.approx(expected, abs=0.01)
