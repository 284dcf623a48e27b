"""How often a classifier is really wrong, how sure that is, and whether it may ship.

    >>> import relest
    >>> relest.gate(correct=187, wrong=13, max_error="12%").verdict
    'pass'

Start with help() on one of these. Each returns a result that prints as tables, and has to_dict() and save().

    estimate        What is the error rate?
    compare_losses  Does the choice of loss matter?
    metrics         How good is it, and where is it weak?
    slices          Which groups of items have a significantly higher error?
    compare         Is one model better than another?
    gate            May this model ship?
    threshold       Which score threshold meets my requirement?
    plan            How many test items do I need?
    count           Reduce predictions to a table of counts.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from relest.exceptions import InputError
from relest.version import __version__

if TYPE_CHECKING:
    from relest.api.compare import Comparison, Leader, MetricComparison, Model, Pair, SlicePair, compare
    from relest.api.count import CountsTable, count
    from relest.api.design import Judge
    from relest.api.estimate import EstimateResult, LossComparison, LossInfo, Region, compare_losses, estimate
    from relest.api.gaps import Gap
    from relest.api.gate import Broken, Change, GateResult, RuleResult, gate
    from relest.api.metrics import ClassMetrics, Commonest, Confusion, MetricsResult, Slice, metrics
    from relest.api.plan import Chance, Plan, plan
    from relest.api.result import Estimate, Interval, Procedure, Result, VarianceComponents
    from relest.api.scores import OperatingPoint
    from relest.api.slices import DetectableSlice, SignificantSlice, SlicesResult, slices
    from relest.api.threshold import Shortfall, ThresholdResult, threshold
    from relest.conditions import Condition
    from relest.counts import RowCounts

# Imported on first use, because start-up dominates the time of a small job.
_MODULES = {
    "api.compare": ("Comparison", "Leader", "MetricComparison", "Model", "Pair", "SlicePair", "compare"),
    "api.count": ("CountsTable", "count"),
    "api.design": ("Judge",),
    "api.estimate": ("EstimateResult", "LossComparison", "LossInfo", "Region", "compare_losses", "estimate"),
    "api.gaps": ("Gap",),
    "api.gate": ("Broken", "Change", "GateResult", "RuleResult", "gate"),
    "api.metrics": ("ClassMetrics", "Commonest", "Confusion", "MetricsResult", "Slice", "metrics"),
    "api.plan": ("Chance", "Plan", "plan"),
    "api.result": ("Estimate", "Interval", "Procedure", "Result", "VarianceComponents"),
    "api.scores": ("OperatingPoint",),
    "api.slices": ("DetectableSlice", "SignificantSlice", "SlicesResult", "slices"),
    "api.threshold": ("Shortfall", "ThresholdResult", "threshold"),
    "conditions": ("Condition",),
    "counts": ("RowCounts",),
}

__all__ = [
    "Broken", "Chance", "Change", "ClassMetrics", "Commonest", "Comparison", "Condition", "Confusion",
    "CountsTable", "DetectableSlice", "Estimate", "EstimateResult", "Gap", "GateResult", "InputError",
    "Interval", "Judge", "Leader", "LossComparison", "LossInfo", "MetricComparison", "MetricsResult", "Model",
    "OperatingPoint", "Pair", "Plan", "Procedure", "Region", "Result", "RowCounts", "RuleResult", "Shortfall",
    "SignificantSlice", "Slice", "SlicePair", "SlicesResult", "ThresholdResult", "VarianceComponents",
    "__version__", "compare", "compare_losses", "count", "estimate", "gate", "metrics", "plan", "slices",
    "threshold",
]  # fmt: skip


def _import_attribute(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"relest.{module}"), name)
    raise AttributeError(f"module 'relest' has no attribute {name!r}")


if not TYPE_CHECKING:  # type checkers would let any misspelt name through
    __getattr__ = _import_attribute


def __dir__() -> list[str]:
    return __all__
