"""Selects the columns of a slice search, from their names and sampled values but not from the errors."""

from collections.abc import Iterable
from dataclasses import replace

from relest.exceptions import InputError, format_option
from relest.io import column_profile as profile
from relest.io.column_profile import NameMatch
from relest.io.design_sample import find_unused_columns
from relest.io.roles import ColumnKey, Role
from relest.io.schema import InputSchema
from relest.io.slice_bins import is_numeric_column
from relest.io.slice_values import is_identifier_column
from relest.io.tables import Table
from relest.options import InputOptions

MAX_SEARCH_COLUMNS = 200
_MAX_DISTINCT_PROPORTION = 0.9  # of the sampled values; above it, a column is an id or free text


def add_search_columns(schema: InputSchema, options: InputOptions) -> InputSchema:
    """Add a slice for each unused column that describes the items, unless `by` names the columns."""
    if options.by and schema.tables:  # the search crosses the columns itself
        crossed_columns = schema.tables[0].schema.slice_columns.values()
        return _set_slices(schema, [name for columns in crossed_columns for name in columns])
    if not schema.tables or any(table.has_counts_table for table in schema.tables):
        return schema  # a counts table has stored slices
    excluded = {
        name
        for table in schema.all_tables
        for name in set(table.column_names) - {*find_unused_columns(table)}
    }
    for table in schema.all_tables:
        for key, expression in table.projection.items():
            if key.role is Role.FILTER and [item.operator for item in options.where[key.name]] == ["="]:
                excluded.add(expression.column)  # it is constant
    names: dict[str, None] = {}

    def add_columns(table: Table) -> Table:
        columns = [name for name in table.column_names if name not in excluded and _is_feature(table, name)]
        names.update(dict.fromkeys(columns))
        return table.add_slices({ColumnKey(Role.SLICE, name): name for name in columns})

    schema = schema.map_tables(add_columns)
    if len(names) > MAX_SEARCH_COLUMNS:
        raise InputError(
            f"A search takes at most {MAX_SEARCH_COLUMNS} columns, got {len(names):,}. Select them with "
            f"{format_option('by')}."
        )
    return _set_slices(schema, names)


def _set_slices(schema: InputSchema, names: Iterable[str]) -> InputSchema:
    first, *rest = schema.tables
    first = replace(first, schema=replace(first.schema, slice_columns={name: [name] for name in names}))
    return replace(schema, tables=[first, *rest])


def _is_feature(table: Table, column: str) -> bool:
    sample = table.sample
    if (
        sample.names.count(column) != 1
        or profile.is_row_index_name(column)
        or _is_model_output(table, column)
    ):
        return False
    values = sample.get_non_empty_values(column)
    if any(value[0] in "[{" and value[-1] in "]}" for value in values):
        return False
    if is_numeric_column(sample, column) and not is_identifier_column(column, values):
        return True
    return len(set(values)) <= max(_MAX_DISTINCT_PROPORTION * len(values), 1)


def _is_model_output(table: Table, column: str) -> bool:
    """A prediction, a probability or another grade of the answer would only restate the errors."""
    sample = table.sample
    is_grade = profile.is_possible_outcome_name(column) and (
        profile.contains_outcomes(sample, column) or profile.contains_proportions(sample, column)
    )
    is_score = profile.has_any_word(column, profile.SCORE_WORDS) and (
        profile.contains_probabilities(sample, column) or profile.has_any_word(column, {"logit"})
    )
    is_other_score = bool(table.log and column in table.log.other_outcomes)
    is_loss = profile.tokenize_name(column)[-1:] == ("loss",) and profile.contains_scores(sample, column)
    is_prediction = profile.match_pred_name(column) > NameMatch.NONE
    return is_grade or is_score or is_other_score or is_loss or is_prediction
