"""Linearize a ratio of one class's confusion totals, such as its precision, for one class or for all."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from relest.counts import Bools, Floats, Ints, Weights, max_by
from relest.stats.confusion import ClassTotals, ConfusionTable, OneVsRestTotals
from relest.stats.jackknife import EffectSums, sum_powers
from relest.stats.linearization import MAX_LEVERAGE, PSEUDO_ITEM_COUNT, Linearization, compute_ratio_effects
from relest.stats.numerics import divide, subtract_weights
from relest.stats.units import fit_two_point_weights


@dataclass(frozen=True, eq=False)
class TotalsRatio:
    """The coefficients of tp, fn, fp, tn and unanswered in a ratio from 0 to 1, each of shape (5,)."""

    numerator: Floats
    denominator: Floats

    def sum_terms(self, totals: OneVsRestTotals, columns: slice = slice(None)) -> tuple[Floats, Floats]:
        """Return the numerator and the denominator, for `columns` of the last axis."""
        arrays = (totals.tp, totals.fn, totals.fp, totals.tn, totals.unanswered)
        numerator, denominator = (
            np.asarray(
                sum(factor * array[..., columns] for factor, array in zip(row, arrays, strict=True) if factor)
            )
            for row in (self.numerator, self.denominator)
        )
        return numerator, denominator


@dataclass(frozen=True, eq=False)
class _ClassSlopes:
    """Arrays of shape (groups, classes). The sided ones have a last axis: a negative item, a positive."""

    value: Floats
    denominator: Floats
    max_slopes: Floats
    item_changes: Floats

    @classmethod
    def from_table(cls, table: ConfusionTable, ratio: TotalsRatio, columns: slice) -> Self:
        numerator, denominator = ratio.sum_terms(table.one_vs_rest, columns)
        value = np.minimum(divide(numerator, denominator), 1)
        x, s = ratio.numerator[:4, None, None], ratio.denominator[:4, None, None]

        def compute_slopes(weights: Floats) -> Floats:
            return divide(x - np.nan_to_num(value) * s, denominator + PSEUDO_ITEM_COUNT * weights * s, 0)

        def select_worst(changes: Floats) -> Floats:
            by_kind = np.stack([changes[2:], changes[:2]], axis=-1)
            return np.maximum([-by_kind.min(axis=0), by_kind.max(axis=0)], 0)

        slopes = compute_slopes(table.mean_weights[..., columns][[1, 1, 0, 0]])
        weights = table.outcome_weights[..., columns]
        return cls(value, denominator, select_worst(slopes), select_worst(weights * compute_slopes(weights)))


def linearize_class_rate(table: ConfusionTable, ratio: TotalsRatio, class_index: int) -> Linearization:
    """Linearize `ratio` for one class."""
    units, group = table.design.units, table.design.group
    slopes = _ClassSlopes.from_table(table, ratio, slice(class_index, class_index + 1))
    value, inverse_total = slopes.value[:, 0], divide(1, slopes.denominator[:, 0], 0)[group]
    numerator, denominator = ratio.sum_terms(table.get_cell_indicators(class_index))
    gradient = (numerator - np.nan_to_num(value)[group] * denominator) * inverse_total
    leverage = units.sum_by_unit(denominator * inverse_total)
    max_slopes = slopes.max_slopes[:, :, 0]
    return Linearization(
        value=value,
        value_range=(0, 1),
        unit_effects=compute_ratio_effects(units, gradient, leverage, value - 0.5),
        compute_gradient=lambda: gradient,
        kind=(table.labels.truth == class_index).astype(np.int8),
        max_slopes=max_slopes,
        typical_slopes=max_slopes,
        item_changes=slopes.item_changes[:, :, 0],
    )


def summarize_class_rates(table: ConfusionTable, ratio: TotalsRatio) -> EffectSums:
    """Return the sums of `ratio` for all classes, in time linear in the cells. Strata are not centred."""
    slopes = _ClassSlopes.from_table(table, ratio, slice(None))
    value, total = np.nan_to_num(slopes.value).ravel(), slopes.denominator.ravel()
    negative_slopes, positive_slopes = np.moveaxis(slopes.max_slopes, -1, 0).reshape(2, 2, -1)

    def sum_units(slot: Ints, multiplicity: Floats, size: Floats, totals: OneVsRestTotals) -> Floats:
        numerator, denominator = ratio.sum_terms(totals)
        unit_value, unit_total = value[slot], total[slot]
        effects = divide(numerator - unit_value * denominator, unit_total - denominator, 0)
        is_only = (denominator >= MAX_LEVERAGE * unit_total) & (denominator > 0)
        effects[is_only] = unit_value[is_only] - 0.5
        worst = positive_slopes[:, slot] * totals.true + negative_slopes[:, slot] * (size - totals.true)
        return sum_powers(slot, table.slot_count, multiplicity, effects, worst, worst)

    units, kinds = table.design.units, table.contributions
    unanswered = units.sum_by_unit(table.unanswered)
    size, other_unanswered = (
        units.size[kinds.unit],
        subtract_weights(unanswered[kinds.unit], kinds.unanswered),
    )
    totals = OneVsRestTotals.from_class_totals(size, ClassTotals(*kinds.totals), other_unanswered)
    sums = sum_units(kinds.slot, kinds.multiplicity, size, totals)
    if ratio.denominator[2:].any():
        for is_selected in (unanswered == 0, unanswered > 0):
            if is_selected.any():
                sums += sum_units(*_represent_uninvolved_units(table, unanswered, is_selected))
    shape = (2, *table.shape)
    limits = np.broadcast_to(np.array([0.0, 1.0])[:, None, None], shape)
    item_bounds = slopes.item_changes.max(axis=-1)
    return EffectSums(
        slopes.value, slopes.value, limits, np.zeros(shape), item_bounds, sums.reshape(-1, *shape)
    )


def _represent_uninvolved_units(
    table: ConfusionTable, unanswered: Floats, is_selected: Bools
) -> tuple[Ints, Floats, Floats, OneVsRestTotals]:
    """Return the slot, multiplicity, size and totals of two units for those that do not involve each class.

    Such a unit has only true negatives and `unanswered` items. The representatives match three moments of
    the latter's weight, or if there are none, of the size.
    """
    units, kinds = table.design.units, table.contributions
    x = np.where(unanswered > 0, unanswered, units.size) * is_selected

    def sum_uninvolved(values: Floats) -> Floats:
        involved = table.sum_by_slot(kinds.slot, kinds.multiplicity * values[kinds.unit])
        return subtract_weights(units.sum_by_group(values)[:, None], involved).ravel()

    squares = x * x
    terms = (1.0 * (x > 0), x, squares, squares * x, units.size * is_selected, unanswered * is_selected)
    sums = np.array([sum_uninvolved(values) for values in terms])
    (slots,) = np.nonzero((sums[0] > 0.5) & (sums[1] > 0))
    count, total, square_sums, cube_sums, size_sums, unanswered_sums = sums[:, slots]
    maximum = max_by(units.group, x, units.group_count)[slots // table.shape[1]]
    index, multiplicity, x = fit_two_point_weights(count, Weights(total, square_sums, cube_sums, maximum))
    size, unanswered = x * (size_sums / total)[index], x * (unanswered_sums / total)[index]
    totals = OneVsRestTotals.from_class_totals(size, ClassTotals(*np.zeros((3, len(size)))), unanswered)
    return slots[index], multiplicity, size, totals
