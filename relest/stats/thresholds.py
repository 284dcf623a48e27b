"""Score thresholds that satisfy a constraint in the population, although they are chosen on the sample.

Each `find_*_thresholds` function takes one group of independent items, and returns a mask of shape (bins,).
The probability that any marked threshold has an error rate above `max_rate` is at most `tail_probability`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from relest.counts import Bools, Floats, Ints, Scores, group_cells, sum_by
from relest.stats.numerics import bisect_integers
from relest.stats.proportions import compute_binomial_cdf

_START_SIZE_RATIO = 4  # between the item counts at consecutive starts of the fixed-sequence test


@dataclass(frozen=True, eq=False)
class ScoreBins:
    """The counts at each distinct score: arrays of shape (bins,), sorted by group and descending score."""

    group: Ints
    group_count: int
    positives: Floats
    negatives: Floats
    low: Floats  # the minimum and maximum score, which differ where close scores were pooled
    high: Floats

    @classmethod
    def from_scores(
        cls, scores: Scores, n: Ints | Floats, group: Ints, group_count: int
    ) -> tuple["ScoreBins", Ints]:
        """Return the bins and each cell's bin index. Cells with overlapping score ranges are tied."""
        assert scores.is_positive is not None
        order = np.argsort(scores.low)
        low, running_high = scores.low[order], np.maximum.accumulate(scores.high[order])
        is_first = np.append(True, low[1:] > running_high[:-1])
        low, high = low[is_first][::-1], running_high[np.append(is_first[1:], True)][::-1]
        rank = np.empty(len(order), np.int64)
        rank[order] = len(low) - np.cumsum(is_first)
        bin_index, first = group_cells([group, rank])
        positives = sum_by(bin_index, n * scores.is_positive, len(first))
        negatives = sum_by(bin_index, n * ~scores.is_positive, len(first))
        bins = cls(group[first], group_count, positives, negatives, low[rank[first]], high[rank[first]])
        return bins, bin_index

    def sum_by_group(self, values: Floats) -> Floats:
        """Reduce shape (bins,) to (groups,)."""
        return sum_by(self.group, values, self.group_count)

    def accumulate_by_group(self, values: Floats) -> Floats:
        """Return the cumulative sum from the highest score of each group."""
        totals = self.sum_by_group(values)
        return np.cumsum(values) - (np.cumsum(totals) - totals)[self.group]

    @cached_property
    def total_positives(self) -> Floats:
        return self.sum_by_group(self.positives)

    @cached_property
    def total_negatives(self) -> Floats:
        return self.sum_by_group(self.negatives)

    @cached_property
    def true_positives(self) -> Floats:
        """The count with each bin's `low` as the threshold, as for the next two properties."""
        return self.accumulate_by_group(self.positives)

    @cached_property
    def false_positives(self) -> Floats:
        return self.accumulate_by_group(self.negatives)

    @property
    def predicted_positives(self) -> Floats:
        return self.true_positives + self.false_positives

    @property
    def has_both_classes(self) -> Bools:
        return (self.total_positives > 0) & (self.total_negatives > 0)

    def drop_empty_bins(self) -> "ScoreBins":
        """Remove the bins that hold only unlabelled items."""
        is_used = self.positives + self.negatives > 0
        arrays = (array[is_used] for array in (self.positives, self.negatives, self.low, self.high))
        return ScoreBins(self.group[is_used], self.group_count, *arrays)

    def scale(self, factor: float) -> "ScoreBins":
        """Multiply the cumulative counts of a single group by `factor`, and round them to integers."""
        positives = np.diff(np.round(self.true_positives * factor), prepend=0)
        negatives = np.diff(np.round(self.false_positives * factor), prepend=0)
        return replace(self, positives=positives, negatives=negatives)


def compute_min_sample_size(max_rate: float, tail_probability: float) -> int:
    """Return the smallest n for which 0 errors prove `max_rate`: (1 − max_rate)^n <= tail_probability."""
    return math.ceil(math.log(tail_probability) / math.log1p(-max_rate) - 1e-9)


def compute_max_error_count(n: float, max_rate: float, tail_probability: float) -> int:
    """Return the largest k with P(Binomial(n, max_rate) <= k) <= tail_probability, or −1 if there is none."""
    compute_cdf = partial(compute_binomial_cdf, n=np.asarray(float(n)), rate=max_rate)
    return int(bisect_integers(lambda k: compute_cdf(k.astype(float)) > tail_probability, 0, int(n))) - 1


def find_recall_thresholds(bins: ScoreBins, max_rate: float, tail_probability: float) -> Bools:
    """Mark thresholds up to the (k + 1)-th lowest score of a positive, for k = `compute_max_error_count`.

    That order statistic is a distribution-free tolerance limit, so 1 − recall <= `max_rate`.
    Reference: Wilks (1941), Annals of Mathematical Statistics 12, 91–96.
    """
    positives = float(bins.total_positives[0])
    return positives - bins.true_positives <= compute_max_error_count(positives, max_rate, tail_probability)


def find_specificity_thresholds(bins: ScoreBins, max_rate: float, tail_probability: float) -> Bools:
    """Mark thresholds with 1 − specificity <= `max_rate`, as `find_recall_thresholds` does for positives."""
    negatives = float(bins.total_negatives[0])
    return bins.false_positives <= compute_max_error_count(negatives, max_rate, tail_probability)


def find_precision_thresholds(bins: ScoreBins, max_rate: float, tail_probability: float) -> Bools:
    """Mark thresholds with 1 − precision <= `max_rate`, by exact binomial tests in `run_fixed_sequences`."""
    n, k = bins.predicted_positives, bins.false_positives
    p_values: Floats = np.ones(len(n))
    is_candidate = k <= max_rate * n  # any other p-value is at least ½
    p_values[is_candidate] = compute_binomial_cdf(k[is_candidate], n[is_candidate], max_rate)

    def count_rejections(sequence: Ints, level: float) -> int:
        return int(np.logical_and.accumulate(p_values[sequence] <= level).sum())

    return run_fixed_sequences(n, count_rejections, max_rate, tail_probability)


def run_fixed_sequences(
    sizes: Floats, count_rejections: Callable[[Ints, float], int], max_rate: float, tail_probability: float
) -> Bools:
    """Mark the bins that fixed-sequence tests reject, given the number of flagged items `sizes` at each.

    Precision need not be monotone, so testing runs from the highest score down. A rejection passes its
    significance level to the next bin, and a non-rejection loses it. The highest bins have too few items to
    reject, so `tail_probability` is split equally among several starts. `count_rejections(bins, level)`
    is the number of rejections before the first non-rejection.
    """
    compute_first_size, start_count = partial(compute_min_sample_size, max_rate), 1
    while (
        compute_first_size(tail_probability / (start_count + 1)) * _START_SIZE_RATIO**start_count <= sizes[-1]
    ):
        start_count += 1
    start_level = tail_probability / start_count
    start_sizes = compute_first_size(start_level) * float(_START_SIZE_RATIO) ** np.arange(start_count)
    starts = np.searchsorted(sizes, start_sizes)
    is_valid, level = np.zeros(len(sizes), bool), 0.0
    for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True):
        level += start_level
        count = count_rejections(np.arange(start, end), level)
        is_valid[start : start + count] = True
        if start + count < end:
            level = 0.0
    return is_valid
