"""Evidence for the role of a column: a sample of the table, and predicates on names and sampled values.

Nothing here assigns a role. Column inference and the suggestions combine these predicates.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache

from relest.exceptions import InputError, format_list, make_unknown_name_error, quote_text
from relest.io.roles import SUMMARY_TEXTS
from relest.io.values import (
    EXPLICIT_OUTCOME_WORDS,
    clean_text,
    get_comparison_key,
    is_fractional_text,
    is_integer_text,
    is_missing_token,
    is_number_text,
    normalize_number,
    parse_outcome,
)

SAMPLE_ROW_COUNT = 200


class TableSample:
    """The column names of a table, and its first rows, which are read lazily and cached by column.

    `read_raw_values` returns the first values of a column as text. `find_nested_path` resolves a JSON path
    that is not in `names`. `has_header_row` means that `names` come from a row, which could be data instead.
    """

    def __init__(
        self,
        names: Sequence[str],
        read_raw_values: Callable[[str], Sequence[str]],
        find_nested_path: Callable[[str], str | None] = lambda name: None,
        decimal_comma: bool = False,
        has_header_row: bool = False,
    ) -> None:
        self.names = names
        self.read_raw_values = cache(read_raw_values)
        self.find_nested_path = find_nested_path
        self.decimal_comma = decimal_comma
        self.has_header_row = has_header_row
        self._values: dict[str, list[str]] = {}

    def get_values(self, column: str) -> list[str]:
        """Return the normalized sampled values of `column`, with "" for a missing value."""
        if column not in self._values:
            raw_values = self.read_raw_values(column)
            texts = (normalize_number(clean_text(text), self.decimal_comma) for text in raw_values)
            self._values[column] = ["" if is_missing_token(text) else text for text in texts]
        return self._values[column]

    def get_non_empty_values(self, column: str) -> list[str]:
        """Return the sampled values of `column` that are not missing."""
        return [text for text in self.get_values(column) if text]

    def count_distinct_values(self, column: str) -> int:
        """Return the number of distinct sampled values of `column` that are not missing."""
        return len(set(self.get_non_empty_values(column)))

    def find_column(self, requested: str) -> str | None:
        """Find a column by exact name, then by normalized name, then by the last segment of its path."""
        normalized = normalize_name(requested)
        strategies: list[tuple[Callable[[str], str], str, str]] = [
            (str, requested, "Rename one."),
            (normalize_name, normalized, "Rename one."),
            (lambda name: normalize_name(name.rpartition(".")[2]), normalized, "Pass the full path."),
        ]
        for get_key, key, hint in strategies:
            matches = [name for name in self.names if get_key(name) == key and (key or not requested)]
            if len(matches) > 1:
                raise InputError(
                    f"Several columns match {quote_text(requested)}: {format_list(matches)}. {hint}"
                )
            if matches:
                return matches[0]
            if path := self.find_nested_path(requested):
                return path
        return None

    def find_top_level_column(self, requested: str) -> str | None:
        """Return the first of `names` whose normalized name equals that of `requested`."""
        return next((name for name in self.names if normalize_name(name) == normalize_name(requested)), None)

    def require_column(self, requested: str, role_name: str) -> str:
        """Return `find_column(requested)`, or raise an InputError that names `role_name`."""
        column = self.find_column(requested)
        if column is None:
            raise make_unknown_name_error(f"{role_name} column", requested, self.names)
        return column


# Evidence from sampled values


@dataclass(frozen=True)
class ColumnAgreement:
    """Agreement of a candidate prediction column with a candidate truth column.

    The proportions are over the sampled rows in which both columns have a value.
    """

    matches: tuple[bool, ...]  # for each sampled row
    observed: float  # the proportion of rows with equal values
    expected: float  # the same under independence, as in Cohen's kappa
    overlap: float  # the proportion of predictions that occur in the truth column

    @property
    def has_overlap(self) -> bool:
        """Whether the columns appear to use the same labels."""
        return self.observed > 0 or self.overlap >= 0.5

    @property
    def is_predictive(self) -> bool:
        """Whether kappa >= 0.1, or a constant column matches at least half of the rows."""
        is_constant = self.observed == self.expected >= 0.5
        return is_constant or self.observed >= self.expected + 0.1 * (1 - self.expected)


def measure_agreement(sample: TableSample, truth_column: str, pred_column: str) -> ColumnAgreement:
    """Compare the sampled values of two columns by their comparison keys."""
    truths = list(map(get_comparison_key, sample.get_values(truth_column)))
    preds = list(map(get_comparison_key, sample.get_values(pred_column)))
    pairs = [pair for pair in zip(truths, preds, strict=False) if "" not in pair]
    row_count = max(len(pairs), 1)
    truth_counts, pred_counts = Counter(truth for truth, _ in pairs), Counter(pred for _, pred in pairs)
    matching_combinations = sum(truth_counts[label] * count for label, count in pred_counts.items())
    return ColumnAgreement(
        matches=tuple(map(operator.eq, truths, preds)),
        observed=sum(truth == pred for truth, pred in pairs) / row_count,
        expected=matching_combinations / row_count / row_count,
        overlap=sum(count for label, count in pred_counts.items() if label in truth_counts) / row_count,
    )


def contains_numbers(sample: TableSample, column: str) -> bool:
    """Return whether `column` has values, and all are numeric."""
    values = sample.get_non_empty_values(column)
    return bool(values) and all(map(is_number_text, values))


def contains_proportions(sample: TableSample, column: str) -> bool:
    """Return whether `column` has values, and all are in [0, 1]."""
    values = sample.get_non_empty_values(column)
    return contains_numbers(sample, column) and all(0 <= float(text) <= 1 for text in values)


def contains_scores(sample: TableSample, column: str) -> bool:
    """Return whether all values are numeric, and at least one is not an integer."""
    values = sample.get_non_empty_values(column)
    return contains_numbers(sample, column) and any(map(is_fractional_text, values))


def contains_probabilities(sample: TableSample, column: str) -> bool:
    """Return whether the values are scores in [0, 1]."""
    return contains_scores(sample, column) and contains_proportions(sample, column)


def contains_outcomes(sample: TableSample, column: str) -> bool:
    """Return whether `column` has values, and all are binary outcomes."""
    values = set(sample.get_non_empty_values(column))
    return bool(values) and (all(parse_outcome(text) is not None for text in values) or values <= {"C", "I"})


def contains_explicit_outcomes(sample: TableSample, column: str) -> bool:
    """Return whether any value is a word such as pass or wrong."""
    return any(text.lower() in EXPLICIT_OUTCOME_WORDS for text in sample.get_non_empty_values(column))


def contains_mostly_outcomes(sample: TableSample, column: str) -> bool:
    """Return whether the values are outcomes, apart from status codes such as timeout."""
    values = sample.get_non_empty_values(column)
    other_values = [text for text in values if parse_outcome(text) is None]
    if 3 * len(other_values) < len(values) and not any(map(is_number_text, other_values)):
        return True
    return contains_explicit_outcomes(sample, column) or contains_outcomes(sample, column)


def contains_classes(sample: TableSample, column: str) -> bool:
    """Return whether the values are categorical: text, or numbers of low cardinality."""
    values = sample.get_non_empty_values(column)
    return not all(map(is_number_text, values)) or 2 * len(set(values)) <= max(len(values), 4)


def contains_counts(sample: TableSample, column: str) -> bool:
    """Return whether at least half of the values are integers, and one of them exceeds 1."""
    thousands_separator = r"[,' \xa0\u202f](?=\d{3}\b)"
    values = [re.sub(thousands_separator, "", text) for text in sample.get_non_empty_values(column)]
    integers = list(filter(is_integer_text, values))
    return 2 * len(integers) >= len(values) and any(float(text) > 1 for text in integers)


def contains_identifiers(sample: TableSample, column: str) -> bool:
    """Return whether the values are numbers, codes or sentences, so that "total" cannot be an item's id."""
    values = [text for text in sample.get_non_empty_values(column) if text.lower() not in SUMMARY_TEXTS]
    return bool(values) and all(re.search(r"[\d\s./_]", text) for text in values)


# Evidence from column names


def _make_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


SCORE_WORDS = _make_word_set("prob proba probability score conf confidence logit p")
# These rank suggestions, and break ties between sampling designs that the values fit equally.
MODEL_WORDS = _make_word_set("model")
TRIAL_WORDS = _make_word_set("seed run repeat trial epoch")
CATEGORY_WORDS = _make_word_set("subject subset dataset category topic language domain")

_LABEL_WORDS = _make_word_set("label class category value answer target y")
_ENCODING_WORDS = _make_word_set("id index idx name text code")
_TRUTH_WORDS = _make_word_set("true truth actual gold golden gt observed obs ground")
_TRUTH_QUALIFIERS = _make_word_set("test correct real expected reference ref standard")  # of a label word
_PRED_WORDS = _make_word_set("pred predict predicted prediction hat")
_QUANTITY_WORDS = SCORE_WORDS - {"p"} | _make_word_set("time count len length rank error correct")
_CORRECT_WORDS = _make_word_set("correct acc passed pass right")
_WRONG_WORDS = _make_word_set(
    "wrong incorrect misclassified misclassification mismatch mistake error err failed fail failure loss"
)
_RESULT_WORDS = _make_word_set("success result outcome reward grade match ok score solved resolved verdict")
_NEGATION_WORDS = _make_word_set("no not non without")
_INPUT_WORDS = _make_word_set(
    "id question prompt input query text sentence item case task file filename path image patient"
)

_COMPOUND_PARTS = {"is", "exact", "match"}.union(
    _LABEL_WORDS, _ENCODING_WORDS, _TRUTH_WORDS, _TRUTH_QUALIFIERS, _PRED_WORDS, _CORRECT_WORDS, _WRONG_WORDS
)
_PART_PATTERN = f"(?:{'|'.join(sorted(_COMPOUND_PARTS, key=len, reverse=True))})"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")


class NameMatch(IntEnum):
    """How strongly a column name indicates a role."""

    NONE = 0
    PARTIAL = 1  # a role word among other words, as in resnet_pred
    GENERIC = 2  # as in label
    EXPLICIT = 3  # as in y_true


def normalize_name(name: str) -> str:
    """Case-fold a column name, and remove whitespace, periods, hyphens and underscores."""
    return re.sub(r"[\s.\-_]", "", clean_text(name).casefold())


@lru_cache(maxsize=4096)
def tokenize_name(name: str) -> tuple[str, ...]:
    """Split a name on case and punctuation, and between known words (ypred). Known words become singular."""
    tokens: list[str] = []
    for word in map(str.lower, _WORD.findall(clean_text(name[:100]))):
        forms = (word, word.removesuffix("s"), word.removesuffix("es"), word.removesuffix("ies") + "y")
        compound = next((form for form in forms if re.fullmatch(f"{_PART_PATTERN}{{1,3}}", form)), None)
        if compound:
            tokens += re.findall(f"{_PART_PATTERN}(?={_PART_PATTERN}*$)", compound)
        else:
            known_words = SCORE_WORDS | TRIAL_WORDS | MODEL_WORDS
            tokens.append(next((form for form in forms if form in known_words), word))
    return tuple(tokens)


def match_truth_name(name: str) -> NameMatch:
    """Rate `name` as the name of a column of true labels."""
    words = set(tokenize_name(name))
    if words & _TRUTH_WORDS:
        return _match_words(words, _TRUTH_WORDS | {"standard"}, _PRED_WORDS)
    is_label_name = words & _LABEL_WORDS and words <= _LABEL_WORDS | _ENCODING_WORDS | _TRUTH_QUALIFIERS
    if is_label_name and not words <= _ENCODING_WORDS | {"value"}:
        return NameMatch.PARTIAL if words & (_ENCODING_WORDS | {"category"}) else NameMatch.GENERIC
    return NameMatch.GENERIC if words - {"standard"} in ({"expected"}, {"reference"}) else NameMatch.NONE


def match_pred_name(name: str) -> NameMatch:
    """Rate `name` as the name of a column of predicted labels."""
    words = set(tokenize_name(name))
    if words & _PRED_WORDS == {"hat"} and "y" not in words:
        return NameMatch.NONE
    return _match_words(words, _PRED_WORDS, _TRUTH_WORDS)


def _match_words(words: set[str], role_words: frozenset[str], excluded_words: frozenset[str]) -> NameMatch:
    if not words & role_words or words & excluded_words or len(words) > 6:
        return NameMatch.NONE
    other_words = words - role_words - _LABEL_WORDS - (_ENCODING_WORDS if words & _LABEL_WORDS else set())
    if not other_words:
        return NameMatch.EXPLICIT
    return NameMatch.NONE if other_words & _QUANTITY_WORDS else NameMatch.PARTIAL


def match_outcome_name(name: str) -> NameMatch:
    """Rate `name` as the name of an outcome. "error" and "failed" do not match: they may denote a crash."""
    words = [] if is_percent_name(name) else _get_content_words(name)
    if words in (["correct"], ["exact", "match"], ["acc"], ["passed"]):
        return NameMatch.EXPLICIT
    if words in (["wrong"], ["incorrect"], ["misclassified"]):
        return NameMatch.GENERIC
    is_compound = 1 < len(words) <= 4 and words[-1] == "correct" and _NEGATION_WORDS.isdisjoint(words)
    return NameMatch.PARTIAL if is_compound else NameMatch.NONE


def _get_content_words(name: str) -> list[str]:
    return [word for word in tokenize_name(name) if word not in ("is", "was", "has")]


def get_subject_words(name: str) -> frozenset[str]:
    """Return the words that name the predicted variable: {"species"} for both species and species_pred."""
    role_words = _PRED_WORDS | _LABEL_WORDS | _TRUTH_WORDS | {"expected", "reference"}
    return frozenset(tokenize_name(name)) - role_words


def has_any_word(name: str, words: Iterable[str]) -> bool:
    """Return whether any token of `name` is in `words`."""
    return not set(tokenize_name(name)).isdisjoint(words)


def is_named_after(name: str, nouns: Set[str]) -> bool:
    """Return whether `name` is one of `nouns`, optionally qualified as in model_name or random_seed."""
    words = set(tokenize_name(name)) - _ENCODING_WORDS - {"no", "num", "number", "random"}
    return len(words) == 1 and words <= nouns


def is_possible_count_name(name: str) -> bool:
    """Return True unless `name` denotes an id or a measurement, since a count may be in any language."""
    return not is_percent_name(name) and not has_any_word(name, _QUANTITY_WORDS - {"count"} | {"id"})


def is_percent_name(name: str) -> bool:
    """Return whether `name` has a unit such as %, which `tokenize_name` discards."""
    return re.search(r"[%‰％]|/\s*100", name) is not None


def is_possible_outcome_name(name: str) -> bool:
    """Return whether `name` has a word such as passed, error or reward."""
    return has_any_word(name, _CORRECT_WORDS | _WRONG_WORDS | _RESULT_WORDS)


def is_correctness_name(name: str) -> bool:
    """Return whether `name` is a single word for a correct outcome, such as pass."""
    words = _get_content_words(name)
    return len(words) == 1 and words[0] in _CORRECT_WORDS


def is_error_indicator_name(name: str) -> bool:
    """Return whether 1 means wrong: True for is_wrong or not_correct, False for no_error or pass_fail."""
    words = [word for word in _get_content_words(name) if word not in ("flag", "answer", "prediction")]
    has_correct_word, has_wrong_word = bool(_CORRECT_WORDS & set(words)), bool(_WRONG_WORDS & set(words))
    if has_correct_word == has_wrong_word or words[-1] not in _CORRECT_WORDS | _WRONG_WORDS:
        return False
    is_negated = len(words) > 1 and words[-2] in _NEGATION_WORDS
    return has_wrong_word != is_negated


def is_input_name(name: str) -> bool:
    """Return whether `name` denotes a model input, which is present even if the prediction is missing."""
    words = tokenize_name(name)
    has_input_word = not _INPUT_WORDS.isdisjoint(words[:1] + words[-1:])
    return has_input_word and not has_any_word(name, {"output", "response"})


def is_person_name(name: str) -> bool:
    """Return whether `name` denotes a person's id. "subject" without "id" is more often a topic."""
    if is_named_after(name, {"person", "subject"}):
        return "id" in tokenize_name(name)
    return is_named_after(name, {"patient", "participant", "mrn"})


def is_row_index_name(name: str) -> bool:
    """Return whether `name` is a header that dataframes and spreadsheets give to row numbers."""
    pattern = r"(unnamed:\d+|index|idx|row(num|number|no|name|names|id)?|indexlevel0|#|no|nr)?"
    return re.fullmatch(pattern, normalize_name(name)) is not None


def sort_test_split_first(names: Sequence[str]) -> list[str]:
    """Sort table names so that test splits come first and training splits last."""
    return sorted(names, key=lambda name: ("test" not in tokenize_name(name), "train" in name.lower()))
