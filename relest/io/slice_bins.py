"""The `bin_slices` stage: replaces the values of numeric slice columns by quantile bins, in the backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal

import numpy as np

from relest.counts import Floats
from relest.exceptions import InputError, format_option
from relest.io.backends.base import GroupedCounts, NumberBins, Rows
from relest.io.column_profile import TableSample
from relest.io.grouping import aggregate_with_score_bins, get_aggregated_keys, get_score_range
from relest.io.roles import FREQUENCY, ColumnKey, Role
from relest.io.schema import InputSchema
from relest.io.slice_values import SEARCH_QUANTILES, is_identifier_column, is_time_name, name_bins
from relest.io.tables import Table
from relest.io.types import LoadSpec
from relest.io.values import is_integer_text, is_number_text, parse_cell_count
from relest.options import InputOptions

DEFAULT_BIN_COUNT = 4
MAX_UNBINNED_VALUES = 20

_NUMBER = ColumnKey(Role.SCORE)


@dataclass(frozen=True, eq=False)
class _Histogram:
    """Item counts of ranges of numbers, in order of their maxima. Small tables have one range a value."""

    minimum: Floats
    maximum: Floats
    n: Floats

    def find_edges(self, quantiles: Sequence[float]) -> list[float]:
        """Return a short number for each distinct quantile, which splits the values as the quantile does."""
        values, inverse = np.unique(self.maximum, return_inverse=True)
        if len(values) < 2:
            return []
        cumulative = np.cumsum(np.bincount(inverse, self.n))
        indices = np.searchsorted(cumulative, np.multiply(quantiles, cumulative[-1]) * (1 - 1e-12))
        minima = np.sort(np.append(self.minimum, values[-1]))
        lower = values[np.unique(np.minimum(indices, len(values) - 2))]
        upper = minima[np.searchsorted(minima, lower, side="right")]
        return sorted(set(map(_shorten_number, lower.tolist(), upper.tolist())))


def _shorten_number(lower: float, upper: float) -> float:
    """Return a number with the fewest significant digits in [lower, upper)."""
    exact = Decimal(repr(lower))
    candidates = (float(Context(digits, ROUND_CEILING).plus(exact)) for digits in range(1, 17))
    return next((candidate for candidate in candidates if candidate < upper), lower)


def is_numeric_column(sample: TableSample, column: str) -> bool:
    """Return whether most sampled values are numbers. Any other text stays a slice of its own."""
    values = sample.get_non_empty_values(column)
    return 2 * sum(map(is_number_text, values)) > len(values)


def bin_slices(schemas: Sequence[InputSchema], options: InputOptions, spec: LoadSpec) -> list[InputSchema]:
    """Bin each numeric slice column at the same edges in all `schemas`, which are separate test sets."""
    if options.bins == "none" or not (options.bins or spec.bins_slices):
        return list(schemas)
    tables = [table for schema in schemas for table in schema.all_tables]
    keys = dict.fromkeys(key for table in tables for key in table.slice_columns)
    numeric_keys = [key for key in keys if _may_bin_column(tables, key, options, spec)]
    histograms = _count_numbers(schemas, numeric_keys)
    if options.bins and not histograms:
        raise InputError(
            f"{format_option('bins')} would have no effect: it applies to a numeric slice column.",
            {"bins": None},
        )
    bin_count = int(options.bins or DEFAULT_BIN_COUNT)
    quantiles = [index / bin_count for index in range(1, bin_count)]
    if spec.searches_slices and not options.bins:
        quantiles = list(SEARCH_QUANTILES)
    bins = {}
    for key, histogram in histograms.items():
        if len(np.unique(histogram.maximum)) > (bin_count if options.bins else MAX_UNBINNED_VALUES):
            edges = histogram.find_edges(quantiles)
            bins[key] = NumberBins(edges, name_bins(edges))

    def bin_table(table: Table) -> Table:
        for key in table.slice_columns:
            table = table.bin_numbers(key, key, bins[key]) if key in bins else table
        return table

    return [schema.map_tables(bin_table) for schema in schemas]


def _may_bin_column(tables: Sequence[Table], key: ColumnKey, options: InputOptions, spec: LoadSpec) -> bool:
    table = next(table for table in tables if key in table.slice_columns)
    sample, column = table.sample, table.slice_columns[key]
    if sample.find_column(column) is None:
        return False
    # A column whose first rows are empty may hold numbers further on. A lazy frame's may have any type.
    is_unknown = bool(table.source.shards) and not sample.get_non_empty_values(column)
    if not (is_numeric_column(sample, column) or is_unknown):
        return False
    if options.bins and not spec.searches_slices:
        return True
    is_integer = all(map(is_integer_text, filter(is_number_text, sample.get_non_empty_values(column))))
    is_time_index = is_integer and is_time_name(column) and not spec.searches_slices
    has_role = column in table.schema.get_columns(Role.TRUTH, Role.PRED, Role.ID, Role.CLUSTER, Role.STRATUM)
    return not (is_identifier_column(column, sample.get_values(column)) or is_time_index or has_role)


def _count_numbers(schemas: Sequence[InputSchema], keys: Sequence[ColumnKey]) -> dict[ColumnKey, _Histogram]:
    """Count the numbers of each key. In a join, a slice comes from the first table that has it."""
    parts: dict[ColumnKey, list[Floats]] = {}
    for schema in schemas:
        remaining_keys = list(keys)
        for table in [*([schema.truth_table] if schema.truth_table else []), *schema.tables]:
            table_keys = [key for key in remaining_keys if key in table.slice_columns]
            remaining_keys = [key for key in remaining_keys if key not in table_keys]
            if not table_keys:
                continue
            frequency = {FREQUENCY: FREQUENCY} if FREQUENCY in table.projection else {}
            rows = table.select_rows().select_columns({**{key: key for key in table_keys}, **frequency})
            rows = rows.materialize_rows() if len(table_keys) > 1 else rows
            for key in table_keys:
                numbers = rows.add_numbers(key, _NUMBER, decimal_comma=table.value_format.decimal_comma)
                grouped = _aggregate_numbers(numbers.select_columns({_NUMBER: _NUMBER, **frequency}))
                ranges = np.array([*get_score_range(grouped, _NUMBER), _count_items(grouped, table)])
                parts.setdefault(key, []).append(ranges[:, np.isfinite(ranges).all(axis=0) & (ranges[2] > 0)])
    return {key: _Histogram(*np.concatenate(ranges, axis=1)) for key, ranges in parts.items()}


def _aggregate_numbers(rows: Rows) -> GroupedCounts:
    """The bins for scores bound the memory, and locate any quantile to within 1/2,000 of the rows."""
    return aggregate_with_score_bins(rows, lambda binned: binned.aggregate(get_aggregated_keys(binned)))


def _count_items(grouped: GroupedCounts, table: Table) -> Floats:
    if FREQUENCY not in grouped.texts:
        return grouped.n.astype(float)
    column, location = grouped.texts[FREQUENCY], f"column {table.projection[FREQUENCY].column!r}"
    frequencies = [
        parse_cell_count(text, location, table.value_format.decimal_comma) for text in column.names
    ]
    return np.asarray(grouped.n * np.array(frequencies, float)[column.codes])
