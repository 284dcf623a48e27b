"""Coverage, false-pass rate and width of every metric in one setting, by seeded simulation."""

from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from benchmarks.calibration.populations import build_population
from benchmarks.calibration.sampling import draw_sample, split_by_observed_classes, take_census
from benchmarks.calibration.settings import Setting
from relest.api.metric_specs import find_metric
from relest.stats.metrics.base import CostMatrix, Evaluation, MetricSettings
from relest.stats.metrics.classification import Average, LikelihoodRatio
from relest.stats.metrics.registry import METRICS

MIN_COVERAGE, MAX_FALSE_PASS_RATE = 0.935, 0.065
# A result that misses a target is measured again on the next number of new replications.
REPLICATION_COUNTS = (100, 500, 2000)
_MAX_BATCH_ITEMS = 400_000  # bounds the memory
_COMPLEMENT_METRICS = ("accuracy", "fpr", "fnr")  # their bounds are 1 minus those of another metric


class Request(NamedTuple):
    """One interval to measure."""

    analysis: str  # "one model", "paired", "unpaired" or "prevalence"
    output: str  # see `Sample.build_counts`
    metric: str
    class_index: int | None = None
    declares_classes: bool = True


@dataclass(frozen=True)
class CoverageResult:
    setting: Setting
    request: Request
    replication_count: int  # in which the interval is defined
    coverage: float
    false_pass_rate: float  # of a rule whose limit is the true value, in all replications
    width: float  # the median, relative to the central 95% range of the estimates

    @property
    def shortfall(self):
        """The distance to the worse of the two targets, in Monte Carlo standard errors."""
        standard_error = np.sqrt(MIN_COVERAGE * (1 - MIN_COVERAGE) / max(self.replication_count, 1))
        return max(MIN_COVERAGE - self.coverage, self.false_pass_rate - MAX_FALSE_PASS_RATE) / standard_error

    @property
    def meets_targets(self):
        return self.shortfall <= 3


def build_evaluations(models, metric_settings):
    """Wrap each model's `Counts`, treating every slice as a separate test set."""
    return [Evaluation(counts, metric_settings, separate=True) for counts in models]


def build_metric_settings(setting, analysis):
    """Return the costs of `setting`, and its prevalence if that is the `analysis`."""
    class_count, minority = build_population(setting).class_count, setting.minority_prevalence
    prevalence = np.append(np.full(class_count - 1, (1 - minority) / (class_count - 1)), minority)
    costs = CostMatrix({(class_count - 1, 0): setting.max_cost}, class_count)
    return MetricSettings(costs=costs, prevalence=prevalence if analysis == "prevalence" else None)


def list_requests(setting):
    """List every metric. A class metric is measured on the most and the least frequent class."""
    last_class, requests = build_population(setting).class_count - 1, []
    for analysis in filter(None, ("one model", "paired", setting.extra_analysis)):
        is_difference = analysis in ("paired", "unpaired")
        for name, metric in METRICS.items():
            if name in _COMPLEMENT_METRICS or (is_difference and isinstance(metric, LikelihoodRatio)):
                continue
            request = Request(analysis, "labels" if metric.requires_predictions else "scores", name)
            indices = (0, last_class) if metric.per_class else [None]
            requests += [request._replace(class_index=index) for index in indices]
            if isinstance(metric, Average) and analysis in ("one model", "paired"):
                requests.append(request._replace(declares_classes=False))
        if analysis != "prevalence":
            requests.append(Request(analysis, "credit", "error"))
        if setting.design == "clusters" and not setting.size_sd and analysis != "prevalence":
            requests += [Request(analysis, "labels", name) for name in ("pass@2", "pass^2")]
    return requests


def estimate_metric(request, models):
    """Return the estimate for one model, or for the difference of two."""
    metric = find_metric(request.metric)
    if request.analysis == "paired":
        return metric.compare_paired(models, [(0, 1)], request.class_index).difference
    if request.analysis == "unpaired":
        return metric.compare_unpaired(models, [(0, 1)], [request.class_index] * 2).difference
    return metric.evaluate(models[0], request.class_index)


def _get_model_indices(analysis):
    return (0, 1) if analysis in ("paired", "unpaired") else (0,)


def estimate_replications(setting, request, replication_count, rng):
    """Return the estimates of one model, or of paired models, with one value for each replication."""
    indices = _get_model_indices(request.analysis)
    sample = draw_sample(setting, build_population(setting), replication_count, rng, indices)
    counts = sample.build_counts(request.output, indices)
    return estimate_metric(
        request, build_evaluations(counts, build_metric_settings(setting, request.analysis))
    )


def compute_true_values(setting, requests):
    """Map each request that the design supports to the value on the whole population."""
    census, values = take_census(setting, build_population(setting)), {}
    example = draw_sample(setting, census.population, 1, np.random.default_rng(0))

    @cache
    def evaluate_sample(is_census, output, model_index, settings_analysis):
        counts = (census if is_census else example).build_counts(output, [model_index])
        return build_evaluations(counts, build_metric_settings(setting, settings_analysis))[0]

    for request in requests:
        metric, analysis = (
            find_metric(request.metric),
            "prevalence" if request.analysis == "prevalence" else None,
        )
        if metric.is_applicable(evaluate_sample(False, request.output, 0, analysis)):
            first, *second = (
                metric.evaluate(
                    evaluate_sample(True, request.output, index, analysis), request.class_index
                ).value[0]
                for index in _get_model_indices(request.analysis)
            )
            values[request] = second[0] - first if second else first
    return {request: value for request, value in values.items() if np.isfinite(value)}


def _simulate_bounds(setting, requests, replication_count, rng):
    """Yield each request with rows of the value, the two-sided bounds and the one-sided bounds."""
    population = build_population(setting)
    for analysis, analysis_requests in groupby(
        sorted(requests, key=lambda item: item[:2]), lambda item: item.analysis
    ):
        indices, metric_settings = _get_model_indices(analysis), build_metric_settings(setting, analysis)
        samples = [
            (draw_sample(setting, population, replication_count, rng, sample_indices), sample_indices)
            for sample_indices in ([(0,), (1,)] if analysis == "unpaired" else [indices])
        ]
        for output, output_requests in groupby(analysis_requests, lambda item: item.output):
            counts = [model for sample, models in samples for model in sample.build_counts(output, models)]
            batches = {True: [build_evaluations(counts, metric_settings)]}
            for request in output_requests:
                if request.declares_classes not in batches:
                    subsets = list(split_by_observed_classes(counts))
                    is_complete = len(subsets[0][0].labels.classes) == population.class_count
                    batches[False] = (
                        batches[True]
                        if is_complete
                        else [build_evaluations(subset, MetricSettings()) for subset in subsets]
                    )
                for models in batches[request.declares_classes]:
                    estimate = estimate_metric(request, models)
                    rows = (estimate.value, *estimate.compute_interval(0.95), *estimate.compute_bounds(0.05))
                    yield request, np.reshape(rows, (5, -1))


def _summarize_bounds(setting, request, rows, true_value):
    value, lower, upper, gate_lower, gate_upper = rows[:, ~np.isnan(rows[1])]
    if not len(value):  # an undefined interval cannot miss
        return CoverageResult(setting, request, 0, 1.0, 0.0, np.nan)
    coverage = ((lower <= true_value + 1e-12) & (true_value - 1e-12 <= upper)).mean()
    excess = (
        gate_lower - true_value if find_metric(request.metric).higher_is_better else true_value - gate_upper
    )
    finite_values = value[np.isfinite(value)]
    spread = np.ptp(np.quantile(finite_values, [0.025, 0.975])) if len(finite_values) else 0
    with np.errstate(invalid="ignore"):  # both bounds of a likelihood ratio may be infinite
        width = np.median(upper - lower) / spread if spread else np.nan
    return CoverageResult(
        setting, request, len(value), coverage, (excess > 1e-12).sum() / rows.shape[1], width
    )


def measure_coverage(setting, true_values, replication_count):
    """Return a `CoverageResult` for each request of `true_values`. Each count gives other replications."""
    rng = np.random.default_rng([setting.seed, replication_count])
    batch_count = int(np.ceil(replication_count * setting.item_count / _MAX_BATCH_ITEMS))
    rows = {request: [] for request in true_values}
    for _ in range(batch_count):
        for request, batch in _simulate_bounds(
            setting, true_values, -(-replication_count // batch_count), rng
        ):
            rows[request].append(batch)
    return [
        _summarize_bounds(setting, request, np.hstack(rows[request]), true_value)
        for request, true_value in true_values.items()
    ]


def simulate_setting(setting, requests=None, replication_counts=REPLICATION_COUNTS):
    """Measure `requests`, by default all. Some of the many results miss by chance, so remeasure those."""
    true_values, results = compute_true_values(setting, requests or list_requests(setting)), {}
    for replication_count in replication_counts:
        results |= {
            result.request: result for result in measure_coverage(setting, true_values, replication_count)
        }
        # A large miss is certain already, and undeclared classes have no target.
        true_values = {
            request: value
            for request, value in true_values.items()
            if request.declares_classes and 0 < results[request].shortfall < 8
        }
    return list(results.values())
