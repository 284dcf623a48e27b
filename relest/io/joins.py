"""Pairs models by item: joins tables in the backend, or pivots one long table, and aggregates the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relest.counts import Factor
from relest.io.aggregated_data import TRUTH_FILE_INDEX, AggregatedData, ExclusionReason, RowExclusionCounts
from relest.io.backends.base import GroupedCounts, Rows
from relest.io.grouping import (
    aggregate_with_score_bins,
    get_aggregated_keys,
    group_model_spellings,
    split_by_model,
)
from relest.io.limits import MAX_MODELS, make_model_limit_error
from relest.io.roles import CLUSTER, ID, MODEL, TRIAL, ColumnKey, Role
from relest.io.schema import InputSchema
from relest.io.tables import PRESENT, Table
from relest.io.types import LoadSpec
from relest.io.values import ValueFormat


@dataclass(frozen=True)
class _JoinInput:
    """A table, or one model of a long table."""

    table: Table
    name: str
    rows: Rows
    index: int = TRUTH_FILE_INDEX  # the `input_index` of its columns
    rejected_rows: Sequence[Rows] = ()  # by each filter


@dataclass(frozen=True)
class _JoinResult:
    inputs: Sequence[_JoinInput]
    grouped: GroupedCounts
    source_columns: Mapping[ColumnKey, str]
    unverified_ids: Sequence[tuple[Table, Rows]] = ()


def aggregate_joined_tables(schema: InputSchema, spec: LoadSpec) -> AggregatedData:
    """Aggregate the full outer join. Each input's PRESENT column shows which items it has."""
    tables = schema.all_tables
    pivoted = _pivot_long_table(tables[0]) if len(tables) == 1 else None
    result = pivoted or _join_tables(schema, spec)
    grouped = result.grouped
    model_inputs = [join_input for join_input in result.inputs if join_input.index != TRUTH_FILE_INDEX]
    cell_row_counts, read_count = np.zeros_like(grouped.n), 0
    for join_input in model_inputs:
        row_counts = grouped.n * grouped.has_value(PRESENT._replace(input_index=join_input.index))
        cell_row_counts += row_counts
        if join_input.table.unfiltered_row_count is None:
            read_count += int(row_counts.sum())
    read_count += sum(table.unfiltered_row_count or 0 for table in schema.tables)
    rejected_count = sum(table.rejected_row_count for table in schema.tables)
    return AggregatedData(
        schema,
        grouped,
        cell_row_counts,
        RowExclusionCounts(read_count).record_exclusion(ExclusionReason.FILTER, rejected_count),
        result.source_columns,
        _name_models(model_inputs),
        ValueFormat(
            decimal_comma=any(table.value_format.decimal_comma for table in tables),
            quotes_all_text=all(table.value_format.quotes_all_text for table in tables),
            allows_partial_credit=any(table.value_format.allows_partial_credit for table in tables),
        ),
        notes=tuple(note for shard in schema.sources.shards for note in shard.notes),
        input_names={join_input.index: join_input.name for join_input in result.inputs},
        unverified_ids=result.unverified_ids,
    )


def _name_models(inputs: Sequence[_JoinInput]) -> dict[ColumnKey, str]:
    names = {}
    for join_input in inputs:
        keys = join_input.table.prediction_keys
        for key in keys:
            column = join_input.rows.source_columns[key]
            column_name = column if len(inputs) == 1 else f"{join_input.name}: {column}"
            names[key._replace(input_index=join_input.index)] = (
                join_input.name if len(keys) == 1 else column_name
            )
    return names


def _pivot_long_table(table: Table) -> _JoinResult | None:
    """Pair the models in one scan instead of one join each. Every item becomes a cell.

    Returns None if a column has too many values to group by before pairing, or if an id is missing or
    duplicated, which the join reports.
    """
    rows = table.select_rows()
    roles = {key.role for key in rows.source_columns}
    high_cardinality_roles = {Role.CLUSTER, Role.WEIGHT, Role.AUXILIARY_TRUTH, Role.SCORE}
    if not rows.supports_row_groups or Role.ID not in roles or roles & high_cardinality_roles:
        return None
    long = rows.aggregate([MODEL, *get_aggregated_keys(rows, Role.PRESENT)], row_group_key=ID)
    spellings = group_model_spellings(table, long)
    index_by_text = {text: index for index, texts in enumerate(spellings.values()) for text in texts}
    model_by_cell = np.array([index_by_text[text] for text in long.texts[MODEL].names], np.int32)
    model_by_cell = model_by_cell[long.texts[MODEL].codes]
    assert long.load_row_groups
    items = long.load_row_groups()
    absent_cell = len(long.n)  # the cell of a model that lacks the item
    cell_ids = np.full((len(spellings), items.group_count), absent_cell, np.int32)
    cell_ids[model_by_cell[items.cell_ids], items.group_ids] = items.cell_ids
    if items.missing_group_id is not None or np.count_nonzero(cell_ids != absent_cell) < len(items.cell_ids):
        return None
    texts, source_columns = {}, {ID: rows.source_columns[ID]}
    for key, column in {**long.texts, PRESENT: Factor(["1"], np.zeros(absent_cell, np.int32))}.items():
        cells_by_key = {}
        if key.role.value.join_policy == "first":
            first_model = (cell_ids != absent_cell).argmax(axis=0)
            cells_by_key = {key: np.take_along_axis(cell_ids, first_model[None], axis=0)[0]}
        elif key.role.value.join_policy == "each":
            cells_by_key = {key._replace(input_index=index): cells for index, cells in enumerate(cell_ids, 1)}
        values = Factor.from_texts([*(column.names[code] for code in column.codes.tolist()), ""])
        for pivoted_key, cells in cells_by_key.items():
            texts[pivoted_key] = values.take(cells).drop_unused_names()
            source_columns[pivoted_key] = rows.source_columns[key]
    n = np.ones(items.group_count, np.int64)
    return _JoinResult(
        [_JoinInput(table, model, rows, index) for index, model in enumerate(spellings, 1)],
        GroupedCounts(texts, {}, n, np.arange(len(n)), find_ids=items.find_values),
        source_columns,
    )


def _join_tables(schema: InputSchema, spec: LoadSpec) -> _JoinResult:
    inputs = [join_input for table in schema.tables for join_input in _build_join_inputs(table, schema)]
    if sum(len(join_input.table.prediction_keys) for join_input in inputs) > MAX_MODELS:
        raise make_model_limit_error()
    inputs = [replace(join_input, index=index) for index, join_input in enumerate(inputs, 1)]
    if schema.truth_table:
        inputs = [*_build_join_inputs(schema.truth_table, schema), *inputs]
    is_clustered_by_id = schema.has_ids and any(table.is_clustered_by_id for table in schema.all_tables)
    joined = _build_join(inputs, schema, is_clustered_by_id)
    check_ids = schema.has_ids and not (is_clustered_by_id and TRIAL in joined.source_columns)
    grouped = aggregate_with_score_bins(
        joined,
        lambda binned: binned.aggregate(
            get_aggregated_keys(binned), check_ids=check_ids, fetch_identifiers=spec.needs_cluster_names
        ),
    )
    checked_rows = [(join_input.table, join_input.rows) for join_input in inputs]
    if CLUSTER in joined.source_columns:
        checked_rows = [(inputs[-1].table, joined)]
    return _JoinResult(inputs, grouped, joined.source_columns, checked_rows if grouped.ids_may_repeat else ())


def _build_join_inputs(table: Table, schema: InputSchema) -> list[_JoinInput]:
    name = table.source.model_name
    if MODEL in table.projection:
        prefix = "" if len(schema.tables) == 1 else f"{name}: "
        return [
            _JoinInput(table, prefix + model, rows if schema.has_ids else rows.add_row_numbers())
            for model, rows in split_by_model(table).items()
        ]
    rows, rejected_rows = table.select_unfiltered({}), []
    if not schema.has_ids:
        rows = rows.add_row_numbers()
    for key, texts in table.filters.items():
        rejected_rows.append(rows.filter_values(key, texts, invert=True))
        rows = rows.filter_values(key, texts)
    return [_JoinInput(table, name, rows, rejected_rows=rejected_rows)]


def _build_join(inputs: Sequence[_JoinInput], schema: InputSchema, is_clustered_by_id: bool) -> Rows:
    first, *rest = _qualify_columns(inputs, schema.has_ids, is_clustered_by_id)
    # The truth file has no trials, so it joins after those are paired.
    joined = rest[0].join(rest[1:]).join([first]) if schema.truth_table else first.join(rest)
    # An item that a filter removed from only one table must not appear to be missing from it.
    if len({tuple(table.filters) for table in schema.all_tables}) > 1:
        for join_input in inputs:
            markers = [
                rows.select_distinct_ids(ColumnKey(Role.REJECTED, str(filter_index), join_input.index))
                for filter_index, rows in enumerate(join_input.rejected_rows)
            ]
            joined = joined.join(markers)
    keys = {key: key for key in joined.source_columns}
    if is_clustered_by_id:
        keys[CLUSTER] = ID
    if schema.is_order_unverified:
        keys |= {ColumnKey(Role.FIRST_ROW): ID, ColumnKey(Role.LAST_ROW): ID}
    joined = joined.select_columns(keys)
    # Only conflicting values need to be grouped, unless the truth must verify the row order.
    for name in ("cluster",) if schema.is_order_unverified else ("cluster", "truth"):
        conflict_keys = [key for key in keys if key.role is Role.CONFLICT and key.name == name]
        if conflict_keys:
            joined = joined.mask_agreements(conflict_keys)
    return joined


def _qualify_columns(inputs: Sequence[_JoinInput], has_ids: bool, is_clustered_by_id: bool) -> list[Rows]:
    """Give each input's columns its index. Weights, slices and clusters come from the first that has them."""
    roles = {key.role for join_input in inputs for key in join_input.rows.source_columns}
    qualified: list[Rows] = []
    selected_keys: set[ColumnKey] = set()
    for join_input in inputs:
        rows, index = join_input.rows, join_input.index
        if Role.CLUSTER in roles and has_ids and index != TRUTH_FILE_INDEX:
            rows = rows.add_trial_numbers()
        keys = {}
        for key in rows.source_columns:
            if key == CLUSTER and is_clustered_by_id:
                continue
            if key in (ID, TRIAL) or (key.role.value.join_policy == "first" and key not in selected_keys):
                keys[key] = key
            elif key.role is Role.AUXILIARY_TRUTH and Role.TRUTH not in roles:
                keys[ColumnKey(Role.CONFLICT, "truth", index)] = key
            elif key.role.value.join_policy == "each" and key.role.value.aggregation:
                keys[key._replace(input_index=index)] = key
            if key == CLUSTER:
                keys[ColumnKey(Role.CONFLICT, "cluster", index)] = key
        selected_keys.update(keys)
        qualified.append(
            rows.select_columns({key: keys[key] for key in sorted(keys, key=lambda key: key.alias)})
        )
    return qualified
