"""The exceptions of `relest.stats`. Their messages name no option: `relest.api` adds those."""

from collections.abc import Sequence
from enum import Enum, auto


class ErrorCode(Enum):
    """What a statistical method requires, but did not receive."""

    PREDICTIONS = auto()
    SCORES = auto()
    LABELS = auto()
    COSTS = auto()
    REPEATED_TRIALS = auto()
    SHARED_POSITIVES = auto()  # the same items are positive for all paired models
    DIRICHLET_POSTERIOR = auto()  # no judge correction
    FINITE_RISK = auto()


class StatsError(ValueError):
    """The arguments or the counts are invalid for a statistical method."""


class RequirementError(StatsError):
    """The requirement that `code` identifies is not met."""

    def __init__(self, message: str, code: ErrorCode) -> None:
        super().__init__(message)
        self.code = code


class UnknownLossError(StatsError):
    """The loss `name` is neither a formula nor one of `choices`."""

    def __init__(self, name: str, choices: Sequence[str]) -> None:
        super().__init__(f"Unknown loss {name!r}.")
        self.name = name
        self.choices = choices
