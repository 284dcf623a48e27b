"""The sample size, in items or clusters, at which common tasks reach 80% power."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import optimize, special, stats

from benchmarks.calibration import exact
from benchmarks.calibration.coverage import build_evaluations
from benchmarks.calibration.populations import build_population
from benchmarks.calibration.sampling import draw_sample
from benchmarks.calibration.settings import Setting
from relest.counts import Clusters, Counts, Factor, Weights, merge_cells
from relest.stats.inference import FORECAST_Z
from relest.stats.metrics.base import MetricSettings
from relest.stats.metrics.registry import METRICS

POWER = 0.8


def _build_counts(draw, errors, **count_fields):
    """Return each model's `Counts`, from each item's draw index and a boolean array per model."""
    n, slices = np.ones(len(draw), int), {"draw": Factor([""] * (draw[-1] + 1), draw)}
    return merge_cells([Counts(n, wrong, slices=slices, **count_fields) for wrong in errors])


def _make_cluster_design(sample_sizes, error_rates, shared_sd, model_sd=0.0):
    """A cluster's logit error has a normal random effect shared by all models, and another per model."""
    quantiles = np.hypot(shared_sd, model_sd) * special.ndtri((np.arange(1000) + 0.5) / 1000)

    def solve_intercept(error):
        return optimize.brentq(lambda logit: special.expit(logit + quantiles).mean() - error, -20, 20)

    intercepts = [solve_intercept(error) for error in error_rates]

    def sample_counts(size, draw_count, rng):
        cluster_count = draw_count * size
        cluster = np.repeat(np.arange(cluster_count), sample_sizes(cluster_count, rng))
        shared_effect, errors = shared_sd * rng.normal(size=cluster_count), []
        for intercept in intercepts:
            rates = special.expit(intercept + shared_effect + model_sd * rng.normal(size=cluster_count))
            errors.append(rng.random(len(cluster)) < rates[cluster])
        return _build_counts(cluster // size, errors, cluster=Clusters(cluster % size, np.ones(size, int)))

    return sample_counts


def _sample_scan_counts(cluster_count, rng):
    return np.minimum(rng.geometric(1 / 4, cluster_count), 20)


def _sample_lognormal_sizes(cluster_count, rng):
    return np.ceil(4 * rng.lognormal(0, 0.98, cluster_count)).astype(int)


def _make_weighted_design(sigma, only_a_rate, only_b_rate):
    def sample_counts(size, draw_count, rng):
        uniform = rng.random(draw_count * size)
        weights = Weights.from_uniform(1, rng.lognormal(0, sigma, len(uniform)))
        errors = [uniform < 0.1 + only_a_rate, (uniform < 0.1) | (uniform > 1 - only_b_rate)]
        return _build_counts(np.arange(len(uniform)) // size, errors, weights=weights)

    return sample_counts


def _make_iid_design(setting):
    def sample_counts(size, draw_count, rng):
        sized = replace(setting, unit_count=size)
        return draw_sample(sized, build_population(sized), draw_count, rng).build_counts("labels", (0, 1))

    return sample_counts


def _sample_leaderboard(size, draw_count, rng):
    """All errors are in 20% of the items, where the best model's error is 50% and 19 others' is 64.5%."""
    draw = np.repeat(np.arange(draw_count), rng.binomial(size, 0.2, draw_count))
    return _build_counts(draw, [rng.random(len(draw)) < error for error in [0.5] + [0.645] * 19])


def _compute_t_bounds(estimate, tail_probability, size):
    """Student's t bounds. The forecast margin for a very large sample gives the standard error."""
    multiplier = np.full(estimate.value.shape, 1e12)
    standard_error = estimate.compute_margins(0.5, multiplier)[1] * np.sqrt(multiplier) / FORECAST_Z
    margin = stats.t.isf(tail_probability, size - 1) * standard_error
    return estimate.value - margin, estimate.value + margin


def _is_b_better(metric_name, models, compute_bounds):
    metric = METRICS[metric_name]
    lower, upper = compute_bounds(metric.compare_paired(models, [(0, 1)], None).difference, 0.025)
    return lower > 0 if metric.higher_is_better else upper < 0


def _is_gate_passed(models, compute_bounds):
    return compute_bounds(METRICS["error"].evaluate(models[0]), 0.05)[1] <= 0.12


def _is_best_identified(models, compute_bounds):
    contrast = METRICS["error"].compare_paired(models, [(0, index) for index in range(1, len(models))], None)
    return ((contrast.difference.value > 0) & (contrast.compute_p_values() < 0.05)).all(axis=0)


@dataclass(frozen=True)
class Task:
    design: Callable  # (size, draw_count, rng) -> each model's counts
    is_success: Callable  # (models, compute_bounds) -> one boolean per draw
    max_size: int  # the calibration fails if relest needs more
    draw_count: int = 1000

    def simulate_power(self, size, rng, *, use_t_interval=False):
        def compute_bounds(estimate, tail_probability):
            if use_t_interval:
                return _compute_t_bounds(estimate, tail_probability, size)
            return estimate.compute_bounds(tail_probability)

        models = build_evaluations(self.design(size, self.draw_count, rng), MetricSettings())
        return self.is_success(models, compute_bounds).mean()

    def find_required_size(self, *, use_t_interval=False):
        """Iterate with the slope d probit(power) / d log(size) ≈ 2, and average the last four iterates."""
        rng, log_sizes = np.random.default_rng(0), [np.log(self.max_size)]
        for _ in range(7):
            power = self.simulate_power(round(np.exp(log_sizes[-1])), rng, use_t_interval=use_t_interval)
            step = (special.ndtri(POWER) - special.ndtri(np.clip(power, 0.1, 0.99))) / 2
            log_sizes.append(log_sizes[-1] + step)
        return round(np.exp(np.mean(log_sizes[4:])))


_has_b_lower_error = partial(_is_b_better, "error")
SIMULATED_TASKS = {
    "Paired, questions with 8 trials, difference of 3.7 points": Task(
        _make_cluster_design(lambda count, rng: np.full(count, 8), (0.35, 0.313), 2.8),
        _has_b_lower_error,
        max_size=190,
    ),
    "Paired, patients with 1 to 20 scans, difference of 4.3": Task(
        _make_cluster_design(_sample_scan_counts, (0.15, 0.107), 1.5, 0.75), _has_b_lower_error, max_size=352
    ),
    "Paired, lognormal cluster sizes, difference of 4.2": Task(
        _make_cluster_design(_sample_lognormal_sizes, (0.15, 0.108), 1.5, 0.75),
        _has_b_lower_error,
        max_size=696,
    ),
    "Paired, lognormal weights, difference of 6": Task(
        _make_weighted_design(1.02, 0.078, 0.018), _has_b_lower_error, max_size=930
    ),
    "`--max-error 12%` at 8%, patients with 1 to 20 scans": Task(
        _make_cluster_design(_sample_scan_counts, (0.08,), 1.4), _is_gate_passed, max_size=321
    ),
    "Paired MCC, two classes, 8% minority": Task(
        _make_iid_design(Setting(zipf_exponent=3.5, error=0.05, fix_rate=0.4, regression_rate=0.005)),
        partial(_is_b_better, "mcc"),
        max_size=1250,
    ),
    "Paired macro-F1, 100 declared long-tailed classes": Task(
        _make_iid_design(
            Setting(class_count=100, zipf_exponent=1, error=0.25, fix_rate=0.11, regression_rate=0.0095)
        ),
        partial(_is_b_better, "macro_f1"),
        max_size=3600,
        draw_count=300,
    ),
}
LEADERBOARD = Task(_sample_leaderboard, _is_best_identified, max_size=2054)


def compute_sequential_sizes():
    """Map each sequential gate, tested after every item, to (required size, maximum allowed size)."""
    single = exact.compute_sequential_pass_probabilities(0.05, 0.025, 1500)
    baseline = exact.compute_sequential_baseline_pass_probabilities(0.02, 0.01, 0.01, 1000)
    single_size, baseline_size = (1 + int(np.searchsorted(cdf, POWER)) for cdf in (single, baseline))
    return {
        "`--sequential --max-error 5%` at 2.5%": (single_size, 720),
        "`--sequential --baseline --margin 2%`, 2% disagree": (baseline_size, 774),
    }
