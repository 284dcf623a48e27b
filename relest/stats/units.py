"""The independent units of a sample, and the weights of items that it may have missed.

A unit is a cluster, or else an item. A group is a slice, or else the whole sample.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from relest.counts import Bools, Counts, Floats, Ints, Weights, group_cells, max_by, sum_by
from relest.stats.numerics import divide

MAX_CONSTANT_WEIGHT_RATIO = 1.5  # closer weights may be one design weight after adjustment
_VARIANCE_TOLERANCE = 1e-10  # weights with a smaller relative variance are equal


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """The independent units of each group, as a sparse matrix of weights with shape (rows, cells).

    A row represents `multiplicity` identical units of one `group`, with the code `cluster` if the sample has
    clusters; these have shape (rows,). `row`, `cell` and `weight` are the matrix in coordinate format.
    """

    group_count: int
    group: Ints
    multiplicity: Floats
    cluster: Ints | None
    row: Ints
    cell: Ints
    weight: Floats

    @classmethod
    def from_counts(cls, counts: Counts, group: Ints, group_count: int) -> Self:
        """Build the units for each cell's `group`. A cluster is a separate unit in every group it spans."""
        cell: Ints = np.arange(len(counts.n))
        if counts.cluster:
            row, first = group_cells([group, counts.cluster.codes])
            cluster = counts.cluster.codes[first]
            multiplicity = counts.cluster.multiplicity[cluster].astype(float)
            weight = counts.cell_weights / multiplicity[row]
            return cls(group_count, group[first], multiplicity, cluster, row, cell, weight)
        if counts.weights is None:
            return cls(group_count, group, counts.cell_weights, None, cell, cell, np.ones(len(cell)))
        cell, multiplicity, weight = fit_two_point_weights(counts.n, counts.weights)
        return cls(group_count, group[cell], multiplicity, None, np.arange(len(cell)), cell, weight)

    @cached_property
    def size(self) -> Floats:
        """The total weight of one unit of each row."""
        return sum_by(self.row, self.weight, len(self.multiplicity))

    def sum_by_unit(self, values: Floats | Bools) -> Floats:
        """Reduce shape (cells,) to (rows,): the weighted sum over the items of one unit."""
        return sum_by(self.row, self.weight * values[self.cell], len(self.multiplicity))

    def sum_by_group(self, values: Floats) -> Floats:
        """Reduce shape (rows,) to (groups,): the sum over all units."""
        return sum_by(self.group, self.multiplicity * values, self.group_count)

    def broadcast_to_units(self, values: Floats) -> Floats:
        """Make shape (..., groups) broadcastable to (..., rows)."""
        return values if self.group_count == 1 else values[..., self.group]

    def scale_weights(self, factors: Floats) -> Self:
        """Multiply the weights of each cell's items by its factor."""
        return replace(self, weight=self.weight * factors[self.cell])

    def merge_groups(self, parent: Ints) -> "SamplingUnits":
        """Return the units of coarser groups, as a 0/1 matrix whose cells are the rows of this one."""
        group, parent_count, cell = parent[self.group], int(parent.max()) + 1, np.arange(len(self.group))
        row, first = (cell, cell) if self.cluster is None else group_cells([group, self.cluster])
        cluster = None if self.cluster is None else self.cluster[first]
        multiplicity, ones = self.multiplicity[first], np.ones(len(cell))
        return SamplingUnits(parent_count, group[first], multiplicity, cluster, row, cell, ones)


def fit_two_point_weights(n: Ints | Floats, weights: Weights) -> tuple[Ints, Floats, Floats]:
    """Return the cell index, multiplicity and weight of up to two representative items for each cell.

    They are the two-point Gauss quadrature that matches the cell's n, Σw, Σw² and Σw³. The larger weight is
    capped at the cell's maximum, which matters only if Σw³ is an upper bound, and is then conservative.
    """
    weight, multiplicity = weights.total / n, n.astype(float)
    variance = weights.squares / n - weight**2
    cells = np.flatnonzero((variance > _VARIANCE_TOLERANCE * weight**2) & (n > 1))
    if not len(cells):
        return np.arange(len(n)), multiplicity, weight
    mean, variance, count = weight[cells], variance[cells], n[cells]
    midpoint = (weights.cubes[cells] / count - mean**3 - 3 * mean * variance) / (2 * variance)
    above = np.minimum(midpoint + np.sqrt(midpoint**2 + variance), weights.maximum[cells] - mean)
    above = np.maximum(above, variance / mean * (1 + _VARIANCE_TOLERANCE))  # keeps mean − below positive
    below = variance / above
    multiplicity[cells], weight[cells] = count * above / (above + below), mean - below
    multiplicity = np.append(multiplicity, count * below / (above + below))
    return np.append(np.arange(len(n)), cells), multiplicity, np.append(weight, mean + above)


def summarize_weights(
    counts: Counts, group: Ints, domain: Ints, shape: tuple[int, int]
) -> tuple[Floats, Bools]:
    """Return Σw³/Σw² of each domain, such as a class, and whether its weights are constant.

    `group` and `domain` index each cell into `shape`. An empty domain gets the Σw³/Σw² of its group.
    """
    weights, size = counts.weights, shape[0] * shape[1]
    if weights is None:
        return np.ones(shape), np.ones(shape, bool)
    slot = group * shape[1] + domain
    squares, cubes = (sum_by(slot, sums, size).reshape(shape) for sums in (weights.squares, weights.cubes))
    group_weight = divide(cubes.sum(axis=1), squares.sum(axis=1), 0)[:, None]
    cell, _, weight = fit_two_point_weights(counts.n, weights)
    ratio = max_by(slot, weights.maximum, size) * max_by(slot[cell], 1 / weight, size)
    is_constant = ratio.reshape(shape) <= MAX_CONSTANT_WEIGHT_RATIO
    return np.where(squares > 0, divide(cubes, squares), group_weight), is_constant


@dataclass(frozen=True, eq=False)
class ConfusionWeights:
    """The weight of an unobserved item, by true and predicted class. Arrays have shape (groups, classes + 1).

    A case-control study sets weights by the true class. An audit sets them by the prediction, so the
    positives that it finds have low weights, but a missed one has a high weight. Where the sample does not
    show which applies, an item gets the larger weight.
    """

    by_truth: Floats
    by_prediction: Floats
    is_set_by_truth: Bools  # shape (groups,)
    is_set_by_prediction: Bools

    @classmethod
    def from_summaries(
        cls, truth: tuple[Floats, Bools], prediction: tuple[Floats, Bools], has_errors: Bools
    ) -> Self:
        """Take the results of `summarize_weights`, and which predicted classes have false positives."""
        is_set_by_truth = np.asarray(truth[1].all(axis=1) & ~prediction[1].all(axis=1))
        return cls(truth[0], prediction[0], is_set_by_truth, prediction[1] & has_errors)

    def get_weights(self, truth: Ints, prediction: Ints) -> Floats:
        """Look up class indices that broadcast to shape (groups, items)."""
        groups = np.arange(len(self.by_truth))[:, None]
        row, column = self.by_truth[groups, truth], self.by_prediction[groups, prediction]
        weights = np.where(self.is_set_by_prediction[groups, prediction], column, np.maximum(row, column))
        return np.where(self.is_set_by_truth[:, None], row, weights)
