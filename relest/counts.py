"""The sufficient statistic that `io` passes to `stats`.

A cell is a set of items with identical labels, outcomes, slices and design values. Every array has shape
(cell_count,) unless stated otherwise.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]

MAX_ITEM_COUNT = 10**15  # sums of counts stay exact as floats


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical column: `codes` holds the index in `names` of each cell's value."""

    names: Sequence[str]
    codes: Ints

    @classmethod
    def from_texts(cls, texts: Sequence[str], order: Callable[[set[str]], list[str]] = sorted) -> Self:
        names = order(set(texts))
        indices = {name: index for index, name in enumerate(names)}
        return cls(names, np.fromiter(map(indices.__getitem__, texts), np.int32, len(texts)))

    def take(self, cells: Ints | Bools) -> Self:
        return replace(self, codes=self.codes[cells])

    def sum_by_name(self, values: Ints | Floats) -> Floats:
        return sum_by(self.codes, values, len(self.names))

    def drop_unused_names(self) -> "Factor":
        """Return the factor without the names that no cell has."""
        is_used = np.zeros(len(self.names), bool)
        is_used[self.codes] = True
        if is_used.all():
            return self
        new_codes = np.cumsum(is_used, dtype=np.int32) - 1
        return Factor([self.names[code] for code in np.flatnonzero(is_used).tolist()], new_codes[self.codes])


@dataclass(frozen=True, eq=False)
class Labels:
    """Indices into `classes`. `len(classes)` is a missing prediction or, with a judge, a missing truth."""

    classes: Sequence[str]
    truth: Ints
    pred: Ints

    @property
    def has_truth(self) -> Bools:
        return self.truth < len(self.classes)


@dataclass(frozen=True, eq=False)
class Weights:
    """The sampling weights w of each cell's items: Σw, Σw², Σw³ and max w."""

    total: Floats
    squares: Floats
    cubes: Floats
    maximum: Floats

    @classmethod
    def from_uniform(cls, n: Ints | Floats, weight: Floats) -> Self:
        """Return the sums for cells whose `n` items all have the same `weight`."""
        return cls(n * weight, n * weight**2, n * weight**3, weight)

    def take(self, cells: Ints | Bools) -> "Weights":
        return Weights(self.total[cells], self.squares[cells], self.cubes[cells], self.maximum[cells])

    def scale_by(self, factor: Floats) -> "Weights":
        """Multiply every weight by its cell's `factor`."""
        return Weights(
            self.total * factor, self.squares * factor**2, self.cubes * factor**3, self.maximum * factor
        )

    def pool_groups(self, group: Ints, group_count: int) -> "Weights":
        total, squares, cubes = (
            sum_by(group, sums, group_count) for sums in (self.total, self.squares, self.cubes)
        )
        return Weights(total, squares, cubes, max_by(group, self.maximum, group_count))


@dataclass(frozen=True, eq=False)
class Clusters:
    """The cluster of each cell.

    Clusters with identical contents may share one code. `multiplicity`, of shape (code_count,), is the number
    of clusters with each code; a cell's n and weights are then summed over those clusters.
    """

    codes: Ints
    multiplicity: Ints
    names: Sequence[str] = ()  # only on request, because named clusters cannot share a code

    @property
    def count(self) -> int:
        return int(self.multiplicity.sum())

    def take(self, cells: Ints | Bools) -> Self:
        return replace(self, codes=self.codes[cells])


@dataclass(frozen=True, eq=False)
class JudgeVerdicts:
    """An automatic judge's verdict on each cell: higher is better, and NaN is missing.

    Only the cells where `is_labeled` have a true outcome. No other cell counts as wrong.
    """

    verdict: Floats
    is_labeled: Bools

    def take(self, cells: Ints | Bools) -> "JudgeVerdicts":
        return JudgeVerdicts(self.verdict[cells], self.is_labeled[cells])


@dataclass(frozen=True, eq=False)
class Scores:
    """The minimum and maximum score of each cell. They differ only where scores were binned."""

    low: Floats
    high: Floats
    scores_only: bool = False  # the input has no predictions, so `Counts.wrong` is meaningless
    is_positive: Bools | None = None  # the positive cells, once the positive class is resolved

    def take(self, cells: Ints | Bools) -> "Scores":
        is_positive = None if self.is_positive is None else self.is_positive[cells]
        return Scores(self.low[cells], self.high[cells], self.scores_only, is_positive)


@dataclass(frozen=True, eq=False)
class Counts:
    """One model's results: `n` items in each cell. Paired models share their cells."""

    n: Ints
    wrong: Bools
    labels: Labels | None = None
    slices: Mapping[str, Factor] = field(default_factory=dict)
    cluster: Clusters | None = None
    weights: Weights | None = None
    credit: Floats | None = None  # in [0, 1], if any item has partial credit; `wrong` is then credit < 1
    judge: JudgeVerdicts | None = None
    suite_items: Clusters | None = None  # of a fixed suite, whose trials count as independent items
    is_missing: Bools | None = None  # a baseline's missing predictions, which must not help the new model
    scores: Scores | None = None
    stratum: Factor | None = None  # the fixed tasks of an unweighted mean
    fold_count: int = 0  # of the cross-validation, if the predictions are out-of-fold
    runs: Sequence["Counts"] = ()  # of a procedure: the paired counts of each seed; see `pool_runs`

    @classmethod
    def from_outcomes(cls, wrong: int, correct: int) -> Self:
        n = np.array([correct, wrong])
        return cls(n, np.array([False, True])).take(n > 0)

    @property
    def item_count(self) -> int:
        return int(self.n.sum())

    @property
    def wrong_count(self) -> int:
        return int(self.n[self.wrong].sum())

    @property
    def loss(self) -> Floats | Bools:
        return self.wrong if self.credit is None else 1 - self.credit

    @property
    def has_predictions(self) -> bool:
        return not (self.scores and self.scores.scores_only)

    @property
    def cell_weights(self) -> Floats:
        return self.n.astype(float) if self.weights is None else self.weights.total

    @property
    def is_iid(self) -> bool:
        """Whether the items are independent and of equal weight, so that exact methods apply."""
        return self.cluster is None and self.weights is None

    def impute_missing_as_correct(self) -> "Counts":
        """Return the counts in the best case for the missing predictions."""
        is_missing, labels = self.is_missing, self.labels
        if is_missing is None:
            return self
        if self.runs:
            return pool_runs([run.impute_missing_as_correct() for run in self.runs])
        labels = labels and replace(labels, pred=np.where(is_missing, labels.truth, labels.pred))
        credit = None if self.credit is None else np.where(is_missing, 1.0, self.credit)
        return replace(self, wrong=self.wrong & ~is_missing, labels=labels, credit=credit)

    def take(self, cells: Ints | Bools) -> Self:
        labels = self.labels
        return replace(
            self,
            n=self.n[cells],
            wrong=self.wrong[cells],
            labels=labels and Labels(labels.classes, labels.truth[cells], labels.pred[cells]),
            slices={name: column.take(cells) for name, column in self.slices.items()},
            cluster=self.cluster and self.cluster.take(cells),
            weights=self.weights and self.weights.take(cells),
            credit=None if self.credit is None else self.credit[cells],
            judge=self.judge and self.judge.take(cells),
            suite_items=self.suite_items and self.suite_items.take(cells),
            is_missing=None if self.is_missing is None else self.is_missing[cells],
            scores=self.scores and self.scores.take(cells),
            stratum=self.stratum and self.stratum.take(cells),
            runs=(),
        )


@dataclass(frozen=True)
class RowCounts:
    """Row accounting: every row that was `read` is `counted`, or is in `left_out` under a reason."""

    read: int
    counted: int
    left_out: Mapping[str, int]


def get_cell_keys(models: Sequence[Counts]) -> list[Ints]:
    """Return one array of codes for each attribute that distinguishes the cells of paired `models`."""
    shared = models[0]
    factors = (*shared.slices.values(), shared.stratum, shared.cluster, shared.suite_items)
    keys = [factor.codes for factor in factors if factor]
    keys += [shared.labels.truth] if shared.labels else []
    keys += [model.labels.pred if model.labels else model.wrong.astype(np.int8) for model in models]
    for model in models:
        columns = [model.credit, model.is_missing, *(vars(model.judge).values() if model.judge else ())]
        if scores := model.scores:
            columns += [scores.low, None if np.array_equal(scores.low, scores.high) else scores.high]
        keys += [np.unique(column, return_inverse=True)[1] for column in columns if column is not None]
    return keys


def merge_cells(models: Sequence[Counts]) -> list[Counts]:
    """Merge the cells that are identical for every model. The result's order is independent of row order."""
    shared = models[0]
    group, representatives = group_cells(get_cell_keys(models))
    n = sum_by(group, shared.n, len(representatives)).astype(np.int64)
    weights = shared.weights and shared.weights.pool_groups(group, len(representatives))
    return [replace(model.take(representatives), n=n, weights=weights) for model in models]


def pool_runs(runs: Sequence[Counts]) -> Counts:
    """Concatenate the cells of paired seeds, for descriptive counts. Inference uses the `runs` instead."""
    first = runs[0]
    pooled = first.take(np.tile(np.arange(len(first.n)), len(runs)))
    labels, scores = pooled.labels, pooled.scores
    if labels:
        labels = replace(labels, pred=np.concatenate([run.labels.pred for run in runs if run.labels]))
    if scores:
        low, high = np.hstack([(run.scores.low, run.scores.high) for run in runs if run.scores])
        scores = replace(scores, low=low, high=high)
    credit, is_missing = None, None
    if any(run.credit is not None for run in runs):
        credit = 1 - np.concatenate([run.loss for run in runs], dtype=float)
    if any(run.is_missing is not None for run in runs):
        masks = [np.zeros_like(run.wrong) if run.is_missing is None else run.is_missing for run in runs]
        is_missing = np.concatenate(masks)
    wrong = np.concatenate([run.wrong for run in runs])
    return replace(
        pooled, wrong=wrong, labels=labels, scores=scores, credit=credit, is_missing=is_missing, runs=runs
    )


def sum_by(group: Ints, values: Ints | Floats | Bools, group_count: int) -> Floats:
    """Return the sum of `values` for each `group` index, with shape (group_count,)."""
    if group_count == 1:
        return np.array([values.sum(dtype=float)])
    return np.bincount(group, values, group_count).astype(float, copy=False)


def max_by(group: Ints, values: Floats, group_count: int) -> Floats:
    """Return the maximum of non-negative `values` for each `group` index, with shape (group_count,)."""
    maxima = np.zeros(group_count)
    np.maximum.at(maxima, group, values)
    return maxima


def group_cells(keys: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Group cells by their non-negative `keys`, in sorted order.

    Returns the group index of each cell, and the index of one representative cell of each group.
    """
    combined: Ints = np.zeros(len(keys[0]), np.int64)
    key_range = 1
    for key in keys:
        width = int(key.max(initial=0)) + 1
        if key_range * width >= 2**63:
            combined, representatives = group_cells([combined])
            key_range = len(representatives)
        if width > 1:
            combined *= width
            combined += key
            key_range *= width
    if key_range <= 4 * len(combined):  # a lookup table is faster than a sort
        is_present = np.zeros(key_range, bool)
        is_present[combined] = True
        group = np.subtract(np.cumsum(is_present, dtype=np.int32)[combined], 1, out=combined)
    else:
        group = np.unique(combined, return_inverse=True)[1]
    representatives = np.empty(int(group.max(initial=-1)) + 1, np.int64)
    representatives[group] = np.arange(len(group))
    return group, representatives
