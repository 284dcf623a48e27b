"""Selects a score threshold under any sampling design.

Independent items get the exact tests of `thresholds`. With clusters or weights, the same fixed sequences test
each rate by its one-sided approximate bound, which is the one that a gate would compute at that threshold.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from relest.counts import Bools, Counts, Factor, Floats, Ints, Labels, group_cells, merge_cells, sum_by
from relest.stats import thresholds
from relest.stats.metrics.base import Evaluation, MetricSettings
from relest.stats.metrics.registry import METRICS
from relest.stats.numerics import divide, find_min_size

ConstrainedMetric = Literal["recall", "specificity", "precision"]
POSITIVE_INDEX = 1  # in the labels of `apply_thresholds`

_TESTS_PER_PASS = 8
_MAX_BATCH_CELLS = 2**18  # bounds the memory of testing several thresholds at once
_MAX_SIZE_MULTIPLIER = 10**4
_EXACT_TESTS = {
    "recall": thresholds.find_recall_thresholds,
    "specificity": thresholds.find_specificity_thresholds,
    "precision": thresholds.find_precision_thresholds,
}


@dataclass(frozen=True)
class ThresholdConstraint:
    """Requires 1 − metric <= `max_error_rate`."""

    metric: ConstrainedMetric
    max_error_rate: float


class ThresholdSearch:
    """The candidate thresholds of one model with one group: the lowest score of each bin."""

    def __init__(self, counts: Counts) -> None:
        self.model = model = Evaluation(counts, MetricSettings())
        self.counts, self.bins, self._cell_bins = counts, model.score_bins, model.cell_bin_indices

    def select_bin(
        self,
        constraints: Sequence[ThresholdConstraint],
        tail_probability: float,
        multiplier: float | None = None,
    ) -> int | None:
        """Return the index of a bin that satisfies all `constraints` under Bonferroni's correction, or None.

        It is the highest valid threshold for recall, the lowest for the others, and for both the median.
        With a `multiplier`, this is a forecast for a sample that many times as large.
        """
        level = tail_probability / len(constraints)
        masks = [self._find_valid_bins(constraint, level, multiplier) for constraint in constraints]
        indices = np.flatnonzero(np.all(masks, axis=0))
        if not len(indices):
            return None
        is_upper_limit = [constraint.metric == "recall" for constraint in constraints]
        if all(is_upper_limit):
            return int(indices[0])
        return int(indices[len(indices) // 2] if any(is_upper_limit) else indices[-1])

    def find_size_multiplier(
        self, constraints: Sequence[ThresholdConstraint], tail_probability: float
    ) -> float | None:
        """Return the factor, in steps of 0.01, by which the sample must grow to give a threshold, or None."""

        def has_threshold(percent: Ints) -> Bools:
            return np.asarray(
                self.select_bin(constraints, tail_probability, float(percent) / 100) is not None
            )

        max_percent = np.asarray(100 * _MAX_SIZE_MULTIPLIER)
        if not has_threshold(max_percent):
            return None
        return float(find_min_size(has_threshold, 101, int(max_percent))) / 100

    def apply_thresholds(self, bin_indices: Ints) -> Evaluation:
        """Return the two-class predictions at each threshold, as one separate test set each."""
        counts, candidate_count = self.counts, len(bin_indices)
        assert counts.scores and counts.scores.is_positive is not None
        candidate, cell = np.divmod(np.arange(candidate_count * len(counts.n)), len(counts.n))
        truth = counts.scores.is_positive[cell].astype(np.int64)
        pred = (self._cell_bins[cell] <= bin_indices[candidate]).astype(np.int64)
        predictions = replace(
            Counts(counts.n, counts.wrong, cluster=counts.cluster, weights=counts.weights).take(cell),
            wrong=truth != pred,
            labels=Labels(("negative", "positive"), truth, pred),
            slices={"threshold": Factor([""] * candidate_count, candidate)},
        )
        return Evaluation(merge_cells([predictions])[0], MetricSettings(), separate=True)

    def _find_valid_bins(
        self, constraint: ThresholdConstraint, level: float, multiplier: float | None
    ) -> Bools:
        max_rate, bins = constraint.max_error_rate, self.bins
        if self.counts.is_iid:
            return _EXACT_TESTS[constraint.metric](
                bins.scale(multiplier) if multiplier else bins, max_rate, level
            )
        batch_size = max(_MAX_BATCH_CELLS // len(self.counts.n), 1)

        def count_rejections(sequence: Ints, level: float) -> int:
            def test_bins(indices: Ints) -> Bools:
                estimate = METRICS[constraint.metric].evaluate(self.apply_thresholds(indices), POSITIVE_INDEX)
                multipliers = None if multiplier is None else np.full(len(indices), multiplier)
                return estimate.compute_bounds(level, multipliers)[0] >= 1 - max_rate

            return _count_leading_rejections(sequence, test_bins, min(batch_size, _TESTS_PER_PASS))

        if constraint.metric == "precision":
            sizes = self._effective_flagged_counts * (multiplier or 1)
            return thresholds.run_fixed_sequences(sizes, count_rejections, max_rate, level)
        sequence = np.arange(len(bins.low))[:: -1 if constraint.metric == "recall" else 1]
        is_valid = np.zeros(len(sequence), bool)
        is_valid[sequence[: count_rejections(sequence, level)]] = True
        return is_valid

    @cached_property
    def _effective_flagged_counts(self) -> Floats:
        """The running maximum of Σx Σx²/Σx³, for the flagged weight x of each unit, with shape (bins,).

        That many independent items have the same bound at zero errors. It does not depend on the labels.
        """
        counts, bin_count = self.counts, len(self.bins.low)
        increments: list[Floats]
        if counts.cluster:
            entry, first = group_cells([counts.cluster.codes, self._cell_bins])
            cluster, bin_index = counts.cluster.codes[first], self._cell_bins[first]
            multiplicity = counts.cluster.multiplicity[cluster]
            added = sum_by(entry, counts.cell_weights, len(first)) / multiplicity
            cumulative = np.cumsum(added)
            flagged = cumulative - (cumulative - added)[np.searchsorted(cluster, cluster)]
            increments = [multiplicity * (flagged**power - (flagged - added) ** power) for power in (1, 2, 3)]
        else:
            assert counts.weights
            bin_index = self._cell_bins
            increments = [counts.weights.total, counts.weights.squares, counts.weights.cubes]
        total, squares, cubes = (np.cumsum(sum_by(bin_index, values, bin_count)) for values in increments)
        return np.maximum.accumulate(total * divide(squares, cubes, 0))


def _count_leading_rejections(sequence: Ints, test_bins: Callable[[Ints], Bools], batch_size: int) -> int:
    """Return how many bins at the start of `sequence` reject their null hypothesis.

    A test reads every cell. So each pass tests evenly spaced bins in order, and the next pass searches only
    between the last rejection and the first non-rejection. The last bin that is counted was itself tested.
    """
    start, stop = 0, len(sequence)
    while start < stop:
        positions = np.unique(np.linspace(start, stop - 1, _TESTS_PER_PASS).astype(np.int64))
        for batch in np.split(positions, range(batch_size, len(positions), batch_size)):
            count = int(np.logical_and.accumulate(test_bins(sequence[batch])).sum())
            start = int(batch[count - 1]) + 1 if count else start
            if count < len(batch):
                stop = int(batch[count])
                break
    return start
