"""List-valued labels. An item of multilabel data is correct only if its entire list matches."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from relest.counts import Bools
from relest.exceptions import InputError, format_option, quote_text
from relest.io.label_column import LabelColumn
from relest.io.values import clean_text, get_comparison_key, is_fractional_text, is_missing_token
from relest.options import InputOptions

_COLLECTION_LITERAL = re.compile(r"""\[.*]|\{.*}|\(['"].*\)|set\(\)""", re.DOTALL)
_TRUNCATED_LIST = re.compile(r"\[.*\s\.\.\.,?\s.*]", re.DOTALL)
_NUMPY_SEPARATOR = re.compile(r"""(?<=['"\d.e])\s+(?=['"\dTF-])""")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")

_ParsedLists = Sequence[list[str] | None]  # the elements of each label, or None if it is not a list


def normalize_lists(
    columns: list[LabelColumn], truth_count: int, options: InputOptions
) -> tuple[list[LabelColumn], str | None]:
    """Serialize lists so that equal lists have equal text. The note is None unless the data are multilabel.

    The first `truth_count` columns are truths. If no list has several elements and no true list is empty, the
    lists only wrap single labels, and are unwrapped. Otherwise a scalar is a list of one element.
    """
    if not any(text.lstrip()[:1] in ("[", "{", "(") for column in columns for text in column.labels):
        return columns, None
    scalars = {clean_text(text) for column in columns for text in column.labels}
    parsed_columns = [_parse_list_column(column, scalars) for column in columns]
    true_lists = parsed_columns[0]
    has_several_elements = any(len(elements or ()) > 1 for lists in parsed_columns for elements in lists)
    if not has_several_elements and [] not in true_lists:
        return list(map(_unwrap_lists, columns, parsed_columns)), None

    _validate_list_columns(columns, parsed_columns)
    is_indicator = options.lists is None and _are_indicator_vectors(true_lists)
    if is_indicator and not all(map(_are_indicator_vectors, parsed_columns)):
        raise InputError(
            "The truth contains indicator vectors (a 0 or 1 for each class), but the predictions do not."
        )
    sets, sequences = (
        [
            _serialize_column(column, lists, options, is_ordered=is_ordered)
            for column, lists in zip(columns, parsed_columns, strict=True)
        ]
        for is_ordered in (False, True)
    )
    if options.lists is None and not is_indicator:
        for index in range(truth_count, len(columns)):
            if (_find_matches(sets[0], sets[index]) != _find_matches(sequences[0], sequences[index])).any():
                raise InputError(
                    f"Some lists in {quote_text(columns[0].name)} and {quote_text(columns[index].name)} "
                    "differ only in order or repetition, so they match as sets but not as sequences.",
                    {"lists": "sequences"},
                    {"lists": "sets"},
                )
    is_ordered = is_indicator or options.lists == "sequences"
    note = (
        f"The labels are lists. An item is correct if its lists match "
        f"{'element by element' if is_ordered else 'as sets'}; there are no class metrics."
    )
    return sequences if is_ordered else sets, note


def _unwrap_lists(column: LabelColumn, lists: _ParsedLists) -> LabelColumn:
    pairs = zip(column.labels, lists, strict=True)
    return column.rename_labels({text: "".join(elements) for text, elements in pairs if elements is not None})


def _serialize_column(
    column: LabelColumn, lists: _ParsedLists, options: InputOptions, *, is_ordered: bool
) -> LabelColumn:
    mapping = {}
    for text, elements in zip(column.labels, lists, strict=True):
        label = clean_text(text)
        if label and not is_missing_token(label) and label not in options.na:
            mapping[text] = _serialize_list([label] if elements is None else elements, is_ordered=is_ordered)
    return column.rename_labels(mapping)


def _find_matches(truth: LabelColumn, pred: LabelColumn) -> Bools:
    index_by_label = {label: index for index, label in enumerate(truth.labels)}
    truth_indices, pred_indices = (
        np.array([index_by_label.get(label, -1) for label in column.labels])[column.codes]
        for column in (truth, pred)
    )
    return np.asarray(truth_indices == pred_indices)


def _parse_list_column(column: LabelColumn, scalars: set[str]) -> _ParsedLists:
    """Parse each label of `column`, if most are lists or most lists contain one of `scalars`.

    Otherwise a text such as "[0, 1]" is one of many free-text answers.
    """
    texts = list(map(clean_text, column.labels))
    present_texts = [text for text in texts if text and not is_missing_token(text)]
    values = list(map(_parse_collection, texts))
    lists = [list(map(_format_element, value)) if isinstance(value, list) else None for value in values]
    if 2 * sum(text[0] in "[{(" for text in present_texts) > len(present_texts):
        _reject_invalid_collections(column.name, texts, values)
    parsed_lists = [elements for elements in lists if elements is not None]
    has_known_labels = 2 * sum(not scalars.isdisjoint(elements) for elements in parsed_lists) > len(
        parsed_lists
    )
    has_fractions = any(is_fractional_text(element) for elements in parsed_lists for element in elements)
    if 2 * len(parsed_lists) > len(present_texts) or (has_known_labels and not has_fractions):
        return lists
    return [None] * len(texts)


def _reject_invalid_collections(column_name: str, texts: Sequence[str], values: Sequence[Any]) -> None:
    for text, value in zip(texts, values, strict=True):
        if _TRUNCATED_LIST.fullmatch(text) and _parse_collection(text.replace("...", "0")):
            raise InputError(
                f"Column {quote_text(column_name)} contains lists that were truncated with '...' when they "
                f"were saved, such as {quote_text(text)}."
            )
        if isinstance(value, dict) and value:
            raise InputError(
                f"Column {quote_text(column_name)} contains objects, not labels. Name the key of the label, "
                f"as in {quote_text(f'{column_name}.{next(iter(value))}')}, or save one record per item."
            )


def _parse_collection(text: str) -> Any:
    """Parse a JSON, Python or NumPy collection literal into a list or a dict. Return None for other text."""
    if not _COLLECTION_LITERAL.fullmatch(text):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        text = _NUMPY_SCALAR.sub(r"\1", text)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text if "," in text else _NUMPY_SEPARATOR.sub(",", text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    if isinstance(value, set | tuple | list):
        return list(value)
    return value if isinstance(value, dict) else None


def _format_element(value: Any) -> str:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else clean_text(str(value))


def _validate_list_columns(columns: list[LabelColumn], parsed_columns: list[_ParsedLists]) -> None:
    """Reject scores, and lists that never have one element, such as a top 5, against single labels."""
    pairs = list(zip(columns, parsed_columns, strict=True))
    scalar_columns = [column for column, lists in pairs if all(elements is None for elements in lists)]
    for column, lists in pairs:
        scalar_count = sum(
            bool(clean_text(text)) and not is_missing_token(text) if elements is None else len(elements) == 1
            for text, elements in zip(column.labels, lists, strict=True)
        )
        if scalar_columns and column not in scalar_columns and not scalar_count:
            raise InputError(
                f"Column {quote_text(column.name)} contains lists of several values, but "
                f"{quote_text(scalar_columns[0].name)} contains single labels, so the comparison is "
                "undefined. Save one label or one outcome per item."
            )
        if any(is_fractional_text(element) for elements in lists for element in elements or ()):
            raise InputError(
                f"Column {quote_text(column.name)} contains lists of scores. Save the labels instead, or "
                f"pass {format_option('labels', 'exact')} to compare the lists as text."
            )


def _are_indicator_vectors(lists: _ParsedLists) -> bool:
    vectors = [elements for elements in lists if elements]
    keys = {get_comparison_key(element) for vector in vectors for element in vector}
    return len(set(map(len, vectors))) == 1 and keys <= {0, 1}


def _serialize_list(elements: list[str], *, is_ordered: bool) -> str:
    keys = [
        key if isinstance(key, str) else str(key.normalize()) for key in map(get_comparison_key, elements)
    ]
    return json.dumps(keys if is_ordered else sorted(set(keys)))
