"""CSV and other delimited text. DuckDB scans it in strict mode, in place or from a normalized copy."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, partial
from typing import IO, Literal

from relest.exceptions import InputError, quote_text
from relest.io.backends.connection import quote_literal
from relest.io.column_profile import TableSample
from relest.io.formats.base import SPECULATION_FAILURE, Format, Layout, ReaderContext, ScanRequest, Shard
from relest.io.formats.csv_header import (
    allow_long_fields,
    detect_header,
    read_all_rows,
    read_head_text,
    sample_later_rows,
)
from relest.io.formats.files import CHUNK_SIZE, LocalFile
from relest.io.limits import MAX_LINE_BYTES, make_line_limit_error
from relest.io.values import ERROR_CELL, OUTCOME_WORDS, clean_text, is_small_integer
from relest.io.workspace import report_progress

_DIRECT_MAX_LINE_BYTES = 4 * 2**20  # small buffers keep memory flat; the fallback accepts longer rows
_LINE_TERMINATOR = re.compile(r"\r\n|\r|\n")
_ESCAPED_LINE_BREAK = "\ufdd0"  # a Unicode noncharacter
_BYTE_ORDER_MARK = "\ufeff"
_UNTERMINATED_QUOTE = "has a quote that is not closed, or text after a closing quote."


class _ScanMode(IntEnum):
    """Each mode is the fallback of the previous one. The mode changes a scan's cost, never its result."""

    DIRECT = 0  # the file itself, unless its encoding or title rows require a copy
    NORMALIZED = 1  # a copy with LF line terminators and regular blank rows
    UNFOLDED = 2  # also with each row on one line: CSV inside a quoted value can mislead a parallel scan


@dataclass(frozen=True)
class CsvLayout(Layout):
    """The columns are scanned as c0, c1 and so on."""

    delimiter: str
    column_count: int
    header: tuple[str, ...]  # verbatim; empty if the file has none
    sampled_rows: Sequence[Sequence[str]] = field(compare=False)
    quotes_all_text: bool = False  # as R does, so an unquoted NA is a missing value
    line_terminator: str = "\n"  # DuckDB needs it to be the same in all files of one scan
    ends_with_blank_row: bool = False
    is_rewritten: bool = False  # the file is a copy that holds data rows only
    mode: _ScanMode = _ScanMode.DIRECT

    @cached_property
    def columns(self) -> TableSample:  # type: ignore[override]
        names = list(map(clean_text, self.header)) or [str(index + 1) for index in range(self.column_count)]

        def read_raw_values(column: str) -> list[str]:
            index = names.index(column)
            return [row[index] if index < len(row) else "" for row in self.sampled_rows]

        return TableSample(
            names, read_raw_values, decimal_comma=self.delimiter == ";", has_header_row=bool(self.header)
        )

    @property
    def _ignores_quotes(self) -> bool:
        """Most TSV writers quote nothing, so a quote may be text and must not join lines."""
        return self.delimiter == "\t" and self.mode < _ScanMode.UNFOLDED

    @property
    def _allows_speculation(self) -> bool:
        return self.mode == _ScanMode.DIRECT and not self.ends_with_blank_row

    def _is_speculative(self, request: ScanRequest) -> bool:
        # With a single column, only a normalized copy tells a blank row from trailing whitespace.
        return self._allows_speculation and (request.is_speculative or self.column_count == 1)

    def build_scan_sql(self, sources: Sequence[str], request: ScanRequest) -> str:
        max_line_size = (
            _DIRECT_MAX_LINE_BYTES if self.mode == _ScanMode.DIRECT else MAX_LINE_BYTES + 2 * CHUNK_SIZE
        )
        types = (
            f"c{index}: '{'DOUBLE' if name == request.numeric_column else 'VARCHAR'}'"
            for index, name in enumerate(self.columns.names)
        )
        quote = "''" if self._ignores_quotes else "'\"'"
        # Never set parallel = false: it silently drops the rest of a file after an unterminated quote.
        settings = [
            "auto_detect = false, strict_mode = true, hive_partitioning = false, compression = 'none'",
            f"quote = {quote}, escape = {quote}, allow_quoted_nulls = false",
            f"delim = {quote_literal(self.delimiter)}, header = "
            f"{bool(self.header) and not self.is_rewritten}",
            f"nullstr = {['', 'NA'] if self.quotes_all_text else ['']}",
            f"max_line_size = {max_line_size}, buffer_size = {2 * max_line_size}",
            f"columns = {{{', '.join(types)}}}",
        ]
        return (
            f"read_csv([{', '.join(sources)}], {', '.join(settings)}) WHERE {self._build_filter_sql(request)}"
        )

    def build_value_sql(self, column: str) -> str:
        value = self._build_field_sql(self.columns.names.index(column))
        return value if self.mode == _ScanMode.DIRECT else f"nullif({value}, '{ERROR_CELL}')"

    def build_number_sql(self, column: str) -> str:
        text = self.build_value_sql(column)
        if self.columns.decimal_comma:
            text = f"replace({text}, ',', '.')"
        return f"try_cast({text} AS DOUBLE)"

    def build_is_blank_sql(self, request: ScanRequest) -> str:
        if self._is_speculative(request):
            return "false"  # a blank row fails the scan
        return f"NOT {self._build_has_value_sql(range(self.column_count))}"

    def infer_id_type(self, column: str) -> Literal["digits", "text"]:
        if not self._allows_speculation or self._ignores_quotes:
            return "text"
        return "digits" if all(map(is_small_integer, self.columns.read_raw_values(column))) else "text"

    @property
    def header_line_count(self) -> int | None:
        return None if self.line_terminator == "\r" else int(bool(self.header) and not self.is_rewritten)

    def has_multiline_rows(self, lines: Sequence[bytes]) -> bool:
        return not self._ignores_quotes and any(line.count(b'"') % 2 for line in lines)

    def _build_field_sql(self, index: int) -> str:
        value = f"c{index}"
        if self._ignores_quotes:
            unquoted = f"replace({value}[2:-2], '\"\"', '\"')"
            return f"CASE WHEN {value} < '#' AND {value} LIKE '\"%\"' THEN {unquoted} ELSE {value} END"
        return (
            f"replace({value}, '{_ESCAPED_LINE_BREAK}', chr(10))"
            if self.mode == _ScanMode.UNFOLDED
            else value
        )

    def _build_filter_sql(self, request: ScanRequest) -> str:
        """Drop blank rows, and the header rows of concatenated files.

        Both tests need every column. A speculative scan parses only the requested ones, and fails at a row
        that is blank or a header in those. One column decides nearly every row, and CASE short-circuits.
        """
        names = self.columns.names
        failure = f"error('{SPECULATION_FAILURE if self.column_count > 1 else 'needs a normalized copy'}')"
        if request.numeric_column is not None:  # a header row fails the conversion
            return (
                f"CASE WHEN c{names.index(request.numeric_column)} IS NOT NULL THEN true ELSE {failure} END"
            )
        indices = [names.index(name) for name in request.columns if name in names] or [0]
        first = f"c{indices[0]}"
        is_ordinary = f"{first} >= '#' AND {first} < '{_BYTE_ORDER_MARK}'"
        if self._is_speculative(request):
            is_ordinary += f" AND {first} <> {quote_literal(self.header[indices[0]])}" if self.header else ""
            is_data = f"{self._build_has_value_sql(indices)} AND NOT {self._build_is_header_sql(indices)}"
            return f"CASE WHEN {is_ordinary} THEN true WHEN {is_data} THEN true ELSE {failure} END"
        is_ordinary += (
            f" AND NOT prefix({first}, {self._quote_header_field(indices[0])})" if self.header else ""
        )
        is_data = f"NOT {self._build_is_header_sql(range(self.column_count))}"
        if not request.keep_blank_rows:
            is_data += f" AND NOT {self.build_is_blank_sql(request)}"
        return f"CASE WHEN {is_ordinary} THEN true ELSE {is_data} END"

    def _build_has_value_sql(self, indices: Sequence[int]) -> str:
        if self.column_count == 1:  # writers save a lone empty value as ""
            return "(coalesce(c0 >= '!' OR c0 = '' OR trim(c0, e' \\t') <> '', false))"
        # Most text sorts after a quote, and comparing is far cheaper than trimming.
        tests = [f"c{index} >= '#'" for index in indices]
        tests += [f"trim({self._build_field_sql(index)}, e' \\t') <> ''" for index in indices]
        return f"(CASE {' '.join(f'WHEN {test} THEN true' for test in tests)} ELSE false END)"

    def _build_is_header_sql(self, indices: Sequence[int]) -> str:
        if not self.header or self._header_may_be_data:
            return "false"
        cases = (
            f"WHEN trim(coalesce({self._build_field_sql(index)}, ''), '{_BYTE_ORDER_MARK} ') "
            f"<> {self._quote_header_field(index)} THEN false"
            for index in sorted(indices, reverse=True)
        )
        return f"(CASE {' '.join(cases)} ELSE true END)"

    def _quote_header_field(self, index: int) -> str:
        return quote_literal(self.header[index].strip(_BYTE_ORDER_MARK + " "))

    @property
    def _header_may_be_data(self) -> bool:
        """A single column named "correct" may contain that word, unless its other values are binary codes."""
        name = self.header[0].lower()
        other_values = {row[0].lower() for row in self.sampled_rows} - {name}
        is_binary = bool(other_values) and other_values <= {"0", "1", "0.0", "1.0", "true", "false", ""}
        return self.column_count == 1 and name in OUTCOME_WORDS and not is_binary

    def translate_error(self, message: str, shard: Shard) -> InputError:
        if "Maximum line size" in message:
            return make_line_limit_error(shard.name)
        line = re.search(r"CSV Error on Line: (\d+)\n(?:Original Line: (.*))?", message)
        location = "a row"
        if line:
            location = f"line {int(line[1]) + shard.skipped_line_count} ({quote_text(line[2] or '')})"
        field_counts = re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message)
        if field_counts:
            expected, actual = map(int, field_counts.groups())
            return shard.make_error(
                f"{location} has {'more' if actual > expected else 'fewer'} fields than the {expected} of "
                "the header. The file may be truncated, or a value may contain an unquoted delimiter."
            )
        if "unterminated quote" in message:
            return shard.make_error(f"{location} {_UNTERMINATED_QUOTE}")
        return shard.make_error(f"{location} is not valid CSV: {message.splitlines()[0]}")


def open_csv(file: LocalFile, context: ReaderContext) -> list[Shard]:
    """Open a delimited file that the user supplied."""
    shard = _open_shard(file, context, _ScanMode.DIRECT)
    return [shard.with_applied_options("no_header", "delimiter", "encoding")]


def open_csv_copy(copy: LocalFile, context: ReaderContext) -> list[Shard]:
    """Open a comma-separated UTF-8 file that another format has written."""
    context = replace(context, options=replace(context.options, encoding=None, delimiter=","))
    return [_open_shard(copy, context, _ScanMode.NORMALIZED).with_applied_options("no_header")]


CSV_FORMAT = Format("CSV", lambda file, context: True, open_csv)


def _open_shard(file: LocalFile, context: ReaderContext, mode: _ScanMode) -> Shard:
    options, text = context.options, read_head_text(file, context.options)
    match = _LINE_TERMINATOR.search(text)
    first_line, terminator = (text[: match.start()], match[0]) if match else (text, "\n")
    layout, skip_count = _detect_layout(text, first_line, file, context)
    has_rows = len(text.rstrip()) > len(first_line) or not layout.header
    row_count = file.size * max(text.count(terminator[0]), 1) // len(text) if has_rows else 0
    # DuckDB counts skipped lines differently, and reads nothing after a line break in the first row.
    has_simple_header = skip_count <= bool(layout.header) and first_line.count('"') % 2 == 0
    if mode == _ScanMode.DIRECT and has_simple_header and options.is_utf8:
        layout, scanned_file, skip_count = replace(layout, line_terminator=terminator), file, 0
    else:
        layout = replace(layout, is_rewritten=True, mode=mode)
        scanned_file = _rewrite_file(file, context, layout, skip_count)
    if mode == _ScanMode.DIRECT and _ends_with_blank_row(scanned_file, layout):
        layout = replace(layout, ends_with_blank_row=True)
    is_last_mode = mode == max(_ScanMode)
    return Shard(
        file.name,
        scanned_file.sql_path,
        layout,
        row_count,
        scanned_file.size,
        str(scanned_file.path),
        skip_count,
        read_grid=partial(read_all_rows, file, options, layout.delimiter),
        open_fallback=None if is_last_mode else partial(_open_shard, file, context, _ScanMode(mode + 1)),
    )


def _detect_layout(
    text: str, first_line: str, file: LocalFile, context: ReaderContext
) -> tuple[CsvLayout, int]:
    """Return the layout and the number of lines above the data. Files with one first line share a layout."""
    cache_key = (first_line, context.options.delimiter)
    if cache_key in context.cache:
        return context.cache[cache_key], 1
    header = detect_header(text, file, context.options, context.required_roles)
    rows = [*header.data_rows, *sample_later_rows(file, context.options, header)]
    layout = CsvLayout(
        header.delimiter, header.column_count, tuple(header.fields), rows, header.quotes_all_text
    )
    if header.line_count == 1 and header.fields and header.data_rows and '"' not in first_line:
        context.cache[cache_key] = layout
    return layout, header.line_count


def _ends_with_blank_row(file: LocalFile, layout: CsvLayout) -> bool:
    """Spreadsheets export trailing rows of delimiters, which would fail a speculative scan at its end."""
    with file.path.open("rb") as stream:
        stream.seek(max(file.size - 4096, 0))
        last_line = stream.read().rstrip(b"\r\n").rpartition(b"\n")[2]
    return layout.column_count > 1 and last_line == layout.delimiter.encode() * (layout.column_count - 1)


def _rewrite_file(file: LocalFile, context: ReaderContext, layout: CsvLayout, skip_count: int) -> LocalFile:
    """Copy the lines after the first `skip_count` as UTF-8, with LF terminators and regular blank rows."""
    delimiter = layout.delimiter
    padding = " " if delimiter == "\t" else " \t"
    whitespace_line = re.compile(f"\n[{padding}\x1a]+(?![^\n])")
    delimiter_line = re.compile(f"\n[ \t{re.escape(delimiter)}]+(?![^\n])")
    blank_row = "\n" + delimiter * (layout.column_count - 1)
    character_count, line_count = 0, skip_count
    with (
        file.open_text(context.options) as stream,
        file.create_copy(context.workspace) as (copy, output),
        report_progress(f"Reading {file.name}", lambda: character_count / file.size),
        allow_long_fields(),
    ):
        for _ in range(skip_count):
            stream.readline()
        while chunk := stream.read(CHUNK_SIZE) + _read_line(stream, file):
            if layout.mode == _ScanMode.UNFOLDED and '"' in chunk:
                chunk = "".join(_unfold_rows(chunk, stream, file, delimiter, line_count))
            output.write(delimiter_line.sub(lambda _: blank_row, whitespace_line.sub("\n", "\n" + chunk))[1:])
            character_count += len(chunk)
            line_count += chunk.count("\n")
    return copy


def _read_line(stream: IO[str], file: LocalFile) -> str:
    line = stream.readline(MAX_LINE_BYTES)
    if len(line) == MAX_LINE_BYTES:
        raise make_line_limit_error(file.name)
    return line


def _unfold_rows(
    chunk: str, stream: IO[str], file: LocalFile, delimiter: str, line_offset: int
) -> Iterator[str]:
    """Yield each row that starts in `chunk` as one line, padded with empty lines to preserve line numbers."""
    row_lines: list[str] = []

    def read_lines() -> Iterator[str]:
        for line in io.StringIO(chunk):
            row_lines.append(line)
            yield line
        while row_lines and (line := _read_line(stream, file)):  # the last row continues after the chunk
            row_lines.append(line)
            yield line

    reader = csv.reader(read_lines(), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    try:
        for _ in reader:
            yield "".join(row_lines).rstrip("\n").replace("\n", _ESCAPED_LINE_BREAK) + "\n" * len(row_lines)
            row_lines.clear()
    except csv.Error:
        line_number = line_offset + reader.line_num - len(row_lines) + 1
        raise InputError(f"{file.name}: line {line_number} {_UNTERMINATED_QUOTE}") from None
