"""The names of numeric bins, and the natural order of the values of a slice column."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from relest.io.column_profile import tokenize_name
from relest.io.values import is_integer_text, is_missing_token, is_number_text

SEARCH_QUANTILES = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)

_IDENTIFIER_WORDS = frozenset(
    {"id", "idx", "code", "key", "no", "zip", "zipcode", "postcode", "class", "label", "category", "group"}
    | {"cluster", "fold", "seed", "shard", "task", "batch", "version", "site", "store", "hospital", "center"}
    | {"centre", "region", "district", "patient", "subject", "user", "speaker", "device"}
)
_BIN_LABEL = re.compile(r"\((?P<lower>-inf|[-+.e\d]+), (?:inf\)|(?P<upper>[-+.e\d]+)\])")
_PERIOD = re.compile(r"\d{4}[-/ ]?(\d\d(?!\d)|[QHW]\d\d?)([-/]\d\d)?([T ][-+:.\dZ]+)?")  # 2024-03, 2024Q1
_CALENDAR_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
    *("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"),
)
_CALENDAR_INDICES = {form: index for index, name in enumerate(_CALENDAR_NAMES) for form in (name, name[:3])}
_TIME_WORDS = frozenset(
    {"year", "yr", "quarter", "month", "week", "weekday", "day", "date", "hour", "period", "epoch", "step"}
)


def format_edge(edge: float) -> str:
    """Return the shortest text that parses to `edge`."""
    return repr(edge + 0.0).removesuffix(".0")


def name_bins(edges: Sequence[float]) -> list[str]:
    """Return the labels of the right-closed bins: (-inf, 35], (35, 50] and (50, inf) for 35 and 50."""
    texts = ["-inf", *map(format_edge, edges)]
    return [*(f"({lower}, {upper}]" for lower, upper in pairwise(texts)), f"({texts[-1]}, inf)"]


def get_upper_edge(value: str) -> float | None:
    """Return the maximum of a bin, or the number itself; or None if `value` is neither."""
    match = _BIN_LABEL.fullmatch(value)
    text = match["upper"] if match else value
    if text is None:
        return math.inf
    return float(text) if is_number_text(text) else None


def is_identifier_column(column: str, values: Sequence[str]) -> bool:
    """Return whether `column` holds integers whose order means nothing, such as site_id or zip codes."""
    is_zero_padded = any(value[:1] == "0" and value[1:2].isdigit() for value in values)
    is_named = not _IDENTIFIER_WORDS.isdisjoint(tokenize_name(column)[-1:])
    return (is_named or is_zero_padded) and all(map(is_integer_text, filter(is_number_text, values)))


def is_bin_label(value: str) -> bool:
    """Return whether `value` is a result of `name_bins`."""
    return _BIN_LABEL.fullmatch(value) is not None


def is_time_name(column: str) -> bool:
    """Return whether `column` is named like a time index, such as year or signup_week, but not per_day."""
    words = [word for word in tokenize_name(column) if word not in ("index", "no", "num", "number")]
    return bool(words) and words[-1] in _TIME_WORDS and "per" not in words


def has_natural_order(column: str, values: Iterable[str]) -> bool:
    """Return whether the `values` of `column` are bins or times, which are listed in order, not by rank."""
    present = [value for value in values if value and not is_missing_token(value)]
    return (
        is_time_name(column)
        or any(map(is_bin_label, present))
        or all(_PERIOD.fullmatch(value) and not value.isdigit() for value in present)
        or all(value.lower() in _CALENDAR_INDICES for value in present)
    )


def sort_slice_values(values: Iterable[str]) -> list[str]:
    """Sort numbers and bins by value, months and weekdays by the calendar, and week2 before week10."""
    values = list(values)
    is_calendar = all(not value or value.lower() in _CALENDAR_INDICES for value in values)

    def get_sort_key(value: str) -> tuple[bool, float, str, str]:
        number = _CALENDAR_INDICES.get(value.lower()) if is_calendar else get_upper_edge(value)
        padded = re.sub(r"\d+", lambda match: match[0].zfill(20), value) if number is None else ""
        return number is None, number or 0, padded, value

    return sorted(values, key=get_sort_key)
