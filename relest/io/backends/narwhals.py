"""The narwhals backend, for Spark, Dask and other lazy frames. Only aggregates leave the frame's engine."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, partial, reduce
from operator import mul
from typing import Any, ClassVar, Self

import narwhals as nw
import numpy as np

from relest.counts import Factor, Ints
from relest.exceptions import InputError, quote_text
from relest.io import roles
from relest.io.backends.base import (
    AGGREGATE_FUNCTIONS,
    GroupedCounts,
    NumberBins,
    ScoreGrid,
    get_bin_key,
    get_score_range_keys,
)
from relest.io.call_scope import MAX_TRIAL_ROWS, get_current_trial
from relest.io.column_profile import SAMPLE_ROW_COUNT, TableSample
from relest.io.limits import MAX_CELLS, MAX_LABELS, make_cardinality_error, make_cell_limit_error
from relest.io.roles import ID, ColumnExpression, ColumnKey, Projection


def wrap_lazy_frame(data: Any) -> Any:
    """Return `data` as a narwhals LazyFrame with string column names, or None if it is not a lazy frame."""
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise InputError("The dataframe has two columns of one name. Rename one.") from None
    if not isinstance(frame, nw.LazyFrame):
        return None
    if trial := get_current_trial():
        frame = frame.head(MAX_TRIAL_ROWS)
        trial.is_truncated |= _collect_frame(frame.select(nw.len())).item() == MAX_TRIAL_ROWS
    return frame.rename({name: str(name) for name in frame.collect_schema().names() if name != str(name)})


def sample_frame(frame: Any) -> TableSample:
    """Return the frame's columns. Its first rows are collected on first use."""
    collect_head = cache(lambda: _collect_frame(frame.head(SAMPLE_ROW_COUNT)))
    return TableSample(frame.collect_schema().names(), lambda column: _format_values(collect_head()[column]))


@dataclass(frozen=True)
class FrameRows:
    """`Rows` as a narwhals LazyFrame."""

    supports_row_groups: ClassVar[bool] = False

    frame: Any
    source_columns: Mapping[ColumnKey, str]
    # The typed values behind each text that `aggregate` has returned, which `filter_values` compares with.
    value_cache: dict[ColumnKey, dict[str, set[Any]]]
    estimated_row_count: float = np.inf  # counting would take an extra pass

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        projection: Projection,
        value_cache: dict[ColumnKey, dict[str, set[Any]]],
        extra_columns: Mapping[ColumnKey, str],
    ) -> Self:
        """Select `projection` and `extra_columns`. All selections of one frame share a `value_cache`."""
        schema = frame.collect_schema()
        projection = {
            **projection,
            **{
                key: roles.ConstantExpression(name, "")
                if schema[name].is_nested()
                else ColumnExpression(name)
                for key, name in extra_columns.items()
            },
        }
        columns = [
            _compile_expression(expression, schema).alias(key.alias) for key, expression in projection.items()
        ]
        source_columns = {key: expression.column for key, expression in projection.items()}
        return cls(frame.select(columns), source_columns, value_cache)

    def fetch_head(self, keys: Sequence[ColumnKey], max_count: int) -> dict[ColumnKey, list[str]]:
        frame = self.frame.select([key.alias for key in keys])
        head = _collect_frame(frame.head(max_count))
        return {key: _format_values(head[key.alias]) for key in keys}

    def sample_rows(self, skipped_count: int, fraction: float) -> Self:
        raise InputError("The rows of a lazy frame have no row numbers to sample by.")

    def sample_groups(self, key: ColumnKey, row_count: int) -> Self:
        # With groups of up to 40 rows, a head of 4 × `row_count` rows holds every group in full.
        values = self.frame.select(key.alias).drop_nulls().unique().head(row_count // 10)
        return replace(self, frame=self.frame.join(values, on=key.alias, how="semi"))

    def filter_values(self, key: ColumnKey, texts: Collection[str], *, invert: bool = False) -> Self:
        column, values_by_text = nw.col(key.alias), self.value_cache.get(key, {})
        values = [value for text in texts if text for value in values_by_text.get(text, [text])]
        matches = column.is_in(values).fill_null(False) if values else column.is_null() & False
        if "" in texts:
            matches = matches | column.is_null()
            dtype = self.frame.collect_schema()[key.alias]
            if dtype.is_float() or dtype == nw.String:
                matches = matches | (column.is_nan() if dtype.is_float() else column == "").fill_null(False)
        return replace(self, frame=self.frame.filter(~matches if invert else matches))

    def select_columns(self, keys: Mapping[ColumnKey, ColumnKey]) -> Self:
        frame = self.frame.select([nw.col(old.alias).alias(new.alias) for new, old in keys.items()])
        source_columns = {new: self.source_columns[old] for new, old in keys.items()}
        return replace(self, frame=frame, source_columns=source_columns, value_cache={})

    def materialize_rows(self) -> Self:
        return self

    def add_row_numbers(self) -> Self:
        raise InputError("The rows of a lazy frame have no order to pair by. Name an id column.")

    def add_trial_numbers(self) -> Self:
        if self.find_duplicate_id() is not None:
            raise InputError(
                "The rows of a lazy frame have no order, so the trials of an id cannot be paired. Collect "
                "the frame, or give each trial a unique id."
            )
        return self

    def add_score_bins(self, score_key: ColumnKey, grids: Sequence[ScoreGrid]) -> Self:
        frame, score = self.frame, nw.col(score_key.alias)
        columns = {key: score for key in get_score_range_keys(score_key) if key not in self.source_columns}
        for index, grid in enumerate(grids):
            score_bin = _compile_score_bin(score, grid.bits)
            if index:
                score_bin = nw.when(nw.col(get_bin_key(index - 1).alias).is_in(grid.parent_bins)).then(
                    score_bin
                )
            columns[get_bin_key(index)] = score_bin
        for key, column in columns.items():  # separately, because each grid refers to the previous one
            frame = frame.with_columns(column.alias(key.alias))
        return replace(
            self, frame=frame, source_columns={**self.source_columns, **dict.fromkeys(columns, "")}
        )

    def add_numbers(self, key: ColumnKey, number_key: ColumnKey, *, decimal_comma: bool) -> Self:
        frame = self.frame.with_columns(self._compile_numbers(key).alias(number_key.alias))
        return replace(self, frame=frame, source_columns={**self.source_columns, number_key: ""})

    def bin_numbers(
        self, key: ColumnKey, binned_key: ColumnKey, bins: NumberBins, *, decimal_comma: bool
    ) -> Self:
        number, is_single = self._compile_numbers(key), self.frame.collect_schema()[key.alias] == nw.Float32
        edges = [float(np.float32(edge)) if is_single else edge for edge in bins.edges]
        conditions = [number <= edge if bins.is_right_closed else number < edge for edge in edges]
        label = _compile_cases(*zip([*conditions, ~number.is_null()], bins.labels, strict=True))
        if self.frame.collect_schema()[key.alias] == nw.String:
            label = nw.when(number.is_null()).then(nw.col(key.alias)).otherwise(label)
        return replace(
            self,
            frame=self.frame.with_columns(label.alias(binned_key.alias)),
            source_columns={**self.source_columns, binned_key: self.source_columns[key]},
        )

    def _compile_numbers(self, key: ColumnKey) -> Any:
        if self.frame.collect_schema()[key.alias] == nw.String:  # an engine's cast fails on other text
            text = nw.col(key.alias).fill_null("").str.strip_chars(" ")
            is_number = text.str.contains(r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$")
            return nw.when(is_number).then(
                nw.when(is_number).then(text).otherwise(nw.lit("0")).cast(nw.Float64)
            )
        return _compile_number(key.alias, self.frame.collect_schema(), self.source_columns[key])

    def select_distinct_ids(self, marker_key: ColumnKey) -> Self:
        frame = self.frame.select(ID.alias).unique().with_columns(nw.lit("1").alias(marker_key.alias))
        return replace(self, frame=frame, source_columns={ID: self.source_columns[ID], marker_key: ""})

    def mask_agreements(self, keys: Sequence[ColumnKey]) -> Self:
        dtypes = {self.frame.collect_schema()[key.alias] for key in keys}
        columns = [nw.col(key.alias) for key in keys]
        if len(dtypes) > 1:
            common_dtype = nw.Float64 if all(dtype.is_numeric() for dtype in dtypes) else nw.String
            columns = [column.cast(common_dtype) for column in columns]
        differences = (~column.is_null() & (column != nw.coalesce(*columns)) for column in columns)
        has_conflict = nw.any_horizontal(*differences, ignore_nulls=True)
        masked = (nw.when(has_conflict).then(nw.col(key.alias)).alias(key.alias) for key in keys)
        return replace(self, frame=self.frame.with_columns(*masked))

    def find_duplicate_id(self, across: ColumnKey | None = None) -> str | None:
        rows = self.frame.select(ID.alias, *([across.alias] if across else [])).drop_nulls()
        counts = (rows.unique() if across else rows).group_by(ID.alias).agg(nw.len().alias("n"))
        return next(iter(_collect_min_id(counts.filter(nw.col("n") > 1))), None) or None

    def join(self, other_inputs: Sequence[Self]) -> Self:
        frame, source_columns, right_id = self.frame, self.source_columns, ID.alias + "_right"
        for other in other_inputs:
            if other.frame.implementation != frame.implementation:
                raise InputError("Lazy frames that are paired must come from the same library.")
            frame = frame.join(other.frame, on=ID.alias, how="full", suffix="_right")
            frame = frame.with_columns(nw.coalesce(ID.alias, right_id).alias(ID.alias)).drop(right_id)
            source_columns = {**other.source_columns, **source_columns}
        return replace(self, frame=frame, source_columns=source_columns)

    def aggregate(
        self,
        keys: Sequence[ColumnKey],
        *,
        check_ids: bool = False,
        fetch_identifiers: bool = True,
        row_group_key: ColumnKey | None = None,
    ) -> GroupedCounts:
        group_columns, aggregates = [], [nw.len().alias("n")]
        for key in keys:
            function = key.role.value.aggregation
            if function in AGGREGATE_FUNCTIONS:
                aggregates.append(getattr(nw.col(key.alias), str(function))())
            else:
                group_columns.append(key.alias)
        frame = self.frame.group_by(*group_columns, drop_null_keys=False).agg(*aggregates)
        cells = _collect_frame(frame if frame.implementation.is_dask() else frame.head(MAX_CELLS + 1))
        if len(cells) > MAX_CELLS:
            raise make_cell_limit_error()
        texts = {key: self._factorize_column(key, cells[key.alias]) for key in keys if key.role.is_text}
        numbers = {key: np.array(cells[key.alias].to_list(), float) for key in keys if not key.role.is_text}
        n = np.array(cells["n"].to_list(), np.int64)
        return GroupedCounts(texts, numbers, n, np.arange(len(n)), check_ids, partial(self._find_ids, texts))

    def _factorize_column(self, key: ColumnKey, series: Any) -> Factor:
        texts = _format_values(series)
        factor = Factor.from_texts(texts)
        if key.role.value.aggregation != "identity":
            if len(factor.names) > MAX_LABELS:
                raise make_cardinality_error(self.source_columns[key])
            values_by_text = self.value_cache[key] = {}
            for text, value in zip(texts, series.to_list(), strict=True):
                values_by_text.setdefault(text, set()).add(value)
        return factor

    def _find_ids(
        self, texts: Mapping[ColumnKey, Factor], cell_ids: Ints, max_count: int | None
    ) -> Iterator[tuple[str, int]]:
        """Yield one id for each cell, at the cost of one query each."""
        if max_count is None:
            raise InputError("Flipped items are not listed from a lazy frame. Collect it, or filter it.")
        for cell_id in cell_ids[:max_count].tolist():
            rows = self
            for key, factor in texts.items():
                rows = rows.filter_values(key, [factor.names[factor.codes[cell_id]]])
            for item_id in _collect_min_id(rows.frame):
                yield item_id, cell_id


def _collect_frame(frame: Any) -> Any:
    try:
        return frame.collect()
    except nw.exceptions.NarwhalsError as error:
        raise InputError(f"The dataframe could not be counted: {error}") from None


def _collect_min_id(frame: Any) -> list[str]:
    return _format_values(_collect_frame(frame.select(nw.col(ID.alias).min()))[ID.alias])


def _format_values(series: Any) -> list[str]:
    """Convert a series to the texts that DuckDB gives for the same values."""
    null_mask, values = series.is_null().to_list(), series.to_list()
    if series.dtype == nw.Float32:  # the shortest text of a 32-bit 0.7 is 0.7, not 0.699999988079071
        values = [
            None if is_null else float(str(np.float32(value)))
            for value, is_null in zip(values, null_mask, strict=True)
        ]
    return ["" if is_null else _format_value(value) for value, is_null in zip(values, null_mask, strict=True)]


def _format_value(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Decimal):
        return str(int(value)) if value == value.to_integral_value() else f"{value:f}"
    if isinstance(value, bool):
        return str(value).lower()
    return "" if isinstance(value, float) and np.isnan(value) else str(value)


def _compile_expression(expression: ColumnExpression, schema: Any) -> Any:
    match expression:
        case roles.ConstantExpression(text=text):
            return nw.lit(text)
        case roles.BlankRowExpression():
            return nw.lit("")
        case roles.IdentifierExpression(column, str(scope_column)):
            parts = (_compile_identifier(name, schema) for name in (scope_column, column))
            return nw.concat_str(*parts, separator=": ")
        case roles.IdentifierExpression(column, missing_tokens=missing_tokens):
            text = _compile_identifier(column, schema)
            return nw.when(~text.is_in(list(missing_tokens))).then(text) if missing_tokens else text
        case roles.ThresholdExpression(column, threshold):
            score = _compile_number(column, schema)
            threshold = float(np.float32(threshold)) if schema[column] == nw.Float32 else threshold
            return _compile_cases(
                (score == 0, "0"),
                (score == 1, "1"),
                (score >= threshold, roles.ABOVE_THRESHOLD),
                (score < threshold, roles.BELOW_THRESHOLD),
            )
        case roles.ArgmaxExpression(labels=labels):
            scores = [_compile_number(column, schema) for column, _ in labels]
            has_null = nw.any_horizontal(*(score.is_null() for score in scores), ignore_nulls=True)
            max_masks = [score == nw.max_horizontal(*scores) for score in scores]
            has_tie = nw.sum_horizontal(*(mask.fill_null(False).cast(nw.Int32) for mask in max_masks)) > 1
            label_cases = zip(max_masks, (label for _, label in labels), strict=True)
            return _compile_cases((has_null | has_tie, ""), *label_cases)
        case roles.ScoreExpression(column):
            return _compile_number(column, schema)
        case roles.ProductExpression(powers=powers):
            return reduce(mul, (_compile_number(column, schema) ** power for column, power in powers))
        case roles.WeightCheckExpression(column):
            weight = _compile_number(column, schema)
            is_valid = weight.is_between(*roles.WEIGHT_RANGE)
            return _compile_cases(
                (is_valid, roles.VALID_WEIGHT),
                (weight == 0, "=0"),
                (weight.is_null(), "="),
                (~is_valid, "=a number out of range"),
            )
        case roles.SummaryWordExpression(column):
            if schema[column] != nw.String:
                return nw.lit("")
            return nw.when(nw.col(column).str.to_lowercase().is_in(roles.SUMMARY_TEXTS)).then(nw.col(column))
    if schema[expression.column].is_nested():
        raise InputError(
            f"Column {quote_text(expression.column)} of a lazy frame holds lists or structs. Collect it "
            "first."
        )
    return nw.col(expression.column)


def _compile_cases(*cases: tuple[Any, str]) -> Any:
    """Return the text of the first (condition, text) pair whose condition holds, or else ""."""
    result = nw.lit("")
    for condition, text in reversed(cases):
        result = nw.when(condition).then(nw.lit(text)).otherwise(result)
    return result


def _compile_number(column: str, schema: Any, source_name: str = "") -> Any:
    if not (schema[column].is_numeric() or schema[column] == nw.Boolean):
        raise InputError(
            f"Column {quote_text(source_name or column)} must hold numbers, not {schema[column]}. "
            "Cast it first."
        )
    number = nw.col(column).cast(nw.Float64)
    return nw.when(~number.is_null() & ~number.is_nan()).then(number)


def _compile_identifier(column: str, schema: Any) -> Any:
    if schema[column].is_float():  # Spark would write 1.0E7
        number = _compile_number(column, schema)
        is_integer = (number == number.round(0)) & (number.abs() < 2**53)
        integer_text = nw.when(is_integer).then(number).otherwise(0.0).cast(nw.Int64).cast(nw.String)
        text = nw.when(is_integer).then(integer_text).otherwise(number.cast(nw.String))
        return nw.when(~number.is_null()).then(text)
    text = nw.col(column).cast(nw.String).str.strip_chars(" ")
    text = nw.when(text.str.contains(r"^-?\d+\.0$")).then(text.str.replace_all(r"\.0$", "")).otherwise(text)
    return nw.when(~nw.col(column).is_null() & (text != "")).then(text)


def _compile_score_bin(score: Any, bits: int) -> Any:
    is_inside, is_outside = (score > 0) & (score < 1), (score < 0) | (score > 1)
    # Some engines evaluate every branch, so the logarithm's argument is always made positive.
    odds = score / nw.when(is_inside).then(1 - score).otherwise(1.0)
    magnitude = nw.when(is_inside | is_outside).then(odds.abs()).otherwise(1.0)
    scaled = magnitude.log() * nw.when(score < 0).then(-1.0).otherwise(1.0) * float(2**bits)
    offset = nw.when(score < 0).then(0.25).otherwise(nw.when(score > 1).then(0.5).otherwise(0.0))
    # Spark's floor returns an integer, which may overflow. Floats of that size are integers already.
    floored = nw.when(scaled.abs() < 2.0**53).then(scaled.clip(-(2.0**53), 2.0**53).floor()).otherwise(scaled)
    return nw.when(is_inside | is_outside).then(floored + offset).otherwise(score + 0.75)
