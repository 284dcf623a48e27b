"""Evidence in a sample's values that rows are repeated items, replicates or clusters. No name is used."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from relest.counts import Bools, Factor, Floats, Ints
from relest.io.values import is_fractional_text

MIN_GROUP_COUNT = 10  # a column with fewer values is a category
MAX_CATEGORY_COUNT = 100  # a column with more values is not a category
MIN_DESIGN_EFFECT = 1.8  # of clusters; it is below 2 so that items that are saved twice exceed it
MIN_LOG_EVIDENCE = float(np.log(1e6))  # a pattern must be this improbable among independent rows
MIN_LOG_LIKELIHOOD_RATIO = 5.0  # of correlated against independent errors: p < 0.001

_MIN_REPEATED_PROPORTION = 0.1  # of the rows; fewer repeats narrow an interval by about 10% at most
_CORRELATIONS = (0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.95)
_INSPECTED_VALUE_COUNT = 200
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_INTEGER = re.compile(r"-?\d{1,300}(\.0)?")


@dataclass(frozen=True, eq=False)
class Groups:
    """The rows of a sample that have a value in one column, grouped by that value."""

    names: Sequence[str]  # of the groups
    codes: Ints  # for each row, its group
    row_indices: Ints  # for each row, its index in the sample

    @classmethod
    def from_factor(cls, factor: Factor, mask: Bools) -> "Groups":
        """Group the rows in `mask`, except those whose value is empty."""
        if "" in factor.names:
            mask = mask & (factor.codes != factor.names.index(""))
        present = factor.take(mask).drop_unused_names()
        return cls(present.names, present.codes.astype(np.int64), np.flatnonzero(mask))

    @property
    def count(self) -> int:
        return len(self.names)

    @property
    def mean_size(self) -> float:
        return len(self.codes) / self.count

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=self.count)

    @property
    def is_balanced(self) -> bool:
        """Whether the sizes vary far less than Poisson counts, as those of a designed experiment do."""
        return bool(self.mean_size >= 1.8 and self.sizes.var() <= (self.mean_size - 1) / 4)

    @property
    def is_skewed(self) -> bool:
        """Whether the sizes vary more than geometric counts, as the frequencies of words do."""
        return bool(self.sizes.var() > 1.5 * self.mean_size**2)

    @property
    def is_contiguous(self) -> bool:
        """Whether at least 90% of the repeats directly follow a row of their group."""
        return bool(np.count_nonzero(np.diff(self.codes) == 0) >= 0.9 * (len(self.codes) - self.count))

    @property
    def has_many_repeats(self) -> bool:
        repeated_group_count = np.count_nonzero(self.sizes > 1)
        is_material = 1 - 1 / self.mean_size >= _MIN_REPEATED_PROPORTION
        return bool(is_material and repeated_group_count >= MIN_GROUP_COUNT)

    @cached_property
    def _inspected_names(self) -> Sequence[str]:
        return self.names[:: self.count // _INSPECTED_VALUE_COUNT + 1]

    @cached_property
    def is_integer(self) -> bool:
        return all(map(_INTEGER.fullmatch, self._inspected_names))

    @property
    def is_fractional(self) -> bool:
        return any(map(is_fractional_text, self._inspected_names))

    @cached_property
    def is_words(self) -> bool:
        """Whether the values resemble category names, as opposed to codes, file names or sentences."""
        names = self._inspected_names
        key_count = sum(bool(re.search(r"[\d?]|\.\w|(\s\S+){5}", name)) for name in names)
        is_fixed_width = (
            len(set(map(len, names))) == 1 and len(names[0]) > 3 and len(names) >= MIN_GROUP_COUNT
        )
        return key_count < 0.8 * len(names) and not is_fixed_width

    @cached_property
    def is_sentences(self) -> bool:
        names = self._inspected_names
        return sum(len(name.split()) > 5 or name.endswith("?") for name in names) >= 0.8 * len(names)

    @cached_property
    def positions(self) -> Ints:
        """For each row, the number of earlier rows in its group."""
        order = np.argsort(self.codes, kind="stable")
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order)) - np.repeat(np.cumsum(self.sizes) - self.sizes, self.sizes)
        return positions

    @cached_property
    def first_rows(self) -> Ints:
        """For each group, the index of its first row in `codes`."""
        return np.unique(self.codes, return_index=True)[1]

    def count_combinations(self, sample_codes: Ints) -> int:
        """Return the number of distinct pairs of a group and a code. `sample_codes` covers the sample."""
        return len(np.unique(self.codes + self.count * sample_codes[self.row_indices].astype(np.int64)))

    def determines(self, sample_codes: Ints) -> bool:
        """Return whether the repeats have the code of their group, allowing 2% of the chance conflicts."""
        codes = sample_codes[self.row_indices]
        conflict_count = np.count_nonzero(codes != codes[self.first_rows][self.codes])
        chance_conflict_rate = 1 - np.square(np.bincount(codes) / len(codes)).sum()
        return bool(conflict_count <= 0.02 * chance_conflict_rate * (len(codes) - self.count))

    def measure_purity_evidence(self, sample_codes: Ints) -> float:
        """Return −log P(every group has one code), which is −Σ_g log Σ_k p_k^size(g) for independent rows."""
        counts = np.bincount(sample_codes[self.row_indices])
        log_proportions = np.log(counts[counts > 0] / counts.sum())
        sizes, group_counts = np.unique(self.sizes, return_counts=True)
        log_probabilities = [np.logaddexp.reduce(size * log_proportions) for size in sizes]
        return float(-np.dot(group_counts, log_probabilities))

    def is_crossed_with(self, factor: Factor) -> bool:
        """Return whether each group has one row for nearly every value of `factor`, and never two."""
        level_count = np.count_nonzero(np.bincount(factor.codes[self.row_indices]))
        is_full_grid = level_count > 1 and 0.8 * level_count <= self.mean_size <= level_count
        return bool(is_full_grid and self.count_combinations(factor.codes) == len(self.codes))

    def is_trend(self, sample_values: Floats) -> bool:
        """Return whether the groups are ordered, and adjacent ones have similar means, as those of age do.

        The mean squared successive difference is then far below twice the variance (von Neumann, 1941).
        Integers and ISO dates are ordered; one other value, such as "unknown", is ignored.
        """
        keys = np.array(list(map(_parse_ordinal, self.names)))
        order = np.argsort(keys)[: np.count_nonzero(~np.isnan(keys))]
        if len(order) < max(self.count - 1, 2):
            return False
        values = sample_values[self.row_indices]
        sizes = self.sizes[order]
        means = np.bincount(self.codes, values - values.mean())[order] / sizes
        local_variance = np.mean(np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]))
        ratio = local_variance / max(float(np.mean(sizes * means**2)), 1e-12)
        max_variance = MIN_DESIGN_EFFECT * values.var()
        if ratio < 0.6 or (ratio < 0.8 and local_variance < max_variance):
            return True
        return _is_explained_by_cubic(means, sizes, max_variance)


def _is_explained_by_cubic(means: Floats, sizes: Ints, max_variance: float) -> bool:
    """Return whether a cubic in the rank is significant, and leaves a variance below `max_variance`.

    `means` are centered, and both arrays have the shape (groups,). The test is the regression's F test.
    """
    residual_df = len(means) - 4
    if residual_df < MIN_GROUP_COUNT:
        return False
    ranks = np.linspace(-1, 1, len(means))
    fitted = np.polyval(np.polyfit(ranks, means, 3, w=np.sqrt(sizes)), ranks)
    variance = np.sum(sizes * (means - fitted) ** 2) / residual_df
    min_explained = 3 * scipy.special.fdtri(3, residual_df, 0.999) * variance
    return bool(variance < max_variance and np.sum(sizes * fitted**2) > min_explained)


def _parse_ordinal(text: str) -> float:
    """Return a sort key for an integer or an ISO date, and NaN for other text."""
    if _INTEGER.fullmatch(text):
        return float(text)
    return float(text.replace("-", "")) if _ISO_DATE.fullmatch(text) else np.nan


def measure_error_correlation(codes: Ints, errors: Bools, *, trim: bool = False) -> tuple[float, float]:
    """Return the design effect of the groups `codes`, and the log likelihood ratio of correlated errors.

    With e_g errors in the n_g rows of group g and the overall rate p, the design effect is
    Σ (e_g − n_g p)² / (n p (1 − p)) (Kish, 1965). The ratio compares the beta-binomial likelihood, maximized
    over the intraclass correlation, with the binomial; unlike a chi-squared test, it allows rare errors.
    `trim` omits the most deviant group. Both arrays have the shape (rows,).
    """
    sizes, wrong = np.bincount(codes), np.bincount(codes, errors).astype(np.int64)
    if trim:
        outlier = np.abs(wrong - sizes * errors.mean()).argmax()
        sizes, wrong = np.delete(sizes, outlier), np.delete(wrong, outlier)
    if not 0 < wrong.sum() < sizes.sum():
        return 1.0, 0.0
    rate = wrong.sum() / sizes.sum()
    design_effect = np.square(wrong - sizes * rate).sum() / (sizes.sum() * rate * (1 - rate))

    def sum_log_rising_factorials(start: float, step: float, lengths: Ints) -> float:
        terms = np.log(start + step * np.arange(lengths.max()))
        return float(np.concatenate([[0], np.cumsum(terms)])[lengths].sum())

    def compute_log_likelihood(correlation: float) -> float:
        step = correlation / (1 - correlation)
        return (
            sum_log_rising_factorials(rate, step, wrong)
            + sum_log_rising_factorials(1 - rate, step, sizes - wrong)
            - sum_log_rising_factorials(1, step, sizes)
        )

    return float(design_effect), max(map(compute_log_likelihood, _CORRELATIONS)) - compute_log_likelihood(0)


def has_same_sequence(blocks: Groups, sample_codes: Ints) -> bool:
    """Return whether every block is a prefix of the longest one, in its sequence of `sample_codes`."""
    longest = get_longest_sequence(blocks, sample_codes)
    return bool((sample_codes[blocks.row_indices] == longest[blocks.positions]).all())


def get_longest_sequence(blocks: Groups, sample_codes: Ints) -> Ints:
    """Return the codes of the longest block, in order."""
    return np.asarray(sample_codes[blocks.row_indices][blocks.codes == blocks.sizes.argmax()])


def is_aligned(blocks: Groups, errors: Bools) -> bool:
    """Return whether the errors of successive blocks covary far more at equal than at adjacent positions.

    Drift, or an order by difficulty, makes errors covary at both.
    """
    residuals = np.zeros((blocks.count, blocks.sizes.min()))
    is_shared = blocks.positions < blocks.sizes.min()
    values = errors[blocks.row_indices][is_shared]
    residuals[blocks.codes[is_shared], blocks.positions[is_shared]] = values - values.mean()
    first, second = residuals[:-1], residuals[1:]
    shifted = ((first[:, 1:] * second[:, :-1]).sum() + (first[:, :-1] * second[:, 1:]).sum()) / 2
    return bool(shifted < 0.6 * (first * second).sum())


def is_sorted(sequence: Ints) -> bool:
    """Return whether the values repeat, and equal ones are adjacent."""
    return bool(np.count_nonzero(np.diff(sequence)) < len(np.unique(sequence)) <= len(sequence) / 2)


def is_periodic(sequence: Ints) -> bool:
    """Return whether the sequence consists of at least two cycles, each of at most 1,000 values."""
    periods = np.flatnonzero(sequence[1 : min(len(sequence) // 2, 1000) + 1] == sequence[0]) + 1
    return any(np.array_equal(sequence[period:], sequence[:-period]) for period in periods)


def measure_sequence_evidence(blocks: Groups, sample_codes: Ints) -> float:
    """Return −log P(independent blocks have one sequence), or 0 if that sequence is sorted or periodic.

    The folds of a stratified cross-validation can share a sorted or periodic sequence of classes.
    """
    sequence = get_longest_sequence(blocks, sample_codes)
    if is_sorted(sequence) or is_periodic(sequence):
        return 0.0
    counts = np.unique(sequence, return_counts=True)[1]
    entropy = -np.dot(counts, np.log(counts / len(sequence))) / len(sequence)
    return float(entropy * (len(blocks.codes) - len(sequence)))
