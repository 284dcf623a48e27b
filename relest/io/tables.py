"""Builds a `Table` from each source: one set of column roles for all shards, and a backend to query."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io import column_inference
from relest.io.backends.base import NumberBins, Rows
from relest.io.backends.duckdb import SqlRows
from relest.io.backends.sql_projection import SHARD_NAME, TableScanner, infer_id_type
from relest.io.column_inference import TableSchema
from relest.io.column_profile import TableSample
from relest.io.formats.base import LogMetadata, Shard
from relest.io.formats.line_sample import sample_lines
from relest.io.log_design import LogDesign, infer_log_design
from relest.io.roles import (
    CLUSTER,
    ID,
    PREDICTION_ROLES,
    ColumnExpression,
    ColumnKey,
    ConstantExpression,
    IdentifierExpression,
    NoPredictionExpression,
    Projection,
    Role,
)
from relest.io.sources import DataSource
from relest.io.types import LoadSpec
from relest.io.values import ValueFormat
from relest.io.workspace import Workspace
from relest.options import InputOptions

PRESENT = ColumnKey(Role.PRESENT)
_PRESENCE_PROJECTION = {PRESENT: ConstantExpression("", "1")}


@dataclass(frozen=True)
class Table:
    """A source whose columns have roles."""

    source: DataSource
    schema: TableSchema  # common to all shards
    sample: TableSample  # of the first shard
    column_names: Sequence[str]  # of all shards
    value_format: ValueFormat
    has_counts_table: bool  # in at least one shard
    select_unfiltered: Callable[[Mapping[ColumnKey, str]], Rows]  # takes extra columns
    filters: Mapping[ColumnKey, Sequence[str]] = field(
        default_factory=dict
    )  # the raw values that `where` keeps
    unfiltered_row_count: int | None = None  # known if there are filters
    rejected_row_count: int = 0  # by the filters
    # (extra columns, head_count, scattered_count) -> the unfiltered rows of `sample_lines`
    select_sampled_lines: Callable[[Mapping[ColumnKey, str], int, int], list[Rows]] | None = None
    added_slices: Mapping[ColumnKey, str] = field(default_factory=dict)

    def select_rows(self, extra_columns: Mapping[ColumnKey, str] | None = None) -> Rows:
        """Return the filtered rows, with a column for each role and for each of `extra_columns`."""
        rows = self.select_unfiltered(extra_columns or {})
        for key, texts in self.filters.items():
            rows = rows.filter_values(key, texts)
        return rows

    def add_columns(self, columns: Mapping[ColumnKey, str]) -> "Table":
        """Return the table whose rows also have `columns`, by their names in the input."""
        return replace(self, select_unfiltered=lambda extra: self.select_unfiltered({**columns, **extra}))

    def add_slices(self, columns: Mapping[ColumnKey, str]) -> "Table":
        """Like `add_columns`, for slices that no option names."""
        return replace(self.add_columns(columns), added_slices=columns)

    def bin_numbers(self, key: ColumnKey, binned_key: ColumnKey, bins: NumberBins) -> "Table":
        """Return the table whose rows have the column `key`, with its numbers binned, as `binned_key`."""

        def select_binned(extra_columns: Mapping[ColumnKey, str]) -> Rows:
            rows = self.select_unfiltered(extra_columns)
            return rows.bin_numbers(key, binned_key, bins, decimal_comma=self.value_format.decimal_comma)

        return replace(self, select_unfiltered=select_binned)

    @property
    def slice_columns(self) -> dict[ColumnKey, str]:
        """The name in the input of each slice column."""
        projected = {key: value.column for key, value in self.projection.items() if key.role is Role.SLICE}
        return {**projected, **self.added_slices}

    @property
    def projection(self) -> Projection:
        return self.schema.projection

    @property
    def log(self) -> LogMetadata | None:
        return self.source.shards[0].log if self.source.shards else None

    @property
    def prediction_keys(self) -> list[ColumnKey]:
        return [key for key in self.projection if key.role in PREDICTION_ROLES]

    @property
    def is_clustered_by_id(self) -> bool:
        return ID in self.projection and self.projection.get(CLUSTER) == self.projection[ID]

    @property
    def scores_only(self) -> bool:
        """Whether a model has scores but no predictions."""
        return any(isinstance(expression, NoPredictionExpression) for expression in self.projection.values())

    @property
    def has_other_columns(self) -> bool:
        """Whether a row may hold more than its truth, prediction, score and frequency."""
        label_columns = {
            column
            for key, expression in self.projection.items()
            if key.role in (Role.TRUTH, Role.PRED, Role.SCORE, Role.FREQUENCY)
            for column in expression.columns
        }
        has_unlisted_columns = any(shard.layout.has_unlisted_columns for shard in self.source.shards)
        return has_unlisted_columns or bool(set(self.column_names) - label_columns)


def build_tables(
    sources: Sequence[DataSource], options: InputOptions, spec: LoadSpec, workspace: Workspace
) -> list[Table]:
    """Build together the tables that will be joined, so that their ids have the same type and scope."""
    is_only_table = len(sources) == 1
    if not any(source.shards for source in sources):
        return [_build_frame_table(source, options, spec, is_only_table) for source in sources]
    if not all(source.shards for source in sources):
        raise InputError("A lazy frame pairs only with others from its library. Collect it first.")
    log_design = infer_log_design(sources, options, spec)
    shard_schemas = [
        _infer_shard_schemas(source, options, spec, log_design, is_only_table) for source in sources
    ]
    has_integer_ids = not options.id_per_file or all(len(source.shards) == 1 for source in sources)
    for source, schemas in zip(sources, shard_schemas, strict=True):
        for shard, schema in zip(source.shards, schemas, strict=True):
            has_integer_ids = has_integer_ids and infer_id_type(shard, schema.projection) == "integer"
    return [
        _build_shard_table(source, schemas, has_integer_ids, options, workspace)
        for source, schemas in zip(sources, shard_schemas, strict=True)
    ]


def _build_frame_table(
    source: DataSource, options: InputOptions, spec: LoadSpec, is_only_table: bool
) -> Table:
    from relest.io.backends.narwhals import FrameRows, sample_frame  # narwhals is slow to import

    sample = sample_frame(source.lazy_frame)
    schema = column_inference.infer_schema(
        sample, options, source.required_roles, spec, is_only_table=is_only_table
    )
    value_format = ValueFormat(
        is_exact=schema.is_counts_table, allows_partial_credit=schema.has_partial_credit
    )
    select = partial(
        FrameRows.from_frame, source.lazy_frame, {**schema.projection, **_PRESENCE_PROJECTION}, {}
    )
    return Table(source, schema, sample, sample.names, value_format, schema.is_counts_table, select)


def _build_shard_table(
    source: DataSource,
    schemas: Sequence[TableSchema],
    has_integer_ids: bool,
    options: InputOptions,
    workspace: Workspace,
) -> Table:
    """`schemas` has an entry for each shard. Shards of one layout share the same object."""
    shards = source.shards
    distinct_schemas = {id(schema): (schema, shard) for schema, shard in zip(schemas, shards, strict=True)}
    merged = _merge_schemas(list(distinct_schemas.values()), source, options)
    scopes_ids = options.id_per_file and len(shards) > 1
    projections = {
        schema_id: _align_projection(schema.projection, merged, scopes_ids)
        for schema_id, (schema, _) in distinct_schemas.items()
    }
    scanner = TableScanner(shards, [projections[id(schema)] for schema in schemas], has_integer_ids)
    source_columns = {PRESENT: ""}
    for key in merged.projection:
        columns = (schema.projection[key].column for schema in schemas if key in schema.projection)
        source_columns[key] = ", ".join(dict.fromkeys(columns))
    layouts = dict.fromkeys(shard.layout for shard in shards)
    names = [name for layout in layouts for name in layout.columns.names]
    names += [name for shard in shards for name in shard.partition]
    value_format = ValueFormat(
        decimal_comma=any(layout.columns.decimal_comma for layout in layouts),
        is_exact=merged.is_counts_table,
        quotes_all_text=all(layout.quotes_all_text for layout in layouts),
        allows_partial_credit=bool(shards[0].log) or any(schema.has_partial_credit for schema in schemas),
    )

    def select_sampled_lines(
        columns: Mapping[ColumnKey, str], head_count: int, scattered_count: int
    ) -> list[Rows]:
        return [
            SqlRows.from_scanner(workspace.database, replace(scanner, shards=copies), source_columns, columns)
            for copies in sample_lines(scanner.shards, head_count, scattered_count, workspace)
        ]

    return Table(
        source,
        merged,
        _sample_with_partition(shards[0]),
        list(dict.fromkeys(names)),
        value_format,
        any(schema.is_counts_table for schema in schemas),
        partial(SqlRows.from_scanner, workspace.database, scanner, source_columns),
        select_sampled_lines=select_sampled_lines,
    )


def _sample_with_partition(shard: Shard) -> TableSample:
    sample = shard.layout.columns
    partition_names = [name for name in shard.partition if name not in sample.names]
    if not partition_names:
        return sample

    def read_raw_values(column: str) -> Sequence[str]:
        if column in partition_names:
            return [shard.partition[column]] * len(sample.read_raw_values(sample.names[0]))
        return sample.read_raw_values(column)

    names = [*sample.names, *partition_names]
    return TableSample(
        names, read_raw_values, sample.find_nested_path, sample.decimal_comma, sample.has_header_row
    )


def _merge_schemas(
    schemas: Sequence[tuple[TableSchema, Shard]], source: DataSource, options: InputOptions
) -> TableSchema:
    """Combine the distinct schemas of a source. Each comes with a shard that has it, for error messages."""
    if source.is_directory and len({schema.is_counts_table for schema, _ in schemas}) > 1:
        raise InputError(
            "The directory holds a counts table beside other files, from which it may be derived. List the "
            "files to read."
        )
    projection: dict[ColumnKey, ColumnExpression] = {}
    for schema, shard in schemas:
        for key, expression in schema.projection.items():
            shard_without_key = next((entry[1] for entry in schemas if key not in entry[0].projection), None)
            if shard_without_key and key.role.is_required:
                raise _make_schema_mismatch_error(key, expression.column, shard, shard_without_key, options)
            if not (shard_without_key and key.role.is_optional):
                projection.setdefault(key, expression)
    return replace(
        schemas[0][0],
        projection=projection,
        is_counts_table=all(schema.is_counts_table for schema, _ in schemas),
        is_frequency_inferred=all(schema.is_frequency_inferred for schema, _ in schemas),
    )


def _make_schema_mismatch_error(
    key: ColumnKey, column: str, shard: Shard, shard_without_key: Shard, options: InputOptions
) -> InputError:
    message = (
        f"{format_list([shard.name, shard_without_key.name])} cannot be pooled: only the first has a "
        f"{key.role.value.display_name} column such as {quote_text(column)}."
    )
    if key.role is Role.SLICE and not options.by:
        return InputError(
            f"{message} To pool them without their slices, pass {format_option('by', 'none')}.",
            {"by": "none"},
        )
    return InputError(message)


def _align_projection(projection: Projection, merged: TableSchema, scopes_ids: bool) -> Projection:
    """Give one shard's projection the keys of `merged`. With `scopes_ids`, ids are local to their shard."""
    aligned = {
        key: projection.get(key) or ConstantExpression("", key.role.fill_value) for key in merged.projection
    }
    if scopes_ids and ID in projection:
        for key in (CLUSTER, ID):
            if aligned.get(key) == projection[ID]:
                aligned[key] = IdentifierExpression(projection[ID].column, SHARD_NAME)
    return {**aligned, **_PRESENCE_PROJECTION}


def _infer_shard_schemas(
    source: DataSource, options: InputOptions, spec: LoadSpec, log_design: LogDesign, is_only_table: bool
) -> list[TableSchema]:
    """Return each shard's schema. It is inferred once for all shards with the same columns."""
    log_models = {model for shard in source.shards if shard.log for model in shard.log.models}
    model_column = "model" if spec.is_comparison and len(log_models) > 1 else None

    def infer_shard_schema(shard: Shard) -> TableSchema:
        log = shard.log
        shard_options = log_design.apply_defaults(options, log, model_column) if log else options
        try:
            schema = column_inference.infer_schema(
                _sample_with_partition(shard),
                shard_options,
                source.required_roles,
                spec,
                is_only_table=is_only_table,
            )
        except InputError as error:
            if not shard.path:
                raise
            raise type(error)(f"{shard.name}: {error.cause}", *error.fixes) from None
        return (
            replace(schema, projection=log_design.adapt_projection(schema.projection, log)) if log else schema
        )

    cache: dict[object, TableSchema] = {}
    schemas = []
    for shard in source.shards:
        cache_key = (shard.layout, shard.log, *shard.partition)
        if cache_key not in cache:
            cache[cache_key] = infer_shard_schema(shard)
        schemas.append(cache[cache_key])
    return schemas
