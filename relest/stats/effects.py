"""Apply a sampling design to a linearized metric, which gives the effect of each independent unit.

Differences, means over tasks and contrasts of slices are linear combinations of these effects.
`relest.stats.linearization` defines sided arrays.
"""

from dataclasses import dataclass, replace

import numpy as np

from relest.counts import Clusters, Floats, Ints, group_cells, max_by, sum_by
from relest.stats.design import SamplingDesign
from relest.stats.linearization import (
    MAX_LEVERAGE,
    PSEUDO_ITEM_COUNT,
    Linearization,
    ObservedItems,
    make_sided,
)
from relest.stats.numerics import divide
from relest.stats.strata import PostStrata
from relest.stats.units import SamplingUnits


@dataclass(frozen=True, eq=False)
class UnitEffects:
    """A statistic of each group, and what each row of `units` does, or could do, to it."""

    units: SamplingUnits
    value: Floats  # (groups,)
    center: Floats  # the value; or if a stratum has no labelled item, that of the other strata
    limits: Floats  # sided (2, groups): minus the smallest possible value, and the largest
    shifts: Floats  # sided (2, groups)
    item_changes: Floats  # sided (2, groups, any)
    effects: Floats  # (rows,): the value minus the leave-one-out value
    worst_effects: Floats  # sided (2, rows): if all model outputs of the unit were worst-case
    failure_effects: Floats  # sided (2, rows): if one model made a typical error on all of its items
    observed_items: ObservedItems | None = None
    fails_alone: bool = False

    @classmethod
    def from_linearization(cls, linearization: Linearization, design: SamplingDesign) -> "UnitEffects":
        """Apply the clusters, weights and strata of `design`. `average_tasks` applies its tasks."""
        units, sided_shape = design.units, (2, design.group_count)

        def sum_slopes(slopes: Floats) -> Floats:
            slopes = np.maximum(slopes, 0)
            if linearization.kind is None:
                return units.size * units.broadcast_to_units(slopes[..., 0])
            return np.stack([units.sum_by_unit(side[design.group, linearization.kind]) for side in slopes])

        worst_effects = sum_slopes(linearization.max_slopes)
        is_typical = linearization.typical_slopes is linearization.max_slopes
        effects = cls(
            units,
            value=linearization.value,
            center=linearization.value,
            limits=np.broadcast_to(np.multiply(linearization.value_range, (-1.0, 1.0))[:, None], sided_shape),
            shifts=np.broadcast_to(linearization.shifts, sided_shape),
            item_changes=linearization.item_changes,
            effects=linearization.unit_effects,
            worst_effects=worst_effects,
            failure_effects=worst_effects if is_typical else sum_slopes(linearization.typical_slopes),
            observed_items=linearization.observed_items,
            fails_alone=linearization.fails_alone,
        )
        return _apply_strata(effects, linearization, design, design.strata) if design.strata else effects

    def center_by_question(self, questions: Clusters) -> "UnitEffects":
        """Remove the variance between the questions of a fixed suite: (u − ū) √(k/(k − 1)) for k trials.

        The sum of the effects, which estimates the bias, is preserved.
        """
        units = self.units
        codes = questions.codes[units.cell]
        index, first = group_cells([units.group, codes])
        trials = sum_by(index, units.multiplicity, len(first))
        means = sum_by(index, units.multiplicity * self.effects, len(first)) / trials
        k = trials / questions.multiplicity[codes[first]]
        centered = (self.effects - (means * (k > 1))[index]) * np.sqrt(divide(k, k - 1, 1))[index]
        lost = divide(units.sum_by_group(self.effects - centered), units.sum_by_group(np.ones(1)), 0)
        return replace(self, effects=centered + units.broadcast_to_units(lost))

    def subtract(self, other: "UnitEffects") -> "UnitEffects":
        """Return the effects on this model's metric minus that of a paired model with the same units."""
        if self.observed_items and other.observed_items:
            items = replace(
                self.observed_items, changes=self.observed_items.changes - other.observed_items.changes
            )
            item_changes = items.compute_typical_changes(self.units.group_count)
        else:
            item_changes = self.item_changes + other.item_changes[::-1]
        worst_effects = failure_effects = self.worst_effects + other.worst_effects[::-1]
        if self.failure_effects is not self.worst_effects:
            combine = np.maximum if self.fails_alone else np.add
            failure_effects = combine(self.failure_effects, other.failure_effects[::-1])
        return UnitEffects(
            self.units,
            value=self.value - other.value,
            center=self.center - other.center,
            limits=self.limits + other.limits[::-1],
            shifts=self.shifts + other.shifts[::-1],
            item_changes=item_changes,
            effects=self.effects - other.effects,
            worst_effects=worst_effects,
            failure_effects=failure_effects,
        )

    def combine_groups(
        self, coefficients: Floats, parent: Ints, units: SamplingUnits | None = None
    ) -> "UnitEffects":
        """Return the effects on Σ coefficient × value over the groups with the same `parent`.

        Both arguments have shape (groups,). A cluster that spans groups stays one unit. `units` caches
        `self.units.merge_groups(parent)`.
        """
        merged = units or self.units.merge_groups(parent)
        row_coefficients, count = coefficients[self.units.group], merged.group_count

        def scale(values: Floats, factors: Floats) -> Floats:
            return np.where(factors == 0, 0, values) * factors  # an unused group may be undefined

        def scale_sided(values: Floats, factors: Floats) -> Floats:
            return scale(np.where(factors < 0, values[::-1], values), np.abs(factors))

        def sum_groups(values: Floats) -> Floats:
            return np.stack([sum_by(parent, side, count) for side in scale_sided(values, coefficients)])

        def sum_rows(values: Floats) -> Floats:
            return np.stack([merged.sum_by_unit(side) for side in scale_sided(values, row_coefficients)])

        item_bounds = scale_sided(self.item_changes.max(axis=2), coefficients)
        return UnitEffects(
            merged,
            value=sum_by(parent, scale(self.value, coefficients), count),
            center=sum_by(parent, scale(self.center, coefficients), count),
            limits=sum_groups(self.limits),
            shifts=sum_groups(self.shifts),
            item_changes=np.stack([max_by(parent, side, count) for side in item_bounds])[..., None],
            effects=merged.sum_by_unit(scale(self.effects, row_coefficients)),
            worst_effects=sum_rows(self.worst_effects),
            failure_effects=sum_rows(self.failure_effects),
        )

    def average_tasks(self, design: SamplingDesign) -> "UnitEffects":
        """Return the effects on the unweighted mean over the groups of `design`, if those are tasks."""
        parent = design.parent_group
        if parent is None:
            return self
        mean = self.combine_groups(1 / np.bincount(parent)[parent], parent, design.parent_units)
        limits = np.broadcast_to(self.limits[:, :1], mean.limits.shape)  # free of rounding error
        value, center = (np.clip(values, -limits[0], limits[1]) for values in (mean.value, mean.center))
        return replace(mean, value=value, center=center, limits=limits)


def _apply_strata(
    effects: UnitEffects, linearization: Linearization, design: SamplingDesign, strata: PostStrata
) -> UnitEffects:
    """Account for the reweighting, after which an item changes only its stratum's mean gradient z̄."""
    gradient, units, shape = linearization.compute_gradient(), design.units, strata.target.shape
    weighted_gradient = design.counts.cell_weights * strata.is_labeled * gradient
    means = divide(strata.sum_by_stratum(weighted_gradient), strata.labeled_weight, 0)
    # The slopes are secants over the whole group. These factors make them secants over one stratum.
    group_factors = 1 + divide(PSEUDO_ITEM_COUNT, design.sum_by_group(design.labeled_counts), 0)[:, None]
    stratum_factors = divide(strata.labeled_count, strata.labeled_count + PSEUDO_ITEM_COUNT)
    kind = 0 if linearization.kind is None else linearization.kind

    def get_cell_slopes(slopes: Floats) -> Floats:
        return np.asarray((np.maximum(slopes, 0) * group_factors)[:, design.group, kind])

    def sum_slopes(slopes: Floats) -> Floats:
        centered = get_cell_slopes(slopes) - make_sided(means.ravel()[strata.slot])
        centered = np.maximum(centered, 0) * stratum_factors.ravel()[strata.slot]
        return np.stack([units.sum_by_unit(side) for side in centered])

    def get_stratum_slopes(slopes: Floats) -> Floats:
        if not strata.is_fixed:  # a verdict restricts no item's kind
            return np.asarray(np.maximum(slopes, 0).max(axis=2, keepdims=True) * group_factors)
        return np.stack([max_by(strata.slot, side, means.size) for side in get_cell_slopes(slopes)]).reshape(
            2, *shape
        )

    max_slopes = get_stratum_slopes(linearization.max_slopes)
    highest_slopes = np.maximum(linearization.max_slopes, 0).max(axis=2) * group_factors[:, 0]
    midpoints = np.broadcast_to((max_slopes[1] - max_slopes[0]) / 2, shape)
    unit_effects = _compute_stratified_effects(design, strata, gradient, means, midpoints)
    if not linearization.is_mean:  # the metric's own nonlinearity
        unit_effects += linearization.unit_effects - units.sum_by_unit(gradient)
    item_slopes = get_stratum_slopes(linearization.typical_slopes) - make_sided(means)
    unlabeled_weight = (strata.target * (strata.labeled_weight == 0)).sum(axis=1)
    if linearization.is_mean:  # the slopes are relative to the weight of the other strata
        highest_slopes = highest_slopes * (1 - unlabeled_weight / strata.target.sum(axis=1))
    return replace(
        effects,
        value=np.where(unlabeled_weight > 0, np.nan, effects.value),
        shifts=effects.shifts + unlabeled_weight * highest_slopes,
        item_changes=item_slopes * stratum_factors * strata.expansion * strata.item_weights,
        effects=unit_effects,
        worst_effects=sum_slopes(linearization.max_slopes),
        failure_effects=sum_slopes(linearization.typical_slopes),
        observed_items=None,
    )


def _compute_stratified_effects(
    design: SamplingDesign, strata: PostStrata, gradient: Floats, means: Floats, midpoints: Floats
) -> Floats:
    """Return the leave-one-out effects on Σ N_h z̄_h/Σ N_h, for the targets N_h and the `means` z̄_h.

    A unit with the weight n in stratum h, of which l is labelled, contributes n z̄_h + (N_h − n) d, where
    d = Σw(z − z̄_h)/(L_h − l) is its effect on z̄_h. A fixed target has n = 0. Without any other labelled
    item, z̄_h becomes its midpoint.
    """
    units = design.sampled_units
    slots = strata.slot[units.cell]
    index, first = group_cells([units.row, slots % strata.target.shape[1]])
    row, slot, labeled = units.row[first], slots[first], units.weight * strata.is_labeled[units.cell]
    mean, labeled_total = means.ravel()[slot], strata.labeled_weight.ravel()[slot]
    labeled_weight = sum_by(index, labeled, len(first))
    residual = sum_by(index, labeled * gradient[units.cell], len(first)) - labeled_weight * mean
    is_only = (labeled_weight > 0) & (labeled_weight >= MAX_LEVERAGE * labeled_total)
    change = np.where(
        is_only, mean - midpoints.ravel()[slot], divide(residual, labeled_total - labeled_weight, 0)
    )
    if strata.is_fixed:
        return sum_by(row, strata.target.ravel()[slot] * change, len(units.group))
    weight = sum_by(index, units.weight, len(first))
    sums = sum_by(row, weight * mean + (strata.target.ravel()[slot] - weight) * change, len(units.group))
    leverage = units.size / units.broadcast_to_units(strata.target.sum(axis=1))
    return np.where(leverage < MAX_LEVERAGE, divide(sums, 1 - leverage), 0)
