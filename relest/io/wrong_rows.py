"""Writes the wrong rows for the option `errors`, as CSV with every column of the input."""

import csv
from contextlib import ExitStack
from dataclasses import replace

from relest.atomic import write_atomically
from relest.exceptions import InputError, format_option
from relest.io.call_scope import current_scope
from relest.io.encoding import EncodedData
from relest.io.roles import ColumnKey, Role
from relest.io.schema import InputSchema
from relest.io.tables import Table
from relest.io.types import LoadSpec
from relest.io.values import ERROR_CELL, escape_formula


def add_exported_columns(schema: InputSchema, spec: LoadSpec) -> InputSchema:
    """Select every column of the last model's table and of the truth file. Only the export reads them."""
    option = format_option("errors")
    if spec.is_comparison and not spec.has_baseline:
        raise InputError(f"{option} applies to one model. For a comparison, pass {format_option('flips')}.")
    if not schema.tables or any(table.schema.has_role(Role.COUNT) for table in schema.tables):
        raise InputError(f"{option} requires a prediction or an outcome in each row, got counts.")
    if not schema.sources.shards:
        raise InputError(f"{option} does not read the rows of a lazy frame. Collect the frame first.")

    def add_columns(table: Table, prefix: str) -> Table:
        return table.add_columns(
            {ColumnKey(Role.EXPORTED, prefix + name): name for name in table.column_names}
        )

    tables = [*schema.tables[:-1], add_columns(schema.tables[-1], "model ")]
    return replace(
        schema, tables=tables, truth_table=schema.truth_table and add_columns(schema.truth_table, "truth ")
    )


def write_wrong_rows(encoded: EncodedData, path: str) -> None:
    """Stream the rows that count as wrong. The file replaces `path` when the library call succeeds."""
    data, counts, schema = encoded.data, encoded.models[-1], encoded.data.schema
    if not counts.has_predictions:
        raise InputError(
            f"{format_option('errors')} requires predictions, got only scores. Pass "
            f"{format_option('threshold')}."
        )
    names = list(schema.tables[-1].column_names)
    columns = {ColumnKey(Role.EXPORTED, f"model {name}"): name for name in names}
    for name in schema.truth_table.column_names if schema.truth_table else ():
        columns[ColumnKey(Role.EXPORTED, f"truth {name}")] = f"truth_file.{name}" if name in names else name
    scope = current_scope.get()
    with ExitStack() as stack:
        stream = (scope.resources if scope else stack).enter_context(write_atomically(path))
        writer = csv.writer(stream)
        writer.writerow(map(escape_formula, columns.values()))
        assert data.grouped.find_rows
        rows = data.grouped.find_rows(data.grouped.cell_ids[counts.wrong], list(columns))
        writer.writerows([escape_formula(text.replace(ERROR_CELL, "")) for text in row] for row in rows)
        stream.flush()
