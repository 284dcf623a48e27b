"""Parse the distinct values of an outcome or judge column into per-item credit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from relest.counts import Floats
from relest.exceptions import InputError, Suggestion, format_list, format_option, quote_text
from relest.io.column_profile import is_error_indicator_name
from relest.io.values import (
    EXPLICIT_OUTCOME_WORDS,
    INSPECT_GRADES,
    ValueFormat,
    clean_text,
    find_matching_indices,
    is_missing_token,
    is_number_text,
    normalize_number,
    parse_outcome,
)
from relest.options import InputOptions

INVALID_CREDIT = -1.0


@dataclass(frozen=True, eq=False)
class ParsedColumn:
    """The numeric value of each distinct text of a column, with NaN for a missing value."""

    values: Floats
    notes: tuple[str, ...] = ()


def parse_credits(
    texts: Sequence[str], column_name: str, options: InputOptions, value_format: ValueFormat
) -> Floats:
    """Return the credit of each text: in [0, 1] with 1 for correct, NaN if missing, or INVALID_CREDIT."""
    texts = _normalize_texts(texts, value_format)
    present_texts = {text for text in texts if not _is_missing(text, options)}
    has_grades = bool({"C", "I"} & set(texts)) and present_texts <= INSPECT_GRADES.keys()
    is_inverted = is_error_indicator_name(column_name)

    def parse_credit(text: str) -> float:
        if text not in present_texts:
            return np.nan
        if has_grades:
            return INSPECT_GRADES[text]
        value = float(text) if is_number_text(text) else parse_outcome(text)
        if value is None or not 0 <= value <= 1:
            return INVALID_CREDIT
        return 1.0 - value if is_inverted and text.lower() not in EXPLICIT_OUTCOME_WORDS else float(value)

    return np.array([parse_credit(text) for text in texts])


def parse_outcome_column(
    texts: Sequence[str], column_name: str, options: InputOptions, value_format: ValueFormat
) -> ParsedColumn:
    """Return the credit of each text after `options.map_outcome`, or raise InputError if any is invalid."""
    credits = parse_credits(texts, column_name, options, value_format)
    texts = _normalize_texts(texts, value_format)
    for code, outcome in options.map_outcome.items():
        is_correct = parse_outcome(outcome)
        if is_correct is None:
            raise InputError(
                f"{format_option('map_outcome')} must map a code to correct or wrong, got "
                f"{quote_text(outcome)}."
            )
        credits[find_matching_indices(code, texts)] = is_correct
    allows_partial_credit = options.partial_credit or value_format.allows_partial_credit
    _validate_credits(credits, texts, column_name, options, allows_partial_credit=allows_partial_credit)

    notes = []
    if options.map_outcome and not any(find_matching_indices(code, texts) for code in options.map_outcome):
        notes.append(
            f"{format_option('map_outcome')} matched no value: column {quote_text(column_name)} contains "
            f"none of {format_list(options.map_outcome)}."
        )
    if is_error_indicator_name(column_name) and any(
        parse_outcome(text) is not None and text.lower() not in EXPLICIT_OUTCOME_WORDS for text in texts
    ):
        notes.append(
            f"Inferred from its name that 1 or true in column {quote_text(column_name)} means wrong; "
            f"{format_option('map_outcome')} overrides this."
        )
    return ParsedColumn(credits, tuple(notes))


def parse_judge_column(
    texts: Sequence[str], column_name: str, options: InputOptions, value_format: ValueFormat
) -> ParsedColumn:
    """Parse a judge's verdicts: outcomes, or scores on any scale on which higher is better."""
    values = ["nan" if _is_missing(text, options) else text for text in _normalize_texts(texts, value_format)]
    if all(text == "nan" or is_number_text(text) for text in values):
        scores = np.array(values, float)
        if ((scores < 0) | (scores > 1)).any():
            return ParsedColumn(scores)
    value_format = replace(value_format, allows_partial_credit=True)
    return parse_outcome_column(texts, column_name, options, value_format)


def _normalize_texts(texts: Sequence[str], value_format: ValueFormat) -> list[str]:
    """Unlike labels, outcomes are normalized even if `value_format.is_exact`."""
    return [normalize_number(clean_text(text), value_format.decimal_comma) for text in texts]


def _is_missing(text: str, options: InputOptions) -> bool:
    return not text or text in options.na or is_missing_token(text)


def _validate_credits(
    credits: Floats, texts: list[str], column_name: str, options: InputOptions, *, allows_partial_credit: bool
) -> None:
    is_invalid = credits == INVALID_CREDIT
    is_partial = (credits > 0) & (credits < 1) & (not allows_partial_credit)
    invalid_texts = [texts[index] for index in np.flatnonzero(is_invalid | is_partial)]
    if not invalid_texts:
        return
    cause = f"The outcome column {quote_text(column_name)} contains {format_list(invalid_texts, 3)}."
    threshold_hint = (
        f"{format_option('threshold')} to set the minimum score of a correct item. If the value is in a "
        "row of totals, remove that row."
    )
    if not is_invalid.any():
        raise InputError(
            f"{cause} Pass {format_option('partial_credit', True)} to average such scores, or "
            f"{threshold_hint}",
            {"partial_credit": True},
        )
    if all(map(is_number_text, invalid_texts)):
        raise InputError(f"{cause} Outcomes must be in [0, 1]. Pass {threshold_hint}")
    # A few short texts among valid outcomes are probably status codes, such as "timeout".
    are_status_codes = len(invalid_texts) <= 3 and all(len(text.split()) <= 2 for text in invalid_texts)
    suggestions: list[Suggestion] = []
    if are_status_codes and not {0, 1}.isdisjoint(credits.tolist()):
        suggestions.append({"na": [*options.na, *invalid_texts]})
    raise InputError(
        f"{cause} Outcomes must be 1/0, true/false, yes/no, pass/fail, correct/wrong or C/I. Map other codes "
        f"with {format_option('map_outcome', 'CODE=correct,CODE=wrong')}, and declare missing values with "
        f"{format_option('na')}.",
        *suggestions,
    )
