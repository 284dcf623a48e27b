"""Print the tables of docs/calibration.md, and exit 1 if a target is missed."""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import chain

import numpy as np

from benchmarks.calibration import (
    coverage,
    exact,
    sample_size,
    sampling_designs,
    settings,
    slices,
    tasks,
    thresholds,
    training,
    unsampled,
)
from benchmarks.calibration.coverage import MAX_FALSE_PASS_RATE, MIN_COVERAGE
from relest.api.metric_specs import find_metric
from relest.stats.metrics.classification import Average

_SUMMARY_HEADERS = ("Settings", "Missed", "Lowest coverage", "Highest false pass", "Median coverage", "Width")
missed_targets = []


def _print_table(headers, rows):
    print(f"\n| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    for row in rows:
        cells = (
            f"{cell:.3f}" if isinstance(cell, float) else f"{cell:,}" if isinstance(cell, int) else cell
            for cell in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def _check_target(is_met, description):
    if not is_met:
        missed_targets.append(description)


def _report_exact(pool, arguments):
    methods = exact.BOUND_FUNCTIONS
    results = dict(zip(methods, pool.map(exact.compute_proportion_coverage, methods), strict=True))
    bootstrap_coverages, bootstrap_widths = results["percentile bootstrap"]
    rows = []
    for method, (coverages, widths) in results.items():
        relative_width = np.median((widths / bootstrap_widths)[bootstrap_coverages >= 0.93])
        rows.append((method, coverages.min(), coverages.mean(), relative_width))
    _print_table(("Method", "Lowest coverage", "Mean coverage", "Width"), rows)
    _check_target(results["clopper-pearson"][0].min() >= 0.95, "Clopper–Pearson's coverage")

    average_results = pool.map(exact.compute_binary_averages_worst_case, (40, 1000))
    unpaired_future = pool.submit(exact.compute_unpaired_min_coverage)
    paired_coverage, baseline_rate = exact.compute_paired_worst_case()
    false_pass_rates = {
        "A proportion, tested once": exact.compute_max_false_pass_rate(),
        "`--baseline`, at its margin": baseline_rate,
        "`--sequential`, tested after each of 20,000 items": max(
            exact.compute_sequential_pass_probabilities(limit, limit, 20_000)[-1]
            for limit in (0.01, 0.05, 0.4)
        ),
        "`--sequential --baseline`, tested after each of 2,000": max(
            exact.compute_sequential_baseline_pass_probabilities(0.01, rate, rate + 0.01, 2000)[-1]
            for rate in (0.0001, 0.01)
        ),
    }
    _check_target(max(false_pass_rates.values()) <= 0.05 + 1e-9, "exact false-pass rates")
    average_coverages, average_rates = zip(*average_results, strict=True)
    _check_target(max(average_rates) <= MAX_FALSE_PASS_RATE, "false-pass rates of two-class averages")
    false_pass_rates["Averages, kappa, MCC"] = max(average_rates)
    _print_table(("Rule", "Highest false-pass rate"), false_pass_rates.items())
    min_coverages = {
        "Paired difference in error": paired_coverage,
        "Unpaired difference in error": unpaired_future.result(),
        "Averages, kappa, MCC": min(average_coverages),
    }
    _print_table(("Interval", "Lowest coverage"), min_coverages.items())
    _check_target(min(min_coverages.values()) >= MIN_COVERAGE, "enumerated coverage")


def _print_summary(results, header, get_key):
    """Print a row for each value of `get_key`."""
    groups, rows = defaultdict(list), []
    for result in results:
        groups[get_key(result)].append(result)
    for key, group in groups.items():
        coverages = [result.coverage for result in group]
        rows.append(
            (
                key,
                len({result.setting for result in group}),
                len({result.setting for result in group if not result.meets_targets}),
                min(coverages),
                max(result.false_pass_rate for result in group),
                np.median(coverages),
                np.median([result.width for result in group if np.isfinite(result.width)]),
            )
        )
    _print_table((header, *_SUMMARY_HEADERS), rows)


def _get_metric_group(result):
    metric = find_metric(result.request.metric)
    if isinstance(metric, Average):
        return "averages, kappa, MCC"
    if metric.per_class:
        return "class metrics"
    return "partial credit" if result.request.output == "credit" else metric.name


def _report_intervals(pool, arguments):
    drawn = settings.draw_settings(arguments.seed, arguments.settings)
    results = [result for batch in pool.map(coverage.simulate_setting, drawn) for result in batch]
    declared = [result for result in results if result.request.declares_classes]
    print(f"\n{len(declared):,} intervals in {len(drawn):,} settings, with the seed {arguments.seed}.")
    _print_summary(declared, "Design", lambda result: result.setting.design)
    _print_summary(declared, "Metric", _get_metric_group)
    _print_summary(declared, "Analysis", lambda result: result.request.analysis)
    undeclared = [result for result in results if not result.request.declares_classes]
    _print_summary(undeclared, "Averages without `--classes`", lambda result: result.setting.class_shape)
    missed_targets.extend(result for result in declared if not result.meets_targets)


def _report_thresholds(pool, arguments):
    drawn = thresholds.draw_threshold_settings(arguments.seed, 3)
    results, rows = dict(zip(drawn, pool.map(thresholds.simulate_thresholds, drawn), strict=True)), []
    for design in thresholds.DESIGNS:
        rates = (rates.values() for setting, rates in results.items() if setting.design == design)
        selected, violated = np.transpose(list(chain.from_iterable(rates)))
        rows.append((design, selected.mean(), violated.mean(), violated.max()))
        target = 0.05 if design == "independent" else MAX_FALSE_PASS_RATE
        standard_error = np.sqrt(target * (1 - target) / thresholds.REPLICATION_COUNTS[-1])
        _check_target(violated.max() <= target + 3 * standard_error, f"thresholds, {design}")
    _print_table(("Design", "Found", "Violated, mean", "Violated, max"), rows)


def _find_task_sizes(name):
    task = tasks.SIMULATED_TASKS[name]
    return name, task.find_required_size(use_t_interval=True), task.find_required_size(), task.max_size


def _report_required_sizes(pool, arguments):
    rows = list(pool.map(_find_task_sizes, tasks.SIMULATED_TASKS))
    rows += [(name, "", *sizes) for name, sizes in tasks.compute_sequential_sizes().items()]
    leaderboard = tasks.LEADERBOARD
    rows.append(("The best of 20 close models", "", leaderboard.find_required_size(), leaderboard.max_size))
    _print_table(("Task", "t interval", "relest"), (row[:3] for row in rows))
    missed_targets.extend(name for name, _, size, max_size in rows if size > max_size)


def _report_forecast_power(pool, arguments):
    rules = sample_size.RULES
    powers = pool.map(sample_size.simulate_power_at_forecast_size, *zip(*rules.values(), strict=True))
    rows = list(zip(rules, powers, strict=True))
    _print_table(("Rule", "Power"), rows)
    missed_targets.extend(name for name, power in rows if not 0.75 <= power <= 0.92)


def _report_unsampled(pool, arguments):
    rows = []
    for (description, (_, request, remedy)), (before, after) in zip(
        unsampled.CASES.items(), pool.map(unsampled.simulate_case, unsampled.CASES), strict=True
    ):
        rows.append((description, request.metric, before, remedy or "", after or ""))
        _check_target(remedy is None or after >= MIN_COVERAGE, description)
    _print_table(("Population", "Metric", "Coverage", "Remedy", "Coverage with it"), rows)


def _report_design_validation(pool, arguments):
    seeds, verdicts = range(1000 + 200 * arguments.seed, 1200 + 200 * arguments.seed), {}
    for kind in sampling_designs.KINDS:
        verdicts[kind] = list(pool.map(sampling_designs.check_experiment, [kind] * len(seeds), seeds))
    rows = [
        (kind, len(group), sum(verdict.is_right for verdict in group)) for kind, group in verdicts.items()
    ]
    _print_table(("Experiment", "Files", "Right"), rows)
    all_verdicts = list(chain.from_iterable(verdicts.values()))
    _check_target(np.mean([verdict.is_right for verdict in all_verdicts]) >= 0.98, "inferred designs")
    _check_target(all(verdict.do_suggestions_run for verdict in all_verdicts), "suggestions that run")
    rejection_rate = np.mean([verdict.needs_option for verdict in verdicts["independent"]])
    _check_target(rejection_rate <= 0.05, "independent files that need no option")


PARTS = {
    "intervals": _report_intervals,
    "unsampled": _report_unsampled,
    "thresholds": _report_thresholds,
    "exact": _report_exact,
    "sizes": _report_required_sizes,
    "forecasts": _report_forecast_power,
    "validation": _report_design_validation,
    "slices": lambda pool, arguments: slices.report_slices(pool, _print_table, _check_target),
    "training": lambda pool, arguments: training.report_training(pool, _print_table, _check_target),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"among {', '.join(PARTS)}; by default, all")
    parser.add_argument("--seed", type=int, default=0, help="of the random settings")
    parser.add_argument("--settings", type=int, default=150, help="the number of random settings")
    arguments = parser.parse_args()
    if not PARTS.keys() >= set(arguments.parts):
        parser.error(f"parts must be among {', '.join(PARTS)}, got {', '.join(arguments.parts)}")
    with ProcessPoolExecutor() as pool:
        for part in arguments.parts or PARTS:
            print(f"\n## {part}")
            PARTS[part](pool, arguments)
    for target in missed_targets:
        print("Missed:", target)
    return bool(missed_targets)


if __name__ == "__main__":
    sys.exit(main())
