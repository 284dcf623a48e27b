"""`slices`: search for the groups of items on which a model fails, or has regressed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import numpy as np

from relest.api import design, inputs
from relest.api.arguments import Column, Data, DataKeywords, Rate, Slices, expand_options, parse_confidence
from relest.api.result import Estimate, IfRequested, Result, summarize_estimate
from relest.api.slice_conditions import list_conditions
from relest.conditions import Condition
from relest.counts import Counts
from relest.exceptions import InputError, format_count, format_option
from relest.io.types import LoadSpec
from relest.options import InputOptions
from relest.stats import slice_search
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.mean_losses import ERROR
from relest.stats.slice_search import Finding, SearchResult
from relest.stats.slice_tests import HigherErrorTest, RegressionTest, evaluate_slice

DETECTION_POWER = 0.8
_DETECTION_PROPORTION = 0.05  # of the items, in the slice whose detectable error is reported


@dataclass(frozen=True)
class SignificantSlice:
    """Its intervals hold for all candidates at once, and so allow for its selection."""

    conditions: Sequence[Condition]
    where: Sequence[str]  # the argument that selects its rows, which includes the search's own `where`
    items: int
    wrong: int
    error: Estimate
    p_adjusted: float
    baseline_error: Estimate | None
    difference: Estimate | None  # the error minus `baseline_error`


@dataclass(frozen=True)
class DetectableSlice:
    """A slice of `items` passes Bonferroni's threshold with 80% power at this `error`, if at any."""

    items: int
    error: float | None


@dataclass(frozen=True, kw_only=True, repr=False)
class SlicesResult(Result):
    command = "slices"
    items: int
    wrong: int
    level: float
    clusters: int | None = None
    error: Estimate
    difference: Estimate | IfRequested = None  # from the baseline's error, on all items
    searched_columns: Sequence[str]
    candidate_count: int
    method: str
    slices: Sequence[SignificantSlice]
    detectable: DetectableSlice | IfRequested = None  # for independent items, without a baseline


@expand_options
@design.translate_stats_errors()
def slices(
    data: Data | None = None,
    y_pred: Column | None = None,
    *,
    by: Slices | None = None,
    baseline: Data | None = None,
    common: bool = False,
    confidence: Rate = 0.95,
    **options: Unpack[DataKeywords],
) -> SlicesResult:
    """Search single columns and pairs of columns for slices with a significantly higher error.

    Parameters
    ----------
    data, y_pred
        A path, a list of shards or a dataframe; or the true and the predicted labels.
    by
        The columns to search; with arrays, their values by name. Default: the unused columns.
    baseline
        The old model, passed like the new one. The search is then for slices that regressed.
    common
        Keep only the items that both models have.
    confidence
        1 minus the family-wise error rate, and the simultaneous level of the intervals.

    Examples
    --------
    >>> table = {"correct": [0] * 30 + [1] * 170, "site": ["north"] * 40 + ["south"] * 160}
    >>> slices(table).slices[0].where
    ('site=north',)
    """
    level, keywords = parse_confidence(confidence), {**options, "by": by, "common": common}
    load_spec = LoadSpec(needs_classes=False, searches_slices=True)
    if baseline is None:
        test_set = inputs.load_test_set(data, y_pred, keywords, load_spec)
    else:
        test_set = inputs.resolve_baseline(data, y_pred, baseline, keywords, load_spec).load_paired(load_spec)
    if len(test_set.models) != 1 + (baseline is not None):
        raise InputError(
            f"A search takes one model and an optional baseline, got {len(test_set.models)} models."
        )
    counts = test_set.models[-1]
    _validate_counts(counts)
    models = [replace(model, labels=None, slices={}) for model in test_set.models]
    label_columns = [test_set.columns.get(role) for role in ("truth", "pred")]  # classes have no order
    columns = [
        entry
        for name, factor in counts.slices.items()
        for entry in list_conditions(name, factor, counts.n, is_label=name in label_columns)
    ]
    test = HigherErrorTest(counts) if baseline is None else RegressionTest(*models)
    search = slice_search.search_slices([entry.column for entry in columns], test, 1 - level)
    slice_level = 1 - (1 - level) / max(search.candidate_count, 1)
    conditions = {entry.column: entry.conditions for entry in columns}
    filters = InputOptions.from_keywords({"where": options.get("where")}).where
    significant_slices = []
    for finding in search.findings:
        terms = [condition for column, index in finding.terms for condition in conditions[column][index]]
        significant_slices.append(_build_slice(finding, terms, filters, models, slice_level))

    overall = [Evaluation(model, MetricSettings()) for model in models]
    exact_method = "Fisher's exact test" if baseline is None else "McNemar's exact test"
    result = SlicesResult(
        items=counts.item_count,
        wrong=counts.wrong_count,
        level=level,
        clusters=counts.cluster.count if counts.cluster else None,
        error=summarize_estimate(ERROR.evaluate(overall[-1]), level)[0],
        difference=_estimate_difference(overall, level),
        searched_columns=tuple(counts.slices),
        candidate_count=search.candidate_count,
        method=exact_method if test.is_exact else "jackknife with a minimum margin",
        slices=tuple(significant_slices),
        notes=(*test_set.notes, *design.describe_design(counts), *_describe_limits(search)),
    )
    if isinstance(test, HigherErrorTest) and test.is_exact and search.candidate_count:
        size = max(round(_DETECTION_PROPORTION * counts.item_count), slice_search.MIN_SLICE_ITEMS)
        error = test.find_detectable_error(size, (1 - level) / search.candidate_count, DETECTION_POWER)
        result = replace(result, detectable=DetectableSlice(size, error))
    return inputs.attach_provenance(result, test_set)


def _validate_counts(counts: Counts) -> None:
    ERROR.check_requirements(Evaluation(replace(counts, slices={}), MetricSettings()))
    design.validate_design(counts)
    if not counts.slices:
        raise InputError(
            "The input has no column to search: ids, free text, labels and other model outputs are skipped. "
            f"Name the columns with {format_option('by')}."
        )


def _build_slice(
    finding: Finding,
    conditions: Sequence[Condition],
    filters: Mapping[str, Sequence[Condition]],
    models: Sequence[Counts],
    level: float,
) -> SignificantSlice:
    # Equalities on one column are alternatives, so the slice's own replaces those of the search.
    fixed_columns = {condition.column for condition in conditions if condition.operator == "="}
    inherited = [entry for column in filters if column not in fixed_columns for entry in filters[column]]
    evaluations = [evaluate_slice(model, finding.cells) for model in models]
    errors = [summarize_estimate(ERROR.evaluate(evaluation), level)[-1] for evaluation in evaluations]
    n = np.where(finding.cells, models[-1].n, 0)
    return SignificantSlice(
        conditions=tuple(conditions),
        where=tuple(dict.fromkeys(map(str, (*inherited, *conditions)))),
        items=int(n.sum()),
        wrong=int(n[models[-1].wrong].sum()),
        error=errors[-1],
        p_adjusted=finding.p_adjusted,
        baseline_error=errors[0] if len(models) > 1 else None,
        difference=_estimate_difference(evaluations, level),
    )


def _estimate_difference(evaluations: Sequence[Evaluation], level: float) -> Estimate | None:
    """Return the change from the baseline in the last group, or None without a baseline."""
    if len(evaluations) == 1:
        return None
    return summarize_estimate(ERROR.compare_paired(evaluations, [(0, 1)], None).difference, level)[-1]


def _describe_limits(search: SearchResult) -> Iterator[str]:
    if search.skipped_pair_count:
        yield (
            f"To stay within {slice_search.MAX_CANDIDATES:,} candidates, the search skipped "
            f"{format_count(search.skipped_pair_count, 'pair')} of columns with many values. Select fewer "
            f"columns with {format_option('by')}."
        )
    if not search.is_complete:
        is_full = len(search.findings) == slice_search.MAX_SLICES
        limit = (
            f"{slice_search.MAX_SLICES} slices"
            if is_full
            else f"{slice_search.MAX_DESIGN_TESTS} jackknife tests"
        )
        yield f"The search stopped at its limit of {limit}, so other slices may be significant too."
