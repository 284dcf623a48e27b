"""The interface of a metric, and the `Evaluation` that it is computed from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relest.counts import Bools, Counts, Factor, Floats, Ints, Labels
from relest.stats.comparison import (
    Contrast,
    Pairs,
    compare_paired_proportions,
    compare_unpaired_proportions,
    compute_fisher_p_values,
    count_disagreements,
)
from relest.stats.confusion import ConfusionTable
from relest.stats.design import SamplingDesign
from relest.stats.effects import UnitEffects
from relest.stats.exceptions import ErrorCode, RequirementError
from relest.stats.inference import IntervalEstimate
from relest.stats.jackknife import (
    EffectSums,
    build_contrast,
    estimate_difference,
    estimate_interval,
    summarize_differences,
)
from relest.stats.linearization import Linearization
from relest.stats.numerics import divide
from relest.stats.proportions import PROPORTION_METHODS, SEQUENTIAL
from relest.stats.thresholds import ScoreBins
from relest.stats.training import SeedEffects, SeedSums, widen_estimate

# A slice with a smaller fraction of the weight is compared with the whole sample instead of its complement.
# That shrinks its difference by the same fraction, and avoids evaluating thousands of complements.
MIN_COMPLEMENT_FRACTION = 0.02
# Each complement takes a pass over the cells, so the fraction grows with their number, up to a maximum.
_COMPLEMENT_CELL_BUDGET, _MAX_COMPLEMENT_FRACTION = 10**6, 0.2


@dataclass(frozen=True)
class CostMatrix:
    """Sparse costs by (true, predicted) class index. Undeclared errors cost 1, and correct predictions 0."""

    declared: Mapping[tuple[int, int], float]
    class_count: int
    max_absent_class_cost: float = 0.0  # declared for classes that are not in the sample

    @cached_property
    def max_by_class(self) -> Floats:
        max_costs, declared_errors = np.zeros(self.class_count), np.zeros(self.class_count)
        for (truth, pred), cost in self.declared.items():
            max_costs[truth] = max(max_costs[truth], cost)
            declared_errors[truth] += truth != pred
        return np.where(declared_errors < max(self.class_count - 1, 1), np.maximum(max_costs, 1), max_costs)

    @cached_property
    def typical_by_class(self) -> Floats:
        """Σc³/Σc² over the costs c of each true class."""
        sums = np.full((2, self.class_count), max(self.class_count - 1.0, 1))
        for truth, pred in self.declared:
            sums[:, truth] -= truth != pred
        for (truth, _), cost in self.declared.items():
            sums[:, truth] += cost**3, cost**2
        return divide(sums[0], sums[1], 0)

    def get_cell_costs(self, labels: Labels) -> Floats:
        """Return each cell's cost. A missing prediction has the maximum cost of its true class."""
        codes, inverse = np.unique(labels.truth * (self.class_count + 1) + labels.pred, return_inverse=True)
        truth, pred = np.divmod(codes, self.class_count + 1)
        pairs = zip(truth.tolist(), pred.tolist(), strict=True)
        costs = np.array([self.declared.get(pair, float(pair[0] != pair[1])) for pair in pairs])
        return np.where(pred == self.class_count, np.append(self.max_by_class, 0)[truth], costs)[inverse]


@dataclass(frozen=True, eq=False)
class MetricSettings:
    """The parameters that all metrics share. None selects the default."""

    interval: str | None = None  # a method for proportions, or `JACKKNIFE` for no minimum margin
    costs: CostMatrix | None = None
    prevalence: Floats | None = None  # the target class distribution, of shape (classes,)
    auc_interval: str | None = None

    @property
    def is_sequential(self) -> bool:
        return self.interval == SEQUENTIAL

    @property
    def proportion_method(self) -> str | None:
        return self.interval if self.is_sequential or self.interval in PROPORTION_METHODS else None


class Evaluation:
    """One model's counts and design, with a cache of what its metrics share."""

    def __init__(
        self,
        counts: Counts,
        settings: MetricSettings,
        *,
        separate: bool = False,
        design: SamplingDesign | None = None,
    ) -> None:
        self.counts, self.settings = counts, settings
        self.design = design or SamplingDesign(counts, settings.prevalence, separate=separate)
        self.estimates: dict[str, IntervalEstimate] = {}  # by metric name
        self._last_pair: tuple[Evaluation, list[Evaluation]] | None = None

    def replace_counts(self, counts: Counts) -> "Evaluation":
        """Return the evaluation of other counts with the same settings."""
        return Evaluation(counts, self.settings, separate=self.design.separate)

    def pair_verdicts(self, other: "Evaluation") -> list["Evaluation"]:
        """Return this evaluation and `other` in the strata of a judge's verdicts on both."""
        if self._last_pair is None or self._last_pair[0] is not other:
            pair = []
            for model in (self, other):
                counts, separate = replace(model.counts, judge=self.counts.judge), self.design.separate
                design = SamplingDesign(counts, separate=separate, other_judge=other.counts.judge)
                pair.append(Evaluation(counts, model.settings, design=design))
            pair[1].design.shared = pair[0].design
            self._last_pair = other, pair
        return self._last_pair[1]

    @cached_property
    def runs(self) -> Sequence["Evaluation"]:
        """The evaluation of each seed of a procedure."""
        runs = list(map(self.replace_counts, self.counts.runs))
        for run in runs[1:]:
            run.design.shared = runs[0].design
        return runs

    @cached_property
    def by_task(self) -> "Evaluation":
        """The evaluation with a group for each task, on which metrics are linearized."""
        design = self.design.by_task
        return self if design is self.design else Evaluation(design.counts, self.settings, design=design)

    @cached_property
    def unadjusted(self) -> "Evaluation":
        """The evaluation at the class distribution of the test set."""
        if self.settings.prevalence is None:
            return self
        return Evaluation(self.counts, replace(self.settings, prevalence=None), separate=self.design.separate)

    @cached_property
    def with_known_truth(self) -> "Evaluation":
        """The evaluation in which a missing prediction without a true label is unlabelled."""
        judge, labels = self.counts.judge, self.counts.labels
        if not (judge and labels and (judge.is_labeled & ~labels.has_truth).any()):
            return self
        judge = replace(judge, is_labeled=judge.is_labeled & labels.has_truth)
        return self.replace_counts(replace(self.counts, judge=judge))

    @cached_property
    def table(self) -> ConfusionTable:
        return ConfusionTable(self.design) if self.with_known_truth is self else self.with_known_truth.table

    @cached_property
    def _binned_scores(self) -> tuple[ScoreBins, Ints]:
        scores, design = self.counts.scores, self.design
        assert scores, "a metric that uses `score_bins` must require SCORES"
        return ScoreBins.from_scores(scores, design.cell_weights, design.group, design.group_count)

    @property
    def score_bins(self) -> ScoreBins:
        return self._binned_scores[0]

    @property
    def cell_bin_indices(self) -> Ints:
        return self._binned_scores[1]


@dataclass(frozen=True)
class Requirement:
    """A precondition of a metric. `description` completes the sentence "The metric ... needs"."""

    code: ErrorCode
    description: str
    is_met: Callable[[Evaluation], bool]


_PREDICTIONS = Requirement(
    ErrorCode.PREDICTIONS,
    "predictions, but the input has only scores",
    lambda model: model.counts.has_predictions,
)
SCORES = Requirement(
    ErrorCode.SCORES,
    "a score for each item",
    lambda model: model.counts.scores is not None and model.counts.scores.is_positive is not None,
)
LABELS = Requirement(
    ErrorCode.LABELS,
    "true and predicted labels, but the input has only outcomes",
    lambda model: model.counts.labels is not None,
)
COSTS = Requirement(ErrorCode.COSTS, "a cost matrix", lambda model: model.settings.costs is not None)


@dataclass(frozen=True, kw_only=True)
class Metric(ABC):
    """A metric. Instantiate `MeanLoss`, `ClassRate` or `Average`, or implement `linearize`.

    That gives it intervals and tests under every design.
    `class_index` selects the class of a `per_class` metric, and is None for any other.
    """

    name: str
    aliases: Sequence[str] = ()
    min_value: float = 0.0
    max_value: float = 1.0
    higher_is_better: bool = True
    per_class: bool = False
    requirements: Sequence[Requirement] = ()
    requires_predictions: bool = True  # False if scores suffice
    is_percentage: bool = True  # displayed, and parsed in a rule, as a rate
    in_overview: bool = True  # reported by default wherever it is applicable. Must be False if `per_class`
    depends_on_prevalence: bool = True
    conditions_on_truth: bool = True  # all paired models have the same denominator of `get_binary_losses`

    @abstractmethod
    def linearize(self, model: Evaluation, class_index: int | None) -> Linearization:
        """Linearize the metric in each group of `model.design`, with its `cell_weights` and `units`."""

    def get_binary_losses(self, model: Evaluation, class_index: int | None) -> tuple[Bools, Bools] | None:
        """If the metric is monotone in a proportion, return its misses and its denominator, by cell.

        Independent items then get the exact tests.
        """
        return None

    def select_evaluation(self, model: Evaluation) -> Evaluation:
        """Return the form of `model` on which the metric is defined."""
        if LABELS in self.requirements or SCORES in self.requirements:
            model = model.with_known_truth
        return model if self.depends_on_prevalence else model.unadjusted

    def compute_effects(self, model: Evaluation, class_index: int | None) -> UnitEffects:
        """Return the unit effects in each slice of a result of `select_evaluation`."""
        linearization, design = self._linearize_tasks(model, class_index)
        return UnitEffects.from_linearization(linearization, design).average_tasks(design)

    def _linearize_tasks(
        self, model: Evaluation, class_index: int | None
    ) -> tuple[Linearization, SamplingDesign]:
        return self.linearize(model.by_task, class_index), model.by_task.design

    def compute_estimate(self, model: Evaluation) -> IntervalEstimate:
        """Return the estimate, of shape (groups,), or of the confusion table's shape if `per_class`."""
        if not self.per_class:
            return estimate_interval(*self._linearize_tasks(model, None), model.settings.interval)
        indices = range(model.table.shape[1])
        parts = [EffectSums.from_effects(self.compute_effects(model, index)) for index in indices]
        return EffectSums.stack(parts, -1).estimate(model.settings.interval)

    def summarize_paired(
        self, models: Sequence[Evaluation], pairs: Pairs, class_index: int | None
    ) -> EffectSums:
        """Return the differences' sums, with shape (pairs, groups), for results of `select_evaluation`."""
        if not models[0].counts.judge:
            linearized = [self._linearize_tasks(model, class_index) for model in models]
            return EffectSums.stack(summarize_differences(linearized, pairs, is_paired=True), -2)
        parts = []
        for a, b in pairs:  # each pair has its own strata
            pair = models[a].pair_verdicts(models[b])
            linearized = [self._linearize_tasks(model, class_index) for model in pair]
            parts += summarize_differences(linearized, [(0, 1)], is_paired=True)
        return EffectSums.stack(parts, -2)

    def compare_paired(self, models: Sequence[Evaluation], pairs: Pairs, class_index: int | None) -> Contrast:
        """Compare models that were evaluated on the same items."""
        models = list(map(self.select_evaluation, models))
        design, settings, disagreements = models[0].design, models[0].settings, None
        losses = self._list_shared_losses(models, [class_index] * len(models))
        if losses and not design.counts.judge:
            disagreements = count_disagreements(design, [misses for misses, _ in losses], pairs, losses[0][1])
            if design.is_iid:
                contrast = compare_paired_proportions(disagreements, is_sequential=settings.is_sequential)
                return self._orient_contrast(contrast)
        contrast = build_contrast(self.summarize_paired(models, pairs, class_index), settings.interval)
        return replace(contrast, disagreements=disagreements)

    def compare_unpaired(
        self, models: Sequence[Evaluation], pairs: Pairs, indices: Sequence[int | None]
    ) -> Contrast:
        """Compare models on independent samples. `indices` has each model's `class_index`."""
        models = list(map(self.select_evaluation, models))
        losses = self._list_shared_losses(models, indices)
        if losses and all(model.design.is_iid for model in models):
            k, n = np.stack(list(map(_count_misses, models, losses)), axis=1)
            a, b = np.transpose(pairs)
            return self._orient_contrast(compare_unpaired_proportions(k[a], n[a], k[b], n[b]))
        linearized = list(map(self._linearize_tasks, models, indices))
        return estimate_difference(linearized, pairs, models[0].settings.interval, is_paired=False)

    def _list_shared_losses(
        self, models: Sequence[Evaluation], indices: Sequence[int | None]
    ) -> list[tuple[Bools, Bools]]:
        """Return each model's binary losses, if the metric is their mean or 1 minus it, and else none."""
        if not self.conditions_on_truth:
            return []
        losses = [loss for loss in map(self.get_binary_losses, models, indices) if loss]
        return losses if len(losses) == len(models) else []

    def _orient_contrast(self, contrast: Contrast) -> Contrast:
        contrast = replace(contrast, probability_b_better=None) if self.per_class else contrast
        return contrast.scale(-1 if self.higher_is_better else 1)

    def compare_slices(self, model: Evaluation, class_index: int | None) -> Floats:
        """Return each slice's two-sided p-value against all other items."""
        design, selected = model.design, self.select_evaluation(model)
        losses = self.get_binary_losses(selected, class_index) if selected.design.is_iid else None
        if losses:
            return compute_fisher_p_values(*_count_misses(selected, losses))
        if design.group_count == 1:
            return np.full(1, np.nan)

        def compute_regrouped_effects(names: Sequence[str], codes: Ints) -> UnitEffects:
            regrouped = model.replace_counts(replace(model.counts, slices={"": Factor(names, codes)}))
            return self.compute_effects(self.select_evaluation(regrouped), class_index)

        def compute_p_values(sums: EffectSums) -> Floats:
            return np.where(np.isnan(sums.value), np.nan, sums.compute_p_values(model.settings.interval))

        weights = design.sum_by_group(model.counts.cell_weights)
        fraction = len(design.group) / _COMPLEMENT_CELL_BUDGET
        is_large = (
            weights >= np.clip(fraction, MIN_COMPLEMENT_FRACTION, _MAX_COMPLEMENT_FRACTION) * weights.sum()
        )
        p_values: Floats = np.empty(design.group_count)
        if not is_large.all():
            slices = EffectSums.from_effects(self.compute_effects(selected, class_index))
            overall = EffectSums.from_effects(compute_regrouped_effects([""], np.zeros_like(design.group)))
            p_values = compute_p_values(slices.subtract_independent(overall))
        for group in np.flatnonzero(is_large):
            effects = compute_regrouped_effects(["rest", "slice"], 1 * (design.group == group))
            difference = effects.combine_groups(np.array([-1.0, 1.0]), np.zeros(2, np.int64))
            p_values[group] = compute_p_values(EffectSums.from_effects(difference))[0]
        return p_values

    def get_item_losses(self, model: Evaluation, class_index: int | None) -> Floats | Bools:
        """Return each cell's loss, by which an item counts as fixed or regressed."""
        return model.counts.loss

    def evaluate(self, model: Evaluation, class_index: int | None = None) -> IntervalEstimate:
        """Return the cached `compute_estimate`, for one class if `class_index` is not None."""
        if model.runs:
            return self._evaluate_seeds(model, class_index)
        if self.name not in model.estimates:
            estimate = self.compute_estimate(self.select_evaluation(model))
            model.estimates[self.name] = widen_estimate(estimate, model.design.training_design_effect)
        estimate = model.estimates[self.name]
        return estimate if class_index is None else estimate.select_column(class_index)

    def compute_seed_effects(self, model: Evaluation, class_index: int | None) -> SeedEffects:
        """Return the effects on the mean over the seeds of a procedure."""
        runs = map(self.select_evaluation, model.runs)
        return SeedEffects.from_runs([self.compute_effects(run, class_index) for run in runs])

    def _evaluate_seeds(self, model: Evaluation, class_index: int | None) -> IntervalEstimate:
        key, has_all_classes = f"{self.name}[{class_index}]", self.per_class and class_index is None
        if key not in model.estimates:
            indices = range(model.table.shape[1]) if has_all_classes else [class_index]
            parts = (self.compute_seed_effects(model, index) for index in indices)
            sums = SeedSums.from_effects(
                parts, -1 if has_all_classes else None, model.design.training_design_effect
            )
            model.estimates[key] = sums.estimate(model.settings.interval)
        return model.estimates[key]

    def is_applicable(self, model: Evaluation) -> bool:
        """Return whether `model` meets all requirements."""
        return self._find_unmet_requirement(model) is None

    def check_requirements(self, model: Evaluation) -> None:
        """Raise `RequirementError` unless the metric is applicable."""
        if requirement := self._find_unmet_requirement(model):
            raise RequirementError(
                f"The metric {self.name} needs {requirement.description}.", requirement.code
            )

    def _find_unmet_requirement(self, model: Evaluation) -> Requirement | None:
        requirements = (_PREDICTIONS, *self.requirements) if self.requires_predictions else self.requirements
        return next((requirement for requirement in requirements if not requirement.is_met(model)), None)


def _count_misses(model: Evaluation, losses: tuple[Bools, Bools]) -> list[Floats]:
    return [model.design.sum_by_group(model.counts.n * mask) for mask in losses]
