"""Detects the delimiter, the header row and the quoting style of a delimited file, and samples its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import IO

from relest.exceptions import InputError
from relest.io.column_profile import (
    SAMPLE_ROW_COUNT,
    NameMatch,
    match_outcome_name,
    match_pred_name,
    match_truth_name,
)
from relest.io.formats.base import Grid
from relest.io.formats.files import LocalFile
from relest.io.limits import (
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    make_cell_limit_error,
    make_line_limit_error,
)
from relest.io.prediction_columns import RequiredRoles, is_candidate_header
from relest.io.values import EXPLICIT_OUTCOME_WORDS, NA_TOKENS, OUTCOME_WORDS, clean_text, parse_number
from relest.options import InputOptions

_DELIMITERS = ",;\t|"
_DELIMITER_DIRECTIVE = re.compile(r'"?sep=(.)"?(\s|$)')  # Excel's first line
_HEAD_CHARACTER_COUNT = 2**16
_MAX_TITLE_ROWS = 30  # above a header


@dataclass(frozen=True)
class CsvHeader:
    """The result of `detect_header`."""

    delimiter: str
    fields: Sequence[str]  # empty if the file has no header
    column_count: int
    line_count: int  # above the first data row
    data_rows: Sequence[Sequence[str]]  # the first ones
    quotes_all_text: bool = False


def read_head_text(file: LocalFile, options: InputOptions) -> str:
    """Return the start of the file, up to the end of a line."""
    with file.open_text(options, newline="") as stream:
        text = stream.read(_HEAD_CHARACTER_COUNT) + stream.readline(MAX_LINE_BYTES)
    if len(text) >= MAX_LINE_BYTES:
        raise make_line_limit_error(file.name)
    if text[:100].count("\0") > min(len(text), 100) / 5:  # typical of UTF-16
        raise file.make_encoding_error(options)
    return text


def detect_header(
    text: str, file: LocalFile, options: InputOptions, required_roles: RequiredRoles
) -> CsvHeader:
    """Choose the delimiter and row that yield the required columns, despite titles and decimal commas."""
    if re.match(r'\s*(```|//|#).*\s*[{\[]\s*["{]', text[:2000]):
        raise InputError(f"{file.name} looks like JSON, but its first line is not. Remove that line.")
    candidates = _parse_with_each_delimiter(text, file, options)
    if options.no_header:
        head, has_directive = candidates[0], bool(_DELIMITER_DIRECTIVE.match(text))
        return CsvHeader(head.delimiter, (), head.regularity[1], has_directive, head.rows)
    head, row_index = _select_header_row(candidates, file, options, required_roles)
    fields, data_rows = head.rows[row_index], head.rows[row_index + 1 :]
    if len(text) >= _HEAD_CHARACTER_COUNT and len(data_rows) > 1:
        data_rows = data_rows[:-1]  # it may be truncated
    if len(set(fields)) > 1:  # the scan skips the headers of concatenated files too
        data_rows = [row for row in data_rows if row != fields] or data_rows
    _reject_data_as_header(fields, data_rows, file)
    row_lengths = {len(row) for row in data_rows}
    quotes_all_text = len(fields) > 1 and _is_all_text_quoted(text, head.delimiter)
    if quotes_all_text and row_lengths == {len(fields) + 1} and any(row[-1] for row in data_rows):
        fields = ["", *fields]  # R's write.table writes no header field for the row names
    while row_lengths and max(row_lengths) < len(fields) and not fields[-1].strip():
        fields = fields[:-1]
    return CsvHeader(
        head.delimiter, fields, len(fields), head.line_numbers[row_index], data_rows, quotes_all_text
    )


def sample_later_rows(file: LocalFile, options: InputOptions, header: CsvHeader) -> list[list[str]]:
    """Return rows from several offsets, because the first rows of a sorted file show only one class."""
    if len(header.data_rows) < SAMPLE_ROW_COUNT // 2 or not options.is_utf8:
        return []
    rows: list[list[str]] = []
    with file.path.open("rb") as stream:
        for fraction in (0.3, 0.6, 0.8, 0.95):
            stream.seek(int(fraction * file.size))
            lines = stream.read(2**13).decode(errors="replace").splitlines()[1:-3][:25]
            # A line with unbalanced quotes is part of a multi-line value.
            complete_lines = (line for line in lines if line.count('"') % 2 == 0 and "\0" not in line)
            rows += csv.reader(complete_lines, delimiter=header.delimiter)
    return [row for row in rows if len(row) == header.column_count and row != header.fields]


def read_all_rows(file: LocalFile, options: InputOptions, delimiter: str) -> Grid:
    """Yield every non-empty row of a small table, with its line number."""
    with file.open_text(options, newline="") as stream, allow_long_fields():
        try:
            for row_count, (row, line_number) in enumerate(_parse_rows(stream, delimiter), 1):
                if row_count * len(row) > MAX_CELLS:
                    raise make_cell_limit_error()
                yield row, line_number
        except csv.Error:
            raise make_line_limit_error(file.name) from None


@contextmanager
def allow_long_fields() -> Iterator[None]:
    """Raise the csv module's process-wide field size limit temporarily."""
    previous_limit = csv.field_size_limit(2 * MAX_LINE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


@dataclass(frozen=True)
class _ParsedHead:
    """The first non-empty rows under one delimiter."""

    delimiter: str
    rows: list[list[str]]
    line_numbers: list[int]  # on which each row ends

    @property
    def regularity(self) -> tuple[int, int]:
        """The number of rows with the most common length above one, and that length."""
        length_counts = Counter(len(row) for row in self.rows if len(row) > 1)
        return max(((count, length) for length, count in length_counts.items()), default=(0, 1))

    def find_first_full_row(self) -> int:
        min_count = min(max(map(_count_values, self.rows)), 2)
        return next(index for index, row in enumerate(self.rows) if _count_values(row) >= min_count)

    def find_header_row(self, options: InputOptions, required_roles: RequiredRoles) -> int | None:
        """Return the first candidate with several values, since one value may be a title; else the first."""
        first_candidate = None
        for index, row in enumerate(self.rows[:_MAX_TITLE_ROWS]):
            if is_candidate_header(row, options, required_roles) and not self._is_data_row(index, options):
                if _count_values(row) > 1:
                    return index
                if first_candidate is None:
                    first_candidate = index
        return first_candidate

    def _is_data_row(self, index: int, options: InputOptions) -> bool:
        """A name such as "correct" is also a value. Its row is data given a number or a full row above."""
        row = self.rows[index]
        if options.outcome or options.pred or any(map(_is_explicit_name, row)):
            return False
        is_widest = all(_count_values(previous) < _count_values(row) for previous in self.rows[:index])
        has_number = any(parse_number(clean_text(value)) is not None for value in row)
        return has_number or not (is_widest or self._follows_blank_line(index))

    def _follows_blank_line(self, index: int) -> bool:
        return index > 0 and self.line_numbers[index] > self.line_numbers[index - 1] + 1

    def has_data_above(self, index: int) -> bool:
        header = self.rows[index]
        full_row_count = sum(
            len(row) == len(header) and _count_values(row) >= _count_values(header)
            for row in self.rows[:index]
        )
        return full_row_count > 2 and not self._follows_blank_line(index)


def _parse_with_each_delimiter(text: str, file: LocalFile, options: InputOptions) -> list[_ParsedHead]:
    """Return a candidate for each possible delimiter, the most regular first."""
    directive = _DELIMITER_DIRECTIVE.match(text)
    declared = directive[1] if directive and directive[1].isascii() else None
    present = [delimiter for delimiter in _DELIMITERS if delimiter in text]
    candidates = []
    for delimiter in options.delimiter or declared or present or ",":
        with allow_long_fields():
            rows = list(islice(_parse_rows(io.StringIO(text, newline=""), delimiter), SAMPLE_ROW_COUNT))
        if not rows:
            raise InputError(f"{file.name} has no rows.")
        if max(len(row) for row, _ in rows) > MAX_COLUMNS:
            raise InputError(f"{file.name} has over {MAX_COLUMNS:,} columns, which is the limit.")
        candidates.append(_ParsedHead(delimiter, [row for row, _ in rows], [number for _, number in rows]))
    return sorted(candidates, key=lambda head: head.regularity, reverse=True)


def _select_header_row(
    candidates: Sequence[_ParsedHead], file: LocalFile, options: InputOptions, required_roles: RequiredRoles
) -> tuple[_ParsedHead, int]:
    for head in candidates:
        index = head.find_header_row(options, required_roles)
        if index is None:
            continue
        if head.has_data_above(index):
            raise InputError(
                f"{file.name} has data above its header, on line {head.line_numbers[index]}. It may have "
                "been sorted together with its header."
            )
        return head, index
    return candidates[0], candidates[0].find_first_full_row()  # column inference will list these names


def _reject_data_as_header(
    fields: Sequence[str], data_rows: Sequence[Sequence[str]], file: LocalFile
) -> None:
    """Detect a first row such as "q1,correct" above "q2,wrong"."""
    columns = list(zip(fields, *data_rows, strict=False))
    if data_rows and any(all(re.search(r"\d", value) for value in column) for column in columns):
        for number, column in enumerate(columns, 1):
            if set(map(str.lower, column)) <= EXPLICIT_OUTCOME_WORDS:
                raise InputError(
                    f"The first row of {file.name} looks like data.", {"no_header": True, "outcome": number}
                )


def _parse_rows(stream: IO[str], delimiter: str) -> Grid:
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=delimiter != " ")
    for row in reader:
        if "".join(row).strip() and not (reader.line_num == 1 and row[0].startswith("sep=")):
            yield row, reader.line_num


def _count_values(row: Sequence[str]) -> int:
    return sum(bool(value.strip()) for value in row)


def _is_explicit_name(value: str) -> bool:
    match = max(match_truth_name(value), match_pred_name(value), match_outcome_name(value))
    return value == "id" or (match == NameMatch.EXPLICIT and clean_text(value).lower() not in OUTCOME_WORDS)


def _is_all_text_quoted(text: str, delimiter: str) -> bool:
    """R quotes all text, and leaves only numbers, dates, booleans and NA unquoted."""
    if not text.startswith('"'):
        return False
    unquoted = re.sub(r'"[^"]*("|$)', "", text[:_HEAD_CHARACTER_COUNT].rpartition("\n")[0])
    tokens = {token.strip().lower() for token in re.split(f"[\r\n{re.escape(delimiter)}]", unquoted)}
    keywords = {"true", "false", "inf", "-inf", *NA_TOKENS}
    return all(token in keywords or re.fullmatch(r"[\d.,:e+\- ]*", token) for token in tokens)
