"""The quick part of `make calibration`."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from benchmarks.calibration import coverage, exact, sample_size, tasks, thresholds, unsampled
from benchmarks.calibration.coverage import Request
from benchmarks.calibration.populations import build_population
from benchmarks.calibration.sampling import draw_sample
from benchmarks.calibration.settings import DESIGNS, Setting, draw_settings


@pytest.mark.parametrize("method", ["clopper-pearson", "blaker", "anytime"])
def test_exact_intervals_have_nominal_coverage(method):
    assert exact.compute_proportion_coverage(method, sizes=(30, 100))[0].min() >= 0.95 - 1e-9


def test_exact_rules_control_false_pass_rate():
    lowest_coverage, baseline = exact.compute_paired_worst_case(sizes=(30, 100))
    assert lowest_coverage >= 0.95
    assert max(baseline, exact.compute_max_false_pass_rate(sizes=(30, 59, 93, 1000))) <= 0.05
    assert 0.03 < exact.compute_sequential_pass_probabilities(0.05, 0.05, 2000)[-1] <= 0.05
    assert 0.02 < exact.compute_sequential_baseline_pass_probabilities(0.02, 0.001, 0.021, 600)[-1] <= 0.05


def test_unpaired_interval_covers_with_unequal_sample_sizes():
    assert exact.compute_unpaired_min_coverage(sizes=((30, 300),)) >= 0.94


def test_true_values_match_sklearn():
    setting = Setting("clusters, weights", 50, class_count=3)
    population = build_population(setting)
    requests = [Request("one model", "labels", "balanced_accuracy"), Request("paired", "scores", "auc")]
    truth, weights = population.truth, population.item_weights
    old, new = (roc_auc_score(truth == 2, scores, sample_weight=weights) for scores in population.scores)
    expected = [balanced_accuracy_score(truth, population.preds[0], sample_weight=weights), new - old]
    assert list(coverage.compute_true_values(setting, requests).values()) == pytest.approx(expected)


@pytest.mark.parametrize("is_stratified", [False, True])
def test_weighted_samples_represent_the_population(is_stratified):
    setting = Setting("clusters, weights", 50, size_sd=0.5, weighting="by class", is_stratified=is_stratified)
    population = build_population(setting)
    sample = draw_sample(setting, population, 400, np.random.default_rng(0))
    actual = np.average(population.truth[sample.items], weights=sample.design.weights.total)
    assert actual == pytest.approx(population.truth.mean(), abs=0.02)


@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_cover_in_random_settings(design):
    candidates = [setting for setting in draw_settings(0, 40) if setting.design == design]
    setting = min(candidates, key=lambda setting: setting.item_count)
    requests = [request for request in coverage.list_requests(setting) if request.declares_classes]
    results = coverage.simulate_setting(setting, requests[::7], [60])
    assert results
    assert [result for result in results if not result.meets_targets] == []


@pytest.mark.parametrize(("output", "metric"), [("labels", "error"), ("scores", "auc")])
def test_paired_intervals_cover_rare_cluster_failures(output, metric):
    setting = Setting("clusters", 60, error=0.02, fix_rate=0.02, failure_rate=0.02, failing_models=(1,))
    (result,) = coverage.simulate_setting(setting, [Request("paired", output, metric)], [300])
    assert result.coverage >= coverage.MIN_COVERAGE


@pytest.mark.parametrize("description", list(unsampled.CASES)[2:4])
def test_declaring_an_absent_class_restores_coverage(description):
    undeclared, declared = unsampled.simulate_case(description, 300)
    assert undeclared < coverage.MIN_COVERAGE <= declared


@pytest.mark.parametrize("design", ["independent", "clusters, weights"])
def test_selected_thresholds_rarely_violate_their_rules(design):
    setting = Setting(design, 200, score_shift=2.3, cluster_size=2, effect_sd=2, weight_ratio=3)
    for selection_rate, violation_rate in thresholds.measure_violations(
        setting, list(thresholds.RULES)[::2], 24
    ).values():
        assert selection_rate > 0.5 and violation_rate <= 0.125


@pytest.mark.parametrize("name", list(tasks.SIMULATED_TASKS)[::3])
def test_standard_tasks_reach_power_at_target_size(name):
    task = tasks.SIMULATED_TASKS[name]
    assert (
        tasks.Task(task.design, task.is_success, task.max_size, 500).simulate_power(
            task.max_size, np.random.default_rng(0)
        )
        > 0.78
    )


@pytest.mark.parametrize("name", list(sample_size.RULES)[::4])
def test_forecast_size_gives_about_80_percent_power(name):
    assert (
        0.75
        < sample_size.simulate_power_at_forecast_size(*sample_size.RULES[name], replication_count=1000)
        < 0.92
    )
