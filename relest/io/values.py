"""Parse and normalize the text of one cell: numbers, counts, outcomes, labels and missing values."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from relest.counts import MAX_ITEM_COUNT
from relest.exceptions import InputError, make_unknown_name_error, quote_text

NA_TOKENS = frozenset({"na", "nan", "null", "n/a", "#n/a", "<na>", "\\n"})
# The usual spellings of NA_TOKENS, so that a backend can match them without case folding.
CASE_SENSITIVE_NA_TOKENS = ("NA", "NaN", "nan", "NULL", "null", "N/A", "n/a", "#N/A", "<NA>", "\\N")
ERROR_CELL = "\ufdd1"  # a Unicode noncharacter that encodes a workbook error value, such as #N/A
BOOLEANS = {"true": "1", "false": "0"}
OUTCOME_WORDS = {
    **dict.fromkeys(["true", "yes", "pass", "passed", "correct", "right"], True),
    **dict.fromkeys(["false", "no", "fail", "failed", "wrong", "incorrect"], False),
}
# Unlike a boolean, these words state correctness regardless of the column name.
EXPLICIT_OUTCOME_WORDS = OUTCOME_WORDS.keys() - {"true", "false", "yes", "no"}
INSPECT_GRADES = {"C": 1.0, "I": 0.0, "N": 0.0, "P": 0.5}  # correct, incorrect, no answer, partial
# Values of the first cell of a row that aggregates other rows.
TOTAL_WORDS = ("total", "totals", "grand total", "subtotal", "sum", "all", "overall")
SUMMARY_WORDS = (*TOTAL_WORDS, "mean", "average", "avg", "accuracy")

_NUMBER = re.compile(r"[+-]?([0-9]{1,400}(\.[0-9]{0,400})?|\.[0-9]{1,400})([eE][+-]?[0-9]{1,3})?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")
_INTEGRAL_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_FORMATTED_FLOAT = re.compile(r"-?[0-9]\.[0-9]+e\+[01][0-9]|-?(0|[1-9][0-9]{0,15})\.0{4,}")  # %e or %f
_GROUPED_DIGITS = re.compile(r"[1-9][0-9]{0,2}([,.' \xa0\u202f])[0-9]{3}(\1[0-9]{3})*")
_WEKA_MISSING = re.compile(r"([0-9]+:)?\?")
_FULLWIDTH_TO_ASCII = {code_point: code_point - 0xFEE0 for code_point in range(0xFF01, 0xFF5F)}
_FORMULA_PREFIX = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


@dataclass(frozen=True)
class ValueFormat:
    """The conventions with which a table encodes its values."""

    decimal_comma: bool = False
    is_exact: bool = False  # spellings are not merged: labels="exact", or a counts table
    quotes_all_text: bool = False  # as in R's output, where a quoted "NA" is a string
    allows_partial_credit: bool = False  # an outcome may be in the open interval (0, 1)

    def normalize_text(self, text: str) -> str:
        """Clean `text` and, unless `is_exact`, normalize its number format."""
        text = clean_text(text)
        return text if self.is_exact else normalize_number(text, self.decimal_comma)


def clean_text(text: str) -> str:
    """Strip whitespace and invisible characters, and normalize Unicode (NFC) and line endings."""
    text = text.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.strip("\ufeff\u200b" + ERROR_CELL).strip())
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def normalize_number(text: str, decimal_comma: bool = False) -> str:
    """Replace a decimal comma by a point, and write an integer such as 1.0 or 1.0e+00 as an integer."""
    if decimal_comma and _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    if text.endswith(".0") and _INTEGRAL_FLOAT.fullmatch(text):
        return "0" if text == "-0.0" else text[:-2]
    if len(text) > 5 and _FORMATTED_FLOAT.fullmatch(text) and is_integer_text(text):
        return str(int(Decimal(text)))
    return text


def parse_number(text: str) -> Decimal | None:
    """Return the exact value of a finite decimal literal, or None for any other text."""
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def is_number_text(text: str) -> bool:
    """Return whether `text` is a finite decimal literal."""
    return _NUMBER.fullmatch(text) is not None


def is_integer_text(text: str) -> bool:
    """Return whether `text` is a number with an integer value, such as 3, 3.00 or 3e2."""
    value = parse_number(text)
    return value is not None and value == value.to_integral_value()


def is_fractional_text(text: str) -> bool:
    """Return whether `text` is a number with a nonzero fractional part."""
    return is_number_text(text) and not is_integer_text(text)


def is_small_integer(text: str) -> bool:
    """Return whether `text` is an unsigned integer of at most 12 digits, without leading zeros."""
    return re.fullmatch("0|[1-9][0-9]{0,11}", text) is not None


def is_missing_token(text: str) -> bool:
    """Return whether `text` is a common encoding of a missing value, such as NULL, NaN, None or Weka's ?."""
    return text.lower() in NA_TOKENS or text == "None" or _WEKA_MISSING.fullmatch(text) is not None


def parse_outcome(text: str) -> bool | None:
    """Return True for a correct outcome, False for a wrong one, and None for any other cleaned text."""
    value = parse_number(text)
    if value is None:
        return OUTCOME_WORDS.get(text.lower())
    return bool(value) if value in (0, 1) else None


def parse_cell_count(text: str, location: str, decimal_comma: bool = False) -> int:
    """Parse an item count, which may have thousands separators. `location` names the cell in errors."""
    text = clean_text(text)
    if match := _GROUPED_DIGITS.fullmatch(text):
        separator, has_several_separators = match[1], bool(match[2])
        if has_several_separators or separator not in ",." or (separator == "," and not decimal_comma):
            text = text.replace(separator, "")
        elif text.endswith("000"):
            raise InputError(
                f"In {location}, {quote_text(text)} is ambiguous: {separator!r} may be a decimal or a "
                "thousands separator. Write the count without separators."
            )
    value = parse_number(normalize_number(text, decimal_comma))
    if value is None or value < 0 or value != value.to_integral_value():
        raise InputError(
            f"In {location}, {quote_text(text)} is not a count. Counts must be nonnegative integers: "
            "rates and percentages do not determine the number of items."
        )
    if value > MAX_ITEM_COUNT:
        raise InputError(f"In {location}, {quote_text(text)} exceeds the limit of {MAX_ITEM_COUNT:,} items.")
    return int(value)


def get_spelling_key(text: str) -> Decimal | str:
    """Return a key that ignores case, character width, a trailing period and number format."""
    if not text.isascii():
        text = text.translate(_FULLWIDTH_TO_ASCII)
    value = parse_number(text)
    return (text.removesuffix(".") or text).casefold() if value is None else value


def get_comparison_key(text: str) -> Decimal | str:
    """Return the spelling key, with true and false equal to 1 and 0."""
    return get_spelling_key(BOOLEANS.get(text.lower(), text))


def find_matching_indices(requested: str, values: Sequence[str]) -> list[int]:
    """Return the indices of the `values` that equal `requested`, or else that have its comparison key."""
    for get_key in (normalize_number, get_comparison_key):
        requested_key = get_key(clean_text(requested))
        indices = [index for index, value in enumerate(values) if get_key(value) == requested_key]
        if indices:
            return indices
    return []


def find_class(requested: str, classes: Sequence[str]) -> int:
    """Return the index of the only class that matches `requested`, or raise InputError."""
    if requested in classes:
        return classes.index(requested)
    indices = find_matching_indices(requested, classes)
    if len(indices) != 1:
        raise make_unknown_name_error("class", requested, classes)
    return indices[0]


def sort_naturally(texts: Iterable[str]) -> list[str]:
    """Sort numbers by value, followed by all other texts in lexicographic order."""
    return sorted(texts, key=lambda text: (float(text) if is_number_text(text) else float("inf"), text))


def escape_formula(text: str) -> str:
    """Prefix ' to non-numeric text that a spreadsheet would evaluate, or that already looks escaped."""
    return "'" + text if _FORMULA_PREFIX.match(text) and not is_number_text(text) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA_PREFIX.match(text) else text
