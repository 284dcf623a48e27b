"""Metrics of the confusion table, per class and averaged, as scikit-learn defines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relest.counts import Bools, Floats
from relest.stats.class_averages import AverageFormula, linearize_average
from relest.stats.class_rates import TotalsRatio, linearize_class_rate, summarize_class_rates
from relest.stats.confusion import ClassProportion, ClassTotals, OneVsRestTotals
from relest.stats.inference import IntervalEstimate
from relest.stats.linearization import Linearization
from relest.stats.metrics.base import LABELS, Evaluation, Metric, Requirement
from relest.stats.numerics import divide
from relest.stats.proportions import estimate_mover_ratio, estimate_proportion


@dataclass(frozen=True, kw_only=True)
class ClassRate(Metric):
    """The ratio h·hits/(h·hits + misses) of one class for h = `hit_weight`, or 1 minus it if lower is better.

    It is monotone in a proportion, so for i.i.d. items its bounds are exact.
    """

    proportion: ClassProportion
    hit_weight: float = 1
    undefined_reason: str = ""
    # From the rates within the true classes, at the prevalence of each class. A linear bound on such a ratio
    # would be far too wide when the prevalence is low.
    estimate_adjusted: Callable[[Evaluation, Floats], IntervalEstimate] | None = None
    conditions_on_truth: bool = False
    per_class: bool = True
    requirements: Sequence[Requirement] = (LABELS,)
    in_overview: bool = False

    @cached_property
    def ratio(self) -> TotalsRatio:
        indicators = OneVsRestTotals(*np.eye(5))
        hits, misses = self.hit_weight * self.proportion.hits(indicators), self.proportion.misses(indicators)
        return TotalsRatio(hits if self.higher_is_better else misses, hits + misses)

    def linearize(self, model: Evaluation, class_index: int | None) -> Linearization:
        assert class_index is not None
        return linearize_class_rate(model.table, self.ratio, class_index)

    def get_binary_losses(self, model: Evaluation, class_index: int | None) -> tuple[Bools, Bools]:
        assert class_index is not None
        misses, total = self.proportion.count_misses(model.table.get_cell_indicators(class_index))
        return misses > 0, total > 0

    def select_evaluation(self, model: Evaluation) -> Evaluation:
        labels = model.counts.labels
        is_within_class = self.conditions_on_truth and labels is not None and len(labels.classes) <= 2
        return super().select_evaluation(model.unadjusted if is_within_class else model)

    def compute_estimate(self, model: Evaluation) -> IntervalEstimate:
        table, prevalence = model.table, model.settings.prevalence
        if model.design.is_iid:
            misses, total = self.proportion.count_misses(table.one_vs_rest)
            miss_rate = estimate_proportion(misses, total, model.settings.proportion_method)
            return miss_rate.transform(self._convert_miss_rate)
        if model.counts.judge or model.counts.stratum:
            return super().compute_estimate(model)
        if prevalence is not None and self.estimate_adjusted:
            return self.estimate_adjusted(model, np.append(prevalence, 0))
        sums = summarize_class_rates(table, self.ratio)
        if prevalence is not None:  # undefined in a slice that lacks a class
            is_defined = ((table.by_class.true[:, :-1] > 0) | (prevalence == 0)).all(axis=1, keepdims=True)
            value = np.where(is_defined, sums.value, np.nan)
            sums = replace(sums, value=value, center=value)
        return sums.estimate(model.settings.interval)

    def _convert_miss_rate(self, rate: Floats) -> Floats:
        weight = self.hit_weight
        return (weight - weight * rate) / (weight - (weight - 1) * rate) if self.higher_is_better else rate

    def get_item_losses(self, model: Evaluation, class_index: int | None) -> Floats | Bools:
        return (
            self.get_binary_losses(model, class_index)[0] if self.conditions_on_truth else model.counts.loss
        )


@dataclass(frozen=True, kw_only=True)
class LikelihoodRatio(Metric):
    """The ratio of a rate among the positives to a rate among the negatives, with MOVER bounds."""

    numerator: ClassRate
    denominator: ClassRate
    max_value: float = np.inf
    per_class: bool = True
    requirements: Sequence[Requirement] = (LABELS,)
    is_percentage: bool = False
    in_overview: bool = False

    def compute_estimate(self, model: Evaluation) -> IntervalEstimate:
        return _estimate_ratio(model, self.numerator.evaluate(model), self.denominator.evaluate(model))

    def linearize(self, model: Evaluation, class_index: int | None) -> Linearization:
        """Linearize x/(x + y) for the test of slices. It is monotone in x/y, and finite where y is 0."""
        x, y = self.numerator.linearize(model, class_index), self.denominator.linearize(model, class_index)
        total, units, group = x.value + y.value, model.design.units, model.design.group
        by_x, by_y = np.nan_to_num(divide([y.value, x.value], total**2))
        slopes = by_x[:, None] * x.max_slopes + by_y[:, None] * y.max_slopes[::-1]
        return replace(
            x,
            value=divide(x.value, total),
            unit_effects=by_x[units.group] * x.unit_effects - by_y[units.group] * y.unit_effects,
            compute_gradient=lambda: by_x[group] * x.compute_gradient() - by_y[group] * y.compute_gradient(),
            max_slopes=slopes,
            typical_slopes=slopes,
            item_changes=by_x[:, None] * x.item_changes + by_y[:, None] * y.item_changes[::-1],
        )


def _estimate_ratio(model: Evaluation, first: IntervalEstimate, second: IntervalEstimate) -> IntervalEstimate:
    """The estimates use disjoint items, so only a cluster or a judge's stratum can correlate them."""
    return estimate_mover_ratio(first, second, independent=not (model.counts.cluster or model.counts.judge))


def _estimate_share(rate: ClassRate, model: Evaluation, prevalence: Floats) -> IntervalEstimate:
    return rate.evaluate(model).transform(lambda value: prevalence * value)


def _estimate_predictive_value(
    model: Evaluation, hits: ClassRate, misses: ClassRate, hit_prevalence: Floats
) -> IntervalEstimate:
    shares = _estimate_share(misses, model, 1 - hit_prevalence), _estimate_share(hits, model, hit_prevalence)
    return _estimate_ratio(model, *shares).transform(lambda odds: 1 / (1 + odds))


def _estimate_adjusted_f1(model: Evaluation, prevalence: Floats) -> IntervalEstimate:
    union = _FALSE_POSITIVES.evaluate(model).transform(lambda rate: prevalence + (1 - prevalence) * rate)
    jaccard = _estimate_ratio(model, _estimate_share(RECALL, model, prevalence), union)
    return jaccard.transform(lambda value: 2 - 2 / (1 + np.minimum(value, 1)))


PRECISION = ClassRate(
    name="precision",
    aliases=("ppv",),
    proportion=ClassProportion(misses=lambda t: t.fp, hits=lambda t: t.tp),
    estimate_adjusted=lambda model, share: _estimate_predictive_value(model, RECALL, _FALSE_POSITIVES, share),
    undefined_reason="it was never predicted",
)
RECALL: ClassRate = ClassRate(
    name="recall",
    aliases=("sensitivity",),
    proportion=ClassProportion(misses=lambda t: t.fn, hits=lambda t: t.tp),
    conditions_on_truth=True,
    depends_on_prevalence=False,
    undefined_reason="no item is truly of that class",
)
F1 = ClassRate(  # 2J/(1 + J), where the Jaccard index J = TP/(TP + FN + FP) is a proportion
    name="f1",
    proportion=ClassProportion(misses=lambda t: t.fn + t.fp, hits=lambda t: t.tp),
    hit_weight=2,
    estimate_adjusted=_estimate_adjusted_f1,
    undefined_reason="it is neither true nor predicted for any item",
)
SPECIFICITY = ClassRate(
    name="specificity",
    proportion=ClassProportion(misses=lambda t: t.fp + t.unanswered, hits=lambda t: t.tn),
    conditions_on_truth=True,
    undefined_reason="every item is truly of that class",
)
NPV = ClassRate(
    name="npv",
    proportion=ClassProportion(misses=lambda t: t.fn, hits=lambda t: t.tn),
    estimate_adjusted=lambda model, share: _estimate_predictive_value(model, SPECIFICITY, FNR, 1 - share),
    undefined_reason="there are no true or false negatives",
)
FNR: ClassRate = replace(RECALL, name="fnr", aliases=(), higher_is_better=False)
FPR = replace(SPECIFICITY, name="fpr", higher_is_better=False)
_FALSE_POSITIVES: ClassRate = replace(  # the FPR without the missing predictions
    FPR, name="false positives", proportion=ClassProportion(lambda t: t.fp, lambda t: t.tn + t.unanswered)
)
SELECTION_RATE = ClassRate(
    name="selection_rate",
    proportion=ClassProportion(misses=lambda t: t.fn + t.tn + t.unanswered, hits=lambda t: t.tp + t.fp),
    undefined_reason="there are no items",
)
LR_POSITIVE = LikelihoodRatio(name="lr_positive", numerator=RECALL, denominator=FPR)
LR_NEGATIVE = LikelihoodRatio(
    name="lr_negative", numerator=FNR, denominator=SPECIFICITY, higher_is_better=False
)
CLASS_METRICS = (PRECISION, RECALL, F1, SPECIFICITY, NPV, FPR, FNR, LR_POSITIVE, LR_NEGATIVE)


@dataclass(frozen=True, kw_only=True)
class Average(Metric):
    """A function of a few sums over the classes, which makes its leave-one-out values cheap to compute."""

    formula: AverageFormula
    is_macro: bool = False  # all classes have equal weight, including those that are not in the sample
    requirements: Sequence[Requirement] = (LABELS,)

    def linearize(self, model: Evaluation, class_index: int | None) -> Linearization:
        value_range = (self.min_value, self.max_value)
        return linearize_average(model.table, self.formula, value_range, is_macro=self.is_macro)


def _make_macro_formula(
    score: Callable[[ClassTotals], Floats], is_undefined: Callable[[ClassTotals], Bools] | None = None
) -> AverageFormula:
    """Average `score` over the classes that are true or predicted for some item. Undefined counts as 0."""
    return AverageFormula(
        lambda t, is_class: (score(t), 1.0 * (is_class & (t.true + t.fp > 0))),
        is_undefined=is_undefined,
    )


def _compute_f1(t: ClassTotals) -> Floats:
    return divide(2 * t.tp, t.true + t.predicted, 0)


def _compute_kappa(errors: Floats, n: Floats, products: Floats) -> Floats:
    """Return Cohen's κ = 1 − errors·n/(n² − Σtp), for the true and predicted class totals t and p."""
    return 1 - divide(errors * n, _subtract_from_square(n, products))


def _compute_mcc(errors: Floats, n: Floats, products: Floats, true: Floats, predicted: Floats) -> Floats:
    """Return (n² − Σtp − errors·n)/√((n² − Σt²)(n² − Σp²)), or 0 where that is undefined."""
    variances = _subtract_from_square(n, true) * _subtract_from_square(n, predicted)
    return divide(n**2 - products - errors * n, np.sqrt(variances), 0)


def _subtract_from_square(n: Floats, value: Floats) -> Floats:
    difference = n**2 - value
    return np.where(difference > 1e-14 * n**2, difference, 0)  # any less is rounding error


BALANCED_ACCURACY = Average(
    name="balanced_accuracy",
    formula=AverageFormula(lambda t, is_class: (divide(t.tp, t.true, 0), 1.0 * (is_class & (t.true > 0)))),
    is_macro=True,
    depends_on_prevalence=False,
)
MACRO_PRECISION = Average(
    name="macro_precision",
    formula=_make_macro_formula(lambda t: divide(t.tp, t.predicted, 0), lambda t: t.predicted == 0),
    is_macro=True,
)
MACRO_RECALL = Average(
    name="macro_recall",
    formula=_make_macro_formula(lambda t: divide(t.tp, t.true, 0)),
    is_macro=True,
    depends_on_prevalence=False,
)
MACRO_F1 = Average(name="macro_f1", formula=_make_macro_formula(_compute_f1), is_macro=True)
WEIGHTED_F1 = Average(
    name="weighted_f1", formula=AverageFormula(lambda t, _: (t.true * _compute_f1(t), t.true))
)
KAPPA = Average(
    name="kappa",
    formula=AverageFormula(lambda t, _: (t.fn, t.true, t.true * t.predicted), _compute_kappa),
    min_value=-1,
    is_percentage=False,
)
MCC = Average(
    name="mcc",
    formula=AverageFormula(
        lambda t, _: (t.fn, t.true, t.true * t.predicted, t.true**2, t.predicted**2), _compute_mcc
    ),
    min_value=-1,
    is_percentage=False,
)
AVERAGES = (BALANCED_ACCURACY, MACRO_PRECISION, MACRO_RECALL, MACRO_F1, WEIGHTED_F1, KAPPA, MCC)
