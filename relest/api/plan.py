"""`plan`: compute the sample size that a goal needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relest.api.arguments import Rate, parse_confidence, parse_count, parse_rate
from relest.api.design import translate_stats_errors
from relest.api.result import Result, append_notes
from relest.exceptions import InputError, format_option
from relest.stats import power as power_analysis

_DEFAULT_POWER = 0.8
_POWER_CURVE_FRACTIONS = np.array([0.1, 0.25, 0.5, 0.75, 1.0])  # true error rates, relative to the limit


@dataclass(frozen=True)
class Chance:
    """The probability of passing the gate for a model with this true error rate."""

    error: float
    power: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan(Result):
    command = "plan"
    items: int
    allowed_wrong: int | None
    power: float | None
    level: float
    max_error: float | None = None
    expected: float | None = None
    half_width: float | None = None
    detect: float | None = None
    disagree: float | None = None
    margin: float | None = None
    chances: Sequence[Chance] | None = None
    prevalence: float | None = None
    cases: int | None = None  # the items of the class of `prevalence`, to which `allowed_wrong` refers


@translate_stats_errors()
def plan(
    *,
    max_error: Rate | None = None,
    allow: int | None = None,
    expected: Rate | None = None,
    power: Rate | None = None,
    half_width: Rate | None = None,
    detect: Rate | None = None,
    disagree: Rate | None = None,
    margin: Rate | None = None,
    items: int | None = None,
    prevalence: Rate | None = None,
    confidence: Rate = 0.95,
) -> Plan:
    """Compute the number of test items that a goal needs.

    Parameters
    ----------
    max_error, allow
        Goal: pass a gate with this limit, even with `allow` errors.
    half_width
        Goal: a confidence interval with this half-width.
    detect, disagree
        Goal: detect this difference between paired models that disagree on that proportion of the items.
    margin
        Goal: pass a gate against a baseline with this margin. It needs `disagree`, or `expected` for the
        worst case. The models are equally accurate, or the new one is better by `detect`.
    expected
        The expected true error rate.
    power
        The target probability of success; 80% by default.
    items
        Compute the power for this number of items instead.
    prevalence
        Plan for the recall of a class with this prevalence. All rates then refer to that class.
    confidence
        The level of the bound, interval or test.

    Examples
    --------
    >>> plan(max_error="5%").items
    59
    """
    goals = {"max_error": max_error, "half_width": half_width, "margin": margin}
    if margin is None:
        goals["detect"] = detect
    specified_goals = [(name, value) for name, value in goals.items() if value is not None]
    if len(specified_goals) != 1:
        raise InputError(
            f"Pass exactly one goal: {format_option('max_error')}, {format_option('margin')}, "
            f"{format_option('half_width')}, or {format_option('detect')} with {format_option('disagree')}."
        )
    ((goal_name, goal_value),) = specified_goals
    plan_goal, supported_names = _PLANNERS[goal_name]
    arguments = {"allow": allow, "expected": expected, "power": power, "disagree": disagree, "items": items}
    for name, value in arguments.items():
        if value is not None and name not in supported_names:
            raise InputError(f"{format_option(name)} cannot be combined with {format_option(goal_name)}.")
    parameters = _Parameters(
        level=parse_confidence(confidence),
        allow=None if allow is None else parse_count(allow, format_option("allow")),
        items=None if items is None else parse_count(items, format_option("items")),
        expected=_parse_optional_rate(expected, "expected", allow_zero=True),
        power=_parse_optional_rate(power, "power"),
        disagree=_parse_optional_rate(disagree, "disagree", allow_one=True),
        detect=_parse_optional_rate(detect, "detect"),
        prevalence=_parse_optional_rate(prevalence, "prevalence"),
    )
    goal = parse_rate(goal_value, format_option(goal_name), allow_zero=goal_name == "margin")
    return plan_goal(goal, parameters)


def _parse_optional_rate(
    argument: Rate | None, name: str, *, allow_zero: bool = False, allow_one: bool = False
) -> float | None:
    if argument is None:
        return None
    return parse_rate(argument, format_option(name), allow_zero=allow_zero, allow_one=allow_one)


@dataclass(frozen=True)
class _Parameters:
    """The parsed parameters of `plan`. A case is an item of the class of `prevalence`, or else any item."""

    level: float
    allow: int | None
    items: int | None
    expected: float | None
    power: float | None
    disagree: float | None
    detect: float | None
    prevalence: float | None

    def __post_init__(self) -> None:
        items, power, max_items = (
            format_option("items"),
            format_option("power"),
            power_analysis.MAX_PLANNED_ITEMS,
        )
        if self.items is not None and (self.allow is not None or self.power is not None):
            raise InputError(f"{items} cannot be combined with {format_option('allow')} or {power}.")
        if self.items is not None and not 0 < self.items <= max_items:
            raise InputError(f"{items} must be from 1 to {max_items:,}, got {self.items:,}.")
        if self.target_power > 0.999999:
            raise InputError(f"{power} must be at most 99.9999%, got {self.power}.")

    @property
    def target_power(self) -> float:
        return self.power or _DEFAULT_POWER

    @property
    def case_proportion(self) -> float:
        return self.prevalence or 1.0

    def find_item_count(self, case_count: int) -> int:
        """Return the sample size that contains `case_count` cases with probability `target_power`."""
        if self.prevalence is None:
            return case_count
        return power_analysis.find_size_for_cases(case_count, self.prevalence, self.target_power)

    def create_plan(self, item_count: int) -> Plan:
        """Return a plan with the fields that all goals share."""
        cases = None
        if self.prevalence is not None:
            cases = power_analysis.find_assured_cases(item_count, self.prevalence, self.target_power)
        return Plan(
            items=item_count,
            allowed_wrong=None,
            power=None,
            level=self.level,
            prevalence=self.prevalence,
            cases=cases,
        )


def _plan_gate(limit: float, parameters: _Parameters) -> Plan:
    alpha, expected, item_count = 1 - parameters.level, parameters.expected, parameters.items
    expected_option = format_option("expected")
    if parameters.power is not None and (expected is None or parameters.allow is not None):
        raise InputError(
            f"{format_option('power')} needs {expected_option}, and cannot be combined with "
            f"{format_option('allow')}."
        )
    if item_count is None:
        if expected is None or parameters.allow is not None:
            case_count = int(power_analysis.find_size_to_pass(parameters.allow or 0, limit, alpha))
        elif expected < limit:
            case_count = power_analysis.find_size_for_power(limit, alpha, expected, parameters.target_power)
        else:
            raise InputError(
                f"{expected_option} must be below {format_option('max_error')} ({limit:g}), got {expected:g}."
            )
        item_count = parameters.find_item_count(case_count)
    result = parameters.create_plan(item_count)
    max_errors = int(
        power_analysis.find_max_errors(item_count if result.cases is None else result.cases, limit, alpha)
    )
    if max_errors < 0:
        min_size = parameters.find_item_count(int(power_analysis.find_size_to_pass(0, limit, alpha)))
        result = append_notes(
            result, f"Even a run with no errors cannot pass: that needs {min_size:,} items."
        )
    if expected is None:
        result = append_notes(result, f"Pass {expected_option}, the expected error rate, to plan for power.")
    error_rates = limit * _POWER_CURVE_FRACTIONS
    *curve_powers, expected_power = power_analysis.compute_pass_probability(
        item_count, limit, alpha, np.append(error_rates, expected or 0), parameters.case_proportion
    ).tolist()
    return replace(
        result,
        allowed_wrong=None if max_errors < 0 else max_errors,
        power=None if expected is None else expected_power,
        max_error=limit,
        expected=expected,
        chances=tuple(map(Chance, error_rates.tolist(), curve_powers)),
    )


def _plan_interval(half_width: float, parameters: _Parameters) -> Plan:
    expected = 0.5 if parameters.expected is None else parameters.expected
    case_count = power_analysis.find_size_for_half_width(half_width, expected, parameters.level)
    result = parameters.create_plan(parameters.find_item_count(case_count))
    if parameters.expected is None:
        result = append_notes(
            result,
            f"An error rate of 50% is the worst case. Pass {format_option('expected')} for a smaller size.",
        )
    return replace(result, half_width=half_width, expected=expected)


def _plan_comparison(difference: float, parameters: _Parameters) -> Plan:
    disagree, level, proportion = parameters.disagree, parameters.level, parameters.case_proportion
    if disagree is None or disagree < difference:
        raise InputError(
            f"{format_option('detect')} needs {format_option('disagree')}, the proportion of items that "
            f"exactly one model gets wrong, which must be at least the difference ({difference:g})."
        )
    item_count = parameters.items or parameters.find_item_count(
        power_analysis.find_mcnemar_size(difference, disagree, level, parameters.target_power)
    )
    power = power_analysis.compute_mcnemar_power(
        item_count, difference * proportion, disagree * proportion, level
    )
    return replace(parameters.create_plan(item_count), power=power, detect=difference, disagree=disagree)


def _plan_baseline_gate(margin: float, parameters: _Parameters) -> Plan:
    improvement, alpha = parameters.detect or 0.0, 1 - parameters.level
    if not margin + improvement:
        raise InputError(
            f"With {format_option('margin', 0)} the new model must be better. Pass its improvement as "
            f"{format_option('detect')}."
        )
    disagree, notes = _resolve_discordance(parameters, improvement)
    item_count = parameters.items or parameters.find_item_count(
        power_analysis.find_baseline_size(margin, improvement, disagree, alpha, parameters.target_power)
    )
    mean_case_count = max(round(item_count * parameters.case_proportion), 1)
    return replace(
        append_notes(parameters.create_plan(item_count), *notes),
        power=power_analysis.compute_baseline_power(mean_case_count, margin, improvement, disagree, alpha),
        margin=margin,
        expected=parameters.expected,
        detect=parameters.detect,
        disagree=disagree,
    )


def _resolve_discordance(parameters: _Parameters, improvement: float) -> tuple[float, list[str]]:
    """Return `disagree`, or else its maximum for a new model with the error `expected`; and notes."""
    disagree, expected, option = parameters.disagree, parameters.expected, format_option("disagree")
    if disagree is not None and expected is None:
        if disagree < improvement:
            raise InputError(f"{option} must be at least {format_option('detect')}, got {disagree:g}.")
        return disagree, []
    if disagree is not None or not expected:
        raise InputError(
            f"{format_option('margin')} needs either {option}, the proportion of items that exactly one "
            f"model gets wrong, or {format_option('expected')}, an error rate above 0."
        )
    if expected + improvement > 1:
        raise InputError(f"{format_option('expected')} plus {format_option('detect')} must be at most 100%.")
    error_sum = 2 * expected + improvement
    note = (
        f"This is the worst case, in which the models share the fewest errors. Pass {option} if you know it."
    )
    return min(error_sum, 2 - error_sum), [note]


# Goal -> its planner, and the optional parameters that it supports.
_PLANNERS: dict[str, tuple[Callable[[float, _Parameters], Plan], tuple[str, ...]]] = {
    "max_error": (_plan_gate, ("allow", "expected", "power", "items")),
    "half_width": (_plan_interval, ("expected",)),
    "margin": (_plan_baseline_gate, ("disagree", "expected", "power", "items")),
    "detect": (_plan_comparison, ("disagree", "power", "items")),
}
