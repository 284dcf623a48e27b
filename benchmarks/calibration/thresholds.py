"""The rate at which `threshold` selects a threshold that violates its rule in the population."""

import numpy as np

from benchmarks.calibration.populations import build_population
from benchmarks.calibration.sampling import draw_sample, take_census
from benchmarks.calibration.settings import draw_settings
from relest.stats.threshold_search import ThresholdConstraint, ThresholdSearch

DESIGNS = ("independent", "clusters", "weights", "clusters, weights")
REPLICATION_COUNTS = (60, 400)  # the second for a rate above 5%
RULES = {
    "recall >= 80%": [ThresholdConstraint("recall", 0.2)],
    "specificity >= 90%": [ThresholdConstraint("specificity", 0.1)],
    "precision >= 70%": [ThresholdConstraint("precision", 0.3)],
}


def draw_threshold_settings(seed, count_per_design):
    """Return the first settings of each design with two classes, no rare minority, and 100 units or more."""
    settings = [
        setting
        for setting in draw_settings(seed, 300 * count_per_design)
        if setting.class_shape == "binary" and setting.unit_count >= 100
    ]
    return [
        setting
        for design in DESIGNS
        for setting in [setting for setting in settings if setting.design == design][:count_per_design]
    ]


def measure_violations(setting, rules, replication_count):
    """Map each rule to the rates at which (any threshold, a threshold that violates it) is selected."""
    population, rng = build_population(setting), np.random.default_rng([setting.seed, replication_count])
    true_bins = ThresholdSearch(*take_census(setting, population).build_counts("scores", [0])).bins
    true_error_rates = {
        "recall": 1 - true_bins.true_positives / true_bins.total_positives,
        "specificity": true_bins.false_positives / true_bins.total_negatives,
        "precision": true_bins.false_positives / true_bins.predicted_positives,
    }
    totals = {rule: np.zeros(2) for rule in rules}
    for _ in range(replication_count if rules else 0):
        search = ThresholdSearch(*draw_sample(setting, population, 1, rng).build_counts("scores", [0]))
        for rule in rules:
            bin_index = search.select_bin(RULES[rule], 0.05)
            if bin_index is None:
                continue
            true_index = np.searchsorted(-true_bins.low, -search.bins.low[bin_index])
            is_violated = any(
                true_error_rates[constraint.metric][true_index] > constraint.max_error_rate
                for constraint in RULES[rule]
            )
            totals[rule] += (1, is_violated)
    return {rule: total / replication_count for rule, total in totals.items()}


def simulate_thresholds(setting):
    """Measure every rule, and remeasure high violation rates on new replications."""
    rates = measure_violations(setting, RULES, REPLICATION_COUNTS[0])
    rules = [rule for rule, (_, violation_rate) in rates.items() if violation_rate > 0.05]
    return rates | measure_violations(setting, rules, REPLICATION_COUNTS[1])
