"""The conditions that a slice search tries on each column, and their form as arguments of `where`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from relest.conditions import Condition
from relest.counts import Factor, Ints
from relest.io.slice_values import (
    SEARCH_QUANTILES,
    format_edge,
    get_upper_edge,
    is_bin_label,
    is_identifier_column,
)
from relest.io.values import is_missing_token
from relest.stats.slice_search import MIN_SLICE_ITEMS, SearchColumn

_DATE = re.compile(r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])")


@dataclass(frozen=True, eq=False)
class ColumnConditions:
    """The ranges of levels to search in one column, each with the conditions that select its rows."""

    column: SearchColumn
    conditions: Sequence[Sequence[Condition]]

    @classmethod
    def from_ranges(
        cls, name: str, codes: Ints, ranges: dict[tuple[int, int], list[Condition]], *, is_crossed: bool
    ) -> Self:
        """Levels that no condition distinguishes are merged, so that rare values cost no memory."""
        boundaries = np.array(list(ranges), np.int64).reshape(-1, 2)
        is_rare = np.ones(int(max(codes.max(), boundaries.max())) + 2, bool)
        for start, stop in boundaries.tolist():
            is_rare[start:stop] = False
        is_boundary = np.zeros(len(is_rare), bool)
        is_boundary[boundaries.ravel()] = True
        starts_level = is_boundary & ~is_rare
        preceding_counts: Ints = np.cumsum(starts_level) - starts_level
        level_count = int(starts_level.sum())
        levels = np.where(is_rare, level_count, np.cumsum(starts_level) - 1)
        column = SearchColumn(name, levels[codes], level_count + 1, preceding_counts[boundaries], is_crossed)
        return cls(column, list(ranges.values()))


def list_conditions(name: str, factor: Factor, n: Ints, *, is_label: bool = False) -> list[ColumnConditions]:
    """Return each value and each side of each quantile; and separately, the ranges between quantiles."""
    sizes = factor.sum_by_name(n)
    ranges = {
        (index, index + 1): [Condition(name, "=", value)]
        for index, value in enumerate(factor.names)
        if sizes[index] >= MIN_SLICE_ITEMS and not is_bin_label(value)
    }
    start, limits = (0, []) if is_label else _get_upper_limits(name, factor.names)
    stop = start + len(limits)
    # `where` rejects an ordering of any other text, unless a condition excludes that text.
    other_values = [*factor.names[:start], *factor.names[stop:]] if limits else []
    exclusions = [Condition(name, "!=", text) for text in other_values if text and not is_missing_token(text)]
    splits = list(range(start + 1, stop))
    if splits and not is_bin_label(factor.names[start]):
        cumulative = np.cumsum(sizes[start:stop])
        indices = np.searchsorted(cumulative, np.multiply(SEARCH_QUANTILES, cumulative[-1]))
        splits = (start + 1 + np.unique(np.minimum(indices, len(limits) - 2))).tolist()

    def compare(operator: str, split: int) -> Condition:
        return Condition(name, operator, limits[split - start - 1])

    for split in splits:
        ranges.setdefault((start, split), [compare("<=", split), *exclusions])
        ranges.setdefault((split, stop), [compare(">", split), *exclusions])
    bands = {
        (lower, upper): [compare(">", lower), compare("<=", upper), *exclusions]
        for lower, upper in combinations(splits, 2)
        if (lower, upper) not in ranges
    }
    return [
        ColumnConditions.from_ranges(name, factor.codes, entries, is_crossed=entries is ranges)
        for entries in (ranges, bands)
        if entries
    ]


def _get_upper_limits(column: str, values: Sequence[str]) -> tuple[int, list[str]]:
    """Return the index of the first ordered value, and the maximum of each. Ordered values are adjacent."""
    present = [index for index, value in enumerate(values) if value and not is_missing_token(value)]
    if present and all(_DATE.fullmatch(values[index]) for index in present):
        return present[0], [values[index] for index in present]
    edges = [edge for edge in map(get_upper_edge, values) if edge is not None]
    is_binned = any(map(is_bin_label, values))
    is_ordered = is_binned or (2 * len(edges) > len(present) and not is_identifier_column(column, values))
    return 0, list(map(format_edge, edges)) if is_ordered else []
