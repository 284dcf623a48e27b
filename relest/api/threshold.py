"""`threshold`: select a score threshold that satisfies constraints with a stated confidence."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from relest.api import arguments, design, inputs, scores
from relest.api.arguments import Column, Data, DataKeywords, Rate, expand_options
from relest.api.metric_aliases import record_metric_aliases
from relest.api.metric_specs import Rule
from relest.api.result import Estimate, Result, summarize_estimate
from relest.api.scores import OperatingPoint
from relest.counts import Bools, Counts
from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.types import LoadSpec
from relest.options import as_list
from relest.stats import thresholds
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.registry import METRICS
from relest.stats.threshold_search import (
    POSITIVE_INDEX,
    ConstrainedMetric,
    ThresholdConstraint,
    ThresholdSearch,
)

# Metric name -> the metric to constrain, and the items in its denominator.
_CONSTRAINABLE_METRICS: dict[str, tuple[ConstrainedMetric, str]] = {
    **dict.fromkeys(("recall", "fnr"), ("recall", "positives")),
    **dict.fromkeys(("specificity", "fpr"), ("specificity", "negatives")),
    "precision": ("precision", "flagged items"),
}


@dataclass(frozen=True)
class Shortfall:
    """A rule that the test set is too small to establish, even with no errors."""

    rule: str
    of: str  # positives, negatives, flagged items or answers; or the clusters with any
    has: int
    needs: int


@dataclass(frozen=True, kw_only=True, repr=False)
class ThresholdResult(Result):
    """Scores >= `threshold` are flagged, or answered. It is None if no threshold satisfies the rules."""

    command = "threshold"
    threshold: float | None
    rules: Sequence[str]
    level: float
    items: int
    clusters: int | None = None
    exact: bool  # whether the guarantee is; with clusters or weights it is approximate
    abstains: bool  # the score is a confidence, and the rule limits the error of the answered items
    positive: str | None = None
    positives: int | None = None
    metrics: Mapping[str, Estimate]  # at the threshold
    items_needed: int | None  # if there is no threshold: the approximate sample size that would yield one
    shortfalls: Sequence[Shortfall]
    operating_points: Sequence[OperatingPoint]
    curve: Sequence[OperatingPoint]

    def __bool__(self) -> bool:
        return self.threshold is not None


@dataclass(frozen=True)
class _ParsedRule:
    text: str
    constraint: ThresholdConstraint
    denominator: str  # as in `Shortfall.of`


@expand_options
@design.translate_stats_errors()
@record_metric_aliases
def threshold(
    data: Data | None = None,
    y_pred: Column | None = None,
    *,
    score: Column | None = None,
    require: str | Sequence[str] | None = None,
    max_error: Rate | None = None,
    confidence: Rate = 0.95,
    **options: Unpack[DataKeywords],
) -> ThresholdResult:
    """Find a threshold that satisfies rules with a stated confidence, although it is fitted to the test set.

    Parameters
    ----------
    data, y_pred
        A path or a dataframe; or the true labels and, for `max_error`, the predictions.
    score
        The score column; or the scores, as predict_proba or decision_function returns them.
    require
        Rules on recall, specificity or precision, such as "recall >= 95%".
    max_error
        In place of rules: find the model confidence above which predictions have at most this error rate.
    confidence
        The probability with which the rules must hold.

    Examples
    --------
    >>> y_true, scores = [1] * 60 + [0] * 60, [*range(40, 100), *range(60)]
    >>> threshold(y_true, score=scores, require="recall >= 95%").threshold
    40.0
    """
    level, abstains = arguments.parse_confidence(confidence), max_error is not None
    if bool(require) == abstains:
        raise InputError(
            f"Pass either a rule, such as {format_option('require', 'recall >= 95%')}, or "
            f"{format_option('max_error')} to find the confidence above which to answer."
        )
    if options.get("threshold") is not None:
        raise InputError(
            f"The threshold is the output, so omit {format_option('threshold')}.", {"threshold": None}
        )
    rules = [Rule.from_text(text) for text in as_list(require)]
    parsed_rules = list(map(_convert_rule, rules))
    positive = _resolve_positive_label(rules, options.get("positive"))
    if abstains and positive is not None:
        raise InputError(
            f"{format_option('positive')} cannot be combined with {format_option('max_error')}, for which "
            "the score is the confidence of a prediction."
        )
    load_spec = LoadSpec(accepts_scores=True, score_is_confidence=abstains, keeps_stored_slices=False)
    test_set = inputs.load_test_set(
        data, y_pred, {**options, "score": score, "positive": positive}, load_spec
    )
    if max_error is None:
        test_set = scores.resolve_score_target(test_set, positive)
        (counts,) = test_set.models
    else:
        counts = scores.resolve_confidence_target(test_set)
        text, limit = f"error <= {max_error}", arguments.parse_rate(max_error, format_option("max_error"))
        _validate_error_limit(limit, text)
        constraint = ThresholdConstraint("precision", limit)
        parsed_rules = [_ParsedRule(text, constraint, "answers")]
    result = _select_threshold(counts, parsed_rules, level, test_set.positive_label, abstains=abstains)
    return inputs.attach_provenance(replace(result, notes=(*test_set.notes, *result.notes)), test_set)


def _convert_rule(rule: Rule) -> _ParsedRule:
    metric, text = rule.spec.metric, rule.format_text(rule.spec.label)
    if metric.name not in _CONSTRAINABLE_METRICS or rule.at_most == metric.higher_is_better:
        raise InputError(
            f"{format_option('require')} must set a minimum recall, specificity or precision, or a maximum "
            f"fpr or fnr; got {quote_text(text)}."
        )
    name, denominator = _CONSTRAINABLE_METRICS[metric.name]
    max_error_rate = rule.limit if rule.at_most else 1 - rule.limit
    _validate_error_limit(max_error_rate, text)
    return _ParsedRule(rule.format_text(None), ThresholdConstraint(name, max_error_rate), denominator)


def _validate_error_limit(max_error_rate: float, rule_text: str) -> None:
    if not 1e-12 <= max_error_rate < 1:
        raise InputError(f"The limit must be in the open interval (0, 100%), got {quote_text(rule_text)}.")


def _resolve_positive_label(rules: Sequence[Rule], positive: object) -> str | None:
    labels = {str(label) for label in (positive, *(rule.spec.label for rule in rules)) if label is not None}
    if len(labels) > 1:
        raise InputError(f"All rules must refer to one class, got {format_list(sorted(labels))}.")
    return labels.pop() if labels else None


def _select_threshold(
    counts: Counts, rules: Sequence[_ParsedRule], level: float, positive_label: str | None, *, abstains: bool
) -> ThresholdResult:
    search, constraints = ThresholdSearch(counts), [rule.constraint for rule in rules]
    bins, bin_index = search.bins, search.select_bin(constraints, 1 - level)
    displayed_bins = scores.select_landmark_bins(bins, is_confidence=abstains)
    multiplier = None
    if bin_index is None:
        multiplier = search.find_size_multiplier(constraints, 1 - level)
    else:
        displayed_bins = np.append(displayed_bins, bin_index)
    assert counts.scores and counts.scores.is_positive is not None
    is_positive = counts.scores.is_positive
    has_low_auc = not abstains and METRICS["auc"].evaluate(search.model).value[0] < 0.5
    return ThresholdResult(
        threshold=None if bin_index is None else float(bins.low[bin_index]),
        rules=[rule.text for rule in rules],
        level=level,
        items=counts.item_count,
        clusters=counts.cluster.count if counts.cluster else None,
        exact=counts.is_iid,
        abstains=abstains,
        positive=None if abstains else positive_label,
        positives=None if abstains else int(counts.n[is_positive].sum()),
        metrics={} if bin_index is None else _estimate_rates(search, bin_index, level, abstains=abstains),
        items_needed=math.ceil(multiplier * counts.item_count) if multiplier else None,
        shortfalls=tuple(_find_shortfalls(counts, is_positive, rules, level)),
        operating_points=scores.build_operating_points(bins, displayed_bins),
        curve=scores.sample_curve(bins),
        notes=(scores.LOW_AUC_NOTE,) if has_low_auc else (),
    )


def _find_shortfalls(
    counts: Counts, is_positive: Bools, rules: Sequence[_ParsedRule], level: float
) -> Iterator[Shortfall]:
    cells_by_denominator = {"positives": is_positive, "negatives": ~is_positive}
    for rule in rules:
        cells = cells_by_denominator.get(rule.denominator, np.ones_like(is_positive))
        units, size = rule.denominator, counts.n[cells].sum()
        if counts.cluster:
            units = f"clusters with {units}"
            size = counts.cluster.multiplicity[np.unique(counts.cluster.codes[cells])].sum()
        min_size = thresholds.compute_min_sample_size(
            rule.constraint.max_error_rate, (1 - level) / len(rules)
        )
        if size < min_size:
            yield Shortfall(rule.text, units, int(size), min_size)


def _estimate_rates(
    search: ThresholdSearch, bin_index: int, level: float, *, abstains: bool
) -> dict[str, Estimate]:
    model = search.apply_thresholds(np.array([bin_index]))
    counts, error = model.counts, METRICS["error"]
    assert counts.labels
    is_flagged = counts.labels.pred == POSITIVE_INDEX
    flagged = error.evaluate(Evaluation(replace(counts, wrong=is_flagged, labels=None), MetricSettings()))
    rates = {
        name: METRICS[name].evaluate(model, POSITIVE_INDEX)
        for name in ("recall", "specificity", "precision", "npv")
    }
    if abstains:
        rates = {"error": rates["precision"].transform(lambda rate: 1 - rate), "answered": flagged}
    else:
        rates |= {"error": error.evaluate(model), "flagged": flagged}
    return {name: summarize_estimate(estimate, level)[0] for name, estimate in rates.items()}
