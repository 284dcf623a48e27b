"""JSON documents that contain a table: enumerate the candidate tables, select one, and extract it."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from types import UnionType
from typing import Any

from relest.exceptions import InputError, format_list, format_option, make_unknown_name_error, quote_text
from relest.io.column_profile import match_truth_name, sort_test_split_first
from relest.io.counts_table import (
    CORRECT_COUNT,
    TOTAL_COUNT,
    WRONG_COUNT,
    get_count_kind,
    group_count_columns,
)
from relest.io.formats.base import Format, ReaderContext, Shard
from relest.io.formats.csv import open_csv_copy
from relest.io.formats.files import LocalFile
from relest.io.formats.json_records import (
    Record,
    ValueTooLargeError,
    find_key_paths,
    is_json_records,
    open_json_records,
    open_json_stream,
    read_first_record,
    write_json_records,
)
from relest.io.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from relest.io.prediction_columns import is_candidate_header
from relest.io.values import escape_formula

_ROOT_PATH = "."
_MAX_COLUMN_DEPTH = 2  # as in models.small.y_pred
_MAX_NAMED_TABLES = 10  # the keys of an object with more members are ids
_MAX_SEARCH_DEPTH, _MAX_SEARCH_MEMBERS = 10, 300  # of a container that is searched for nested tables


@dataclass(frozen=True)
class _Table:
    """One way to interpret the value at `path` as a table."""

    path: str
    item_count: int
    column_names: Sequence[str]  # empty if the rows are lists, not records
    get_rows: Callable[[], Iterable[Any]]
    is_matrix: bool = False
    is_summary: bool = False  # a single object, such as {"correct": 87, "total": 100}


def _is_document(file: LocalFile, context: ReaderContext) -> bool:
    """Distinguish a document from a file of records, which DuckDB can scan directly."""
    options = context.options
    if context.is_copy or re.search(r"\.(jsonl|ndjson)\b", file.name):  # even with a single line
        return False
    if not is_json_records(file, context):
        return file.matches_text_prefix(r'\s*\[\s*(["\[\d-]|true|false|null)', options)
    record = read_first_record(file, context)
    if file.matches_text_prefix(r"\s*\{", options):
        if not record:  # too large to sample
            return True
        with open_json_stream(file, options) as stream:
            stream.read_value()
            return not stream.peek_character()
    if options.records or not record:
        return bool(options.records) or file.size <= MAX_DOCUMENT_BYTES
    if _is_header(find_key_paths([record]), context):
        return False
    nested_tables = (table for key, value in record.items() for table in _find_tables(value, key, context))
    return any(_is_item_table(table, context) for table in nested_tables)


def _open_document(file: LocalFile, context: ReaderContext) -> list[Shard]:
    max_size = MAX_DOCUMENT_BYTES if file.size <= MAX_DOCUMENT_BYTES else MAX_LINE_BYTES
    with open_json_stream(file, context.options) as stream:
        try:
            document = stream.read_value(max_size, unique_keys=True)
        except ValueTooLargeError:
            raise InputError(
                f"{file.name} is a single JSON document of over {MAX_DOCUMENT_BYTES // 2**20} MiB, which is "
                "the limit. Save its records as JSON Lines, or as a top-level array."
            ) from None
        if stream.peek_character() or not document:  # a large first record with others after it, or empty
            return open_json_records(file, context)
    table = _select_table(list(_find_tables(document, _ROOT_PATH, context)), file, context)
    if table.column_names:  # detect the format again: the records may be an evaluation tool's
        shards = context.open_file(*write_json_records(table.get_rows(), file, context))
    else:
        with file.create_copy(context.workspace) as (copy, output):
            csv.writer(output, lineterminator="\n").writerows(table.get_rows())
        shards = open_csv_copy(copy, context)
    notes = (
        () if table.path == _ROOT_PATH else (f"Read the rows at {quote_text(table.path)} in {file.name}.",)
    )
    return [
        replace(shard, notes=shard.notes + notes).with_applied_options("records", "encoding")
        for shard in shards
    ]


def _is_header(names: Iterable[str], context: ReaderContext) -> bool:
    return is_candidate_header(list(names), context.options, context.required_roles)


def _has_required_columns(table: _Table, context: ReaderContext) -> bool:
    if table.is_summary and table.path != _ROOT_PATH:  # a nested object is a table only if it holds counts
        return bool(group_count_columns(list(table.column_names)))
    return _is_header(table.column_names, context)


def _is_item_table(table: _Table, context: ReaderContext) -> bool:
    return not table.is_summary and _has_required_columns(table, context)


def _find_tables(value: Any, path: str, context: ReaderContext, depth: int = 0) -> Iterator[_Table]:
    """Yield every interpretation of `value`, or of a value nested in it, as a table."""
    if not isinstance(value, dict | list) or not value or depth > _MAX_SEARCH_DEPTH:
        return
    tables = list(
        _parse_object(value, path, context) if isinstance(value, dict) else _parse_array(value, path)
    )
    yield from tables
    if len(value) > _MAX_SEARCH_MEMBERS or any(_is_item_table(table, context) for table in tables):
        return
    is_record_list = isinstance(value, list) and len(value) > 1
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        for table in _find_tables(member, _join_path(path, key), context, depth + 1):
            if not is_record_list or _is_item_table(table, context):
                yield table


def _join_path(path: str, key: str | int) -> str:
    return str(key) if path == _ROOT_PATH else f"{path}.{key}"


def _are_instances(values: Iterable[Any], expected_type: type | UnionType) -> bool:
    return all(isinstance(value, expected_type) for value in values)


def _sample_column_names(records: Iterable[Record]) -> list[str]:
    return list(find_key_paths(list(islice(records, 20))))


def _parse_array(values: list[Any], path: str) -> Iterator[_Table]:
    if _are_instances(values, dict):
        yield _Table(path, len(values), _sample_column_names(values), lambda: values)
    elif _are_instances(values, list):
        yield _Table(path, len(values), (), lambda: values)
    elif path == _ROOT_PATH:
        yield _Table(path, len(values), (), lambda: ([value] for value in values))


def _parse_object(members: Record, path: str, context: ReaderContext) -> Iterator[_Table]:
    scalar_keys = [key for key, value in members.items() if not isinstance(value, dict | list)]
    if scalar_keys:
        yield _Table(path, 1, scalar_keys, lambda: [members], is_summary=True)
    header, data = members.get("columns"), members.get("data")
    if isinstance(header, list) and isinstance(data, list) and _are_instances(data, list):  # orient="split"
        names = list(map(str, header))
        yield _Table(path, len(data), names, lambda: (dict(zip(names, row, strict=False)) for row in data))
    elif matrices := list(_parse_matrices(members, path)):
        yield from matrices
        tables = _parse_column_arrays(members, path, context)
        yield from (table for table in tables if _has_required_columns(table, context))
    elif any(members.values()) and _are_instances(members.values(), dict | None):
        yield from _parse_nested_objects({key: value or {} for key, value in members.items()}, path, context)
    elif _are_records_grouped_by_id(members):
        records = [
            {"key" if "id" in record else "id": key, **record}
            for key, group in members.items()
            for record in group or [{}]  # an item without records has a missing outcome
        ]
        yield _Table(path, len(records), _sample_column_names(records), lambda: records)
    elif len(members) > 1 and _are_instances(members.values(), bool) and not _is_header(members, context):
        columns = {"id": list(members), "value": list(members.values())}
        yield _Table(path, len(members), list(columns), partial(_iter_column_records, columns))
    else:
        yield from _parse_column_arrays(members, path, context)


def _are_records_grouped_by_id(members: Record) -> bool:
    """Distinguish {id: [record, ...]} from a few long tables, such as the splits of a dataset."""
    groups = members.values()
    if not all(isinstance(group, list) and _are_instances(group, dict) for group in groups):
        return False
    return any(groups) and len(members) > max(_MAX_NAMED_TABLES, *map(len, groups))


def _parse_matrices(members: Record, path: str) -> Iterator[_Table]:
    """Yield each square array whose key names a confusion matrix, labelled by a sibling array of classes."""
    for key, matrix in members.items():
        if not isinstance(matrix, list) or len(matrix) < 2:
            continue
        if not all(isinstance(row, list) and len(row) == len(matrix) for row in matrix):
            continue
        if not re.search("(?i)matrix|confusion|^cm$", key) or re.search("(?i)norm|percent|rate", key):
            continue
        label_arrays = (
            value
            for name, value in members.items()
            if re.search("label|class|name", name)
            and isinstance(value, list)
            and len(value) == len(matrix)
            and not isinstance(value[0], list | dict)
        )
        labels = next(label_arrays, range(len(matrix)))
        rows = [["", *labels], *([label, *row] for label, row in zip(labels, matrix, strict=True))]
        item_count = sum(cell for row in matrix for cell in row if isinstance(cell, int))
        yield _Table(_join_path(path, key), item_count, (), rows.copy, is_matrix=True)


def _parse_nested_objects(members: dict[str, Record], path: str, context: ReaderContext) -> Iterator[_Table]:
    """Interpret {id: record}, or {column: {id: value}} as pandas writes by default."""

    def iter_keyed_records() -> Iterator[Record]:
        return ({"key" if "id" in record else "id": key, **record} for key, record in members.items())

    def iter_transposed_records() -> Iterator[Record]:
        ids = dict.fromkeys(item_id for column in members.values() for item_id in column)
        return ({name: column.get(item_id) for name, column in members.items()} for item_id in ids)

    first = next(filter(None, members.values()))
    long_array_keys = [
        key for key, value in first.items() if isinstance(value, list) and len(value) > len(members)
    ]
    if _is_header(long_array_keys, context):
        return  # the members are splits such as train and test, not multi-label items
    has_shared_keys = all(member.keys() & first.keys() for member in members.values() if member)
    has_column_names = len(members) <= _MAX_SEARCH_MEMBERS and _is_header(members, context)
    if has_column_names or (has_shared_keys and len(first) > len(members) and all(map(str.isdecimal, first))):
        yield _Table(path, len(first), list(members), iter_transposed_records)
    elif len(members) > 1 and (has_shared_keys or len(members) > _MAX_NAMED_TABLES):
        yield _Table(path, len(members), _sample_column_names(iter_keyed_records()), iter_keyed_records)


def _parse_column_arrays(members: Record, path: str, context: ReaderContext) -> list[_Table]:
    """Interpret {column: [values]}: the arrays of each length form one table."""
    arrays = _find_column_arrays(members, 0)
    truth_lengths = {len(values) for key, values in arrays.items() if match_truth_name(key)}
    if truth_lengths and not _is_header(arrays, context):  # the predictions may be nested, by model
        nested_arrays = _find_column_arrays(members, _MAX_COLUMN_DEPTH).items()
        arrays |= {key: values for key, values in nested_arrays if len(values) in truth_lengths}
    tables = []
    for length in set(map(len, arrays.values())):
        columns = {key: values for key, values in arrays.items() if len(values) == length}
        tables.append(_Table(path, length, list(columns), partial(_iter_column_records, columns)))
    usable_tables = [table for table in tables if _has_required_columns(table, context)]
    if not usable_tables and _is_header(arrays, context):
        lengths = (f"{quote_text(key)} has {len(values):,}" for key, values in islice(arrays.items(), 10))
        raise InputError(f"The document's arrays differ in length: {', '.join(lengths)}.")
    return usable_tables or [table for table in tables if len(table.column_names) > 1]


def _find_column_arrays(members: Record, max_depth: int) -> dict[str, list[Any]]:
    """Return the arrays of values by their dotted path, through at most `max_depth` nested objects."""
    arrays = {}
    for key, value in members.items():
        if isinstance(value, list) and value and not isinstance(value[0], dict):
            arrays[key] = value
        elif isinstance(value, dict) and max_depth:
            nested_arrays = _find_column_arrays(value, max_depth - 1)
            arrays |= {f"{key}.{name}": values for name, values in nested_arrays.items()}
    return arrays


def _iter_column_records(columns: dict[str, list[Any]]) -> Iterator[Record]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _select_table(tables: list[_Table], file: LocalFile, context: ReaderContext) -> _Table:
    """Return the table at `options.records`, or the only plausible one. Reject an ambiguous document."""
    tables.sort(
        key=lambda table: (not _has_required_columns(table, context), not table.is_matrix, -table.item_count)
    )
    if context.options.records:
        for table in tables:
            if table.path == context.options.records:
                return table
        known_paths = dict.fromkeys(table.path for table in tables)
        raise make_unknown_name_error("path of records", context.options.records, known_paths)
    summaries = [table for table in tables if table.is_summary and _has_required_columns(table, context)]
    item_tables = [table for table in tables if _is_item_table(table, context)]
    item_tables = item_tables or [table for table in tables if table.is_matrix]
    if len(item_tables) == 1:
        (selected,) = item_tables
        _reject_partial_table(selected, tables, summaries, file)
        larger_tables = [
            table
            for table in tables
            if table.item_count > selected.item_count and table.column_names and not selected.is_matrix
        ]
        if not larger_tables and (not summaries or selected.item_count in _get_declared_totals(summaries)):
            return selected
        item_tables = [*larger_tables[:1], selected]
    candidates = item_tables + summaries or [table for table in tables if not table.is_summary] or tables[:1]
    if not candidates:
        raise InputError(f"{file.name} contains no table.")
    if candidates[0].path == _ROOT_PATH and candidates[0].is_summary and not summaries:
        _reject_mixed_records(candidates[0], tables, file, context)
    paths = sort_test_split_first(list(dict.fromkeys(table.path for table in candidates)))
    if len(paths) == 1:
        return candidates[0]
    if any(map(_is_outcome_path, paths)):
        raise InputError(
            f"{file.name} splits its items into {format_list(paths, 10)}. Save them in one array."
        )
    raise InputError(
        f"{file.name} has tables at {format_list(paths, 10)}. Select one with {format_option('records')}.",
        *({"records": path} for path in paths[:4]),
    )


def _is_outcome_path(path: str) -> bool:
    """Return whether the last key of `path` names an outcome, such as passed, errors or skipped."""
    return get_count_kind(path.rpartition(".")[2]) not in (None, TOTAL_COUNT)


def _get_declared_totals(summaries: Iterable[_Table]) -> set[int]:
    """Return the test set sizes that `summaries` state."""
    totals = set()
    for summary in summaries:
        (record,) = summary.get_rows()
        counts = {get_count_kind(key): value for key, value in record.items() if type(value) is int}
        if TOTAL_COUNT in counts:
            totals.add(counts[TOTAL_COUNT])
        elif CORRECT_COUNT in counts and WRONG_COUNT in counts:
            totals.add(counts[CORRECT_COUNT] + counts[WRONG_COUNT])
    return totals


def _reject_partial_table(
    selected: _Table, tables: list[_Table], summaries: list[_Table], file: LocalFile
) -> None:
    """Reject a table that omits items: a document may list only errors, or failed calls separately."""
    totals = _get_declared_totals(table for table in tables if table.is_summary)
    hint = f"If {quote_text(selected.path)} is the complete test set, pass it as {format_option('records')}."
    if totals and min(totals) > selected.item_count:
        raise InputError(
            f"{file.name} declares {min(totals):,} items, but lists {selected.item_count:,}. {hint}",
            *({"records": table.path} for table in summaries[:1]),
        )
    if selected.item_count in totals or selected.is_matrix:
        return
    for table in tables:
        if table is not selected and not table.is_summary and _is_outcome_path(table.path):
            raise InputError(f"{file.name} lists further items at {quote_text(table.path)}. {hint}")


def _reject_mixed_records(
    root: _Table, tables: list[_Table], file: LocalFile, context: ReaderContext
) -> None:
    """Reject {id: record} with a scalar such as "timeout" for some ids, which would parse as one record."""
    children = [table for table in tables if table.is_summary and table is not root and "." not in table.path]
    record_paths = [table.path for table in children if _is_header(table.column_names, context)]
    if len(record_paths) > 1:
        raise InputError(
            f"{file.name} mixes records, such as {quote_text(record_paths[0])}, with other values, such as "
            f"{quote_text(root.column_names[0])}. Save its items in one array."
        )


def _is_counts_json(file: LocalFile, context: ReaderContext) -> bool:
    return file.matches_text_prefix(r'\s*\{\s*"schema":\s*1,\s*"command":\s*"count"', context.options)


def _open_counts_json(file: LocalFile, context: ReaderContext) -> list[Shard]:
    """Open the output of `relest count --json`, whose "table" key holds a counts table by column."""
    with file.open_text(context.options) as stream, file.create_copy(context.workspace) as (copy, output):
        text = stream.read()
        try:
            columns = json.loads(text)["table"]
            rows = chain([columns], zip(*columns.values(), strict=True))
            csv.writer(output).writerows([escape_formula(str(cell)) for cell in row] for row in rows)
        except (ValueError, KeyError, AttributeError, TypeError, RecursionError):
            raise InputError(f"{file.name} is a corrupt result of `relest count`.") from None
    return [shard.with_applied_options("encoding") for shard in open_csv_copy(copy, context)]


JSON_DOCUMENT_FORMAT = Format("JSON document", _is_document, _open_document)
COUNTS_JSON_FORMAT = Format("relest's counts as JSON", _is_counts_json, _open_counts_json)
