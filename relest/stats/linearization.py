"""`Linearization`, which is all that a metric provides, and its construction for means and for scores.

An array with a leading axis of length 2 is *sided*: index 0 is for the lower bound and index 1 for the upper,
and a positive value points outwards. So a sided slope is the decrease, and then the increase, of the metric.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from relest.counts import Bools, Floats, Ints, sum_by
from relest.stats.design import SamplingDesign
from relest.stats.numerics import divide
from relest.stats.units import SamplingUnits

PSEUDO_ITEM_COUNT = 2  # a slope is the secant over this many items: at 0 errors, about Clopper–Pearson's
MAX_LEVERAGE = 1 - 1e-11  # any higher is 1 with rounding error
_CONSTANT_TOLERANCE = 1e-9


def make_sided(values: Floats) -> Floats:
    """Return (−values, values)."""
    return np.stack([-values, values])


@dataclass(frozen=True, eq=False)
class ObservedItems:
    """The signed `changes` of a metric from one more item with each cell's output and each possible label.

    `changes` has shape (labels, cells), and `count`, the number of such items, broadcasts to it.
    """

    changes: Floats
    count: Floats | Ints
    group: Ints

    def compute_typical_changes(self, group_count: int) -> Floats:
        """Return Σx₊³/Σx₊² over the items of each group, with the sided shape (2, groups, labels)."""
        sizes = np.zeros((2, group_count, max(len(self.changes), 1)))
        counts = np.broadcast_to(self.count, self.changes.shape)
        for label, (changes, count) in enumerate(zip(self.changes, counts, strict=True)):
            for side, adverse in enumerate(np.maximum(make_sided(changes), 0)):
                squares = count * adverse**2
                cubes = sum_by(self.group, squares * adverse, group_count)
                sizes[side, :, label] = divide(cubes, sum_by(self.group, squares, group_count), 0)
        return sizes


@dataclass(frozen=True, eq=False, kw_only=True)
class Linearization:
    """How a metric of one model responds to the items and units of each group of a `SamplingDesign`.

    The metric must be invariant to the scale of the weights. A *kind* is the part of an item that a model
    cannot change, such as its true class. Slopes are per unit of weight.
    """

    value: Floats  # (groups,)
    value_range: tuple[float, float]
    unit_effects: Floats  # (rows,): the value minus the value without one unit of `design.units`
    compute_gradient: Callable[[], Floats]  # (cells,): the derivative by each cell's weight
    kind: Ints | None  # (cells,), or None if there is one kind
    max_slopes: Floats  # sided (2, groups, kinds): for an item with the worst-case model output
    typical_slopes: Floats  # the same with a typical error
    item_changes: Floats  # sided (2, groups, any): from one more worst-case item
    shifts: Floats | float = 0.0  # sided (2, groups): added to the margins, for what no unit can show
    is_mean: bool = False  # a weighted mean over all items, for which the gradient is exact
    # For continuous outputs, on which paired models always differ: these bound an item of their difference.
    observed_items: ObservedItems | None = None
    fails_alone: bool = False  # a paired model's outputs stay as observed when this one fails, not correct

    def to_complement(self) -> "Linearization":
        """Return the linearization of 1 − value."""
        items, shifts = self.observed_items, np.broadcast_to(self.shifts, (2, len(self.value)))
        max_slopes = self.max_slopes[::-1]
        return replace(
            self,
            value=1 - self.value,
            value_range=(1 - self.value_range[1], 1 - self.value_range[0]),
            unit_effects=-self.unit_effects,
            compute_gradient=lambda: -self.compute_gradient(),
            max_slopes=max_slopes,
            typical_slopes=max_slopes
            if self.typical_slopes is self.max_slopes
            else self.typical_slopes[::-1],
            item_changes=self.item_changes[::-1],
            shifts=shifts[::-1],
            observed_items=items and replace(items, changes=-items.changes),
        )


def compute_ratio_effects(
    units: SamplingUnits, gradient: Floats, leverage: Floats, fallback: Floats
) -> Floats:
    """Return the leave-one-out effects Σw·gradient/(1 − h) on a ratio, with shape (rows,).

    `leverage` h is each unit's fraction of the denominator. A unit with h = 1 gets its group's `fallback`,
    which should be the value minus the middle of its range.
    """
    effects = units.sum_by_unit(gradient) / (1 - np.minimum(leverage, MAX_LEVERAGE))
    return np.where(leverage < MAX_LEVERAGE, effects, units.broadcast_to_units(np.nan_to_num(fallback)))


def linearize_mean(
    design: SamplingDesign,
    values: Floats | Bools,
    max_values: Floats | float = 1.0,
    *,
    kind: Ints | None = None,
    typical_values: Floats | None = None,
    item_weights: Floats | None = None,
    is_continuous: bool = False,
) -> Linearization:
    """Linearize Σw·value/Σw for `values` of shape (cells,), from 0 to the `max_values` of each `kind`.

    `typical_values`, of a wrong item, default to the maximum. `item_weights` (groups, kinds) are those of an
    unobserved item with the maximum value.
    """
    units, total = design.units, design.sum_by_group(design.cell_weights)
    max_values = np.atleast_1d(max_values)
    max_value = float(max_values.max())
    value = np.clip(divide(design.sum_by_group(design.cell_weights * values), total), 0, max_value)
    mean, inverse_total = np.nan_to_num(value), divide(1, total, 0)
    gradient = (values - mean[design.group]) * inverse_total[design.group]
    leverage = units.size * units.broadcast_to_units(inverse_total)

    def compute_slopes(highest: Floats, weights: Floats) -> Floats:
        distances = np.stack(np.broadcast_arrays(mean[:, None], highest - mean[:, None]))
        return divide(distances, total[:, None] + PSEUDO_ITEM_COUNT * weights, 0)

    mean_weights = divide(total, design.sum_by_group(design.labeled_counts), 0)[:, None]
    max_slopes = compute_slopes(max_values, mean_weights)
    weights = design.item_weights if item_weights is None else item_weights
    return Linearization(
        value=value,
        value_range=(0, max_value),
        unit_effects=compute_ratio_effects(units, gradient, leverage, value - max_value / 2),
        compute_gradient=lambda: gradient,
        kind=kind,
        max_slopes=max_slopes,
        typical_slopes=max_slopes if typical_values is None else compute_slopes(typical_values, mean_weights),
        item_changes=weights * compute_slopes(max_values, weights),
        is_mean=True,
        observed_items=ObservedItems(np.empty((0, len(values))), design.counts.n, design.group)
        if is_continuous
        else None,
    )


def linearize_scores(
    design: SamplingDesign,
    value: Floats,
    value_range: tuple[float, float],
    gradients: Floats,
    label: Ints,
    *,
    is_mean: bool = False,
    secants: Floats | None = None,
) -> Linearization:
    """Linearize a metric of continuous outputs, whose possible items are the observed outputs with any label.

    `gradients` (labels, cells) are the derivatives by the weight of each cell's output with each label, and
    `label` (cells,) is the true one. The metric divides by the total weight if `is_mean`, as the Brier score
    does, and else by the weight of each label, as the AUC does. `secants` replace the gradients for a whole
    new item, if that also affects its own term.
    """
    units, group, shape = design.units, design.group, (design.group_count, len(gradients))
    gradients = np.nan_to_num(gradients)
    gradient = gradients[label, np.arange(len(label))]
    gradients = gradients if secants is None else np.nan_to_num(secants)
    totals = sum_by(group * shape[1] + label, design.cell_weights, shape[0] * shape[1]).reshape(shape)
    if is_mean:
        totals = np.broadcast_to(totals.sum(axis=1, keepdims=True), shape)
    fallback = value - np.mean(value_range) if np.isfinite(value_range).all() else np.zeros(shape[0])
    unit_effects = np.zeros(len(units.group))
    for index in range(1 if is_mean else shape[1]):
        is_included = (label == index) | is_mean
        leverage = divide(units.sum_by_unit(is_included), units.broadcast_to_units(totals[:, index]), 0)
        unit_effects += compute_ratio_effects(units, gradient * is_included, leverage, fallback)

    max_slopes = np.zeros((2, shape[1], shape[0]))
    for index, row in enumerate(gradients):
        for side, slopes in enumerate(make_sided(row)):
            np.maximum.at(max_slopes[side, index], group, slopes)
    weights, count = _get_score_weights(design, label, shape[1])
    changes = divide(weights * gradients, 1 + divide(PSEUDO_ITEM_COUNT * weights, totals.T[:, group], 0))
    items = ObservedItems(changes, count, group)
    # If all outputs are equal, no observed one can change a ranking, but a new one can.
    is_constant = (max_slopes.max(axis=0).T * totals).max(axis=1, keepdims=True) < _CONSTANT_TOLERANCE
    min_slopes = np.where(is_constant & (not is_mean), divide(np.ptp(value_range) / 2, totals, 0), 0)
    typical_slopes = ObservedItems(gradients, design.counts.n, group).compute_typical_changes(shape[0])
    return Linearization(
        value=value,
        value_range=value_range,
        unit_effects=unit_effects,
        compute_gradient=lambda: gradient,
        kind=label,
        max_slopes=np.maximum(max_slopes.transpose(0, 2, 1), min_slopes),
        typical_slopes=np.maximum(typical_slopes, min_slopes),
        item_changes=np.maximum(items.compute_typical_changes(shape[0]), min_slopes * design.item_weights),
        is_mean=is_mean,
        observed_items=items,
        fails_alone=True,
    )


def _get_score_weights(design: SamplingDesign, label: Ints, label_count: int) -> tuple[Floats, Floats | Ints]:
    """Return the weight and number of the items of each cell. In a case-control study, labels set weights."""
    counts = design.counts
    if counts.weights is None:
        return np.ones(1), counts.n
    label_weights, is_constant = design.summarize_weights(label, label_count)
    is_set_by_label = np.asarray(is_constant.all(axis=1))[design.group]
    cell_weights = counts.weights.cubes / counts.weights.squares
    return (
        np.where(is_set_by_label, label_weights.T[:, design.group], cell_weights),
        np.where(is_set_by_label, counts.n, counts.weights.squares / cell_weights**2),
    )
