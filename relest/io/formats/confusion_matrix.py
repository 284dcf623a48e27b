"""Parse a confusion matrix from rows of text.

The steps are: trim titles and footers, separate labels from counts, drop totals, and align the axes by label.
"""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import Literal

import numpy as np

from relest.counts import MAX_ITEM_COUNT, Ints
from relest.exceptions import InputError, format_list, quote_text
from relest.io.column_profile import SCORE_WORDS, NameMatch, match_pred_name, match_truth_name, tokenize_name
from relest.io.values import (
    SUMMARY_WORDS,
    TOTAL_WORDS,
    clean_text,
    get_spelling_key,
    normalize_number,
    parse_cell_count,
    parse_number,
)

Axis = Literal["truth", "pred"]
NumberedRows = Sequence[tuple[Sequence[str], int]]  # (cells, line number)

_MAX_EXTRA_ROWS = 12  # in excess of the width: titles, totals and footers
_TOTAL_LABELS = {*TOTAL_WORDS, "support"}
_RATE_LABEL = re.compile(r"(?i).*%.*|(class.)?error|accuracy|precision|recall|sensitivity|specificity|f1.*")
_POSITIVE_LABEL = re.compile(r"(?i)\b(positive|pos|present|yes|diseased?)\b|\+")
_NEGATIVE_LABEL = re.compile(r"(?i)\b(negative|neg|absent|no|not|non|healthy)\b|[-−–](ve)?\)?$")
_MEDICAL_AXIS_WORDS: dict[Axis, set[str]] = {"truth": {"disease", "diseased", "condition"}, "pred": {"test"}}
_AXIS_STOP_WORDS = {"result", "status", "index", "the"}
_GENERIC_AXIS_WORDS = {"label", "class", "value", "answer", "y"}


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    row_labels: list[str]
    column_labels: list[str]
    counts: Ints  # shape (len(row_labels), len(column_labels))
    row_axis: Axis | None  # None if the captions do not determine it
    blank_cell_count: int


@dataclass(frozen=True)
class Grid:
    rows: list[list[str]]  # the header and the rows below it, of equal width
    cells_above_header: list[str]  # without the first column
    index_name: str  # the only cell of the row below the header, as pandas prints it


@dataclass(frozen=True)
class _MatrixText:
    """The unparsed parts of a matrix. A caption is text that may name an axis, such as "Predicted"."""

    row_labels: list[str]
    column_labels: list[str]
    cells: list[list[str]]
    row_captions: list[str]
    column_captions: list[str]
    has_row_labels: bool = True


def detect_matrix_kind(rows: Iterable[Sequence[str]]) -> Literal["named", "bare"] | None:
    """Return "named" for a matrix with the same labels on both axes, "bare" for a square of integers."""
    remaining_rows = iter(rows)
    table = list(islice(remaining_rows, _MAX_EXTRA_ROWS))
    for row in islice(remaining_rows, max(map(len, table), default=0)):
        if len(row) > 20 and sum(cell.isdecimal() or not cell for cell in row) < len(row) / 2:
            return None  # stop early in a wide table that is mostly not counts
        table.append(row)
    if not table or next(remaining_rows, None) is not None:
        return None
    try:
        text = _split_matrix(table, "", no_header=False)
    except InputError:
        return None
    if min(len(text.row_labels), len(text.column_labels)) < 2:
        return None
    cells = [cell for row in text.cells for cell in row if cell.strip()]
    if not text.has_row_labels:
        return (
            "bare"
            if all(normalize_number(cell.strip()).removesuffix(".").isdecimal() for cell in cells)
            else None
        )
    has_pred_column = any(match_pred_name(label) == NameMatch.EXPLICIT for label in text.column_labels)
    if has_pred_column or sum(map(_is_number, cells)) < 0.7 * len(cells):
        return None
    row_labels, column_labels, _, column_affix = _align_labels(
        [label for label in text.row_labels if label.lower() not in _TOTAL_LABELS],
        [label for label in text.column_labels if label.lower() not in _TOTAL_LABELS],
    )
    if set(tokenize_name(column_affix)) & SCORE_WORDS:  # a few items, with a probability for each class
        return None
    row_keys, column_keys = _get_label_keys(row_labels), _get_label_keys(column_labels)
    # pandas.crosstab omits the classes that are never predicted.
    is_crosstab = column_keys <= row_keys and not {cell.strip() for cell in cells} <= {"0", "1"}
    has_same_classes = len(row_keys & column_keys) > len(row_labels) / 2 or is_crosstab
    return "named" if len(set(row_labels)) == len(row_labels) and has_same_classes else None


def parse_confusion_matrix(
    rows: NumberedRows, name: str, *, no_header: bool, decimal_comma: bool
) -> ConfusionMatrix:
    """Parse the non-empty `rows` of a matrix. `name` identifies the input in error messages."""
    text = _split_matrix((row for row, _ in rows), name, no_header)
    counts = _parse_counts(text.cells, rows, name, decimal_comma)
    total_rows = _find_total_rows(text.row_labels, text.column_labels, counts, name)
    total_columns = _find_total_rows(text.column_labels, text.row_labels, counts.T, name)
    row_indices = [index for index in range(counts.shape[0]) if index not in total_rows]
    column_indices = [index for index in range(counts.shape[1]) if index not in total_columns]
    row_labels = [text.row_labels[index] for index in row_indices]
    column_labels = [text.column_labels[index] for index in column_indices]
    for labels in (row_labels, column_labels):
        if len(set(labels)) < len(labels):
            raise InputError(f"{name} lists a class twice on one axis: {format_list(labels, 10)}.")
    row_labels, column_labels, row_affix, column_affix = _align_labels(row_labels, column_labels)
    return ConfusionMatrix(
        row_labels,
        column_labels,
        counts[np.ix_(row_indices, column_indices)],
        _infer_row_axis([*text.row_captions, row_affix], [*text.column_captions, column_affix]),
        sum(not text.cells[row][column].strip() for row in row_indices for column in column_indices),
    )


def trim_grid(rows: Iterable[Sequence[str]], name: str) -> Grid:
    """Remove titles, footers and empty columns from a table. `name` identifies it in error messages."""
    table = list(map(list, rows))
    if not table:
        raise InputError(f"{name} has no rows.")
    # A title, a footer or a caption has at most one non-empty cell after the first column.
    cell_counts = [sum(bool(cell.strip()) for cell in row[1:]) for row in table]
    start = next((index for index, cell_count in enumerate(cell_counts) if cell_count > 1), 0)
    if start and _is_header_without_corner(table[start - 1], table[start]):
        start -= 1
    header, header_keys = table[start], _get_label_keys(table[start][1:])
    kept_rows = [header]
    for row, cell_count in zip(table[start + 1 :], cell_counts[start + 1 :], strict=True):
        if cell_count or len(row) == 1 == len(header) or _get_label_keys(row[:1]) <= header_keys:
            kept_rows.append(row)
    if len(kept_rows) > 1 and all(len(row) == len(header) + 1 and row[-1].strip() for row in kept_rows[1:]):
        header.insert(0, "")  # R omits the corner cell
    if len(kept_rows[-1]) == len(header) - 1 and clean_text(kept_rows[-1][0]).lower() in SUMMARY_WORDS:
        kept_rows[-1].append("")  # the grand total is omitted
    width = max(map(len, kept_rows))
    used_columns = [i for i in range(width) if any(i < len(row) and row[i].strip() for row in kept_rows)]
    for row in kept_rows:
        if len(row) <= used_columns[-1]:
            raise InputError(f"{name}: the row {quote_text(','.join(row))} has fewer cells than the others.")
    if len(used_columns) < width:
        kept_rows = [[row[index] for index in used_columns] for row in kept_rows]
    has_index_name = start + 1 < len(table) and not cell_counts[start + 1]
    return Grid(
        kept_rows, table[start - 1][1:] if start else [], table[start + 1][0] if has_index_name else ""
    )


def _is_header_without_corner(row: list[str], next_row: list[str]) -> bool:
    return (
        len(row) == len(next_row) - 1 and all(row) and _get_label_keys(next_row[:1]) <= _get_label_keys(row)
    )


def _get_label_keys(labels: Iterable[str]) -> set[object]:
    return {get_spelling_key(clean_text(label)) for label in labels}


def _is_number(text: str) -> bool:
    text = clean_text(text).rstrip("%")
    return text.isdecimal() or parse_number(normalize_number(text.replace(" ", ""), True)) is not None


def _split_matrix(rows: Iterable[Sequence[str]], name: str, no_header: bool) -> _MatrixText:
    grid = trim_grid(rows, name)
    columns = list(zip(*grid.rows, strict=True))
    first_column_texts = {cell for cell in columns[0] if cell.strip()}
    side_captions: list[str] = []
    if len(first_column_texts) == 1 and len(columns) > 3 and detect_axis(*first_column_texts):
        side_captions, columns = list(first_column_texts), columns[1:]
    table = _drop_rates(_move_labels_to_front(columns))
    height, width, corner = len(table), len(table[0]), table[0][0]
    is_corner_a_label = (
        corner.strip()
        and not detect_axis(corner)
        and not match_truth_name(corner)
        and _is_number(corner) == _is_number(table[0][-1])
    )
    if (
        not no_header
        and height == width + 1
        and is_corner_a_label
        and all(_is_number(row[0]) for row in table[1:])
    ):
        labels = list(map(clean_text, table[0]))
        return _MatrixText(labels, labels, table[1:], [], grid.cells_above_header, has_row_labels=False)
    if no_header or _is_number(corner):
        if height != width:
            raise InputError(f"{name} has no class labels, so it must be square, got {height} by {width}.")
        labels = list(map(str, range(width)))
        return _MatrixText(labels, labels, table, [], [], has_row_labels=False)
    if height < 2 or width < 2:
        raise InputError(f"{name} is not a confusion matrix: its first row and column must be class labels.")
    row_labels = [clean_text(row[0]) for row in table[1:]]
    column_labels = list(map(clean_text, table[0][1:]))
    cells = [row[1:] for row in table[1:]]
    if detect_axis(grid.index_name):  # in pandas' layout, the corner cell names the columns
        return _MatrixText(row_labels, column_labels, cells, [grid.index_name], [corner])
    return _MatrixText(row_labels, column_labels, cells, [corner, *side_captions], grid.cells_above_header)


def _move_labels_to_front(columns: list[tuple[str, ...]]) -> list[list[str]]:
    """Return the rows, with the column of class labels first and without columns of comments."""
    header_keys = _get_label_keys(column[0] for column in columns)
    text_columns = [column for column in columns if any(column[1:]) and not any(map(_is_number, column[1:]))]
    matching_columns = [column for column in text_columns if _get_label_keys(column[1:]) & header_keys]
    unnamed_columns = [column for column in text_columns if not column[0].strip()]
    label_column = (matching_columns or unnamed_columns or columns)[0]
    label_keys = _get_label_keys(label_column[1:])
    comment_columns = [column for column in text_columns if not _get_label_keys(column[:1]) <= label_keys]
    count_columns = [
        column for column in columns if column is not label_column and column not in comment_columns
    ]
    return list(map(list, zip(label_column, *count_columns, strict=True)))


def _drop_rates(table: list[list[str]]) -> list[list[str]]:
    """Drop rows and columns such as "recall", unless the label is on both axes and so is a class."""

    def select_indices(labels: list[str], other_labels: list[str]) -> list[int]:
        is_count = [label in other_labels or not _RATE_LABEL.fullmatch(label) for label in labels]
        return list(compress(range(len(labels) + 1), [True, *is_count]))

    row_labels, column_labels = [row[0] for row in table[1:]], table[0][1:]
    rows, columns = select_indices(row_labels, column_labels), select_indices(column_labels, row_labels)
    if (len(rows), len(columns)) == (len(table), len(table[0])):
        return table
    return [[table[row][column] for column in columns] for row in rows]


def _parse_counts(cells: list[list[str]], rows: NumberedRows, name: str, decimal_comma: bool) -> Ints:
    values = {}
    for text in dict.fromkeys(cell for row in cells for cell in row):
        try:
            values[text] = parse_cell_count(text, name, decimal_comma) if text.strip() else 0
        except InputError:  # raise it again with the cell's address, which is slow to find
            parse_cell_count(text, f"cell {_find_cell_address(text, rows)} of {name}", decimal_comma)
            raise
    counts = np.array([[values[cell] for cell in row] for row in cells], np.int64)
    if counts.sum(dtype=float) > 4 * MAX_ITEM_COUNT:  # with both margins, each item is counted 4 times
        raise InputError(f"{name} exceeds the limit of {MAX_ITEM_COUNT:,} items.")
    if (counts.sum(axis=1) == 1).all() and any("." in text or "," in text for text in values):
        raise InputError(f"{name} must contain counts, but appears to contain rates: each row sums to 1.")
    return counts


def _find_cell_address(text: str, rows: NumberedRows) -> str:
    """Return the A1-style address of the last cell that equals `text`."""
    line_number, column_index = next((line, row.index(text)) for row, line in reversed(rows) if text in row)
    letters = ""
    while column_index >= 0:
        letters, column_index = chr(ord("A") + column_index % 26) + letters, column_index // 26 - 1
    return f"{letters}{line_number}"


def _find_total_rows(
    labels: Sequence[str], column_labels: Sequence[str], counts: Ints, name: str
) -> list[int]:
    """Return the indices of the rows that are the sum of the other rows."""
    class_counts = counts[:, [label.lower() not in _TOTAL_LABELS for label in column_labels]]
    indices = []
    for index, label in enumerate(labels):
        if label.lower() in _TOTAL_LABELS:
            if np.array_equal(2 * class_counts[index], class_counts.sum(axis=0)):
                indices.append(index)
            elif label not in column_labels or "total" in label.lower():
                raise InputError(f"In {name}, {quote_text(label)} is not the sum of the other counts.")
    if indices or len(labels) <= 2 or not np.array_equal(2 * counts[-1], counts.sum(axis=0)):
        return indices
    # The last row is a sum under an unknown label, such as "Summe". Require further evidence.
    is_extra_row = len(labels) > len(column_labels) and not any(
        labels[-1] in label for label in column_labels
    )
    has_total_column = len(column_labels) > 2 and np.array_equal(2 * counts[:, -1], counts.sum(axis=1))
    return [len(labels) - 1] if is_extra_row or has_total_column else []


def detect_axis(caption: str) -> Axis | None:
    """Return the axis that `caption` names. In "Actual \\ Predicted", only the first part counts."""
    caption = re.split(r"[\\/]", caption)[0]
    if match_pred_name(caption) == NameMatch.EXPLICIT:
        return "pred"
    tokens = set(tokenize_name(caption))
    if match_truth_name(caption) >= NameMatch.GENERIC and not tokens <= _GENERIC_AXIS_WORDS:
        return "truth"
    tokens -= _AXIS_STOP_WORDS
    return next((axis for axis, words in _MEDICAL_AXIS_WORDS.items() if tokens and tokens <= words), None)


def _infer_row_axis(row_captions: Iterable[str], column_captions: Iterable[str]) -> Axis | None:
    """Return the axis of the rows, or None if the captions name no axis or conflict."""
    opposite: dict[Axis | None, Axis] = {"truth": "pred", "pred": "truth"}
    axes = {*map(detect_axis, row_captions), *map(opposite.get, map(detect_axis, column_captions))} - {None}
    return axes.pop() if len(axes) == 1 else None


def _align_labels(row_labels: list[str], column_labels: list[str]) -> tuple[list[str], list[str], str, str]:
    """Return the labels of both axes in a common form, and the affix removed from each, such as "pred_"."""
    for stripped_rows, row_affix in _strip_affixes(row_labels):
        for stripped_columns, column_affix in _strip_affixes(column_labels):
            if _get_label_keys(stripped_rows) & _get_label_keys(stripped_columns):
                return stripped_rows, stripped_columns, row_affix, column_affix
    row_signs, column_signs = _to_signs(row_labels), _to_signs(column_labels)
    if row_signs and column_signs:  # such as "Test +" against "Disease present"
        return row_signs, column_signs, _find_common_words(*row_labels), _find_common_words(*column_labels)
    return row_labels, column_labels, "", ""


def _strip_affixes(labels: list[str]) -> list[tuple[list[str], str]]:
    """Return (labels, removed affix) for no affix, the common prefix, and the common suffix."""
    common_start = os.path.commonprefix(labels)  # noqa: RUF071
    common_end = os.path.commonprefix([label[::-1] for label in labels])[::-1]  # noqa: RUF071
    prefix_match = re.match(r".*[\s_:.=(\-]", common_start)
    suffix_match = re.search(r"[\s_(\-].*", common_end)
    prefix, suffix = prefix_match[0] if prefix_match else "", suffix_match[0] if suffix_match else ""
    return [
        (labels, ""),
        ([label.removeprefix(prefix) for label in labels], prefix),
        ([label.removesuffix(suffix) for label in labels], suffix),
    ]


def _to_signs(labels: list[str]) -> list[str]:
    """Map two labels to "positive" and "negative". Return [] unless there is exactly one of each."""
    signs = [
        "negative" if _NEGATIVE_LABEL.search(label) else "positive" if _POSITIVE_LABEL.search(label) else ""
        for label in labels
    ]
    return signs if sorted(signs) == ["negative", "positive"] else []


def _find_common_words(first_label: str, second_label: str) -> str:
    return " ".join(word for word in tokenize_name(first_label) if word in tokenize_name(second_label))
