"""The sampling design: how the items of a test set were drawn, and which population they represent."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from relest.counts import (
    Bools,
    Counts,
    Factor,
    Floats,
    Ints,
    JudgeVerdicts,
    group_cells,
    merge_cells,
    pool_runs,
    sum_by,
)
from relest.stats.numerics import find_largest_other
from relest.stats.strata import PostStrata, stratify_by_verdict, stratify_by_verdict_pair
from relest.stats.units import ConfusionWeights, SamplingUnits, summarize_weights

CROSS_VALIDATION_DESIGN_EFFECT = 2  # see `relest.stats.training`


def select_slice_column(models: Sequence[Counts], by: str | None) -> Sequence[Counts]:
    """Return the counts with only the slice column `by`, so that other columns cannot affect a result."""
    if set(models[0].slices) == ({by} - {None}):
        return models
    if models[0].runs:
        runs = iter(select_slice_column([run for model in models for run in model.runs], by))
        return [pool_runs([next(runs) for _ in model.runs]) for model in models]
    return merge_cells([replace(model, slices={by: model.slices[by]} if by else {}) for model in models])


class SamplingDesign:
    """The clusters, weights and strata of counts, in groups: the slices of their only slice column, or one.

    A metric uses `cell_weights` and `units`, which include any reweighting. A cell's weight may be 0.

    Parameters
    ----------
    prevalence
        The target class distribution, of shape (classes,).
    separate
        Each group is an independent test set, and uses no weights, strata or classes of another.
    other_judge
        The verdicts on a paired model. The strata are then those of the two verdicts together.
    """

    def __init__(
        self,
        counts: Counts,
        prevalence: Floats | None = None,
        *,
        separate: bool = False,
        other_judge: JudgeVerdicts | None = None,
    ) -> None:
        self.counts, self.prevalence = counts, prevalence
        self.separate, self.other_judge = separate, other_judge
        (column,) = counts.slices.values() or [Factor([""], np.zeros(len(counts.n), np.int64))]
        self.group, self.group_count = column.codes, len(column.names)
        self.parent_group: Ints | None = None  # if the groups are tasks: the slice that averages over each
        self.shared: SamplingDesign | None = None  # that of a paired model, whose units this one reuses

    @property
    def is_iid(self) -> bool:
        """Whether the estimand is a plain mean over independent items, so that exact methods apply."""
        return self.counts.is_iid and not self.is_stratified

    @property
    def is_stratified(self) -> bool:
        return bool(self.counts.judge or self.counts.stratum) or self.prevalence is not None

    @property
    def training_design_effect(self) -> int:
        """The factor on the variance of the units, for the overlap of the folds' training sets."""
        return CROSS_VALIDATION_DESIGN_EFFECT if self.counts.fold_count else 1

    def sum_by_group(self, values: Floats | Ints) -> Floats:
        """Reduce shape (cells,) to (groups,)."""
        return sum_by(self.group, values, self.group_count)

    @cached_property
    def sampled_units(self) -> SamplingUnits:
        """The units with their weights before any reweighting."""
        if self.shared:
            return self.shared.sampled_units
        return SamplingUnits.from_counts(self.counts, self.group, self.group_count)

    @cached_property
    def units(self) -> SamplingUnits:
        units = self.sampled_units
        return units.scale_weights(self.strata.cell_factors) if self.strata else units

    @cached_property
    def cell_weights(self) -> Floats:
        weights = self.counts.cell_weights
        return weights * self.strata.cell_factors if self.strata else weights

    @property
    def labeled_counts(self) -> Ints:
        """The number of items in each cell that have a positive weight."""
        return self.counts.n * (self.cell_weights > 0) if self.strata else self.counts.n

    @cached_property
    def by_task(self) -> "SamplingDesign":
        """The design with a group for each task of each slice, or itself if there are no tasks."""
        if self.counts.stratum is None:
            return self
        codes, first = group_cells([self.group, self.counts.stratum.codes])
        counts = replace(self.counts, slices={"task": Factor([""] * len(first), codes)}, stratum=None)
        design = SamplingDesign(counts, self.prevalence, separate=True, other_judge=self.other_judge)
        design.parent_group, design.shared = self.group[first], self.shared and self.shared.by_task
        return design

    @cached_property
    def parent_units(self) -> SamplingUnits:
        """The units of the slices in `parent_group`."""
        assert self.parent_group is not None
        return self.shared.parent_units if self.shared else self.units.merge_groups(self.parent_group)

    def summarize_weights(self, domain: Ints, domain_count: int) -> tuple[Floats, Bools]:
        """Return the weight of an unobserved item in each domain, and whether its weights are constant.

        Both have shape (groups, domain_count). A slice may lack the high-weight items by chance or by design,
        so it gets at least the weight of the whole sample, unless the weights were set by slice.
        """
        counts, zeros = self.counts, np.zeros_like(self.group)
        weights, is_constant = summarize_weights(counts, self.group, domain, (self.group_count, domain_count))
        if (
            self.separate
            or self.group_count == 1
            or summarize_weights(counts, self.group, zeros, (self.group_count, 1))[1].all()
        ):
            return weights, is_constant
        overall_weights, is_constant_overall = summarize_weights(counts, zeros, domain, (1, domain_count))
        is_empty = sum_by(self.group * domain_count + domain, counts.n, weights.size) == 0
        weights = np.where(is_empty.reshape(weights.shape), 0, weights)
        return np.maximum(weights, overall_weights), is_constant & is_constant_overall

    @cached_property
    def item_weights(self) -> Floats:
        """The weight of an unobserved item of each group, with shape (groups, 1)."""
        if self.shared:
            return self.shared.item_weights
        return self.summarize_weights(np.zeros_like(self.group), 1)[0]

    @cached_property
    def confusion_weights(self) -> ConfusionWeights:
        labels = self.counts.labels
        assert labels
        width = len(labels.classes) + 1
        errors = sum_by(self.group * width + labels.pred, self.counts.wrong, self.group_count * width)
        truth, prediction = (self.summarize_weights(codes, width) for codes in (labels.truth, labels.pred))
        return ConfusionWeights.from_summaries(truth, prediction, errors.reshape(-1, width) > 0)

    @property
    def miss_weights(self) -> Floats:
        """The weight of an unobserved error in each true class, with shape (groups, classes + 1)."""
        weights = self.confusion_weights
        classes = np.arange(weights.by_truth.shape[1])
        return weights.get_weights(classes, find_largest_other(weights.by_prediction))

    @cached_property
    def strata(self) -> PostStrata | None:
        if self.shared and self.other_judge:
            return self.shared.strata
        counts, judge = self.counts, self.counts.judge
        if judge:
            stratum, is_labeled = self._stratify_by_verdict(judge), judge.is_labeled
            is_labeled = is_labeled & self.other_judge.is_labeled if self.other_judge else is_labeled
            item_weights = self.summarize_weights(stratum, int(stratum.max()) + 1)[0]
        elif self.prevalence is not None:
            assert counts.labels
            stratum, item_weights = counts.labels.truth, self.miss_weights
            is_labeled = np.ones(len(stratum), bool)
        else:
            return None
        slot, weights = self.group * item_weights.shape[1] + stratum, counts.cell_weights
        target, labeled_weight, labeled_count = (
            sum_by(slot, values, item_weights.size).reshape(item_weights.shape)
            for values in (weights, weights * is_labeled, counts.n * is_labeled)
        )
        if self.prevalence is not None:
            target = target.sum(axis=1, keepdims=True) * np.append(self.prevalence, 0)
        return PostStrata(slot, is_labeled, target, labeled_weight, labeled_count, item_weights, not judge)

    def _stratify_by_verdict(self, judge: JudgeVerdicts) -> Ints:
        order = np.argsort(self.group, kind="stable")
        boundaries = np.flatnonzero(np.diff(self.group[order])) + 1
        stratum = np.empty(len(order), np.int64)
        for cells in np.split(order, boundaries) if self.separate else [order]:
            verdicts, n = judge.take(cells), self.counts.n[cells]
            if self.other_judge:
                stratum[cells] = stratify_by_verdict_pair(verdicts, self.other_judge.take(cells), n)
            else:
                stratum[cells] = stratify_by_verdict(verdicts, n)
        return stratum
