"""The DuckDB backend, for files and in-memory data."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from typing import ClassVar, Self, TypeVar

import numpy as np

from relest.counts import Factor, Ints
from relest.io.backends.base import (
    AGGREGATE_FUNCTIONS,
    GroupedCounts,
    NumberBins,
    RowGroups,
    ScoreGrid,
    get_bin_key,
    get_score_range_keys,
)
from relest.io.backends.connection import Database, ScanError, quote_literal, quote_literals
from relest.io.backends.sql_projection import TableScanner, build_normalized_id_sql, build_text_sql
from relest.io.call_scope import MAX_TRIAL_ROWS, get_current_trial
from relest.io.formats.base import Shard, translate_scan_error
from relest.io.limits import MAX_CELLS, MAX_LABELS, make_cardinality_error, make_cell_limit_error
from relest.io.roles import ID, TRIAL, ColumnExpression, ColumnKey, Projection, Role, ThresholdExpression

# Up to this many rows, every id is checked for duplicates. Above it, a fraction g of the rows is sampled.
# Duplicates that add 1% to N rows form at least N/100 pairs, so the sample holds N g²/100 pairs on average.
# With 20 expected, the probability of none is 2e-9. The fraction aims at 40, because N is an estimate.
FULL_ID_CHECK_MAX_ROWS = 1_000_000
_MIN_EXPECTED_PAIRS = 20

_MAX_JOIN_INPUTS = 4  # of one query, which holds all of its joins in memory
_CARDINALITY_SAMPLE_ROWS = 2048
_MAX_PYTHON_FACTORIZED_VALUES = 20_000  # Python encodes these in less time than DuckDB plans the queries
_LABEL_ROLES = (Role.TRUTH, Role.PRED, Role.OUTCOME, Role.SLICE, Role.STRATUM)

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class SqlRows:
    """`Rows` as a SQL query. It is built on each use, so that it can be retried with a fallback scan."""

    supports_row_groups: ClassVar[bool] = True

    database: Database
    scanners: Sequence[TableScanner]  # of the tables that the query scans
    build_query: Callable[[bool], str]  # takes the `raw_ids` of `TableScanner.build_query`
    source_columns: Mapping[ColumnKey, str]
    estimated_row_count: int
    max_row_count: int
    labels_may_be_ids: bool  # unless the sampled rows, or an earlier check, ruled that out

    @classmethod
    def from_scanner(
        cls,
        database: Database,
        scanner: TableScanner,
        source_columns: Mapping[ColumnKey, str],
        extra_columns: Mapping[ColumnKey, str],
    ) -> Self:
        """Select the scanner's projection, whose names are `source_columns`, and `extra_columns`."""
        row_count = sum(shard.estimated_row_count for shard in scanner.shards)
        max_row_count = sum(shard.max_row_count for shard in scanner.shards)
        build_query, trial = partial(scanner.build_query, extra_columns), get_current_trial()
        limit = ""
        if trial and row_count > MAX_TRIAL_ROWS:
            trial.is_truncated, limit = True, f" LIMIT {MAX_TRIAL_ROWS}"
            row_count = max_row_count = MAX_TRIAL_ROWS
        database.reserve_resources(max(row_count, max_row_count // 200))
        projection = scanner.projections[0]
        return cls(
            database,
            [scanner],
            lambda raw_ids: build_query(raw_ids) + limit,
            {**{key: source_columns[key] for key in projection}, **extra_columns},
            row_count,
            max_row_count,
            row_count > MAX_LABELS and not _has_repeated_labels(scanner.shards[0], projection),
        )

    @property
    def _query(self) -> str:
        return self.build_query(False)

    def _wrap_query(
        self,
        wrap: Callable[[str], str],
        source_columns: Mapping[ColumnKey, str] | None = None,
        *,
        allows_raw_ids: bool = False,
    ) -> Self:
        return replace(
            self,
            build_query=lambda raw_ids: wrap(self.build_query(raw_ids and allows_raw_ids)),
            source_columns=source_columns or self.source_columns,
        )

    def _run_with_fallback(self, run: Callable[[str], _Result], build_sql: Callable[[], str]) -> _Result:
        """Run one query, and rebuild and retry it while the failing tables have another scan strategy."""
        while True:
            try:
                return run(build_sql())
            except ScanError as error:
                if not self.scanners:
                    raise
                message = str(error)
            failed = [
                scanner
                for scanner in self.scanners
                if any(shard.is_named_in(message) for shard in scanner.shards)
            ]
            can_retry = [scanner.fall_back(message) for scanner in failed or self.scanners]
            if not any(can_retry):
                raise translate_scan_error(
                    message, [shard for scanner in self.scanners for shard in scanner.shards]
                )

    def _materialize_query(self, build_sql: Callable[[], str]) -> str:
        return self._run_with_fallback(self.database.materialize_query, build_sql)

    def fetch_head(self, keys: Sequence[ColumnKey], max_count: int) -> dict[ColumnKey, list[str]]:
        columns = ", ".join(f"{_build_abbreviation_sql(key.alias)} AS {key.alias}" for key in keys)
        arrays = self._run_with_fallback(
            self.database.fetch_arrays, lambda: f"SELECT {columns} FROM ({self._query}) LIMIT {max_count}"
        )
        return {key: arrays[key.alias].tolist() for key in keys}

    def sample_rows(self, skipped_count: int, fraction: float) -> Self:
        condition = f"row_index > {skipped_count} AND hash(row_index) / 2**64 < {fraction}"
        return self._wrap_query(
            lambda rows: f"FROM (SELECT *, row_number() OVER () AS row_index FROM ({rows})) WHERE {condition}"
        )

    def sample_groups(self, key: ColumnKey, row_count: int) -> Self:
        fraction = row_count / max(self.estimated_row_count, 2 * row_count)
        text = build_text_sql(key.alias)
        condition = f"{text} <> '' AND hash({text}) / 2**64 < {fraction}"
        return self._wrap_query(lambda rows: f"FROM ({rows}) WHERE {condition}")

    def filter_values(self, key: ColumnKey, texts: Collection[str], *, invert: bool = False) -> Self:
        matches = f"{build_text_sql(key.alias)} IN ({quote_literals(texts)})" if texts else "false"
        condition = f"NOT {matches}" if invert else matches
        return self._wrap_query(lambda rows: f"FROM ({rows}) WHERE {condition}", allows_raw_ids=key != ID)

    def select_columns(self, keys: Mapping[ColumnKey, ColumnKey]) -> Self:
        columns = ", ".join(f"{old.alias} AS {new.alias}" for new, old in keys.items())
        source_columns = {new: self.source_columns[old] for new, old in keys.items()}
        return self._wrap_query(lambda rows: f"SELECT {columns} FROM ({rows})", source_columns)

    def materialize_rows(self) -> Self:
        table = self._materialize_query(lambda: self._query)
        return replace(self, scanners=(), build_query=lambda raw_ids: f"FROM {table}")

    def add_row_numbers(self) -> Self:
        columns = ", ".join(key.alias for key in self.source_columns if key != ID)
        return self._wrap_query(
            lambda rows: f"SELECT {columns}, row_number() OVER () AS {ID.alias} FROM ({rows})",
            {**self.source_columns, ID: "row"},
        )

    def add_trial_numbers(self) -> Self:
        return self._wrap_query(
            lambda rows: (
                f"SELECT * EXCLUDE (row_index), row_number() OVER (PARTITION BY {ID.alias} ORDER BY "
                f"row_index) AS {TRIAL.alias} FROM (SELECT *, row_number() OVER () AS row_index FROM "
                f"({rows}))"
            ),
            {**self.source_columns, TRIAL: ""},
        )

    def add_score_bins(self, score_key: ColumnKey, grids: Sequence[ScoreGrid]) -> Self:
        range_keys = get_score_range_keys(score_key)
        columns = {key: score_key.alias for key in range_keys if key not in self.source_columns}
        for index, grid in enumerate(grids):
            sql = _build_score_bin_sql(f"{score_key.alias}::DOUBLE", grid.bits)
            if index:
                parent_bins = ", ".join(f"'{number!r}'::DOUBLE" for number in grid.parent_bins)
                sql = f"CASE WHEN {get_bin_key(index - 1).alias} IN ({parent_bins}) THEN {sql} END"
            columns[get_bin_key(index)] = sql
        selection = ", ".join(f"{sql} AS {key.alias}" for key, sql in columns.items())
        return self._wrap_query(
            lambda rows: f"SELECT *, {selection} FROM ({rows})",
            {**self.source_columns, **dict.fromkeys(columns, "")},
            allows_raw_ids=True,
        )

    def add_numbers(self, key: ColumnKey, number_key: ColumnKey, *, decimal_comma: bool) -> Self:
        number = _build_number_sql(key.alias, decimal_comma)
        return self._wrap_query(
            lambda rows: f"SELECT *, {number} AS {number_key.alias} FROM ({rows})",
            {**self.source_columns, number_key: self.source_columns[key]},
            allows_raw_ids=True,
        )

    def bin_numbers(
        self, key: ColumnKey, binned_key: ColumnKey, bins: NumberBins, *, decimal_comma: bool
    ) -> Self:
        operator = "<=" if bins.is_right_closed else "<"
        cases = " ".join(
            f"WHEN number {operator} '{edge!r}'::DOUBLE THEN {quote_literal(label)}"
            for edge, label in zip(bins.edges, bins.labels, strict=False)
        )
        last_case = f"WHEN number IS NOT NULL THEN {quote_literal(bins.labels[-1])}"
        label = f"CASE {cases} {last_case} ELSE {key.alias}::VARCHAR END AS {binned_key.alias}"
        excluded = f"number, {key.alias}" if key == binned_key else "number"
        number = _build_number_sql(key.alias, decimal_comma)
        return self._wrap_query(
            lambda rows: (
                f"SELECT * EXCLUDE ({excluded}), {label} FROM (SELECT *, {number} AS number FROM ({rows}))"
            ),
            {**self.source_columns, binned_key: self.source_columns[key]},
            allows_raw_ids=True,
        )

    def select_distinct_ids(self, marker_key: ColumnKey) -> Self:
        return self._wrap_query(
            lambda rows: f"SELECT DISTINCT {ID.alias}, 1::TINYINT AS {marker_key.alias} FROM ({rows})",
            {ID: self.source_columns[ID], marker_key: ""},
        )

    def mask_agreements(self, keys: Sequence[ColumnKey]) -> Self:
        texts = ", ".join(f"{key.alias}::VARCHAR" for key in keys)
        columns = ", ".join(
            f"CASE WHEN least({texts}) <> greatest({texts}) THEN {key.alias} END AS {key.alias}"
            for key in keys
        )
        return self._wrap_query(lambda rows: f"SELECT * REPLACE ({columns}) FROM ({rows})")

    def find_duplicate_id(self, across: ColumnKey | None = None) -> str | None:
        is_duplicate = f"min({across.alias}) <> max({across.alias})" if across else "count(*) > 1"
        table = self._materialize_query(
            lambda: (
                f"SELECT min({ID.alias}::VARCHAR) FROM (SELECT {ID.alias} FROM ({self._query}) "
                f"WHERE {ID.alias} IS NOT NULL GROUP BY ALL HAVING {is_duplicate})"
            )
        )
        duplicate_id: str | None = self.database.fetch_rows(f"FROM {table}")[0][0]
        return duplicate_id

    def join(self, other_inputs: Sequence[Self]) -> Self:
        inputs = [self, *other_inputs]
        for rows in inputs:
            rows._validate_cardinality(list(rows.source_columns))
        self.database.reserve_resources(sum(rows.estimated_row_count for rows in inputs))
        while len(inputs) > _MAX_JOIN_INPUTS:
            starts = range(0, len(inputs), _MAX_JOIN_INPUTS)
            batches = [inputs[start : start + _MAX_JOIN_INPUTS] for start in starts]
            inputs = [first.join(rest).materialize_rows() for first, *rest in batches]
        return reduce(lambda left, right: left._join_pair(right), inputs)

    def _join_pair(self, other: Self) -> Self:
        has_trials = TRIAL in self.source_columns and TRIAL in other.source_columns
        join_keys = f"{ID.alias}, {TRIAL.alias}" if has_trials else ID.alias
        # Only duplicate ids can exceed this. The LIMIT stops the blow-up, and the id check reports them.
        max_row_count = self.max_row_count + other.max_row_count
        return replace(
            self,
            scanners=[
                *self.scanners,
                *(scanner for scanner in other.scanners if scanner not in self.scanners),
            ],
            build_query=lambda raw_ids: (
                f"FROM ({self._query}) a FULL JOIN ({other._query}) b USING ({join_keys}) LIMIT "
                f"{max_row_count}"
            ),
            source_columns={**other.source_columns, **self.source_columns},
            estimated_row_count=max(self.estimated_row_count, other.estimated_row_count),
            max_row_count=max_row_count,
            labels_may_be_ids=False,
        )

    def aggregate(
        self,
        keys: Sequence[ColumnKey],
        *,
        check_ids: bool = False,
        fetch_identifiers: bool = True,
        row_group_key: ColumnKey | None = None,
    ) -> GroupedCounts:
        self._validate_cardinality(keys)
        group_keys = [key for key in keys if key.role.value.aggregation not in AGGREGATE_FUNCTIONS]
        columns = [*(key.alias for key in group_keys), "count(*) AS n"]
        for key in keys:
            function = key.role.value.aggregation
            if function == "sum":
                self.database.execute("SET threads = 1")  # makes the order of summation deterministic
            if function in AGGREGATE_FUNCTIONS:
                columns.append(f"{'fsum' if function == 'sum' else function}({key.alias}) AS {key.alias}")
        id_fraction = 1.0
        if self.estimated_row_count > FULL_ID_CHECK_MAX_ROWS:
            id_fraction = math.sqrt(200 * _MIN_EXPECTED_PAIRS / self.estimated_row_count)
        if check_ids:
            columns.append(f"list({ID.alias}) FILTER ({_build_id_sample_sql(id_fraction)}) AS ids")
        if row_group_key:  # two lists, because 32-bit codes halve the memory
            columns.append(f"list(try_cast(code AS INTEGER)) FILTER (code < {2**31}) AS codes_32")
            columns.append(f"list(code) FILTER (code >= {2**31}) AS codes_64")

        def build_sql() -> str:
            rows = self.build_query(ID not in (*keys, row_group_key))
            rows = _add_value_codes(rows, row_group_key) if row_group_key else rows
            return f"SELECT {', '.join(columns)} FROM ({rows}) GROUP BY ALL"

        table = self._materialize_query(build_sql)
        grouped = self._fetch_cells(table, keys, fetch_identifiers)
        return replace(
            grouped,
            ids_may_repeat=check_ids and not self._has_unique_ids(table, int(grouped.n.sum()), id_fraction),
            find_ids=partial(self._find_ids, table, group_keys),
            find_rows=partial(self._find_rows, table, group_keys),
            load_row_groups=partial(self._load_row_groups, table, row_group_key) if row_group_key else None,
        )

    def _validate_cardinality(self, keys: Sequence[ColumnKey]) -> None:
        """Reject an id that is used as a label, before grouping by it exhausts the memory."""
        high_cardinality_keys = [key for key in keys if key.role in _LABEL_ROLES and self.labels_may_be_ids]
        for row_count, max_count in (
            (_CARDINALITY_SAMPLE_ROWS, _CARDINALITY_SAMPLE_ROWS * 0.9),
            (int(MAX_LABELS * 1.2), MAX_LABELS),
        ):
            if not high_cardinality_keys:
                return
            counts = self._count_distinct_values(high_cardinality_keys, row_count)
            high_cardinality_keys = [key for key, count in counts.items() if count > max_count]
        if high_cardinality_keys:
            raise make_cardinality_error(self.source_columns[high_cardinality_keys[0]])

    def _count_distinct_values(self, keys: Sequence[ColumnKey], row_count: int) -> dict[ColumnKey, int]:
        columns = ", ".join(f"count(DISTINCT {key.alias})" for key in keys)
        (counts,) = self._run_with_fallback(
            self.database.fetch_rows,
            lambda: f"SELECT {columns} FROM (FROM ({self._query}) LIMIT {row_count})",
        )
        return dict(zip(keys, counts, strict=True))

    def _fetch_cells(self, table: str, keys: Sequence[ColumnKey], fetch_identifiers: bool) -> GroupedCounts:
        ((cell_count,),) = self.database.fetch_rows(f"SELECT count(*) FROM {table}")
        if cell_count > MAX_CELLS:
            raise make_cell_limit_error()
        text_keys = [key for key in keys if key.role.is_text]
        number_keys = [key for key in keys if not key.role.is_text]
        is_small = cell_count * len(text_keys) <= _MAX_PYTHON_FACTORIZED_VALUES
        columns = ["n", *(f"{_build_double_sql(key.alias)} AS {key.alias}" for key in number_keys)]
        columns += [f"{build_text_sql(key.alias)} AS {key.alias}" for key in text_keys if is_small]
        arrays = self.database.fetch_arrays(f"SELECT {', '.join(columns)} FROM {table}")
        if is_small:
            texts = {key: Factor.from_texts(arrays[key.alias].tolist()) for key in text_keys}
        else:
            texts = {key: self._fetch_factor(table, key, cell_count, fetch_identifiers) for key in text_keys}
        numbers = {key: np.asarray(arrays[key.alias]) for key in number_keys}
        return GroupedCounts(texts, numbers, arrays["n"], np.arange(cell_count))

    def _fetch_factor(self, table: str, key: ColumnKey, cell_count: int, fetch_identifiers: bool) -> Factor:
        database, text = self.database, build_text_sql(key.alias)
        names = database.materialize_query(f"SELECT DISTINCT {text} AS name FROM {table} ORDER BY name")
        ((name_count, first_name),) = database.fetch_rows(f"SELECT count(*), min(name) FROM {names}")
        is_identifier = key.role.value.aggregation == "identity"
        if name_count > MAX_LABELS and not is_identifier:
            raise make_cardinality_error(self.source_columns[key])
        codes = np.zeros(cell_count, np.int32)
        if name_count > 1:
            arrays = database.fetch_arrays(
                "SELECT cells.rowid::INTEGER AS cell_id, names.rowid::INTEGER AS code "
                f"FROM {table} cells JOIN {names} names ON {text} = name"
            )
            codes[arrays["cell_id"]] = arrays["code"]
        if is_identifier and not fetch_identifiers:
            return Factor([first_name, *["?"] * (name_count - 1)], codes)
        return Factor(database.fetch_arrays(f"FROM {names}")["name"].tolist(), codes)

    def _has_unique_ids(self, table: str, row_count: int, fraction: float) -> bool:
        """Return whether the sampled ids are distinct, and numerous enough to be conclusive."""
        expected_pairs = row_count * fraction**2 / 100
        if fraction < 1 and (row_count <= FULL_ID_CHECK_MAX_ROWS or expected_pairs < _MIN_EXPECTED_PAIRS):
            return False  # the row count was overestimated
        query = f"SELECT unnest(ids) AS id FROM {table}"
        if self.database.describe_query(query).types[0].id != "varchar":  # NumPy sorts numbers faster
            ids = np.sort(self.database.fetch_arrays(f"FROM ({query}) WHERE id IS NOT NULL")["id"])
            return bool((ids[1:] > ids[:-1]).all())
        normalized = build_normalized_id_sql("id")
        ((is_unique,),) = self.database.fetch_rows(
            f"SELECT count({normalized}) = count(DISTINCT {normalized}) FROM ({query})"
        )
        return bool(is_unique)

    def _find_ids(
        self, table: str, keys: Sequence[ColumnKey], cell_ids: Ints, max_count: int | None
    ) -> Iterator[tuple[str, int]]:
        cells = self._build_cell_join_sql(table, keys, cell_ids)
        limit = f"LIMIT {max_count}" if max_count else ""
        result = self._materialize_query(
            lambda: (
                f"SELECT {build_text_sql('items.' + ID.alias)} AS item_id, cell_id FROM ({self._query}) "
                f"items JOIN {cells} ORDER BY length(item_id), item_id, cell_id "
                f"{limit}"
            )
        )
        return self.database.stream_rows(f"FROM {result}")

    def _find_rows(
        self, table: str, keys: Sequence[ColumnKey], cell_ids: Ints, selected_keys: Sequence[ColumnKey]
    ) -> Iterator[tuple[str, ...]]:
        cells = self._build_cell_join_sql(table, keys, cell_ids)
        columns = ", ".join(f"{build_text_sql('items.' + key.alias)} AS {key.alias}" for key in selected_keys)
        result = self._materialize_query(
            lambda: (
                f"SELECT {columns} FROM (SELECT *, row_number() OVER () AS row_index FROM ({self._query})) "
                f"items SEMI JOIN {cells} ORDER BY row_index"
            )
        )
        return self.database.stream_rows(f"FROM {result}")

    def _build_cell_join_sql(self, table: str, keys: Sequence[ColumnKey], cell_ids: Ints) -> str:
        """Return what follows JOIN to match the rows, named `items`, with the cells `cell_ids` of `table`."""
        requested = self.database.register_table({"cell_id": np.ascontiguousarray(cell_ids)})
        cells = f"SELECT rowid AS cell_id, * FROM {table} WHERE rowid IN (FROM {requested})"
        condition = " AND ".join(f"items.{key.alias} IS NOT DISTINCT FROM cells.{key.alias}" for key in keys)
        return f"({cells}) cells ON {condition}"

    def _load_row_groups(self, table: str, key: ColumnKey) -> RowGroups:
        cell_ids, codes = self._fetch_row_codes(table)
        group_ids, distinct_codes = _factorize_in_place(codes)

        def find_values(requested_ids: Ints, max_count: int | None) -> Iterator[tuple[str, int]]:
            requested = self.database.register_table(
                {"code": distinct_codes[requested_ids], "group_id": np.ascontiguousarray(requested_ids)}
            )
            rows = _add_value_codes(self._query, key)
            values = f"SELECT DISTINCT text, group_id FROM ({rows}) JOIN {requested} USING (code)"
            return islice(
                self.database.stream_rows(f"FROM ({values}) ORDER BY length(text), text"), max_count
            )

        missing_group_id = 0 if distinct_codes[0] == -1 else None
        return RowGroups(cell_ids, group_ids, len(distinct_codes), missing_group_id, find_values)

    def _fetch_row_codes(self, table: str) -> tuple[Ints, Ints]:
        """Return each row's cell id and value code."""
        parts = []
        for column in ("codes_32", "codes_64"):
            lengths = self.database.fetch_arrays(f"SELECT coalesce(len({column}), 0) AS n FROM {table}")["n"]
            if lengths.any():
                codes = self.database.fetch_arrays(f"SELECT unnest({column}) AS code FROM {table}")["code"]
                cell_ids: Ints = np.arange(len(lengths)).astype(np.min_scalar_type(-len(lengths) - 1))
                parts.append((np.repeat(cell_ids, lengths), codes))
        if len(parts) == 1:
            return parts[0]
        cell_ids, codes = map(np.concatenate, zip(*parts, strict=True))
        return cell_ids, codes


def _has_repeated_labels(shard: Shard, projection: Projection) -> bool:
    """Return whether the sampled rows show that no label column is an id."""
    sample = shard.layout.columns
    for key, expression in projection.items():
        if key.role in _LABEL_ROLES and type(expression) in (ColumnExpression, ThresholdExpression):
            values = sample.read_raw_values(expression.column) if expression.column in sample.names else ()
            if 2 * len(set(values)) >= len(values):
                return False
    return True


def _add_value_codes(query: str, key: ColumnKey) -> str:
    """Add the `text` of column `key` and its `code`: −1 if empty, an integer itself, else 63 bits of its MD5.

    Among ten million texts, two codes collide in 1 run of 180,000. That would merge two clusters, or send two
    ids to the exact check for duplicates.
    """
    return (
        "SELECT *, CASE WHEN text = '' THEN -1 "
        "WHEN text > '/' AND try_cast(text AS BIGINT)::VARCHAR = text THEN text::BIGINT "
        "ELSE (md5_number(text) >> 65)::BIGINT END AS code "
        f"FROM (SELECT *, {build_text_sql(key.alias)} AS text FROM ({query}))"
    )


def _factorize_in_place(values: Ints) -> tuple[Ints, Ints]:
    """Return each value's index among the distinct values, and those values. May overwrite `values`."""
    minimum, maximum = int(values.min()), int(values.max())
    if maximum - minimum > 4 * len(values):
        distinct, indices = np.unique(values, return_inverse=True)
        return indices.astype(np.int32), distinct
    values -= minimum  # the range is dense, so a lookup table is faster than sorting
    is_present = np.zeros(maximum - minimum + 1, bool)
    is_present[values] = True
    return (np.cumsum(is_present, dtype=np.int32) - 1)[values], np.flatnonzero(is_present) + minimum


def _build_abbreviation_sql(sql: str) -> str:
    """Replace the end of a long text by its digest, which bounds the memory of a sample."""
    text = build_text_sql(sql)
    return f"CASE WHEN strlen({text}) > 200 THEN left({text}, 80) || md5({text}) ELSE {text} END"


def _build_double_sql(sql: str) -> str:
    """Cast a FLOAT through text, so that 0.7 does not become 0.69999999. NULL becomes NaN."""
    number = f"CASE WHEN typeof({sql}) = 'FLOAT' THEN {sql}::VARCHAR::DOUBLE ELSE {sql}::DOUBLE END"
    return f"coalesce({number}, 'nan'::DOUBLE)"


def _build_number_sql(sql: str, decimal_comma: bool) -> str:
    """Parse a column of any type, with NULL for all but numbers. Only a DOUBLE skips the exact text."""
    text = f"replace({sql}::VARCHAR, ',', '.')" if decimal_comma else f"{sql}::VARCHAR"
    number = f"if(typeof({sql}) = 'DOUBLE', try_cast({sql} AS DOUBLE), try_cast({text} AS DOUBLE))"
    return f"nullif({number}, 'nan')"


def _build_score_bin_sql(score: str, bits: int) -> str:
    return (
        f"CASE WHEN {score} > 0 AND {score} < 1 THEN floor(ln({score} / (1 - {score})) * {2**bits}) "
        f"WHEN {score} < 0 THEN floor(ln(-{score}) * -{2**bits}) + 0.25 "
        f"WHEN {score} > 1 THEN floor(ln({score}) * {2**bits}) + 0.5 ELSE {score} + 0.75 END"
    )


def _build_id_sample_sql(fraction: float) -> str:
    """Sample rows at random, and ids by hash: the hash finds most isolated duplicates deterministically."""
    if fraction >= 1:
        return "true"
    return f"hash({ID.alias}) < {int(fraction * 2**64)}::UBIGINT OR random() < {fraction}"
