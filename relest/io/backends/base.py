"""The interface of a backend, which groups and joins rows but applies no label rule or validation."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import numpy as np

from relest.counts import Bools, Factor, Floats, Ints
from relest.io.roles import ColumnKey, Role

AGGREGATE_FUNCTIONS = ("sum", "min", "max")  # a role with any other `aggregation` is a grouping key

# (cell ids, max_count) -> (item id, cell id), ordered by item id
IdFinder = Callable[[Ints, int | None], Iterator[tuple[str, int]]]


@dataclass(frozen=True, eq=False)
class RowGroups:
    """For each row, its cell and the group of rows that share its value of one column."""

    cell_ids: Ints
    group_ids: Ints
    group_count: int
    missing_group_id: int | None  # the group of the rows with no value
    find_values: IdFinder  # (group ids, max_count) -> (value, group id)


@dataclass(frozen=True, eq=False)
class GroupedCounts:
    """Row counts for each distinct combination of raw values, which is a cell. A missing value is ""."""

    texts: Mapping[ColumnKey, Factor]
    numbers: Mapping[ColumnKey, Floats]
    n: Ints
    cell_ids: Ints  # the backend's numbering, which `take` preserves
    ids_may_repeat: bool = False  # `check_ids` was requested, and did not show that the ids are unique
    find_ids: IdFinder = lambda cell_ids, max_count: iter(())
    # (cell ids, keys) -> the texts of `keys` in each row of those cells, in the order of the input
    find_rows: Callable[[Ints, Sequence[ColumnKey]], Iterator[tuple[str, ...]]] | None = None
    load_row_groups: Callable[[], RowGroups] | None = None  # if `row_group_key` was passed

    def take(self, cells: Bools | Ints) -> Self:
        """Select cells by mask or index."""
        return replace(
            self,
            texts={key: column.take(cells).drop_unused_names() for key, column in self.texts.items()},
            numbers={key: column[cells] for key, column in self.numbers.items()},
            n=self.n[cells],
            cell_ids=self.cell_ids[cells],
        )

    def has_value(self, key: ColumnKey) -> Bools:
        """Return the mask of the cells in which column `key` is not empty."""
        column = self.texts[key]
        is_non_empty: Bools = np.array(list(map(bool, column.names)), bool)
        return is_non_empty[column.codes]


@dataclass(frozen=True)
class ScoreGrid:
    """Score bins: 2**bits for each unit of a logarithmic scale.

    The scale is log(s / (1 − s)) in (0, 1) and log|s| outside, which resolves scores near 0 and 1. A bin's
    number is an integer in (0, 1), and ends in .25 below 0, in .5 above 1, and in .75 at 0 and at 1.
    Each grid nests in every coarser one, so tables that were binned separately can be merged.
    """

    bits: int
    parent_bins: Sequence[float] = ()  # the bins of the previous grid that this grid subdivides


@dataclass(frozen=True)
class NumberBins:
    """Bins between increasing `edges`, with one more label than edges."""

    edges: Sequence[float]
    labels: Sequence[str]
    is_right_closed: bool = True  # a number that equals an edge is in the bin below it


def get_bin_key(grid_index: int) -> ColumnKey:
    """Return the key of the column that holds the bin numbers of one grid."""
    return ColumnKey(Role.SCORE_BIN, str(grid_index))


def get_score_range_keys(score_key: ColumnKey) -> tuple[ColumnKey, ColumnKey]:
    """Return the keys of the minimum and the maximum of a binned score."""
    return score_key._replace(role=Role.MIN_SCORE), score_key._replace(role=Role.MAX_SCORE)


class Rows(Protocol):
    """An immutable, lazily evaluated table with a column for each key."""

    supports_row_groups: ClassVar[bool]

    @property
    def source_columns(self) -> Mapping[ColumnKey, str]:
        """Each key, and its column's name in the input."""

    @property
    def estimated_row_count(self) -> float: ...

    def aggregate(
        self,
        keys: Sequence[ColumnKey],
        *,
        check_ids: bool = False,
        fetch_identifiers: bool = True,
        row_group_key: ColumnKey | None = None,
    ) -> GroupedCounts:
        """Count the rows by `keys`.

        Without `fetch_identifiers`, non-empty cluster names may be placeholders. `row_group_key` requires
        `supports_row_groups`: it records each row's value, which is far cheaper than grouping by it.
        """

    def fetch_head(self, keys: Sequence[ColumnKey], max_count: int) -> dict[ColumnKey, list[str]]:
        """Return the texts of the first rows. A long text may be abbreviated, but distinct texts stay so."""

    def sample_rows(self, skipped_count: int, fraction: float) -> Self:
        """Keep a pseudo-random `fraction` of the rows after the first `skipped_count`."""

    def sample_groups(self, key: ColumnKey, row_count: int) -> Self:
        """Keep all rows of some of the values of `key`, aiming at `row_count` rows."""

    def filter_values(self, key: ColumnKey, texts: Collection[str], *, invert: bool = False) -> Self:
        """Keep the rows whose value `aggregate` returned as one of `texts`; with `invert`, the others."""

    def select_columns(self, keys: Mapping[ColumnKey, ColumnKey]) -> Self:
        """Select and rename columns. `keys` maps each new key to an existing one."""

    def materialize_rows(self) -> Self:
        """Prepare the rows for repeated scans."""

    def add_row_numbers(self) -> Self:
        """Use the row number as the id."""

    def add_trial_numbers(self) -> Self:
        """Add the TRIAL column, which numbers the rows of each id."""

    def add_score_bins(self, score_key: ColumnKey, grids: Sequence[ScoreGrid]) -> Self:
        """Add a SCORE_BIN column for each grid, and the score as MIN_SCORE and MAX_SCORE."""

    def add_numbers(self, key: ColumnKey, number_key: ColumnKey, *, decimal_comma: bool) -> Self:
        """Add the column `key` as numbers, with null for any other value."""

    def bin_numbers(
        self, key: ColumnKey, binned_key: ColumnKey, bins: NumberBins, *, decimal_comma: bool
    ) -> Self:
        """Set the column `binned_key` to that of `key`, with each number replaced by the label of its bin."""

    def select_distinct_ids(self, marker_key: ColumnKey) -> Self:
        """Select each id once, with "1" in the column `marker_key`."""

    def find_duplicate_id(self, across: ColumnKey | None = None) -> str | None:
        """Return an id that has several rows or, with `across`, several values of that column."""

    def join(self, other_inputs: Sequence[Self]) -> Self:
        """Full outer join on the id, and on the trial number where both sides have one."""

    def mask_agreements(self, keys: Sequence[ColumnKey]) -> Self:
        """Set the columns `keys` to null in the rows where they agree."""
