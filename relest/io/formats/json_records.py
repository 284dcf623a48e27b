"""JSON Lines and JSON arrays of records, and the incremental parser that all JSON formats use."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import IO, Any, Literal

from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.backends.connection import quote_identifier, quote_literal
from relest.io.column_profile import SAMPLE_ROW_COUNT, TableSample, normalize_name
from relest.io.formats.base import Format, Layout, ReaderContext, ScanRequest, Shard
from relest.io.formats.files import LocalFile
from relest.io.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES, MAX_NESTING, make_line_limit_error
from relest.options import InputOptions

Record = dict[str, Any]
KeyPath = tuple[str | int, ...]  # object keys and array indices

_WHITESPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_MIN_READ_SIZE, _MAX_READ_SIZE = 2**16, 2**22
# The sample that determines the columns. The maxima are shared among the files of one input.
_MIN_SAMPLE_RECORDS, _MAX_SAMPLE_RECORDS, _MAX_SAMPLE_CHARACTERS = 20, 1000, 2**20
_MAX_LISTED_DEPTH, _MAX_LISTED_PATHS = 3, 2000  # other keys are resolved on request


class ValueTooLargeError(InputError):
    """A JSON value exceeds the `max_size` of the call that reads it."""


class JsonStream:
    """Parses one JSON value at a time, so that memory is bounded by the largest value that is read.

    Streaming parsers reject the bare NaN that Python writes, so this drives the standard decoder.
    """

    def __init__(self, stream: IO[str], name: str) -> None:
        self._stream, self._name = stream, name
        self._buffer, self._offset = "", 0
        self._discarded_lines, self._discarded_characters = 0, 0

    @property
    def position(self) -> int:
        return self._discarded_characters + self._offset

    @property
    def line_number(self) -> int:
        return self._discarded_lines + self._buffer.count("\n", 0, self._offset) + 1

    def peek_character(self) -> str:
        """Skip whitespace and return the next character without consuming it; "" at the end."""
        while True:
            self._offset = _WHITESPACE.match(self._buffer, self._offset).end()  # type: ignore[union-attr]
            if self._offset < len(self._buffer) or not self._fill_buffer():
                return self._buffer[self._offset : self._offset + 1]

    def read_value(self, max_size: int = MAX_DOCUMENT_BYTES, *, unique_keys: bool = False) -> Any:
        """Parse the next value, of up to `max_size` characters. `unique_keys` rejects duplicate keys."""
        self.peek_character()
        decoder = json.JSONDecoder(object_pairs_hook=_build_unique_dict) if unique_keys else _DECODER
        while True:
            try:
                value, end = decoder.raw_decode(self._buffer, self._offset)
                length = end - self._offset
                # A number at the end of the buffer may continue in the next read.
                if end < len(self._buffer) - 2 or not self._fill_buffer():
                    self._offset += length
                    return value
            except json.JSONDecodeError as error:
                may_continue = error.pos > len(self._buffer) - 20 or error.msg.startswith(
                    "Unterminated string"
                )
                valid_length = error.pos - self._offset
                if may_continue and len(self._buffer) - self._offset > max_size:
                    raise ValueTooLargeError(
                        f"{self._name} has a JSON value that exceeds the limit of {max_size // 2**20} MiB."
                    ) from None
                if not may_continue or not self._fill_buffer():
                    self._offset += valid_length
                    is_truncated = self._offset >= len(self._buffer.rstrip())
                    raise self._make_syntax_error("it is truncated" if is_truncated else error.msg) from None
            except RecursionError:
                raise _make_nesting_error(self._name) from None
            except ValueError as error:
                raise self._make_syntax_error(str(error)[:60]) from None

    def iter_keys(self) -> Iterator[str]:
        """Yield the keys of the next object. The caller must consume each key's value."""
        for _ in self._iter_members("{", "}"):
            key = self.read_value()
            self._consume_token(":")
            yield key

    def iter_array(self, max_size: int = MAX_DOCUMENT_BYTES) -> Iterator[Any]:
        """Yield the elements of the next array."""
        for _ in self._iter_members("[", "]"):
            yield self.read_value(max_size)

    def iter_records(self, max_size: int = MAX_LINE_BYTES) -> Iterator[Any]:
        """Yield the elements of a top-level array, or consecutive top-level values."""
        if self.peek_character() == "[":
            yield from self.iter_array(max_size)
        while self.peek_character():
            yield self.read_value(max_size)

    def _iter_members(self, start_token: str, end_token: str) -> Iterator[None]:
        self._consume_token(start_token)
        if self.peek_character() == end_token:
            self._consume_token(end_token)
            return
        yield
        while self._consume_token(",", end_token) == ",":
            yield

    def _consume_token(self, *expected: str) -> str:
        token = self.peek_character()
        if token not in expected:
            raise self._make_syntax_error(f"expected {' or '.join(expected)}" if token else "it is truncated")
        self._offset += 1
        return token

    def _fill_buffer(self) -> bool:
        """Discard the consumed text and read more. Return False at the end of the file."""
        self._discarded_lines, self._discarded_characters = self.line_number - 1, self.position
        remainder = self._buffer[self._offset :]
        # Grow geometrically, so that reparsing one large value takes linear time.
        size = max(4 * len(remainder), min(_MIN_READ_SIZE + self._discarded_characters, _MAX_READ_SIZE))
        chunk = self._stream.read(size)
        self._buffer, self._offset = remainder + chunk, 0
        return bool(chunk)

    def _make_syntax_error(self, reason: str) -> InputError:
        return InputError(f"{self._name}, line {self.line_number}: not valid JSON ({reason}).")


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> Record:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"duplicate key {quote_text(key)}")
    return record


def _make_nesting_error(name: str) -> InputError:
    return InputError(f"{name} exceeds the nesting limit of {MAX_NESTING} levels.")


@contextmanager
def open_json_stream(file: LocalFile, options: InputOptions) -> Iterator[JsonStream]:
    """Open `file` in `options.encoding` for incremental parsing."""
    with file.open_text(options) as stream:
        yield JsonStream(stream, file.name)


@dataclass(frozen=True)
class JsonLayout(Layout):
    key_paths: tuple[tuple[str, KeyPath], ...]  # by column name
    duckdb_format: str  # the `format` argument of read_json
    sample: Sequence[Record] = field(compare=False)
    has_unlisted_columns = True

    @cached_property
    def columns(self) -> TableSample:  # type: ignore[override]
        names = [name for name, _ in self.key_paths]
        return TableSample(names, self._read_sample, lambda name: name if self._get_key_path(name) else None)

    def build_scan_sql(self, sources: Sequence[str], request: ScanRequest) -> str:
        key_paths = filter(None, map(self._get_key_path, request.columns))
        types = {str(path[0]): "JSON" if len(path) > 1 else "VARCHAR" for path in key_paths}
        if request.numeric_column:
            types[request.numeric_column] = "DOUBLE"
        if len({key.lower() for key in types}) < len(types) or any("\0" in key or not key for key in types):
            raise InputError(
                "The JSON keys in use must be non-empty, contain no NUL and differ by more than case, got "
                f"{format_list(types)}. Rename one."
            )
        columns = ", ".join(f"{quote_literal(key)[1:-1]}: '{sql_type}'" for key, sql_type in types.items())
        return (
            f"read_json([{', '.join(sources)}], format = '{self.duckdb_format}', records = true, "
            f"columns = {{{columns}}}, compression = 'uncompressed', hive_partitioning = false, "
            f"maximum_object_size = {MAX_LINE_BYTES}) json_record"
        )

    def build_value_sql(self, column: str) -> str:
        top_key, *nested_keys = self._get_key_path(column)
        sql = self.build_raw_sql(str(top_key))
        if nested_keys:
            pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in nested_keys)
            sql = f"json_extract_string({sql}, {quote_literal(pointer)})"
        return f"nullif({sql}, 'NaN')"

    def build_raw_sql(self, column: str) -> str:
        return f"json_record.{quote_identifier(column)}"

    def infer_id_type(self, column: str) -> Literal["digits", "text"]:
        values = (record.get(column) for record in self.sample)
        return "digits" if all(type(value) is int and abs(value) < 10**12 for value in values) else "text"

    @property
    def header_line_count(self) -> int | None:
        return 0 if self.duckdb_format == "newline_delimited" else None

    def translate_error(self, message: str, shard: Shard) -> InputError:
        if "maximum_object_size" in message:
            return make_line_limit_error(shard.name)
        if "UTF-8" in message:
            return InputError(
                f"{shard.name} is not UTF-8 text. Pass its encoding with {format_option('encoding')}.",
                {"encoding": "cp1252"},
            )
        match = re.search(
            r"(Malformed)?.*? in (line|record/value) (\d+): (.*)", message.partition("Error: ")[2]
        )
        if not match:
            return shard.make_error(f"not valid JSON: {message.splitlines()[0]}")
        is_syntax_error, unit, number, reason = match.groups()
        # DuckDB reports a syntax error one line too late.
        location = f"line {int(number) - bool(is_syntax_error)}" if unit == "line" else "a record"
        return shard.make_error(
            f"{location} is not a valid JSON object: {reason.split('Try ')[0].strip()[:200]}"
        )

    def _get_key_path(self, column: str) -> KeyPath:
        """Return the path that a name such as a.b[0] denotes; () if no sampled record has it."""
        for name, key_path in self.key_paths:
            if name == column:
                return key_path
        dotted_name = re.sub(r"\[(\d+)]", r".\1", column)
        if "." not in dotted_name:
            return ()
        return next(filter(None, (_resolve_path(record, dotted_name) for record in self.sample)), ())

    def _read_sample(self, column: str) -> list[str]:
        texts, key_path = [], self._get_key_path(column)
        for record in self.sample[:SAMPLE_ROW_COUNT]:
            value: Any = record
            for key in key_path:
                value = value[key] if _has_key(value, key) else None
            texts.append("" if value is None else value if isinstance(value, str) else json.dumps(value))
        return texts


def _has_key(value: Any, key: str | int) -> bool:
    if isinstance(value, list):
        return isinstance(key, int) and key < len(value)
    return isinstance(value, dict) and key in value


def _resolve_path(value: Any, dotted_name: str) -> KeyPath | None:
    """Find `dotted_name` in `value`. A key may itself contain dots, so the longest key is tried first."""
    parts = dotted_name.split(".")
    for length in range(len(parts), 0, -1):
        prefix, remainder = ".".join(parts[:length]), ".".join(parts[length:])
        keys: list[str | int] = [int(prefix)] if isinstance(value, list) and prefix.isdecimal() else [prefix]
        if isinstance(value, dict) and prefix not in value and "." not in prefix:
            keys = [key for key in value if normalize_name(key) == normalize_name(prefix)]
        if len(keys) == 1 and _has_key(value, keys[0]):
            nested_path = _resolve_path(value[keys[0]], remainder) if remainder else ()
            if nested_path is not None:
                return (keys[0], *nested_path)
    return None


def find_key_paths(records: Sequence[Record]) -> dict[str, KeyPath]:
    """Map column names to key paths, breadth first. A nested key has a name such as a.b."""
    key_paths: dict[str, KeyPath] = {}
    objects: list[tuple[tuple[str, ...], Record]] = [((), record) for record in records]
    for _ in range(_MAX_LISTED_DEPTH):
        members = [((*parent, key), value) for parent, record in objects for key, value in record.items()]
        for path in dict.fromkeys(path for path, _ in members):
            if len(path) == 1 or len(key_paths) < _MAX_LISTED_PATHS:
                key_paths.setdefault(".".join(path), path)
        objects = [(path, value) for path, value in members if isinstance(value, dict)]
    return key_paths


def is_json_records(file: LocalFile, context: ReaderContext) -> bool:
    """Return whether `file` starts with a JSON object, or with an array of objects."""
    return file.matches_text_prefix(r'\s*(\{\s*["}]|\[\s*[{\]])', context.options)


def read_first_record(file: LocalFile, context: ReaderContext) -> Record:
    """Return the first record, for format detection; {} if there is none or it exceeds 1 MiB."""
    record: Record
    cached_path, record = context.cache.get("first_record", (None, {}))
    if cached_path != file.path:
        record = {}
        if is_json_records(file, context):
            with open_json_stream(file, context.options) as stream, suppress(ValueTooLargeError):
                record = next(stream.iter_records(2**20), {})
        context.cache["first_record"] = file.path, record
    return record


def open_json_records(file: LocalFile, context: ReaderContext) -> list[Shard]:
    """Open a file of JSON Lines, concatenated objects, or one array of objects."""
    sample, duckdb_format, estimated_row_count = _sample_records(file, context)
    _validate_nesting(sample, file.name)
    has_cr_line_ends = b"\r" in file.head_bytes and b"\n" not in file.head_bytes
    if not context.options.is_utf8 or has_cr_line_ends:
        with file.open_text(context.options) as stream, file.create_copy(context.workspace) as (copy, output):
            shutil.copyfileobj(stream, output)
        file = copy
    if duckdb_format == "array":  # DuckDB accepts an array that is truncated after a comma
        with file.path.open("rb") as binary_stream:
            binary_stream.seek(max(file.size - 2**16, 0))
            if not binary_stream.read().rstrip().endswith(b"]"):
                raise InputError(f"{file.name} is truncated: its JSON array has no closing bracket.")
    layout = JsonLayout(tuple(find_key_paths(sample).items()), duckdb_format, sample)
    shard = Shard(file.name, file.sql_path, layout, estimated_row_count, file.size // 2, str(file.path))
    return [shard if context.is_copy else shard.with_applied_options("encoding")]


def write_json_records(
    records: Iterable[Record], file: LocalFile, context: ReaderContext
) -> tuple[LocalFile, ReaderContext]:
    """Write `records` from `file` to a temporary JSON array. Return it, and the context to open it with."""
    remaining_records = iter(records)
    with file.create_copy(context.workspace) as (copy, output):
        separator = ""
        output.write("[")
        while batch := list(islice(remaining_records, 10_000)):  # far faster than one dumps() per record
            output.write(separator + json.dumps(batch, ensure_ascii=False)[1:-1])
            separator = ","
        output.write("]")
    return copy, replace(context, options=replace(context.options, encoding=None, records=None), is_copy=True)


def _sample_records(file: LocalFile, context: ReaderContext) -> tuple[list[Record], str, int]:
    """Return the first records, DuckDB's name for the file's format, and the estimated record count."""
    sample: list[Record] = []
    max_records = max(_MAX_SAMPLE_RECORDS // context.file_count, _MIN_SAMPLE_RECORDS)
    max_characters = _MAX_SAMPLE_CHARACTERS // context.file_count
    with open_json_stream(file, context.options) as stream:
        duckdb_format = "array" if stream.peek_character() == "[" else "newline_delimited"
        first_line_number = stream.line_number
        for record in islice(stream.iter_records(), max_records):
            if not isinstance(record, dict):
                raise InputError(f"{file.name} must have one JSON object per item, got {quote_text(record)}.")
            if not sample and duckdb_format != "array" and stream.line_number > first_line_number:
                duckdb_format = "unstructured"  # the first record spans several lines
            sample.append(record)
            if stream.position > max_characters and len(sample) >= _MIN_SAMPLE_RECORDS:
                break
        if not sample:
            raise InputError(f"{file.name} has no records.")
        return sample, duckdb_format, file.size * len(sample) // stream.position


def _validate_nesting(containers: Sequence[Any], name: str) -> None:
    for _ in range(MAX_NESTING):
        children = chain.from_iterable(
            item.values() if isinstance(item, dict) else item for item in containers
        )
        containers = [child for child in children if isinstance(child, list | dict)]
        if not containers:
            return
    raise _make_nesting_error(name)


JSON_RECORDS_FORMAT = Format("JSON records", is_json_records, open_json_records)
