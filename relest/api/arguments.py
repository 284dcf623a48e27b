"""The parameters of the public functions: their types, their signatures, and parsers for numbers."""

import inspect
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import wraps
from typing import Any, Protocol, TypeVar, cast, get_args

import numpy as np

from relest.api.verification import call_with_verified_suggestions
from relest.counts import MAX_ITEM_COUNT, Counts, Labels, merge_cells
from relest.exceptions import InputError, format_option, make_unknown_name_error, quote_text
from relest.io.values import parse_number
from relest.options import COMMAND_OPTIONS, INPUT_OPTIONS, InputKeywords

OUTCOME_KEYWORDS = ("correct", "wrong", "total")
TWO_BY_TWO_KEYWORDS = ("tp", "fp", "fn", "tn")


class _Array(Protocol):
    def __len__(self) -> int: ...


class _Frame(Protocol):
    @property
    def columns(self) -> Any: ...


class _CountsTable(Protocol):
    @property
    def table(self) -> Any: ...


Rate = float | str  # 0.05 or "5%"
Values = Sequence[Any] | _Array  # one for each item: a list, or an array or series of any library
Data = str | os.PathLike[str] | Values | Mapping[str, Any] | _Frame | _CountsTable
Column = str | Values  # a column name if the data is a table, and the values if it is arrays
Slices = Column | Mapping[str, Values]  # column names, or values by slice name
RegionCounts = str | Sequence[int] | Mapping[Any, int]
Function = TypeVar("Function", bound=Callable[..., Any])


class DataKeywords(InputKeywords, total=False):
    """The input options and their scikit-learn aliases."""

    y_true: Column | None
    sample_weight: Column | None


class ProcedureKeywords(DataKeywords, total=False):
    """The keywords of a function whose result may be about a training procedure."""

    seed: Column | None
    fold: Column | None
    fold_score: Column | Mapping[str, Values] | None
    test_size: Rate | None


class CountKeywords(ProcedureKeywords, total=False):
    """The keywords of a function that also accepts counts in place of data."""

    incorrect: int | None
    tp: int | None
    fp: int | None
    fn: int | None
    tn: int | None


_KEYWORD_HELP = {
    "y_true": "An alias of truth.",
    "sample_weight": "An alias of weight.",
    "incorrect": "An alias of wrong.",
    "tp": "With fp, fn and tn: a 2×2 table, in place of data.",
    **{name: option.help for name, option in (INPUT_OPTIONS | COMMAND_OPTIONS).items()},
}


def expand_options(function: Function) -> Function:
    """Add each key of `**options: Unpack[...]` to the signature and docstring, and reject other keywords.

    The wrapper also verifies the suggestions of an InputError.
    """
    signature = inspect.signature(function)
    *declared_parameters, options_parameter = signature.parameters.values()
    hints = get_args(options_parameter.annotation)[0].__annotations__
    option_parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if name in INPUT_OPTIONS and INPUT_OPTIONS[name].metavar is None else None,
            annotation=hint.__origin__ if name in INPUT_OPTIONS else hint,
        )
        for name, hint in hints.items()
    ]
    expanded = signature.replace(parameters=[*declared_parameters, *option_parameters])

    @wraps(function)
    def call_function(*arguments: Any, **keywords: Any) -> Any:
        return call_with_verified_suggestions(call_with_known_keywords, arguments, keywords)

    def call_with_known_keywords(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in expanded.parameters:
                raise make_unknown_name_error(f"option of {function.__name__}()", name, expanded.parameters)
        return function(*arguments, **keywords)

    descriptions = "".join(f"\n{name}\n    {_KEYWORD_HELP[name]}" for name in hints if name in _KEYWORD_HELP)
    call_function.__doc__ = f"{inspect.getdoc(function)}\n\nOther Parameters\n----------------{descriptions}"
    call_function.__signature__ = expanded  # type: ignore[attr-defined]
    return cast("Function", call_function)


def parse_float(argument: object, parameter: str, *, allow_percent: bool = False) -> float:
    """Parse a finite number. Here and below, `parameter` is the subject of the error message."""
    text = str(argument).strip().replace("−", "-")
    is_percent = allow_percent and text.endswith("%")
    value = parse_number(text.removesuffix("%").strip() if is_percent else text)
    if value is None or not math.isfinite(value):
        example = " such as 5% or 0.05" if allow_percent else ""
        raise InputError(f"{parameter} must be a finite number{example}, got {quote_text(argument)}.")
    return float(value / 100 if is_percent else value)


def parse_floats(argument: str | Sequence[float], parameter: str) -> list[float]:
    """Parse a sequence of numbers, or comma-separated text."""
    parts = argument.split(",") if isinstance(argument, str) else argument
    return [parse_float(part, parameter) for part in parts]


def parse_rate(argument: Rate, parameter: str, *, allow_zero: bool = False, allow_one: bool = False) -> float:
    """Parse 5% or 0.05 as a proportion, by default in the open interval (0, 1)."""
    value = parse_float(argument, parameter, allow_percent=True)
    if 0 < value < 1 or (allow_zero and value == 0) or (allow_one and value == 1):
        return value
    lower, upper = "at least" if allow_zero else "above", "at most" if allow_one else "below"
    message = f"{parameter} must be {lower} 0 and {upper} 100%, got {quote_text(argument)}."
    if 1 <= value <= 100 and not str(argument).rstrip().endswith("%"):
        message += f" For {value:g} percent, write {value:g}% or {value / 100:g}."
    raise InputError(message)


def parse_confidence(argument: Rate) -> float:
    """Parse the `confidence` parameter."""
    parameter = format_option("confidence")
    level = parse_rate(argument, parameter)
    if not 0.5 <= level <= 0.999999999:
        raise InputError(f"{parameter} must be between 50% and 99.9999999%, got {quote_text(argument)}.")
    return level


def parse_count(argument: object, parameter: str) -> int:
    """Parse a number of items, from 0 to `MAX_ITEM_COUNT`."""
    value: Decimal | int | None
    # The exact type test is the fast path for a million region counts.
    if type(argument) is int or (isinstance(argument, numbers.Integral) and not isinstance(argument, bool)):
        value = int(argument)
    else:
        value = parse_number(str(argument).strip().replace("_", ""))
    if value is None or value < 0 or value != int(value):
        raise InputError(f"{parameter} must be a non-negative integer, got {quote_text(argument)}.")
    if value > MAX_ITEM_COUNT:
        raise InputError(
            f"{parameter} exceeds the limit of {MAX_ITEM_COUNT:,} items, got {Decimal(value):.6g}."
        )
    return int(value)


def parse_outcome_counts(arguments: Sequence[object]) -> Counts:
    """Build counts from the values of `OUTCOME_KEYWORDS`, of which one may be None."""
    parameters = [format_option(name) for name in OUTCOME_KEYWORDS]
    correct, wrong, total = (
        None if argument is None else parse_count(argument, parameter)
        for argument, parameter in zip(arguments, parameters, strict=True)
    )
    if correct is None and wrong is not None and total is not None:
        correct = max(total - wrong, 0)
    if wrong is None and correct is not None and total is not None:
        wrong = max(total - correct, 0)
    if correct is None or wrong is None:
        raise InputError("Pass {} and {}, or one of them with {}.".format(*parameters))
    if total not in (None, correct + wrong):
        requirement = "{} and {} must add up to {}".format(*parameters)
        raise InputError(f"{requirement}, got {correct + wrong:,} items for a total of {total:,}.")
    _validate_total(correct + wrong)
    return Counts.from_outcomes(wrong, correct)


def parse_two_by_two(arguments: Sequence[object], positive_label: str) -> Counts:
    """Build labelled counts from the values of `TWO_BY_TWO_KEYWORDS`."""
    parameters = [format_option(name) for name in TWO_BY_TWO_KEYWORDS]
    if any(argument is None for argument in arguments):
        raise InputError("A 2×2 table needs all of {}, {}, {} and {}.".format(*parameters))
    cell_counts = np.array(list(map(parse_count, arguments, parameters)))
    _validate_total(int(cell_counts.sum()))
    negative_label = "negative" if positive_label == "positive" else f"not {positive_label}"
    labels = Labels([negative_label, positive_label], np.array([1, 0, 1, 0]), np.array([1, 1, 0, 0]))
    return merge_cells([Counts(cell_counts, labels.truth != labels.pred, labels).take(cell_counts > 0)])[0]


def parse_region_counts(argument: RegionCounts) -> dict[str, int]:
    """Parse "40,7,0,3", "ok=40,miss=7", a sequence or a mapping. Unnamed regions are numbered from 1."""
    parameter = format_option("counts")
    pairs: list[tuple[str, object]]
    if isinstance(argument, str):
        parts = [part.rpartition("=") for part in argument.split(",")]
        pairs = [(name.strip() or str(number), count) for number, (name, _, count) in enumerate(parts, 1)]
    elif hasattr(argument, "items"):  # a mapping, or a pandas Series
        pairs = [(str(name), count) for name, count in argument.items()]
    else:
        pairs = [(str(number), count) for number, count in enumerate(argument, 1)]
    raw_counts = dict(pairs)
    if len(raw_counts) < max(len(pairs), 2):
        raise InputError(
            f"{parameter} must have two or more regions with distinct names, such as 40,7,0,3 or "
            f"ok=40,miss=7, got {quote_text(argument)}."
        )
    parsed_values = {count: parse_count(count, parameter) for count in set(raw_counts.values())}
    counts = {name: parsed_values[count] for name, count in raw_counts.items()}
    _validate_total(sum(counts.values()))
    return counts


def _validate_total(item_count: int) -> None:
    if item_count == 0:
        raise InputError("There are no items: the counts add up to 0.")
    parse_count(item_count, "The total")
