"""The immutable value that passes from aggregation to label encoding, with its row accounting."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Self

import numpy as np

from relest.counts import Bools, Ints, RowCounts
from relest.exceptions import InputError, format_count, format_list
from relest.io.backends.base import GroupedCounts, Rows
from relest.io.column_profile import TableSample
from relest.io.roles import ColumnKey, Role
from relest.io.schema import InputSchema
from relest.io.tables import Table
from relest.io.values import ValueFormat, unescape_formula

TRUTH_FILE_INDEX = 0  # its `input_index` in a join


class ExclusionReason(Enum):
    """Each value is the key in a result's `rows`, the note, and the unit that the note counts."""

    FILTER = "filter", "Left out {} by the filter.", "row"
    TOTALS = "totals", "Left out {} of totals or averages.", "row"
    ZERO_COUNT = "count of 0", "", "row"
    ZERO_WEIGHT = "weight of 0", "Left out {} of weight 0.", "item"
    NO_TRUTH = "no truth", "Left out {} with no truth.", "item"
    NO_PREDICTION = "no prediction", "Left out {} with no prediction.", "item"
    NO_SCORE = "no score", "Left out {} with no score.", "item"
    NOT_IN_TRUTH_FILE = "not in the truth file", "Left out {} whose id is not in the truth file.", "item"
    NOT_SHARED = "not shared", "Left out {} that not every model has.", "item"


@dataclass(frozen=True)
class RowExclusionCounts:
    """The rows read and excluded. One row may be many items, and several models' rows one item."""

    read_count: int
    exclusions: tuple[tuple[ExclusionReason, int, int], ...] = ()  # reason, row count, item count

    def record_exclusion(self, reason: ExclusionReason, row_count: int, item_count: int = 0) -> Self:
        """Return a copy with one more exclusion."""
        return replace(self, exclusions=(*self.exclusions, (reason, row_count, item_count)))

    def _sum_by_reason(self, unit: str) -> Counter[ExclusionReason]:
        totals: Counter[ExclusionReason] = Counter()
        for reason, row_count, item_count in self.exclusions:
            totals[reason] += row_count if unit == "row" else item_count
        return totals

    @property
    def notes(self) -> list[str]:
        notes = []
        for reason in ExclusionReason:
            _, template, unit = reason.value
            count = self._sum_by_reason(unit)[reason]
            if template and count:
                notes.append(template.format(format_count(count, unit)))
        return notes

    def reconcile_rows(self, counted: int) -> RowCounts:
        """Assert that every row was either counted or excluded."""
        totals = self._sum_by_reason("row")
        excluded = {reason.value[0]: totals[reason] for reason in ExclusionReason if totals[reason]}
        if counted + sum(excluded.values()) != self.read_count:
            raise AssertionError(
                f"Read {self.read_count} rows, but counted {counted} and excluded {excluded}."
            )
        return RowCounts(self.read_count, counted, excluded)


@dataclass(frozen=True, eq=False)
class AggregatedData:
    """The grouped counts of one test set, and their provenance."""

    schema: InputSchema
    grouped: GroupedCounts
    cell_row_counts: Ints  # the input rows behind each cell
    exclusions: RowExclusionCounts
    source_columns: Mapping[ColumnKey, str]
    model_names: Mapping[ColumnKey, str]  # by the key of each model's prediction or outcome
    value_format: ValueFormat
    notes: tuple[str, ...] = ()
    input_names: Mapping[int, str] | None = None  # of a join, by `input_index`
    unverified_ids: Sequence[tuple[Table, Rows]] = ()  # rows that need the exact check for duplicate ids
    class_ambiguity_error: InputError | None = None
    positive_label: str | None = None

    @property
    def sample(self) -> TableSample | None:
        """The first table's sample, for suggestions."""
        return self.schema.tables[0].sample if self.schema.tables else None

    @property
    def used_columns(self) -> set[str]:
        return {column for key, column in self.source_columns.items() if key.role is not Role.SUMMARY}

    @property
    def has_counts_table(self) -> bool:
        return self.schema.kind != "joined" and any(table.has_counts_table for table in self.schema.tables)

    @property
    def scores_only(self) -> bool:
        """Whether a model has scores but no predictions."""
        return any(table.scores_only for table in self.schema.tables)

    def get_keys(self, role: Role) -> list[ColumnKey]:
        """Return the text columns that have `role`."""
        return [key for key in self.grouped.texts if key.role is role]

    def get_texts(self, key: ColumnKey) -> list[str]:
        """Return a column's distinct values, without the formula escapes of a counts table."""
        names = self.grouped.texts[key].names
        return list(map(unescape_formula, names) if self.has_counts_table else names)

    def map_texts(self, key: ColumnKey, function: Callable[[str], Any]) -> np.ndarray:
        """Apply `function` once to each distinct value, and return the result for each cell."""
        return np.array(list(map(function, self.get_texts(key))))[self.grouped.texts[key].codes]

    def format_item_count(self, cells: Bools, noun: str = "item") -> str:
        """Describe the number of items in the masked cells."""
        return format_count(int(self.grouped.n[cells].sum()), noun)

    def format_example_ids(self, cells: Bools) -> str:
        """List the first ids in the masked cells, which takes a scan."""
        return format_list([item_id for item_id, _ in self.grouped.find_ids(self.grouped.cell_ids[cells], 3)])

    def with_notes(self, *notes: str) -> Self:
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))

    def exclude_cells(self, cells: Bools, reason: ExclusionReason) -> Self:
        """Return a copy without the masked cells. No stage removes a cell in any other way."""
        if not cells.any():
            return self
        row_count, item_count = int(self.cell_row_counts[cells].sum()), int(self.grouped.n[cells].sum())
        return replace(
            self,
            grouped=self.grouped.take(~cells),
            cell_row_counts=self.cell_row_counts[~cells],
            exclusions=self.exclusions.record_exclusion(reason, row_count, item_count),
        )

    def exclude_rows(self, row_counts: Ints, reason: ExclusionReason) -> Self:
        """Return a copy without `row_counts` rows of each cell. `grouped.n` must still count rows."""
        if not row_counts.any():
            return self
        data = replace(
            self,
            grouped=replace(self.grouped, n=self.grouped.n - row_counts),
            cell_row_counts=self.cell_row_counts - row_counts,
            exclusions=self.exclusions.record_exclusion(reason, int(row_counts.sum())),
        )
        return data.exclude_cells(data.grouped.n == 0, reason)

    def require_items(self) -> None:
        """Reject data that has no cells left."""
        if not len(self.grouped.n):
            raise InputError(" ".join(["The input has no items to count.", *self.exclusions.notes]))
