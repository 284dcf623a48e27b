"""A bounded sample of a table's rows, with their truth, their errors and the columns that have no role."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from relest.counts import Bools, Factor, Ints
from relest.exceptions import InputError
from relest.io.backends.base import Rows
from relest.io.column_profile import is_input_name
from relest.io.outcomes import parse_credits
from relest.io.roles import (
    ABOVE_THRESHOLD,
    BELOW_THRESHOLD,
    CLUSTER,
    ID,
    MODEL,
    SHARD_NAME,
    TRUTH,
    ColumnKey,
    Role,
)
from relest.io.tables import Table
from relest.io.values import get_comparison_key, is_fractional_text
from relest.options import InputOptions

MAX_COMPLETE_ROW_COUNT = 30_000  # a table of up to this many rows is its own sample
HEAD_ROW_COUNT = 8_000

# Among k √N of N rows, items that all occur twice form k²/2 = 32 pairs on average, in any row order.
_SCATTERED_ROWS_PER_ROOT = 8
_MAX_INSPECTED_COLUMNS, _MAX_SAMPLED_COLUMNS = 200, 40
_MAX_SAMPLED_MODELS = 3
_LAST_PART = re.compile(r"[_#:/-][^_#:/-]{0,40}$")
_AUXILIARY_TRUTH = ColumnKey(Role.AUXILIARY_TRUTH)


def get_column_key(column: str) -> ColumnKey:
    """Return the key under which a sample holds a column that has no role."""
    return ColumnKey(Role.OTHER_COLUMN, column)


def find_unused_columns(table: Table) -> list[str]:
    """Return the columns whose values may differ between the rows that a result pools.

    They include slice columns, and filter columns, because a filter may keep several values.
    """
    used_columns = {
        column
        for key, expression in table.projection.items()
        if key.role not in (Role.FILTER, Role.SUMMARY, Role.SLICE)
        and (key.role is not Role.FOLD or ID in table.projection)  # without ids, folds may be replicates
        for column in expression.columns
    }
    return [name for name in table.column_names if name not in used_columns]


def find_discrete_columns(table: Table) -> list[str]:
    """Return the unused columns that are not measurements, and SHARD_NAME if there are several shards."""

    def is_measurement(column: str) -> bool:
        values = table.sample.get_non_empty_values(column) if column in table.sample.names else []
        distinct_count = len(set(values))
        if distinct_count <= 20 or 2 * sum(map(is_fractional_text, values)) <= len(values):
            return False
        # Values with many digits do not repeat by chance, so their repeats may identify items.
        is_precise = 2 * sum(len(value) > 5 for value in values) > len(values)
        return not (is_precise and distinct_count < 0.9 * len(values))

    ranked = sorted(find_unused_columns(table), key=lambda column: not is_input_name(column))
    columns = _keep_both_ends(ranked, _MAX_INSPECTED_COLUMNS)
    columns = _keep_both_ends([name for name in columns if not is_measurement(name)], _MAX_SAMPLED_COLUMNS)
    id_column = table.projection[ID].column if ID in table.projection else None
    if id_column and id_column in table.sample.names and CLUSTER not in table.projection:
        ids = table.sample.get_non_empty_values(id_column)
        if 2 < len(set(map(strip_last_part, ids))) < 0.9 * len(set(ids)):
            columns.append(id_column)  # its prefixes may identify items
    return [*columns, SHARD_NAME] if len(table.source.shards) > 1 else columns


def strip_last_part(key: str) -> str:
    """Reduce a composite key such as q7_s2 or img7-rot90.png to its prefix."""
    return _LAST_PART.sub("", key)


def _keep_both_ends(columns: list[str], max_count: int) -> list[str]:
    """In a wide table, the keys precede or follow the features."""
    return columns if len(columns) <= max_count else columns[: max_count // 2] + columns[-max_count // 2 :]


@dataclass(frozen=True, eq=False)
class DesignSample:
    """Rows in the table's order. The first `head_row_count` are consecutive, and the rest are scattered."""

    table: Table
    options: InputOptions
    factors: Mapping[ColumnKey, Factor]
    head_row_count: int
    is_complete: bool  # it holds every row of the table
    scattered_fraction: float = 1.0  # the probability that it holds a row after the head

    @property
    def row_count(self) -> int:
        return len(next(iter(self.factors.values())).codes)

    @property
    def head_mask(self) -> Bools:
        return np.arange(self.row_count) < self.head_row_count

    @cached_property
    def columns(self) -> dict[str, Factor]:
        """The unused columns, by name."""
        return {key.name: factor for key, factor in self.factors.items() if key.role is Role.OTHER_COLUMN}

    @cached_property
    def truth(self) -> Ints | None:
        """Each row's class code, or None if the table has no truth column."""
        factor = self.factors.get(TRUTH) or self.factors.get(_AUXILIARY_TRUTH)
        return None if factor is None else factor.codes

    @cached_property
    def errors(self) -> list[Bools]:
        """For each model, whether each row is wrong. The label rules are only approximated."""
        errors = []
        for key, factor in self.factors.items():
            if key.role is Role.OUTCOME:
                column = self.table.projection[key].column
                texts = [
                    {ABOVE_THRESHOLD: "1", BELOW_THRESHOLD: "0"}.get(text, text) for text in factor.names
                ]
                texts = [self.options.map_outcome.get(text, text) for text in texts]
                credits = parse_credits(texts, column, self.options, self.table.value_format)
                errors.append(~(credits >= 0.5)[factor.codes])
            elif key.role is Role.PRED and TRUTH in self.factors and not self.table.scores_only:
                errors.append(self._compare_labels(self.factors[TRUTH], factor))
        return errors

    def _compare_labels(self, truth: Factor, pred: Factor) -> Bools:
        options = self.options
        class_codes: dict[object, int] = {}

        def encode(texts: Sequence[str], renames: Mapping[str, str]) -> Ints:
            cleaned = map(self.table.value_format.normalize_text, texts)
            keys = (get_comparison_key(renames.get(text, text)) for text in cleaned)
            return np.array([class_codes.setdefault(key, len(class_codes)) for key in keys])

        truths = encode(truth.names, options.map_truth)[truth.codes]
        is_wrong = truths != encode(pred.names, options.map_pred)[pred.codes]
        if options.threshold is not None:
            is_above = np.isin(pred.names, (ABOVE_THRESHOLD, "1"))[pred.codes]
            is_wrong = is_above != (truths == encode([options.positive or "1"], {})[0])
        is_labeled = np.array(list(map(bool, truth.names)))[truth.codes]
        return np.asarray(is_wrong & is_labeled)

    def split_models(self) -> list[Bools]:
        """Return the row mask of each of the first models of a long table, or else one mask of all rows."""
        if MODEL not in self.factors:
            return [np.ones(self.row_count, bool)]
        codes = self.factors[MODEL].codes
        return [codes == code for code in list(dict.fromkeys(codes.tolist()))[:_MAX_SAMPLED_MODELS]]

    def select_rows(self) -> Rows:
        """Return the whole table, with the columns of this sample."""
        return self.table.select_rows({get_column_key(column): column for column in self.columns})

    def fetch_groups(self, column: str) -> Self:
        """Scan the table for every row of some of the values of `column`."""
        rows = self.select_rows().sample_groups(get_column_key(column), MAX_COMPLETE_ROW_COUNT)
        return self._replace_rows([rows.fetch_head(list(self.factors), 4 * MAX_COMPLETE_ROW_COUNT)])

    def fetch_blocks(self, column: str, values: Sequence[str]) -> Self:
        """Scan the table for the first rows that have each of the `values` of `column`."""
        blocks = (self.select_rows().filter_values(get_column_key(column), [value]) for value in values)
        return self._replace_rows([rows.fetch_head(list(self.factors), HEAD_ROW_COUNT) for rows in blocks])

    def _replace_rows(self, parts: Sequence[Mapping[ColumnKey, list[str]]]) -> Self:
        factors = _concatenate_parts(parts)
        return replace(self, factors=factors, head_row_count=len(next(iter(factors.values())).codes))

    def join_truth(self, truth_sample: Self) -> Self:
        """Add the columns of the truth file, if both samples are complete and have ids."""
        if not all(sample.is_complete and ID in sample.factors for sample in (self, truth_sample)):
            return self
        ids, truth_ids = self.factors[ID], truth_sample.factors[ID]
        row_by_id = {truth_ids.names[code]: row for row, code in enumerate(truth_ids.codes.tolist())}
        rows = np.array([row_by_id.get(name, -1) for name in ids.names], np.int64)[ids.codes]
        joined = {key: factor.take(rows[rows >= 0]) for key, factor in truth_sample.factors.items()}
        joined |= {key: factor.take(rows >= 0) for key, factor in self.factors.items()}
        return replace(self, factors=joined)


def draw_sample(
    table: Table, columns: Sequence[str], options: InputOptions, *, has_ids: bool
) -> DesignSample:
    """Sample the labels and `columns` of `table`, and its ids if `has_ids`. The sample is deterministic."""
    extra_columns = {get_column_key(column): column for column in columns}
    rows = table.select_rows(extra_columns)
    role_keys = [TRUTH, _AUXILIARY_TRUTH, MODEL, CLUSTER, *table.prediction_keys[:_MAX_SAMPLED_MODELS]]
    keys = [key for key in (*role_keys, *[ID] * has_ids, *extra_columns) if key in rows.source_columns]
    row_count = rows.estimated_row_count
    if row_count <= 2 * MAX_COMPLETE_ROW_COUNT or math.isinf(row_count) or table.filters:
        head = rows.fetch_head(keys, MAX_COMPLETE_ROW_COUNT + 1)
        is_complete = len(head[keys[0]]) <= MAX_COMPLETE_ROW_COUNT
        if is_complete or math.isinf(row_count):  # a lazy frame has no row numbers to sample by
            return DesignSample(table, options, _concatenate_parts([head]), len(head[keys[0]]), is_complete)
    row_count = max(row_count - table.rejected_row_count, MAX_COMPLETE_ROW_COUNT)
    scattered_count = int(_SCATTERED_ROWS_PER_ROOT * math.sqrt(row_count))
    parts = []
    if table.select_sampled_lines and not table.filters:
        with suppress(InputError):  # a line may be part of a multi-line row
            selections = table.select_sampled_lines(extra_columns, HEAD_ROW_COUNT, scattered_count)
            parts = [selection.fetch_head(keys, HEAD_ROW_COUNT + scattered_count) for selection in selections]
    if not parts:
        scattered = rows.sample_rows(HEAD_ROW_COUNT, scattered_count / row_count)
        parts = [rows.fetch_head(keys, HEAD_ROW_COUNT), scattered.fetch_head(keys, 8 * scattered_count)]
    factors, head_row_count = _concatenate_parts(parts), len(parts[0][keys[0]])
    return DesignSample(table, options, factors, head_row_count, False, scattered_count / row_count)


def _concatenate_parts(parts: Sequence[Mapping[ColumnKey, list[str]]]) -> dict[ColumnKey, Factor]:
    return {key: Factor.from_texts([text for part in parts for text in part[key]]) for key in parts[0]}
