"""The base layout of tables with typed columns: Parquet files and in-memory data."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from relest.io.backends.connection import Database, quote_identifier
from relest.io.column_profile import SAMPLE_ROW_COUNT
from relest.io.formats.base import Layout, ScanRequest

_INTEGER_TYPES = {"tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger", "ubigint"}


@dataclass(frozen=True)
class TypedColumn:
    sql: str
    type_id: str  # DuckDB's name for the type


def flatten_column(name: str, sql: str, duckdb_type: Any) -> Iterator[tuple[str, TypedColumn]]:
    """Yield a column by its name and, for a struct, each nested field by a name such as a.b."""
    yield name, TypedColumn(sql, duckdb_type.id)
    if duckdb_type.id == "struct":
        for field, field_type in duckdb_type.children:
            yield from flatten_column(f"{name}.{field}", f"({sql}).{quote_identifier(field)}", field_type)


class TypedLayout(Layout):
    """Converts typed values so that they equal the same values read from CSV or JSON."""

    @abstractmethod
    def get_column(self, column: str) -> TypedColumn:
        """Return the SQL expression and the type of `column`."""

    def build_value_sql(self, column: str) -> str:
        typed_column = self.get_column(column)
        sql = typed_column.sql
        match typed_column.type_id:
            case "float" | "double":
                return f"CASE WHEN NOT isnan({sql}) THEN {sql} END"
            case "list" | "array" | "struct" | "map":
                return f"to_json({sql})::VARCHAR"
            case "blob":
                return f"coalesce(try(decode({sql})), {sql}::VARCHAR)"
            case "decimal":
                return f"regexp_replace({sql}::VARCHAR, '\\.0*$', '')"
            case "timestamp with time zone":  # in UTC, so that the local time zone cannot rename a slice
                return f"make_timestamp(epoch_us({sql}))::VARCHAR || '+00'"
        return sql

    def build_number_sql(self, column: str) -> str:
        typed_column = self.get_column(column)
        if typed_column.type_id in {"double", "boolean", *_INTEGER_TYPES}:
            return f"{typed_column.sql}::DOUBLE"
        # Cast through text, so that a 32-bit 0.7 becomes 0.7 and not 0.69999999.
        return f"try_cast(({self.build_value_sql(column)})::VARCHAR AS DOUBLE)"

    def build_score_sql(self, column: str) -> str:
        typed_column = self.get_column(column)
        return typed_column.sql if typed_column.type_id == "float" else self.build_number_sql(column)

    def infer_id_type(self, column: str) -> Literal["integer", "text"]:
        return "integer" if self.get_column(column).type_id in _INTEGER_TYPES else "text"

    def read_sample(self, column: str, source_sql: str, database: Database) -> list[str]:
        """Return the first values of `column` as text, with "" for NULL."""
        scan_sql = self.build_scan_sql([source_sql], ScanRequest([column]))
        query = f"SELECT ({self.build_value_sql(column)})::VARCHAR FROM {scan_sql} LIMIT {SAMPLE_ROW_COUNT}"
        return [value or "" for (value,) in database.fetch_rows(query)]
