"""Builds the SQL that scans the shards of a table and projects them to one column for each role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from relest.io import roles
from relest.io.backends.connection import quote_literals
from relest.io.formats.base import SPECULATION_FAILURE, Layout, ScanRequest, Shard
from relest.io.roles import ID, SUMMARY, ColumnExpression, ColumnKey, Projection

SHARD_NAME = roles.SHARD_NAME

_SPECULATION_ERROR = re.compile(rf'{SPECULATION_FAILURE}|Could not convert string "\s*\w')
_SUMMARY_TYPE = f"ENUM {roles.SUMMARY_TEXTS!r}"  # takes one byte of each row in a join


def build_text_sql(sql: str) -> str:
    """Cast an expression to text, with NULL as the empty string."""
    return f"coalesce(({sql})::VARCHAR, '')"


def build_normalized_id_sql(sql: str) -> str:
    """Cast an id to trimmed text, with 7.0 as 7 and the empty string as NULL."""
    text = f"({sql})::VARCHAR"
    # The test is far cheaper than the regular expression, and few ids pass it.
    needs_normalization = f"contains({text}, '.') OR contains({text}, ' ')"
    normalized = f"regexp_replace(trim({text}), '^(-?\\d+)\\.0$', '\\1')"
    return f"nullif(CASE WHEN {needs_normalization} THEN {normalized} ELSE {text} END, '')"


def infer_id_type(shard: Shard, projection: Projection) -> str:
    """Return the layout's type for the id column, or "text" if the projection needs the id as text."""
    expression = projection.get(ID)
    if not isinstance(expression, roles.IdentifierExpression) or expression.scope_column:
        return "text"
    if expression.column not in shard.layout.columns.names:
        return "text"
    id_type = shard.layout.infer_id_type(expression.column)
    other_expressions = (other for key, other in projection.items() if key not in (ID, SUMMARY))
    has_other_role = any(expression.column in other.columns for other in other_expressions)
    return "text" if has_other_role and id_type == "digits" else id_type


@dataclass(eq=False)
class TableScanner:
    """Builds the scan queries of one table, and remembers which scan strategies have failed."""

    shards: Sequence[Shard]
    projections: Sequence[Projection]  # one for each shard, all with the same keys
    has_integer_ids: bool  # in this table and in all that it is joined with
    is_speculative: bool = True  # see `ScanRequest`

    def build_query(self, extra_columns: Mapping[ColumnKey, str], raw_ids: bool) -> str:
        """Return the union of all shards, with `extra_columns` as text.

        `raw_ids` are cheaper to scan, but only serve a preliminary check for duplicates: they are not
        normalized, and distinct ids may compare equal.
        """
        groups: dict[object, tuple[Projection, list[Shard]]] = {}
        parses_ids = raw_ids and self.is_speculative
        for shard, role_projection in zip(self.shards, self.projections, strict=True):
            projection = {**role_projection, **_project_extra_columns(shard, extra_columns)}
            groups.setdefault((shard.layout, *projection.items()), (projection, []))[1].append(shard)
            parses_ids = parses_ids and infer_id_type(shard, projection) == "digits"
        scans = (
            _ShardScan(self, shards, projection, len(groups) > 1, raw_ids, parses_ids)
            for projection, shards in groups.values()
        )
        return " UNION ALL ".join(scan.build_query() for scan in scans)

    def fall_back(self, error_message: str) -> bool:
        """Switch to the next scan strategy after a failed query. Return whether there is one."""
        was_speculative, self.is_speculative = self.is_speculative, False
        if was_speculative and _SPECULATION_ERROR.search(error_message):
            return True  # the file itself may be well-formed
        has_fallback = any(shard.open_fallback for shard in self.shards)
        self.shards = [
            replace(shard.open_fallback(), partition=shard.partition) if shard.open_fallback else shard
            for shard in self.shards
        ]
        return was_speculative or has_fallback


def _project_extra_columns(shard: Shard, columns: Mapping[ColumnKey, str]) -> Projection:
    available = {*shard.layout.columns.names, *shard.partition, SHARD_NAME} if columns else ()
    return {
        key: ColumnExpression(name) if name in available else roles.ConstantExpression(name, "")
        for key, name in columns.items()
    }


@dataclass(frozen=True)
class _ShardScan:
    """One table function call, over shards with equal layouts and projections."""

    scanner: TableScanner
    shards: Sequence[Shard]
    projection: Projection
    is_in_union: bool  # with scans whose columns may have other types
    raw_ids: bool
    parses_ids: bool  # as numbers

    def build_query(self) -> str:
        columns = [f"{self._build_column_sql(key)} AS {key.alias}" for key in self.projection]
        table = self._layout.build_scan_sql([shard.source_sql for shard in self.shards], self._request)
        return f"SELECT {', '.join(columns)} FROM {table}"

    @property
    def _layout(self) -> Layout:
        return self.shards[0].layout

    @property
    def _request(self) -> ScanRequest:
        expressions = self.projection.values()
        columns = dict.fromkeys(column for expression in expressions for column in expression.columns)
        return ScanRequest(
            [column for column in columns if not self._is_virtual(column)],
            keep_blank_rows=any(
                isinstance(expression, roles.BlankRowExpression) for expression in expressions
            ),
            numeric_column=self.projection[ID].column if self.parses_ids else None,
            is_speculative=self.scanner.is_speculative,
        )

    def _is_virtual(self, column: str) -> bool:
        is_partition = column in self.shards[0].partition and column not in self._layout.columns.names
        return column == SHARD_NAME or is_partition

    def _build_value_sql(self, column: str) -> str:
        if not self._is_virtual(column):
            return self._layout.build_value_sql(column)
        values = (
            shard.name if column == SHARD_NAME else shard.partition.get(column, "") for shard in self.shards
        )
        return f"[{quote_literals(values)}][file_index::INTEGER + 1]"

    def _build_number_sql(self, column: str) -> str:
        if self._is_virtual(column):
            return f"try_cast({self._build_value_sql(column)} AS DOUBLE)"
        return self._layout.build_number_sql(column)

    def _build_column_sql(self, key: ColumnKey) -> str:
        expression = self.projection[key]
        column = expression.column
        if key == ID:
            if self.parses_ids:
                return self._layout.build_raw_sql(column)
            if self.scanner.has_integer_ids:
                return self._build_value_sql(column)
            if (
                self.raw_ids
                and isinstance(expression, roles.IdentifierExpression)
                and not expression.scope_column
            ):
                return f"({self._build_value_sql(column)})::VARCHAR"
            if isinstance(expression, roles.ConstantExpression):
                return "NULL::VARCHAR"
        if isinstance(expression, roles.ScoreExpression) and (self.is_in_union or self._is_virtual(column)):
            return f"nullif({self._build_number_sql(column)}, 'nan')"
        sql = self._compile_expression(expression)
        needs_cast = self.is_in_union and not isinstance(expression, roles.ProductExpression)
        return f"({sql})::VARCHAR" if needs_cast else sql

    def _compile_expression(self, expression: ColumnExpression) -> str:
        build_value_sql, build_number_sql = self._build_value_sql, self._build_number_sql
        match expression:
            case roles.ConstantExpression(text=text):
                return f"{int(text)}::TINYINT" if text else "NULL::TINYINT"
            case roles.BlankRowExpression():
                return f"CASE WHEN {self._layout.build_is_blank_sql(self._request)} THEN 1::TINYINT END"
            case roles.IdentifierExpression(column, None, missing_tokens):
                return _compile_identifier(build_value_sql(column), missing_tokens)
            case roles.IdentifierExpression(column, str(scope_column)):
                identifier = build_normalized_id_sql(build_value_sql(column))
                return f"{build_value_sql(scope_column)} || ': ' || {identifier}"
            case roles.ThresholdExpression(column, threshold):
                score = build_number_sql(column)
                return (
                    f"CASE WHEN {score} = 0 THEN '0' WHEN {score} = 1 THEN '1' WHEN NOT isnan({score}) THEN "
                    f"CASE WHEN {score} >= '{threshold!r}'::DOUBLE THEN '{roles.ABOVE_THRESHOLD}' "
                    f"ELSE '{roles.BELOW_THRESHOLD}' END ELSE ({build_value_sql(column)})::VARCHAR END"
                )
            case roles.ArgmaxExpression(labels=labels):
                scores = f"[{', '.join(build_number_sql(column) for column, _ in labels)}]"
                names = f"[{quote_literals(label for _, label in labels)}]"
                return (
                    f"CASE WHEN list_count({scores}) = {len(labels)} AND NOT isnan(list_max({scores})) "
                    f"AND list_sort({scores})[-2] < list_max({scores}) "
                    f"THEN {names}[list_position({scores}, list_max({scores}))] END"
                )
            case roles.ScoreExpression(column):
                return f"nullif({self._layout.build_score_sql(column)}, 'nan')"
            case roles.ProductExpression(powers=powers):
                product = " * ".join(
                    build_number_sql(column) if power == 1 else f"pow({build_number_sql(column)}, {power})"
                    for column, power in powers
                )
                return f"CASE WHEN {product} BETWEEN 0 AND 1e280 THEN {product} END"
            case roles.WeightCheckExpression(column):
                min_weight, max_weight = roles.WEIGHT_RANGE
                return (
                    f"CASE WHEN {build_number_sql(column)} BETWEEN {min_weight} AND {max_weight} "
                    f"THEN '{roles.VALID_WEIGHT}' ELSE '=' || {build_text_sql(build_value_sql(column))} END"
                )
            case roles.SummaryWordExpression(column):
                if (self.parses_ids or self.scanner.has_integer_ids) and column == self.projection[ID].column:
                    return f"NULL::{_SUMMARY_TYPE}"
                text = f"({build_value_sql(column)})::VARCHAR"
                # Comparing is far cheaper than changing case, and rules out numbers and most other ids.
                return (
                    f"CASE WHEN {text} < 'A' OR (strlen({text}) > 9 AND NOT prefix({text}, 'Grand')) THEN "
                    f"NULL WHEN lower({text}) IN {roles.SUMMARY_TEXTS!r} THEN lower({text})::{_SUMMARY_TYPE} "
                    "END"
                )
        return build_value_sql(expression.column)


def _compile_identifier(value: str, missing_tokens: Sequence[str]) -> str:
    normalized = build_normalized_id_sql(value)
    if not missing_tokens:
        return normalized
    when_not_missing = f"WHEN {normalized} NOT IN ({quote_literals(missing_tokens)}) THEN {normalized}"
    if any(token[:1].isdigit() for token in missing_tokens):
        return f"CASE {when_not_missing} END"
    # Most values start with a digit, and testing that is far cheaper than searching the list.
    starts_with_digit = f"({value})::VARCHAR > '/' AND ({value})::VARCHAR < ':'"
    return f"CASE WHEN {starts_with_digit} THEN {normalized} {when_not_missing} END"
