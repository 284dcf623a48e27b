"""Infer the schema of one table: the role of each column, from the options and a sample of the table.

`infer_schema` applies a sequence of steps, each of which returns new columns or a new schema.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from relest.exceptions import InputError, format_option, make_unknown_name_error, quote_text
from relest.io import counts_table
from relest.io.column_profile import (
    TableSample,
    contains_identifiers,
    is_input_name,
    is_possible_count_name,
    is_row_index_name,
    normalize_name,
)
from relest.io.prediction_columns import RequiredRoles, infer_prediction_columns, infer_score_columns
from relest.io.role_validation import reject_unused_weights
from relest.io.roles import (
    CLUSTER,
    FOLD,
    FREQUENCY,
    ID,
    MODEL,
    SHARD_NAME,
    STRATUM,
    SUMMARY,
    BlankRowExpression,
    ColumnExpression,
    ColumnKey,
    IdentifierExpression,
    ProductExpression,
    Projection,
    Role,
    SummaryWordExpression,
    WeightCheckExpression,
    enumerate_columns,
)
from relest.io.suggestions import build_ambiguous_frequency_error, build_ambiguous_role_error
from relest.io.training_columns import SEED_PER_COLUMN, SEED_PER_FILE
from relest.io.types import LoadSpec
from relest.io.values import CASE_SENSITIVE_NA_TOKENS
from relest.options import InputOptions

# In order of preference. A table with two primary names is ambiguous.
_PRIMARY_ID_NAMES = ("id", "doc_id", "item_id", "question_id", "sample_id")
_SECONDARY_ID_NAMES = ("task_id", "example_id", "instance_id", "row_id", "idx", "index")
_FREQUENCY_NAMES = {"count", "n", "freq"}
_AMBIGUOUS_FREQUENCY_NAMES = {"counts", "cnt", "frequency", "countstar()", "count(*)", "count(1)"}


@dataclass(frozen=True)
class TableSchema:
    """The projection of a table onto roles, and the inferences that aggregation must still verify."""

    projection: Projection = field(default_factory=dict)
    is_counts_table: bool = False
    has_partial_credit: bool = False  # a counts table with a credit column
    is_frequency_inferred: bool = False  # valid only if no two rows have the same labels
    frequency_candidate: str | None = None  # the only unused column, whose values may be frequencies
    slice_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by slice name

    @property
    def used_columns(self) -> set[str]:
        """The source columns that the projection reads."""
        return {column for expression in self.projection.values() for column in expression.columns}

    def has_role(self, role: Role) -> bool:
        """Return whether any projected column has `role`."""
        return any(key.role is role for key in self.projection)

    def get_columns(self, *roles: Role) -> set[str]:
        """Return the names of the columns that have any of `roles`."""
        return {expression.column for key, expression in self.projection.items() if key.role in roles}

    def with_columns(self, projection: Projection) -> Self:
        """Return a copy with the columns of `projection` added or replaced."""
        return replace(self, projection={**self.projection, **projection})


def infer_schema(
    sample: TableSample,
    options: InputOptions,
    required_roles: RequiredRoles,
    load_spec: LoadSpec,
    *,
    is_only_table: bool,
) -> TableSchema:
    """Assign roles to the columns of `sample`, or raise an InputError with suggestions.

    Unless `is_only_table`, another table of a join may provide the cluster, weight, slice and filter columns.
    """
    schema = TableSchema(is_counts_table=_is_counts_table(sample, options))
    if schema.is_counts_table and not (options.truth or options.pred or options.outcome):
        options = counts_table.with_stored_labels(sample, options)
        schema = replace(schema, has_partial_credit=counts_table.CREDIT_COLUMN in sample.names)
    if schema.is_counts_table and counts_table.MIN_SCORE_COLUMN in sample.names:
        options = replace(options, score=(counts_table.MIN_SCORE_COLUMN,))
        schema = schema.with_columns(counts_table.project_max_score(sample))

    if options.score and required_roles != "truth":
        results = infer_score_columns(sample, options, required_roles, load_spec, is_only_table=is_only_table)
    else:
        results = infer_prediction_columns(sample, options, required_roles)
    schema = schema.with_columns(results)
    if required_roles != "truth":
        schema = schema.with_columns(_project_model_columns(sample, options))
    schema = _add_design_columns(schema, sample, options, is_only_table=is_only_table)
    schema = _add_id_column(schema, sample, options)
    schema = _add_cluster_missing_tokens(schema, options)
    schema = _add_frequency_column(schema, sample, options)
    if schema.is_counts_table:
        adds_slices = load_spec.keeps_stored_slices and not options.by
        schema = _add_stored_columns(schema, sample, adds_slices=adds_slices)
    else:
        schema = _add_row_checks(schema, sample)
        if not options.weight and not schema.has_role(Role.COUNT):
            reject_unused_weights(sample, schema.used_columns)
    _reject_duplicate_names(schema, sample)
    return schema


def _is_counts_table(sample: TableSample, options: InputOptions) -> bool:
    column = sample.find_top_level_column(counts_table.ITEM_COUNT_COLUMN)
    if column is None:
        return False
    if options.frequency:
        return normalize_name(options.frequency) == normalize_name(column)
    if counts_table.has_item_id_column(sample):
        raise build_ambiguous_frequency_error(column, prefer_item_rows=True)
    return True


def _is_keyword(sample: TableSample, option_value: str | None, *keywords: str) -> bool:
    """A keyword such as "none" is a column name if the table has that column."""
    return option_value in keywords and option_value not in sample.names


def _project_model_columns(sample: TableSample, options: InputOptions) -> Projection:
    """Project the judge of each model, and the column that names the model in a long table."""
    judges = [ColumnExpression(sample.require_column(name, "judge")) for name in options.judge]
    model = {MODEL: ColumnExpression(sample.require_column(options.model, "model"))} if options.model else {}
    if options.seed and not _is_keyword(sample, options.seed, SEED_PER_COLUMN):
        # Each seed is a model of its own, named "MODEL: SEED".
        is_file = _is_keyword(sample, options.seed, SEED_PER_FILE)
        column = SHARD_NAME if is_file else sample.require_column(options.seed, "seed")
        model = {MODEL: IdentifierExpression(column, model[MODEL].column if model else None)}
    return {**enumerate_columns(Role.JUDGE, judges), **model}


def _add_design_columns(
    schema: TableSchema, sample: TableSample, options: InputOptions, *, is_only_table: bool
) -> TableSchema:
    """Add the cluster, stratum, filter, slice and weight columns that `options` specify."""

    def find_column(name: str, role: Role) -> str | None:
        column = sample.find_column(counts_table.SLICE_PREFIX + name) or sample.find_column(name)
        if column is None and is_only_table:
            raise make_unknown_name_error(f"{role.value.display_name} column", name, sample.names)
        return column

    def project_columns(names: Sequence[str], role: Role) -> Projection:
        columns = {ColumnKey(role, name): find_column(name, role) for name in names}
        return {key: ColumnExpression(column) for key, column in columns.items() if column is not None}

    projection: dict[ColumnKey, ColumnExpression] = {}
    if options.cluster and (cluster := find_column(options.cluster, Role.CLUSTER)) is not None:
        projection[CLUSTER] = IdentifierExpression(cluster)
    if options.average_over and (stratum := find_column(options.average_over, Role.STRATUM)) is not None:
        projection[STRATUM] = ColumnExpression(stratum)
    fold_name = None if _is_keyword(sample, options.fold, "none") else options.fold
    if fold_name and (fold := find_column(fold_name, Role.FOLD)) is not None:
        projection[FOLD] = ColumnExpression(fold)
    projection |= project_columns(list(options.where), Role.FILTER)
    slice_columns = {}
    for name in options.by:
        if not _is_keyword(sample, name, "none"):
            is_crossed = "," in name and sample.find_column(name) is None
            slice_columns[name] = [part.strip() for part in name.split(",")] if is_crossed else [name]
            projection |= project_columns(slice_columns[name], Role.SLICE)
    weights = counts_table.project_weight_sums(sample, options.weight) if schema.is_counts_table else {}
    weight_name = None if weights or _is_keyword(sample, options.weight, "none") else options.weight
    if weight_name and (weight := find_column(weight_name, Role.WEIGHT)) is not None:
        weights = _project_weights(weight)
    return replace(schema.with_columns({**projection, **weights}), slice_columns=slice_columns)


def _project_weights(column: str) -> Projection:
    powers = {Role.WEIGHT: 1, Role.WEIGHT_SQUARED: 2, Role.WEIGHT_CUBED: 3, Role.MAX_WEIGHT: 1}
    sums = {ColumnKey(role): ProductExpression(column, ((column, power),)) for role, power in powers.items()}
    return {**sums, ColumnKey(Role.WEIGHT_CHECK): WeightCheckExpression(column)}


def _add_id_column(schema: TableSchema, sample: TableSample, options: InputOptions) -> TableSchema:
    column = None
    if options.id and not _is_keyword(sample, options.id, "none", "row"):
        column = sample.require_column(options.id, "id")
    elif not options.id and not schema.is_counts_table:
        column = _infer_id_column(schema, sample)
    return schema if column is None else schema.with_columns({ID: IdentifierExpression(column)})


def _infer_id_column(schema: TableSchema, sample: TableSample) -> str | None:
    label_columns = schema.get_columns(Role.TRUTH, Role.PRED)
    columns = {normalize_name(name): name for name in sample.names if name not in label_columns}
    if "id" in sample.names:
        columns["id"] = "id"  # id outranks ID
    primary_ids, secondary_ids = (
        [columns[name] for name in map(normalize_name, names) if name in columns]
        for names in (_PRIMARY_ID_NAMES, _SECONDARY_ID_NAMES)
    )
    if len(primary_ids) > 1:
        if CLUSTER not in schema.projection:
            # Suggest "id" last: it is the most likely to be only a row number.
            raise build_ambiguous_role_error("id", primary_ids, primary_ids[::-1])
        primary_ids = [name for name in primary_ids if name != schema.projection[CLUSTER].column]
    return next(iter(primary_ids + secondary_ids), None)


def _add_cluster_missing_tokens(schema: TableSchema, options: InputOptions) -> TableSchema:
    """Treat NA as a missing cluster, except in an id column or a counts table, where all values are valid."""
    cluster = schema.projection.get(CLUSTER)
    if cluster is None or cluster == schema.projection.get(ID) or schema.is_counts_table:
        return schema
    tokens = options.na if options.labels == "exact" else (*CASE_SENSITIVE_NA_TOKENS, *options.na)
    return schema.with_columns({CLUSTER: IdentifierExpression(cluster.column, missing_tokens=tokens)})


def _add_frequency_column(schema: TableSchema, sample: TableSample, options: InputOptions) -> TableSchema:
    if _is_keyword(sample, options.frequency, "none"):
        return schema
    if not options.frequency and not schema.is_counts_table:
        return schema if schema.has_role(Role.COUNT) else _infer_frequency_column(schema, sample)
    if schema.has_role(Role.COUNT):
        raise InputError(f"{format_option('frequency')} does not apply to rows that already contain counts.")
    column = sample.require_column(options.frequency or counts_table.ITEM_COUNT_COLUMN, "frequency")
    schema = schema.with_columns({FREQUENCY: ColumnExpression(column)})
    return replace(schema, is_frequency_inferred=not options.frequency)


def _infer_frequency_column(schema: TableSchema, sample: TableSample) -> TableSchema:
    """Infer a frequency only if it is the only column other than the labels and a row index."""
    results, used_columns = schema.get_columns(Role.TRUTH, Role.PRED, Role.OUTCOME), schema.used_columns
    other_columns = [name for name in sample.names if name not in results and not is_row_index_name(name)]
    unused_columns = [name for name in other_columns if name not in used_columns]
    frequency_names = _FREQUENCY_NAMES | _AMBIGUOUS_FREQUENCY_NAMES
    column = next((name for name in unused_columns if normalize_name(name) in frequency_names), None)
    has_single_column = len(other_columns) == len(unused_columns) == 1
    if column is None:
        is_candidate = has_single_column and is_possible_count_name(unused_columns[0])
        return replace(schema, frequency_candidate=unused_columns[0]) if is_candidate else schema
    if has_single_column and schema.has_role(Role.TRUTH) and normalize_name(column) in _FREQUENCY_NAMES:
        return replace(schema.with_columns({FREQUENCY: ColumnExpression(column)}), is_frequency_inferred=True)
    is_row_number = sample.get_values(column)[:3] in (["0", "1", "2"], ["1", "2", "3"])
    has_item_rows = ID in schema.projection or is_row_number or _has_duplicate_rows(sample, column)
    raise build_ambiguous_frequency_error(column, prefer_item_rows=has_item_rows)


def _has_duplicate_rows(sample: TableSample, ignored_column: str) -> bool:
    """The rows of a frequency table are distinct even without the frequency column."""
    columns = [sample.get_values(name) for name in sample.names[:50] if name != ignored_column]
    rows = list(zip(*columns, strict=False))
    return len(set(rows)) < len(rows)


def _add_stored_columns(schema: TableSchema, sample: TableSample, *, adds_slices: bool) -> TableSchema:
    """Add the cluster column of a counts table and, if `adds_slices`, its slice columns."""
    projection = {**counts_table.project_cluster(sample), **schema.projection}
    projection.pop(ColumnKey(Role.AUXILIARY_TRUTH), None)  # in a counts table, that column is a slice
    schema = replace(schema, projection=projection)
    if not adds_slices:
        return schema
    slices = counts_table.project_slices(sample, schema.used_columns - schema.get_columns(Role.FILTER))
    return replace(schema.with_columns(slices), slice_columns={key.name: [key.name] for key in slices})


def _add_row_checks(schema: TableSchema, sample: TableSample) -> TableSchema:
    """Add the expressions that detect summary rows, and blank rows that may be items without an outcome."""
    projection = schema.projection
    key_column = projection[ID].column if ID in projection else sample.names[0]
    is_identifier = ID in projection or is_row_index_name(key_column)
    has_role = any(
        key_column in value.columns for key, value in projection.items() if key.role.value.is_reported
    )
    has_outcome = schema.has_role(Role.OUTCOME)
    if schema.has_role(Role.COUNT) or FREQUENCY in projection:
        checks_summary = is_identifier or not has_role
    else:
        is_key = is_identifier or (not has_role and (has_outcome or is_input_name(key_column)))
        checks_summary = is_key and contains_identifiers(sample, key_column)
    if checks_summary:
        schema = schema.with_columns({SUMMARY: SummaryWordExpression(key_column)})
    has_input = is_identifier or schema.has_role(Role.AUXILIARY_TRUTH) or is_input_name(key_column)
    if has_outcome and not has_input:
        schema = schema.with_columns({ColumnKey(Role.BLANK): BlankRowExpression("")})
    return schema


def _reject_duplicate_names(schema: TableSchema, sample: TableSample) -> None:
    for key, expression in schema.projection.items():
        for column in expression.columns:
            if key != SUMMARY and sample.names.count(column) > 1:
                raise InputError(f"Several columns are named {quote_text(column)}. Rename one.")
