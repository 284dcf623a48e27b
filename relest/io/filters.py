"""Resolves `where` to the raw values that it keeps. Numbers are compared in the backend."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from relest.conditions import Condition
from relest.exceptions import InputError, format_list, format_option, quote_text
from relest.io.backends.base import NumberBins
from relest.io.labels import unify_spellings
from relest.io.roles import ColumnKey, Role
from relest.io.tables import Table
from relest.io.values import (
    clean_text,
    find_matching_indices,
    get_comparison_key,
    is_missing_token,
    is_number_text,
    normalize_number,
    unescape_formula,
)
from relest.options import InputOptions

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SATISFIED, _VIOLATED = "\ufdd2satisfied", "\ufdd2violated"
_DATE_LENGTH = len("2024-03-01")


def resolve_filters(table: Table, options: InputOptions) -> Table:
    """Match the conditions of `where` with the table's raw values, and count the rows that they reject."""
    conditions_by_key: dict[ColumnKey, list[Condition]] = {}
    for key in table.projection:
        for condition in options.where[key.name] if key.role is Role.FILTER else ():
            filter_key = key
            if _is_numeric_comparison(condition):
                filter_key = key._replace(name=str(condition))
                table = table.bin_numbers(key, filter_key, _split_numbers(condition))
            conditions_by_key.setdefault(filter_key, []).append(condition)
    if not conditions_by_key:
        return table
    grouped = table.select_rows().aggregate(list(conditions_by_key))
    if not len(grouped.n):
        return replace(table, unfiltered_row_count=0)
    is_kept, filters = np.ones(len(grouped.n), bool), {}
    for key, conditions in conditions_by_key.items():
        column = grouped.texts[key]
        remaining_texts = column.take(is_kept).drop_unused_names().names
        kept_texts = _select_texts(table, conditions, remaining_texts, column.names, options)
        if not kept_texts:
            requested = " and ".join(quote_text(condition) for condition in conditions)
            scope = "" if is_kept.all() else ", together with the other conditions"
            raise InputError(f"No row of {table.source.name} satisfies {requested}{scope}.")
        filters[key] = sorted(kept_texts)
        is_kept &= np.array([text in kept_texts for text in column.names])[column.codes]
    return replace(
        table,
        filters=filters,
        unfiltered_row_count=int(grouped.n.sum()),
        rejected_row_count=int(grouped.n[~is_kept].sum()),
    )


def _is_numeric_comparison(condition: Condition) -> bool:
    return condition.is_ordering and is_number_text(condition.value)


def _split_numbers(condition: Condition) -> NumberBins:
    labels = (_SATISFIED, _VIOLATED) if condition.operator[0] == "<" else (_VIOLATED, _SATISFIED)
    return NumberBins([float(condition.value)], labels, is_right_closed=condition.operator in ("<=", ">"))


def _select_texts(
    table: Table,
    conditions: Sequence[Condition],
    raw_texts: Sequence[str],
    unfiltered_texts: Sequence[str],
    options: InputOptions,
) -> set[str]:
    """Return the `raw_texts` that meet any of the equalities, and all other `conditions`."""
    column = conditions[0].column
    matches = [
        _match_value(table, column, condition.value, raw_texts, options)
        for condition in conditions
        if condition.operator == "="
    ]
    kept_texts = set.union(*matches) if matches else set(raw_texts)
    for condition in conditions:
        if condition.operator == "!=":
            kept_texts -= _match_value(table, column, condition.value, unfiltered_texts, options)
    for condition in conditions:
        if condition.is_ordering:
            kept_texts = {text for text in kept_texts if _compare_text(text, condition, options)}
    return kept_texts


def _compare_text(raw_text: str, condition: Condition, options: InputOptions) -> bool:
    """A missing value satisfies no ordering. Any other value that cannot be ordered is an error."""
    text, is_numeric = clean_text(raw_text), _is_numeric_comparison(condition)
    if text in (_SATISFIED, _VIOLATED):
        return text == _SATISFIED
    limit, time = _parse_time(condition.value), _parse_time(text)
    if not is_numeric and limit is None:
        raise InputError(
            f"{format_option('where', str(condition))} must compare with a number, or with a date such as "
            f"2024-03-01, got {quote_text(condition.value)}."
        )
    if not text or is_missing_token(text) or text in options.na:
        return False
    if is_numeric and any(_equals_excluded_value(text, other) for other in options.where[condition.column]):
        return False
    if is_numeric or limit is None or time is None:
        raise InputError(
            f"{format_option('where', str(condition))} requires {'numbers' if is_numeric else 'ISO dates'} "
            f"in column {quote_text(condition.column)}, got {quote_text(text)}.",
            {"na": [*options.na, text]},
        )
    if len(condition.value) == _DATE_LENGTH:  # a date includes all of its times
        return bool(_COMPARISONS[condition.operator](time.date(), limit.date()))
    if limit.tzinfo is None or time.tzinfo is None:
        limit, time = limit.replace(tzinfo=None), time.replace(tzinfo=None)
    return bool(_COMPARISONS[condition.operator](time, limit))


def _equals_excluded_value(text: str, condition: Condition) -> bool:
    return condition.operator == "!=" and bool(find_matching_indices(condition.value, [text]))


def _parse_time(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _match_value(
    table: Table, column: str, requested: str, raw_texts: Sequence[str], options: InputOptions
) -> set[str]:
    """Return the `raw_texts` that equal `requested` under the rules for spellings."""
    column_name = table.projection[ColumnKey(Role.FILTER, column)].column
    texts = map(unescape_formula, raw_texts) if table.has_counts_table else raw_texts
    values = [normalize_number(clean_text(text), table.value_format.decimal_comma) for text in texts]
    indices = find_matching_indices(requested, values)
    if not indices:
        raise InputError(
            f"No row of {table.source.name} has {quote_text(requested)} in column "
            f"{quote_text(column_name)}, which holds {format_list(values, 10)}."
        )
    if options.labels or not table.value_format.is_exact:
        comparison_key = get_comparison_key(values[indices[0]])
        variants = [
            index for index, value in enumerate(values) if get_comparison_key(value) == comparison_key
        ]
        spellings = unify_spellings([values[index] for index in variants], column_name, options)
        unified = dict(zip(variants, spellings, strict=True))
        indices = [index for index in variants if unified[index] == unified[indices[0]]]
    return {raw_texts[index] for index in indices}
