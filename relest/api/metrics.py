"""`metrics`: every metric of the test set, of each class and of each slice, with an interval."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np

from relest.api import design, inputs, metric_specs, restrictions, scores, training
from relest.api.arguments import Column, CountKeywords, Data, Rate, Slices, expand_options, parse_confidence
from relest.api.design import Judge
from relest.api.fold_score_dispatch import accept_fold_scores
from relest.api.gaps import Gap, estimate_gap, find_spread_conflict
from relest.api.metric_aliases import record_metric_aliases
from relest.api.metric_specs import Costs, MetricSpec, Prevalence
from relest.api.result import Estimate, IfRequested, Result, append_notes, summarize_estimate
from relest.api.scores import OperatingPoint
from relest.counts import Counts, Ints, merge_cells, sum_by
from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.slice_values import has_natural_order
from relest.io.types import EvaluationData, LoadSpec
from relest.io.values import is_small_integer
from relest.options import as_list
from relest.stats.comparison import adjust_holm
from relest.stats.design import select_slice_column
from relest.stats.jackknife import JACKKNIFE, JACKKNIFE_WITH_MINIMUM
from relest.stats.metrics.base import Evaluation
from relest.stats.metrics.classification import F1, KAPPA, NPV, PRECISION, RECALL, SPECIFICITY, Average
from relest.stats.metrics.mean_losses import ERROR
from relest.stats.metrics.procedures import compare_slices
from relest.stats.metrics.ranking import AUC, DELONG
from relest.stats.metrics.registry import METRICS
from relest.stats.numerics import divide
from relest.stats.survey import KORN_GRAUBARD, SurveyVariance

_CLASS_METRICS = (PRECISION, RECALL, F1, SPECIFICITY, NPV)  # in the order of the fields of `ClassMetrics`
_MIN_FREE_TEXT_LABELS = 10


@dataclass(frozen=True)
class ClassMetrics:
    label: str
    support: int
    precision: Estimate
    recall: Estimate
    f1: Estimate
    specificity: Estimate
    npv: Estimate


@dataclass(frozen=True, eq=False)
class Confusion:
    """Iterates over the non-zero cells as dicts of truth, pred and items. They are stored as arrays."""

    labels: Sequence[str | None]  # the last one, None, is "no prediction"
    cells: Ints  # read-only, with three rows: true label index, predicted label index, item count

    def __post_init__(self) -> None:
        self.cells.flags.writeable = False

    def __len__(self) -> int:
        return len(self.cells[0])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for truth, pred, item_count in zip(*self.cells.tolist(), strict=True):
            yield {"truth": self.labels[truth], "pred": self.labels[pred], "items": item_count}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Confusion | list) and list(self) == list(other)


@dataclass(frozen=True)
class Commonest:
    """The majority class, and the error of always predicting it."""

    label: str
    error: float


@dataclass(frozen=True)
class Slice:
    by: str
    value: str
    items: int
    wrong: int | None  # None for scores without predictions
    error: Estimate
    metrics: Mapping[str, Estimate]
    p_adjusted: float | None  # for the tested metric, against all other items
    differs: bool

    def get_estimate(self, name: str) -> Estimate:
        """Return the requested metric `name`, or else the error."""
        return self.metrics.get(name, self.error)


@dataclass(frozen=True, kw_only=True, repr=False)
class MetricsResult(Result):
    command = "metrics"
    items: int | IfRequested  # None for fold scores
    wrong: int | None  # None for scores without predictions
    level: float
    clusters: int | None = None
    effective_items: float | None = None
    judge: Judge | IfRequested = None
    metrics: Mapping[str, Estimate]
    methods: Mapping[str, str]  # of each metric's interval
    commonest: Commonest | None = None
    positive: str | None = None
    diagnostic: Mapping[str, Estimate] | IfRequested = None
    diagnostic_counts: Mapping[str, tuple[int, int]] | IfRequested = None  # numerator and denominator
    prevalence: Mapping[str, float] | None = None
    operating_points: Sequence[OperatingPoint] | IfRequested = None
    curve: Sequence[OperatingPoint] | IfRequested = None
    cut_at: OperatingPoint | None = None  # the operating point of the `threshold` option
    free_text: bool | None = None
    classes: Sequence[ClassMetrics] = ()
    slices: Sequence[Slice] = ()
    slices_tested_on: str | None = None  # the metric that also sorts them
    gaps: Sequence[Gap] | IfRequested = None  # for each slice column, and each requested metric or the error
    confusion: Confusion = field(default_factory=lambda: Confusion((), np.empty((3, 0), int)))

    def _get_json_fields(self) -> dict[str, object]:
        return super()._get_json_fields() | {"confusion": list(self.confusion)}


@expand_options
@design.translate_stats_errors()
@accept_fold_scores
@record_metric_aliases
def metrics(
    data: Data | None = None,
    y_pred: Column | None = None,
    *,
    score: Column | None = None,
    by: Slices | None = None,
    metric: str | Sequence[str] | None = None,
    cost: Costs | None = None,
    prevalence: Prevalence | None = None,
    judge: Column | None = None,
    average_over: Column | None = None,
    fixed_suite: bool = False,
    confidence: Rate = 0.95,
    interval: str | None = None,
    **options: Unpack[CountKeywords],
) -> MetricsResult:
    """Estimate every metric of the test set, of each class and of each slice, with a confidence interval.

    Parameters
    ----------
    data, y_pred
        A path, a list of shards or a dataframe; or the true labels, and the predicted labels or the output
        of predict_proba. With `positive`, the result also has sensitivity, specificity and related metrics.
    score
        Scores for the positive class, which add auc and average_precision.
    by
        Columns to slice by.
    metric
        Additional metrics, such as "recall[cat]" or "pass@2". Slices are sorted and tested on the first.
    cost
        The cost of each kind of error, as {(truth, prediction): cost} or a file.
    prevalence
        The class distribution in deployment, as {label: proportion}; or the proportion of `positive`.
    judge
        An automatic judge's verdict on every item. The truth is then missing for unlabelled items.
    average_over
        The task of each item. Every metric is then the unweighted mean over these fixed tasks.
    fixed_suite
        Treat the questions as fixed, and only their trials as random.
    confidence
        The level of the intervals.
    interval
        Another method: one for proportions, such as "wilson"; "jackknife", for no minimum margin; or
        "delong" for the AUC.

    Examples
    --------
    >>> result = metrics(["cat", "cat", "dog", "dog"], ["cat", "dog", "dog", "dog"], positive="cat")
    >>> result.metrics["accuracy"].value, result.diagnostic["sensitivity"].value
    (0.75, 0.5)
    """
    level = parse_confidence(confidence)
    specs = [MetricSpec.from_text(metric_specs.split_spread(text)[1]) for text in as_list(metric)]
    keywords = {**options, "by": by, "score": score, "judge": judge, "average_over": average_over}
    load_spec = LoadSpec(
        accepts_strata=True,
        accepts_procedures=True,
        accepts_scores=True,
        needs_trials=any(spec.needs_trials for spec in specs),
    )
    test_set = inputs.load_test_set(data, y_pred, keywords, load_spec)
    inputs.require_classes(test_set)
    if test_set.models[0].scores or interval == DELONG or any(spec.needs_scores for spec in specs):
        test_set = scores.resolve_score_target(test_set, options.get("positive"))
    test_set = training.pool_seeds(test_set)
    if fixed_suite:
        test_set = design.convert_to_fixed_suite(test_set)
    (counts,) = test_set.models
    if not counts.slices and any(metric_specs.split_spread(text)[0] for text in as_list(metric)):
        raise InputError(f"A gap or a ratio needs groups. Pass {format_option('by', 'COL')}.")
    design.validate_design(counts, restrictions.DELONG if interval == DELONG else None)
    positive = test_set.positive_label or options.get("positive")
    if not specs and (score is not None or not counts.has_predictions):
        specs = [MetricSpec(AUC)]
    specs = [spec.with_default_class(positive) for spec in specs]
    settings = metric_specs.build_metric_settings(counts, cost, prevalence, positive)
    if interval == DELONG:
        settings = replace(settings, auc_interval=DELONG)
    else:
        design.resolve_confidence_method(interval, counts)
        settings = replace(settings, interval=interval)

    overall = Evaluation(select_slice_column([counts], None)[0], settings)
    result = _estimate_overall(test_set, overall, specs, level)
    if counts.labels and counts.has_predictions and counts.labels.has_truth.any():
        result = _add_classes(result, overall)
    if positive is not None and counts.has_predictions:
        result = _add_diagnostics(result, overall, positive)
    if counts.scores:
        result = _add_curves(result, overall, options.get("threshold"))
    if counts.slices:
        result = _add_slices(result, counts, overall, specs)
    if interval not in (None, DELONG, JACKKNIFE, JACKKNIFE_WITH_MINIMUM) and (counts.labels or counts.slices):
        scope = "proportions, not to averages, kappa or MCC" if counts.is_iid else "the error and accuracy"
        result = append_notes(result, f"{format_option('interval', interval)} applies to {scope}.")
    estimates = {name: MetricSpec.from_text(name).compute_estimate(overall) for name in result.metrics}
    if result.classes:
        estimates |= {metric.name: metric.evaluate(overall) for metric in _CLASS_METRICS}
    multipliers = {name: value.find_lifting_multipliers((1 - level) / 2) for name, value in estimates.items()}
    result = append_notes(result, *design.describe_minimum_margin(counts, multipliers))
    first_spec = specs[0] if specs else MetricSpec(ERROR)
    result = inputs.attach_provenance(result, test_set)
    return training.attach_seed_variance(result, str(first_spec), first_spec.compute_estimate(overall))


def _estimate_overall(
    test_set: EvaluationData, overall: Evaluation, specs: Sequence[MetricSpec], level: float
) -> MetricsResult:
    (counts,) = test_set.models
    is_free_text = _has_free_text_labels(counts.runs[0] if counts.runs else counts)
    notes = [*test_set.notes, *design.describe_design(counts)]
    if not counts.labels:
        notes.append("The input has outcomes but no labels, so there are no class metrics.")
    if is_free_text:
        notes.append(f"The labels look like free text, so class averages need {format_option('metric')}.")
    if test_set.unused_score_columns and not counts.scores:
        option = format_option("score", test_set.unused_score_columns[0])
        notes.append(f"For the AUC and average precision, add {option}.")
    effective_items = None
    if (
        not counts.is_iid
        and counts.has_predictions
        and not (counts.judge or counts.runs or counts.fold_count)
    ):
        effective_items = float(
            SurveyVariance.from_losses(overall.unadjusted.design, overall.counts.loss).effective_items[0]
        )
    default_specs = [
        MetricSpec(metric)
        for metric in METRICS.values()
        if metric.in_overview
        and metric.is_applicable(overall)
        and not (is_free_text and isinstance(metric, Average))
    ]
    estimates = {str(spec): spec.compute_estimate(overall) for spec in (*default_specs, *specs)}
    return MetricsResult(
        items=counts.item_count,
        wrong=inputs.get_wrong_count(counts),
        level=level,
        clusters=counts.cluster.count if counts.cluster else None,
        effective_items=effective_items,
        judge=design.summarize_judge(counts),
        metrics={name: summarize_estimate(estimate, level)[0] for name, estimate in estimates.items()},
        methods={name: estimate.method for name, estimate in estimates.items()},
        positive=test_set.positive_label,
        free_text=is_free_text or None,
        notes=tuple(notes),
    )


def _has_free_text_labels(counts: Counts) -> bool:
    """Whether half of the true labels occur in one question only, so that class averages would mislead.

    Class indices, and a tail that holds under a tenth of the questions, are rare classes instead.
    """
    labels = counts.labels
    if labels is None or len(labels.classes) < _MIN_FREE_TEXT_LABELS:
        return False
    if not labels.has_truth.all():
        return _has_free_text_labels(counts.take(labels.has_truth))
    class_count = len(labels.classes)
    occurrences = sum_by(labels.truth, counts.n, class_count)
    questions = counts.cluster or counts.suite_items
    if questions:
        # Count one question per label, and one more for each cell that lies in any other question.
        question_by_label = np.zeros(class_count, np.int64)
        question_by_label[labels.truth] = questions.codes
        is_other = questions.codes != question_by_label[labels.truth]
        is_pooled = questions.multiplicity[questions.codes] > 1
        occurrences = np.sign(occurrences) + sum_by(labels.truth, is_other | is_pooled, class_count)
    true_labels = [labels.classes[index] for index in np.flatnonzero(occurrences).tolist()]
    label_count, singleton_count = len(true_labels), np.count_nonzero(occurrences == 1)
    are_indices = all(is_small_integer(label) and int(label) <= label_count for label in true_labels)
    if (are_indices and singleton_count < label_count) or 10 * singleton_count < occurrences.sum():
        return False
    return bool(_MIN_FREE_TEXT_LABELS <= label_count <= 2 * singleton_count)


def _add_classes(result: MetricsResult, overall: Evaluation) -> MetricsResult:
    table, prevalence = overall.table, overall.settings.prevalence
    classes = table.labels.classes
    estimates = [metric.evaluate(overall) for metric in _CLASS_METRICS]
    # The last column is that of "no prediction".
    columns = [summarize_estimate(estimate, result.level)[:-1] for estimate in estimates]
    support = (
        sum_by(table.labels.truth, overall.counts.n * table.labels.has_truth, len(classes) + 1)[:-1]
        .astype(np.int64)
        .tolist()
    )
    methods = " and ".join(dict.fromkeys(estimate.method for estimate in estimates))
    result = replace(
        result,
        classes=tuple(map(ClassMetrics, classes, support, *columns)),
        confusion=_build_confusion(overall.counts.take(table.labels.has_truth)),
        methods={**result.methods, "classes": methods},
    )
    if not result.free_text:
        proportions = divide(table.by_class.true[0], table.total[0], 0) if prevalence is None else prevalence
        result = append_notes(result, *_describe_conventions(overall, columns))
        if not overall.counts.stratum and result.metrics["error"].value is not None and proportions.any():
            commonest = Commonest(classes[int(proportions.argmax())], float(1 - proportions.max()))
            result = replace(result, commonest=commonest)
    if prevalence is not None:
        result = replace(result, prevalence=dict(zip(classes, prevalence.tolist(), strict=True)))
        result = append_notes(
            result,
            f"Metrics are adjusted to the class distribution of {format_option('prevalence')}, in which "
            f"{quote_text(classes[int(prevalence.argmin())])} is {prevalence.min() * 100:.4g}%. The counts "
            "are those of the test set.",
        )
    return result


def _build_confusion(counts: Counts) -> Confusion:
    if (
        counts.cluster or counts.suite_items or counts.scores or counts.judge or counts.stratum or counts.runs
    ):  # these split the cells of the matrix
        (counts,) = merge_cells([Counts(counts.n, counts.wrong, counts.labels)])
    labels = counts.labels
    assert labels
    return Confusion((*labels.classes, None), np.array([labels.truth, labels.pred, counts.n]))


def _describe_conventions(overall: Evaluation, columns: Sequence[Sequence[Estimate]]) -> Iterator[str]:
    """Explain the values that are undefined or set by convention. `columns` are those of `_CLASS_METRICS`."""
    classes, totals = overall.table.labels.classes, overall.table.by_class
    for metric, column in zip(_CLASS_METRICS, columns, strict=True):
        labels = [label for label, estimate in zip(classes, column, strict=True) if estimate.value is None]
        if labels:
            note = f"The {metric.name} of {format_list(labels, 3)} is undefined: {metric.undefined_reason}."
            yield f"{note} macro_{metric.name} counts it as 0." if metric in (PRECISION, RECALL) else note
    unseen = [label for label, weight in zip(classes, totals.true[0].tolist(), strict=False) if not weight]
    if unseen:
        yield (
            f"No item is truly {format_list(unseen, 3)}, so a macro average's bounds allow for any score of "
            "such a class."
        )
    if np.isnan(KAPPA.evaluate(overall).value[0]) and overall.table.true_class_count[0] < 2:
        yield "kappa is undefined: with one class, the expected agreement is 100%."
    if min(np.count_nonzero(totals.true), np.count_nonzero(totals.predicted)) < 2:
        yield "mcc is 0 by convention: the true or the predicted labels have only one class."
    if overall.table.unanswered.any():
        yield "A missing prediction is never a true negative. With two true classes, nor is a third label."


def _add_diagnostics(result: MetricsResult, overall: Evaluation, positive: object) -> MetricsResult:
    diagnostics = metric_specs.compute_diagnostics(overall, positive, result.level)
    return replace(
        append_notes(result, *diagnostics.notes),
        positive=diagnostics.positive_label,
        diagnostic=diagnostics.estimates,
        diagnostic_counts=diagnostics.counts,
        methods={**result.methods, **diagnostics.methods},
    )


def _add_curves(result: MetricsResult, overall: Evaluation, threshold: float | None) -> MetricsResult:
    bins = overall.unadjusted.with_known_truth.score_bins
    if not bins.has_both_classes[0]:
        return append_notes(result, "The AUC and average precision are undefined: they need both classes.")
    if AUC.evaluate(overall).value[0] < 0.5:
        result = append_notes(result, scores.LOW_AUC_NOTE)
    if overall.settings.prevalence is not None:
        result = append_notes(
            result, "The operating points and curves use the test set's class distribution."
        )
    bins = bins.drop_empty_bins()
    if threshold is not None:
        points = scores.build_operating_points(bins, np.flatnonzero(bins.low >= float(threshold))[-1:])
        if points:
            result = replace(result, cut_at=replace(points[0], threshold=float(threshold)))
    landmarks = scores.select_landmark_bins(bins, is_confidence=overall.counts.labels is None)
    return replace(
        result,
        operating_points=scores.build_operating_points(bins, landmarks),
        curve=scores.sample_curve(bins),
    )


def _add_slices(
    result: MetricsResult, counts: Counts, overall: Evaluation, specs: Sequence[MetricSpec]
) -> MetricsResult:
    """Slices are sorted worst first, unless they are bins or times. Holm's correction covers all columns."""
    settings, tested_spec = overall.settings, specs[0] if specs else MetricSpec(ERROR)
    if settings.interval == KORN_GRAUBARD:  # applies to the overall error only
        settings = replace(settings, interval=None)
    evaluations = {by: Evaluation(select_slice_column([counts], by)[0], settings) for by in counts.slices}
    p_values = [
        compare_slices(tested_spec.metric, evaluation, tested_spec.find_class_index(evaluation))
        for evaluation in evaluations.values()
    ]
    adjusted_p_values = iter(adjust_holm(np.concatenate(p_values)).ravel().tolist())
    tested_name, sign = str(tested_spec), 1 if tested_spec.metric.higher_is_better else -1

    def get_sort_key(row: Slice) -> tuple[float, int]:
        value = row.get_estimate(tested_name).value
        return math.inf if value is None else sign * value, -row.items

    slices: list[Slice] = []
    for by, evaluation in evaluations.items():
        rows = _build_slices(by, evaluation, specs, result.level, adjusted_p_values)
        slices += rows if has_natural_order(by, counts.slices[by].names) else sorted(rows, key=get_sort_key)
    gaps = [
        estimate_gap(spec, evaluation, result.level)
        for evaluation in evaluations.values()
        for spec in {str(spec): spec for spec in specs or [tested_spec]}.values()
        if not find_spread_conflict(spec, evaluation)
    ]
    names = [str(spec) for spec in specs] or [tested_name]
    if any(row.get_estimate(name).value is None for row in slices for name in names):
        result = append_notes(result, "A metric is undefined in a slice that lacks a class which it needs.")
    estimate = tested_spec.compute_estimate(overall)
    method = "Fisher's exact test" if estimate.is_exact else "the jackknife"
    if counts.runs or counts.fold_count:
        method = "a test that includes the training variance"
    return replace(
        result,
        slices=tuple(slices),
        slices_tested_on=tested_name,
        gaps=tuple(gaps),
        methods={**result.methods, "slices": method},
    )


def _build_slices(
    by: str,
    evaluation: Evaluation,
    specs: Sequence[MetricSpec],
    level: float,
    p_values: Iterator[float],
) -> Iterator[Slice]:
    """Consumes one of the adjusted `p_values` for each value of the column `by`."""
    counts, column = evaluation.counts, evaluation.counts.slices[by]
    estimates = {str(spec): summarize_estimate(spec.compute_estimate(evaluation), level) for spec in specs}
    errors = metric_specs.estimate_errors(evaluation, level)
    item_counts = column.sum_by_name(counts.n).astype(np.int64).tolist()
    wrong_counts = column.sum_by_name(counts.n * counts.wrong).astype(np.int64).tolist()
    for index, value in enumerate(column.names):
        p_value = next(p_values)
        yield Slice(
            by,
            value,
            items=item_counts[index],
            wrong=wrong_counts[index] if counts.has_predictions else None,
            error=errors[index],
            metrics={name: values[index] for name, values in estimates.items()},
            p_adjusted=None if math.isnan(p_value) else p_value,
            differs=p_value < 1 - level,
        )
