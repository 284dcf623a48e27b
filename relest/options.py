"""The input options. Each is declared once, here, for the library, the command line and the manual."""

import codecs
import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self, TypedDict

from relest.conditions import Condition
from relest.exceptions import InputError, format_option, make_unknown_name_error, quote_text

MAX_BIN_COUNT = 100


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def parse_assignments(argument: Any, name: str, usage: str) -> list[tuple[str, str]]:
    """Parse NAME=VALUE pairs from a mapping or text. `name` and `usage` describe the option in an error."""
    if isinstance(argument, Mapping):
        return [(str(key), str(value)) for key, values in argument.items() for value in as_list(values)]
    pairs = []
    for text in map(str, as_list(argument)):
        has_multiple_pairs = text.count("=") > 1  # a single pair may contain commas
        for part in text.split(",") if has_multiple_pairs else [text]:
            key, equals, value = part.partition("=")
            if not equals:
                raise InputError(f"{name} takes {usage}, not {quote_text(part)}.")
            pairs.append((key.strip(), value.strip()))
    return pairs


def _parse_text(argument: Any, name: str) -> str:
    return str(argument)


def _parse_texts(argument: Any, name: str) -> tuple[str, ...]:
    return tuple(map(str, as_list(argument)))


def _parse_class_list(argument: Any, name: str) -> tuple[str, ...]:
    """One text is a comma-separated list. An array, such as a model's `classes_`, is a list too."""
    texts = _parse_texts(argument.tolist() if hasattr(argument, "tolist") else argument, name)
    names = tuple(texts[0].split(",")) if len(texts) == 1 else texts
    if not all(map(str.strip, names)):
        raise InputError(f"{format_option(name)} takes non-empty labels, got {quote_text(','.join(names))}.")
    return names


def _parse_column(argument: Any, name: str) -> str:
    if not isinstance(argument, str | numbers.Integral):
        raise InputError(
            f"With a file or a dataframe, {format_option(name)} takes a column's name, not values."
        )
    return str(argument)


def _parse_columns(argument: Any, name: str) -> tuple[str, ...]:
    return tuple(_parse_column(column, name) for column in as_list(argument))


def _keep_argument(argument: Any, name: str) -> Any:
    return argument


def _parse_renames(argument: Any, name: str) -> dict[str, str]:
    return dict(parse_assignments(argument, format_option(name), "FROM=TO,..."))


def _parse_conditions(argument: Any, name: str) -> dict[str, list[Condition]]:
    """Group the conditions by column. A mapping holds only equalities."""
    if isinstance(argument, Mapping):
        pairs = (
            (str(column), str(value)) for column, values in argument.items() for value in as_list(values)
        )
        argument = [Condition(column, "=", value) for column, value in pairs]
    conditions: dict[str, list[Condition]] = {}
    for entry in as_list(argument):
        condition = entry if isinstance(entry, Condition) else Condition.from_text(str(entry))
        if condition is None:
            raise InputError(
                f"{format_option(name)} takes COL=VALUE, or a comparison such as 'age>65', not "
                f"{quote_text(entry)}."
            )
        conditions.setdefault(condition.column, []).append(condition)
    return conditions


def _parse_bin_count(argument: Any, name: str) -> int | Literal["none"]:
    text = str(argument).strip()
    if text == "none":
        return "none"
    if not (text.isdecimal() and len(text) < 10 and 2 <= int(text) <= MAX_BIN_COUNT):
        raise InputError(
            f"{format_option(name)} takes an integer from 2 to {MAX_BIN_COUNT}, or 'none', not "
            f"{quote_text(text)}."
        )
    return int(text)


def _parse_path(argument: Any, name: str) -> str:
    if not isinstance(argument, str | os.PathLike):
        raise InputError(f"{format_option(name)} takes a path, not {quote_text(argument)}.")
    return str(os.fspath(argument))


def _parse_finite_number(argument: Any, name: str) -> float:
    try:
        if math.isfinite(value := float(argument)):
            return value
    except (TypeError, ValueError):
        pass
    raise InputError(f"{format_option(name)} takes a finite number, not {quote_text(argument)}.")


def _parse_delimiter(argument: Any, name: str) -> str:
    character = "\t" if argument in ("tab", "\\t") else str(argument)
    if len(character) != 1 or character in '"\r\n\0' or not character.isascii():
        raise InputError(
            f"{format_option(name)} takes one ASCII character, or 'tab', not {quote_text(argument)}."
        )
    return character


def _parse_encoding(argument: Any, name: str) -> str:
    try:
        "".encode(argument)
    except (LookupError, ValueError, TypeError):
        raise InputError(f"Unknown encoding {quote_text(argument)}. Try cp1252 or utf-16.") from None
    return str(argument)


@dataclass(frozen=True)
class OptionSpec:
    """An option's declaration. `metavar` is the value's name in the help, its choices, or None for a flag.

    `applies_to` describes the inputs on which the option has an effect; with any other input it is rejected.
    """

    heading: str
    metavar: str | tuple[str, ...] | None
    help: str
    parse: Callable[[Any, str], Any] = _parse_text
    repeatable: bool = False
    applies_to: str = ""

    def parse_argument(self, argument: Any, name: str) -> Any:
        if self.metavar is None:
            return bool(argument)
        if argument is None:
            return self.parse((), name) if self.repeatable else None
        if isinstance(self.metavar, tuple) and argument not in self.metavar:
            raise make_unknown_name_error(f"{format_option(name)} value", str(argument), self.metavar)
        return self.parse(argument, name)


COMMAND_HEADING = "Options"
COLUMNS_HEADING = "Columns"
ROWS_HEADING = "Rows and labels"
FILES_HEADING = "Files"

Renames = str | Sequence[str] | Mapping[Any, object] | None


# fmt: off
class InputKeywords(TypedDict, total=False):
    """The input options as callers pass them. With array input, an array replaces a column's name."""

    truth: Annotated[Any, OptionSpec(
        COLUMNS_HEADING, "COL", "True labels; a.b.c is a nested JSON field.", _parse_column)]
    pred: Annotated[Any, OptionSpec(
        COLUMNS_HEADING, "COL", "Predicted labels; for compare, once a model.", _parse_columns,
        repeatable=True)]
    outcome: Annotated[Any, OptionSpec(
        COLUMNS_HEADING, "COL", "Whether the item is correct: 1/0, pass/fail... In a log, the scorer.",
        _parse_columns, repeatable=True)]
    id: Annotated[Any, OptionSpec(
        COLUMNS_HEADING, "COL", "Item id; 'none' ignores it, 'row' pairs by order.", _parse_column)]
    cluster: Annotated[Any, OptionSpec(
        COLUMNS_HEADING, "COL", "Groups of correlated items, such as a patient's scans.", _parse_column)]
    weight: Annotated[Any, OptionSpec(COLUMNS_HEADING, "COL", "Sampling weights; or 'none'.", _parse_column)]
    frequency: Annotated[Any, OptionSpec(
        COLUMNS_HEADING, "COL", "The item count of each row; or 'none'.", _parse_column)]
    where: Annotated[str | Sequence[str | Condition] | Mapping[str, object] | None, OptionSpec(
        COLUMNS_HEADING, "COL=VALUE", "Keep these rows only; also 'age>65', >=, <, <= and !=.",
        _parse_conditions, repeatable=True)]
    bins: Annotated[int | Literal["none"] | None, OptionSpec(
        COLUMNS_HEADING, "N", "Quantile bins for a numeric slice column; or 'none'.  [default: 4]",
        _parse_bin_count)]
    positive: Annotated[object, OptionSpec(COLUMNS_HEADING, "LABEL", "The positive class, such as sick.")]
    classes: Annotated[Any, OptionSpec(
        COLUMNS_HEADING, "A,B,...", "All true classes, so that averages allow for those with no item.",
        _parse_class_list, repeatable=True)]

    threshold: Annotated[float | None, OptionSpec(
        ROWS_HEADING, "T", "A score of T or more is correct, 1, or the positive class.", _parse_finite_number,
        applies_to="a column of scores")]
    missing: Annotated[Literal["wrong", "drop", "error"] | None, OptionSpec(
        ROWS_HEADING, ("wrong", "drop", "error"), "Items with no prediction.  [default: wrong]")]
    na: Annotated[str | Sequence[str] | None, OptionSpec(
        ROWS_HEADING, "TEXT", "Text that means a missing value.", _parse_texts, repeatable=True)]
    labels: Annotated[Literal["exact", "loose"] | None, OptionSpec(
        ROWS_HEADING, ("exact", "loose"), "Distinguish spelling variants, or merge them.",
        applies_to="labels and slices")]
    lists: Annotated[Literal["sets", "sequences"] | None, OptionSpec(
        ROWS_HEADING, ("sets", "sequences"), "How labels that are lists compare.")]
    map_truth: Annotated[Renames, OptionSpec(
        ROWS_HEADING, "FROM=TO,...", "Rename true labels.", _parse_renames, repeatable=True,
        applies_to="labels")]
    map_pred: Annotated[Renames, OptionSpec(
        ROWS_HEADING, "FROM=TO,...", "Rename predicted labels.", _parse_renames, repeatable=True,
        applies_to="labels")]
    map_outcome: Annotated[Renames, OptionSpec(
        ROWS_HEADING, "FROM=TO,...", "Map outcome codes to correct or wrong.", _parse_renames,
        repeatable=True, applies_to="an outcome column")]
    partial_credit: Annotated[bool, OptionSpec(
        ROWS_HEADING, None, "Outcomes between 0 and 1 are scores to average.",
        applies_to="an outcome column")]

    truth_file: Annotated[Any, OptionSpec(
        FILES_HEADING, "FILE", "True labels in a separate file, joined on the id.", _keep_argument)]
    errors: Annotated[str | os.PathLike[str] | None, OptionSpec(
        FILES_HEADING, "FILE", "Write the wrong rows, with all their columns, as CSV.", _parse_path)]
    id_per_file: Annotated[bool, OptionSpec(
        FILES_HEADING, None, "Ids are unique within each file only.", applies_to="files with an id column")]
    matrix: Annotated[bool, OptionSpec(FILES_HEADING, None, "The file is a confusion matrix.")]
    matrix_rows: Annotated[Literal["truth", "pred"] | None, OptionSpec(
        FILES_HEADING, ("truth", "pred"), "What the matrix's rows are.  [default: truth]")]
    sheet: Annotated[str | None, OptionSpec(
        FILES_HEADING, "NAME", "The sheet of a workbook.", applies_to="a workbook")]
    records: Annotated[str | None, OptionSpec(
        FILES_HEADING, "PATH", "The path of the rows in a JSON document.", applies_to="a JSON document")]
    encoding: Annotated[str | None, OptionSpec(
        FILES_HEADING, "NAME", "Such as cp1252.  [default: utf-8]", _parse_encoding,
        applies_to="a text file")]
    delimiter: Annotated[str | None, OptionSpec(
        FILES_HEADING, "CHAR", "The separator, if not , ; | or tab.", _parse_delimiter,
        applies_to="a CSV file")]
    no_header: Annotated[bool, OptionSpec(
        FILES_HEADING, None, "The first row is data; columns are 1, 2...",
        applies_to="a CSV file or a workbook")]
# fmt: on


INPUT_OPTIONS: dict[str, OptionSpec] = {
    name: hint.__metadata__[0] for name, hint in InputKeywords.__annotations__.items()
}

# Input options that only some commands accept.
COMMAND_OPTIONS = {
    "by": OptionSpec(
        COMMAND_HEADING,
        "COL",
        "Also for each value of this column; A,B crosses two. Repeatable.",
        _parse_columns,
        repeatable=True,
    ),
    "model": OptionSpec(
        COMMAND_HEADING, "COL", "In one long file, the column that names the model.", _parse_column
    ),
    "judge": OptionSpec(
        COMMAND_HEADING,
        "COL",
        "An automatic judge's verdict on every item; the outcome is blank on unlabeled items.",
        _parse_columns,
        repeatable=True,
    ),
    "score": OptionSpec(
        COMMAND_HEADING,
        "COL",
        "A score for the positive class, or the confidence of a prediction.",
        _parse_columns,
        repeatable=True,
    ),
    "average_over": OptionSpec(
        COMMAND_HEADING, "COL", "Take the unweighted mean over the fixed tasks in this column.", _parse_column
    ),
    "seed": OptionSpec(
        COMMAND_HEADING,
        "COL",
        "The training run of each row; or 'file' or 'column', if each of those is one run.",
        _parse_column,
    ),
    "fold": OptionSpec(
        COMMAND_HEADING, "COL", "The cross-validation fold of each row; or 'none'.", _parse_column
    ),
    "fold_score": OptionSpec(
        COMMAND_HEADING,
        "COL",
        "Each row is a cross-validation fold, with this score. Repeatable.",
        _parse_columns,
        repeatable=True,
    ),
    "test_size": OptionSpec(
        COMMAND_HEADING, "RATE", "The test fraction behind each fold score.  [default: 1/folds]"
    ),
    "common": OptionSpec(
        COMMAND_HEADING, None, "Keep only the items that every model has.", applies_to="paired files"
    ),
}

_ALL_OPTIONS = INPUT_OPTIONS | COMMAND_OPTIONS


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """The parsed options of one read: one field for each entry of `INPUT_OPTIONS` and `COMMAND_OPTIONS`."""

    truth: str | None = None
    pred: tuple[str, ...] = ()
    outcome: tuple[str, ...] = ()
    id: str | None = None
    cluster: str | None = None
    weight: str | None = None
    frequency: str | None = None
    where: Mapping[str, Sequence[Condition]] = field(default_factory=dict)
    bins: int | Literal["none"] | None = None
    positive: str | None = None
    classes: tuple[str, ...] = ()
    threshold: float | None = None
    missing: Literal["wrong", "drop", "error"] | None = None
    na: tuple[str, ...] = ()
    labels: Literal["exact", "loose"] | None = None
    lists: Literal["sets", "sequences"] | None = None
    map_truth: Mapping[str, str] = field(default_factory=dict)
    map_pred: Mapping[str, str] = field(default_factory=dict)
    map_outcome: Mapping[str, str] = field(default_factory=dict)
    partial_credit: bool = False
    truth_file: object = None  # paths, a mapping of columns, or a dataframe
    errors: str | None = None
    id_per_file: bool = False
    matrix: bool = False
    matrix_rows: Literal["truth", "pred"] | None = None
    sheet: str | None = None
    records: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    no_header: bool = False
    by: tuple[str, ...] = ()
    model: str | None = None
    judge: tuple[str, ...] = ()
    score: tuple[str, ...] = ()
    average_over: str | None = None
    seed: str | None = None
    fold: str | None = None
    fold_score: tuple[str, ...] = ()
    test_size: str | None = None
    common: bool = False

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Parse and validate the keywords of a library call."""
        for name in keywords:
            if name not in _ALL_OPTIONS:
                raise make_unknown_name_error("option", name, INPUT_OPTIONS)
        options = cls(
            **{name: spec.parse_argument(keywords.get(name), name) for name, spec in _ALL_OPTIONS.items()}
        )
        if options.outcome and (options.pred or options.truth or options.truth_file is not None):
            label_options = ", ".join(map(format_option, ("truth", "pred", "truth_file")))
            raise InputError(f"Pass either {format_option('outcome')} or labels ({label_options}), not both.")
        return options

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding or "utf-8").name in ("utf-8", "utf-8-sig")

    @property
    def specified_names(self) -> list[str]:
        """The options that differ from their defaults."""
        return [name for name in _ALL_OPTIONS if _is_specified(getattr(self, name))]

    def reject_unapplied_options(self, applied_names: Collection[str]) -> None:
        """Reject a specified option that has an `applies_to` and is not in `applied_names`."""
        for name in self.specified_names:
            applies_to = _ALL_OPTIONS[name].applies_to
            if applies_to and name not in applied_names:
                raise InputError(
                    f"{format_option(name)} would have no effect: it applies to {applies_to}.", {name: None}
                )

    def reject_other_options(self, input_description: str, allowed_names: Collection[str]) -> None:
        """Reject a specified option that is not in `allowed_names`."""
        for name in self.specified_names:
            if name not in allowed_names:
                raise InputError(f"{format_option(name)} does not apply to {input_description}.")


def _is_specified(value: object) -> bool:
    # Identity tests, because 0.0 is a threshold and a dataframe has no truth value.
    return bool(value) if isinstance(value, bool | tuple | dict) else value is not None
