"""The gap and the ratio of a metric between the groups of a slice column, for `metrics` and `gate`."""

from dataclasses import dataclass

import numpy as np

from relest.api.metric_specs import MetricSpec
from relest.api.result import UNDEFINED_ESTIMATE, Estimate, summarize_estimate
from relest.exceptions import InputError, quote_text
from relest.stats.gaps import MAX_GROUPS, GroupSpread, are_groups_independent
from relest.stats.metrics.base import Evaluation
from relest.stats.metrics.classification import LikelihoodRatio


@dataclass(frozen=True)
class Gap:
    """max − min and min / max of `metric` over the values of `by`. Both overstate small differences."""

    by: str
    metric: str
    gap: Estimate
    ratio: Estimate  # undefined for a metric that may be negative
    lowest: str | None  # None if fewer than two groups have a value
    highest: str | None


def find_spread_conflict(spec: MetricSpec, evaluation: Evaluation) -> str | None:
    """Return why the groups of `evaluation` have no gap in `spec`, or None if they have one."""
    ((by, column),) = evaluation.counts.slices.items()
    if isinstance(spec.metric, LikelihoodRatio):
        return f"A gap or a ratio needs a finite metric, got {spec}. Use sensitivity and specificity."
    if not 2 <= len(column.names) <= MAX_GROUPS:
        return (
            f"A gap or a ratio needs 2 to {MAX_GROUPS:,} groups, got {len(column.names):,} in "
            f"{quote_text(by)}."
        )
    return None


def build_spread(spec: MetricSpec, evaluation: Evaluation) -> GroupSpread:
    """Estimate `spec` in each group of `evaluation`, which has one slice column."""
    if conflict := find_spread_conflict(spec, evaluation):
        raise InputError(conflict)
    # A seed affects all groups at once.
    is_independent = not evaluation.runs and are_groups_independent(
        evaluation.counts, evaluation.design.group
    )
    value_range = (spec.metric.min_value, spec.metric.max_value)
    return GroupSpread(spec.compute_estimate(evaluation), value_range, is_independent)


def estimate_gap(spec: MetricSpec, evaluation: Evaluation, level: float) -> Gap:
    """Return the gap and the ratio, with two-sided intervals."""
    ((by, column),) = evaluation.counts.slices.items()
    spread = build_spread(spec, evaluation)
    (gap,) = summarize_estimate(spread.estimate_gap(), level)
    has_ratio = spec.metric.min_value >= 0
    ratio = summarize_estimate(spread.estimate_ratio(), level)[0] if has_ratio else UNDEFINED_ESTIMATE
    if gap.value is None:
        return Gap(by, str(spec), gap, ratio, None, None)
    values = spread.groups.value
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    return Gap(by, str(spec), gap, ratio, column.names[order[0]], column.names[order[-1]])
