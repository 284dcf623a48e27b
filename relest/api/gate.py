"""`gate`: test a model against release rules."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Literal, Unpack

import numpy as np

from relest.api import arguments, design, inputs, restrictions, training
from relest.api.arguments import Column, CountKeywords, Data, Rate, Slices, Values, expand_options
from relest.api.design import Judge
from relest.api.fold_score_dispatch import accept_fold_scores
from relest.api.gaps import build_spread
from relest.api.metric_aliases import record_metric_aliases
from relest.api.metric_specs import ALL_CLASSES, Costs, MetricSpec, Prevalence, Rule, build_metric_settings
from relest.api.result import Estimate, IfRequested, Result, build_estimates, summarize_estimate
from relest.api.scores import resolve_score_target
from relest.counts import Counts, Floats, sum_by
from relest.exceptions import InputError, format_count, format_list, format_option, quote_text
from relest.io.types import EvaluationData, ItemIndex, LoadSpec
from relest.options import as_list
from relest.stats.design import select_slice_column
from relest.stats.inference import Hypotheses, IntervalEstimate, Verdicts, decide_hypotheses
from relest.stats.jackknife import JACKKNIFE
from relest.stats.metrics.base import Evaluation, Metric, MetricSettings
from relest.stats.metrics.mean_losses import ERROR
from relest.stats.metrics.procedures import compare_models
from relest.stats.numerics import Bounds
from relest.stats.proportions import SEQUENTIAL

Verdict = Literal["pass", "fail", "undecided"]

MAX_LISTED_REGRESSIONS = 10
_MAX_RESCANNED_ITEMS = 1_000_000  # finding the ids of regressed items takes a second scan


@dataclass(frozen=True)
class RuleResult:
    """Each bound is one-sided, at the gate's level. A baseline rule bounds the new value minus the old."""

    rule: str
    value: float | None
    lower: float | None
    upper: float | None
    verdict: Verdict
    items_needed: int | None  # for a verdict with 80% power; None if decided, or if no size suffices
    metric: str
    limit: float
    at_most: bool
    against_baseline: bool
    exact: bool
    clusters_needed: int | None  # the same size in clusters, if the test set has clusters
    method: str


@dataclass(frozen=True)
class Broken:
    """A regressed item or question, with its mean score under the baseline and under the new model."""

    id: str
    before: float | None  # None for a single item
    after: float | None


@dataclass(frozen=True)
class Change:
    """The change from the baseline to the new model."""

    metric: str
    before: Estimate
    after: Estimate
    worse: int | None  # the number of regressed items, or clusters if there are any
    better: int | None
    broken: Sequence[Broken]  # the first few regressions


@dataclass(frozen=True, kw_only=True, repr=False)
class GateResult(Result):
    """Its truth value is `passed`, so that `assert gate(...)` cannot succeed by accident."""

    command = "gate"
    verdict: Verdict
    items: int | IfRequested  # None for fold scores
    wrong: int | None  # None for scores without predictions
    level: float
    clusters: int | None = None
    sequential: bool
    rules: Sequence[RuleResult]
    baseline: Change | IfRequested = None
    judge: Judge | IfRequested = None
    as_fixed_suite: Verdict | None = None  # if a gate on repeated trials is undecided
    allow_undecided: bool | None = None

    @property
    def passed(self) -> bool:
        """Whether the command would exit with code 0."""
        return self.verdict == "pass" or (self.verdict == "undecided" and bool(self.allow_undecided))

    def __bool__(self) -> bool:
        return self.passed

    def assert_passed(self) -> None:
        """For tests: raise an AssertionError that shows the rules and the sample size that they need."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(f"The gate did not pass: its verdict is {self.verdict}.\n\n{self}")


@expand_options
@design.translate_stats_errors()
@accept_fold_scores
@record_metric_aliases
def gate(
    data: Data | None = None,
    y_pred: Column | None = None,
    *,
    correct: int | None = None,
    wrong: int | None = None,
    total: int | None = None,
    max_error: Rate | None = None,
    require: str | Sequence[str] | None = None,
    baseline: Data | None = None,
    margin: Rate | None = None,
    metric: str | None = None,
    common: bool = False,
    by: Slices | None = None,
    score: Column | None = None,
    judge: Column | Mapping[str, Values] | None = None,
    average_over: Column | None = None,
    fixed_suite: bool = False,
    sequential: bool = False,
    allow_undecided: bool = False,
    cost: Costs | None = None,
    prevalence: Prevalence | None = None,
    confidence: Rate = 0.95,
    interval: str | None = None,
    **options: Unpack[CountKeywords],
) -> GateResult:
    """Pass a model only if the one-sided confidence bound of every rule satisfies its limit.

    Parameters
    ----------
    data, y_pred
        A path, a list of shards or a dataframe; the true and the predicted labels; or an array of outcomes.
    correct, wrong, total
        Any two of these counts, in place of data.
    max_error
        The highest acceptable error rate, such as 0.05 or "5%".
    require
        Rules such as "recall[cat] >= 0.9". The class [*] stands for each class. With `by`, a rule may
        limit max − min or min / max over the slices: "gap(error) <= 5%", "ratio(selection_rate) >= 0.8".
    baseline, margin, metric
        The old model, passed like the new one. The new one may be worse on `metric` by at most `margin`.
    common
        Keep only the items that both models have.
    by
        The rules must also hold in every slice of these columns.
    score
        Scores, for rules on auc and average_precision.
    judge
        An automatic judge's verdict on every item. The outcome is then missing for unlabelled items.
    average_over
        The task of each item. Every metric is then the unweighted mean over these fixed tasks.
    fixed_suite
        Treat the questions as fixed, and only their trials as random.
    sequential
        Use anytime-valid bounds, for a growing test set that is checked repeatedly.
    allow_undecided
        Count the gate as passed unless a rule fails.
    cost, prevalence
        As for `metrics`.
    confidence
        The level of each bound.
    interval
        "jackknife", for approximate bounds without the minimum margin.

    Examples
    --------
    >>> gate(correct=59, wrong=0, max_error="5%").verdict
    'pass'
    >>> gate(correct=20, wrong=0, max_error="5%").verdict
    'undecided'
    """
    level, positive = arguments.parse_confidence(confidence), options.get("positive")
    has_raw_scores = score is not None and options.get("threshold") is None
    rules = [Rule.from_text(text) for text in as_list(require)]
    if max_error is not None:
        limit = arguments.parse_rate(max_error, format_option("max_error"), allow_zero=True)
        rules.insert(0, Rule(MetricSpec(ERROR), at_most=True, limit=limit, limit_text=str(max_error).strip()))
    if baseline is not None:
        spec = MetricSpec.from_text(metric or ("auc" if has_raw_scores else "error"))
        rules.append(Rule.from_margin(spec, 0 if margin is None else margin))
    elif margin is not None or metric or (common and options.get("truth_file") is None):
        raise InputError(
            f"{format_option('margin')}, {format_option('metric')} and {format_option('common', True)} need "
            f"{format_option('baseline')}."
        )
    _validate_rules(rules, has_cost=cost is not None, has_raw_scores=has_raw_scores)
    if interval not in (None, JACKKNIFE):
        raise InputError(
            f"In a gate, {format_option('interval')} accepts only {JACKKNIFE}, got {quote_text(interval)}."
        )

    load_spec = LoadSpec(
        accepts_strata=True,
        accepts_procedures=True,
        needs_classes=prevalence is not None or any(rule.spec.needs_classes for rule in rules),
        accepts_scores=any(rule.spec.needs_scores for rule in rules),
        has_baseline=baseline is not None,
        needs_trials=any(rule.spec.needs_trials for rule in rules),
        is_gate=True,
        needs_cluster_names=baseline is not None,
    )
    keywords = {**options, "by": by, "common": common, "score": score, "judge": judge}
    keywords["average_over"] = average_over
    keywords_with_counts = {**keywords, "correct": correct, "wrong": wrong, "total": total}
    regressed_ids: Sequence[str] = ()
    if baseline is None:
        test_set = inputs.load_test_set(data, y_pred, keywords_with_counts, load_spec)
    else:
        features = [
            restrictions.COUNTS if inputs.has_count_keywords(keywords_with_counts) else None,
            None if prevalence is None else restrictions.PREVALENCE,
        ]
        restrictions.validate_features(
            [restrictions.BASELINE, restrictions.DIFFERENCE, *features, *rules[-1].spec.features]
        )
        resolved = inputs.resolve_baseline(data, y_pred, baseline, keywords, load_spec)
        with ExitStack() as stack:
            test_set = resolved.load_paired(load_spec, stack)
            regressed_ids = _find_regressed_ids(test_set.item_index, rules[-1].spec, positive)
        test_set = replace(test_set, item_index=None)
    if load_spec.needs_classes:
        inputs.require_classes(test_set)
    if load_spec.accepts_scores:
        test_set = resolve_score_target(test_set, positive)
    test_set = training.pool_seeds(test_set)
    positive = test_set.positive_label or positive
    rules = [replace(rule, spec=rule.spec.with_default_class(positive)) for rule in rules]
    settings = build_metric_settings(test_set.models[-1], cost, prevalence, positive)
    settings = replace(settings, interval=SEQUENTIAL if sequential else interval)

    def decide_gate(evaluation_data: EvaluationData) -> GateResult:
        return _decide_rules(evaluation_data, rules, settings, level, regressed_ids)

    result = decide_gate(design.convert_to_fixed_suite(test_set) if fixed_suite else test_set)
    if result.verdict == "undecided" and not fixed_suite:
        verdict = design.try_as_fixed_suite(test_set, lambda suite: decide_gate(suite).verdict)
        result = replace(result, as_fixed_suite=verdict)
    result = replace(result, allow_undecided=allow_undecided or None)
    if result.passed:
        verdicts = {
            name: decide_gate(design.convert_to_fixed_suite(other) if fixed_suite else other).verdict
            for name, other in test_set.other_scorers.items()
        }
        _validate_other_scorers(verdicts, result)
    return result


def _validate_other_scorers(verdicts: Mapping[str, Verdict], result: GateResult) -> None:
    """The order of a log's scorers is arbitrary, so it must not decide a pass."""
    names = [name for name, verdict in verdicts.items() if not replace(result, verdict=verdict).passed]
    if names:
        selected = (result.columns or {})["outcome"].split(", ")
        raise InputError(
            f"The gate passes on the scorer {format_list(selected)}, but not on {format_list(names)}. Select "
            f"the scorer to gate on with {format_option('outcome')}.",
            *({"outcome": name} for name in [*names, *selected]),
        )


def _validate_rules(rules: Sequence[Rule], *, has_cost: bool, has_raw_scores: bool) -> None:
    if not rules:
        raise InputError(
            f"A gate needs a rule: {format_option('max_error', '5%')}, "
            f"{format_option('require', 'recall[cat] >= 0.9')} or {format_option('baseline', 'old.csv')}."
        )
    if has_cost and not any(rule.spec.needs_costs for rule in rules):
        example = format_option("require", "cost <= 0.2")
        raise InputError(f"{format_option('cost')} needs a rule that uses it, such as {example}.")
    if has_raw_scores and not any(rule.spec.needs_scores for rule in rules):
        example = format_option("require", "auc >= 0.9")
        raise InputError(
            f"{format_option('score')} needs a rule that uses it, such as {example}; or "
            f"{format_option('threshold')}, to convert the scores to predictions."
        )


@dataclass(frozen=True, eq=False)
class _RuleTest:
    """One rule on one slice column. `hypotheses` has a row for each scope and a column for each label."""

    rule: Rule
    scopes: Sequence[str]  # the suffix of the rule's text for each slice
    labels: Sequence[str | None]
    hypotheses: Hypotheses
    least_certain_slice: tuple[str, int] | None = None  # of a gap or a ratio, with its item count


def _decide_rules(
    data: EvaluationData,
    rules: Sequence[Rule],
    settings: MetricSettings,
    level: float,
    regressed_ids: Sequence[str],
) -> GateResult:
    """The new model is the last of `data.models`, and a baseline rule is the last of `rules`."""
    counts = data.models[-1]
    design.validate_design(counts)
    if not counts.slices and any(rule.spread for rule in rules):
        raise InputError(f"A rule on a gap or a ratio needs groups. Pass {format_option('by', 'COL')}.")
    tests, change = [], None
    for by in (None, *counts.slices):
        evaluations = [Evaluation(model, settings) for model in select_slice_column(data.models, by)]
        scopes = [""] if by is None else [f" where {by}={value}" for value in counts.slices[by].names]
        for rule in rules:
            if not rule.spread:
                tests.append(_build_rule_test(rule, scopes, evaluations))
            elif by is not None:
                tests += _build_spread_tests(rule, by, evaluations[-1], 1 - level)
        if by is None and rules[-1].against_baseline:
            spec = rules[-1].spec
            before, after = (
                summarize_estimate(spec.compute_estimate(model), level)[0] for model in evaluations
            )
            change = Change(str(spec), before, after, *_count_changes(data.models, spec, regressed_ids))
    if settings.is_sequential:
        design.validate_sequential(counts, [test.hypotheses.estimate for test in tests])
    cluster_count = counts.cluster.count if counts.cluster else None
    item_count = counts.runs[0].item_count if counts.runs else counts.item_count
    all_verdicts = decide_hypotheses(
        [test.hypotheses for test in tests], 1 - level, cluster_count or item_count
    )
    rows: list[RuleResult] = []
    for test, verdicts in zip(tests, all_verdicts, strict=True):
        rows += _build_rule_results(test, verdicts, item_count, cluster_count)
    result = GateResult(
        verdict=get_verdict(
            passed=all(row.verdict == "pass" for row in rows),
            failed=any(row.verdict == "fail" for row in rows),
        ),
        items=counts.item_count,
        wrong=inputs.get_wrong_count(counts),
        level=level,
        clusters=cluster_count,
        sequential=settings.is_sequential,
        rules=tuple(rows),
        baseline=change,
        judge=design.summarize_judge(counts),
        notes=(
            *data.notes,
            *design.describe_design(counts),
            *_describe_verdicts(rows, all_verdicts),
            *_describe_undecided_spreads(tests, all_verdicts, cluster_count or item_count),
            *_describe_minimum_margin(counts, tests, all_verdicts, level),
        ),
    )
    return _attach_seed_variance(inputs.attach_provenance(result, data), tests, all_verdicts)


def _attach_seed_variance(
    result: GateResult, tests: Sequence[_RuleTest], all_verdicts: Sequence[Verdicts]
) -> GateResult:
    """Describe the first undecided rule, or else the first rule."""
    for test, verdicts in zip(tests, all_verdicts, strict=True) if result.verdict == "undecided" else ():
        for index in np.flatnonzero(test.hypotheses.is_tested & ~verdicts.passed)[:1].tolist():
            name, limit_and_tail = test.rule.spec.metric.name, (test.rule.limit, 1 - result.level)
            return training.attach_seed_variance(
                result, name, test.hypotheses.estimate, index, test=limit_and_tail
            )
    return training.attach_seed_variance(result, tests[0].rule.spec.metric.name, tests[0].hypotheses.estimate)


def _build_rule_test(rule: Rule, scopes: Sequence[str], evaluations: Sequence[Evaluation]) -> _RuleTest:
    new, metric = evaluations[-1], rule.spec.metric
    if rule.spec.label == ALL_CLASSES:
        metric.check_requirements(new)
        estimate, labels = metric.evaluate(new), [*new.table.labels.classes, None]
        # A class that only the baseline predicts is not tested.
        is_tested = np.broadcast_to(new.table.is_present.any(axis=0), new.table.shape)
    else:
        class_index = rule.spec.find_class_index(new)
        if rule.against_baseline:
            estimate = _estimate_difference(metric, *evaluations, class_index=class_index)
        else:
            estimate = metric.evaluate(new, class_index)
        labels = [None if class_index is None else new.table.labels.classes[class_index]]
        is_tested = np.ones(estimate.value.shape, bool)
    return _RuleTest(rule, scopes, labels, Hypotheses(estimate, rule.limit, rule.at_most, is_tested))


def _build_spread_tests(
    rule: Rule, by: str, evaluation: Evaluation, tail_probability: float
) -> Iterator[_RuleTest]:
    """Yield the test of a gap or a ratio, for each class that the rule names."""
    counts, spec = evaluation.counts, rule.spec
    spec.metric.check_requirements(evaluation)
    labels = counts.labels.classes if counts.labels and spec.label == ALL_CLASSES else [spec.label]
    column = counts.slices[by]
    for label in labels:
        spread = build_spread(replace(spec, label=label), evaluation)
        estimate = spread.estimate_gap() if rule.spread == "gap" else spread.estimate_ratio()
        index = spread.find_least_certain_group(tail_probability)
        group = f"{by}={column.names[index]}", int(column.sum_by_name(counts.n)[index])
        hypotheses = Hypotheses(estimate, rule.limit, rule.at_most, np.ones(1, bool))
        yield _RuleTest(rule, [f" by {by}"], [label], hypotheses, group)


def _describe_undecided_spreads(
    tests: Sequence[_RuleTest], all_verdicts: Sequence[Verdicts], unit_count: int
) -> Iterator[str]:
    for test, verdicts in zip(tests, all_verdicts, strict=True):
        if test.least_certain_slice and not (verdicts.passed[0] or verdicts.failed[0]):
            (name, item_count), multiplier = test.least_certain_slice, verdicts.required_units[0] / unit_count
            note = (
                f"For {test.rule.format_text(test.labels[0])}, the least certain group is {name}, with "
                f"{format_count(item_count, 'item')}."
            )
            if not math.isnan(multiplier):
                required_count = math.ceil(item_count * multiplier)
                note += f" A test set that decides the rule has about {required_count:,} of them."
            yield note


def _estimate_difference(
    metric: Metric, old: Evaluation, new: Evaluation, *, class_index: int | None
) -> IntervalEstimate:
    """The bounds cover both imputations of the baseline's missing predictions: all wrong, and all correct."""
    difference = compare_models(metric, [old, new], [(0, 1)], [class_index]).difference
    if old.counts.is_missing is None or not metric.requires_predictions:
        return difference
    imputed_old = Evaluation(old.counts.impute_missing_as_correct(), old.settings)
    imputed_difference = compare_models(metric, [imputed_old, new], [(0, 1)], [class_index]).difference

    def compute_bounds(tail_probability: float, sample_size_multiplier: Floats | None) -> Bounds:
        lower, upper = difference.compute_bounds(tail_probability, sample_size_multiplier)
        imputed_lower, imputed_upper = imputed_difference.compute_bounds(
            tail_probability, sample_size_multiplier
        )
        return np.minimum(lower, imputed_lower), np.maximum(upper, imputed_upper)

    return replace(difference, bound_function=compute_bounds)


def _build_rule_results(
    test: _RuleTest, verdicts: Verdicts, item_count: int, cluster_count: int | None
) -> Iterator[RuleResult]:
    rule, estimate = test.rule, test.hypotheses.estimate
    estimates = build_estimates(estimate.value, *verdicts.bounds)
    rule_texts = [rule.format_text(label) for label in test.labels]
    for index in np.flatnonzero(test.hypotheses.is_tested).tolist():
        scope_index, label_index = divmod(index, len(test.labels))
        required_units = verdicts.required_units.flat[index]
        units = None if math.isnan(required_units) else int(required_units)
        yield RuleResult(
            rule=rule_texts[label_index] + test.scopes[scope_index],
            value=estimates[index].value,
            lower=estimates[index].lower,
            upper=estimates[index].upper,
            verdict=get_verdict(passed=verdicts.passed.flat[index], failed=verdicts.failed.flat[index]),
            items_needed=math.ceil(units * item_count / cluster_count) if units and cluster_count else units,
            metric=rule.spec.metric.name,
            limit=rule.limit,
            at_most=rule.at_most,
            against_baseline=rule.against_baseline,
            exact=estimate.is_exact,
            clusters_needed=units if cluster_count else None,
            method=estimate.method,
        )


def get_verdict(*, passed: bool | np.bool_, failed: bool | np.bool_) -> Verdict:
    if passed:
        return "pass"
    return "fail" if failed else "undecided"


def _describe_verdicts(rows: Sequence[RuleResult], all_verdicts: Sequence[Verdicts]) -> Iterator[str]:
    unadjusted_count = sum(int(verdicts.fails_only_unadjusted.sum()) for verdicts in all_verdicts)
    if unadjusted_count:
        yield (
            f"{format_count(unadjusted_count, 'rule')} would fail unadjusted, but not after Holm's "
            f"correction for {len(rows):,} rules."
        )
    if any(row.lower is None for row in rows):
        yield "A rule on an undefined metric, such as the recall of an absent class, never passes."
    if any(row.upper == math.inf for row in rows):
        yield "A likelihood ratio has no finite upper bound while its denominator may be 0."


def _describe_minimum_margin(
    counts: Counts, tests: Sequence[_RuleTest], all_verdicts: Sequence[Verdicts], level: float
) -> list[str]:
    """Describe the bounds on which a pass depends, for the rules that have not failed."""
    multipliers: dict[str, Floats] = {}
    for test, verdicts in zip(tests, all_verdicts, strict=True):
        values = test.hypotheses.estimate.find_lifting_multipliers(1 - level)[int(test.rule.at_most)]
        name = test.rule.format_text(test.rule.spec.label)
        values = values[test.hypotheses.is_tested & ~verdicts.failed]
        multipliers[name] = np.append(multipliers.get(name, []), values)
    return design.describe_minimum_margin(counts, multipliers)


def _find_regressed_ids(index: ItemIndex | None, spec: MetricSpec, positive: object) -> list[str]:
    """Return the first ids of the items whose loss is higher under the new model than under the baseline."""
    if index is None or len(index.models) != 2:
        return []
    old, new = index.models
    is_regressed = spec.compute_item_losses(new, positive) > spec.compute_item_losses(old, positive)
    if not index.has_item_ids or old.judge or old.item_count > _MAX_RESCANNED_ITEMS or not is_regressed.any():
        return []
    return [item_id for item_id, _ in index.find_ids(is_regressed, MAX_LISTED_REGRESSIONS)]


def _count_changes(
    models: Sequence[Counts], spec: MetricSpec, regressed_ids: Sequence[str]
) -> tuple[int | None, int | None, Sequence[Broken]]:
    """Return `worse`, `better` and `broken` of a `Change`. Questions are listed by their loss in score."""
    old, new = models
    if not new.has_predictions or new.judge or new.runs:
        return None, None, []
    new_losses = spec.compute_item_losses(new)
    gains: Floats = new.n * (spec.compute_item_losses(old).astype(float) - new_losses)
    questions = new.cluster or new.suite_items
    if not questions:
        broken = [Broken(item_id, None, None) for item_id in regressed_ids]
        return int(new.n[gains < 0].sum()), int(new.n[gains > 0].sum()), broken
    codes, multiplicity = questions.codes, questions.multiplicity
    trial_counts = np.maximum(sum_by(codes, new.n, len(multiplicity)), 1)
    changes = np.round(sum_by(codes, gains, len(multiplicity)) / trial_counts, 12)
    new_scores = 1 - sum_by(codes, new.n * new_losses, len(multiplicity)) / trial_counts
    broken = [
        Broken(questions.names[code], float(new_scores[code] - changes[code]), float(new_scores[code]))
        for code in np.argsort(changes, kind="stable")[:MAX_LISTED_REGRESSIONS].tolist()
        if changes[code] < 0 and questions.names
    ]
    return int(multiplicity[changes < 0].sum()), int(multiplicity[changes > 0].sum()), broken
