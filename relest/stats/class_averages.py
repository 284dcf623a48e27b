"""Linearize a function of a few sums over the classes, such as macro-F1 or MCC, in linear time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from relest.counts import Bools, Floats, Ints, max_by, sum_by
from relest.stats.confusion import ClassTotals, ConfusionTable
from relest.stats.linearization import MAX_LEVERAGE, PSEUDO_ITEM_COUNT, Linearization, make_sided
from relest.stats.numerics import compute_deletion_size, divide, subtract_weights

MAX_MISSED_UNITS = -np.log(0.025)  # a class that expects more units is absent with probability under 2.5%
_GRADIENT_STEP = 1e-5  # relative to a class's weight
_ROUNDING_ERROR = 1e-14


@dataclass(frozen=True)
class AverageFormula:
    """`terms(totals, is_class)` gives each class's terms, and `combine` takes their sums over the classes."""

    terms: Callable[[ClassTotals, Bools], Sequence[Floats]]
    combine: Callable[..., Floats] = divide
    is_undefined: Callable[[ClassTotals], Bools] | None = None  # such a true class counts as 0


class _Average:
    """The value of a formula, and its changes when items are added or units deleted."""

    def __init__(self, table: ConfusionTable, formula: AverageFormula) -> None:
        self.table, self.formula = table, formula
        terms = np.array(formula.terms(table.by_class, table.is_class))
        self.terms, self.sums = terms.reshape(len(terms), -1), terms.sum(axis=2)
        self.totals, self.value = table.stacked.reshape(3, -1), formula.combine(*self.sums)

    def _compute_term_changes(self, slot: Ints, new_totals: Floats) -> Floats:
        is_class = self.table.is_class[slot % self.table.shape[1]]
        return np.asarray(self.formula.terms(ClassTotals(*new_totals), is_class) - self.terms[:, slot])

    def compute_slopes(self, truth_slot: Ints, pred_slot: Ints, weight: Floats) -> Floats:
        """Return the change from adding `weight` to a cell of the confusion matrix, divided by `weight`."""
        wrong, zeros = weight * (truth_slot != pred_slot), np.zeros(len(weight))
        additions = ((truth_slot, [weight - wrong, wrong, zeros]), (pred_slot, [zeros, zeros, wrong]))
        changes = sum(self._compute_term_changes(slot, self.totals[:, slot] + new) for slot, new in additions)
        group = truth_slot // self.table.shape[1]
        change = self.formula.combine(*self.sums[:, group] + changes) - self.value[group]
        return divide(np.nan_to_num(change), weight, 0)

    def compute_gradient(self) -> Floats:
        table = self.table
        true, predicted = table.by_class.true.ravel(), table.by_class.predicted.ravel()
        step = _GRADIENT_STEP * np.minimum(true[table.truth_slot], predicted[table.pred_slot])
        return self.compute_slopes(table.truth_slot, table.pred_slot, step)

    def compute_unit_effects(self, midpoint: float) -> Floats:
        """Sum how each contribution of a unit changes its class's terms, and combine the changed sums."""
        units, kinds = self.table.design.units, self.table.contributions
        kind_count = compute_deletion_size(kinds.multiplicity)
        remainders = subtract_weights(self.totals[:, kinds.slot], kind_count * kinds.totals)
        steps = self._compute_term_changes(kinds.slot, remainders) / kind_count
        count = compute_deletion_size(units.multiplicity)
        shifts = (sum_by(kinds.row, step[kinds.kind], len(count)) if step.any() else 0 for step in steps)
        totals = units.broadcast_to_units(self.sums)
        sums = (total + count * shift for total, shift in zip(totals, shifts, strict=True))
        is_only = units.size >= MAX_LEVERAGE * units.broadcast_to_units(self.table.total[:, 0])
        effects = units.broadcast_to_units(self.value) - np.where(
            is_only, midpoint, self.formula.combine(*sums)
        )
        return np.where(np.abs(effects) > _ROUNDING_ERROR, effects, 0) / count


def linearize_average(
    table: ConfusionTable, formula: AverageFormula, value_range: tuple[float, float], *, is_macro: bool
) -> Linearization:
    """Linearize `formula`. If `is_macro`, it is a sum of class scores in [0, 1] over a count of classes."""
    average, shape = _Average(table, formula), (2, *table.shape)
    truth, pred, weights = _list_possible_items(table)
    steps = np.full(len(truth), float(PSEUDO_ITEM_COUNT))
    if is_macro:
        # Unseen errors can spread over all of the smallest classes, so a secant in one class is too flat.
        sensitivities = divide(table.total, table.by_class.true, 0) ** 2
        class_count = divide(sensitivities.sum(axis=1) ** 2, (sensitivities**2).sum(axis=1), 1)
        steps /= np.where(table.by_class.predicted.ravel()[pred] > 0, class_count[truth // shape[2]], 1)
    slopes = item_slopes = average.compute_slopes(truth, pred, steps * table.mean_weights[1].ravel()[truth])
    if not table.counts.is_iid:
        item_slopes = average.compute_slopes(truth, pred, steps * weights)

    def reduce_rows(reduce: Callable[[Ints, Floats, int], Floats], values: Floats) -> Floats:
        return np.reshape([reduce(truth, side, table.slot_count) for side in values], shape)

    adverse = np.maximum(make_sided(slopes), 0)
    value = np.clip(average.value, *value_range)
    if is_macro:
        shifts = _compute_unseen_class_shifts(table, formula, value, average.sums[1])
    else:  # with one true class, a chance-corrected metric is 0 whatever the model does
        shifts = np.where((table.true_class_count < 2) & (value_range[0] < 0), np.ptp(value_range), 0.0)
    return Linearization(
        value=value,
        value_range=value_range,
        unit_effects=average.compute_unit_effects(sum(value_range) / 2),
        compute_gradient=average.compute_gradient,
        kind=table.labels.truth,
        max_slopes=reduce_rows(max_by, adverse),
        typical_slopes=divide(reduce_rows(sum_by, adverse**3), reduce_rows(sum_by, adverse**2), 0),
        item_changes=reduce_rows(max_by, make_sided(weights * item_slopes)),
        shifts=shifts,
    )


def _list_possible_items(table: ConfusionTable) -> tuple[Ints, Ints, Floats]:
    """Return the true slot, predicted slot and weight of the items that may change an average most.

    They are the diagonal, and the rows and columns of the two rarest true classes and of the commonest. The
    table's last slot stands for a true class that is not in the sample.
    """
    true, width = table.by_class.true, table.shape[1]
    rarest = np.argpartition(np.where(true > 0, true, np.inf), 1, axis=1)[:, :2]
    extremes = np.column_stack([rarest, width - 1 - true[:, ::-1].argmax(axis=1)])
    classes, groups = np.broadcast_to(np.arange(width), table.shape), np.arange(len(true))[:, None]
    is_extreme = np.zeros(table.shape, bool)
    is_extreme[groups, extremes] = True
    candidates = [(classes, classes, (true > 0) & ~is_extreme)]
    for index in range(3):
        extreme = np.broadcast_to(extremes[:, [index]], table.shape)
        is_new = (extremes[:, :index] != extremes[:, [index]]).all(axis=1, keepdims=True)
        is_row = is_new & (true[groups, extreme] > 0) & (table.is_present | is_extreme)
        candidates += [(extreme, classes, is_row), (classes, extreme, is_new & (true > 0) & ~is_extreme)]
    candidates.append((np.full(table.shape, width - 1), classes, is_extreme & (true > 0)))
    get_weights, offsets = table.design.confusion_weights.get_weights, groups * width
    columns = [
        ((offsets + truth)[mask], (offsets + pred)[mask], get_weights(truth, pred)[mask])
        for truth, pred, mask in candidates
    ]
    truth_slot, pred_slot, weights = map(np.concatenate, zip(*columns, strict=True))
    min_weights = table.compute_unseen_cluster_weights(table.unit_counts).ravel()[truth_slot]
    return truth_slot, pred_slot, np.maximum(weights, min_weights)


def _compute_unseen_class_shifts(
    table: ConfusionTable, formula: AverageFormula, value: Floats, averaged_count: Floats
) -> Floats:
    """Return the sided changes of a macro average if the classes without a true item score 0, and 1.

    Those are the predicted classes, the others that a group may lack by chance, and in a group of one class,
    at least one. A score that is undefined counts as 1 for the upper bound too.
    """
    design, is_true = table.design, table.by_class.true > 0
    # A group may be expected to have the class distribution of its test set, or as a task, of its slice.
    groups = np.arange(design.group_count)
    pool = groups * design.separate if design.parent_group is None else design.parent_group
    units = table.unit_counts
    pooled_units = np.zeros((pool.max() + 1, table.shape[1]))
    np.add.at(pooled_units, pool, units)
    proportions = divide(pooled_units, pooled_units.sum(axis=1, keepdims=True), 0)[pool]
    is_rare = units.sum(axis=1, keepdims=True) * proportions < MAX_MISSED_UNITS
    is_possible = table.is_present | (table.is_class & is_rare)
    unseen_count = np.maximum((is_possible & ~is_true).sum(axis=1), 2 - table.true_class_count)
    class_count = table.true_class_count + unseen_count
    if design.prevalence is not None:  # which lists every class
        is_unseen = (np.append(design.prevalence, 0) > 0) & ~is_true
        unseen_count, class_count = (
            is_unseen.sum(axis=1),
            averaged_count + (is_unseen & ~table.is_present).sum(axis=1),
        )
    if formula.is_undefined:
        unseen_count = unseen_count + (formula.is_undefined(table.by_class) & is_true).sum(axis=1)
    decrease = value * (1 - divide(averaged_count, class_count, 0))
    return np.nan_to_num([decrease, divide(unseen_count, class_count, 1) - decrease])
