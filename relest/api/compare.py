"""`compare`: test the differences between two or more models."""

import csv
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import IO, Unpack

import numpy as np

from relest.api import arguments, design, inputs, restrictions, training
from relest.api.arguments import Column, Data, ProcedureKeywords, Rate, Slices, Values, expand_options
from relest.api.design import Judge
from relest.api.fold_score_dispatch import accept_fold_scores
from relest.api.metric_aliases import record_metric_aliases
from relest.api.metric_specs import Costs, MetricSpec, build_metric_settings, estimate_errors
from relest.api.ranking import Ranker, find_ties
from relest.api.result import Estimate, IfRequested, Result, replace_nan_with_none, summarize_estimate
from relest.api.scores import resolve_score_target
from relest.atomic import validate_output_path, write_atomically
from relest.counts import Floats
from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.types import EvaluationData, LoadSpec
from relest.io.values import escape_formula
from relest.options import as_list
from relest.stats.comparison import Contrast, adjust_holm, adjust_level_for_selection, count_disagreements
from relest.stats.design import select_slice_column
from relest.stats.jackknife import JACKKNIFE
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.procedures import compare_models
from relest.stats.metrics.ranking import AUC, DELONG

MAX_SLICE_TESTS = 200_000


@dataclass(frozen=True)
class Model:
    name: str
    items: int | IfRequested  # None for fold scores
    wrong: int | None  # None for scores without predictions
    error: Estimate
    score: Estimate  # of the compared metric
    rank: int
    tied_with: Sequence[str]  # the models from which it does not differ significantly
    judge: Judge | None


@dataclass(frozen=True)
class Pair:
    a: str
    b: str
    only_a_wrong: int | None  # among `paired_items`
    only_b_wrong: int | None
    difference: Estimate  # B minus A; the interval is not adjusted for other pairs
    p_value: float | None
    p_adjusted: float | None
    prob_b_better: float | None
    better: str | None  # None if the difference is not significant
    paired_items: int | None  # all items, or the denominator of a metric such as recall


@dataclass(frozen=True)
class SlicePair(Pair):
    by: str
    value: str
    items: int


@dataclass(frozen=True)
class Leader:
    """The top-ranked model, with intervals that are adjusted for selection bias."""

    name: str
    error: Estimate
    score: Estimate


@dataclass(frozen=True, kw_only=True)
class MetricComparison:
    """The fields of a `Comparison` that depend on the metric."""

    metric: str
    method: str
    best: str | None
    leader: Leader | None
    models: Sequence[Model]
    pairs: Sequence[Pair]
    slices: Sequence[SlicePair]


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Result):
    command = "compare"
    metric: str
    level: float
    paired: bool
    method: str  # of the test and the interval of a difference
    clusters: int | None = None
    as_fixed_suite: Pair | None = None  # if two models with repeated trials do not differ significantly
    best: str | None  # the model that is significantly better than every other
    leader: Leader | IfRequested = None  # with three or more models
    models: Sequence[Model]
    pairs: Sequence[Pair]
    slices: Sequence[SlicePair]
    other_metrics: Sequence[MetricComparison] | IfRequested = None  # all but the first of several metrics


def combine_comparisons(first: Comparison, others: Sequence[Comparison | MetricComparison]) -> Comparison:
    """Add the comparisons on further metrics to `first`, which alone decides `best`."""
    if not others:
        return first
    names = [field.name for field in fields(MetricComparison)]
    parts = tuple(MetricComparison(**{name: getattr(other, name) for name in names}) for other in others)
    notes = [note for result in (first, *others) if isinstance(result, Comparison) for note in result.notes]
    notes.append(f"The verdict is on {first.metric}. No p-value is adjusted for the number of metrics.")
    return replace(first, other_metrics=parts, notes=tuple(dict.fromkeys(notes)))


@expand_options
@design.translate_stats_errors()
@accept_fold_scores
@record_metric_aliases
def compare(
    *models: Data,
    model: str | None = None,
    metric: str | Sequence[str] | None = None,
    by: Slices | None = None,
    score: Column | Mapping[str, Values] | None = None,
    judge: Column | Mapping[str, Values] | None = None,
    unpaired: bool = False,
    common: bool = False,
    average_over: Column | None = None,
    fixed_suite: bool = False,
    flips: str | os.PathLike[str] | None = None,
    cost: Costs | None = None,
    confidence: Rate = 0.95,
    interval: str | None = None,
    **options: Unpack[ProcedureKeywords],
) -> Comparison:
    """Compare two or more models, by default paired item by item.

    Parameters
    ----------
    *models
        A path or a dataframe for each model; one table that holds all models; or the true labels and then
        each model's predictions. A dict in place of the models names them.
    model
        In one long-format table, the column that names the model.
    metric
        The metrics to compare, of which the first decides `best`. The default is the error; or with `score`,
        the AUC.
    by
        Also compare within each slice of these columns.
    score, judge
        Each model's scores, or an automatic judge's verdicts: column names, or a dict of arrays.
    unpaired
        The models were evaluated on different test sets.
    common
        Keep only the items that every model has.
    average_over
        The task of each item. Every metric is then the unweighted mean over these fixed tasks.
    fixed_suite
        Treat the questions as fixed, and only their trials as random.
    flips
        The path of a CSV file to write, which lists the items that were fixed or broken.
    cost
        For the metric "cost"; see `metrics`.
    confidence
        The level of the intervals and tests.
    interval
        "jackknife", for no minimum margin; or "delong", to match pROC on the AUC.

    Examples
    --------
    >>> y_true = [0, 1] * 20
    >>> compare(y_true, {"old": [0] * 40, "new": y_true}).best
    'new'
    """
    level, positive = arguments.parse_confidence(confidence), options.get("positive")
    has_raw_scores = score is not None and options.get("threshold") is None
    names = as_list(metric or None) or ["auc" if has_raw_scores else "error"]
    specs = list({str(spec): spec for spec in map(MetricSpec.from_text, names)}.values())
    needs_classes, needs_scores = (
        any(spec.needs_classes for spec in specs),
        any(spec.needs_scores for spec in specs),
    )
    _validate_metric_options(specs, interval, has_cost=cost is not None, has_raw_scores=has_raw_scores)
    flags = {
        restrictions.FLIPS: flips is not None,
        restrictions.UNPAIRED: unpaired,
        restrictions.SEEDS: options.get("seed") is not None,
        restrictions.JUDGE: judge is not None,
        restrictions.SCORES_ONLY: has_raw_scores,
    }
    features = [feature for feature, is_present in flags.items() if is_present]
    features += [feature for spec in specs for feature in spec.features]
    restrictions.validate_features([restrictions.DIFFERENCE, *features])
    keywords = {**options, "by": by, "model": model, "common": common, "score": score}
    keywords |= {"judge": judge, "average_over": average_over}
    load_spec = LoadSpec(
        accepts_strata=True,
        accepts_procedures=True,
        is_comparison=True,
        needs_classes=needs_classes or flips is not None,
        accepts_scores=needs_scores,
        needs_trials=any(spec.needs_trials for spec in specs),
        needs_item_ids=flips is not None,
    )
    resolved = inputs.resolve_models(models, keywords, load_spec, are_scores=specs[0].needs_scores)
    if not metric:  # a table of scores without predictions is compared on the AUC
        load_spec = replace(load_spec, accepts_scores=True)

    with ExitStack() as output_stack:  # the flips file appears only if the comparison succeeds
        if flips is None:
            test_set = resolved.load_unpaired(load_spec) if unpaired else resolved.load_paired(load_spec)
        else:
            validate_output_path(flips, resolved.paths)
            stream = output_stack.enter_context(write_atomically(flips))
            with ExitStack() as input_stack:
                test_set = resolved.load_paired(load_spec, input_stack)
                _write_flips(stream, test_set, specs[0], positive)
            test_set = replace(test_set, item_index=None)
        if not metric and not test_set.models[0].has_predictions:
            specs, needs_scores = [MetricSpec(AUC)], True
        if needs_classes:
            inputs.require_classes(test_set)
        if needs_scores:
            test_set = resolve_score_target(test_set, positive)
        test_set = training.pool_seeds(test_set)
        _validate_models(test_set)
        settings = [
            replace(build_metric_settings(counts, cost), interval=interval, auc_interval=interval)
            for counts in test_set.models
        ]
        specs = [spec.with_default_class(test_set.positive_label or positive) for spec in specs]

        def compare_metric(data: EvaluationData, spec: MetricSpec) -> Comparison:
            return _Comparator(data, spec, settings, level, is_paired=not unpaired).build_result()

        compared = design.convert_to_fixed_suite(test_set) if fixed_suite else test_set
        first, *others = (compare_metric(compared, spec) for spec in specs)
        result = combine_comparisons(first, others)
    if len(result.models) == 2 and result.best is None and not fixed_suite:
        pair = design.try_as_fixed_suite(test_set, lambda suite: compare_metric(suite, specs[0]).pairs[0])
        result = replace(result, as_fixed_suite=pair)
    return replace(result, trials=None) if unpaired else result


def _validate_metric_options(
    specs: Sequence[MetricSpec], interval: str | None, *, has_cost: bool, has_raw_scores: bool
) -> None:
    names = ", ".join(map(str, specs))
    if has_cost and not any(spec.needs_costs for spec in specs):
        raise InputError(f"{format_option('cost')} needs {format_option('metric', 'cost')}, got {names}.")
    if has_raw_scores and not any(spec.needs_scores for spec in specs):
        raise InputError(
            f"{format_option('score')} needs the metric auc or average_precision, or "
            f"{format_option('threshold')}; got the metric {names}."
        )
    if interval not in (None, JACKKNIFE) and (
        interval != DELONG or all(spec.metric is not AUC for spec in specs)
    ):
        raise InputError(
            f"In a comparison, {format_option('interval')} accepts only {JACKKNIFE}, or {DELONG} for the "
            f"AUC; got {quote_text(interval)} for {names}."
        )


def _validate_models(data: EvaluationData) -> None:
    if len(data.models) < 2:
        raise InputError(
            f"Found one model. Pass a file for each model, several columns as {format_option('pred')} or "
            f"{format_option('outcome')}, or {format_option('model', 'COL')}."
        )
    if len(set(data.model_names)) < len(data.model_names):
        raise InputError(f"A model is named twice in {format_list(data.model_names)}. Name each column once.")


def _write_flips(stream: IO[str], data: EvaluationData, spec: MetricSpec, positive: object) -> None:
    """Write a CSV row for each item and model whose outcome differs from that of the first model."""
    assert data.item_index
    models, labels = data.item_index.models, data.item_index.models[0].labels
    is_wrong = np.array([spec.compute_item_losses(model, positive) > 0 for model in models])
    flipped_items = data.item_index.find_ids((is_wrong != is_wrong[0]).any(axis=0), None)
    wrong, model_names = is_wrong.tolist(), list(map(escape_formula, data.model_names))
    classes = [*map(escape_formula, labels.classes), ""] if labels else []
    truth = labels.truth.tolist() if labels else []
    preds = [model.labels.pred.tolist() for model in models if model.labels]
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["id", "model", "change", *(["truth", "before", "after"] if labels else [])])
    for item_id, cell in flipped_items:
        for index in range(1, len(models)):
            if wrong[index][cell] != wrong[0][cell]:
                row = [
                    escape_formula(item_id),
                    model_names[index],
                    "broken" if wrong[index][cell] else "fixed",
                ]
                if labels:
                    row += [classes[truth[cell]], classes[preds[0][cell]], classes[preds[index][cell]]]
                writer.writerow(row)


@dataclass(frozen=True, eq=False)
class _PairTests:
    """The tests of all pairs of models. Arrays have a row for each pair and a column for each slice."""

    evaluations: Sequence[Evaluation]  # of each model
    contrast: Contrast
    p_values: Floats


@dataclass(frozen=True)
class _Comparator:
    data: EvaluationData
    spec: MetricSpec
    settings: Sequence[MetricSettings]  # of each model
    level: float
    is_paired: bool

    @cached_property
    def index_pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(len(self.data.models)), 2))

    @property
    def ranker(self) -> Ranker:
        return Ranker(self.spec.metric.higher_is_better, self.level)

    def build_result(self) -> Comparison:
        """Compare the models overall and in each slice."""
        for counts in self.data.models:
            design.validate_design(
                counts, restrictions.DELONG if self.settings[0].interval == DELONG else None
            )
        overall = self._test_pairs(None)
        pairs = tuple(self._build_pairs(overall, adjust_holm(overall.p_values)))
        models = self._rank_models(overall.evaluations, pairs)
        leader_index = [model.rank for model in models].index(1)
        leader_name = models[leader_index].name
        leader = None
        if len(models) > 2:
            evaluation = overall.evaluations[leader_index]
            leader_level = adjust_level_for_selection(self.level, len(models))
            score = summarize_estimate(self.spec.compute_estimate(evaluation), leader_level)[0]
            leader = Leader(leader_name, estimate_errors(evaluation, leader_level)[0], score)
        slices, clusters = self._compare_slices(), self.data.models[0].cluster
        result = Comparison(
            metric=str(self.spec),
            level=self.level,
            paired=self.is_paired,
            method=overall.contrast.difference.method,
            clusters=clusters.count if clusters and self.is_paired else None,
            best=self.ranker.find_best(
                leader_name, ((pair.a, pair.b, pair.difference, pair.p_value) for pair in pairs)
            ),
            leader=leader,
            models=models,
            pairs=pairs,
            slices=slices,
            notes=(*self._collect_notes(pairs, slices), *self._describe_minimum_margin(overall)),
        )
        # The variance components are those of the leader's closest comparison.
        leader_pairs = [index for index, pair in enumerate(pairs) if leader_name in (pair.a, pair.b)]
        index = max(leader_pairs, key=lambda index: pairs[index].p_value or 0)
        return training.attach_seed_variance(
            inputs.attach_provenance(result, self.data),
            result.metric,
            overall.contrast.difference,
            index,
            test=None if result.best else (0, (1 - self.level) / 2),
        )

    def _test_pairs(self, by: str | None) -> _PairTests:
        metric, models = self.spec.metric, self.data.models
        if self.is_paired:
            evaluations = list(map(Evaluation, select_slice_column(models, by), self.settings))
            for evaluation in () if models[0].runs else evaluations[1:]:  # seeds pool their own cells
                evaluation.design.shared = evaluations[0].design
        else:
            sliced_models = [select_slice_column([counts], by)[0] for counts in models]
            evaluations = list(map(Evaluation, sliced_models, self.settings))
        class_indices = list(map(self.spec.find_class_index, evaluations))
        contrast = compare_models(
            metric, evaluations, self.index_pairs, class_indices, is_paired=self.is_paired
        )
        return _PairTests(evaluations, contrast, contrast.compute_p_values())

    def _count_disagreements(self, tests: _PairTests) -> Sequence[Sequence[int | None]]:
        """Return only_a_wrong, only_b_wrong and paired_items: those of the test, or else of the error."""
        disagreements, counts = tests.contrast.disagreements, tests.evaluations[0].counts
        has_binary_outcomes = counts.has_predictions and not counts.judge and counts.credit is None
        if not disagreements and self.is_paired and has_binary_outcomes and not counts.runs:
            losses = [evaluation.counts.wrong for evaluation in tests.evaluations]
            disagreements = count_disagreements(tests.evaluations[0].design, losses, self.index_pairs)
        if not disagreements:
            return [[None] * tests.p_values.size] * 3
        columns = (disagreements.only_a_wrong, disagreements.only_b_wrong, disagreements.items)
        return [column.round().astype(np.int64).ravel().tolist() for column in columns]

    def _build_pairs(self, tests: _PairTests, adjusted_p_values: Floats) -> list[Pair]:
        """Return a row for each pair, and within a pair for each slice."""
        only_a_wrong, only_b_wrong, paired_items = self._count_disagreements(tests)
        probabilities = tests.contrast.probability_b_better
        if probabilities is None:
            probabilities = np.full(tests.p_values.shape, np.nan)
        p_values, p_adjusted, prob_b_better = map(
            replace_nan_with_none, (tests.p_values, adjusted_p_values, probabilities)
        )
        slice_count, pairs = tests.p_values.shape[1], []
        for index, difference in enumerate(summarize_estimate(tests.contrast.difference, self.level)):
            a, b = (self.data.model_names[model] for model in self.index_pairs[index // slice_count])
            pair = Pair(
                a,
                b,
                only_a_wrong=only_a_wrong[index],
                only_b_wrong=only_b_wrong[index],
                difference=difference,
                p_value=p_values[index],
                p_adjusted=p_adjusted[index],
                prob_b_better=prob_b_better[index],
                better=self.ranker.select_better(a, b, difference, p_adjusted[index]),
                paired_items=paired_items[index],
            )
            pairs.append(pair)
        return pairs

    def _rank_models(self, evaluations: Sequence[Evaluation], pairs: Sequence[Pair]) -> tuple[Model, ...]:
        scores = [
            summarize_estimate(self.spec.compute_estimate(model), self.level)[0] for model in evaluations
        ]
        names, ranks = self.data.model_names, self.ranker.compute_ranks(scores)
        ties = find_ties(names, ((pair.a, pair.b) for pair in pairs if pair.better is None))
        return tuple(
            Model(
                name,
                items=evaluation.counts.item_count,
                wrong=inputs.get_wrong_count(evaluation.counts),
                error=estimate_errors(evaluation, self.level)[0],
                score=score,
                rank=rank,
                tied_with=tied_with,
                judge=design.summarize_judge(evaluation.counts),
            )
            for name, evaluation, score, rank, tied_with in zip(
                names, evaluations, scores, ranks, ties, strict=True
            )
        )

    def _compare_slices(self) -> tuple[SlicePair, ...]:
        """Holm's correction covers all pairs in all slices of all columns together."""
        columns = self.data.models[0].slices
        if not columns:
            return ()
        slice_counts = [len(column.names) for column in columns.values()]
        test_count = sum(slice_counts) * len(self.index_pairs)
        if test_count > MAX_SLICE_TESTS:
            raise InputError(
                f"Slices times pairs of models must be at most {MAX_SLICE_TESTS:,}, got {test_count:,}. Pass "
                f"{format_option('by')} a column with fewer values."
            )
        column_tests = [self._test_pairs(by) for by in columns]
        adjusted = adjust_holm(np.hstack([tests.p_values for tests in column_tests]))
        column_p_values = np.hsplit(adjusted, np.cumsum(slice_counts)[:-1])
        rows = []
        for (by, column), tests, p_values in zip(columns.items(), column_tests, column_p_values, strict=True):
            sizes = [evaluation.design.sum_by_group(evaluation.counts.n) for evaluation in tests.evaluations]
            min_sizes = np.min(sizes, axis=0).astype(np.int64).tolist()
            for index, pair in enumerate(self._build_pairs(tests, p_values)):
                code = index % len(column.names)
                rows.append(SlicePair(**vars(pair), by=by, value=column.names[code], items=min_sizes[code]))
        return tuple(rows)

    def _describe_minimum_margin(self, tests: _PairTests) -> list[str]:
        tail_probability = (1 - self.level) / 2
        estimates = {"the difference": [tests.contrast.difference]}
        estimates[str(self.spec)] = list(map(self.spec.compute_estimate, tests.evaluations))
        multipliers = {
            name: np.array([estimate.find_lifting_multipliers(tail_probability) for estimate in group])
            for name, group in estimates.items()
        }
        return design.describe_minimum_margin(self.data.models[0], multipliers)

    def _collect_notes(self, pairs: Sequence[Pair], slices: Sequence[SlicePair]) -> tuple[str, ...]:
        notes = [*self.data.notes]
        for counts in self.data.models:
            notes += design.describe_design(counts)
        if any(pair.difference.lower is None for pair in (*pairs, *slices)):
            notes.append(f"A difference is undefined where {self.spec} has no items to measure.")
        elif any(pair.difference.value is None for pair in pairs):
            notes.append("There is no estimate: some pairs of verdicts have no labelled item.")
        if len(pairs) > 1 or slices:
            notes.append("Pairwise verdicts use Holm-adjusted p-values. The intervals are unadjusted.")
        return tuple(dict.fromkeys(notes))
