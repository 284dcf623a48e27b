"""Column roles, and the expressions with which a backend projects a table onto them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Literal, NamedTuple

from relest.io.values import SUMMARY_WORDS


class RoleProperties(NamedTuple):
    """How the pipeline treats the columns of one role."""

    display_name: str  # must be unique: Enum makes members with equal values aliases
    is_reported: bool = False  # listed in a result's `columns`
    # text, identity, level: a group-by key that is text, a high-cardinality identifier, or a number.
    # sum, min, max: a numeric aggregate. None: used only before aggregation.
    aggregation: Literal["text", "identity", "level", "sum", "min", "max", None] = "text"
    # In a join, keep the column of each input, or of the first input that has it, or drop it (None).
    join_policy: Literal["each", "first", None] = "each"
    # If only some shards have the column: reject them, drop the column, or fill it with this text.
    if_missing: Literal["reject", "drop", "", "1"] = "reject"


class Role(Enum):
    """The function of a column in an evaluation."""

    TRUTH = RoleProperties("truth", is_reported=True)
    PRED = RoleProperties("pred", is_reported=True)
    OUTCOME = RoleProperties("outcome", is_reported=True)
    COUNT = RoleProperties("counts", is_reported=True)  # of outcomes, or of a cell of a 2×2 table
    JUDGE = RoleProperties("judge", is_reported=True)
    SCORE = RoleProperties("score", is_reported=True, aggregation="level")
    ID = RoleProperties("id", is_reported=True, aggregation=None, if_missing="")
    FREQUENCY = RoleProperties("frequency", is_reported=True, if_missing="1")
    CLUSTER = RoleProperties("cluster", is_reported=True, aggregation="identity", join_policy="first")
    STRATUM = RoleProperties("task", is_reported=True, join_policy="first")  # of `average_over`
    SLICE = RoleProperties("slice", join_policy="first")

    WEIGHT = RoleProperties("weight", is_reported=True, aggregation="sum", join_policy="first")
    WEIGHT_SQUARED = RoleProperties("squared weight", aggregation="sum", join_policy="first")
    WEIGHT_CUBED = RoleProperties("cubed weight", aggregation="sum", join_policy="first")
    MAX_WEIGHT = RoleProperties("maximum weight", aggregation="max", join_policy="first")
    WEIGHT_CHECK = RoleProperties("weight check", join_policy="first")

    # These replace SCORE when scores are binned.
    SCORE_BIN = RoleProperties("score bin", aggregation="level")
    MIN_SCORE = RoleProperties("minimum score", aggregation="min")
    MAX_SCORE = RoleProperties("maximum score", aggregation="max", join_policy=None)

    # Redundant columns, which must be consistent with the primary ones.
    AUXILIARY_OUTCOME = RoleProperties("auxiliary outcome", if_missing="drop")
    ALTERNATIVE_TRUTH = RoleProperties("alternative truth", if_missing="drop")
    ALTERNATIVE_PRED = RoleProperties("alternative prediction", if_missing="drop")
    AUXILIARY_TRUTH = RoleProperties("auxiliary truth", aggregation=None, if_missing="drop")
    CONFLICT = RoleProperties("conflicting value")  # a value on which the inputs of a join differ

    # These detect rows that are not distinct items.
    BLANK = RoleProperties("blank row", if_missing="")
    SUMMARY = RoleProperties("summary row", if_missing="")
    OTHER_COLUMN = RoleProperties("other column", aggregation=None, join_policy=None, if_missing="drop")

    EXPORTED = RoleProperties("exported column", aggregation=None, join_policy="first")  # for `errors`
    FILTER = RoleProperties("filter", aggregation=None, join_policy=None)
    FOLD = RoleProperties("fold", aggregation=None, join_policy=None)
    MODEL = RoleProperties("model", aggregation=None, join_policy=None)
    TRIAL = RoleProperties("trial", aggregation=None)  # the row number within one id
    PRESENT = RoleProperties("presence")  # the item occurs in this input of a join
    REJECTED = RoleProperties("rejection")  # a filter excluded the item from this input of a join
    FIRST_ROW = RoleProperties("first row", aggregation="min", join_policy="first")
    LAST_ROW = RoleProperties("last row", aggregation="max", join_policy="first")

    @property
    def is_text(self) -> bool:
        """Whether the projected column has a text type."""
        return self.value.aggregation not in ("level", "sum", "min", "max")

    @property
    def is_required(self) -> bool:
        """Whether every shard must have the column if any has it."""
        return self.value.if_missing == "reject"

    @property
    def is_optional(self) -> bool:
        """Whether the column is dropped unless every shard has it."""
        return self.value.if_missing == "drop"

    @property
    def fill_value(self) -> str:
        """The value in a shard without the column, for a role that is neither required nor optional."""
        return self.value.if_missing


class ColumnKey(NamedTuple):
    """Identifies a projected column."""

    role: Role
    name: str = ""  # distinguishes several columns of one role
    input_index: int = 0  # distinguishes the inputs of a join

    @property
    def alias(self) -> str:
        """An identifier that is valid in every backend."""
        return f"{self.role.name.lower()}_{self.name.encode(errors='replace').hex()}_{self.input_index}"


ID = ColumnKey(Role.ID)
TRIAL = ColumnKey(Role.TRIAL)
CLUSTER = ColumnKey(Role.CLUSTER)
STRATUM = ColumnKey(Role.STRATUM)
FOLD = ColumnKey(Role.FOLD)
MODEL = ColumnKey(Role.MODEL)
TRUTH = ColumnKey(Role.TRUTH)
FREQUENCY = ColumnKey(Role.FREQUENCY)
SUMMARY = ColumnKey(Role.SUMMARY)
SHARD_NAME = "\0shard"  # a virtual column of every table of files
PREDICTION_ROLES = (Role.PRED, Role.OUTCOME)

WEIGHT_RANGE = (1e-60, 1e60)  # cubed weights neither overflow nor underflow
SUMMARY_TEXTS = (*SUMMARY_WORDS, *(f"{word}:" for word in SUMMARY_WORDS))
VALID_WEIGHT, ABOVE_THRESHOLD, BELOW_THRESHOLD = "ok", "\ufdd2above", "\ufdd2below"


@dataclass(frozen=True)
class ColumnExpression:
    """The values of `column` as text. Each subclass is another expression that every backend implements."""

    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        """The source columns that the expression reads."""
        return (self.column,)


@dataclass(frozen=True)
class IdentifierExpression(ColumnExpression):
    """A trimmed identifier, with 7.0 normalized to 7, and prefixed by the value of `scope_column` if set."""

    scope_column: str | None = None
    missing_tokens: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,) if self.scope_column is None else (self.column, self.scope_column)


@dataclass(frozen=True)
class ThresholdExpression(ColumnExpression):
    """ABOVE_THRESHOLD if value >= `threshold`, else BELOW_THRESHOLD. 0, 1 and non-numbers are unchanged."""

    threshold: float


@dataclass(frozen=True)
class ArgmaxExpression(ColumnExpression):
    """The label of the column with the maximum value, or missing on a tie. `column` is a description."""

    labels: tuple[tuple[str, str], ...]  # (column, label) pairs

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column for column, _ in self.labels)


@dataclass(frozen=True)
class ScoreExpression(ColumnExpression):
    """The value as a number, or missing if it is not numeric."""


@dataclass(frozen=True)
class ProductExpression(ColumnExpression):
    """The product of numeric columns, each raised to a power."""

    powers: tuple[tuple[str, int], ...]  # (column, exponent) pairs

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column for column, _ in self.powers)


@dataclass(frozen=True)
class WeightCheckExpression(ColumnExpression):
    """VALID_WEIGHT for a number in WEIGHT_RANGE, else "=" followed by the text."""


@dataclass(frozen=True)
class SummaryWordExpression(ColumnExpression):
    """The text if it is in SUMMARY_TEXTS, else empty."""


@dataclass(frozen=True)
class ConstantExpression(ColumnExpression):
    """`text` in every row. `column` is a description."""

    text: str

    @property
    def columns(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class NoPredictionExpression(ConstantExpression):
    """The empty prediction of a model that has only the scores in `column`."""

    text: str = ""


@dataclass(frozen=True)
class BlankRowExpression(ColumnExpression):
    """1 if every column of the row is empty. Without this expression, a text file's blank row is skipped."""

    @property
    def columns(self) -> tuple[str, ...]:
        return ()


Projection = Mapping[ColumnKey, ColumnExpression]


def enumerate_columns(role: Role, expressions: Iterable[ColumnExpression]) -> Projection:
    """Project one column of `role` for each model, named by the index of the model."""
    return {ColumnKey(role, str(index)): expression for index, expression in enumerate(expressions)}
