"""Metrics as callers request them: names, rules, costs, prevalence, and the diagnostics of one class."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from relest.api import design, restrictions
from relest.api.arguments import Rate, parse_float, parse_rate
from relest.api.result import UNDEFINED_ESTIMATE, Estimate, summarize_estimate
from relest.counts import Bools, Counts, Floats, sum_by
from relest.exceptions import InputError, format_option, make_unknown_name_error, quote_text
from relest.io.values import find_class
from relest.options import parse_assignments
from relest.stats.inference import IntervalEstimate
from relest.stats.metrics.base import COSTS, LABELS, SCORES, CostMatrix, Evaluation, Metric, MetricSettings
from relest.stats.metrics.classification import RECALL, ClassRate, LikelihoodRatio
from relest.stats.metrics.mean_losses import ERROR, PassK, parse_pass_k
from relest.stats.metrics.registry import METRICS

Costs = str | os.PathLike[str] | Mapping[Any, float]
Prevalence = Rate | Mapping[Any, Rate]

ALL_CLASSES = "*"
_DIAGNOSTIC_METRICS = ("sensitivity", "specificity", "ppv", "npv", "lr_positive", "lr_negative")
_PREVALENCE_TOLERANCE = 0.002  # on the sum, so that three classes may have 33.3% each


def find_metric(name: str) -> Metric:
    """Look up a metric by its name or an alias."""
    metrics = METRICS | {alias: metric for metric in METRICS.values() for alias in metric.aliases}
    metric = metrics.get(name) or parse_pass_k(name)
    if metric is None:
        raise make_unknown_name_error("metric", name, [*metrics, "pass@K", "pass^K"])
    return metric


def is_percent_metric(name: str) -> bool:
    """Return whether the metric `name`, with or without a [class], is displayed as a percentage."""
    try:
        return find_metric(name.partition("[")[0]).is_percentage
    except InputError:  # a fold score has the name of its column
        return False


def is_higher_better(name: str) -> bool:
    """Return whether higher values of the metric `name`, with or without a [class], are better."""
    return find_metric(name.partition("[")[0]).higher_is_better


@dataclass(frozen=True)
class MetricSpec:
    """A metric, and for a per-class metric the label of its class: `error`, `recall[cat]`, `recall[*]`."""

    metric: Metric
    label: str | None = None

    @classmethod
    def from_text(cls, text: str, *, allow_all_classes: bool = False) -> Self:
        """Parse NAME or NAME[LABEL]. `allow_all_classes` accepts the label `*`."""
        if not isinstance(text, str):
            raise InputError(f"A metric must be a name such as 'macro_f1', got a {type(text).__name__}.")
        match = re.fullmatch(r"\s*([^\[]*?)\s*(?:\[(.*)])?\s*", text, re.DOTALL)
        name, label = (match[1].lower().replace("-", "_"), match[2]) if match else (text, None)
        metric = find_metric(name)
        if label is not None and not metric.per_class:
            raise InputError(f"The metric {name} takes no class, got {quote_text(text)}.")
        if label == ALL_CLASSES and not allow_all_classes:
            raise InputError(
                f"The metric must name one class, got {quote_text(text)}. Only gates accept [*]."
            )
        return cls(metric, label)

    def __str__(self) -> str:
        return self.metric.name if self.label is None else f"{self.metric.name}[{self.label}]"

    @property
    def needs_classes(self) -> bool:
        return LABELS in self.metric.requirements

    @property
    def needs_scores(self) -> bool:
        return SCORES in self.metric.requirements

    @property
    def needs_trials(self) -> bool:
        return isinstance(self.metric, PassK)

    @property
    def needs_costs(self) -> bool:
        return COSTS in self.metric.requirements

    @property
    def features(self) -> list[restrictions.Feature]:
        """What the table of unsupported combinations knows about the metric."""
        if isinstance(self.metric, PassK):
            return [restrictions.PASS_K, *([restrictions.PASS_K_TRIALS] if self.metric.k > 1 else [])]
        return [restrictions.LIKELIHOOD_RATIO] if isinstance(self.metric, LikelihoodRatio) else []

    def with_default_class(self, positive: object) -> Self:
        """Use the class `positive` for a per-class metric that has no label."""
        if self.label is not None or not self.metric.per_class:
            return self
        if positive is None:
            name = self.metric.name
            alternative = f", or use macro_{name}" if f"macro_{name}" in METRICS else ""
            raise InputError(
                f"The metric {name} needs a class: write {name}[LABEL], or pass "
                f"{format_option('positive', 'LABEL')}{alternative}."
            )
        return replace(self, label=str(positive))

    def find_class_index(self, evaluation: Evaluation) -> int | None:
        """Check the metric's requirements, and return the index of `label` among the classes."""
        prevalence = None if evaluation.settings.prevalence is None else restrictions.PREVALENCE
        design.validate_design(evaluation.counts, prevalence, *self.features)
        self.metric.check_requirements(evaluation)
        if self.label is None:
            return None
        assert evaluation.counts.labels
        classes = evaluation.counts.labels.classes
        unquoted_label = re.sub(r"""^\s*(['"])(.*)\1\s*$""", r"\2", self.label)
        return find_class(self.label if self.label in classes else unquoted_label, classes)

    def compute_estimate(self, evaluation: Evaluation) -> IntervalEstimate:
        """Return the metric's estimate for each slice of `evaluation`."""
        return self.metric.evaluate(evaluation, self.find_class_index(evaluation))

    def compute_item_losses(self, counts: Counts, positive: object = None) -> Floats | Bools:
        """Return each cell's loss, which is 0 for the items that a per-class metric ignores."""
        if not self.metric.per_class or counts.labels is None:
            return counts.loss
        evaluation = Evaluation(replace(counts, slices={}), MetricSettings())
        class_index = self.with_default_class(positive).find_class_index(evaluation)
        return self.metric.get_item_losses(evaluation, class_index)


def split_spread(text: str) -> tuple[str | None, str]:
    """Split gap(METRIC) or ratio(METRIC) into the function's name and METRIC. Other text has no name."""
    match = re.fullmatch(r"\s*(gap|ratio)\s*\((.*)\)\s*", str(text), re.DOTALL | re.IGNORECASE)
    return (match[1].lower(), match[2]) if match else (None, text)


def split_rule(text: str) -> tuple[str, bool, str]:
    """Return the metric of a rule, whether its limit is a maximum, and the limit."""
    match = re.fullmatch(r"(.*?)(<=?|>=?|≤|≥)([^<>≤≥\]]*)", text, re.DOTALL)
    if not match:
        raise InputError(
            f"{format_option('require')} must be a rule such as 'recall[cat] >= 0.9', in quotes, got "
            f"{quote_text(text)}."
        )
    return match[1], match[2][0] in "<≤", match[3].strip()


@dataclass(frozen=True)
class Rule:
    """A limit on a metric, such as `recall[cat] >= 0.9`."""

    spec: MetricSpec
    at_most: bool
    limit: float
    limit_text: str  # as the caller wrote it
    against_baseline: bool = False  # the limit is on the new model's value minus the baseline's
    spread: str | None = None  # "gap" or "ratio", if the limit is on that between the slices

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse one value of `require`."""
        name, at_most, limit_text = split_rule(text)
        spread, metric_text = split_spread(name)
        spec = MetricSpec.from_text(metric_text, allow_all_classes=True)
        metric = spec.metric
        parameter = f"The limit of {f'{spread}({spec})' if spread else spec}"
        min_value, max_value = metric.min_value, metric.max_value
        if spread == "ratio" and min_value < 0:
            raise InputError(f"A ratio needs a metric that is never negative, got {spec}. Use gap({spec}).")
        if spread:
            min_value, max_value = 0, 1 if spread == "ratio" else max_value - min_value
        if metric.is_percentage or spread == "ratio":
            limit = parse_rate(limit_text, parameter, allow_zero=True, allow_one=not at_most)
        else:
            limit = parse_float(limit_text, parameter, allow_percent=True)
        if not min_value <= limit <= max_value:
            raise InputError(f"{parameter} must be between {min_value:g} and {max_value:g}, got {limit:g}.")
        return cls(spec, at_most, limit, limit_text, spread=spread)

    @classmethod
    def from_margin(cls, spec: MetricSpec, margin: Rate) -> Self:
        """Require the new model to be at most `margin` worse than the baseline."""
        parameter = format_option("margin")
        is_rate = spec.metric.max_value <= 1
        value = parse_rate(margin, parameter, allow_zero=True) if is_rate else parse_float(margin, parameter)
        if value < 0:
            raise InputError(f"{parameter} must be at least 0, got {value:g}.")
        at_most = not spec.metric.higher_is_better
        limit_text = f"baseline {'+' if at_most else '-'} {str(margin).strip()}" if value else "baseline"
        return cls(spec, at_most, value if at_most else -value, limit_text, against_baseline=True)

    def format_text(self, label: str | None) -> str:
        """Return the rule as text, for the class `label`."""
        spec = replace(self.spec, label=label)
        subject = f"{self.spread}({spec})" if self.spread else str(spec)
        return f"{subject} {'<=' if self.at_most else '>='} {self.limit_text}"


def build_metric_settings(
    counts: Counts, cost: Costs | None, prevalence: Prevalence | None = None, positive: object = None
) -> MetricSettings:
    """Match `cost` and `prevalence` to the classes of `counts`. A single rate is that of `positive`."""
    if cost is None and prevalence is None:
        return MetricSettings()
    if counts.labels is None:
        parameter = format_option("prevalence" if cost is None else "cost")
        raise InputError(f"{parameter} needs true and predicted labels, but the input has only outcomes.")
    design.validate_design(counts, None if prevalence is None else restrictions.PREVALENCE)
    classes = counts.labels.classes
    support = sum_by(counts.labels.truth, counts.cell_weights * counts.labels.has_truth, len(classes) + 1)[
        :-1
    ]
    return MetricSettings(
        costs=None if cost is None else _build_cost_matrix(_parse_costs(cost, classes), classes),
        prevalence=None if prevalence is None else _parse_prevalence(prevalence, positive, classes, support),
    )


def _parse_costs(argument: Costs, classes: Sequence[str]) -> Sequence[tuple[str, str, str]]:
    """Return (true label, predicted label, cost) from a mapping, from TRUTH:PRED=C text, or from a file."""
    parameter, usage = format_option("cost"), "TRUTH:PRED=C,..."
    if isinstance(argument, Mapping):
        pairs: Sequence[tuple[Any, object]] = list(argument.items())
    # The length test keeps long inline costs from raising ENAMETOOLONG.
    elif (
        isinstance(argument, str)
        and "=" in argument
        and not (len(argument) < 200 and Path(argument).is_file())
    ):
        pairs = parse_assignments(argument, parameter, usage)
    else:
        from relest.io.cost_file import read_costs  # imports DuckDB

        return read_costs(os.fspath(argument))
    entries = []
    for cell, cost in pairs:
        if isinstance(cell, str):  # labels may contain colons, so use the split that matches most classes
            splits = [(cell[: colon.start()], cell[colon.end() :]) for colon in re.finditer(":", cell)]
            if not splits:
                raise InputError(f"{parameter} must be {usage} or a file, got {quote_text(cell)}.")
            cell = max(splits, key=lambda split: sum(label in classes for label in split))
        entries.append((str(cell[0]), str(cell[1]), str(cost)))
    return entries


def _build_cost_matrix(entries: Sequence[tuple[str, str, str]], classes: Sequence[str]) -> CostMatrix:
    parameter = format_option("cost")
    class_indices: dict[str, int] = {}
    label_errors = []
    for label in dict.fromkeys(label for entry in entries for label in entry[:2]):
        try:
            class_indices[label] = find_class(label, classes)
        except InputError as error:
            label_errors.append(error)
    cost_by_text = {text: parse_float(text, parameter) for text in {entry[2] for entry in entries}}
    costs: dict[tuple[int, int], float] = {}
    max_absent_class_cost = 0.0
    for truth, pred, text in entries:
        cost = cost_by_text[text]
        if not 0 <= cost <= 1e60:
            raise InputError(f"{parameter} must have costs from 0 to 1e60, got {quote_text(text)}.")
        if truth not in class_indices or pred not in class_indices:
            max_absent_class_cost = max(max_absent_class_cost, cost)
        elif costs.setdefault((class_indices[truth], class_indices[pred]), cost) != cost:
            raise InputError(f"{parameter} has two different costs for {quote_text(f'{truth}:{pred}')}.")
    # A matrix that covers every error of this test set may have other classes. In any other, they are typos.
    if label_errors and sum(truth != pred for truth, pred in costs) < len(classes) * (len(classes) - 1):
        raise InputError(f"{parameter}: {label_errors[0]}")
    return CostMatrix(costs, len(classes), max_absent_class_cost)


def _parse_prevalence(
    argument: Prevalence, positive: object, classes: Sequence[str], support: Floats
) -> Floats:
    """Return the class distribution. Classes not named divide the remainder in proportion to `support`."""
    parameter = format_option("prevalence")
    if not isinstance(argument, Mapping) and "=" not in str(argument):
        if positive is None:
            raise InputError(
                f"{parameter} has no class label, got {quote_text(argument)}. Pass "
                f"{format_option('positive', 'LABEL')}, or {format_option('prevalence', 'LABEL=P')}."
            )
        argument = {positive: argument}
    proportions = np.full(len(classes), np.nan)
    for label, rate in parse_assignments(argument, parameter, "LABEL=P,..."):
        class_index = find_class(label, classes)
        if not np.isnan(proportions[class_index]):
            raise InputError(f"{parameter} names {quote_text(label)} twice.")
        proportions[class_index] = parse_rate(rate, parameter, allow_zero=True, allow_one=True)
    unnamed_support, remainder = np.isnan(proportions) * support, 1 - np.nansum(proportions)
    if abs(remainder) > _PREVALENCE_TOLERANCE and (remainder < 0 or not unnamed_support.any()):
        raise InputError(f"The proportions in {parameter} must add up to 1, got {1 - remainder:.4g}.")
    proportions = np.nan_to_num(proportions)
    if unnamed_support.any():
        proportions += unnamed_support / unnamed_support.sum() * max(remainder, 0)
    if not (proportions * support).any():
        raise InputError(f"{parameter} must be positive for a class that is the true label of a test item.")
    return np.asarray(proportions / proportions.sum())


def estimate_errors(evaluation: Evaluation, level: float) -> list[Estimate]:
    """Return the error rate of each slice, which is undefined for scores without predictions."""
    if not evaluation.counts.has_predictions:
        return [UNDEFINED_ESTIMATE] * evaluation.design.group_count
    return summarize_estimate(ERROR.evaluate(evaluation), level)


@dataclass(frozen=True)
class Diagnostics:
    """The metrics of one class against the rest, as in a diagnostic test. Mappings are by metric name."""

    positive_label: str
    estimates: Mapping[str, Estimate]
    counts: Mapping[str, tuple[int, int]]  # the numerator and denominator of each proportion
    methods: Mapping[str, str]
    notes: Sequence[str]


def compute_diagnostics(overall: Evaluation, positive: object, level: float) -> Diagnostics:
    """Estimate sensitivity, specificity, predictive values and likelihood ratios of the class `positive`."""
    RECALL.check_requirements(overall)
    classes = overall.table.labels.classes
    class_index = find_class(str(positive), classes)
    indicators = overall.table.get_cell_indicators(class_index)
    item_counts = overall.counts.n * overall.table.labels.has_truth
    estimates, counts, methods = {}, {}, {}
    for name in _DIAGNOSTIC_METRICS:
        metric = find_metric(name)
        estimate = metric.evaluate(overall, class_index)
        estimates[name], methods[name] = summarize_estimate(estimate, level)[0], estimate.method
        # After a prevalence adjustment, only rates that condition on the true class are ratios of counts.
        if isinstance(metric, ClassRate) and (
            metric.conditions_on_truth or overall.settings.prevalence is None
        ):
            masks = metric.proportion.count_misses(indicators)
            miss_count, denominator = (int(item_counts @ mask.astype(np.int64)) for mask in masks)
            counts[name] = (denominator - miss_count, denominator)
    notes = [
        f"{name} has no finite upper bound: its denominator, {denominator}, may be 0."
        for name, denominator in (("lr_positive", "1 − specificity"), ("lr_negative", "specificity"))
        if estimates[name].upper in (None, np.inf)
    ]
    return Diagnostics(classes[class_index], estimates, counts, methods, notes)
