"""The one-vs-rest confusion totals of each class in each group, and the sampling units behind them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from relest.counts import Bools, Floats, Ints, group_cells, sum_by
from relest.stats.design import SamplingDesign
from relest.stats.exceptions import StatsError
from relest.stats.numerics import divide, find_largest_other, subtract_weights

MAX_SLOTS = 5_000_000


@dataclass(frozen=True, eq=False)
class ClassTotals:
    """Weighted true positives, false negatives and false positives. A missing prediction counts in `fn`."""

    tp: Floats
    fn: Floats
    fp: Floats

    @cached_property
    def true(self) -> Floats:
        return self.tp + self.fn

    @cached_property
    def predicted(self) -> Floats:
        return self.tp + self.fp


@dataclass(frozen=True, eq=False)
class OneVsRestTotals(ClassTotals):
    """Also the true negatives, and the `unanswered` negatives, which count in neither `tn` nor `fp`."""

    tn: Floats
    unanswered: Floats

    @classmethod
    def from_class_totals(cls, total: Floats, totals: ClassTotals, unanswered: Floats) -> Self:
        """Derive the true negatives from the `total` weight of all items."""
        tn = subtract_weights(total, totals.true + totals.fp + unanswered)
        return cls(totals.tp, totals.fn, totals.fp, tn, unanswered)


@dataclass(frozen=True)
class ClassProportion:
    """The miss rate misses/(misses + hits) of a class, as functions of its totals."""

    misses: Callable[[OneVsRestTotals], Floats]
    hits: Callable[[OneVsRestTotals], Floats]

    def count_misses(self, totals: OneVsRestTotals) -> tuple[Floats, Floats]:
        """Return the numerator and the denominator."""
        misses = self.misses(totals)
        return misses, misses + self.hits(totals)


@dataclass(frozen=True, eq=False)
class UnitContributions:
    """What each row of units adds to each class that it involves. Identical contributions share a kind."""

    row: Ints  # shape (contributions,), as is `kind`. The other arrays have shape (kinds,)
    kind: Ints
    slot: Ints
    multiplicity: Floats
    totals: Floats  # shape (3, kinds): tp, fn and fp
    unit: Ints  # a row with a contribution of this kind
    unanswered: Floats  # the part of fn and fp that is a missing prediction


class ConfusionTable:
    """Totals of shape (groups, classes + 1), whose last column is for missing predictions.

    A slot is a flat index into that shape. No array of shape (classes, classes) is allocated.
    """

    def __init__(self, design: SamplingDesign) -> None:
        labels = design.counts.labels
        assert labels, "a metric that uses the confusion table must require LABELS"
        self.design, self.counts, self.labels = design, design.counts, labels
        self.shape = (design.group_count, len(labels.classes) + 1)
        self.slot_count = design.group_count * self.shape[1]
        if self.slot_count > MAX_SLOTS:
            raise StatsError(
                f"For a class metric, slices times classes may be at most {MAX_SLOTS:,}, got "
                f"{design.group_count:,} slices of {len(labels.classes):,} classes. Use fewer slices."
            )
        self.truth_slot = design.group * self.shape[1] + labels.truth
        self.pred_slot = design.group * self.shape[1] + labels.pred
        self.is_class = np.arange(self.shape[1]) < len(labels.classes)
        weights = self.design.cell_weights
        wrong = weights * self.counts.wrong
        terms = ((self.truth_slot, weights - wrong), (self.truth_slot, wrong), (self.pred_slot, wrong))
        self.stacked = np.array([self.sum_by_slot(slot, values) for slot, values in terms])  # tp, fn, fp
        self.by_class = ClassTotals(*self.stacked)
        self.true_class_count = np.count_nonzero(self.by_class.true, axis=1)
        self.is_present = self.is_class & self.stacked.any(axis=0)  # true or predicted for some item
        self.total = self.by_class.true.sum(axis=1, keepdims=True)

    def sum_by_slot(self, slot: Ints, values: Floats | Ints) -> Floats:
        """Sum `values` into an array of the table's shape."""
        return sum_by(slot, values, self.slot_count).reshape(self.shape)

    @cached_property
    def unanswered(self) -> Bools:
        """The cells with no prediction. With two true classes, that includes a third label like "unsure"."""
        is_true = self.by_class.true.sum(axis=0) > 0
        is_answer = is_true if np.count_nonzero(is_true) <= 2 else self.is_class
        return np.asarray(~is_answer[self.labels.pred])

    @cached_property
    def one_vs_rest(self) -> OneVsRestTotals:
        missing = self.design.cell_weights * self.unanswered
        in_class = self.sum_by_slot(self.truth_slot, missing) + self.sum_by_slot(self.pred_slot, missing)
        in_rest = subtract_weights(self.design.sum_by_group(missing)[:, None], in_class)
        return OneVsRestTotals.from_class_totals(self.total, self.by_class, in_rest)

    def get_cell_indicators(self, class_index: int) -> OneVsRestTotals:
        """Return 0/1 arrays of shape (cells,) that say whether a cell is a tp, fn, ... of the class."""
        is_true, is_predicted = self.labels.truth == class_index, self.labels.pred == class_index
        tp, fn, fp = is_true & is_predicted, is_true & ~is_predicted, is_predicted & ~is_true
        rest = ~is_true & ~is_predicted
        return OneVsRestTotals(
            *np.array([tp, fn, fp, rest & ~self.unanswered, rest & self.unanswered], float)
        )

    @cached_property
    def contributions(self) -> UnitContributions:
        units = self.design.units
        wrong = self.counts.wrong[units.cell]
        # An item contributes to its true class and, if it is wrong, to the predicted class.
        row, weight = np.append(units.row, units.row[wrong]), np.append(units.weight, units.weight[wrong])
        slot = np.append(self.truth_slot[units.cell], self.pred_slot[units.cell[wrong]])
        outcome = np.full(len(row), 2, np.int8)  # 0, 1 and 2 are tp, fn and fp
        outcome[: len(wrong)] = wrong
        unanswered = self.unanswered[units.cell]
        unanswered = np.append(unanswered, unanswered[wrong])
        if self.counts.cluster:
            index, first = group_cells([row, slot % self.shape[1]])
            totals = sum_by(index * 3 + outcome, weight, 3 * len(first)).reshape(-1, 3).T
            row, slot, missing = row[first], slot[first], sum_by(index, weight * unanswered, len(first))
            keys = (*totals, missing, units.size[row], units.sum_by_unit(self.unanswered)[row])
        else:
            totals, missing = weight * (outcome == np.arange(3)[:, None]), weight * unanswered
            keys = (outcome, unanswered)
        kind: Ints
        if self.counts.weights or self.design.strata or units.size.max() >= 2**31:
            kind = first = np.arange(len(row))
        else:  # the keys are small integers, so millions of contributions reduce to a few kinds
            kind, first = group_cells([slot, *(key.astype(np.int32) for key in keys)])
        count = sum_by(kind, units.multiplicity[row], len(first))
        return UnitContributions(row, kind, slot[first], count, totals[:, first], row[first], missing[first])

    @cached_property
    def mean_weights(self) -> Floats:
        """The mean weight of an item outside each class, and in it, with shape (2, groups, classes + 1)."""
        counts = self.sum_by_slot(self.truth_slot, self.design.labeled_counts)
        item_count, true = counts.sum(axis=1, keepdims=True), self.by_class.true
        weights = divide([self.total - true, true], [item_count - counts, counts])
        return np.where(np.isnan(weights), divide(self.total, item_count, 1), weights)

    @cached_property
    def unit_counts(self) -> Floats:
        """The number of units with a true item of each class."""
        kinds = self.contributions
        return self.sum_by_slot(kinds.slot, kinds.multiplicity * (kinds.totals[:2].sum(axis=0) > 0))

    def compute_unseen_cluster_weights(self, unit_counts: Floats) -> Floats:
        """Return 2^−k Σs³/Σs² for the cluster weights s, and `unit_counts` k of the table's shape.

        A class that few clusters have may fill a whole cluster that the sample missed.
        """
        if self.counts.cluster is None:
            return np.zeros(self.shape)
        units = self.design.sampled_units
        size = divide(units.sum_by_group(units.size**3), units.sum_by_group(units.size**2), 0)
        return np.asarray(size[:, None] * 0.5**unit_counts * self.is_class)

    @cached_property
    def outcome_weights(self) -> Floats:
        """The weight of an unobserved tp, fn, fp and tn of each class: shape (4, groups, classes + 1)."""
        weights, strata, classes = self.design.confusion_weights, self.design.strata, np.arange(self.shape[1])
        factors = strata.expansion if strata and strata.is_fixed else np.ones(self.shape)
        other = find_largest_other(weights.by_truth * factors * (self.by_class.true > 0))
        other_factors = np.take_along_axis(factors, other, axis=1)
        positives: ArrayLike = [weights.get_weights(classes, classes), self.design.miss_weights]
        negatives: ArrayLike = [weights.get_weights(other, classes), weights.get_weights(other, other)]
        positives = np.maximum(positives, self.compute_unseen_cluster_weights(self.unit_counts))
        other_counts = self.unit_counts.sum(axis=1, keepdims=True) - self.unit_counts
        negatives = np.maximum(negatives, self.compute_unseen_cluster_weights(other_counts))
        return np.concatenate([positives * factors, negatives * other_factors])
