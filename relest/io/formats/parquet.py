"""Parquet files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from relest.exceptions import InputError
from relest.io.backends.connection import Database, ScanError, quote_identifier
from relest.io.column_profile import TableSample
from relest.io.formats.base import Format, ReaderContext, ScanRequest, Shard
from relest.io.formats.files import LocalFile
from relest.io.formats.typed_layout import TypedColumn, TypedLayout, flatten_column


@dataclass(frozen=True)
class ParquetLayout(TypedLayout):
    schema: tuple[tuple[str, TypedColumn], ...]
    source_sql: str = field(compare=False)
    database: Database = field(compare=False)

    @cached_property
    def columns(self) -> TableSample:  # type: ignore[override]
        names = [name for name, _ in self.schema]
        return TableSample(names, lambda column: self.read_sample(column, self.source_sql, self.database))

    def get_column(self, column: str) -> TypedColumn:
        return next(typed_column for name, typed_column in self.schema if name == column)

    def build_scan_sql(self, sources: Sequence[str], request: ScanRequest) -> str:
        return f"read_parquet([{', '.join(sources)}], hive_partitioning = false)"


def _is_parquet(file: LocalFile, context: ReaderContext) -> bool:
    # A CSV header may start with PAR1 too, but printable text follows it.
    return file.head_bytes.startswith(b"PAR1") and not file.head_bytes[4:8].decode("latin-1").isprintable()


def _open_parquet(file: LocalFile, context: ReaderContext) -> list[Shard]:
    database = context.workspace.database
    try:
        table = database.describe_query(f"FROM read_parquet({file.sql_path}, hive_partitioning = false)")
        ((row_count,),) = database.fetch_rows(f"SELECT num_rows FROM parquet_file_metadata({file.sql_path})")
    except ScanError as error:
        raise InputError(f"{file.name} is a truncated or corrupt Parquet file: {error}") from None
    source_names = _restore_column_names(table.columns, file, database)
    schema: list[tuple[str, TypedColumn]] = []
    for source_name, duckdb_name, duckdb_type in zip(source_names, table.columns, table.types, strict=True):
        schema += flatten_column(source_name, quote_identifier(duckdb_name), duckdb_type)
    layout = ParquetLayout(tuple(schema), file.sql_path, database)
    return [Shard(file.name, file.sql_path, layout, row_count, row_count, str(file.path))]


def _restore_column_names(names: list[str], file: LocalFile, database: Database) -> list[str]:
    """Undo DuckDB's case-insensitive deduplication, which turns Correct, correct into Correct, correct_1."""
    stems = {name: re.sub(r"_\d+$", "", name) for name in names}
    lowercase_names = set(map(str.lower, names))
    if all(stem == name or stem.lower() not in lowercase_names for name, stem in stems.items()):
        return names
    rows = database.fetch_rows(f"SELECT name FROM parquet_schema({file.sql_path})")
    stored_names = {name for (name,) in rows}
    return [name if name in stored_names else stems[name] for name in names]


PARQUET_FORMAT = Format("Parquet", _is_parquet, _open_parquet)
