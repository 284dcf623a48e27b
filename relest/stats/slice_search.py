"""Search single columns and pairs for slices with a higher loss, with the family-wise error controlled.

1. List the M candidates without reading the losses.
2. A candidate is significant if M·p < α (Bonferroni), which allows any overlap between candidates. That
   is conservative for nested slices and few errors. So with an exact test on a small table, the first finding
   may instead be compared with the smallest p of each seeded permutation (Westfall and Young's min-p method).
3. In order of p, report each that is still significant on the items outside those already reported.

Each pair of columns is counted once, so the time is O(pairs × cells + candidates).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np

from relest.counts import Bools, Floats, Ints
from relest.stats.slice_tests import SliceTest

MIN_SLICE_ITEMS = 10  # in a slice, and outside it
MAX_CANDIDATES = 1_000_000
MAX_SLICES = 20
MAX_DESIGN_TESTS = 500  # each of which reads every cell
PERMUTATION_COUNT = 1999

_MAX_PERMUTATION_WORK = 50_000_000  # array elements, which take about a second
_MAX_PERMUTATION_GAIN = 10  # over Bonferroni's threshold; any candidate beyond it is not tested


@dataclass(frozen=True, eq=False)
class SearchColumn:
    """Each cell's level, and the conditions on it: `ranges` has a row [start, stop) for each."""

    name: str
    codes: Ints
    level_count: int
    ranges: Ints
    is_crossed: bool = True  # otherwise its conditions are tested only by themselves

    def select_cells(self, index: int) -> Bools:
        """Return the mask of the cells that meet one condition."""
        start, stop = self.ranges[index]
        return np.asarray((self.codes >= start) & (self.codes < stop))


Terms = Sequence[tuple[SearchColumn, int]]  # one or two columns, each with the index of a condition


@dataclass(frozen=True, eq=False)
class Finding:
    terms: Terms
    cells: Bools
    p_adjusted: float


@dataclass(frozen=True)
class SearchResult:
    findings: Sequence[Finding]
    candidate_count: int
    skipped_pair_count: int  # of columns, to stay within MAX_CANDIDATES
    is_complete: bool  # False if MAX_SLICES or MAX_DESIGN_TESTS ended the search


@dataclass(frozen=True, eq=False)
class _Candidates:
    """Conjunctions of conditions on `columns`. `indices` is (columns, candidates); `sums` (measures, ...)."""

    columns: Sequence[SearchColumn]
    indices: Ints
    sums: Floats

    def take(self, is_kept: Bools) -> "_Candidates":
        return replace(self, indices=self.indices[:, is_kept], sums=self.sums[:, is_kept])

    def get_terms(self, index: int) -> Terms:
        return list(zip(self.columns, self.indices[:, index].tolist(), strict=True))


@dataclass(eq=False)
class _Family:
    """All candidates, and the adjustment of a p-value for their number."""

    groups: Sequence[_Candidates]
    test: SliceTest
    alpha: float

    @cached_property
    def size(self) -> int:
        return sum(group.indices.shape[1] for group in self.groups)

    @cached_property
    def totals(self) -> Floats:
        return np.asarray(self.test.measures.sum(axis=1))

    @cached_property
    def can_permute(self) -> bool:
        table_size = sum(
            math.prod(len(column.ranges) + 1 for column in group.columns) for group in self.groups
        )
        work = table_size + len(self.groups) * self.test.count_events(self.totals) + self.totals[0] / 10
        return bool(self.test.is_exact and PERMUTATION_COUNT * work <= _MAX_PERMUTATION_WORK)

    @cached_property
    def null_minima(self) -> Floats:
        """The smallest statistic in each permutation. Only the lowest α of these need to be exact."""
        events = self.test.draw_null_events(np.random.default_rng(0), PERMUTATION_COUNT)
        cells, draw = np.concatenate(events), np.repeat(np.arange(len(events)), list(map(len, events)))
        minima, top_count = np.zeros(len(events)), math.ceil(self.alpha * (len(events) + 1))
        for group in self.groups:
            codes, shape = _combine_codes(group.columns, cells)
            table = np.bincount(draw * math.prod(shape) + codes, minlength=len(events) * math.prod(shape))
            counts = _sum_ranges(group.columns, table.reshape(-1, *shape))[:, *group.indices]
            top_draws = np.argpartition(counts, -top_count, axis=0)[-top_count:]
            sums = self.test.replace_events(
                np.tile(group.sums, top_count), np.take_along_axis(counts, top_draws, 0).ravel()
            )
            np.minimum.at(minima, top_draws.ravel(), self.test.bound_log_p_values(sums, self.totals)[1])
        return minima

    def adjust_exact_p_value(self, sums: Floats) -> float:
        """Return Bonferroni's p-value or, where that is not significant, the permutation p-value."""
        minimum, statistic = self.test.bound_log_p_values(sums[:, None], self.totals)
        if minimum < math.log(self.alpha / self.size) or not self.can_permute:
            p_value = self.size * self.test.compute_exact_p_value(sums, self.totals)
            if p_value < self.alpha or not self.can_permute:
                return p_value
        return (1 + int(np.count_nonzero(self.null_minima <= statistic + 1e-9))) / (PERMUTATION_COUNT + 1)


def search_slices(columns: Sequence[SearchColumn], test: SliceTest, alpha: float) -> SearchResult:
    """Return the significant slices, in order of rank. Under the global null, P(any finding) <= `alpha`."""
    column_sets, skipped_pair_count = _select_column_sets(columns)
    family = _Family(list(_list_candidates(column_sets, test.measures)), test, alpha)
    threshold, totals = alpha / max(family.size, 1), family.totals
    first_threshold = min(threshold * _MAX_PERMUTATION_GAIN, alpha) if family.can_permute else threshold
    groups = [group.take(test.screen_sums(group.sums, totals, first_threshold)) for group in family.groups]
    groups = [group for group in groups if group.indices.size]
    remaining_sums, remaining_totals = [group.sums.copy() for group in groups], totals
    is_promising = [np.ones(group.indices.shape[1], bool) for group in groups]
    is_reported = np.zeros(test.measures.shape[1], bool)
    findings: list[Finding] = []
    design_test_count = 0
    for group_index, index in _rank_candidates(groups, test, totals):
        if not is_promising[group_index][index]:
            continue
        if len(findings) == MAX_SLICES or design_test_count == MAX_DESIGN_TESTS:
            return SearchResult(findings, family.size, skipped_pair_count, is_complete=False)
        terms = groups[group_index].get_terms(index)
        if test.is_exact:
            sums = remaining_sums[group_index][:, index]
            if findings and not test.compute_exact_p_value(sums, remaining_totals) < threshold:
                continue
            p_adjusted = family.adjust_exact_p_value(groups[group_index].sums[:, index])
        else:
            design_test_count += 1
            if findings and not test.compute_design_p_value(_select_cells(terms), is_reported) < threshold:
                continue
            p_adjusted = family.size * test.compute_design_p_value(_select_cells(terms), None)
        if not p_adjusted < alpha:
            continue
        findings.append(Finding(terms, _select_cells(terms), p_adjusted))
        new_cells = np.flatnonzero(findings[-1].cells & ~is_reported)
        is_reported[new_cells] = True
        measures = test.measures[:, new_cells]
        remaining_totals = remaining_totals - measures.sum(axis=1)
        for group, sums, mask in zip(groups, remaining_sums, is_promising, strict=True):
            if mask.any():
                sums -= _sum_conjunctions(group.columns, measures, new_cells)[:, *group.indices]
                mask &= test.screen_remainders(sums, remaining_totals, threshold)
    return SearchResult(findings, family.size, skipped_pair_count, is_complete=True)


def _select_column_sets(columns: Sequence[SearchColumn]) -> tuple[list[Sequence[SearchColumn]], int]:
    """Return every column, then the pairs with the fewest conjunctions; and the number of other pairs."""

    def count_conjunctions(pair: Sequence[SearchColumn]) -> int:
        return len(pair[0].ranges) * len(pair[1].ranges)

    columns = [column for column in columns if len(column.ranges)]
    pairs = combinations([column for column in columns if column.is_crossed], 2)
    ordered_pairs = sorted(pairs, key=count_conjunctions)
    budget = MAX_CANDIDATES - sum(len(column.ranges) for column in columns)
    pair_count = int(np.count_nonzero(np.cumsum(list(map(count_conjunctions, ordered_pairs))) <= budget))
    return [*([column] for column in columns), *ordered_pairs[:pair_count]], len(ordered_pairs) - pair_count


def _list_candidates(
    column_sets: Sequence[Sequence[SearchColumn]], measures: Floats
) -> Iterator[_Candidates]:
    """A conjunction that has the same items as one of its conditions is no further candidate."""
    item_count, condition_sizes = measures[0].sum(), {}
    for columns in column_sets:
        sums = _sum_conjunctions(columns, measures, slice(None))
        sizes = sums[0]
        is_candidate = (sizes >= MIN_SLICE_ITEMS) & (sizes <= item_count - MIN_SLICE_ITEMS)
        if len(columns) == 1:
            condition_sizes[columns[0]] = sizes
        else:
            is_candidate &= sizes < np.minimum.outer(*(condition_sizes[column] for column in columns))
        yield _Candidates(columns, np.array(np.nonzero(is_candidate)), sums[:, is_candidate])


def _sum_conjunctions(columns: Sequence[SearchColumn], measures: Floats, cells: Ints | slice) -> Floats:
    """Sum the `measures` of `cells`, into shape (measures, conditions of each column...)."""
    codes, shape = _combine_codes(columns, cells)
    tables = [np.bincount(codes, values, math.prod(shape)).reshape(shape) for values in measures]
    return _sum_ranges(columns, np.array(tables))


def _combine_codes(columns: Sequence[SearchColumn], cells: Ints | slice) -> tuple[Ints, list[int]]:
    """Return the flat index of each cell in the table of levels, and that table's shape."""
    shape, codes = [column.level_count for column in columns], columns[0].codes[cells]
    return codes if len(columns) == 1 else codes * shape[1] + columns[1].codes[cells], shape


def _sum_ranges(columns: Sequence[SearchColumn], sums: np.ndarray) -> Floats:
    """Convert each axis after the first from levels to conditions."""
    for axis, column in enumerate(columns, 1):
        cumulative = np.insert(sums.cumsum(axis), 0, 0, axis)
        sums = cumulative.take(column.ranges[:, 1], axis) - cumulative.take(column.ranges[:, 0], axis)
    return sums


def _rank_candidates(groups: Sequence[_Candidates], test: SliceTest, totals: Floats) -> list[list[int]]:
    """Return (group index, candidate index) in the order in which they are tested."""
    if not groups:
        return []
    log_p_values = np.concatenate([test.rank_sums(group.sums, totals) for group in groups])
    sizes = [group.indices.shape[1] for group in groups]
    indices = np.array(
        [np.repeat(np.arange(len(groups)), sizes), np.concatenate(list(map(np.arange, sizes)))]
    )
    ranked: list[list[int]] = indices.T[np.argsort(log_p_values, kind="stable")].tolist()
    return ranked


def _select_cells(terms: Terms) -> Bools:
    return np.asarray(np.all([column.select_cells(index) for column, index in terms], axis=0))
