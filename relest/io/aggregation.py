"""The `aggregate_rows` stage: reduces tables and confusion matrices to grouped counts of raw values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relest.counts import Factor
from relest.exceptions import InputError, format_count, format_option
from relest.io.aggregated_data import AggregatedData, ExclusionReason, RowExclusionCounts
from relest.io.backends.base import GroupedCounts, Rows
from relest.io.formats.base import Shard
from relest.io.formats.confusion_matrix import ConfusionMatrix, parse_confusion_matrix
from relest.io.grouping import aggregate_with_score_bins, get_aggregated_keys, split_by_model
from relest.io.joins import aggregate_joined_tables
from relest.io.roles import CLUSTER, ID, MODEL, TRUTH, ColumnKey, Role
from relest.io.schema import InputSchema
from relest.io.types import LoadSpec
from relest.io.values import ValueFormat
from relest.options import InputOptions

_PRED = ColumnKey(Role.PRED, "0")
_MATRIX_OPTIONS = (
    *("matrix", "matrix_rows", "map_truth", "map_pred", "labels", "na", "missing", "positive", "classes"),
    *("encoding", "delimiter", "no_header", "sheet", "records"),
)
_MATRIX_AXIS_SUGGESTIONS = ({"matrix": True, "matrix_rows": "truth"}, {"matrix": True, "matrix_rows": "pred"})
_COUNT_ROWS_MODEL = {
    ColumnKey(Role.COUNT): "model"
}  # rows of counts have one model, and no prediction column


def aggregate_rows(schema: InputSchema, options: InputOptions, spec: LoadSpec) -> Iterator[AggregatedData]:
    """Run the main scan. Yield one value, or one for each model of an unpaired long table."""
    if schema.kind == "per_model":
        yield from _aggregate_each_model(schema, spec)
        return
    if schema.kind == "matrix":
        data = _aggregate_matrices(schema, options)
    elif schema.kind == "joined":
        data = aggregate_joined_tables(schema, spec)
    else:
        table = schema.tables[0]
        data = _aggregate_table(schema, table.select_rows(), spec, table.rejected_row_count)
        if table.unfiltered_row_count is not None:  # an independent count, which the row accounting checks
            data = replace(data, exclusions=replace(data.exclusions, read_count=table.unfiltered_row_count))
    if not spec.is_paired and len(data.model_names) == 1 and MODEL not in data.source_columns:
        data = replace(
            data, model_names=dict.fromkeys(data.model_names, schema.sources.predictions[0].model_name)
        )
    yield data


def _aggregate_each_model(schema: InputSchema, spec: LoadSpec) -> Iterator[AggregatedData]:
    table = schema.tables[0]
    for index, (model, rows) in enumerate(split_by_model(table).items()):
        data = _aggregate_table(schema, rows, spec, table.rejected_row_count if index == 0 else 0)
        is_only_column = len(data.model_names) == 1
        names = {
            key: model if is_only_column else f"{model}: {column}" for key, column in data.model_names.items()
        }
        yield replace(data, model_names=names)


def _aggregate_table(
    schema: InputSchema, rows: Rows, spec: LoadSpec, rejected_row_count: int
) -> AggregatedData:
    table = schema.tables[0]
    check_ids = ID in rows.source_columns and not table.is_clustered_by_id
    if spec.needs_item_ids and ID not in rows.source_columns:
        rows = rows.add_row_numbers()
    # If all rows of a cell are identical, recording each row's cluster is cheaper than grouping by it.
    roles = {key.role for key in rows.source_columns}
    has_identical_rows = roles.isdisjoint((Role.WEIGHT, Role.FREQUENCY, Role.COUNT, Role.SCORE))
    records_clusters = (
        Role.CLUSTER in roles
        and has_identical_rows
        and rows.supports_row_groups
        and not spec.needs_cluster_names
    )
    excluded_roles = (Role.PRESENT, Role.CLUSTER) if records_clusters else (Role.PRESENT,)
    grouped = aggregate_with_score_bins(
        rows,
        lambda binned: binned.aggregate(
            get_aggregated_keys(binned, *excluded_roles),
            check_ids=check_ids,
            fetch_identifiers=spec.needs_cluster_names,
            row_group_key=CLUSTER if records_clusters else None,
        ),
    )
    exclusions = RowExclusionCounts(int(grouped.n.sum()) + rejected_row_count)
    return AggregatedData(
        schema,
        grouped,
        grouped.n,
        exclusions.record_exclusion(ExclusionReason.FILTER, rejected_row_count),
        rows.source_columns,
        {key: rows.source_columns[key] for key in table.prediction_keys} or _COUNT_ROWS_MODEL,
        table.value_format,
        notes=tuple(note for shard in table.source.shards for note in shard.notes),
        unverified_ids=[(table, rows)] if grouped.ids_may_repeat else (),
    )


def _aggregate_matrices(schema: InputSchema, options: InputOptions) -> AggregatedData:
    """Pool the matrices of one source. Each non-zero entry is a cell, and counts as one row."""
    source = schema.sources.predictions[0]
    matrices = [_read_matrix_file(shard, options) for shard in source.shards]
    matrices = matrices or [_read_matrix_array(source.matrix_array)]
    options.reject_other_options("a confusion matrix", _MATRIX_OPTIONS)
    row_axes = {options.matrix_rows or matrix.row_axis or "truth" for matrix in matrices}
    if len(row_axes) > 1:
        raise InputError("The matrices seem to have the truth on different axes.", *_MATRIX_AXIS_SUGGESTIONS)
    keys = (TRUTH, _PRED) if row_axes == {"truth"} else (_PRED, TRUTH)
    grouped, axis_names = _stack_matrices(matrices, *keys), dict(zip(keys, ("rows", "columns"), strict=True))
    ambiguity_error = None
    if options.matrix or options.matrix_rows or all(matrix.row_axis for matrix in matrices):
        notes = [
            f"Read the matrix's {axis_names[TRUTH]} as the truth and its {axis_names[_PRED]} as predictions; "
            f"see {format_option('matrix_rows')}."
        ]
    else:
        notes = ["Read a confusion matrix. Its error is the same whichever axis is the truth."]
        ambiguity_error = InputError(
            "This result depends on which axis of the matrix is the truth, and its labels do not state "
            "that. scikit-learn puts the truth in the rows; R's caret and most medical tables put it in the "
            "columns.",
            *_MATRIX_AXIS_SUGGESTIONS,
        )
    blank_count = sum(matrix.blank_cell_count for matrix in matrices)
    if blank_count:
        notes.append(f"Read {format_count(blank_count, 'blank cell')} as 0.")
    return AggregatedData(
        schema,
        grouped,
        np.ones_like(grouped.n),
        RowExclusionCounts(len(grouped.n)),
        axis_names,
        {_PRED: "matrix"},
        ValueFormat(decimal_comma=bool(source.shards) and source.shards[-1].layout.columns.decimal_comma),
        notes=(*notes, *(note for shard in source.shards for note in shard.notes)),
        class_ambiguity_error=ambiguity_error,
    )


def _read_matrix_file(shard: Shard, options: InputOptions) -> ConfusionMatrix:
    if shard.read_grid is None:
        raise shard.make_error("a confusion matrix must be a CSV file, a sheet, or a JSON list of lists.")
    return parse_confusion_matrix(
        list(shard.read_grid()),
        shard.name,
        no_header=options.no_header,
        decimal_comma=shard.layout.columns.decimal_comma,
    )


def _read_matrix_array(data: Any) -> ConfusionMatrix:
    array = np.asarray(data).astype(str)
    if array.ndim != 2:
        raise InputError(f"A confusion matrix must have two dimensions, got {array.ndim}.")
    rows, has_header = array.tolist(), hasattr(data, "columns")
    if has_header:
        header, index = list(map(str, data.columns)), getattr(data, "index", None)
        has_label_column = len(header) > len(rows) or not all(
            row[0].removesuffix(".0").isdecimal() for row in rows
        )
        if index is not None and not (has_label_column and type(index).__name__ == "RangeIndex"):
            # The row labels are in the index, as in the result of pandas.crosstab.
            header = [str(index.name or ""), *header]
            rows = [[str(label), *row] for label, row in zip(index, rows, strict=True)]
        rows = [header, *rows]
    grid = [(row, line_number) for line_number, row in enumerate(rows, 1)]
    return parse_confusion_matrix(grid, "the matrix", no_header=not has_header, decimal_comma=False)


def _stack_matrices(
    matrices: Sequence[ConfusionMatrix], row_key: ColumnKey, column_key: ColumnKey
) -> GroupedCounts:
    row_labels: list[str] = []
    column_labels: list[str] = []
    entries = []
    for matrix in matrices:
        rows, columns = np.nonzero(matrix.counts)
        entries.append([rows + len(row_labels), columns + len(column_labels), matrix.counts[rows, columns]])
        row_labels += matrix.row_labels
        column_labels += matrix.column_labels
    rows, columns, n = np.concatenate(entries, axis=1)
    texts = {
        row_key: Factor(row_labels, rows).drop_unused_names(),
        column_key: Factor(column_labels, columns).drop_unused_names(),
    }
    return GroupedCounts(texts, {}, n, np.arange(len(n)))
