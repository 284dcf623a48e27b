"""The combined result of several named gates, any of which may have been rejected."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from relest.api.result import Result

if TYPE_CHECKING:
    from relest.api.gate import GateResult

_VERDICTS_BY_SEVERITY = ("error", "fail", "undecided", "pass")


@dataclass(frozen=True)
class GateRun:
    """One gate's result, or the message with which its options or input were rejected."""

    name: str
    result: "GateResult | None" = None
    error: str = ""

    @property
    def verdict(self) -> str:
        return "error" if self.result is None else self.result.verdict


@dataclass(frozen=True, kw_only=True, repr=False)
class GateSuiteResult(Result):
    command = "gate"
    page_name = "gate_suite"
    gates: Sequence[GateRun]

    @property
    def passed(self) -> bool:
        """Whether every gate would exit with code 0."""
        return all(run.result for run in self.gates)

    @property
    def verdict(self) -> str:
        """The most severe verdict."""
        return min((run.verdict for run in self.gates), key=_VERDICTS_BY_SEVERITY.index)

    def _get_json_fields(self) -> dict[str, object]:
        gates = [
            {"name": run.name}
            | ({"verdict": run.verdict, "error": run.error} if run.result is None else run.result.to_dict())
            for run in self.gates
        ]
        return super()._get_json_fields() | {"verdict": self.verdict, "gates": gates}
